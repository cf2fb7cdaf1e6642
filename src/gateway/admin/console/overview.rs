//! `/`: the fleet's traffic, what needs attention, and the gateway's own health.

use maud::{Markup, html};
use tonic::Result;

use super::chart::{CONSUMED_LINE, SENT_LINE, charts};
use super::layout::*;
use super::overrides::{ending, status_url, summary};
use super::params::Params;
use super::visit::Visit;
use crate::config::restriction::{BLOCKED_TOPICS, PAUSED_TOPICS};
use crate::gateway::admin::merge;
use crate::gateway::common::selector::CLIENT_ID;
use crate::gateway::observe::add_row;
use crate::gateway::present::column::*;
use crate::gateway::present::status::status_parts;
use crate::wire::v1::admin_service_server::AdminService;
use crate::wire::v1::client_outcome::State;
use crate::wire::v1::*;

const SLOW_MILLISECONDS: f64 = 500.0;
const CLIENTS_PER_PROBLEM: usize = 3;
const MAX_APPS: usize = 12;
const APP: [&str; 2] = ["app", "version"];

pub(super) async fn page(visit: &Visit) -> Result<Page> {
    let status = visit.admin.get_status(visit.request(GetStatusRequest {}));
    // Together, so that a silent replica is waited for once.
    let (clients, history, overrides, status) = tokio::join!(
        visit.traffic(&[], &[CLIENT_ID, "app", "version", "instance"]),
        visit.history(""),
        visit.statuses(),
        status
    );
    let (clients, status) = (clients?, status?.into_inner());
    let mut problems = troubled(&clients);
    match &overrides {
        Ok(all) => {
            all.iter().for_each(|(entry, clients)| problems.extend(restricted(entry, clients)))
        }
        Err(error) => problems.push(problem("Overrides", "", true, text(error.message()))),
    }
    for (name, state) in status.gateways.iter().flat_map(status_parts) {
        problems.extend(
            state.err().map(|why| problem("Gateway", &name, true, text(&format!("{name}: {why}")))),
        );
    }
    let mut apps = merge::traffic(clients.into_iter().map(|mut row| {
        row.by.retain(|key, _| APP.contains(&key.as_str()));
        row
    }));
    Column::sort(&mut apps, None);
    let mut all = TrafficRow::default();
    apps.iter().for_each(|row| add_row(&mut all, row.clone()));
    let body = html! {
        h1 { "Overview" }
        @if apps.is_empty() { div.card { (no_clients()) } }
        div.tiles {
            (tile("Clients", CLIENTS.of(&all), "/clients", false))
            @for column in [SENT, CONSUMED, FAILURES] {
                (tile(column.title, column.of(&all), &sorted_by(column), column == FAILURES && column.of(&all) > Some(0.0)))
            }
            (tile("Overrides", overrides.ok().map(|all| all.len() as f64), "/overrides", false))
        }
        section.card #attention {
            header { h2 { "Needs attention" } }
            @if problems.is_empty() {
                p.calm { "Nothing. No client is failing, slow, paused or blocked, or refuses an override." }
            } @else {
                ul.problems { @for problem in problems { (problem) } }
            }
        }
        (charts(&history?, &[SENT_LINE, CONSUMED_LINE]))
        div.columns.wide-left { (by_app(&apps)) (health(&status)) }
    };
    Ok(Page::live("/", "Overview", body))
}

fn sorted_by(column: Column) -> String {
    Params::default().with("sort", column.name).url("/clients")
}

/// `subject` tells it from the others of its kind, when the page is updated.
fn problem(kind: &str, subject: &str, is_bad: bool, what: Markup) -> Markup {
    html! { li data-key={ (kind) (subject) } { span.badge.bad[is_bad].warn[!is_bad] { (kind) } div { (what) } } }
}

