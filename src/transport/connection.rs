//! One HTTP/2 connection. Unlike a gRPC channel it never reconnects by itself, because a proxy must
//! hear Settings before anything else on a new connection.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt};
use http::uri::{Authority, Scheme, Uri};
use http_body::Frame;
use http_body_util::BodyExt;
use http_body_util::combinators::MapFrame;
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::OnceCell;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::Status;
use tonic::body::Body;

use super::socket::Socket;
use crate::endpoint::Address;

/// Clones share the connection, which closes once they and their RPCs are gone.
#[derive(Clone)]
pub(crate) struct Connection {
    sender: http2::SendRequest<Body>,
    shared: Arc<Shared>,
}

struct Shared {
    address: Address,
    scheme: Scheme,
    authority: Authority,
    closed: CancellationToken,
    /// Comes with `closed`, or before it if the peer has sent GOAWAY.
    spent: CancellationToken,
    takes_batches: OnceCell<bool>,
    echoes_hosts: OnceCell<bool>,
    max_streams: Arc<AtomicUsize>,
}

impl Connection {
    /// Returns once the peer has answered in HTTP/2.
    pub(super) async fn handshake<T>(
        stream: T,
        scheme: Scheme,
        address: &Address,
    ) -> io::Result<Self>
    where
        T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let authority = address.to_string().parse().map_err(io::Error::other)?;
        let closed = CancellationToken::new();
        let unfinished = closed.clone().drop_guard();
        let (socket, greeting) = Socket::new(stream, &closed);
        let handshake = http2::handshake(TokioExecutor::new(), TokioIo::new(socket)).await;
        let spent = closed.child_token();
        let max_streams = Arc::new(AtomicUsize::new(usize::MAX));
        let sender = handshake.map(|(sender, mut driver)| {
            // The driver ends when no RPC can start; those under way go on without it.
            let ended = spent.clone().drop_guard();
            let max_streams = max_streams.clone();
            let driver = poll_fn(move |cx| {
                let polled = driver.poll_unpin(cx);
                max_streams.store(driver.current_max_send_streams(), Ordering::Relaxed);
                polled
            });
            tokio::spawn(driver.map(move |_| drop(ended)));
            sender
        });
        match (greeting.await, sender) {
            (Ok(Ok(true)), Ok(sender)) => {
                unfinished.disarm();
                Ok(Self {
                    sender,
                    shared: Arc::new(Shared {
                        address: address.clone(),
                        scheme,
                        authority,
                        closed,
                        spent,
                        takes_batches: OnceCell::new(),
                        echoes_hosts: OnceCell::new(),
                        max_streams,
                    }),
                })
            }
            (Ok(Err(cause)), _) => Err(cause),
            (Ok(Ok(false)), _) => Err(io::ErrorKind::InvalidData.into()),
            _ => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }

    pub(crate) fn address(&self) -> &Address {
        &self.shared.address
    }

    pub(super) fn takes_batches(&self) -> &OnceCell<bool> {
        &self.shared.takes_batches
    }

    /// Whether the proxy's routes name whatever hosts it is asked with, once that has been probed.
    pub(crate) fn echoes_hosts(&self) -> &OnceCell<bool> {
        &self.shared.echoes_hosts
    }

    /// How many RPCs the peer allows at once. Any more wait for one to end.
    pub(crate) fn max_streams(&self) -> usize {
        self.shared.max_streams.load(Ordering::Relaxed)
    }

    /// Resolves when the connection takes no new RPCs, for whatever reason.
    pub(crate) async fn spent(&self) {
        self.shared.spent.cancelled().await;
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.shared.spent.is_cancelled()
    }

    /// For when a failed RPC shows that first.
    pub(super) fn mark_spent(&self) {
        self.shared.spent.cancel();
    }

    /// Resolves once the socket is gone. It does not keep the connection open.
    pub(crate) fn closed(&self) -> impl Future<Output = ()> + use<> {
        self.shared.closed.clone().cancelled_owned()
    }

    /// Dropping the guard cuts the connection off, and fails the RPCs on it.
    pub(crate) fn cut_off_on_drop(&self) -> DropGuard {
        self.shared.closed.clone().drop_guard()
    }
}

/// A reply without status details: tonic panics on any that are not base64.
pub(crate) type Reply = http::Response<MapFrame<Incoming, fn(Frame<Bytes>) -> Frame<Bytes>>>;

fn without_details(mut reply: http::Response<Incoming>) -> Reply {
    let from_trailers: fn(Frame<Bytes>) -> Frame<Bytes> = |mut frame| {
        frame.trailers_mut().map(|trailers| trailers.remove(Status::GRPC_STATUS_DETAILS));
        frame
    };
    reply.headers_mut().remove(Status::GRPC_STATUS_DETAILS);
    reply.map(|body| body.map_frame(from_trailers))
}

impl tower_service::Service<http::Request<Body>> for Connection {
    type Response = Reply;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Self::Response>>;

    /// Always ready: an RPC on a closed connection fails by itself.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        let mut parts = request.uri().clone().into_parts();
        parts.scheme = Some(self.shared.scheme.clone());
        parts.authority = Some(self.shared.authority.clone());
        if let Ok(uri) = Uri::from_parts(parts) {
            *request.uri_mut() = uri;
        }
        self.sender.send_request(request).map(|reply| reply.map(without_details)).boxed()
    }
}
