//! Asks this replica's own clients about overrides, dynamic keys and their configuration, over
//! their control streams.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout_at};
use tonic::{Result, Status};

use super::context::{AdminContext, invalid, unknown};
use crate::config::restriction::{CONSUME_RATE, PAUSED_TOPICS, is_restriction};
use crate::config::{built_in_operator_keys, closest};
use crate::error::printable;
use crate::gateway::clients::{Controlled, Registry};
use crate::gateway::common::{Selector, label};
use crate::gateway::overrides::{ControlStream, Outcome, Override, is_among, is_enforceable};
use crate::wire::v1::client_outcome::State;
use crate::wire::v1::control_response::Content;
use crate::wire::v1::get_override_status_response::Status as OverrideStatus;
use crate::wire::v1::poll_clients_request::Question;
use crate::wire::v1::*;

const DEFAULT_WAIT: Duration = Duration::from_secs(3);
const MAX_WAIT: Duration = Duration::from_secs(60);
const CONFIG_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_OUTCOMES: usize = 200_000;
const MAX_LISTED_KEYS: usize = 10_000;

/// How long a request lets the clients take.
pub(crate) fn wait(asked: Option<prost_types::Duration>) -> Result<Duration> {
    let wait = asked.map_or(Ok(DEFAULT_WAIT), Duration::try_from).ok();
    wait.filter(|wait| *wait <= MAX_WAIT)
        .ok_or_else(|| Status::invalid_argument(format!("the wait must be 0s to {MAX_WAIT:?}")))
}

pub(crate) async fn poll(
    context: &AdminContext,
    query: &PollClientsRequest,
) -> Result<PollClientsResponse> {
    let deadline = Instant::now() + wait(query.wait)?;
    let key = query.key.as_str();
    let selector = Selector::as_stored(query.selector.clone()).map_err(invalid)?;
    let question = query.question.as_ref();
    let question = question.ok_or_else(|| Status::invalid_argument("there is no question"))?;
    let mut is_stored = false;
    if let Question::Revision(revision) = question {
        // An edit reaches this replica through etcd, perhaps after the RPC that asks about it.
        let late = |_| Status::unavailable("it has not yet read the change from etcd");
        timeout_at(deadline, context.store.reaches(*revision)).await.map_err(late)?;
        is_stored = context.store.current()?.get(key, &selector).is_some();
    }
    let mut found = context.registry.controls(&selector);
    found.retain(|it| is_among(query.percent, key, &it.client));
    let (selector, document) = (&selector, context.store.current().unwrap_or_default());
    let outcomes = found.iter().map(async |it| {
        let (state, mut reason) = match (&it.control, question) {
            (None, _) => no_control(),
            (Some(control), Question::Value(value)) => {
                control.check(key, selector, value, deadline).await
            }
            (Some(control), Question::Revision(_)) => {
                control.reported(key, is_stored.then_some(selector), deadline).await
            }
        };
        let state = or_enforced(state, key, it);
        // Or an operator would take a client for free that is still held back.
        if is_restriction(key)
            && matches!(state, State::Applied | State::WouldApply | State::Enforced)
        {
            let is_other = |other: &&Arc<Override>| {
                other.key == key && other.selector != *selector && other.matches(&it.client)
            };
            if let Some(other) = document.overrides.iter().find(is_other) {
                reason =
                    printable(&format!("{key}={} for {} holds too", other.value, other.selector));
            }
        }
        outcome(&it.client, (state, reason))
    });
    let clients = join_all(outcomes).await;
    let has_key = open_controls(&found).any(|control| control.has_key(key))
        || clients.iter().any(|client| client.state() == State::Enforced);
    let suggestion =
        (!has_key).then(|| suggest(&context.registry, key, selector, &found)).flatten();
    Ok(PollClientsResponse { clients, has_key, suggestion })
}

/// A "did you mean": a similar selector if this one matches no client, or else a similar key.
fn suggest(
    registry: &Registry,
    key: &str,
    selector: &Selector,
    found: &[Controlled],
) -> Option<Suggestion> {
    let mut keys = BTreeSet::new();
    for control in open_controls(found) {
        control.for_each_key(|key| {
            if keys.len() < MAX_LISTED_KEYS && !keys.contains(key) {
                keys.insert(key.to_owned());
            }
        });
    }
    let suggestion = Suggestion {
        key: closest(key, keys.iter().map(String::as_str)).unwrap_or_default().to_owned(),
        selector: if found.is_empty() { registry.suggest(selector) } else { Vec::new() },
    };
    Some(suggestion).filter(|suggestion| *suggestion != Suggestion::default())
}

