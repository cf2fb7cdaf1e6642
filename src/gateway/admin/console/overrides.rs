//! `/overrides`: those in force with their progress, the history, and recent refusals.

use std::collections::BTreeMap;

use maud::{Markup, html};
use tonic::{Result, Status};

use super::filter;
use super::layout::*;
use super::params::Params;
use super::visit::Visit;
use crate::gateway::present::outcome::{state_name, state_reason, whom};
use crate::wire::v1::admin_service_server::AdminService;
use crate::wire::v1::client_outcome::State;
use crate::wire::v1::get_fleet_response::Storage;
use crate::wire::v1::list_refusals_response::Refusal;
use crate::wire::v1::*;

const PATH: &str = "/overrides";
const PAGE_CHANGES: usize = 15;
const SHOWN_REFUSALS: usize = 10;
const SHOWN_APPS: usize = 200;
const CLIENTS_PER_STATE: usize = 200;
const SHOWN_VALUE_CHARACTERS: usize = 200;

pub(super) async fn page(visit: &Visit) -> Result<Page> {
    let Visit { admin, params, .. } = visit;
    let (statuses, refusals) =
        tokio::join!(visit.statuses(), admin.list_refusals(visit.request(ListRefusalsRequest {})));
    let mut statuses = statuses?;
    statuses.sort_by_key(|(entry, _)| std::cmp::Reverse(entry.revision));
    let mut changes =
        admin.list_changes(visit.request(ListChangesRequest {})).await?.into_inner().changes;
    changes.reverse();
    let fleet = admin.get_fleet(visit.request(GetFleetRequest {})).await?.into_inner();
    let done = match params.get("done") {
        "stored" => Some("The override is stored."),
        "unchanged" => Some("The override was stored already."),
        "remove" => Some("The override is removed."),
        "undo" => Some("The change is undone."),
        _ => None,
    };
    let body = html! {
        div.title { h1 { "Overrides" } div.actions { (filter::actions(visit, &Params::default(), None)) } }
        @if let Some(done) = done { p.notice.good role="status" { (done) } }
        @if fleet.storage() == Storage::Memory {
            p.notice.warn { "This gateway keeps overrides in memory only, so its restart reverts the clients. Give it " code { "--state" } " or " code { "--etcd" } "." }
        }
        section.card #in-force { header { h2 { "In force" } } (in_force(visit, &statuses)) }
        section.card #history { header { h2 { "History" } } (history(visit, &changes)) }
        section.card #refusals { header { h2 { "Recent refusals" } } (refused(&refusals?.into_inner().refusals)) }
    };
    Ok(Page::live(PATH, "Overrides", body))
}

pub(super) fn status_url(entry: &Override) -> String {
    Params::default().with("revision", entry.revision).url("/overrides/status")
}

fn setting(entry: &Override) -> Markup {
    let value = String::from_iter(entry.value.chars().take(SHOWN_VALUE_CHARACTERS));
    html! { code { (text(&entry.key)) "=" (text(&value)) @if value.len() < entry.value.len() { "…" } } }
}

pub(super) fn summary(entry: &Override) -> Markup {
    html! { (setting(entry)) " for " (text(&whom(entry))) }
}

pub(super) fn ending(entry: &Override) -> Markup {
    html! { @if entry.expire_time.is_some() { (when(entry.expire_time)) } @else { "No expiry" } }
}

fn origin(time: Option<prost_types::Timestamp>, by: &str, reason: &str) -> Markup {
    html! { (when(time)) @if !by.is_empty() { " by " (text(by)) } @if !reason.is_empty() { " · " (text(reason)) } }
}

/// A button that leads to the preview of removing an override, or of undoing a change.
fn revert(visit: &Visit, action: &str, revision: u64, label: &str) -> Markup {
    let fields = Params::default().with("action", action).with("revision", revision);
    html! { @if visit.may_change() { (post("/overrides/preview", &fields, &visit.csrf, label)) } }
}

