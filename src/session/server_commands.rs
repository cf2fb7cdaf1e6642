//! Answers the proxy's commands: print a stack trace, verify a message, check a transaction.
//! Each has a safe outcome if the application's callback is missing or does not answer.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::callbacks::{ConsumeResult, TransactionResolution};
use super::client::Client;
use super::cluster::Cluster;
use super::events::Event;
use super::link::{Link, ServerCommand};
use crate::error::{Result, cut};
use crate::message::{MessageHandle, Origin, ReceivedMessage};
use crate::runtime::lock;
use crate::wire::v2::{self, Code, Status, TelemetryCommand, telemetry_command::Command};

const MAX_STACK_TRACE_BYTES: usize = 512 << 10;
/// A nonce is sent back, so a command with a longer one is ignored. The stock proxy's is a number.
const MAX_NONCE_BYTES: usize = 1024;
/// Commands being answered at once. More are refused as TOO_MANY_REQUESTS.
const SLOTS: usize = 64;
/// A command takes one more slot for each time that it has this size.
const SLOT_BYTES: usize = 2 << 20;
/// Messages being inflated, or held after inflating past [`SLOT_BYTES`]. More wait.
const MAX_INFLATED: usize = 2;

/// Limits what a flood of commands can make the client hold.
pub(super) struct Limits {
    slots: Arc<Semaphore>,
    inflated: Arc<Semaphore>,
}

impl Limits {
    pub(super) fn new() -> Self {
        Self { slots: Semaphore::new(SLOTS).into(), inflated: Semaphore::new(MAX_INFLATED).into() }
    }
}

/// Answers in the background, so that a slow application never holds up the stream.
pub(super) fn answer(cluster: &Arc<Cluster>, link: &Link, asked: ServerCommand, limits: &Limits) {
    let ServerCommand { command, bytes, replies } = asked;
    let (name, nonce) = match &command {
        Command::PrintThreadStackTraceCommand(request) => ("stack-trace", &*request.nonce),
        Command::VerifyMessageCommand(request) => ("verify-message", &*request.nonce),
        Command::RecoverOrphanedTransactionCommand(_) => ("check-transaction", ""),
        Command::NotifyUnsubscribeLiteCommand(notice) => {
            if cluster.client.drop_lite_topic(&notice.lite_topic) {
                // A full set that is on its way would subscribe to it again.
                cluster.client.lite.resend();
                let lite_topic = notice.lite_topic.clone();
                cluster.client.reporter.emit(Event::LiteTopicEvicted { lite_topic });
            }
            return;
        }
        // The link handles a reconnect.
        _ => return,
    };
    if nonce.len() > MAX_NONCE_BYTES {
        return;
    }
    let slots = SLOTS.min(1 + bytes / SLOT_BYTES) as u32;
    let Ok(slot) = limits.slots.clone().try_acquire_many_owned(slots) else {
        let busy = Status::new(Code::TooManyRequests, "the client is answering too many commands");
        // Waiting for room would hold up the stream, so a long flood loses some refusals.
        if let Some((replies, reply)) = replies.upgrade().zip(reply(&command, busy, None)) {
            let _ = replies.try_send(reply);
        }
        return;
    };
    cluster.client.reporter.emit(Event::Command { command: name.to_owned() });
    let (link, inflated) = (link.key().to_owned(), limits.inflated.clone());
    let handler = Handler { cluster: cluster.clone(), link, inflated };
    cluster.tasks.spawn(async move {
        let answer = handler.run(&command).await;
        if let Some((replies, answer)) = replies.upgrade().zip(answer) {
            let _ = replies.send(answer).await;
        }
        drop(slot);
    });
}

fn reply(to: &Command, status: Status, stacks: Option<String>) -> Option<TelemetryCommand> {
    let command = match to {
        Command::PrintThreadStackTraceCommand(request) => {
            let nonce = request.nonce.clone();
            Command::ThreadStackTrace(v2::ThreadStackTrace { nonce, thread_stack_trace: stacks })
        }
        Command::VerifyMessageCommand(request) => {
            Command::VerifyMessageResult(v2::VerifyMessageResult { nonce: request.nonce.clone() })
        }
        _ => return None,
    };
    Some(TelemetryCommand { status: Some(status), command: Some(command) })
}

