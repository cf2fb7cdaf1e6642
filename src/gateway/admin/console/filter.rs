//! The bar that narrows a page to some clients, and its suggestions. It is a form, so its state is
//! the URL.

use std::collections::BTreeSet;

use maud::{Markup, html};
use tonic::Result;

use super::layout::{Page, count, empty, hidden, no_clients, text};
use super::params::{Params, TERMS};
use super::visit::Visit;
use crate::gateway::common::selector::{CLIENT_ID, audience, terms_of};
use crate::wire::v1::Term;

const MAX_SUGGESTIONS: usize = 50;

/// `more` has the page's own fields.
pub(super) fn bar(params: &Params, path: &str, more: Markup) -> Markup {
    let params = params.without("page");
    html! {
        form.filter method="get" action=(path) role="search" {
            (hidden(&params.without("sort").without("order")))
            (field("Filter", "where", "app=billing"))
            (more)
            button { "Apply" }
        }
        ul.chips aria-label="In use" {
            @for (name, prefix) in [(TERMS[0], ""), (TERMS[1], ""), ("by", "by ")] {
                @for value in params.all(name) {
                    li {
                        (prefix) (text(value))
                        a href=(params.remove(name, value).url(path)) aria-label={ "Remove " (prefix) (value) } { "×" }
                    }
                }
            }
        }
    }
}

/// The script fills its list.
pub(super) fn field(label: &str, name: &str, example: &str) -> Markup {
    html! {
        label.grow {
            (label)
            input name=(name) list={ "suggest-" (name) } placeholder=(example) data-suggest
                autocomplete="off" autocapitalize="off" spellcheck="false";
        }
        datalist id={ "suggest-" (name) } {}
    }
}

/// The keys, or the terms, that contain what has been typed. Until that names a key, they come from
/// the first thousand clients.
pub(super) async fn suggestions(visit: &Visit) -> Result<Page> {
    let (typed, selector) =
        (visit.params.get("typed"), visit.params.selector().unwrap_or_default());
    let mut found = BTreeSet::new();
    if let Some((key, _)) = typed.split_once('=') {
        let counts = visit.counts(&selector, key.trim_end_matches('!')).await.unwrap_or_default();
        found.extend(
            counts.into_iter().filter_map(|count| Some((true, format!("{key}={}", count.0?)))),
        );
    } else {
        let sample = visit.clients(&selector, String::new()).await.unwrap_or_default().clients;
        for (key, values) in sample.iter().flat_map(terms_of) {
            if visit.params.get("field") == "by" {
                found.insert((false, key.to_owned()));
                continue;
            }
            found.insert((false, format!("{key}=")));
            if !typed.is_empty() && key != CLIENT_ID {
                found.extend(values.iter().map(|value| (true, format!("{key}={value}"))));
            }
        }
    }
    let typed = typed.to_lowercase();
    let found = found.into_iter().map(|it| it.1).filter(|it| it.to_lowercase().contains(&typed));
    Ok(Page::Fragment(
        html! { @for value in found.take(MAX_SUGGESTIONS) { option value=(value) {} } },
    ))
}

/// What a page says when no client matches.
pub(super) async fn nobody(visit: &Visit, selector: &[Term], path: &str) -> Result<Markup> {
    let all = visit.count(&[]).await?;
    if all == 0 {
        return Ok(no_clients());
    }
    let similar = visit.clients(selector, String::new()).await?.suggested_selector;
    let advice = html! {
        @if !similar.is_empty() {
            "Did you mean " a href=(Params::of_selector(&similar).url(path)) { (text(&audience(&similar))) } "? "
        }
        a href=(visit.params.only("by").url(path)) { "Show all " (count(all, "client")) }
    };
    Ok(empty("No client matches this filter", advice))
}

/// Links to the forms that change the clients that `params` select, but for the one named `pointless`.
pub(super) fn actions(visit: &Visit, params: &Params, pointless: Option<&str>) -> Markup {
    html! {
        @if visit.may_change() {
            @for (action, name) in ACTIONS.into_iter().filter(|it| Some(it.0) != pointless) {
                a.button href=(params.scope().with("action", action).url("/overrides/new")) { (name) "…" }
            }
        }
    }
}

pub(super) const ACTIONS: [(&str, &str); 4] =
    [("pause", "Pause"), ("limit", "Limit"), ("block", "Block"), ("set", "Set")];
