//! `/client`: one client's labels and traffic, its values in force, and its stack trace.

use maud::{Markup, html};
use tonic::{Result, Status};

use super::chart::{CONSUMED_LINE, Line, SENT_LINE, charts};
use super::filter;
use super::layout::*;
use super::overrides::{ending, state_badge, status_url, summary};
use super::params::Params;
use super::visit::Visit;
use crate::gateway::common::escape::escape;
use crate::gateway::common::selector::{self, CLIENT_ID, GROUP, NAMESPACE, TOPIC, plain_term};
use crate::gateway::present::column::{CLIENTS, Column};
use crate::gateway::present::config::ConfigTable;
use crate::gateway::present::outcome::state_reason;
use crate::wire::v1::admin_service_server::AdminService;
use crate::wire::v1::*;

const TABS: [(&str, &str); 3] =
    [("/client", "Summary"), ("/client/config", "Configuration"), ("/client/stack", "Stack trace")];

async fn find(visit: &Visit) -> Result<Client> {
    let request = visit.request(GetClientRequest { client_id: visit.params.get("id").to_owned() });
    Ok(visit.admin.get_client(request).await?.into_inner().client.unwrap_or_default())
}

fn name(client: &Client) -> &str {
    client.properties.get("instance").filter(|it| !it.is_empty()).unwrap_or(&client.client_id)
}

/// The action that cannot affect the client, and the lines of its chart.
fn by_role(client: &Client) -> (Option<&'static str>, &'static [Line]) {
    match client.r#type.as_str() {
        // A pull consumer is listed like this too.
        "producer" if client.topics.is_empty() => (None, &[SENT_LINE, CONSUMED_LINE]),
        "producer" => (Some("pause"), &[SENT_LINE]),
        _ => (Some("block"), &[CONSUMED_LINE]),
    }
}

