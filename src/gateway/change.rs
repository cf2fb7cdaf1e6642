//! Setting and deleting an override: check it, ask the clients, store it, and see who took it.

use std::net::SocketAddr;
use std::sync::Arc;

use tonic::{Result, Status};

use super::audit::OverrideEvent;
use super::channel::MAX_KEY_BYTES;
use super::fleet::Fleet;
use super::overrides::{Edit, Edited, Override};
use super::selector::Selector;
use super::status::invalid;
use super::{Shared, merge, survey};
use crate::config::check_operator_key;
use crate::error::ErrorKind;
use crate::wire::v1::client_outcome::State;
use crate::wire::v1::poll_clients_request::Question;
use crate::wire::v1::set_override_response::Verdict;
use crate::wire::v1::{self, PollClientsRequest, PollClientsResponse};

const MAX_VALUE_BYTES: usize = 64 << 10;

/// One operator's command.
pub(super) struct Change {
    pub(super) shared: Arc<Shared>,
    pub(super) fleet: Fleet,
    pub(super) operator: Option<SocketAddr>,
}

impl Change {
    pub(super) async fn set(
        mut self,
        request: v1::SetOverrideRequest,
    ) -> Result<v1::SetOverrideResponse> {
        let v1::SetOverrideRequest { key, value, selector, dry_run, force, wait } = request;
        survey::wait(wait)?;
        let selector = Selector::for_override(selector).map_err(invalid)?;
        let mut entry = Override::new(storable_key(&key, &value, force)?, value, selector);
        // Nobody is asked about a change that cannot be stored.
        let planned = self.shared.store.current()?.edited(&Edit::Set(entry.clone()))?;
        let mut unchanged = planned.is_unchanged();
        let is_checked = !force && !unchanged;
        let (mut verdict, mut polled) = (Verdict::WouldStore, PollClientsResponse::default());
        if dry_run || is_checked {
            polled = self.poll(&entry, Question::Value(entry.value.clone()), wait).await?;
        }
        let veto = polled.clients.iter().find(|client| client.state() == State::Refused);
        if let Some(veto) = veto.filter(|_| is_checked) {
            verdict = Verdict::Vetoed;
            if !dry_run {
                let event = OverrideEvent::veto(&entry, veto);
                self.shared.audit.record_override(event, self.operator).await;
            }
        } else if !polled.has_key && is_checked {
            let is_custom = entry.key.starts_with("custom.");
            verdict = if is_custom { Verdict::Unregistered } else { Verdict::Unmatched };
        } else if !dry_run {
            let edited = self.commit(Edit::Set(entry.clone()), force).await?;
            unchanged = edited.is_unchanged();
            entry = edited.new.map_or(entry, Arc::unwrap_or_clone);
            verdict = Verdict::Stored;
            polled = self.follow(&entry, edited.document.revision, wait).await;
        }
        Ok(v1::SetOverrideResponse {
            verdict: verdict.into(),
            entry: Some(entry.to_wire()),
            clients: polled.clients,
            unchanged,
            suggestion: polled.suggestion,
            missing_replicas: self.fleet.missing,
        })
    }

    pub(super) async fn delete(
        mut self,
        request: v1::DeleteOverrideRequest,
    ) -> Result<v1::DeleteOverrideResponse> {
        let v1::DeleteOverrideRequest { key, selector, dry_run, wait } = request;
        survey::wait(wait)?;
        let (key, stored) = (canonical(key), self.shared.store.current().unwrap_or_default());
        let selector = match Selector::as_stored(selector.clone()) {
            Ok(exact) if stored.get(&key, &exact).is_some() => exact,
            _ => Selector::for_override(selector).map_err(invalid)?,
        };
        let edit = Edit::Delete { key, selector };
        let edited = match dry_run {
            true => self.shared.store.current()?.edited(&edit)?,
            false => self.commit(edit, false).await?,
        };
        let entry = edited.old.ok_or_else(|| Status::internal("nothing was deleted"))?;
        let revision = edited.document.revision - u64::from(dry_run);
        Ok(v1::DeleteOverrideResponse {
            clients: self.follow(&entry, revision, wait).await.clients,
            entry: Some(entry.to_wire()),
            missing_replicas: self.fleet.missing,
        })
    }

    /// On a task of its own, so that an operator who hangs up leaves no change half made.
    async fn commit(&self, edit: Edit, forced: bool) -> Result<Edited> {
        let (shared, operator) = (self.shared.clone(), self.operator);
        let commit = self.shared.commits.spawn(async move {
            let edited = shared.store.change(&edit).await?;
            if let Some(event) = OverrideEvent::change(&edited, forced) {
                shared.audit.record_override(event, operator).await;
            }
            Ok(edited)
        });
        commit.await.map_err(|cause| Status::internal(cause.to_string()))?
    }

    /// Who has applied the change. It is stored by now, so nothing here fails the command.
    async fn follow(
        &mut self,
        entry: &Override,
        revision: u64,
        wait: Option<prost_types::Duration>,
    ) -> PollClientsResponse {
        self.poll(entry, Question::Revision(revision), wait).await.unwrap_or_else(|fault| {
            self.fleet.miss("", &format!("the clients were not asked: {}", fault.message()));
            PollClientsResponse::default()
        })
    }

    async fn poll(
        &mut self,
        entry: &Override,
        question: Question,
        wait: Option<prost_types::Duration>,
    ) -> Result<PollClientsResponse> {
        let (key, selector) = (entry.key.clone(), entry.selector.terms().to_vec());
        let request = &PollClientsRequest { key, selector, wait, question: Some(question) };
        let own = survey::poll(&self.shared, request);
        let others =
            |mut peer: super::fleet::Peer| async move { peer.poll_clients(request.clone()).await };
        let answers = self.fleet.gather_within(survey::wait(wait)?, own, others).await?;
        Ok(PollClientsResponse {
            has_key: answers.iter().any(|answer| answer.has_key),
            suggestion: answers.iter().find_map(|answer| answer.suggestion.clone()),
            clients: merge::outcomes(answers.into_iter().flat_map(|answer| answer.clients)),
        })
    }
}

/// A key that only a newer client knows stays as it was spelled.
pub(super) fn canonical(key: String) -> String {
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
