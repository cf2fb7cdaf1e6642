//! The gateway's handle on one Telemetry stream: it can send its own commands to the client, wait
//! for their answers, and end the stream.
//!
//! The channel is *open* until it is ended or the gateway drains. Invariant: the first end status
//! wins, and no command is queued after it. Answers to the gateway's commands never reach the
//! upstream.

use std::collections::{HashMap, VecDeque};
use std::pin::Pin;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

use super::client_state::ProxyIndex;
use crate::error::printable;
use crate::gateway::net::{Packet, Token};
use crate::runtime::lock;
use crate::wire::v2::telemetry_command::Command;
use crate::wire::v2::{self, Status, TelemetryCommand};

/// Marks the gateway's own commands, whose answers must not reach the upstream.
const NONCE_PREFIX: &str = "rmqcore-gateway-";
const MAX_WAITING_COMMANDS: usize = 8;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// How the gateway ends a stream.
#[derive(Clone)]
pub(crate) struct StreamEnd {
    /// Sent first, as a command of its own, because gRPC's status cannot carry RocketMQ's code.
    pub(crate) refusal: Option<Status>,
    pub(crate) status: tonic::Status,
}

impl From<tonic::Status> for StreamEnd {
    fn from(status: tonic::Status) -> Self {
        Self { refusal: None, status }
    }
}

#[derive(Default)]
pub(crate) struct CommandChannel {
    /// The token, sent in the Telemetry reply's headers, that lets the client open a control
    /// stream.
    pub(crate) offer: Option<Token>,
    /// The proxy that it is relayed to.
    pub(crate) proxy: OnceLock<ProxyIndex>,
    /// Not a channel, which takes over a kilobyte even while it is empty.
    outbox: Mutex<VecDeque<Packet>>,
    posted: Notify,
    requests: Mutex<PendingRequests>,
    end_status: OnceLock<StreamEnd>,
    ended: CancellationToken,
}

#[derive(Default)]
struct PendingRequests {
    last_id: u64,
    waiting: HashMap<String, oneshot::Sender<TelemetryCommand>>,
}

impl CommandChannel {
    /// A channel that also ends when `drain` is cancelled.
    pub(crate) fn new(drain: &CancellationToken) -> Self {
        Self { offer: Token::random(), ended: drain.child_token(), ..Self::default() }
    }

    /// The next command to put on the stream. Cancelling this loses nothing.
    pub(crate) async fn next_command(&self) -> Packet {
        loop {
            if let Some(command) = lock(&self.outbox).pop_front() {
                return command;
            }
            self.posted.notified().await;
        }
    }

    /// Ends the stream. The first status wins.
    pub(crate) fn end(&self, end_status: impl Into<StreamEnd>) {
        self.end_status.get_or_init(|| end_status.into());
        self.ended.cancel();
    }

    /// The result of `work`, unless the stream ends first. The end status also wins over a result
    /// that it caused, such as the failure of the upstream RPC.
    /// `work` is borrowed, as each layer that owned it would copy it, in every client's session.
    pub(crate) async fn unless_ended<T>(
        &self,
        work: Pin<&mut impl Future<Output = T>>,
    ) -> Result<T, StreamEnd> {
        let result = self.ended.run_until_cancelled(work).await;
        let drained = || tonic::Status::unavailable("the gateway is shutting down").into();
        let result = result.filter(|_| !self.ended.is_cancelled());
        result.ok_or_else(|| self.end_status.get_or_init(drained).clone())
    }

    pub(crate) fn ask_to_reconnect(&self) -> tonic::Result<()> {
        let nonce = lock(&self.requests).next_nonce();
        self.send(Command::ReconnectEndpointsCommand(v2::ReconnectEndpointsCommand { nonce }))
    }

    pub(crate) async fn ask_for_stack_trace(&self) -> tonic::Result<String> {
        let (nonce, answer) = lock(&self.requests).open()?;
        self.send(Command::PrintThreadStackTraceCommand(v2::PrintThreadStackTraceCommand {
            nonce,
        }))?;
        let answer = tokio::time::timeout(ANSWER_TIMEOUT, self.ended.run_until_cancelled(answer));
        let answer = answer.await.map_err(|_| {
            tonic::Status::deadline_exceeded(format!(
                "the client gave no stack trace in {ANSWER_TIMEOUT:?}; some SDKs ignore the request"
            ))
        })?;
        match answer.and_then(Result::ok).ok_or_else(gone)? {
            TelemetryCommand { status: Some(status), .. } if status.code() != v2::Code::Ok => {
                let (code, why) = (status.code().as_str_name(), printable(&status.message));
                Err(tonic::Status::failed_precondition(format!(
                    "the client declined: {code} {why}"
                )))
            }
            TelemetryCommand { command: Some(Command::ThreadStackTrace(trace)), .. } => {
                Ok(trace.thread_stack_trace.unwrap_or_default())
            }
            _ => Err(gone()),
        }
    }

    /// Consumes `command` if it answers one of the gateway's own, however late. Otherwise returns
    /// it.
    pub(crate) fn take_answer(&self, command: TelemetryCommand) -> Option<TelemetryCommand> {
        match &command.command {
            Some(Command::ThreadStackTrace(trace)) if trace.nonce.starts_with(NONCE_PREFIX) => {
                let reply_to = lock(&self.requests).waiting.remove(&trace.nonce)?;
                let _ = reply_to.send(command);
                None
            }
            _ => Some(command),
        }
    }

    fn send(&self, command: Command) -> tonic::Result<()> {
        // The official Python client drops a command that has no OK status.
        let command = TelemetryCommand { status: Some(Status::ok()), command: Some(command) };
        let mut outbox = lock(&self.outbox);
        if self.ended.is_cancelled() {
            return Err(gone());
        } else if outbox.len() >= MAX_WAITING_COMMANDS {
            return Err(busy());
        }
        outbox.push_back(Packet::of(&command));
        self.posted.notify_one();
        Ok(())
    }
}

impl PendingRequests {
    fn next_nonce(&mut self) -> String {
        self.last_id += 1;
        format!("{NONCE_PREFIX}{}", self.last_id)
    }

    fn open(&mut self) -> tonic::Result<(String, oneshot::Receiver<TelemetryCommand>)> {
        self.waiting.retain(|_, reply_to| !reply_to.is_closed());
        if self.waiting.len() >= MAX_WAITING_COMMANDS {
            return Err(busy());
        }
        let (nonce, (reply_to, answer)) = (self.next_nonce(), oneshot::channel());
        self.waiting.insert(nonce.clone(), reply_to);
        Ok((nonce, answer))
    }
}

fn busy() -> tonic::Status {
    let message = format!("{MAX_WAITING_COMMANDS} commands are already waiting for this client");
    tonic::Status::resource_exhausted(message)
}

fn gone() -> tonic::Status {
    tonic::Status::not_found("the client has just disconnected")
}
