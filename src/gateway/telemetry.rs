//! One Telemetry stream on its way through: Settings are checked going up, and their client is
//! listed when the acceptance comes down. Commands are passed on as the bytes that came.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use http::{HeaderMap, HeaderName};
use http_body::Frame;
use http_body_util::StreamBody;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep};
use tonic::body::Body;

use super::backend::Backend;
use super::grpc::{self, Packet, Reader, Request, Response};
use super::link::{Ending, Link};
use super::method::Method;
use super::{Shared, identity};
use crate::properties::ClientProperties;
use crate::runtime::lock;
use crate::wire::v1::{CONTROL_OFFER_HEADER, Client};
use crate::wire::v2::telemetry_command::Command;
use crate::wire::v2::{Code, Settings, Status, TelemetryCommand};

/// The limit on Settings, and on any command from a client that is not accepted yet.
pub(super) const MAX_SETTINGS_BYTES: usize = 256 << 10;
/// A JVM's stack trace can run to megabytes.
const MAX_CLIENT_COMMAND_BYTES: usize = 4 << 20;
/// The server's commands can carry a whole message.
const MAX_SERVER_COMMAND_BYTES: usize = 32 << 20;
/// The official Python client sends its first Settings five minutes after it has reopened a stream.
const MAX_WAIT_FOR_SETTINGS: Duration = Duration::from_secs(11 * 60);
/// A stream that ends after this long without Settings may have met a load balancer's timeout.
const QUIET_AFTER: Duration = Duration::from_secs(28);
/// Such a stream's client stays listed this long. Java reopens it after a second, or five when busy.
const REOPEN_GRACE: Duration = Duration::from_secs(10);

struct Session {
    shared: Arc<Shared>,
    link: Arc<Link>,
    caller: Client,
    opened: Instant,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// The client as its latest Settings describe it, until they are answered.
    offered: Option<Box<Client>>,
    /// The proxy may answer out of order, so the latest Settings count only once all are answered.
    unanswered: usize,
    /// When the first Settings came or, once the stream is accepted, the latest.
    offered_at: Option<Instant>,
    accepted: bool,
    /// Its place among the connection's streams that are not accepted yet.
    turn: Option<OwnedSemaphorePermit>,
}

pub(super) async fn relay(
    shared: Arc<Shared>,
    backend: &Backend,
    peer: SocketAddr,
    request: Request,
    turn: Option<OwnedSemaphorePermit>,
) -> Response {
    let link = Link::new(&shared.draining);
    let caller = identity::from_headers(request.headers(), peer);
    let session = Session {
        shared,
        link: Arc::new(link),
        caller,
        opened: Instant::now(),
        progress: Mutex::new(Progress { turn, ..Progress::default() }),
    };
    let attached = Attached(Arc::new(session));
    let session = &attached.0;
    if let Err(refusal) = session.shared.admit(request.headers()) {
        session.refuse(session.caller.clone(), refusal);
    }
    let request = request.map(|body| uplink(session.clone(), body));
    let call = async {
        tokio::select! {
            response = Box::pin(backend.call(Method::of(request.uri().path()), request)) => Ok(response),
            late = session.never_accepted() => Err(late),
        }
    };
    let answer = session.link.unless_ended(call).await.and_then(|answer| Ok(answer?));
    match answer {
        Err(ending) => grpc::response(grpc::body(last_frames(ending))),
        Ok(response) if response.headers().contains_key(tonic::Status::GRPC_STATUS) => {
            session.note_end(response.headers());
            response
        }
        Ok(mut response) => {
            response.extensions().get().map(|proxy| session.link.proxy.set(*proxy));
            let offer = session.link.offer.as_ref().and_then(|token| token.header(""));
            response
                .headers_mut()
                .extend(offer.map(|token| (HeaderName::from_static(CONTROL_OFFER_HEADER), token)));
            response.map(|body| downlink(attached, body))
        }
    }
}

