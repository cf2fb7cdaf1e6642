//! The messages of one RPC: each has its own deadline and its own result.

use std::pin::pin;
use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::admission::PendingMessage;
use super::completion::{SendReceipt, Sent};
use super::retry::Attempts;
use crate::config::format_duration;
use crate::error::{Error, ErrorKind, Result};
use crate::message::{MessageHandle, Origin};
use crate::session::Cluster;
use crate::wire::v2;

/// Messages of one topic and type. More than one are all normal messages.
pub(super) struct SendBatch {
    pub(super) topic: Arc<str>,
    pub(super) messages: Vec<PendingMessage>,
    pub(super) attempts: Attempts,
    /// Why they have not been stored yet.
    pub(super) last_error: Option<Error>,
}

impl SendBatch {
    /// `messages` must not be empty.
    pub(super) fn new(messages: Vec<PendingMessage>) -> Self {
        let topic = messages[0].prepared.topic.clone();
        Self { topic, messages, attempts: Attempts::default(), last_error: None }
    }

    /// One batch for each message.
    pub(super) fn split(self) -> impl Iterator<Item = Self> {
        let Self { messages, attempts, last_error, .. } = self;
        messages.into_iter().map(move |message| Self {
            attempts,
            last_error: last_error.clone(),
            ..Self::new(vec![message])
        })
    }

    pub(super) fn fail(&mut self, error: &Error) {
        self.messages.drain(..).for_each(|mut message| message.finish(Err(error.clone())));
    }

    /// Keeps the messages that have no result and are still wanted.
    pub(super) fn drop_finished(&mut self) {
        self.messages.retain_mut(|message| {
            if message.is_withdrawn() {
                message.finish(Err(Error::cancelled()));
            }
            !message.is_finished()
        });
    }

    /// `None` if every message has its result.
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let live = self.messages.iter().filter(|message| !message.is_finished());
        live.map(PendingMessage::deadline).min()
    }

    /// Awaits `work`, failing each message whose time runs out meanwhile. They stay in place, so
    /// that a reply's entries still match. `None` once all have failed.
    pub(super) async fn await_with_deadlines<T>(
        &mut self,
        cluster: &Cluster,
        work: impl Future<Output = T>,
    ) -> Option<T> {
        let mut work = pin!(work);
        loop {
            if let Ok(outcome) = timeout_at(self.next_deadline()?, &mut work).await {
                return Some(outcome);
            }
            let (error, now) = (self.timed_out(cluster), Instant::now());
            for message in self.messages.iter_mut().filter(|message| message.deadline() <= now) {
                message.finish(Err(error.clone()));
            }
        }
    }

    fn timed_out(&self, cluster: &Cluster) -> Error {
        let limit = format_duration(cluster.config().options().send_timeout);
        let outage = || Some(cluster.links.any()).filter(|link| !link.is_ready());
        (self.last_error.clone())
            .or_else(|| outage().map(|link| link.last_error()))
            .unwrap_or_else(|| Error::new(ErrorKind::Timeout, "the server is too slow"))
            .with_kind(ErrorKind::Timeout)
            .context(format_args!("no confirmation in {limit} (`send-timeout`)"))
    }

    /// Moves the messages into a request; [`Self::unpack`] takes them back for the next attempt.
    pub(super) fn pack(&mut self, queue_id: i32) -> v2::SendMessageRequest {
        let take = |pending: &mut PendingMessage| {
            let mut message = std::mem::take(&mut *pending.prepared.message);
            message.system_properties.get_or_insert_default().queue_id = queue_id;
            message
        };
        v2::SendMessageRequest { messages: self.messages.iter_mut().map(take).collect() }
    }

    pub(super) fn unpack(&mut self, request: v2::SendMessageRequest) {
        for (pending, message) in self.messages.iter_mut().zip(request.messages) {
            *pending.prepared.message = message;
        }
    }

    /// Gives each message what the reply says of it, unless that is a retriable error: then it
    /// stays, and the error is returned. A stock proxy answers any number with one entry.
    pub(super) fn settle(
        &mut self,
        entries: &[v2::SendResultEntry],
        link: &str,
        describe: impl Fn(Error) -> Error,
    ) -> Result<()> {
        if let [only] = entries {
            v2::Status::check(only.status.as_ref())?;
            for (message, position) in self.messages.iter_mut().zip(0..) {
                confirm(message, only, position, link);
            }
            return Ok(());
        }
        // A message that the reply leaves out may or may not have been stored.
        if entries.len() != self.messages.len() {
            let (results, messages) = (entries.len(), self.messages.len());
            let problem = format!("the reply has {results} results for {messages} messages");
            return Err(Error::new(ErrorKind::Server, problem));
        }
        let mut outcome = Ok(());
        for (message, entry) in self.messages.iter_mut().zip(entries) {
            match v2::Status::check(entry.status.as_ref()) {
                Ok(()) => confirm(message, entry, 0, link),
                Err(error) if error.is_retriable() => outcome = Err(error),
                Err(error) => message.finish(Err(describe(error))),
            }
        }
        outcome
    }
}

/// `position` is the message's place among those that `entry` stands for.
fn confirm(pending: &mut PendingMessage, entry: &v2::SendResultEntry, position: i64, link: &str) {
    let is_transactional = pending.message_type() == v2::MessageType::Transaction;
    let message = &mut pending.prepared.message;
    let receipt = SendReceipt {
        message_id: message.system_properties.take().unwrap_or_default().message_id,
        topic: message.topic.take().unwrap_or_default().name,
        offset: entry.offset.saturating_add(position),
        recall_handle: Some(entry.recall_handle.clone()).filter(|handle| !handle.is_empty()),
    };
    let handle = is_transactional.then(|| MessageHandle {
        origin: Origin::new(link, &receipt.topic, "", false),
        message_id: receipt.message_id.clone(),
        token: entry.transaction_id.clone(),
        ..Default::default()
    });
    pending.finish(Ok(Sent { receipt, handle: handle.map(Box::new) }));
}
