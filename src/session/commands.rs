//! Answers to the server's commands, each with a safe one for an application that stays silent.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::time::timeout;

use super::{Event, Link, Run};
use crate::error::{Result, cut};
use crate::message::{MessageHandle, Origin, ReceivedMessage};
use crate::runtime::lock;
use crate::settings::resource;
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
pub(super) struct CommandBounds {
    slots: Arc<Semaphore>,
    inflated: Semaphore,
}

impl CommandBounds {
    pub(super) fn new() -> Self {
        Self { slots: Arc::new(Semaphore::new(SLOTS)), inflated: Semaphore::new(MAX_INFLATED) }
    }
}

/// Weak, so that an answer under way does not hold a finished stream open.
pub(super) type Outbound = mpsc::WeakSender<TelemetryCommand>;

/// What a listener made of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConsumeResult {
    /// The message is done with.
    Success,
    /// The message is to be delivered again, by the server's retry policy.
    Failure,
}

/// What should become of a transactional message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransactionResolution {
    /// Deliver it.
    Commit,
    /// Discard it.
    Rollback,
    /// Not known yet; the server asks again.
    Unknown,
}

/// Answers in the background, so that a slow application never holds up the stream.
pub(super) fn answer(
    run: &Arc<Run>,
    link: &Arc<Link>,
    command: Command,
    bytes: usize,
    outbound: Outbound,
) {
    let (name, nonce) = match &command {
        Command::PrintThreadStackTraceCommand(request) => ("stack-trace", &*request.nonce),
        Command::VerifyMessageCommand(request) => ("verify-message", &*request.nonce),
        Command::RecoverOrphanedTransactionCommand(_) => ("check-transaction", ""),
        // Lite topics are never subscribed to, and the rest are not a server's to send.
        _ => return,
    };
    if !link.peer.may_send(&command) || nonce.len() > MAX_NONCE_BYTES {
        return;
    }
    let slots = SLOTS.min(1 + bytes / SLOT_BYTES) as u32;
    let Ok(slot) = run.commands.slots.clone().try_acquire_many_owned(slots) else {
        let busy = Status::new(Code::TooManyRequests, "the client is answering too many commands");
        // Waiting for room would hold up the stream, so a long flood loses some refusals.
        if let Some((outbound, reply)) = outbound.upgrade().zip(reply(&command, busy, None)) {
            let _ = outbound.try_send(reply);
        }
        return;
    };
    run.client.reporter.emit(Event::Command { command: name.to_owned() });
    let (shared, link) = (run.clone(), link.clone());
    run.spawn(async move {
        let answer = match &command {
            Command::VerifyMessageCommand(request) => {
                reply(&command, verify(&shared, &link, request).await, None)
            }
            Command::RecoverOrphanedTransactionCommand(request) => {
                if let Err(error) = check_transaction(&shared, &link, request).await {
                    shared
                        .client
                        .reporter
                        .warn(format_args!("an open transaction was not settled: {error}"));
                }
                None
            }
            _ => reply(&command, Status::ok(), Some(stack_trace(&shared).await)),
        };
        if let Some((outbound, answer)) = outbound.upgrade().zip(answer) {
            let _ = outbound.send(answer).await;
        }
        drop(slot);
    });
}

fn reply(
    to: &Command,
    status: Status,
    thread_stack_trace: Option<String>,
) -> Option<TelemetryCommand> {
    let command = match to {
        Command::PrintThreadStackTraceCommand(request) => {
            Command::ThreadStackTrace(v2::ThreadStackTrace {
                nonce: request.nonce.clone(),
                thread_stack_trace,
            })
        }
        Command::VerifyMessageCommand(request) => {
            Command::VerifyMessageResult(v2::VerifyMessageResult { nonce: request.nonce.clone() })
        }
        _ => return None,
    };
    Some(TelemetryCommand { status: Some(status), command: Some(command) })
}

