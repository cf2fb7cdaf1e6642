//! One HTTP/2 connection to the upstream.
//!
//! It is *open*, then *retired* once the upstream sends GOAWAY, when open RPCs may still finish,
//! and then *closed*: by the peer, by a ping that times out, or by being dropped. Invariant: it
//! never goes back, so it never reconnects, and a closed connection is also retired.

use std::io;
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use h2::client::{Builder, SendRequest};
use h2::{Ping, PingPong};
use http::uri::{Authority, Scheme, Uri};
use http_body::Body as _;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::Status;

use crate::endpoint::Address;
use crate::gateway::net::{Request, Response, grpc, poll_inline};
use crate::runtime::lock;
use crate::transport::body_pump::{self, BodyPump};
use crate::transport::{Driver, Handshake};

/// Clients send a heartbeat every ten seconds, so a connection that is silent for longer may be
/// dead.
pub(crate) const MAX_SILENCE: Duration = Duration::from_secs(15);
const PING_TIMEOUT: Duration = Duration::from_secs(5);
/// The stock proxy hangs up on pings that are under five minutes apart with no reply between them.
const PING_SPACING: Duration = Duration::from_secs(6 * 60);

/// How many bytes of replies the upstream may send before they are read.
pub(crate) struct Windows {
    pub(crate) call: u32,
    pub(crate) connection: u32,
}

/// Dropping it closes the connection.
pub(crate) struct UpstreamConnection {
    sender: SendRequest<Bytes>,
    scheme: Scheme,
    authority: Authority,
    liveness: Mutex<Liveness>,
    pings: Option<Arc<tokio::sync::Mutex<PingPong>>>,
    closed: CancellationToken,
    /// No RPC can start: the connection has closed, or the upstream has sent GOAWAY.
    pub(crate) retired: CancellationToken,
    _closes: DropGuard,
}

struct Liveness {
    /// When the upstream last began a reply.
    last: Instant,
    /// When to ping, if an RPC has begun since then.
    ping_at: Option<Instant>,
}

impl Liveness {
    fn last_at(last: Instant) -> Self {
        Self { last, ping_at: None }
    }

    /// Notes that an RPC begins, and tells whether a ping goes with it.
    fn is_ping_due(&mut self, now: Instant) -> bool {
        let is_due = now >= *self.ping_at.get_or_insert(now + MAX_SILENCE);
        if is_due {
            self.ping_at = Some(now + PING_SPACING);
        }
        is_due
    }
}

impl Handshake for Windows {
    type Connection = UpstreamConnection;

    async fn run<T>(
        &self,
        stream: T,
        scheme: Scheme,
        address: &Address,
    ) -> io::Result<UpstreamConnection>
    where
        T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let authority = address.to_string().parse().map_err(io::Error::other)?;
        let (closed, mut builder) = (CancellationToken::new(), Builder::new());
        builder
            .initial_window_size(self.call)
            .initial_connection_window_size(self.connection)
            .max_send_buffer_size(body_pump::MAX_UNSENT_BYTES);
        let (sender, mut driver) = Driver::handshake(&mut builder, stream, &closed).await?;
        let pings = driver.connection.ping_pong().map(|pings| Arc::new(pings.into()));
        let retired = closed.child_token();
        let (mut probe, going) = (sender.clone(), retired.clone());
        tokio::spawn(poll_inline(move |context| {
            let outcome = driver.poll_unpin(context);
            if let Poll::Ready(Err(_)) = probe.poll_ready(context) {
                going.cancel();
            }
            outcome
        }));
        let liveness = Mutex::new(Liveness::last_at(Instant::now()));
        let _closes = closed.clone().drop_guard();
        Ok(UpstreamConnection {
            sender,
            scheme,
            authority,
            liveness,
            pings,
            closed,
            retired,
            _closes,
        })
    }
}

impl UpstreamConnection {
    /// How many RPCs the upstream allows at once.
    pub(crate) fn max_calls(&self) -> usize {
        self.sender.current_max_send_streams()
    }

    /// The time since the upstream last began a reply.
    pub(crate) fn silence(&self) -> Duration {
        lock(&self.liveness).last.elapsed()
    }

    /// The gateway answers its clients' pings itself, so it must notice a dead upstream for them.
    fn ping_if_calls_go_unanswered(&self) {
        if !lock(&self.liveness).is_ping_due(Instant::now()) {
            return;
        }
        let (Some(pings), closed) = (self.pings.clone(), self.closed.clone()) else { return };
        tokio::spawn(async move {
            if timeout(PING_TIMEOUT, pings.lock().await.ping(Ping::opaque())).await.is_err() {
                closed.cancel();
            }
        });
    }

    /// `guard` is kept until the reply has been read or dropped.
    pub(crate) async fn call(
        &self,
        request: Request,
        guard: impl Send + Unpin + 'static,
    ) -> tonic::Result<Response> {
        self.ping_if_calls_go_unanswered();
        let lost = |cause| grpc::upstream_lost(&cause);
        let (mut head, body) = request.into_parts();
        let mut uri = head.uri.into_parts();
        (uri.scheme, uri.authority) = (Some(self.scheme.clone()), Some(self.authority.clone()));
        head.uri =
            Uri::from_parts(uri).map_err(|_| Status::unimplemented("a call needs a path"))?;
        let (head, is_whole) = (http::Request::from_parts(head, ()), body.is_end_stream());
        let opened = self.sender.clone().send_request(head, is_whole);
        let (reply, stream) = opened.map_err(body_pump::broken).map_err(lost)?;
        let upload = (!is_whole).then(|| BodyPump::new(body, stream));
        let response = body_pump::exchange(reply, upload, guard).await.map_err(lost)?;
        *lock(&self.liveness) = Liveness::last_at(Instant::now());
        Ok(response)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pings_without_a_reply_between_them_are_further_apart_than_the_proxy_demands() {
        let start = Instant::now();
        let mut liveness = Liveness::last_at(start);
        let pings = (0..800).filter(|&s| liveness.is_ping_due(start + Duration::from_secs(s)));
        assert_eq!(Vec::from_iter(pings), [15, 375, 735]);
    }
}