/// The clients that fail most, and the slowest.
fn troubled(clients: &[TrafficRow]) -> Vec<Markup> {
    let mut problems = Vec::new();
    for (column, least, kind, unit) in [
        (FAILURES, f64::MIN_POSITIVE, "Failing", " failures a second"),
        (HANDLER_LATENCY, SLOW_MILLISECONDS, "Slow", " ms for a message"),
        (SEND_LATENCY, SLOW_MILLISECONDS, "Slow", " ms for a send"),
    ] {
        let busy = clients.iter().filter(|row| column == FAILURES || is_busy(row));
        let values = busy.filter_map(|row| Some((column.of(row)?, row)));
        let mut worst = Vec::from_iter(values.filter(|(value, _)| *value >= least));
        worst.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut add = |id: &str, what| problems.push(problem(kind, id, column == FAILURES, what));
        for (value, row) in worst.iter().take(CLIENTS_PER_PROBLEM) {
            let app = APP.map(|key| label(row, key)).join(" ");
            add(
                label(row, CLIENT_ID),
                html! {
                    (client_of(row))
                    @if !app.trim().is_empty() { " of " a href=(app_url(row)) { (text(app.trim())) } }
                    ": " (number(*value)) (unit)
                    @if let Some(error) = row.last_error.as_ref().filter(|_| column == FAILURES) {
                        p.muted.clip { (text(&error.message)) }
                    }
                },
            );
        }
        if let more @ 1.. = worst.len().saturating_sub(CLIENTS_PER_PROBLEM) {
            add(
                column.name,
                html! { a href=(sorted_by(column)) { (count(more as u64, "more client")) } },
            );
        }
    }
    problems
}

/// An idle client keeps its last mean latency, which is no reason to list it.
fn is_busy(row: &TrafficRow) -> bool {
    let (recent, now) = (row.recent.unwrap_or_default(), row.total.unwrap_or_default());
    [recent.handled, recent.send_attempts, now.held, now.buffered].iter().any(|it| *it > Some(0))
}

fn restricted(entry: &Override, clients: &Option<Vec<ClientOutcome>>) -> Vec<Markup> {
    let link = html! { a href=(status_url(entry)) { (summary(entry)) } };
    let mut problems = Vec::new();
    let kinds = [(PAUSED_TOPICS, "Paused"), (BLOCKED_TOPICS, "Blocked")];
    if let Some((_, kind)) = kinds.iter().find(|kind| kind.0 == entry.key) {
        let note =
            html! { (ending(entry)) @if !entry.reason.is_empty() { " · " (text(&entry.reason)) } };
        problems.push(problem(
            kind,
            &status_url(entry),
            false,
            html! { (link) p.muted.clip { (note) } },
        ));
    }
    let refusing =
        Vec::from_iter(clients.iter().flatten().filter(|it| it.state() == State::Refused));
    if let Some(first) = refusing.first() {
        let what = html! {
            (link) ": refused by " (count(refusing.len() as u64, "client"))
            p.muted.clip { (text(&first.reason)) }
        };
        problems.push(problem("Refusing", &status_url(entry), true, what));
    }
    problems
}

fn app_url(row: &TrafficRow) -> String {
    Params::default()
        .narrowed(row.by.iter().filter(|it| APP.contains(&it.0.as_str())))
        .url("/clients")
}

fn by_app(apps: &[TrafficRow]) -> Markup {
    let columns = [(CLIENTS, false), (SENT, true), (CONSUMED, true), (FAILURES, false)];
    let head = html! { th { "App" } th { "Version" } @for (it, minor) in columns { th.num.minor[minor] { (it.title) } } };
    let rows = html! {
        @for row in apps.iter().take(MAX_APPS) {
            tr data-key=(app_url(row)) {
                td.clip { @match label(row, "app") { "" => (dash()), app => a href=(app_url(row)) { (text(app)) } } }
                td.clip { (text_or_dash(label(row, "version"))) }
                @for (column, minor) in columns { (figure(column, row, minor)) }
            }
        }
    };
    html! {
        section.card {
            header {
                h2 { "Clients by app and version" }
                @if apps.len() > MAX_APPS { a href="/clients?by=app&by=version" { "All " (number(apps.len() as f64)) } }
            }
            @if apps.is_empty() { p.calm { "None is connected." } } @else { (table("Clients by app and version", head, rows)) }
        }
    }
}

fn health(status: &GetStatusResponse) -> Markup {
    let state = |state: Result<String, String>| {
        html! {
            @match state { Ok(fine) => span.good[fine == "up" || fine == "ready"] { (text(&fine)) }, Err(why) => span.bad { (text(&why)) } }
        }
    };
    html! {
        section.card #health {
            header { h2 { "Gateway" } }
            @for gateway in &status.gateways {
                h3 { (text(&gateway.admin_address)) @if gateway.upstreams.is_empty() { " " span.badge { "standalone" } } }
                (facts(status_parts(gateway).into_iter().map(|(name, it)| (name, state(it)))))
            }
            @for replica in &status.missing_replicas {
                h3 { (text(&replica.address)) }
                (facts([("no answer".to_owned(), state(Err(replica.reason.clone())))]))
            }
        }
    }
}