/// The client's commands. Ending the link fails this body, which cancels the upstream's call.
fn uplink(session: Arc<Session>, body: Body) -> Body {
    let frames = stream::try_unfold((session, Reader::new(body)), async |(session, mut reader)| {
        let next = session.link.unless_ended(session.next_from_client(&mut reader)).await;
        let packet = next.map_err(|ending| ending.status)??;
        Ok::<_, tonic::Status>(packet.map(|packet| (packet.into_frame(), (session, reader))))
    });
    Body::new(StreamBody::new(frames))
}

/// The server's commands, with the gateway's own between them.
fn downlink(attached: Attached, body: Body) -> Body {
    let start = Some((attached, Reader::new(body)));
    let batches = stream::unfold(start, async |state| {
        let (attached, mut reader) = state?;
        let session = &attached.0;
        let next = async {
            tokio::select! {
                command = session.link.next_command() => Ok(Some(command)),
                packet = session.next_from_server(&mut reader) => packet,
                late = session.never_accepted() => Err(late),
            }
        };
        let packet = session.link.unless_ended(next).await.and_then(|packet| Ok(packet?));
        Some(match packet {
            Ok(Some(packet)) => (vec![packet.into_frame()], Some((attached, reader))),
            Ok(None) => {
                reader.trailers.iter().for_each(|trailers| session.note_end(trailers));
                (Vec::from_iter(reader.trailers.map(Frame::trailers)), None)
            }
            Err(ending) => (last_frames(ending), None),
        })
    });
    let frames = stream::StreamExt::flat_map(batches, |frames| {
        stream::iter(frames.into_iter().map(Ok::<_, tonic::Status>))
    });
    Body::new(StreamBody::new(frames))
}

fn last_frames(Ending { refusal, status }: Ending) -> Vec<Frame<Bytes>> {
    let refusal = refusal.map(|status| TelemetryCommand { status: Some(status), command: None });
    let refusal = refusal.map(|command| Packet::of(&command).into_frame());
    refusal.into_iter().chain([Frame::trailers(grpc::trailers(&status))]).collect()
}