async fn stack_trace(run: &Run) -> String {
    let client = &run.client;
    let provider = lock(&client.callbacks).stack_trace.clone();
    let mut text = match provider {
        Some(provider) => {
            provider.call((), client.config().options().callback_timeout).await.flatten()
        }
        None => None,
    }
    .unwrap_or_default();
    text.truncate(cut(&text, MAX_STACK_TRACE_BYTES).len());
    if !text.is_empty() {
        text.push_str("\n\n");
    }
    let _ = writeln!(
        text,
        "rmqcore {} {} {}",
        crate::VERSION,
        client.config().client_type(),
        client.identity.client_id()
    );
    for link in run.links.all() {
        let _ = match link.connection() {
            Some(connection) => {
                writeln!(text, "  {}: connected to {}", link.key(), connection.address())
            }
            None => writeln!(text, "  {}: {}", link.key(), link.last_error()),
        };
    }
    let _ = writeln!(text, "  {:?}", client.metrics.totals.snapshot());
    text
}

/// The permit is to be held for as long as the message.
async fn decode<'a>(
    run: &'a Run,
    link: &Link,
    message: Option<&v2::Message>,
) -> Result<(ReceivedMessage, Option<SemaphorePermit<'a>>)> {
    let limit = run.client.config().options().max_inflated_size;
    let permit = run.commands.inflated.acquire().await.ok();
    let message = message.cloned().unwrap_or_default();
    let wire_size = message.body.len();
    let origin = Origin { link: link.key().to_owned(), ..Default::default() };
    let message = ReceivedMessage::decode(message, 0, origin.into(), limit).await;
    let permit = permit.filter(|_| message.body().len() > wire_size.max(SLOT_BYTES));
    message.corruption().cloned().map_or(Ok((message, permit)), Err)
}

async fn verify(run: &Run, link: &Link, request: &v2::VerifyMessageCommand) -> Status {
    let unanswered = Status::new(Code::NotImplemented, "the application does not verify messages");
    let Some(verifier) = lock(&run.client.callbacks).verify.clone() else { return unanswered };
    let (message, _permit) = match decode(run, link, request.message.as_ref()).await {
        Ok(decoded) => decoded,
        Err(error) => return Status::new(Code::MessageCorrupted, error.message()),
    };
    // A panic is a failure, as in any delivery; only silence is no answer.
    let limit = run.client.config().options().callback_timeout;
    match timeout(limit, verifier.call(message, Duration::MAX)).await {
        Ok(Some(ConsumeResult::Success)) => Status::ok(),
        Ok(_) => Status::new(Code::FailedToConsumeMessage, "the listener failed"),
        Err(_) => unanswered,
    }
}

async fn check_transaction(
    run: &Run,
    link: &Link,
    request: &v2::RecoverOrphanedTransactionCommand,
) -> Result<()> {
    let Some(checker) = lock(&run.client.callbacks).check_transaction.clone() else {
        run.client
            .reporter
            .warn("the server asks about an open transaction, but no transaction checker is set");
        return Ok(());
    };
    let (message, _permit) = decode(run, link, request.message.as_ref()).await?;
    let ticket = MessageHandle { handle: request.transaction_id.clone(), ..message.ticket() };
    let commit = match checker.call(message, run.client.config().options().callback_timeout).await {
        Some(TransactionResolution::Commit) => true,
        Some(TransactionResolution::Rollback) => false,
        Some(TransactionResolution::Unknown) | None => return Ok(()),
    };
    run.end_transaction(ticket, commit, v2::TransactionSource::SourceServerCheck).await
}

impl Run {
    /// Goes to the proxy that took the message, which alone remembers where it is stored.
    pub(crate) async fn end_transaction(
        &self,
        ticket: MessageHandle,
        commit: bool,
        source: v2::TransactionSource,
    ) -> Result<()> {
        let config = self.client.config();
        let resolution = if commit {
            v2::TransactionResolution::Commit
        } else {
            v2::TransactionResolution::Rollback
        };
        let request = v2::EndTransactionRequest {
            topic: Some(resource(config.options(), &ticket.topic)),
            message_id: ticket.message_id,
            transaction_id: ticket.handle,
            resolution: resolution.into(),
            source: source.into(),
            trace_context: String::new(),
        };
        self.call(&self.links.by_key(&ticket.link), &config, &request).await.map(drop)
    }
}
