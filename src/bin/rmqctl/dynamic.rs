//! `rmqctl dynamic`: lists, sets and deletes operators' overrides, and shows what the clients made
//! of them. With gateways that share no state, `set` asks all of them before it changes any.

use std::time::Duration;

use rmqcore::gateway::Remote;
use rmqcore::gateway::cli::{self, absence, audience, escape, spell};
use rmqcore::wire::v1::client_outcome::State;
use rmqcore::wire::v1::get_fleet_response::Storage;
use rmqcore::wire::v1::set_override_response::Verdict;
use rmqcore::wire::v1::*;
use serde_json::{Value, json};

use crate::admin::{self, AdminClient, Replies, Scope};
use crate::flags;
use crate::output::{Failure, Output, Result, or_dash};

const MAX_ROWS_PER_STATE: usize = 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Ask the matching clients, then store an override and show who took it
    Set(Set),
    /// Delete the override that has this key and exactly these --where terms
    Delete(Delete),
    /// List the keys that can be set, and on how many clients
    List(Scope),
    /// List the stored overrides, or those that have these --where terms
    GetAll(Scope),
    /// Show which clients applied, refused or did not answer each override
    Status {
        /// Only the overrides of this key
        key: Option<String>,
        #[command(flatten)]
        scope: Scope,
    },
}

pub async fn run(command: Command, output: Output) -> Result {
    match command {
        Command::Set(args) => set(args, output).await,
        Command::Delete(args) => delete(args, output).await,
        Command::List(scope) => list(scope, output).await,
        Command::GetAll(scope) => get_all(scope, output).await,
        Command::Status { key, scope } => status(key.unwrap_or_default(), scope, output).await,
    }
}

async fn list(Scope { selector, admin }: Scope, output: Output) -> Result {
    let request = ListDynamicKeysRequest { selector };
    let ask = async |mut admin: admin::AdminClient, _: &_| {
        Ok(admin.list_dynamic_keys(request.clone()).await?.into_inner())
    };
    admin.ask(ask).await?.note_missing(|reply| &reply.missing_replicas).show(|replies| {
        let keys = cli::keys(replies.into_iter().flat_map(|reply| reply.keys)).into_iter();
        if output.json {
            let keys = keys.map(|key| json!({"key": key.key, "clients": key.clients}));
            return output.json_line(&Value::from_iter(keys));
        }
        output.table(["KEY", "CLIENTS"], keys.map(|key| [key.key, key.clients.to_string()]))
    })
}

async fn get_all(Scope { selector, admin }: Scope, output: Output) -> Result {
    let request = ListOverridesRequest { selector };
    let ask = async |mut admin: admin::AdminClient, remote: &_| {
        admin::warn_if_stale(&mut admin, remote).await?;
        let overrides = admin.list_overrides(request.clone()).await?.into_inner().overrides;
        Ok(Vec::from_iter(overrides.into_iter().map(|entry| (entry, ToString::to_string(remote)))))
    };
    admin.ask(ask).await?.show(|lists| {
        let has_several = lists.len() > 1;
        let all = lists.into_iter().flatten();
        if output.json {
            return output.json_line(&Value::from_iter(all.map(|(entry, gateway)| {
                let mut entry = entry_json(&entry);
                entry["gateway"] = gateway.into();
                entry
            })));
        }
        let row = |(entry, gateway): (Override, String)| {
            let (time, audience) = (time(&entry), audience(&entry.selector));
            [entry.key, entry.value, audience, time.unwrap_or_default(), gateway]
        };
        match has_several {
            true => output.table(["KEY", "VALUE", "WHERE", "SET AT", "GATEWAY"], all.map(row)),
            false => output.table(
                ["KEY", "VALUE", "WHERE", "SET AT"],
                all.map(row).map(|[key, value, audience, time, _]| [key, value, audience, time]),
            ),
        }
    })
}

async fn status(key: String, Scope { selector, admin }: Scope, output: Output) -> Result {
    let request = GetOverrideStatusRequest { key, selector };
    let ask = async |mut admin: admin::AdminClient, remote: &_| {
        admin::warn_if_stale(&mut admin, remote).await?;
        Ok(admin.get_override_status(request.clone()).await?.into_inner())
    };
    admin.ask(ask).await?.note_missing(|reply| &reply.missing_replicas).show(|replies| {
        let statuses = cli::statuses(replies.into_iter().flat_map(|reply| reply.overrides));
        let mut statuses =
            statuses.into_iter().map(|status| (status.entry.unwrap_or_default(), status.clients));
        if output.json {
            let statuses = statuses.map(|(entry, clients)| outcomes_json(&entry, &clients));
            return output.json_line(&Value::from_iter(statuses));
        }
        let Some((entry, clients)) = statuses.next() else { return output.line("no overrides") };
        print_outcomes(&title(&entry), &clients, output)?;
        statuses.try_for_each(|(entry, clients)| {
            output.line("")?;
            print_outcomes(&title(&entry), &clients, output)
        })
    })
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("audience").args(["selector", "all"]).required(true))]
pub struct Set {
    /// A built-in key, or custom.NAME
    key: String,
    /// Taken literally
    #[arg(allow_negative_numbers = true)]
    value: String,
    /// Store it despite a veto, a value of the wrong type, an unknown key, or no client online that
    /// would take it
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    options: EditOptions,
}

