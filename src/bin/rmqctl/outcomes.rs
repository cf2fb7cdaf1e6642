//! An override and what its clients made of it, as text and as JSON.

use rmqcore::gateway::cli::{audience, spell};
use rmqcore::wire::v1::client_outcome::State;
use rmqcore::wire::v1::{ClientOutcome, Override};
use serde_json::{Value, json};

use crate::failure::Result;
use crate::output::{Output, or_dash};

const MAX_ROWS_PER_STATE: usize = 20;

pub fn title(entry: &Override) -> String {
    format!("{}={} for {}", entry.key, entry.value, audience(&entry.selector))
}

pub fn time(entry: &Override) -> Option<String> {
    let time = entry.update_time?;
    jiff::Timestamp::new(time.seconds, time.nanos).ok().map(|time| format!("{time:.3}"))
}

pub fn entry_json(entry: &Override) -> Value {
    json!({
        "key": entry.key,
        "value": entry.value,
        "where": spell(&entry.selector),
        "revision": (entry.revision > 0).then_some(entry.revision),
        "time": time(entry),
    })
}

pub fn json(entry: &Override, clients: &[ClientOutcome]) -> Value {
    let client = |client: &ClientOutcome| {
        let ClientOutcome { client_id, app, version, instance, reason, .. } = client;
        let [app, version, instance, reason] =
            [app, version, instance, reason].map(|text| Some(text).filter(|text| !text.is_empty()));
        json!({
            "client_id": client_id,
            "app": app,
            "version": version,
            "instance": instance,
            "state": name(client.state()),
            "reason": reason,
        })
    };
    let mut whole = entry_json(entry);
    whole["clients"] = clients.iter().map(client).collect();
    whole
}

/// The headline with the totals, then the clients, those that need attention first.
pub fn print(headline: &str, clients: &[ClientOutcome], output: Output) -> Result {
    if clients.is_empty() {
        return output.line(&format!("{headline}: no matching client is online"));
    }
    let mut clients = Vec::from_iter(clients);
    clients.sort_by_key(|client| client.state);
    let (mut totals, mut rows) = (Vec::new(), Vec::new());
    for group in clients.chunk_by(|a, b| a.state == b.state) {
        let state = name(group[0].state());
        totals.push(format!("{} {state}", group.len()));
        let listed = group.iter().take(MAX_ROWS_PER_STATE);
        rows.extend(listed.map(|client| {
            let labels = [&client.app, &client.version, &client.instance];
            let [app, version, instance] = labels.map(|label| or_dash(label.clone()));
            [client.client_id.clone(), app, version, instance, state.into(), reason(client)]
        }));
        if let hidden @ 1.. = group.len().saturating_sub(MAX_ROWS_PER_STATE) {
            let more = format!("({hidden} more)");
            rows.push([&more, "", "", "", state, "--json lists them all"].map(str::to_owned));
        }
    }
    output.line(&format!("{headline}: {}", totals.join(", ")))?;
    output.table(["CLIENT ID", "APP", "VERSION", "INSTANCE", "STATE", "REASON"], rows)
}

fn name(state: State) -> &'static str {
    match state {
        State::Refused => "refused",
        State::NoAnswer => "no-answer",
        State::Applied => "applied",
        State::WouldApply => "would-apply",
        State::Outranked => "outranked",
        State::NoKey => "no-key",
        State::NoControl => "no-control",
        State::Unspecified => "unknown",
    }
}

fn reason(client: &ClientOutcome) -> String {
    match client.state() {
        State::NoKey => "it has no such key, or keeps operators from it",
        State::NoControl => "its SDK takes no overrides, or has them turned off",
        _ => &client.reason,
    }
    .to_owned()
}
