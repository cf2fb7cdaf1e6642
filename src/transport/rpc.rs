//! RPCs on a [`Connection`], with deadlines and our errors.

use std::marker::PhantomData;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::Stream;
use http::HeaderMap;
use http::uri::PathAndQuery;
use tonic::client::Grpc;
use tonic::metadata::MetadataMap;
use tonic::{Code, Extensions, Request, Streaming};

use super::connection::NotOpened;
use super::reply::{SizingCodec, WithSize};
use super::{Connection, unary};
use crate::config::format_duration;
use crate::error::{Error, ErrorKind, Result, printable};
use crate::wire::{v1, v2};

/// The most that a server may send as one message of a stream; the proxy has the same limit on ours.
const MAX_STREAMED_BYTES: usize = 130 << 20;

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
        let call = pin!(unary::exchange(self, path, headers, unary::frame(request), limit));
        let reply = tokio::time::timeout(limit, call).await.map_err(|_| no_reply(limit))?;
        let reply = reply.and_then(unary::decode).map_err(grpc_error).inspect_err(|error| {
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
            let call = unary::exchange(self, path, headers, Bytes::new(), limit);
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
        request: v2::ReceiveMessageRequest,
        limit: Duration,
    ) -> Result<Streaming<WithSize<v2::ReceiveMessageResponse>>> {
        let request = with_headers(request, headers, Some(limit));
        let path = PathAndQuery::from_static(path!(ReceiveMessage));
        let reply = self.grpc().server_streaming(request, path, SizingCodec(PhantomData)).await;
        Ok(reply.map_err(grpc_error)?.into_inner())
    }

    /// Opens a Telemetry stream. The proxy sends no headers until it has a command to answer, so
    /// `commands` must already hold the first. Also gives the reply's headers.
    pub(crate) async fn telemetry(
        &self,
        headers: HeaderMap,
        commands: impl Stream<Item = v2::TelemetryCommand> + Send + 'static,
    ) -> Result<(HeaderMap, Streaming<WithSize<v2::TelemetryCommand>>)> {
        let path = PathAndQuery::from_static(path!(Telemetry));
        let request = with_headers(commands, headers, None);
        let reply = self.grpc().streaming(request, path, SizingCodec(PhantomData)).await;
        let (metadata, inbound, _) = reply.map_err(grpc_error)?.into_parts();
        Ok((metadata.into_headers(), inbound))
    }

    /// Opens a gateway's control stream.
    pub(crate) async fn control(
        &self,
        headers: HeaderMap,
        requests: impl Stream<Item = v1::ControlRequest> + Send + 'static,
    ) -> Result<Streaming<WithSize<v1::ControlResponse>>> {
        let path = PathAndQuery::from_static("/rmqcore.v1.ControlService/Control");
        let request = with_headers(requests, headers, None);
        let reply = self.grpc().streaming(request, path, SizingCodec(PhantomData)).await;
        Ok(reply.map_err(grpc_error)?.into_inner())
    }

    fn grpc(&self) -> Grpc<Self> {
        Grpc::new(self.clone()).max_decoding_message_size(MAX_STREAMED_BYTES)
    }
}

fn with_headers<T>(message: T, headers: HeaderMap, limit: Option<Duration>) -> Request<T> {
    let mut request =
        Request::from_parts(MetadataMap::from_headers(headers), Extensions::new(), message);
    if let Some(limit) = limit {
        request.set_timeout(limit);
    }
    request
}

pub(crate) fn no_reply(limit: Duration) -> Error {
    Error::new(ErrorKind::Timeout, format!("no reply in {}", format_duration(limit)))
}

/// Only a status that tonic made up from a transport error has a source.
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
        // The last is tonic's own word for a message that is too long.
        Code::Ok | Code::Internal | Code::DataLoss | Code::OutOfRange => ErrorKind::Server,
        Code::InvalidArgument | Code::NotFound | Code::AlreadyExists | Code::FailedPrecondition => {
            ErrorKind::Rejected
        }
    };
    Error::new(kind, format!("gRPC {:?}: {}", status.code(), printable(status.message())))
}
