//! Inspects one Telemetry stream on its way through. Commands are passed on byte for byte, but for
//! what `settings_rewrite` changes.
//!
//! A stream is *waiting* until its first Settings, which are validated on their way to the server.
//! They are *pending* until the server answers, and the stream is *accepted* once it has agreed.
//! Later Settings are pending in the same way, and the stream stays accepted. One that is not
//! accepted in time is ended.
//!
//! Invariant: the registry gets only Settings that the server has accepted, and however the stream
//! ends, `SessionGuard` detaches it from the registry.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http::HeaderMap;
use http_body::Frame;
use http_body_util::StreamBody;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep};
use tonic::body::Body;

use super::context::{Call, ProxyContext};
use super::settings_rewrite::SettingsRewrite;
use crate::gateway::clients::{CommandChannel, StreamEnd, client_info};
use crate::gateway::net::{Packet, Reader, Request, Response, grpc};
use crate::properties::ClientProperties;
use crate::runtime::lock;
use crate::wire::v1::{CONTROL_OFFER_HEADER, Client};
use crate::wire::v2::telemetry_command::Command;
use crate::wire::v2::{Code, Settings, Status, TelemetryCommand};

/// The limit on Settings, and on any command from a client that is not accepted yet.
pub(crate) const MAX_SETTINGS_BYTES: usize = 256 << 10;
/// A JVM's stack trace can run to megabytes.
const MAX_CLIENT_COMMAND_BYTES: usize = 4 << 20;
/// The server's commands can carry a whole message.
const MAX_SERVER_COMMAND_BYTES: usize = 32 << 20;
/// The official Python client sends its first Settings five minutes after it has reopened a stream.
const MAX_WAIT_FOR_SETTINGS: Duration = Duration::from_secs(11 * 60);
/// A stream that ends after this long without Settings may have met a load balancer's timeout.
const QUIET_AFTER: Duration = Duration::from_secs(28);
/// Such a stream's client stays listed this long. Java reopens it after a second, or five when
/// busy.
const REOPEN_GRACE: Duration = Duration::from_secs(10);

struct Session {
    context: Arc<ProxyContext>,
    commands: Arc<CommandChannel>,
    caller: Client,
    opened: Instant,
    state: Mutex<SettingsState>,
    /// Only for a relayed client of the Java SDK.
    rewrite: Option<Box<SettingsRewrite>>,
}

#[derive(Default)]
struct SettingsState {
    /// The client as its latest Settings describe it, until they are answered.
    pending: Option<Box<Client>>,
    /// The proxy may answer out of order, so the latest Settings count only once all are answered.
    unanswered: usize,
    /// When the first Settings came or, once the stream is accepted, the latest.
    settings_at: Option<Instant>,
    accepted: bool,
    /// Counts against the connection's limit on streams that are not yet accepted.
    permit: Option<OwnedSemaphorePermit>,
}

/// Serves one stream. `forward` opens the server's side of it, unless there is a `refusal`.
pub(crate) async fn relay<F: Future<Output = Response>>(
    call: &Call,
    refusal: Option<Status>,
    request: Request,
    permit: Option<OwnedSemaphorePermit>,
    forward: impl FnOnce(Request) -> F,
) -> Response {
    let caller = client_info::from_headers(request.headers(), call.peer);
    let session = Session {
        rewrite: (call.is_relayed && caller.language == "java").then(Box::default),
        context: call.context.clone(),
        commands: Arc::new(CommandChannel::new(&call.context.draining)),
        caller,
        opened: Instant::now(),
        state: Mutex::new(SettingsState { permit, ..SettingsState::default() }),
    };
    let guard = SessionGuard(Arc::new(session));
    let session = &guard.0;
    if let Some(refusal) = refusal {
        session.refuse(session.caller.clone(), refusal);
    }
    let request = request.map(|body| client_to_server(session.clone(), body));
    let open = async {
        tokio::select! {
            response = forward(request) => Ok(response),
            late = session.acceptance_timeout() => Err(late),
        }
    };
    let answer = session.commands.unless_ended(pin!(open)).await.and_then(|answer| Ok(answer?));
    match answer {
        Err(ending) => grpc::response(grpc::body(last_frames(ending))),
        Ok(response) if response.headers().contains_key(tonic::Status::GRPC_STATUS) => {
            session.note_end(response.headers());
            response
        }
        Ok(mut response) => {
            response.extensions().get().map(|proxy| session.commands.proxy.set(*proxy));
            let offer = session.commands.offer.as_ref().and_then(|token| token.header(""));
            if let Some(offer) = offer {
                response.headers_mut().insert(CONTROL_OFFER_HEADER, offer);
            }
            response.map(|body| server_to_client(guard, body))
        }
    }
}

