//! Changing overrides, in three steps: a form, a preview, and the change itself. The preview is the
//! same RPC as a dry run, and passes the form's fields on.

use maud::{Markup, html};
use tonic::{Result, Status};

use super::filter::{self, ACTIONS};
use super::layout::*;
use super::overrides::{ending, is_done, named, outcomes, summary};
use super::params::Params;
use super::visit::Visit;
use crate::config::restriction::{ALL_TOPICS, BLOCKED_TOPICS, PAUSED_TOPICS};
use crate::gateway::admin::context::authorize;
use crate::gateway::admin::roles::Role;
use crate::gateway::common::selector::{TOPIC, TYPE, audience, is_negated};
use crate::gateway::present::input;
use crate::wire::v1::admin_service_server::AdminService;
use crate::wire::v1::client_outcome::State;
use crate::wire::v1::set_override_response::Verdict;
use crate::wire::v1::*;

const SECTION: &str = "/overrides";
const FORM: &str = "/overrides/new";
const MAX_SUGGESTED: usize = 200;

/// What a change does, or would do.
#[derive(Default)]
struct Effect {
    entry: Override,
    clients: Vec<ClientOutcome>,
    verb: &'static str,
    /// Absent for a removal or an undo, which no client can veto.
    verdict: Option<Verdict>,
    unchanged: bool,
    suggestion: Option<Suggestion>,
}

async fn run(visit: &Visit, dry_run: bool) -> Result<Effect> {
    let Visit { admin, params, .. } = visit;
    let reason = params.get("reason").to_owned();
    let (entry, missing, effect) = match params.get("action") {
        "remove" => {
            let Override { key, selector, .. } = named(visit).await?;
            let request =
                DeleteOverrideRequest { key, selector, dry_run, reason, ..Default::default() };
            let DeleteOverrideResponse { entry, clients, missing_replicas } =
                admin.delete_override(visit.request(request)).await?.into_inner();
            (entry, missing_replicas, Effect { clients, verb: "Remove", ..Default::default() })
        }
        "undo" => {
            let revision = params.read("revision", str::parse)?.unwrap_or_default();
            let request = UndoChangeRequest { revision, dry_run, reason, wait: None };
            let UndoChangeResponse { entry, is_deleted, clients, missing_replicas } =
                admin.undo_change(visit.request(request)).await?.into_inner();
            let verb = if is_deleted { "Remove" } else { "Restore" };
            (entry, missing_replicas, Effect { clients, verb, ..Default::default() })
        }
        _ => {
            let request = SetOverrideRequest { dry_run, reason, ..setting(params)? };
            let reply = admin.set_override(visit.request(request)).await?.into_inner();
            let verdict = Some(reply.verdict());
            let SetOverrideResponse {
                entry, clients, missing_replicas, unchanged, suggestion, ..
            } = reply;
            (
                entry,
                missing_replicas,
                Effect {
                    clients,
                    verb: "Set",
                    verdict,
                    unchanged,
                    suggestion,
                    ..Default::default()
                },
            )
        }
    };
    visit.note(&missing);
    Ok(Effect { entry: entry.unwrap_or_default(), ..effect })
}

/// As `rmqctl pause`, `block`, `limit` and `dynamic set` would ask.
fn setting(params: &Params) -> Result<SetOverrideRequest> {
    let (key, value) = match (params.get("action"), params.get("value")) {
        (action @ ("pause" | "block"), topics) => (
            if action == "pause" { PAUSED_TOPICS } else { BLOCKED_TOPICS },
            if topics.trim().is_empty() { ALL_TOPICS } else { topics },
        ),
        (_, value) => (params.get("key").trim(), value),
    };
    let has_topics = matches!(params.get("action"), "pause" | "block");
    let request = SetOverrideRequest {
        key: key.to_owned(),
        value: value.to_owned(),
        selector: params.selector()?,
        force: params.get("force") == "yes",
        percent: params.read("percent", str::parse)?,
        ttl: params.read("ttl", input::duration)?.and_then(|ttl| ttl.try_into().ok()),
        ..Default::default()
    };
    Ok(if has_topics { input::adding_topics(request) } else { request })
}

pub(super) async fn form(visit: &Visit) -> Result<Page> {
    authorize(Some(visit.caller.clone()), Role::Operator)?;
    Ok(form_with(visit, None).await)
}

