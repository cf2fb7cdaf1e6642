//! RPCs on a [`Connection`], with deadlines and our errors. They are made straight on h2: every
//! message sent is one, and through tonic and hyper it costs twice the CPU.

use std::convert::Infallible;
use std::io::Write;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body::Frame;
use http_body_util::StreamBody;
use tonic::Code;
use tonic::body::Body;

use super::Connection;
use super::body_pump::{BodyPump, await_reply, broken};
use super::connection::NotOpened;
use super::frame::frame;
use super::reply::Replies;
use crate::config::format_duration;
use crate::error::{Error, ErrorKind, Result, printable};
use crate::wire::{v1, v2};

/// The most that a server may send as one message of a stream; the proxy has the same limit on ours.
const MAX_STREAMED_BYTES: usize = 130 << 20;
/// A route is the only large reply to a unary RPC.
const MAX_REPLY_BYTES: usize = 8 << 20;
const GRPC_TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
/// That header has at most eight digits.
const MAX_TIMEOUT_MILLIS: u128 = 99_999_999;

/// A request with one reply.
pub(crate) trait Rpc: prost::Message + 'static {
    const PATH: &'static str;
    type Reply: prost::Message + Default + 'static;

    /// Whether the reply reports success.
    fn check(reply: &Self::Reply) -> Result<()>;
}

/// `AckMessageResponse`, whose entries are worth decoding only if they differ.
#[derive(prost::Message)]
pub(crate) struct AckReply {
    #[prost(message, optional, tag = "1")]
    status: Option<v2::Status>,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    entries: Vec<Bytes>,
}

impl AckReply {
    /// `None` if every message was acknowledged.
    pub(crate) fn mixed_results(self) -> Result<Option<Vec<v2::AckMessageResultEntry>>> {
        if self.status.is_some_and(|status| status.code() == v2::Code::Ok) {
            return Ok(None);
        }
        let decode = |entry| super::reply::decode(entry).map(|sized| sized.message);
        self.entries.into_iter().map(decode).collect::<Result<_, _>>().map(Some).map_err(grpc_error)
    }
}

macro_rules! path {
    ($method:ident) => {
        concat!("/apache.rocketmq.v2.MessagingService/", stringify!($method))
    };
}

macro_rules! rpcs {
    ($($method:ident($request:ident) -> $reply:ty;)*) => {$(
        impl Rpc for v2::$request {
            const PATH: &'static str = path!($method);
            type Reply = $reply;

            fn check(reply: &Self::Reply) -> Result<()> {
                match &reply.status {
                    // The caller reads the status of each entry.
                    Some(status) if status.code() == v2::Code::MultipleResults => Ok(()),
                    status => v2::Status::check(status.as_ref()),
                }
            }
        }
    )*};
}

rpcs! {
    QueryRoute(QueryRouteRequest) -> v2::QueryRouteResponse;
    Heartbeat(HeartbeatRequest) -> v2::HeartbeatResponse;
    NotifyClientTermination(NotifyClientTerminationRequest) -> v2::NotifyClientTerminationResponse;
    SendMessage(SendMessageRequest) -> v2::SendMessageResponse;
    EndTransaction(EndTransactionRequest) -> v2::EndTransactionResponse;
    RecallMessage(RecallMessageRequest) -> v2::RecallMessageResponse;
    SyncLiteSubscription(SyncLiteSubscriptionRequest) -> v2::SyncLiteSubscriptionResponse;
    AckMessage(AckMessageRequest) -> AckReply;
    ChangeInvisibleDuration(ChangeInvisibleDurationRequest) -> v2::ChangeInvisibleDurationResponse;
    ForwardMessageToDeadLetterQueue(ForwardMessageToDeadLetterQueueRequest) -> v2::ForwardMessageToDeadLetterQueueResponse;
}

impl Connection {
    /// One RPC, whose deadline the server learns too.
    pub(crate) async fn call<Q: Rpc>(
        &self,
        headers: HeaderMap,
        request: &Q,
        limit: Duration,
    ) -> Result<Q::Reply> {
        let path = const { PathAndQuery::from_static(Q::PATH) };
        let call = pin!(async {
            self.request(path, headers, frame(request), limit, MAX_REPLY_BYTES).await?.only().await
        });
        let reply = tokio::time::timeout(limit, call).await.map_err(|_| no_reply(limit))?;
        let reply = reply.map_err(grpc_error).inspect_err(|error| {
            if error.is_unsent() {
                self.mark_spent();
            }
        })?;
        Q::check(&reply)?;
        Ok(reply)
    }

    /// Whether the messages of one RPC keep their own ids, tags, keys and properties. Up to 5.3.3
    /// a broker gives them all those of the first, and reports success.
    ///
    /// No RPC gives a proxy's version, so this looks for a method that came after the fix. Called
    /// with no request, gRPC itself answers, and RocketMQ does nothing: INTERNAL if it exists.
    pub(crate) async fn keeps_batches_apart(
        &self,
        headers: impl FnOnce() -> Result<HeaderMap>,
        limit: Duration,
    ) -> bool {
        let ask = || async {
            let headers = headers().map_err(drop)?;
            let path = PathAndQuery::from_static(path!(SyncLiteSubscription));
            let replies = self.request::<()>(path, headers, Bytes::new(), limit, MAX_REPLY_BYTES);
            let call = async { replies.await?.next().await };
            match tokio::time::timeout(limit, call).await.map_err(drop)? {
                Err(status) if is_transport_error(&status) => Err(()),
                Err(status) if status.code() == Code::Unavailable => Err(()),
                answer => Ok(answer.is_err_and(|status| status.code() == Code::Internal)),
            }
        };
        self.takes_batches().get_or_try_init(ask).await == Ok(&true)
    }

