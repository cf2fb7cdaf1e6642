//! Sets, deletes or restores an override: validates it, lets the clients veto it, stores it, and reports
//! which clients applied it.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tonic::{Result, Status};

use super::context::{AdminContext, invalid};
use super::replicas::{ReplicaClient, Replicas};
use super::{merge, poll_clients};
use crate::config::check_operator_key;
use crate::config::restriction::{self, BLOCKED_TOPICS, PAUSED_TOPICS};
use crate::error::ErrorKind;
use crate::gateway::common::Selector;
use crate::gateway::common::selector::is_same_selector;
use crate::gateway::observe::{Operator, OverrideEvent};
use crate::gateway::overrides::{Action, Edit, Edited, MAX_KEY_BYTES, Origin, Override};
use crate::gateway::present::input::MAX_DURATION;
use crate::wire::v1::client_outcome::State;
use crate::wire::v1::list_refusals_response::Refusal;
use crate::wire::v1::poll_clients_request::Question;
use crate::wire::v1::set_override_response::Verdict;
use crate::wire::v1::*;

const MAX_VALUE_BYTES: usize = 64 << 10;
const MAX_REASON_BYTES: usize = 256;

/// One operator's request to set or delete an override.
pub(crate) struct Editor {
    pub(crate) context: Arc<AdminContext>,
    pub(crate) replicas: Replicas,
    pub(crate) operator: Operator,
    /// How long the clients get to answer, as the request gives it.
    pub(crate) wait: Option<prost_types::Duration>,
}

impl Editor {
    pub(crate) async fn set(mut self, request: SetOverrideRequest) -> Result<SetOverrideResponse> {
        let SetOverrideRequest { key, value, selector, dry_run, force, add_topics, .. } = request;
        poll_clients::wait(self.wait)?;
        let (name, percent) = (canonical(key.clone()), percent(request.percent)?);
        let selector = self.selector(&name, selector)?;
        // What was stored by force needs none to be set again, as by `dynamic apply`.
        let stored = self.context.store.current().unwrap_or_default();
        let is_stored = stored
            .get(&name, &selector)
            .is_some_and(|it| it.value == value && it.percent == percent);
        let key = storable_key(&key, &value, force || is_stored)?;
        let mut entry = Override::new(key, value, selector);
        (entry.percent, entry.expires) = (percent, expiry(request.ttl)?);
        check_has_topics(&entry.key, add_topics)?;
        if add_topics && restriction::topics(&entry.value).is_empty() {
            return Err(Status::invalid_argument("name a valid topic, or * for all"));
        }
        let action = if add_topics { Action::AddTopics } else { Action::Set };
        let edit = self.edit(action(entry.clone()), request.reason)?;
        // Fails before any client is asked if the edit cannot be stored.
        let planned = edit.apply(&*self.context.store.current()?)?;
        if let Some(new) = planned.new.as_deref().filter(|_| !planned.is_unchanged()) {
            entry = Override { revision: 0, ..new.clone() };
            entry.origin.time.clear();
        }
        let mut unchanged = planned.is_unchanged();
        let is_checked = !force && !unchanged;
        let (mut verdict, mut polled) = (Verdict::WouldStore, PollClientsResponse::default());
        if dry_run || is_checked {
            polled = self.poll(&entry, Question::Value(entry.value.clone())).await?;
        }
        let veto = polled.clients.iter().find(|client| client.state() == State::Refused);
        if let Some(veto) = veto.filter(|_| is_checked) {
            verdict = Verdict::Vetoed;
            if !dry_run {
                let ClientOutcome { client_id, app, reason, .. } = veto.clone();
                let vetoed = Some(entry.to_wire());
                self.context.audit.keep_refusal(Refusal {
                    client_id,
                    app,
                    reason,
                    vetoed,
                    ..Default::default()
                });
                let event = OverrideEvent::veto(&entry, veto);
                self.context.audit.record_override(event, self.operator.clone()).await;
            }
        } else if !polled.has_key && is_checked && !request.allow_unmatched {
            let is_custom = entry.key.starts_with("custom.");
            verdict = if is_custom { Verdict::Unregistered } else { Verdict::Unmatched };
        } else if !dry_run {
            let edited = self.commit(edit, force).await?;
            unchanged = edited.is_unchanged();
            entry = edited.new.map_or(entry, Arc::unwrap_or_clone);
            verdict = Verdict::Stored;
            polled = self.follow(&entry, edited.document.revision).await;
        }
        Ok(SetOverrideResponse {
            verdict: verdict.into(),
            entry: Some(entry.to_wire()),
            clients: polled.clients,
            unchanged,
            suggestion: polled.suggestion,
            missing_replicas: self.replicas.missing,
        })
    }