/// The client's commands. Ending the command channel fails this body, which cancels the upstream
/// RPC.
fn client_to_server(session: Arc<Session>, body: Body) -> Body {
    let frames = stream::try_unfold((session, Reader::new(body)), async |(session, mut reader)| {
        let next = session.commands.unless_ended(pin!(session.next_from_client(&mut reader))).await;
        let packet = next.map_err(|ending| ending.status)??;
        Ok::<_, tonic::Status>(packet.map(|packet| (packet.into_frame(), (session, reader))))
    });
    Body::new(StreamBody::new(frames))
}

/// The server's commands, with the gateway's own between them.
fn server_to_client(guard: SessionGuard, body: Body) -> Body {
    let start = Some((guard, Reader::new(body)));
    let batches = stream::unfold(start, async |state| {
        let (guard, mut reader) = state?;
        let session = &guard.0;
        let packet =
            session.commands.unless_ended(pin!(session.next_for_client(&mut reader))).await;
        let packet = packet.and_then(|packet| Ok(packet?));
        Some(match packet {
            Ok(Some(packet)) => (vec![packet.into_frame()], Some((guard, reader))),
            Ok(None) => {
                reader.trailers.iter().for_each(|trailers| session.note_end(trailers));
                (Vec::from_iter(reader.trailers.map(Frame::trailers)), None)
            }
            Err(ending) => (last_frames(ending), None),
        })
    });
    let frames = batches.flat_map(stream::iter).map(Ok::<_, tonic::Status>);
    Body::new(StreamBody::new(frames))
}

fn last_frames(StreamEnd { refusal, status }: StreamEnd) -> Vec<Frame<Bytes>> {
    let refusal = refusal.map(|status| TelemetryCommand { status: Some(status), command: None });
    let refusal = refusal.map(|command| Packet::of(&command).into_frame());
    refusal.into_iter().chain([Frame::trailers(grpc::trailers(&status))]).collect()
}

impl Session {
    async fn next_for_client(&self, reader: &mut Reader) -> tonic::Result<Option<Packet>> {
        tokio::select! {
            command = self.commands.next_command() => Ok(Some(command)),
            packet = self.next_from_server(reader) => packet,
            late = self.acceptance_timeout() => Err(late),
            settings = self.changed_settings() => Ok(Some(settings)),
        }
    }

    async fn changed_settings(&self) -> Packet {
        match &self.rewrite {
            Some(rewrite) => Box::pin(rewrite.changed(&self.context, &self.caller.client_id)).await,
            None => std::future::pending().await,
        }
    }

    /// Returns only if the stream's Settings are not accepted within the idle timeout, or never
    /// come.
    async fn acceptance_timeout(&self) -> tonic::Status {
        let idle_timeout = self.context.idle_timeout;
        // A proxy waits for any client's Settings, so an inline gateway must too.
        let may_be_late = self.context.upstream.is_some() || self.caller.language == "python";
        let settings_timeout = if may_be_late { MAX_WAIT_FOR_SETTINGS } else { idle_timeout };
        loop {
            let left = match &*lock(&self.state) {
                SettingsState { accepted: true, .. } => break,
                SettingsState { settings_at: Some(at), .. } => {
                    idle_timeout.saturating_sub(at.elapsed())
                }
                _ => settings_timeout.saturating_sub(self.opened.elapsed()),
            };
            if left.is_zero() {
                let waited = self.opened.elapsed().as_secs();
                return tonic::Status::unavailable(format!(
                    "no Settings were accepted in {waited}s"
                ));
            }
            Box::pin(sleep(left.min(idle_timeout))).await;
        }
        std::future::pending().await
    }

    async fn next_from_client(&self, reader: &mut Reader) -> tonic::Result<Option<Packet>> {
        loop {
            // A closure, because the acceptance may come while the reader waits.
            let limit = || match lock(&self.state).accepted {
                true => MAX_CLIENT_COMMAND_BYTES,
                false => MAX_SETTINGS_BYTES,
            };
            let packet = match reader.next(limit).await {
                Ok(Some(packet)) => packet,
                Ok(None) => return Ok(None),
                Err(error) => return Err(self.fail(error)),
            };
            let command =
                packet.decode().map_err(|error| self.refuse_unreadable(&packet, error))?;
            let Some(command) = self.commands.take_answer(command) else { continue };
            if let Some(Command::Settings(settings)) = command.command {
                self.on_settings(settings, packet.payload().len())?;
            }
            return Ok(Some(packet));
        }
    }

