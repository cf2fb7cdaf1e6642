//! Prints overrides, and what the clients made of them.

use rmqcore::gateway::cli::{self, absence, spell, state_name, state_reason, whom};
use rmqcore::wire::v1::{ClientOutcome, MissingReplica, Override};
use serde_json::{Value, json};

use crate::admin;
use crate::output::{Output, Result, or_dash, rfc3339};

const MAX_ROWS_PER_STATE: usize = 20;

/// What one gateway did, or several.
#[derive(Default)]
pub struct EditReport {
    pub entry: Override,
    pub clients: Vec<ClientOutcome>,
    pub missing: Vec<MissingReplica>,
    pub unchanged: bool,
}

/// Merges the gateways' reports. A replica that did not answer is only a warning: it reads the edit
/// from etcd when it can.
pub fn join(all: impl Iterator<Item = EditReport>) -> EditReport {
    let joined = all.reduce(|mut joined, done| {
        joined.clients.extend(done.clients);
        joined.missing.extend(done.missing);
        joined.unchanged &= done.unchanged;
        joined
    });
    let EditReport { entry, clients, missing, unchanged } = joined.unwrap_or_default();
    missing.iter().for_each(|replica| admin::warn(&absence(replica)));
    EditReport { entry, clients: cli::outcomes(clients), missing, unchanged }
}

pub fn print_report(result: &str, done: &EditReport, output: Output) -> Result {
    let EditReport { entry, clients, missing, unchanged } = done;
    if !output.json {
        let result =
            if *unchanged { "already stored".to_owned() } else { result.replace('-', " ") };
        let headline = format!("{result} {}", title(entry));
        return print_outcomes(&headline, entry, clients, output);
    }
    let mut whole = outcomes_json(entry, clients);
    whole["result"] = result.into();
    whole["unchanged"] = (*unchanged).into();
    let absent = |it: &MissingReplica| json!({"address": it.address, "reason": it.reason});
    whole["missing_replicas"] = missing.iter().map(absent).collect();
    output.json_line(&whole)
}

pub fn title(entry: &Override) -> String {
    let until = rfc3339(entry.expire_time).map(|time| format!(" until {time}"));
    format!("{}={} for {}{}", entry.key, entry.value, whom(entry), until.unwrap_or_default())
}

pub fn entry_json(entry: &Override) -> Value {
    let mut whole = json!({
        "key": entry.key,
        "value": entry.value,
        "where": spell(&entry.selector),
        "revision": (entry.revision > 0).then_some(entry.revision),
        "time": rfc3339(entry.update_time),
    });
    let text = |text: &String| (!text.is_empty()).then(|| json!(text));
    let optional = [
        ("percent", entry.percent.map(Value::from)),
        ("expires", rfc3339(entry.expire_time).map(Value::from)),
        ("by", text(&entry.by)),
        ("reason", text(&entry.reason)),
    ];
    for (name, value) in optional {
        value.into_iter().for_each(|value| whole[name] = value);
    }
    whole
}

pub fn outcomes_json(entry: &Override, clients: &[ClientOutcome]) -> Value {
    let client = |client: &ClientOutcome| {
        let ClientOutcome { client_id, app, version, instance, reason, .. } = client;
        let [app, version, instance, reason] =
            [app, version, instance, reason].map(|text| Some(text).filter(|text| !text.is_empty()));
        json!({
            "client_id": client_id,
            "app": app,
            "version": version,
            "instance": instance,
            "state": state_name(client.state()),
            "reason": reason,
        })
    };
    let mut whole = entry_json(entry);
    whole["clients"] = clients.iter().map(client).collect();
    whole
}

/// Why an override has no clients.
pub fn no_clients(entry: &Override) -> String {
    match entry.percent {
        Some(percent) => format!("no matching client that is online falls within the {percent}%"),
        None => "no matching client is online".to_owned(),
    }
}

/// The headline with the totals, then the clients, those that need attention first.
pub fn print_outcomes(
    headline: &str,
    entry: &Override,
    clients: &[ClientOutcome],
    output: Output,
) -> Result {
    if clients.is_empty() {
        return output.line(&format!("{headline}: {}", no_clients(entry)));
    }
    let mut clients = Vec::from_iter(clients);
    clients.sort_by_key(|client| client.state);
    let (mut totals, mut rows) = (Vec::new(), Vec::new());
    for group in clients.chunk_by(|a, b| a.state == b.state) {
        let state = state_name(group[0].state());
        totals.push(format!("{} {state}", group.len()));
        let listed = group.iter().take(MAX_ROWS_PER_STATE);
        rows.extend(listed.map(|client| {
            let labels = [&client.app, &client.version, &client.instance];
            let [app, version, instance] = labels.map(|label| or_dash(label.clone()));
            [
                client.client_id.clone(),
                app,
                version,
                instance,
                state.clone(),
                state_reason(client).to_owned(),
            ]
        }));
        if let hidden @ 1.. = group.len().saturating_sub(MAX_ROWS_PER_STATE) {
            let more = format!("({hidden} more)");
            rows.push([&more, "", "", "", &state, "--json lists them all"].map(str::to_owned));
        }
    }
    output.line(&format!("{headline}: {}", totals.join(", ")))?;
    output.table(["CLIENT ID", "APP", "VERSION", "INSTANCE", "STATE", "REASON"], rows)
}