fn in_force(visit: &Visit, statuses: &[(Override, Option<Vec<ClientOutcome>>)]) -> Markup {
    html! {
        @if statuses.is_empty() {
            (empty("No override is in force", html! { "To make one, choose some " a href="/clients" { "clients" } ", and then Pause, Limit, Block or Set." }))
        }
        ul.entries {
            @for (entry, clients) in statuses {
                li data-key=(entry.revision) {
                    div.grow {
                        a href=(status_url(entry)) { (summary(entry)) }
                        p.muted { (origin(entry.update_time, &entry.by, &entry.reason)) }
                    }
                    div.progress { @if let Some(clients) = clients { (progress(clients)) } }
                    div.ending { (ending(entry)) }
                    (revert(visit, "remove", entry.revision, "Remove…"))
                }
            }
        }
    }
}

fn tally(clients: &[ClientOutcome]) -> BTreeMap<State, u64> {
    let mut counts = BTreeMap::new();
    clients.iter().for_each(|client| *counts.entry(client.state()).or_default() += 1);
    counts
}

pub(super) fn is_done(state: State) -> bool {
    matches!(state, State::Applied | State::Enforced | State::WouldApply)
}

/// Of the clients that have the key: a consumer never applies a send rate.
fn progress(clients: &[ClientOutcome]) -> Markup {
    let counts = tally(clients);
    let sum = |counted: fn(State) -> bool| {
        counts.iter().filter(|it| counted(*it.0)).map(|it| it.1).sum::<u64>()
    };
    let (done, all) = (sum(is_done), sum(|state| state != State::NoKey));
    html! {
        @if all == 0 { span.muted { "No client online takes it" } } @else {
            progress value=(done) max=(all) aria-label="Clients that apply it" {}
            (number(done as f64)) " of " (number(all as f64)) " applied"
            @if let Some(refused) = counts.get(&State::Refused) { ", " span.bad { (number(*refused as f64)) " refused" } }
        }
    }
}

fn history(visit: &Visit, changes: &[OverrideChange]) -> Markup {
    let (shown, pager) = paged(changes, PAGE_CHANGES, &visit.params.only("page"), PATH);
    html! {
        @if changes.is_empty() { p.calm { "Nothing has been changed yet." } }
        ul.entries {
            @for change in shown {
                li data-key=(change.revision) {
                    span.badge { "#" (change.revision) }
                    div.grow {
                        @match (&change.old, &change.new) {
                            (old, Some(new)) => { "Set " (summary(new)) @if let Some(old) = old { ", in place of " (setting(old)) } },
                            (Some(old), None) => { "Removed " (summary(old)) },
                            (None, None) => {},
                        }
                        p.muted { (origin(change.time, &change.by, &change.reason)) }
                    }
                    (revert(visit, "undo", change.revision, "Undo…"))
                }
            }
        }
        (pager)
    }
}

fn refused(refusals: &[Refusal]) -> Markup {
    html! {
        @if refusals.is_empty() { p.calm { "No client has been refused, or has vetoed an override." } }
        ul.problems {
            @for refusal in refusals.iter().rev().take(SHOWN_REFUSALS) {
                li {
                    span.badge.bad { @if refusal.vetoed.is_some() { "Veto" } @else { "Refused" } }
                    div {
                        @if let Some(entry) = &refusal.vetoed { (summary(entry)) ": " }
                        (text(&refusal.reason))
                        p.muted { (when(refusal.time)) " · " (text(&refusal.app)) " " (text(&refusal.client_id)) }
                    }
                }
            }
        }
    }
}

/// The override that the field `revision` names.
pub(super) async fn named(visit: &Visit) -> Result<Override> {
    let revision = visit.params.read("revision", str::parse::<u64>)?;
    let found = visit.overrides().await?.into_iter().find(|it| Some(it.revision) == revision);
    found.ok_or_else(|| Status::not_found("that override has ended, or has been changed since"))
}