    fn on_settings(&self, settings: Settings, bytes: usize) -> tonic::Result<()> {
        self.rewrite.iter().for_each(|it| it.note_access_point(settings.access_point.clone()));
        let client = client_info::describe(&self.caller, settings);
        if let Err(violation) = ClientProperties::from_entries(&client.properties) {
            let refusal = Status::new(Code::InvalidClientProperties, violation.message());
            return Err(self.refuse(client, refusal));
        }
        if bytes > MAX_SETTINGS_BYTES {
            let why =
                format!("Settings of {bytes} bytes are over the limit of {MAX_SETTINGS_BYTES}");
            return Err(self.fail(tonic::Status::resource_exhausted(why)));
        }
        let mut state = lock(&self.state);
        state.pending = Some(Box::new(client));
        state.unanswered += 1;
        // Repeating Settings that are refused does not extend the timeout.
        if state.accepted || state.settings_at.is_none() {
            state.settings_at = Some(Instant::now());
        }
        Ok(())
    }

    async fn next_from_server(&self, reader: &mut Reader) -> tonic::Result<Option<Packet>> {
        let next = reader.next(|| MAX_SERVER_COMMAND_BYTES).await;
        let Some(packet) = next.map_err(|error| grpc::upstream_lost(&error))? else {
            return Ok(None);
        };
        match packet.decode::<TelemetryCommand>() {
            Ok(TelemetryCommand { status: Some(status), .. }) if status.code() != Code::Ok => {
                self.note_refusal(Some(status.code), &status.message);
            }
            Ok(TelemetryCommand { command: Some(Command::Settings(_)), .. }) => {
                self.note_acceptance()?;
                if let Some(rewrite) = &self.rewrite {
                    return Ok(Some(rewrite.on_reply(
                        &self.context,
                        &self.caller.client_id,
                        packet,
                    )));
                }
            }
            _ => {}
        }
        Ok(Some(packet))
    }

    fn note_acceptance(&self) -> tonic::Result<()> {
        let mut state = lock(&self.state);
        state.unanswered = state.unanswered.saturating_sub(1);
        let all_answered = state.unanswered == 0;
        let Some(client) = state.pending.take_if(|_| all_answered) else { return Ok(()) };
        (state.accepted, state.permit) = (true, None);
        let listed = self.context.registry.accept(&self.commands, Client::clone(&client));
        listed.map_err(|full| self.refuse(*client, full))
    }

    /// The server has refused the Settings that were waiting, if any were.
    fn note_refusal(&self, code: Option<i32>, reason: &str) {
        let mut state = lock(&self.state);
        state.unanswered = state.unanswered.saturating_sub(1);
        if let Some(client) = state.pending.take() {
            self.context.refusals.report_stream(*client, code, reason);
        }
    }

    fn note_end(&self, trailers: &HeaderMap) {
        if let Some(status) = grpc::status_in(trailers).filter(|it| it.code() != tonic::Code::Ok) {
            self.note_refusal(None, status.message());
        }
    }

    /// Ends the stream with RocketMQ's code and then a gRPC error: the official Java client
    /// ignores the first and would wait for its timeout.
    fn refuse(&self, client: Client, refusal: Status) -> tonic::Status {
        let code = match refusal.code() {
            Code::Unauthorized => tonic::Code::Unauthenticated,
            Code::TooManyRequests => tonic::Code::ResourceExhausted,
            _ => tonic::Code::InvalidArgument,
        };
        let status = tonic::Status::new(code, &refusal.message);
        self.context.refusals.report_stream(client, Some(refusal.code), &refusal.message);
        self.commands.end(StreamEnd { refusal: Some(refusal), status: status.clone() });
        status
    }

    /// Ends the stream because the client's side cannot be read.
    fn fail(&self, error: tonic::Status) -> tonic::Status {
        // An error with a source comes from the connection, so it is not reported as a refusal.
        if std::error::Error::source(&error).is_none() {
            self.context.refusals.report_stream(self.caller.clone(), None, error.message());
        }
        self.commands.end(error.clone());
        error
    }

    fn refuse_unreadable(&self, packet: &Packet, error: tonic::Status) -> tonic::Status {
        let command = Some(packet.payload()).filter(|bytes| bytes.len() <= MAX_SETTINGS_BYTES);
        match command.and_then(client_info::unreadable_property) {
            Some(refusal) => self.refuse(self.caller.clone(), refusal),
            None => self.fail(error),
        }
    }
}

/// Owned by the reply, so that however the stream ends, it is detached from the registry.
struct SessionGuard(Arc<Session>);

impl Drop for SessionGuard {
    fn drop(&mut self) {
        let session = self.0.clone();
        session.commands.end(tonic::Status::cancelled("the stream has ended"));
        let is_quiet = {
            let mut state = lock(&session.state);
            state.permit = None;
            state.accepted && state.settings_at.is_some_and(|at| at.elapsed() > QUIET_AFTER)
        };
        let is_draining = session.context.draining.is_cancelled();
        let detach = move || {
            let reason = if is_draining { "shutdown" } else { "disconnected" };
            session.context.registry.detach(&session.caller.client_id, &session.commands, reason);
        };
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) if is_quiet && !is_draining => {
                runtime.spawn(sleep(REOPEN_GRACE).map(move |()| detach()));
            }
            _ => detach(),
        }
    }
}
