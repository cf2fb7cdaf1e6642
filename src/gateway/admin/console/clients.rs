//! `/clients`: `rmqctl top`, with a row for each client or for each value of some labels.

use maud::{Markup, html};
use tonic::Result;

use super::filter;
use super::layout::*;
use super::params::Params;
use super::visit::Visit;
use crate::gateway::common::escape::escape;
use crate::gateway::common::selector::{CLIENT_ID, TYPE};
use crate::gateway::present::column::{CLIENTS, COLUMNS, Column, FAILURES};
use crate::wire::v1::TrafficRow;

const PATH: &str = "/clients";
const PAGE_ROWS: usize = 50;
const CLIENT_KEYS: [&str; 5] = [CLIENT_ID, "app", "version", TYPE, "instance"];

pub(super) async fn page(visit: &Visit) -> Result<Page> {
    let params = &visit.params;
    if params.has_empty_fields() {
        return Ok(Page::Redirect(params.url(PATH)));
    }
    let fields = html! {
        (filter::field("Group by", "by", "app,version"))
        label {
            "Sort by"
            select name="sort" {
                option value="" { "Failures, then traffic" }
                @for column in COLUMNS { option value=(column.name) selected[params.get("sort") == column.name] { (column.title) } }
            }
        }
    };
    let listing = listing(visit).await;
    let body = html! {
        div.title { h1 { "Clients" } div.actions { @if listing.is_ok() { (filter::actions(visit, params, None)) } } }
        (filter::bar(params, PATH, fields))
        (listing.unwrap_or_else(|status| error(&status)))
    };
    Ok(Page::live(PATH, "Clients", body))
}

async fn listing(visit: &Visit) -> Result<Markup> {
    let (params, selector) = (&visit.params, visit.params.selector()?);
    let sort = params.read("sort", |name| Column::named(name).ok_or("there is no such figure"))?;
    let by = Vec::from_iter(params.all("by").flat_map(|keys| keys.split(',')).map(str::trim));
    let is_grouped = !by.is_empty();
    let mut rows = visit.traffic(&selector, if is_grouped { &by } else { &CLIENT_KEYS }).await?;
    if rows.is_empty() {
        return Ok(html! { div.card { (filter::nobody(visit, &selector, PATH).await?) } });
    }
    Column::sort(&mut rows, sort);
    let is_ascending = sort.is_some() && params.get("order") == "ascending";
    if is_ascending {
        rows.reverse();
        // A figure that is unknown is not the lowest.
        rows.sort_by_key(|row| sort.is_some_and(|column| column.of(row).is_none()));
    }
    let mut columns = Column::shown(&rows, sort);
    columns.retain(|column| is_grouped || *column != CLIENTS);
    let is_minor = |column: Column| column != sort.unwrap_or(FAILURES) && column != CLIENTS;
    let keys = if is_grouped { &by[..] } else { &CLIENT_KEYS[..4] };
    let has_errors = rows.iter().any(|row| row.last_error.is_some());
    let head = html! {
        @for key in keys { th.minor[!is_grouped && *key == TYPE] { (heading(key)) } }
        @for column in &columns {
            @let order = (sort == Some(*column)).then_some(if is_ascending { "ascending" } else { "descending" });
            @let flipped = if order == Some("descending") { "ascending" } else { "" };
            th.num.minor[is_minor(*column)] aria-sort=[order] {
                a href=(params.without("page").with("sort", column.name).with("order", flipped).url(PATH)) { (column.title) }
            }
        }
        @if has_errors { th.minor { "Last error" } }
    };
    let (shown, pager) = paged(&rows, PAGE_ROWS, params, PATH);
    let body = html! {
        @for row in shown {
            tr data-key=(Params::default().narrowed(&row.by).url("")) {
                @for key in keys { td.clip.minor[!is_grouped && *key == TYPE] { (cell(params, row, key, is_grouped)) } }
                @for column in &columns { (figure(*column, row, is_minor(*column))) }
                @if has_errors {
                    @let message = row.last_error.as_ref().map_or("", |it| &it.message);
                    td.clip.error.minor title=(escape(message)) { (text_or_dash(message)) }
                }
            }
        }
    };
    Ok(html! {
        section.card {
            header { h2 { (count(rows.len() as u64, if is_grouped { "row" } else { "client" })) } span.muted { "Rates are of the last 5 seconds" } }
            (table("Clients", head, body))
            (pager)
        }
    })
}

fn heading(key: &str) -> Markup {
    text(match key {
        CLIENT_ID => "Client",
        TYPE => "Type",
        "app" => "App",
        "version" => "Version",
        other => other,
    })
}

/// A label narrows the list to its value, and in a group's row to that whole group.
fn cell(params: &Params, row: &TrafficRow, key: &str, is_grouped: bool) -> Markup {
    let labels = row.by.iter().filter(|(own, _)| is_grouped || *own == key);
    let url = params.without("page").without("by").narrowed(labels).url(PATH);
    html! {
        @match (key, label(row, key)) {
            (CLIENT_ID, _) => (client_of(row)),
            (_, "") => (dash()),
            (_, value) => a.quiet[!is_grouped] href=(url) title={ "Show only " (escape(value)) } { (text(value)) },
        }
    }
}