impl Session {
    /// Returns only if the stream's Settings are not accepted within the idle timeout, or never come.
    async fn never_accepted(&self) -> tonic::Status {
        let idle_timeout = self.shared.idle_timeout;
        // A proxy waits for any client's Settings, so an inline gateway must too.
        let may_be_late = self.shared.upstream.is_some() || self.caller.language == "python";
        let patience = if may_be_late { MAX_WAIT_FOR_SETTINGS } else { idle_timeout };
        loop {
            let left = match &*lock(&self.progress) {
                Progress { accepted: true, .. } => break,
                Progress { offered_at: Some(at), .. } => idle_timeout.saturating_sub(at.elapsed()),
                _ => patience.saturating_sub(self.opened.elapsed()),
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
            let limit = || match lock(&self.progress).accepted {
                true => MAX_CLIENT_COMMAND_BYTES,
                false => MAX_SETTINGS_BYTES,
            };
            let packet = match reader.next(limit).await {
                Ok(Some(packet)) => packet,
                Ok(None) => return Ok(None),
                Err(fault) => return Err(self.fail(fault)),
            };
            let command =
                packet.decode().map_err(|fault| self.refuse_unreadable(&packet, fault))?;
            let Some(command) = self.link.take_answer(command) else { continue };
            if let Some(Command::Settings(settings)) = command.command {
                self.offer(settings, packet.payload().len())?;
            }
            return Ok(Some(packet));
        }
    }

    fn offer(&self, settings: Settings, bytes: usize) -> tonic::Result<()> {
        let client = identity::describe(&self.caller, settings);
        if let Err(violation) = ClientProperties::from_entries(&client.properties) {
            let refusal = Status::new(Code::InvalidClientProperties, violation.message());
            return Err(self.refuse(client, refusal));
        }
        if bytes > MAX_SETTINGS_BYTES {
            let why =
                format!("Settings of {bytes} bytes are over the limit of {MAX_SETTINGS_BYTES}");
            return Err(self.fail(tonic::Status::resource_exhausted(why)));
        }
        let mut progress = lock(&self.progress);
        progress.offered = Some(Box::new(client));
        progress.unanswered += 1;
        // Settings that are refused again and again do not put off the stream's end.
        if progress.accepted || progress.offered_at.is_none() {
            progress.offered_at = Some(Instant::now());
        }
        Ok(())
    }

    async fn next_from_server(&self, reader: &mut Reader) -> tonic::Result<Option<Packet>> {
        let next = reader.next(|| MAX_SERVER_COMMAND_BYTES).await;
        let Some(packet) = next.map_err(|fault| grpc::upstream_lost(&fault))? else {
            return Ok(None);
        };
        match packet.decode::<TelemetryCommand>() {
            Ok(TelemetryCommand { status: Some(status), .. }) if status.code() != Code::Ok => {
                self.note_refusal(Some(status.code), &status.message);
            }
            Ok(TelemetryCommand { command: Some(Command::Settings(_)), .. }) => {
                self.note_acceptance()?;
            }
            _ => {}
        }
        Ok(Some(packet))
    }

    fn note_acceptance(&self) -> tonic::Result<()> {
        let mut progress = lock(&self.progress);
        progress.unanswered = progress.unanswered.saturating_sub(1);
        let all_answered = progress.unanswered == 0;
        let Some(client) = progress.offered.take_if(|_| all_answered) else { return Ok(()) };
        (progress.accepted, progress.turn) = (true, None);
        let listed = self.shared.registry.accept(&self.link, Client::clone(&client));
        listed.map_err(|full| self.refuse(*client, full))
    }

    /// The server has refused the Settings that were waiting, if any were.
    fn note_refusal(&self, code: Option<i32>, reason: &str) {
        let mut progress = lock(&self.progress);
        progress.unanswered = progress.unanswered.saturating_sub(1);
        if let Some(client) = progress.offered.take() {
            self.shared.refusals.report_stream(*client, code, reason);
        }
    }

    fn note_end(&self, trailers: &HeaderMap) {
        match grpc::status_in(trailers) {
            Some(status) if status.code() != tonic::Code::Ok => {
                self.note_refusal(None, status.message());
            }
            _ => {}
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
        self.shared.refusals.report_stream(client, Some(refusal.code), &refusal.message);
        self.link.end(Ending { refusal: Some(refusal), status: status.clone() });
        status
    }

    /// Ends the stream because the client's side cannot be read.
    fn fail(&self, fault: tonic::Status) -> tonic::Status {
        // A fault with a source is the connection's, and no refusal of ours.
        if std::error::Error::source(&fault).is_none() {
            self.shared.refusals.report_stream(self.caller.clone(), None, fault.message());
        }
        self.link.end(fault.clone());
        fault
    }

    fn refuse_unreadable(&self, packet: &Packet, fault: tonic::Status) -> tonic::Status {
        let command = Some(packet.payload()).filter(|bytes| bytes.len() <= MAX_SETTINGS_BYTES);
        match command.and_then(identity::unreadable_property) {
            Some(refusal) => self.refuse(self.caller.clone(), refusal),
            None => self.fail(fault),
        }
    }
}

/// Held by whatever is answering the client, so that any way of ending unlists the stream.
struct Attached(Arc<Session>);

impl Drop for Attached {
    fn drop(&mut self) {
        let session = self.0.clone();
        session.link.end(tonic::Status::cancelled("the stream has ended"));
        let is_quiet = {
            let mut progress = lock(&session.progress);
            progress.turn = None;
            progress.accepted && progress.offered_at.is_some_and(|at| at.elapsed() > QUIET_AFTER)
        };
        let is_draining = session.shared.draining.is_cancelled();
        let detach = move || {
            let reason = if is_draining { "shutdown" } else { "disconnected" };
            session.shared.registry.detach(&session.caller.client_id, &session.link, reason);
        };
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) if is_quiet && !is_draining => {
                runtime.spawn(sleep(REOPEN_GRACE).map(move |()| detach()));
            }
            _ => detach(),
        }
    }
}