struct Handler {
    cluster: Arc<Cluster>,
    /// The key of the link that the command came on.
    link: String,
    inflated: Arc<Semaphore>,
}

/// A message, and a permit to hold for as long as the message.
type Decoded<'a> = (ReceivedMessage, Option<SemaphorePermit<'a>>);

impl Handler {
    async fn run(&self, command: &Command) -> Option<TelemetryCommand> {
        match command {
            Command::VerifyMessageCommand(it) => reply(command, self.verify(it).await, None),
            Command::RecoverOrphanedTransactionCommand(it) => {
                let error = self.check_transaction(it).await.err()?;
                let reporter = &self.cluster.client.reporter;
                reporter.warn(format_args!("an open transaction was not settled: {error}"));
                None
            }
            _ => reply(command, Status::ok(), Some(self.stack_trace().await)),
        }
    }

    fn timeout(&self) -> Duration {
        self.cluster.config().options().callback_timeout
    }

    async fn stack_trace(&self) -> String {
        let Cluster { client, links, .. } = &*self.cluster;
        let provider = lock(&client.callbacks).stack_trace.clone();
        let asked = async { provider?.call((), self.timeout()).await? };
        let mut text = cut(&asked.await.unwrap_or_default(), MAX_STACK_TRACE_BYTES).to_owned();
        if !text.is_empty() {
            text.push_str("\n\n");
        }
        let (client_type, id) = (client.config().client_type(), client.identity.client_id());
        let _ = writeln!(text, "rmqcore {} {client_type} {id}", crate::VERSION);
        for link in links.all() {
            let _ = match link.connection() {
                Some(open) => writeln!(text, "  {}: connected to {}", link.key(), open.address()),
                None => writeln!(text, "  {}: {}", link.key(), link.last_error()),
            };
        }
        let _ = writeln!(text, "  {:?}", client.metrics.totals.snapshot());
        text
    }

    async fn decode(&self, message: &Option<v2::Message>) -> Result<Decoded<'_>> {
        let limit = self.cluster.config().options().max_inflated_size;
        let permit = self.inflated.acquire().await.ok();
        let message = message.clone().unwrap_or_default();
        let wire_size = message.body.len();
        let origin =
            Origin::new(&self.link, message.topic.as_ref().map_or("", |it| &it.name), "", false);
        let message = ReceivedMessage::decode(message, 0, origin, limit).await;
        let permit = permit.filter(|_| message.body().len() > wire_size.max(SLOT_BYTES));
        message.corruption().cloned().map_or(Ok((message, permit)), Err)
    }

    async fn verify(&self, request: &v2::VerifyMessageCommand) -> Status {
        let no_answer =
            Status::new(Code::NotImplemented, "the application does not verify messages");
        let verifier = lock(&self.cluster.client.callbacks).verify.clone();
        let Some(verifier) = verifier else { return no_answer };
        let (message, _permit) = match self.decode(&request.message).await {
            Ok(decoded) => decoded,
            Err(error) => return Status::new(Code::MessageCorrupted, error.message()),
        };
        // A panic is a failure, as in any delivery; only a timeout is no answer.
        match timeout(self.timeout(), verifier.call(message, Duration::MAX)).await {
            Ok(Some(ConsumeResult::Success)) => Status::ok(),
            Ok(_) => Status::new(Code::FailedToConsumeMessage, "the listener failed"),
            Err(_) => no_answer,
        }
    }

    async fn check_transaction(&self, asked: &v2::RecoverOrphanedTransactionCommand) -> Result<()> {
        let Client { callbacks, reporter, .. } = &*self.cluster.client;
        let Some(checker) = lock(callbacks).check_transaction.clone() else {
            reporter.warn(
                "the server asks about an open transaction, but no transaction checker is set",
            );
            return Ok(());
        };
        let (message, _permit) = self.decode(&asked.message).await?;
        let handle = MessageHandle { token: asked.transaction_id.clone(), ..message.handle() };
        let commit = match checker.call(message, self.timeout()).await {
            Some(TransactionResolution::Commit) => true,
            Some(TransactionResolution::Rollback) => false,
            Some(TransactionResolution::Unknown) | None => return Ok(()),
        };
        self.cluster.end_transaction(handle, commit, v2::TransactionSource::SourceServerCheck).await
    }
}
