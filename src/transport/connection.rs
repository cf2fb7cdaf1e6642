//! One HTTP/2 connection. Unlike a gRPC channel it never reconnects by itself, because a proxy must
//! hear Settings before anything else on a new connection.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt};
use h2::SendStream;
use h2::client::{Builder, ResponseFuture, SendRequest};
use http::uri::{Authority, PathAndQuery, Scheme, Uri};
use http::{HeaderMap, Method};
use http_body_util::BodyExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Mutex, OnceCell};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::Status;
use tonic::body::Body;

use super::body_pump::{self, BodyPump};
use super::socket::Driver;
use crate::endpoint::Address;
use crate::runtime::lock;

/// How many bytes of replies the peer may send before they are read.
const STREAM_WINDOW: u32 = 2 << 20;
const CONNECTION_WINDOW: u32 = 5 << 20;

/// Clones share the connection, which closes once they and their RPCs are gone.
#[derive(Clone)]
pub(crate) struct Connection {
    shared: Arc<Shared>,
}

struct Shared {
    /// RPCs wait here, in order, while the peer allows no more streams.
    sender: Mutex<SendRequest<Bytes>>,
    /// Tells whether the peer has sent GOAWAY.
    probe: std::sync::Mutex<SendRequest<Bytes>>,
    address: Address,
    scheme: Scheme,
    authority: Authority,
    closed: CancellationToken,
    /// Comes with `closed`, or before it if the peer has sent GOAWAY.
    spent: CancellationToken,
    takes_batches: OnceCell<bool>,
    echoes_hosts: OnceCell<bool>,
    max_streams: AtomicUsize,
}

/// Why a stream could not be opened. The peer has seen nothing of it.
#[derive(Debug, thiserror::Error)]
#[error("the connection takes no more calls")]
pub(super) struct NotOpened;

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
        let (closed, mut builder) = (CancellationToken::new(), Builder::new());
        builder
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        let (sender, mut driver) = Driver::handshake(&mut builder, stream, &closed).await?;
        let shared = Arc::new(Shared {
            max_streams: sender.current_max_send_streams().into(),
            probe: sender.clone().into(),
            sender: sender.into(),
            address: address.clone(),
            scheme,
            authority,
            spent: closed.child_token(),
            closed,
            takes_batches: OnceCell::new(),
            echoes_hosts: OnceCell::new(),
        });
        let watched = Arc::downgrade(&shared);
        tokio::spawn(poll_fn(move |context| {
            let polled = driver.poll_unpin(context);
            if let Some(shared) = watched.upgrade() {
                let mut probe = lock(&shared.probe);
                shared.max_streams.store(probe.current_max_send_streams(), Ordering::Relaxed);
                if let Poll::Ready(Err(_)) = probe.poll_ready(context) {
                    shared.spent.cancel();
                }
            }
            polled
        }));
        Ok(Self { shared })
    }

    /// Starts an RPC, once the peer allows one more.
    pub(super) async fn open(
        &self,
        path: PathAndQuery,
        headers: HeaderMap,
    ) -> Result<(ResponseFuture, SendStream<Bytes>), Status> {
        let Shared { sender, scheme, authority, .. } = &*self.shared;
        let not_opened = |_| Status::from_error(NotOpened.into());
        let mut sender = sender.lock().await;
        poll_fn(|context| sender.poll_ready(context)).await.map_err(not_opened)?;
        let stream = {
            let uri = Uri::builder().scheme(scheme.clone()).authority(authority.clone());
            let mut request = http::Request::new(());
            *request.uri_mut() = uri.path_and_query(path).build().unwrap_or_default();
            (*request.method_mut(), *request.headers_mut()) = (Method::POST, headers);
            sender.send_request(request, false).map_err(not_opened)?
        };
        // At the peer's limit h2 queues the stream. Its body must not wait in there, from where a
        // timeout could not withdraw it.
        poll_fn(|context| sender.poll_ready(context)).await.map_err(not_opened)?;
        Ok(stream)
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

/// For tonic's generated clients, with which the gateway calls etcd and its replicas.
impl tower_service::Service<http::Request<Body>> for Connection {
    type Response = http::Response<Body>;
    type Error = Status;
    type Future = BoxFuture<'static, tonic::Result<Self::Response>>;

    /// Always ready: an RPC on a closed connection fails by itself.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<tonic::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let (connection, (head, body)) = (self.clone(), request.into_parts());
        Box::pin(async move {
            let path = head.uri.into_parts().path_and_query;
            let path = path.ok_or_else(|| Status::internal("an RPC needs a path"))?;
            let (reply, stream) = connection.open(path, head.headers).await?;
            let upload = Some(BodyPump::new(body, stream));
            let mut reply = body_pump::exchange(reply, upload, ()).await?;
            // tonic panics on status details that are not base64.
            reply.headers_mut().remove(Status::GRPC_STATUS_DETAILS);
            Ok(reply.map(|body| {
                Body::new(body.map_frame(|mut frame| {
                    frame.trailers_mut().map(|it| it.remove(Status::GRPC_STATUS_DETAILS));
                    frame
                }))
            }))
        })
    }
}