pub(crate) fn status(
    context: &AdminContext,
    query: &GetOverrideStatusRequest,
) -> Result<GetOverrideStatusResponse> {
    let document = context.store.current()?;
    let among = Selector::new(query.selector.clone()).map_err(invalid)?;
    open_controls(&context.registry.controls(&among)).for_each(ControlStream::refresh);
    let (mut response, mut outcomes) = (GetOverrideStatusResponse::default(), 0);
    for entry in &document.overrides {
        if !query.key.is_empty() && entry.key != query.key {
            continue;
        }
        let mut found = context.registry.controls(&entry.selector);
        found.retain(|it| among.matches(&it.client) && entry.matches(&it.client));
        outcomes += found.len();
        if outcomes > MAX_OUTCOMES {
            return Err(Status::resource_exhausted(format!(
                "the answer would have over {MAX_OUTCOMES} rows; name a key, or fewer clients"
            )));
        }
        let outcome_of =
            |control: &Arc<ControlStream>| control.outcome_of(&entry.key, Some(&entry.selector));
        let clients = found.iter().map(|it| {
            let (state, reason) = it.control.as_ref().map_or_else(no_control, outcome_of);
            outcome(&it.client, (or_enforced(state, &entry.key, it), reason))
        });
        let (entry, clients) = (Some(entry.to_wire()), clients.collect());
        response.overrides.push(OverrideStatus { entry, clients });
    }
    Ok(response)
}

pub(crate) fn keys(
    registry: &Registry,
    query: &ListDynamicKeysRequest,
) -> Result<ListDynamicKeysResponse> {
    let selector = Selector::new(query.selector.clone()).map_err(invalid)?;
    let mut counts = BTreeMap::from_iter(built_in_operator_keys().map(|key| (key.to_owned(), 0)));
    for control in open_controls(&registry.controls(&selector)) {
        control.for_each_key(|key| *counts.entry(key.to_owned()).or_default() += 1);
        if counts.len() > MAX_LISTED_KEYS {
            return Err(Status::resource_exhausted(format!(
                "the clients have over {MAX_LISTED_KEYS} different keys; select fewer clients"
            )));
        }
    }
    let key = |(key, clients)| list_dynamic_keys_response::Key { key, clients };
    let keys = counts.into_iter().map(key).collect();
    Ok(ListDynamicKeysResponse { keys, missing_replicas: Vec::new() })
}

pub(crate) async fn config(registry: &Registry, id: &str) -> Result<GetClientConfigResponse> {
    let control = registry.control(id).ok_or_else(|| unknown(id))?.ok_or_else(|| {
        Status::failed_precondition(
            "the client has no control stream: it is not built on rmqcore, or its \
             control.allow-keys is empty",
        )
    })?;
    let show = |id| Content::Show(ShowConfig { id });
    let answer = control.ask(Instant::now() + CONFIG_TIMEOUT, show).await.ok_or_else(|| {
        Status::deadline_exceeded(format!("the client gave no answer in {CONFIG_TIMEOUT:?}"))
    })?;
    if let Some(why) = answer.refusal {
        let why = printable(&why);
        return Err(Status::failed_precondition(format!("the client declined: {why}")));
    }
    Ok(GetClientConfigResponse { config_json: answer.config_json })
}

fn open_controls(found: &[Controlled]) -> impl Iterator<Item = &ControlStream> {
    found.iter().filter_map(|it| it.control.as_deref())
}

fn or_enforced(state: State, key: &str, found: &Controlled) -> State {
    let is_left_to_gateway = matches!(state, State::NoControl | State::NoKey)
        && found.state.proxy().is_some()
        && !is_pull_consumer(found);
    if is_left_to_gateway && is_enforceable(key, &found.client) { State::Enforced } else { state }
}

/// It is listed as a producer, and only its keys give it away. None of its messages pass the gateway.
fn is_pull_consumer(found: &Controlled) -> bool {
    let consumes = |it: &ControlStream| it.has_key(PAUSED_TOPICS) || it.has_key(CONSUME_RATE);
    found.client.r#type == "producer" && found.control.as_deref().is_some_and(consumes)
}

fn no_control() -> Outcome {
    (State::NoControl, String::new())
}

fn outcome(client: &Client, (state, reason): Outcome) -> ClientOutcome {
    let [app, version, instance] = ["app", "version", "instance"].map(|key| label(client, key));
    let (client_id, state) = (client.client_id.clone(), state.into());
    ClientOutcome { client_id, state, reason, app, version, instance }
}