async fn form_with(visit: &Visit, problem: Option<Status>) -> Page {
    let params = &visit.params;
    let (action, name) =
        ACTIONS.into_iter().find(|it| it.0 == params.get("action")).unwrap_or(ACTIONS[0]);
    let scope = params.scope().with("action", action);
    let fields = fields(visit, action, &scope).await;
    let body = html! {
        div.page-narrow {
            h1 { "New override" }
            nav.tabs aria-label="Kind of override" {
                @for (other, name) in ACTIONS {
                    a href=(scope.with("action", other).url(FORM)) aria-current=[(other == action).then_some("page")] { (name) }
                }
            }
            (filter::bar(&scope, FORM, html! {}))
            @if let Some(problem) = problem.filter(|_| fields.is_ok()) { (error(&problem)) }
            (fields.unwrap_or_else(|status| error(&status)))
        }
    };
    Page::still(SECTION, name, body)
}

async fn fields(visit: &Visit, action: &str, scope: &Params) -> Result<Markup> {
    let (params, selector) = (&visit.params, scope.selector()?);
    let types = visit.counts(&selector, TYPE).await?;
    let matching = types.iter().map(|count| count.1).sum();
    let has_producers = types.iter().any(|count| count.0.as_deref() == Some("producer"));
    // A form that has been filled in before keeps its empty time limit.
    let ttl =
        if action == "set" || params.get("filled") == "yes" { params.get("ttl") } else { "1h" };
    let suggestions = match action {
        "set" => {
            let request = visit.request(ListDynamicKeysRequest { selector: selector.clone() });
            let keys = visit.admin.list_dynamic_keys(request).await.map(|it| it.into_inner().keys);
            keys.unwrap_or_default().into_iter().map(|it| it.key).collect()
        }
        _ => {
            Vec::from_iter(visit.counts(&selector, TOPIC).await?.into_iter().filter_map(|it| it.0))
        }
    };
    let rate_key = Some(params.get("key")).filter(|key| !key.is_empty());
    let rate_key = rate_key.unwrap_or(if has_producers { "send-rate" } else { "consume-rate" });
    Ok(html! {
        form.card.fields method="post" action="/overrides/preview" {
            (hidden(&scope.with("filled", "yes").with("csrf", &visit.csrf)))
            p.notice.warn[selector.is_empty()] {
                @if selector.is_empty() { "There is no filter, so this is for all clients: " } @else { "For " (text(&audience(&selector))) ": " }
                a href=(scope.scope().url("/clients")) { (count(matching, "client")) } " now, and any that connect later."
            }
            @match action {
                "set" => {
                    label { "Key" input name="key" value=(params.get("key")) list="known" required autocomplete="off" placeholder="request-timeout"; }
                    label { "Value" input name="value" value=(params.get("value")) autocomplete="off"; }
                },
                "limit" => {
                    label { "What to limit" select name="key" {
                        @for (key, name) in [("send-rate", "Sending"), ("consume-rate", "Consuming")] { option value=(key) selected[key == rate_key] { (name) } }
                    } }
                    label { "Messages a second, for each client" input name="value" type="number" min="0" value=(params.get("value")) required; }
                },
                _ => {
                    p { @if action == "pause" { "Consumers stop fetching, and finish what they hold. No delivery attempt is lost." } @else { "Producers' sends fail, and say who blocked them and why." } }
                    label { "Topics" input name="value" value=(params.get("value")) list="known" autocomplete="off" placeholder="All, or a list: orders,refunds"; }
                },
            }
            datalist #known { @for value in suggestions.iter().take(MAX_SUGGESTED) { option value=(value) {} } }
            div.pair {
                label { "Ends after" input name="ttl" value=(ttl) placeholder="Never, or a time such as 30m" autocomplete="off"; }
                label { "Percent of clients" input name="percent" type="number" min="1" max="100" value=(params.get("percent")) placeholder="100"; }
            }
            (reason_field(params))
            div.actions { button.primary { "Preview" } a.button href=(scope.scope().url("/clients")) { "Cancel" } }
        }
    })
}

fn reason_field(params: &Params) -> Markup {
    html! { label { "Reason" input name="reason" value=(params.get("reason")) maxlength="256" placeholder="For the history, such as INC-42"; } }
}

pub(super) async fn preview(visit: &Visit) -> Result<Page> {
    match run(visit, true).await {
        Ok(effect) => confirmation(visit, effect).await,
        Err(problem) => back(visit, problem).await,
    }
}