/// `/overrides/status`: how each client stands towards one override.
pub(super) async fn status(visit: &Visit) -> Result<Page> {
    let entry = named(visit).await?;
    let mut all = visit.status(&entry.key, &entry.selector).await?.into_iter();
    let own = all.find(|it| it.entry.as_ref().is_some_and(|it| it.revision == entry.revision));
    let clients = own.unwrap_or_default().clients;
    let body = html! {
        div.title { h1 { "Override #" (entry.revision) } div.actions { (revert(visit, "remove", entry.revision, "Remove…")) } }
        section.card {
            (facts([
                ("Value".to_owned(), html! { code { (text(&entry.key)) "=" (text(&entry.value)) } }),
                ("For".to_owned(), html! { a href=(Params::of_selector(&entry.selector).url("/clients")) { (text(&whom(&entry))) } }),
                ("Set".to_owned(), origin(entry.update_time, &entry.by, &entry.reason)),
                ("Ends".to_owned(), ending(&entry)),
                ("Progress".to_owned(), html! { div.progress { (progress(&clients)) } }),
            ]))
        }
        (outcomes(&clients, true))
    };
    Ok(Page::live(PATH, "Override", body))
}

pub(super) fn state_badge(state: State) -> Markup {
    let is_odd = matches!(state, State::NoAnswer | State::NoControl);
    html! { span.badge.good[is_done(state)].bad[state == State::Refused].warn[is_odd] { (state_name(state).replace('-', " ")) } }
}

/// The clients by name, those that need attention first. If they are too many, also their numbers
/// by app and version.
pub(super) fn outcomes(clients: &[ClientOutcome], shows_states: bool) -> Markup {
    let mut clients = Vec::from_iter(clients);
    clients.sort_by_key(|it| (it.state, &it.app, &it.version, &it.instance));
    let states = Vec::from_iter(clients.chunk_by(|a, b| a.state == b.state));
    let apps = Vec::from_iter(
        clients.chunk_by(|a, b| (a.state, &a.app, &a.version) == (b.state, &b.app, &b.version)),
    );
    let labels = |it: &ClientOutcome| {
        html! {
            td.clip { (text_or_dash(&it.app)) } td.clip { (text_or_dash(&it.version)) }
            @if shows_states { td { (state_badge(it.state())) } }
        }
    };
    let head = html! { th { "App" } th { "Version" } @if shows_states { th { "State" } } };
    let by_app = html! { @for same in apps.iter().take(SHOWN_APPS) { tr { (labels(same[0])) td.num { (number(same.len() as f64)) } } } };
    let by_name = html! {
        @for client in states.iter().flat_map(|same| same.iter().take(CLIENTS_PER_STATE)) {
            tr data-key=(client.client_id) {
                td.clip { (client_link(&client.client_id, &client.instance)) } (labels(client))
                @if shows_states { td.wrap.minor { (text(state_reason(client))) } }
            }
        }
    };
    let is_cut = states.iter().any(|same| same.len() > CLIENTS_PER_STATE);
    html! {
        @if is_cut {
            section.card.tall {
                header { h2 { "By app and version" } @if apps.len() > SHOWN_APPS { span.muted { "The first " (SHOWN_APPS) " of " (number(apps.len() as f64)) } } }
                (table("By app and version", html! { (head) th.num { "Clients" } }, by_app))
            }
        }
        section.card.tall #outcomes {
            header {
                h2 { (count(clients.len() as u64, "client")) }
                @if shows_states { div.tally { @for same in &states { span { (number(same.len() as f64)) " " (state_badge(same[0].state())) } } } }
            }
            @if clients.is_empty() { p.calm { "No matching client is online." } } @else {
                (table("Clients", html! { th { "Client" } (head) @if shows_states { th.minor { "Why" } } }, by_name))
            }
            @if is_cut { p.calm { "These are the first " (CLIENTS_PER_STATE) " in each state. The Clients page lists all that match." } }
        }
    }
}
