//! Sets or deletes an override: validates it, lets the clients veto it, stores it, and reports
//! which clients applied it.

use std::sync::Arc;

use tonic::{Result, Status};

use super::context::{AdminContext, invalid};
use super::replicas::{ReplicaClient, Replicas};
use super::{merge, poll_clients};
use crate::config::check_operator_key;
use crate::error::ErrorKind;
use crate::gateway::common::Selector;
use crate::gateway::observe::{Operator, OverrideEvent};
use crate::gateway::overrides::{Edit, Edited, MAX_KEY_BYTES, Override};
use crate::wire::v1::client_outcome::State;
use crate::wire::v1::poll_clients_request::Question;
use crate::wire::v1::set_override_response::Verdict;
use crate::wire::v1::*;

const MAX_VALUE_BYTES: usize = 64 << 10;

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
        let SetOverrideRequest { key, value, selector, dry_run, force, .. } = request;
        poll_clients::wait(self.wait)?;
        let selector = Selector::for_override(selector).map_err(invalid)?;
        let mut entry = Override::new(storable_key(&key, &value, force)?, value, selector);
        // Fails before any client is asked if the edit cannot be stored.
        let planned = self.context.store.current()?.edited(&Edit::Set(entry.clone()))?;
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
                let event = OverrideEvent::veto(&entry, veto);
                self.context.audit.record_override(event, self.operator.clone()).await;
            }
        } else if !polled.has_key && is_checked {
            let is_custom = entry.key.starts_with("custom.");
            verdict = if is_custom { Verdict::Unregistered } else { Verdict::Unmatched };
        } else if !dry_run {
            let edited = self.commit(Edit::Set(entry.clone()), force).await?;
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
        let DeleteOverrideRequest { key, selector, dry_run, .. } = request;
        poll_clients::wait(self.wait)?;
        let (key, stored) = (canonical(key), self.context.store.current().unwrap_or_default());
        let selector = match Selector::as_stored(selector.clone()) {
            Ok(exact) if stored.get(&key, &exact).is_some() => exact,
            _ => Selector::for_override(selector).map_err(invalid)?,
        };
        let edit = Edit::Delete { key, selector };
        let edited = match dry_run {
            true => self.context.store.current()?.edited(&edit)?,
            false => self.commit(edit, false).await?,
        };
        let entry = edited.old.ok_or_else(|| Status::internal("nothing was deleted"))?;
        let revision = edited.document.revision - u64::from(dry_run);
        Ok(DeleteOverrideResponse {
            clients: self.follow(&entry, revision).await.clients,
            entry: Some(entry.to_wire()),
            missing_replicas: self.replicas.missing,
        })
    }

    /// Stores and audits the edit in its own task, so that a cancelled RPC cannot leave it half
    /// done.
    async fn commit(&self, edit: Edit, forced: bool) -> Result<Edited> {
        let (context, operator) = (self.context.clone(), self.operator.clone());
        let commit = self.context.commits.spawn(async move {
            let edited = context.store.change(&edit).await?;
            if let Some(event) = OverrideEvent::change(&edited, forced) {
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
        let request = &PollClientsRequest { key, selector, wait, question: Some(question) };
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