fn frame(visit: &Visit, client: &Client, tab: &str, content: Markup) -> Markup {
    let own = visit.params.only("id");
    let (pointless, _) = by_role(client);
    html! {
        div.title {
            h1 { (text(name(client))) " " span.badge { (text(&client.r#type)) } }
            div.actions {
                (filter::actions(visit, &Params::default().narrowed([(CLIENT_ID, &client.client_id)]), pointless))
                @if visit.may_change() { (post("/client/reconnect", &own, &visit.csrf, "Reconnect")) }
            }
        }
        nav.tabs aria-label="This client" {
            @for (path, name) in TABS { a href=(own.url(path)) aria-current=[(path == tab).then_some("page")] { (name) } }
        }
        (content)
    }
}

pub(super) async fn page(visit: &Visit) -> Result<Page> {
    let client = find(visit).await?;
    let selector = [plain_term(CLIENT_ID, &client.client_id)];
    let (topics, history, overrides) = tokio::join!(
        visit.traffic(&selector, &[TOPIC]),
        visit.history(&client.client_id),
        visit.status("", &selector)
    );
    let topics = topics?;
    let own = Vec::from_iter(overrides.iter().flatten().filter(|it| !it.clients.is_empty()));
    let errors = topics.iter().filter_map(|row| row.last_error.as_ref());
    let last_error = errors.max_by_key(|error| error.time.map(|time| time.seconds));
    let content = html! {
        div #last-error {
            @if let Some(error) = last_error {
                p.notice.bad { strong { "Last error, " (when(error.time)) ": " } (text(&error.message)) }
            }
        }
        (charts(&history?, by_role(&client).1))
        section.card { header { h2 { "Topics" } } (by_topic(&client, &topics)) }
        div.columns { (identity(&client)) (labels(&client)) }
        section.card {
            header { h2 { "Overrides" } }
            @if let Err(status) = &overrides { (error(status)) } @else if own.is_empty() { p.calm { "None holds for this client." } }
            ul.problems {
                @for status in own {
                    @let (entry, outcome) = (status.entry.clone().unwrap_or_default(), &status.clients[0]);
                    li data-key=(entry.revision) {
                        (state_badge(outcome.state()))
                        div {
                            a href=(status_url(&entry)) { (summary(&entry)) }
                            p.muted { (ending(&entry)) @if !state_reason(outcome).is_empty() { " · " (text(state_reason(outcome))) } }
                        }
                    }
                }
            }
        }
    };
    Ok(Page::live("/clients", name(&client), frame(visit, &client, "/client", content)))
}

fn link(key: &str, value: &str, path: &str) -> Markup {
    html! { a href=(Params::default().narrowed([(key, value)]).url(path)) { (text(value)) } }
}

fn by_topic(client: &Client, rows: &[TrafficRow]) -> Markup {
    if rows.iter().all(|row| row.by.is_empty()) {
        return html! { p.calm { "It has used no topic yet." } };
    }
    let mut columns = Column::shown(rows, None);
    columns.retain(|column| *column != CLIENTS);
    let has_filters = !client.filters.is_empty();
    let head = html! { th { "Topic" } @if has_filters { th { "Filter" } } @for it in &columns { th.num { (it.title) } } };
    let body = html! {
        @for row in rows {
            @let topic = label(row, TOPIC);
            tr data-key=(topic) {
                td.clip { (link(TOPIC, topic, "/topics")) }
                @if has_filters { td { code { (text_or_dash(client.filters.get(topic).map_or("", |it| it))) } } }
                @for column in &columns { (figure(*column, row, false)) }
            }
        }
    };
    table("Topics", head, body)
}

fn identity(client: &Client) -> Markup {
    let linked = |name, key| {
        selector::values(client, key).first().map(|it| (name, link(key, it, "/clients")))
    };
    let rows = [
        Some(("Client id", text(&client.client_id))),
        linked("Group", GROUP),
        linked("Namespace", NAMESPACE),
        Some(("SDK", text(&format!("{} {}", client.language, client.version)))),
        Some(("Address", text(&client.address))),
        Some(("Connected", when(client.connect_time))),
    ];
    let rows = rows.into_iter().flatten().map(|(name, value)| (name.to_owned(), value));
    html! { section.card { header { h2 { "Connection" } } (facts(rows)) } }
}

fn labels(client: &Client) -> Markup {
    let rows =
        client.properties.iter().map(|(key, value)| (key.clone(), link(key, value, "/clients")));
    html! {
        section.card #labels {
            header { h2 { "Labels" } }
            @if client.properties.is_empty() {
                p.calm { "It has none. Give it " code { "properties.app" } ", " code { "properties.version" } " and " code { "properties.instance" } "." }
            } @else { (facts(rows)) }
        }
    }
}

/// Not live, since each view asks the client.
pub(super) async fn config(visit: &Visit) -> Result<Page> {
    let client = find(visit).await?;
    let request = visit.request(GetClientConfigRequest { client_id: client.client_id.clone() });
    let config = visit.admin.get_client_config(request).await.and_then(|reply| {
        serde_json::from_str::<ConfigTable>(&reply.into_inner().config_json)
            .map_err(|cause| Status::internal(format!("the client's answer is malformed: {cause}")))
    });
    let content = config.map_or_else(|status| error(&status), values);
    Ok(Page::still("/clients", name(&client), frame(visit, &client, "/client/config", content)))
}

fn values(mut config: ConfigTable) -> Markup {
    let warnings = std::mem::take(&mut config.warnings);
    let (defaults, chosen): (Vec<_>, Vec<_>) = config.rows().partition(|row| row[2] == "default");
    html! {
        @for warning in warnings { p.notice.warn { (text(&warning)) } }
        @for (title, rows) in [("Values that are set", chosen), ("Defaults", defaults)] {
            @let head = html! { th { "Key" } th { "Value" } th { "Source" } th.minor { "In place of" } };
            @let body = html! {
                @for [key, value, source, lost] in rows {
                    tr { td.wrap { code { (text(&key)) } } td.wrap { (text_or_dash(&value)) } td.wrap { (text(&source)) } td.wrap.minor.muted { (text(&lost)) } }
                }
            };
            section.card.even { header { h2 { (title) } } (table(title, head, body)) }
        }
    }
}

pub(super) async fn stack(visit: &Visit) -> Result<Page> {
    let client = find(visit).await?;
    let request = visit.request(GetStackTraceRequest { client_id: client.client_id.clone() });
    let content = html! {
        @match visit.admin.get_stack_trace(request).await {
            Ok(reply) => section.card {
                header { h2 { "Stack trace" } a href=(visit.params.only("id").url("/client/stack")) { "Ask again" } }
                pre tabindex="0" { @for line in reply.get_ref().stack_trace.lines() { (escape(&line.replace('\t', "    "))) "\n" } }
            },
            Err(status) => (error(&status)),
        }
    };
    Ok(Page::still("/clients", name(&client), frame(visit, &client, "/client/stack", content)))
}

/// It does not lead on to the summary, since the client is not listed while it reconnects.
pub(super) async fn reconnect(visit: &Visit) -> Result<Page> {
    let client = find(visit).await?;
    let request = ReconnectClientRequest { client_id: client.client_id.clone() };
    visit.admin.reconnect_client(visit.request(request)).await?;
    let content = html! {
        p.notice.good role="status" { "The client has been asked to replace its connection. Some official SDKs ignore that." }
    };
    Ok(Page::still("/clients", name(&client), frame(visit, &client, "", content)))
}
