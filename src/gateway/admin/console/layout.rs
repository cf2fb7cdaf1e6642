//! The frame of every page, and the small parts that pages are made of.

use maud::{DOCTYPE, Markup, html};
use tonic::{Code, Status};

use super::params::Params;
use crate::gateway::admin::context::Caller;
use crate::gateway::common::escape::escape;
use crate::gateway::common::selector::CLIENT_ID;
use crate::gateway::observe::unix_seconds;
use crate::gateway::present::column::{Column, FAILURES};
use crate::wire::v1::TrafficRow;

const SECTIONS: [(&str, &str); 4] = [
    ("/", "Overview"),
    ("/clients", "Clients"),
    ("/topics", "Topics"),
    ("/overrides", "Overrides"),
];

pub(super) enum Page {
    Whole(Content),
    Fragment(Markup),
    Redirect(String),
}

pub(super) struct Content {
    /// The path of the section that it belongs to.
    section: &'static str,
    title: String,
    is_live: bool,
    body: Markup,
}

impl Page {
    /// One that the script keeps current.
    pub(super) fn live(section: &'static str, title: &str, body: Markup) -> Self {
        Self::Whole(Content { section, title: escape(title), is_live: true, body })
    }

    pub(super) fn still(section: &'static str, title: &str, body: Markup) -> Self {
        Self::Whole(Content { section, title: escape(title), is_live: false, body })
    }
}

pub(super) fn render(
    content: Content,
    caller: Option<&Caller>,
    csrf: &str,
    absences: &[String],
) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (content.title) " · rmqcore" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/console.css";
                script src="/console.js" type="module" {}
            }
            body {
                a.skip href="#main" { "Skip to the content" }
                header.top {
                    a.brand href="/" { img src="/icon.svg" alt="" width="22" height="22"; "rmqcore" }
                    @if let Some(caller) = caller {
                        nav aria-label="Sections" {
                            @for (path, name) in SECTIONS {
                                a href=(path) aria-current=[(path == content.section).then_some("page")] { (name) }
                            }
                        }
                        (account(caller, csrf))
                    }
                }
                div #banner role="alert" hidden {}
                main #main data-live[content.is_live] {
                    div #absences {
                        @for absence in absences {
                            p.notice.warn { "Some clients are missing from this page: " (text(absence)) }
                        }
                    }
                    (content.body)
                }
            }
        }
    }
}

fn account(caller: &Caller, csrf: &str) -> Markup {
    html! {
        @if caller.token.is_some() {
            form.account method="post" action="/sign-out" {
                span { (caller.operator.name.as_deref().unwrap_or("admin")) " " span.badge { (caller.role.name()) } }
                input type="hidden" name="csrf" value=(csrf);
                button.small { "Sign out" }
            }
        }
    }
}

pub(super) fn sign_in(next: &str, csrf: &str, problem: Option<&Status>) -> Content {
    let body = html! {
        form.card.narrow.fields method="post" action="/sign-in" {
            h1 { "Sign in" }
            @if let Some(problem) = problem { (error(problem)) }
            label { "Token" input type="password" name="token" required autofocus autocomplete="current-password"; }
            p.hint { "The gateway's admin token, or one made by " code { "rmqctl token create" } "." }
            (hidden(&Params::default().with("next", next).with("csrf", csrf)))
            button.primary { "Sign in" }
        }
    };
    Content { section: "", title: "Sign in".to_owned(), is_live: false, body }
}

pub(super) fn failure(status: &Status) -> Content {
    let title = match status.code() {
        Code::NotFound => "Not found",
        Code::PermissionDenied | Code::Unauthenticated => "Not allowed",
        _ => "That did not work",
    };
    let body = html! {
        div.card.narrow.fields { h1 { (title) } (error(status)) a href="/" { "Go to the overview" } }
    };
    Content { section: "", title: title.to_owned(), is_live: false, body }
}

pub(super) fn error(status: &Status) -> Markup {
    html! { p.notice.bad role="alert" { (text(status.message())) } }
}

/// A client's or an operator's words, which can neither be markup nor reorder what is around them.
pub(super) fn text(words: &str) -> Markup {
    html! { bdi { (escape(words)) } }
}

pub(super) fn text_or_dash(words: &str) -> Markup {
    if words.is_empty() { dash() } else { text(words) }
}

pub(super) fn dash() -> Markup {
    html! { span.muted { "–" } }
}

pub(super) fn hidden(params: &Params) -> Markup {
    html! { @for (name, value) in params.fields() { input type="hidden" name=(name) value=(value); } }
}

/// A button that posts these fields.
pub(super) fn post(path: &str, params: &Params, csrf: &str, label: &str) -> Markup {
    html! { form method="post" action=(path) { (hidden(&params.with("csrf", csrf))) button { (label) } } }
}

pub(super) fn empty(headline: &str, advice: Markup) -> Markup {
    html! { div.empty { p { strong { (headline) } } p { (advice) } } }
}

