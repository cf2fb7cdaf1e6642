//! The gateway's hold on one Telemetry stream: it can add commands to it, and end it.

use std::collections::{HashMap, VecDeque};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use tokio::sync::{Notify, oneshot};
use tokio_util::sync::CancellationToken;

use super::grpc::Packet;
use super::token::Token;
use super::upstream::ProxyIndex;
use crate::error::printable;
use crate::runtime::lock;
use crate::wire::v2::telemetry_command::Command;
use crate::wire::v2::{self, Status, TelemetryCommand};

/// Marks the gateway's own questions, whose answers must not reach the upstream.
const NONCE_PREFIX: &str = "rmqcore-gateway-";
const MAX_WAITING_COMMANDS: usize = 8;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// How the gateway ends a stream.
#[derive(Clone)]
pub(super) struct Ending {
    /// Sent first, as a command of its own, because gRPC's status cannot carry RocketMQ's code.
    pub(super) refusal: Option<Status>,
    pub(super) status: tonic::Status,
}

impl From<tonic::Status> for Ending {
    fn from(status: tonic::Status) -> Self {
        Self { refusal: None, status }
    }
}

pub(super) struct Link {
    /// What opens a control stream for this session.
    pub(super) offer: Option<Token>,
    /// The proxy that it is relayed to.
    pub(super) proxy: OnceLock<ProxyIndex>,
    /// Not a channel, which takes over a kilobyte even while it is empty.
    outbox: Mutex<VecDeque<Packet>>,
    posted: Notify,
    questions: Mutex<Questions>,
    ending: OnceLock<Ending>,
    ended: CancellationToken,
}

#[derive(Default)]
struct Questions {
    asked: u64,
    waiting: HashMap<String, oneshot::Sender<TelemetryCommand>>,
}

impl Link {
    /// A link that ends with `drain`.
    pub(super) fn new(drain: &CancellationToken) -> Self {
        Self {
            offer: Token::random(),
            proxy: OnceLock::new(),
            outbox: Mutex::default(),
            posted: Notify::new(),
            questions: Mutex::default(),
            ending: OnceLock::new(),
            ended: drain.child_token(),
        }
    }

    /// The next command to put on the stream. Cancelling this loses nothing.
    pub(super) async fn next_command(&self) -> Packet {
        loop {
            if let Some(command) = lock(&self.outbox).pop_front() {
                return command;
            }
            self.posted.notified().await;
        }
    }

    /// Ends the stream. Of several endings, the first counts.
    pub(super) fn end(&self, ending: impl Into<Ending>) {
        self.ending.get_or_init(|| ending.into());
        self.ended.cancel();
    }

    /// The result of `work`, unless the stream ends first. The ending also wins over a result that
    /// it caused, such as the failure of the upstream's call.
    pub(super) async fn unless_ended<T>(&self, work: impl Future<Output = T>) -> Result<T, Ending> {
        let result = self.ended.run_until_cancelled(work).await;
        let drained = || tonic::Status::unavailable("the gateway is shutting down").into();
        let result = result.filter(|_| !self.ended.is_cancelled());
        result.ok_or_else(|| self.ending.get_or_init(drained).clone())
    }

    pub(super) fn ask_to_reconnect(&self) -> tonic::Result<()> {
        let nonce = lock(&self.questions).next_nonce();
        self.send(Command::ReconnectEndpointsCommand(v2::ReconnectEndpointsCommand { nonce }))
    }

    pub(super) async fn ask_for_stack_trace(&self) -> tonic::Result<String> {
        let (nonce, answer) = lock(&self.questions).open()?;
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

    /// Takes `command` if it answers one of the gateway's questions, however late.
    pub(super) fn take_answer(&self, command: TelemetryCommand) -> Option<TelemetryCommand> {
        match &command.command {
            Some(Command::ThreadStackTrace(trace)) if trace.nonce.starts_with(NONCE_PREFIX) => {
                let asker = lock(&self.questions).waiting.remove(&trace.nonce)?;
                let _ = asker.send(command);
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

impl Questions {
    fn next_nonce(&mut self) -> String {
        self.asked += 1;
        format!("{NONCE_PREFIX}{}", self.asked)
    }

    fn open(&mut self) -> tonic::Result<(String, oneshot::Receiver<TelemetryCommand>)> {
        self.waiting.retain(|_, asker| !asker.is_closed());
        if self.waiting.len() >= MAX_WAITING_COMMANDS {
            return Err(busy());
        }
        let (nonce, (asker, answer)) = (self.next_nonce(), oneshot::channel());
        self.waiting.insert(nonce.clone(), asker);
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