    pub(crate) fn is_known_to_mix_batches(&self) -> bool {
        self.takes_batches().get() == Some(&false)
    }

    /// Opens a receive stream. The server is told `limit`; the caller enforces it.
    pub(crate) async fn receive(
        &self,
        headers: HeaderMap,
        request: &v2::ReceiveMessageRequest,
        limit: Duration,
    ) -> Result<Replies<v2::ReceiveMessageResponse>> {
        let path = const { PathAndQuery::from_static(path!(ReceiveMessage)) };
        let replies = self.request(path, headers, frame(request), limit, MAX_STREAMED_BYTES);
        replies.await.map_err(grpc_error)
    }

    /// Opens a Telemetry stream. The proxy sends no headers until it has a command to answer, so
    /// `commands` must already hold the first. Also gives the reply's headers.
    pub(crate) async fn telemetry(
        &self,
        headers: HeaderMap,
        commands: impl Stream<Item = v2::TelemetryCommand> + Send + 'static,
    ) -> Result<(HeaderMap, Replies<v2::TelemetryCommand>)> {
        self.stream(path!(Telemetry), headers, commands).await.map_err(grpc_error)
    }

    /// Opens a gateway's control stream.
    pub(crate) async fn control(
        &self,
        headers: HeaderMap,
        requests: impl Stream<Item = v1::ControlRequest> + Send + 'static,
    ) -> Result<Replies<v1::ControlResponse>> {
        let opened = self.stream("/rmqcore.v1.ControlService/Control", headers, requests).await;
        Ok(opened.map_err(grpc_error)?.1)
    }

    /// The server is told `limit`; the caller enforces it.
    async fn request<R: prost::Message + Default>(
        &self,
        path: PathAndQuery,
        mut headers: HeaderMap,
        frame: Bytes,
        limit: Duration,
        max_reply_bytes: usize,
    ) -> tonic::Result<Replies<R>> {
        headers.insert(GRPC_TIMEOUT, timeout_header(limit));
        let (reply, mut request) = self.open(path, headers).await?;
        // If this fails, the reply tells why.
        let _ = request.send_data(frame, true);
        Replies::new(reply.await.map_err(broken)?, max_reply_bytes)
    }

    async fn stream<R: prost::Message + Default>(
        &self,
        path: &'static str,
        headers: HeaderMap,
        requests: impl Stream<Item: prost::Message> + Send + 'static,
    ) -> tonic::Result<(HeaderMap, Replies<R>)> {
        let (reply, stream) = self.open(PathAndQuery::from_static(path), headers).await?;
        let frames = requests.map(|request| Ok::<_, Infallible>(Frame::data(frame(&request))));
        let upload = BodyPump::new(Body::new(StreamBody::new(frames)), stream);
        let (reply, upload) = await_reply(reply, Some(upload)).await?;
        let (headers, mut replies) =
            (reply.headers().clone(), Replies::new(reply, MAX_STREAMED_BYTES)?);
        replies.upload = upload;
        Ok((headers, replies))
    }
}

fn timeout_header(limit: Duration) -> HeaderValue {
    let mut text = [0; 9];
    let mut rest = &mut text[..];
    let _ = write!(rest, "{}m", limit.as_millis().min(MAX_TIMEOUT_MILLIS) as u32);
    let unused = rest.len();
    HeaderValue::from_bytes(&text[..text.len() - unused]).expect("digits and a letter")
}

pub(crate) fn no_reply(limit: Duration) -> Error {
    Error::new(ErrorKind::Timeout, format!("no reply in {}", format_duration(limit)))
}

/// Only a status that stands for a transport error has a source.
fn is_transport_error(status: &tonic::Status) -> bool {
    std::error::Error::source(status).is_some()
}

/// Whether the connection had stopped taking RPCs, so that the server did nothing about this one.
fn was_not_processed(status: &tonic::Status) -> bool {
    let first = std::error::Error::source(status);
    std::iter::successors(first, |cause| cause.source()).any(|cause| {
        cause.is::<NotOpened>()
            || cause.downcast_ref().is_some_and(|it: &h2::Error| it.is_go_away() && it.is_remote())
    })
}

pub(crate) fn grpc_error(status: tonic::Status) -> Error {
    if was_not_processed(&status) {
        return Error::new(ErrorKind::Unavailable, NotOpened.to_string()).unsent();
    }
    if is_transport_error(&status) {
        return Error::new(
            ErrorKind::Unavailable,
            format!("the connection failed ({})", printable(status.message())),
        );
    }
    let kind = match status.code() {
        Code::DeadlineExceeded => ErrorKind::Timeout,
        Code::Unavailable | Code::Cancelled | Code::Unknown | Code::Aborted => {
            ErrorKind::Unavailable
        }
        Code::Unauthenticated | Code::PermissionDenied => ErrorKind::Unauthorized,
        Code::ResourceExhausted => ErrorKind::Throttled,
        Code::Unimplemented => ErrorKind::Unsupported,
        Code::Ok | Code::Internal | Code::DataLoss | Code::OutOfRange => ErrorKind::Server,
        Code::InvalidArgument | Code::NotFound | Code::AlreadyExists | Code::FailedPrecondition => {
            ErrorKind::Rejected
        }
    };
    Error::new(kind, format!("gRPC {:?}: {}", status.code(), printable(status.message())))
}