pub(super) fn no_clients() -> Markup {
    let advice = html! {
        "A client is listed once its " code { "endpoints" } " is this gateway's client port, or its "
        code { "control.endpoints" } " names it. To try it:" br; code { "rmqctl connect --type producer --set endpoints=http://HOST:8091" }
    };
    empty("No client is connected", advice)
}

/// A table that scrolls sideways where it does not fit, also by keyboard.
pub(super) fn table(label: &str, head: Markup, rows: Markup) -> Markup {
    html! {
        div.scroll role="region" aria-label=(label) tabindex="0" {
            table { thead { tr { (head) } } tbody { (rows) } }
        }
    }
}

pub(super) fn facts(rows: impl IntoIterator<Item = (String, Markup)>) -> Markup {
    html! { dl.facts { @for (name, value) in rows { dt { (text(&name)) } dd { (value) } } } }
}

/// With thousands apart, and a decimal where it matters.
pub(super) fn number(value: f64) -> String {
    if value < 100.0 && value.fract() > 0.0 {
        return format!("{value:.1}");
    }
    let mut digits = format!("{value:.0}");
    (1..digits.len()).rev().skip(2).step_by(3).for_each(|at| digits.insert(at, ','));
    digits
}

pub(super) fn count(amount: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(amount as f64), if amount == 1 { "" } else { "s" })
}

/// One cell. A `minor` one is left out on a phone.
pub(super) fn figure(column: Column, row: &TrafficRow, minor: bool) -> Markup {
    let value = column.of(row);
    let is_bad = column == FAILURES && value > Some(0.0);
    html! {
        td.num.minor[minor].bad[is_bad].muted[value == Some(0.0)] {
            @match value { Some(value) => (number(value)), None => (dash()) }
        }
    }
}

pub(super) fn tile(name: &str, value: Option<f64>, url: &str, is_bad: bool) -> Markup {
    html! {
        a.tile href=(url) {
            span { (name) }
            strong.bad[is_bad] { @match value { Some(value) => (number(value)), None => (dash()) } }
        }
    }
}

pub(super) fn label<'a>(row: &'a TrafficRow, key: &str) -> &'a str {
    row.by.get(key).map_or("", String::as_str)
}

/// Named by its `instance` if it has one, since an id says little.
pub(super) fn client_link(id: &str, instance: &str) -> Markup {
    let url = Params::default().with("id", id).url("/client");
    html! { a href=(url) title=(escape(id)) { (text(if instance.is_empty() { id } else { instance })) } }
}

pub(super) fn client_of(row: &TrafficRow) -> Markup {
    client_link(label(row, CLIENT_ID), label(row, "instance"))
}

/// In its two largest units.
pub(super) fn span(seconds: u64) -> String {
    let (minutes, hours) = (seconds / 60, seconds / 3600);
    match seconds {
        ..60 => format!("{seconds} s"),
        60..3600 => format!("{minutes} min"),
        3600..86400 => format!("{hours} h {} min", minutes % 60),
        _ => format!("{} d {} h", hours / 24, hours % 24),
    }
}

/// How far `time` is from now, with the exact time in a tooltip.
pub(super) fn when(time: Option<prost_types::Timestamp>) -> Markup {
    let Some(time) = time.and_then(|it| jiff::Timestamp::from_second(it.seconds).ok()) else {
        return dash();
    };
    let ahead = time.as_second() - unix_seconds() as i64;
    html! { time datetime=(time) title=(time) { (span(ahead.unsigned_abs())) @if ahead > 0 { " left" } @else { " ago" } } }
}

/// The part of `all` that the field `page` asks for, and the links to the other parts.
pub(super) fn paged<'a, T>(
    all: &'a [T],
    size: usize,
    params: &Params,
    path: &str,
) -> (&'a [T], Markup) {
    let pages = all.len().div_ceil(size).max(1);
    let page = params.get("page").parse().unwrap_or(1).clamp(1, pages);
    let (first, end) = ((page - 1) * size, all.len().min(page * size));
    let link = |name: &str, to: usize| {
        html! {
            @if to != page && (1..=pages).contains(&to) { a.button.small href=(params.with("page", to).url(path)) { (name) } }
            @else { span.button.small aria-disabled="true" { (name) } }
        }
    };
    let links = html! {
        @if pages > 1 {
            nav.pager aria-label="Pages" {
                span { (number(first as f64 + 1.0)) "–" (number(end as f64)) " of " (number(all.len() as f64)) }
                (link("First", 1)) (link("Previous", page - 1)) (link("Next", page + 1)) (link("Last", pages))
            }
        }
    };
    (&all[first..end], links)
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_are_grouped_and_rounded() {
        let shown = [0.0, 0.2, 12.0, 99.94, 999.6, 12345.0, 1234567.0].map(super::number);
        assert_eq!(shown, ["0", "0.2", "12", "99.9", "1,000", "12,345", "1,234,567"]);
    }
}