#[derive(clap::Args)]
pub struct Delete {
    key: String,
    #[command(flatten)]
    options: EditOptions,
}

#[derive(clap::Args)]
struct EditOptions {
    /// Every client of the gateway, in place of --where
    #[arg(long, conflicts_with = "selector")]
    all: bool,
    /// Show what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How long the clients get to answer, and again to apply the change; up to 60s [default: 3s]
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    wait: Option<Duration>,
    #[command(flatten)]
    scope: Scope,
}

impl EditOptions {
    fn wait(&self) -> Option<prost_types::Duration> {
        self.wait.and_then(|wait| wait.try_into().ok())
    }

    async fn ask<T>(
        &self,
        rpc: impl AsyncFn(AdminClient, &Remote) -> tonic::Result<T>,
    ) -> Result<Replies<T>> {
        self.scope.admin.ask_within(self.wait.unwrap_or_default() * 2, rpc).await
    }
}

/// What one gateway did, or several.
#[derive(Default)]
struct EditReport {
    entry: Override,
    clients: Vec<ClientOutcome>,
    missing: Vec<MissingReplica>,
    unchanged: bool,
}

async fn set(Set { key, value, force, options }: Set, output: Output) -> Result {
    let (selector, dry_run) = (options.scope.selector.clone(), options.dry_run);
    let request = SetOverrideRequest { key, value, selector, dry_run, force, wait: options.wait() };
    // If clients of one gateway accept the override, it is forced on the gateways where none
    // matches.
    let mut unmatched = Vec::new();
    if options.scope.admin.has_several() {
        let trial = SetOverrideRequest { dry_run: true, ..request.clone() };
        let tried = options.ask(async |admin, remote| store(admin, remote, trial.clone()).await);
        let tried = all_or_nothing(tried.await?)?;
        if dry_run || overall(&tried) != Verdict::WouldStore {
            return report_set(tried, output);
        }
        let others = tried.into_iter().filter(|(_, r)| r.verdict() != Verdict::WouldStore);
        unmatched.extend(others.map(|(gateway, _)| gateway));
    }
    let answers = options.ask(async |admin, remote| {
        let force = force || unmatched.contains(&remote.to_string());
        store(admin, remote, SetOverrideRequest { force, ..request.clone() }).await
    });
    answers.await?.show(|replies| report_set(replies, output))
}

async fn store(
    mut admin: AdminClient,
    remote: &Remote,
    request: SetOverrideRequest,
) -> tonic::Result<(String, SetOverrideResponse)> {
    let storage = admin.get_fleet(GetFleetRequest {}).await?.get_ref().storage();
    let reply = admin.set_override(request).await?.into_inner();
    if reply.verdict() == Verdict::Stored && storage == Storage::Memory {
        admin::warn(&format!(
            "{remote} keeps overrides in memory only, so its restart reverts the clients; \
             give it --state or --etcd"
        ));
    }
    Ok((remote.to_string(), reply))
}

fn overall(replies: &[(String, SetOverrideResponse)]) -> Verdict {
    let given = |verdict: &Verdict| replies.iter().any(|(_, reply)| reply.verdict() == *verdict);
    let by_weight = [
        Verdict::Vetoed,
        Verdict::Stored,
        Verdict::WouldStore,
        Verdict::Unregistered,
        Verdict::Unmatched,
    ];
    by_weight.into_iter().find(given).unwrap_or_default()
}

fn report_set(replies: Vec<(String, SetOverrideResponse)>, output: Output) -> Result {
    let verdict = overall(&replies);
    let (stored, others): (Vec<_>, Vec<_>) =
        replies.iter().partition(|(_, reply)| reply.verdict() == Verdict::Stored);
    let is_everywhere = others.is_empty();
    let stored = Vec::from_iter(stored.into_iter().map(|(gateway, _)| gateway.as_str()));
    let extent = match stored.is_empty() {
        true => "nothing was stored, and --force would store it anyway".to_owned(),
        false => format!("it was stored only on {}", stored.join(", ")),
    };
    let suggestion = replies.iter().find_map(|(_, reply)| reply.suggestion.clone());
    let done = replies.into_iter().map(|(_, reply)| EditReport {
        unchanged: reply.unchanged,
        entry: reply.entry.unwrap_or_default(),
        clients: reply.clients,
        missing: reply.missing_replicas,
    });
    let done = join(done);
    let result = match verdict {
        Verdict::Stored => "stored",
        Verdict::WouldStore => "would-store",
        Verdict::Vetoed => "vetoed",
        Verdict::Unregistered => "unregistered",
        Verdict::Unmatched | Verdict::Unspecified => "unmatched",
    };
    let printed = print_report(result, &done, output);
    let veto = done.clients.iter().find(|client| client.state() == State::Refused);
    let refusal = match (verdict, veto) {
        (Verdict::WouldStore, _) => return printed,
        (Verdict::Stored, _) if is_everywhere => return printed,
        (Verdict::Vetoed, Some(veto)) => format!("vetoed by {}: {}", veto.client_id, veto.reason),
        _ if done.clients.is_empty() => "no matching client is online".to_owned(),
        _ => format!("no matching client that is online lets an operator set {}", done.entry.key),
    };
    let meant = suggestion.map(|Suggestion { key, selector }| match selector.is_empty() {
        true => format!(" (did you mean `{key}`?)"),
        false => format!(" (did you mean {}?)", admin::where_flags(&selector)),
    });
    Err(Failure::Failed(format!("{}; {extent}", escape(&(refusal + &meant.unwrap_or_default())))))
}

