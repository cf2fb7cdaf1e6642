//! Answers the proxy's commands: print a stack trace, verify a message, check a transaction.
//! Each has a safe outcome if the application's callback is missing or does not answer.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::callbacks::{ConsumeResult, TransactionResolution};
use super::cluster::Cluster;
use super::events::Event;
use super::link::{Link, ServerCommand};
use crate::error::{Result, cut};
use crate::message::{MessageHandle, Origin, ReceivedMessage};
use crate::runtime::lock;
use crate::transport::WithSize;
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
pub(super) fn answer(
    cluster: &Arc<Cluster>,
    link: &Arc<Link>,
    command: ServerCommand,
    limits: &Limits,
) {
    let ServerCommand { command: WithSize { message: command, bytes }, replies: outbound } =
        command;
    let (name, nonce) = match &command {
        Command::PrintThreadStackTraceCommand(request) => ("stack-trace", &*request.nonce),
        Command::VerifyMessageCommand(request) => ("verify-message", &*request.nonce),
        Command::RecoverOrphanedTransactionCommand(_) => ("check-transaction", ""),
        // The link handles a reconnect, and lite topics are never subscribed to.
        _ => return,
    };
    if nonce.len() > MAX_NONCE_BYTES {
        return;
    }
    let slots = SLOTS.min(1 + bytes / SLOT_BYTES) as u32;
    let Ok(slot) = limits.slots.clone().try_acquire_many_owned(slots) else {
        let busy = Status::new(Code::TooManyRequests, "the client is answering too many commands");
        // Waiting for room would hold up the stream, so a long flood loses some refusals.
        if let Some((outbound, reply)) = outbound.upgrade().zip(reply(&command, busy, None)) {
            let _ = outbound.try_send(reply);
        }
        return;
    };
    cluster.client.reporter.emit(Event::Command { command: name.to_owned() });
    let (shared, link, inflated) = (cluster.clone(), link.clone(), limits.inflated.clone());
    cluster.tasks.spawn(async move {
        let answer = match &command {
            Command::VerifyMessageCommand(request) => {
                reply(&command, verify(&shared, &link, request, &inflated).await, None)
            }
            Command::RecoverOrphanedTransactionCommand(request) => {
                if let Err(error) = check_transaction(&shared, &link, request, &inflated).await {
                    let reporter = &shared.client.reporter;
                    reporter.warn(format_args!("an open transaction was not settled: {error}"));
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

async fn stack_trace(cluster: &Cluster) -> String {
    let client = &cluster.client;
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
    for link in cluster.links.all() {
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
    cluster: &Cluster,
    link: &Link,
    message: Option<&v2::Message>,
    inflated: &'a Semaphore,
) -> Result<(ReceivedMessage, Option<SemaphorePermit<'a>>)> {
    let limit = cluster.config().options().max_inflated_size;
    let permit = inflated.acquire().await.ok();
    let message = message.cloned().unwrap_or_default();
    let wire_size = message.body.len();
    let origin = Origin { link: link.key().to_owned(), ..Default::default() };
    let message = ReceivedMessage::decode(message, 0, origin.into(), limit).await;
    let permit = permit.filter(|_| message.body().len() > wire_size.max(SLOT_BYTES));
    message.corruption().cloned().map_or(Ok((message, permit)), Err)
}

async fn verify(
    cluster: &Cluster,
    link: &Link,
    request: &v2::VerifyMessageCommand,
    inflated: &Semaphore,
) -> Status {
    let unanswered = Status::new(Code::NotImplemented, "the application does not verify messages");
    let Some(verifier) = lock(&cluster.client.callbacks).verify.clone() else { return unanswered };
    let (message, _permit) = match decode(cluster, link, request.message.as_ref(), inflated).await {
        Ok(decoded) => decoded,
        Err(error) => return Status::new(Code::MessageCorrupted, error.message()),
    };
    // A panic is a failure, as in any delivery; only a timeout is no answer.
    let limit = cluster.config().options().callback_timeout;
    match timeout(limit, verifier.call(message, Duration::MAX)).await {
        Ok(Some(ConsumeResult::Success)) => Status::ok(),
        Ok(_) => Status::new(Code::FailedToConsumeMessage, "the listener failed"),
        Err(_) => unanswered,
    }
}

async fn check_transaction(
    cluster: &Cluster,
    link: &Link,
    request: &v2::RecoverOrphanedTransactionCommand,
    inflated: &Semaphore,
) -> Result<()> {
    let Some(checker) = lock(&cluster.client.callbacks).check_transaction.clone() else {
        let problem =
            "the server asks about an open transaction, but no transaction checker is set";
        cluster.client.reporter.warn(problem);
        return Ok(());
    };
    let (message, _permit) = decode(cluster, link, request.message.as_ref(), inflated).await?;
    let handle = MessageHandle { token: request.transaction_id.clone(), ..message.handle() };
    let commit = match checker.call(message, cluster.config().options().callback_timeout).await {
        Some(TransactionResolution::Commit) => true,
        Some(TransactionResolution::Rollback) => false,
        Some(TransactionResolution::Unknown) | None => return Ok(()),
    };
    cluster.end_transaction(handle, commit, v2::TransactionSource::SourceServerCheck).await
}