    pub(crate) async fn delete(
        mut self,
        request: DeleteOverrideRequest,
    ) -> Result<DeleteOverrideResponse> {
        let DeleteOverrideRequest { key, selector, dry_run, reason, topics, .. } = request;
        let key = canonical(key);
        check_has_topics(&key, !topics.is_empty())?;
        let selector = self.selector(&key, selector)?;
        let action = Action::Delete { key, selector, topics: topics.into_iter().collect() };
        let (edited, clients) = self.revert(self.edit(action, reason)?, dry_run).await?;
        let entry = edited.old.map(|entry| entry.to_wire());
        Ok(DeleteOverrideResponse { clients, entry, missing_replicas: self.replicas.missing })
    }

    pub(crate) async fn undo(mut self, request: UndoChangeRequest) -> Result<UndoChangeResponse> {
        let UndoChangeRequest { revision, dry_run, mut reason, .. } = request;
        if reason.is_empty() {
            reason = format!("undoes {revision}");
        }
        let edit = self.edit(Action::Undo { revision }, reason)?;
        let (Edited { old, new, .. }, clients) = self.revert(edit, dry_run).await?;
        Ok(UndoChangeResponse {
            is_deleted: new.is_none(),
            entry: new.or(old).map(|entry| entry.to_wire()),
            clients,
            missing_replicas: self.replicas.missing,
        })
    }

    /// That of a stored override if `terms` spell it, though its comma be part of one value or its
    /// list be in another order.
    fn selector(&self, key: &str, terms: Vec<Term>) -> Result<Selector> {
        let stored = self.context.store.current().unwrap_or_default();
        let literal = terms.iter().map(|term| Term { is_list: false, ..term.clone() }).collect();
        let spellings = [terms.clone(), literal].map(|terms| Selector::as_stored(terms).ok());
        let exact = spellings.into_iter().flatten().find(|it| stored.get(key, it).is_some());
        if let Some(exact) = exact {
            return Ok(exact);
        }
        let asked = Selector::for_override(terms).map_err(invalid)?;
        let mut known = stored.overrides.iter().filter(|it| it.key == key).map(|it| &it.selector);
        let same = known.find(|it| is_same_selector(it.terms(), asked.terms())).cloned();
        Ok(same.unwrap_or(asked))
    }

    /// Makes an edit that no client can veto.
    async fn revert(&mut self, edit: Edit, dry_run: bool) -> Result<(Edited, Vec<ClientOutcome>)> {
        poll_clients::wait(self.wait)?;
        let before = self.context.store.current();
        let edited =
            if dry_run { edit.apply(&*before.clone()?)? } else { self.commit(edit, false).await? };
        let entry = edited.old.as_ref().or(edited.new.as_ref());
        let entry = entry.ok_or_else(|| Status::internal("nothing was changed"))?;
        // An undo concerns the clients of the wider percentage.
        let both = edited.old.iter().chain(&edited.new);
        let percent = both.map(|it| it.percent).max_by_key(|it| it.unwrap_or(100)).flatten();
        let entry = &Override { percent, ..Override::clone(entry) };
        let revision = if dry_run { before?.revision } else { edited.document.revision };
        let clients = self.follow(entry, revision).await.clients;
        Ok((edited, clients))
    }

    fn edit(&self, action: Action, reason: String) -> Result<Edit> {
        if reason.len() > MAX_REASON_BYTES {
            return Err(Status::invalid_argument(format!(
                "a reason is at most {MAX_REASON_BYTES} bytes"
            )));
        }
        let by =
            self.operator.name.clone().unwrap_or_else(|| self.operator.address.ip().to_string());
        Ok(Edit { action, origin: Origin { time: format!("{:.3}", Timestamp::now()), by, reason } })
    }