async fn delete(Delete { key, options }: Delete, output: Output) -> Result {
    let (selector, dry_run) = (options.scope.selector.clone(), options.dry_run);
    let request = DeleteOverrideRequest { key, selector, dry_run, wait: options.wait() };
    // No dry run first: one gateway being down must not keep a bad value on the others.
    let ask = async |mut admin: AdminClient, remote: &Remote| match admin
        .delete_override(request.clone())
        .await
    {
        Err(absent) if absent.code() == tonic::Code::NotFound => {
            Ok(Err(admin::explain(remote, &absent)))
        }
        reply => reply.map(|reply| Ok(reply.into_inner())),
    };
    options.ask(ask).await?.show(|replies| {
        if replies.iter().all(Result::is_err) {
            let absences = Vec::from_iter(replies.into_iter().filter_map(Result::err));
            return Err(Failure::Failed(absences.join("\n")));
        }
        let done = join(replies.into_iter().flatten().map(|reply| EditReport {
            unchanged: false,
            entry: reply.entry.unwrap_or_default(),
            clients: reply.clients,
            missing: reply.missing_replicas,
        }));
        print_report(if dry_run { "would-delete" } else { "deleted" }, &done, output)
    })
}

fn all_or_nothing<T>(Replies { values, mut failures }: Replies<T>) -> Result<Vec<T>> {
    if failures.is_empty() {
        return Ok(values);
    }
    failures.push("nothing was stored on any gateway".to_owned());
    Err(Failure::Failed(failures.join("\n")))
}

/// Merges the gateways' reports. A replica that did not answer is only a warning: it reads the edit
/// from etcd when it can.
fn join(all: impl Iterator<Item = EditReport>) -> EditReport {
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

fn print_report(result: &str, done: &EditReport, output: Output) -> Result {
    let EditReport { entry, clients, missing, unchanged } = done;
    if !output.json {
        let result =
            if *unchanged { "already stored".to_owned() } else { result.replace('-', " ") };
        let headline = format!("{result} {}", title(entry));
        return print_outcomes(&headline, clients, output);
    }
    let mut whole = outcomes_json(entry, clients);
    whole["result"] = result.into();
    whole["unchanged"] = (*unchanged).into();
    let absent = |it: &MissingReplica| json!({"address": it.address, "reason": it.reason});
    whole["missing_replicas"] = missing.iter().map(absent).collect();
    output.json_line(&whole)
}

fn title(entry: &Override) -> String {
    format!("{}={} for {}", entry.key, entry.value, audience(&entry.selector))
}

fn time(entry: &Override) -> Option<String> {
    let time = entry.update_time?;
    jiff::Timestamp::new(time.seconds, time.nanos).ok().map(|time| format!("{time:.3}"))
}

fn entry_json(entry: &Override) -> Value {
    json!({
        "key": entry.key,
        "value": entry.value,
        "where": spell(&entry.selector),
        "revision": (entry.revision > 0).then_some(entry.revision),
        "time": time(entry),
    })
}

fn outcomes_json(entry: &Override, clients: &[ClientOutcome]) -> Value {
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

/// The headline with the totals, then the clients, those that need attention first.
fn print_outcomes(headline: &str, clients: &[ClientOutcome], output: Output) -> Result {
    if clients.is_empty() {
        return output.line(&format!("{headline}: no matching client is online"));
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
            [client.client_id.clone(), app, version, instance, state.clone(), reason(client)]
        }));
        if let hidden @ 1.. = group.len().saturating_sub(MAX_ROWS_PER_STATE) {
            let more = format!("({hidden} more)");
            rows.push([&more, "", "", "", &state, "--json lists them all"].map(str::to_owned));
        }
    }
    output.line(&format!("{headline}: {}", totals.join(", ")))?;
    output.table(["CLIENT ID", "APP", "VERSION", "INSTANCE", "STATE", "REASON"], rows)
}

/// `STATE_NO_ANSWER` is shown as `no-answer`.
fn state_name(state: State) -> String {
    let name = state.as_str_name().trim_start_matches("STATE_").replace('_', "-");
    if state == State::Unspecified { "unknown".to_owned() } else { name.to_lowercase() }
}

fn reason(client: &ClientOutcome) -> String {
    match client.state() {
        State::NoKey => "it has no such key, or keeps operators from it",
        State::NoControl => "its SDK takes no overrides, or has them turned off",
        _ => &client.reason,
    }
    .to_owned()
}