pub(super) async fn apply(visit: &Visit) -> Result<Page> {
    let params = &visit.params;
    let is_revert = matches!(params.get("action"), "remove" | "undo");
    if params.get("everyone") != "yes" {
        let selector =
            if is_revert { run(visit, true).await?.entry.selector } else { params.selector()? };
        if is_for_everyone(visit, &selector).await? {
            return preview(visit).await;
        }
    }
    let done = match run(visit, false).await {
        Ok(Effect { verdict: None, .. }) => params.get("action"),
        Ok(Effect { verdict: Some(Verdict::Stored), unchanged, .. }) => {
            if unchanged {
                "unchanged"
            } else {
                "stored"
            }
        }
        // A client has changed its mind since the preview.
        Ok(effect) => return confirmation(visit, effect).await,
        Err(problem) => return back(visit, problem).await,
    };
    Ok(Page::Redirect(Params::default().with("done", done).url(SECTION)))
}

/// To the form, with what was typed in it.
async fn back(visit: &Visit, problem: Status) -> Result<Page> {
    match visit.params.get("filled") {
        "yes" => Ok(form_with(visit, Some(problem)).await),
        _ => Err(problem),
    }
}

/// A filter such as `app!=x` can mean that too.
async fn is_for_everyone(visit: &Visit, selector: &[Term]) -> Result<bool> {
    let (matching, all) = tokio::try_join!(visit.count(selector), visit.count(&[]))?;
    Ok(selector.iter().all(is_negated) || (all > 1 && matching == all))
}

async fn confirmation(visit: &Visit, effect: Effect) -> Result<Page> {
    let Effect { entry, clients, verb, verdict, .. } = &effect;
    let params = visit.params.without("force").without("everyone");
    let is_same = |other: &Override| (&other.key, &other.selector) == (&entry.key, &entry.selector);
    let replaced = visit.overrides().await?.into_iter().find(is_same);
    let (is_for_everyone, obstacle) =
        (is_for_everyone(visit, &entry.selector).await?, obstacle(&effect));
    let tick = |name: &str, words: &str| html! { label.tick { input type="checkbox" name=(name) value="yes" required; (words) } };
    let body = html! {
        h1 { "Preview" }
        form.card.fields method="post" action="/overrides/apply" {
            p.lead { (verb) " " (summary(entry)) }
            p.muted { "Nothing has changed yet · " (count(clients.len() as u64, "matching client")) @if *verb != "Remove" { " · " (ending(entry)) } }
            @if effect.unchanged { p.notice { "It is stored already." } }
            @else if let Some(old) = replaced.filter(|_| *verb != "Remove") { p.notice { "It replaces " (summary(&old)) "." @if old.percent.unwrap_or(100) > entry.percent.unwrap_or(100) { " The clients beyond the new percentage lose that value." } } }
            @if let Some(obstacle) = &obstacle {
                div.notice.bad role="alert" { (obstacle) }
            } @else if verdict.is_some() && !clients.iter().any(|it| is_done(it.state())) {
                p.notice.warn { "No client that is online would take it. It holds for those that connect later." }
            }
            @if let Some(Suggestion { key, selector }) = &effect.suggestion {
                p { "Did you mean " code { @if selector.is_empty() { (text(key)) } @else { (text(&audience(selector))) } } "?" }
            }
            @if verdict.is_some() { (hidden(&params)) } @else { (hidden(&params.without("reason"))) (reason_field(&params)) }
            input type="hidden" name="csrf" value=(visit.csrf);
            @if obstacle.is_some() { (tick("force", "Store it anyway")) }
            @if is_for_everyone { (tick("everyone", "Yes, I mean every client")) }
            div.actions {
                button.primary.danger[is_for_everyone || obstacle.is_some()] { "Confirm" }
                @if verdict.is_some() { a.button href=(params.url(FORM)) { "Edit" } }
                a.button href=(SECTION) { "Cancel" }
            }
        }
        (outcomes(clients, verdict.is_some()))
    };
    Ok(Page::still(SECTION, "Preview", body))
}

/// Why it would be stored only by force.
fn obstacle(effect: &Effect) -> Option<Markup> {
    let vetoes = Vec::from_iter(effect.clients.iter().filter(|it| it.state() == State::Refused));
    match (effect.verdict?, vetoes.first()) {
        (Verdict::Vetoed, Some(first)) => Some(html! {
            strong { "Vetoed by " (count(vetoes.len() as u64, "client")) ". " }
            (client_link(&first.client_id, &first.instance)) " says: " (text(&first.reason))
        }),
        (Verdict::Unregistered | Verdict::Unmatched, _) => Some(html! {
            "No matching client that is online lets an operator set " code { (text(&effect.entry.key)) } "."
        }),
        _ => None,
    }
}