    /// Stores and audits the edit in its own task, so that a cancelled RPC cannot leave it half
    /// done.
    async fn commit(&self, edit: Edit, forced: bool) -> Result<Edited> {
        let (context, operator) = (self.context.clone(), self.operator.clone());
        let commit = self.context.commits.spawn(async move {
            let edited = context.store.change(&edit).await?;
            if let Some(event) = OverrideEvent::change(&edited, forced, edit.origin.reason) {
                context.audit.record_override(event, operator).await;
            }
            Ok(edited)
        });
        commit.await.map_err(|cause| Status::internal(cause.to_string()))?
    }

    /// Asks which clients have applied the edit. It is already stored, so an error here does not
    /// fail the RPC.
    async fn follow(&mut self, entry: &Override, revision: u64) -> PollClientsResponse {
        self.poll(entry, Question::Revision(revision)).await.unwrap_or_else(|error| {
            let why = format!("the clients were not asked: {}", error.message());
            self.replicas.mark_missing("", &why);
            PollClientsResponse::default()
        })
    }

    async fn poll(&mut self, entry: &Override, question: Question) -> Result<PollClientsResponse> {
        let (key, selector, wait) = (entry.key.clone(), entry.selector.terms().to_vec(), self.wait);
        let (question, percent) = (Some(question), entry.percent);
        let request = &PollClientsRequest { key, selector, wait, question, percent };
        let own = poll_clients::poll(&self.context, request);
        let others =
            |mut replica: ReplicaClient| async move { replica.poll_clients(request.clone()).await };
        let answers = self.replicas.gather_within(poll_clients::wait(wait)?, own, others).await?;
        Ok(PollClientsResponse {
            has_key: answers.iter().any(|answer| answer.has_key),
            suggestion: answers.iter().find_map(|answer| answer.suggestion.clone()),
            clients: merge::outcomes(answers.into_iter().flat_map(|answer| answer.clients)),
        })
    }
}

/// The canonical spelling of `key`. One that this version does not know is left as it is.
pub(crate) fn canonical(key: String) -> String {
    check_operator_key(&key, None).unwrap_or(key)
}

fn storable_key(key: &str, value: &str, force: bool) -> Result<String> {
    if !(1..=MAX_KEY_BYTES).contains(&key.len()) || value.len() > MAX_VALUE_BYTES {
        let rule = format!("a key is 1 to {MAX_KEY_BYTES} bytes, and a value at most 64 KiB");
        return Err(Status::invalid_argument(rule));
    }
    check_operator_key(key, Some(value)).or_else(|error| match error.kind() {
        ErrorKind::NotDynamic => Err(Status::permission_denied(error.message())),
        _ if force => Ok(canonical(key.to_owned())),
        ErrorKind::PreconditionFailed => Err(Status::failed_precondition(error.message())),
        _ => Err(invalid(error)),
    })
}

/// `None` is all.
fn percent(asked: Option<u32>) -> Result<Option<u32>> {
    match asked {
        None | Some(100) => Ok(None),
        Some(1..100) => Ok(asked),
        Some(_) => Err(Status::invalid_argument("a percentage is from 1 to 100")),
    }
}

fn expiry(ttl: Option<prost_types::Duration>) -> Result<Option<Timestamp>> {
    let from_now = |ttl| {
        let ttl = Duration::try_from(ttl)
            .ok()
            .filter(|it| (Duration::from_secs(1)..=MAX_DURATION).contains(it))?;
        Timestamp::from_millisecond(Timestamp::now().as_millisecond() + ttl.as_millis() as i64).ok()
    };
    let bad = || Status::invalid_argument("a time to live is from a second to a year");
    ttl.map(|ttl| from_now(ttl).ok_or_else(bad)).transpose()
}

fn check_has_topics(key: &str, is_needed: bool) -> Result<()> {
    match is_needed && ![PAUSED_TOPICS, BLOCKED_TOPICS].contains(&key) {
        true => Err(Status::invalid_argument(format!(
            "only {PAUSED_TOPICS} and {BLOCKED_TOPICS} have topics"
        ))),
        false => Ok(()),
    }
}
