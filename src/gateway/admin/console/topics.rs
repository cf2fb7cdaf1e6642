//! `/topics`: who produces and who consumes each topic.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use tonic::Result;

use super::filter;
use super::layout::*;
use super::params::Params;
use super::visit::Visit;
use crate::gateway::common::selector::{self, GROUP, NAMESPACE, TOPIC, TYPE, plain_term};
use crate::gateway::present::column::{CLIENTS, CONSUMED, FAILURES, SENT};
use crate::wire::v1::{Client, Term, TrafficRow};

const PATH: &str = "/topics";
const PAGE_TOPICS: usize = 10;
const ROWS_PER_TOPIC: usize = 30;
const KEYS: [&str; 6] = [NAMESPACE, TOPIC, GROUP, TYPE, "app", "version"];

/// The consumers of each namespace and group.
type Members = BTreeMap<[String; 2], Vec<Client>>;

pub(super) async fn page(visit: &Visit) -> Result<Page> {
    if visit.params.has_empty_fields() {
        return Ok(Page::Redirect(visit.params.url(PATH)));
    }
    let body = html! {
        h1 { "Topics and groups" }
        (filter::bar(&visit.params, PATH, html! {}))
        (listing(visit).await.unwrap_or_else(|status| error(&status)))
    };
    Ok(Page::live(PATH, "Topics and groups", body))
}

async fn listing(visit: &Visit) -> Result<Markup> {
    let selector = visit.params.selector()?;
    let mut rows = visit.traffic(&selector, &KEYS).await?;
    if rows.is_empty() {
        return Ok(html! { div.card { (filter::nobody(visit, &selector, PATH).await?) } });
    }
    rows.retain(|row| row.by.contains_key(TOPIC));
    // Producers have no group, and so come first.
    rows.sort_by_cached_key(|row| KEYS.map(|key| label(row, key).to_owned()));
    let topics = Vec::from_iter(rows.chunk_by(|a, b| has_same(a, b, &KEYS[..2])));
    let (shown, pager) = paged(&topics, PAGE_TOPICS, &visit.params, PATH);
    let rows = shown.iter().flat_map(|rows| rows.iter().take(ROWS_PER_TOPIC));
    let members =
        members(visit, rows.filter_map(|row| row.by.get(GROUP)).cloned().collect()).await?;
    Ok(html! {
        @if topics.is_empty() {
            div.card { (empty("No topic is in use", html! { "One appears when a client subscribes or sends to it." })) }
        }
        @for rows in shown { (topic(visit, rows, &members)) }
        (pager)
        @if visit.lag.is_none() { p.hint { "To see each group's lag, give the gateway " code { "--lag-config-file FILE" } "." } }
    })
}

fn has_same(a: &TrafficRow, b: &TrafficRow, keys: &[&str]) -> bool {
    keys.iter().all(|key| label(a, key) == label(b, key))
}

/// All of them, whatever the page's filter.
async fn members(visit: &Visit, groups: BTreeSet<String>) -> Result<Members> {
    let groups = Term { is_list: true, ..plain_term(GROUP, &Vec::from_iter(groups).join(",")) };
    let selector = [groups];
    let (mut members, mut token) = (Members::new(), String::new());
    loop {
        let page = visit.clients(&selector, token).await?;
        for client in page.clients {
            let group = [&client.namespace, &client.group].map(|it| it.clone().unwrap_or_default());
            members.entry(group).or_default().push(client);
        }
        token = page.next_page_token;
        if token.is_empty() {
            return Ok(members);
        }
    }
}

fn topic(visit: &Visit, rows: &[TrafficRow], members: &Members) -> Markup {
    let (namespace, topic) = (label(&rows[0], NAMESPACE), label(&rows[0], TOPIC));
    let link = |row: &TrafficRow, keys: &[&str]| {
        let labels = row.by.iter().filter(|(key, _)| keys.contains(&key.as_str()));
        Params::default().narrowed(labels).url("/clients")
    };
    let shown = &rows[..rows.len().min(ROWS_PER_TOPIC)];
    let groups = Vec::from_iter(shown.chunk_by(|a, b| has_same(a, b, &[GROUP])));
    let head = html! {
        th { "Group" } th { "App" } th.num.minor { "Clients" } th.num { "Messages/s" }
        th.num.minor { "Failures/s" } @if visit.lag.is_some() { th.num { "Lag" } }
    };
    let body = html! {
        @for rows in &groups {
            @let group = label(&rows[0], GROUP);
            @for (index, row) in rows.iter().enumerate() {
                @let is_producer = label(row, TYPE) == "producer";
                tr.joined[index > 0] data-key=(link(row, &KEYS)) {
                    td.clip {
                        @if index > 0 {} @else if is_producer { span.muted { "Producers" } }
                        @else if group.is_empty() { (dash()) }
                        @else { a href=(link(row, &KEYS[..3])) { (text(group)) } }
                    }
                    td.clip { a.quiet href=(link(row, &KEYS)) { (text(&app(label(row, "app"), label(row, "version")))) } }
                    (figure(CLIENTS, row, true))
                    (figure(if is_producer { SENT } else { CONSUMED }, row, false))
                    (figure(FAILURES, row, true))
                    @if let Some(lag) = &visit.lag {
                        td.num { @if index == 0 && !group.is_empty() { (ready(lag.of([namespace, group, topic].map(String::from)))) } }
                    }
                }
            }
        }
    };
    html! {
        section.card.even data-key=(link(&rows[0], &KEYS[..2])) {
            header {
                h2 { (text(topic)) @if !namespace.is_empty() { " " span.badge { (text(namespace)) } } }
                a href=(link(&rows[0], &KEYS[..2])) { @if rows.len() > shown.len() { (count((rows.len() - shown.len()) as u64, "more row")) } @else { "Its clients" } }
            }
            div {
                @for group in groups.iter().map(|rows| label(&rows[0], GROUP)) {
                    @if let Some(members) = members.get(&[namespace, group].map(String::from)) { (disagreement(group, topic, members)) }
                }
            }
            (table(topic, head, body))
        }
    }
}

fn app(app: &str, version: &str) -> String {
    format!("{} {version}", if app.is_empty() { "(no app)" } else { app }).trim_end().to_owned()
}

fn ready(lag: Option<Result<i64, String>>) -> Markup {
    html! {
        @match lag {
            None => span.muted { "reading…" },
            Some(Ok(ready)) => (number(ready as f64)),
            Some(Err(why)) => details.wrap { summary.bad { "unknown" } (text(&why)) },
        }
    }
}

/// A group has one position in a topic, so what one member's filter skips is lost to the others.
fn disagreement(group: &str, topic: &str, members: &[Client]) -> Markup {
    let mut apps = BTreeMap::<_, BTreeSet<_>>::new();
    for member in members {
        let filter = member
            .filters
            .get(topic)
            .map(|it| it.trim())
            .map(|it| if it.is_empty() { "*" } else { it });
        let [name, version] = ["app", "version"].map(|key| selector::label(member, key));
        apps.entry(filter).or_default().insert(app(&name, &version));
    }
    html! {
        @if apps.len() > 1 {
            div.notice.warn {
                strong { "The members of " (text(group)) " have different filters, so the group can miss messages." }
                ul {
                    @for (filter, apps) in apps.into_iter().take(ROWS_PER_TOPIC) {
                        li {
                            @match filter { Some(filter) => code { (text(filter)) }, None => "Not subscribed" }
                            ": " (text(&Vec::from_iter(apps.into_iter().take(ROWS_PER_TOPIC)).join(", ")))
                        }
                    }
                }
            }
        }
    }
}
