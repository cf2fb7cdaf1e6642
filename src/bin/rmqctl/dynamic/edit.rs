//! Sets, deletes and restores overrides. With gateways that share no state, a set asks all of them
//! before it changes any.

use std::time::{Duration, SystemTime};

use rmqcore::gateway::Remote;
use rmqcore::gateway::cli::escape;
use rmqcore::wire::v1::client_outcome::State;
use rmqcore::wire::v1::get_fleet_response::Storage;
use rmqcore::wire::v1::set_override_response::Verdict;
use rmqcore::wire::v1::*;

use super::report::{EditReport, join, no_clients, print_report};
use crate::admin::{self, AdminClient, Replies, Scope};
use crate::flags;
use crate::output::{Failure, Output, Result};

/// How far a gateway's clock may be from this machine's.
const CLOCK_ALLOWANCE: Duration = Duration::from_secs(10);

/// The flags of every change.
#[derive(clap::Args)]
pub struct Common {
    /// Why, for the history and the audit log; blocked senders are told it too
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    pub reason: String,
    /// Show what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// How long the clients get to answer, and again to apply the change; up to 60s [default: 3s]
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    wait: Option<Duration>,
}

#[derive(clap::Args)]
pub struct EditOptions {
    /// Every client of the gateway, in place of --where
    #[arg(long, conflicts_with = "selector")]
    all: bool,
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    scope: Scope,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("audience").args(["selector", "all"]).required(true))]
pub struct SetOptions {
    /// End it after this long, as in 30m; clients do so even while the gateway is down
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    ttl: Option<Duration>,
    /// Only this many in 100 of the matching clients; a larger number only adds clients
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100))]
    percent: Option<u32>,
    /// Store it despite a veto, a value of the wrong type, an unknown key, or no client online that
    /// would take it
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    pub edit: EditOptions,
}

impl SetOptions {
    pub fn request(&self, key: String, value: String) -> SetOverrideRequest {
        SetOverrideRequest {
            key,
            value,
            selector: self.edit.scope.selector.clone(),
            force: self.force,
            percent: self.percent,
            ttl: self.ttl.and_then(|ttl| ttl.try_into().ok()),
            reason: self.edit.common.reason.clone(),
            ..Default::default()
        }
    }
}

impl EditOptions {
    pub fn target(&self) -> Target<'_> {
        Target { admin: &self.scope.admin, common: &self.common }
    }

    pub fn deletion(&self, key: String, topics: Vec<String>) -> DeleteOverrideRequest {
        DeleteOverrideRequest {
            key,
            selector: self.scope.selector.clone(),
            topics,
            ..Default::default()
        }
    }
}

/// Where a change is made, and how.
pub struct Target<'a> {
    pub admin: &'a admin::Args,
    pub common: &'a Common,
}

impl Target<'_> {
    fn wait(&self) -> Option<prost_types::Duration> {
        self.common.wait.and_then(|wait| wait.try_into().ok())
    }

    async fn ask<T>(
        &self,
        rpc: impl AsyncFn(AdminClient, &Remote) -> tonic::Result<T>,
    ) -> Result<Replies<T>> {
        self.admin.ask_within(self.common.wait.unwrap_or_default() * 2, rpc).await
    }

    /// A dry run on every gateway.
    pub async fn try_set(
        &self,
        request: &SetOverrideRequest,
    ) -> Result<Replies<(String, SetOverrideResponse)>> {
        let trial = SetOverrideRequest { dry_run: true, wait: self.wait(), ..request.clone() };
        self.ask(async |admin, remote| store(admin, remote, trial.clone()).await).await
    }
}

/// An older gateway would ignore what it does not know, and so do more than was asked.
fn check_knows_format_2(fleet: &GetFleetResponse, is_needed: bool) -> tonic::Result<()> {
    match is_needed && fleet.state_format < 2 {
        true => {
            Err(tonic::Status::failed_precondition("this gateway is too old for that; upgrade it"))
        }
        false => Ok(()),
    }
}

pub fn veto(clients: &[ClientOutcome]) -> Option<String> {
    let by = clients.iter().find(|client| client.state() == State::Refused)?;
    Some(format!("vetoed by {}: {}", by.client_id, by.reason))
}

pub async fn set(request: SetOverrideRequest, options: &Target<'_>, output: Output) -> Result {
    let (dry_run, force) = (options.common.dry_run, request.force);
    let request = SetOverrideRequest { dry_run, wait: options.wait(), ..request };
    // If clients of one gateway accept the override, it is forced on the gateways where none
    // matches.
    let mut unmatched = Vec::new();
    if options.admin.has_several() {
        let tried = all_or_nothing(options.try_set(&request).await?)?;
        if dry_run || overall(&tried) != Verdict::WouldStore {
            return report_set(&request, tried, output);
        }
        let others = tried.into_iter().filter(|(_, r)| r.verdict() != Verdict::WouldStore);
        unmatched.extend(others.map(|(gateway, _)| gateway));
    }
    let answers = options.ask(async |admin, remote| {
        let force = force || unmatched.contains(&remote.to_string());
        store(admin, remote, SetOverrideRequest { force, ..request.clone() }).await
    });
    answers.await?.show(|replies| report_set(&request, replies, output))
}

async fn store(
    mut admin: AdminClient,
    remote: &Remote,
    request: SetOverrideRequest,
) -> tonic::Result<(String, SetOverrideResponse)> {
    let fleet = admin.get_fleet(GetFleetRequest {}).await?.into_inner();
    let SetOverrideRequest { percent, ttl, reason, allow_unmatched, .. } = &request;
    check_knows_format_2(
        &fleet,
        request.selector.iter().any(|term| term.is_list)
            || percent.is_some()
            || ttl.is_some()
            || !reason.is_empty()
            || *allow_unmatched,
    )?;
    let reply = admin.set_override(request).await?.into_inner();
    if reply.verdict() == Verdict::Stored && fleet.storage() == Storage::Memory {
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

fn report_set(
    request: &SetOverrideRequest,
    replies: Vec<(String, SetOverrideResponse)>,
    output: Output,
) -> Result {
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
    let nobody = match done.clients.is_empty() {
        true => no_clients(&done.entry),
        false => {
            format!("no matching client that is online lets an operator set {}", done.entry.key)
        }
    };
    let meant = suggestion.map(|Suggestion { key, selector }| match selector.is_empty() {
        true => format!(" (did you mean `{key}`?)"),
        false => format!(" (did you mean {}?)", admin::where_flags(&selector)),
    });
    let meant = meant.unwrap_or_default();
    if verdict == Verdict::WouldStore || (verdict == Verdict::Stored && is_everywhere) {
        let is_deaf =
            |client: &ClientOutcome| matches!(client.state(), State::NoKey | State::NoControl);
        if request.allow_unmatched && done.clients.iter().all(is_deaf) {
            admin::warn(&format!("{nobody}{meant}; it holds for those that connect later"));
        }
        if outlasts(&done.entry, request) {
            admin::warn("the override had other topics, so it keeps their later expiry");
        }
        return printed;
    }
    let refusal = veto(&done.clients).filter(|_| verdict == Verdict::Vetoed).unwrap_or(nobody);
    Err(Failure::Failed(format!("{}; {extent}", escape(&(refusal + &meant)))))
}

/// Whether added topics are held for longer than was asked.
fn outlasts(entry: &Override, request: &SetOverrideRequest) -> bool {
    let asked = request.ttl.and_then(|ttl| Duration::try_from(ttl).ok());
    let left = entry
        .expire_time
        .and_then(|time| SystemTime::try_from(time).ok()?.duration_since(SystemTime::now()).ok());
    request.add_topics
        && asked.zip(left).is_some_and(|(asked, left)| left > asked + CLOCK_ALLOWANCE)
}

pub async fn delete(
    request: DeleteOverrideRequest,
    options: &Target<'_>,
    output: Output,
) -> Result {
    let (dry_run, reason) = (options.common.dry_run, options.common.reason.clone());
    let request = DeleteOverrideRequest { dry_run, reason, wait: options.wait(), ..request };
    // No dry run first: one gateway being down must not keep a bad value on the others.
    let ask = async |mut admin: AdminClient, remote: &Remote| {
        let fleet = admin.get_fleet(GetFleetRequest {}).await?.into_inner();
        check_knows_format_2(&fleet, !request.topics.is_empty())?;
        match admin.delete_override(request.clone()).await {
            Err(absent) if absent.code() == tonic::Code::NotFound => {
                Ok(Err(admin::explain(remote, &absent)))
            }
            reply => reply.map(|reply| Ok(reply.into_inner())),
        }
    };
    options.ask(ask).await?.show(|replies| {
        if replies.iter().all(Result::is_err) {
            let absences = Vec::from_iter(replies.into_iter().filter_map(Result::err));
            return Err(Failure::Failed(absences.join("\n")));
        }
        let mut done = join(replies.into_iter().flatten().map(|reply| EditReport {
            unchanged: false,
            entry: reply.entry.unwrap_or_default(),
            clients: reply.clients,
            missing: reply.missing_replicas,
        }));
        if !request.topics.is_empty() {
            done.entry.value = request.topics.join(",");
        }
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

pub async fn undo(revision: u64, target: &Target<'_>, output: Output) -> Result {
    let Common { reason, dry_run, .. } = target.common;
    let undo = async |dry_run| {
        let request =
            UndoChangeRequest { revision, dry_run, wait: target.wait(), reason: reason.clone() };
        let ask = async |mut admin: AdminClient, _: &_| {
            Ok(admin.undo_change(request.clone()).await?.into_inner())
        };
        target.ask(ask).await?.only()
    };
    // Gateways that share no state number their changes differently.
    if target.admin.has_several() {
        undo(true).await?;
    }
    let UndoChangeResponse { entry, is_deleted, clients, missing_replicas: missing } =
        undo(*dry_run).await?;
    let result = match (is_deleted, dry_run) {
        (true, true) => "would-delete",
        (true, false) => "deleted",
        (false, true) => "would-restore",
        (false, false) => "restored",
    };
    let done = EditReport { entry: entry.unwrap_or_default(), clients, missing, unchanged: false };
    print_report(result, &join([done].into_iter()), output)
}
