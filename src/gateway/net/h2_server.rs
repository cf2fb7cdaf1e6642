//! The server's end of one HTTP/2 connection. Its RPCs run in the connection's own task, so none is
//! handed to another thread.
//!
//! The connection is *serving* until it has been idle for a whole timeout or its handler retires
//! it. It then sends GOAWAY and is *closing*: it closes after a short period with no RPC and no
//! unread reply. Invariant: the gateway closes a connection that has an open RPC only when a ping
//! times out, or when the server is dropped.

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use h2::server::{Builder, Connection, SendResponse};
use h2::{Ping, PingPong};
use http_body::Body as _;
use tokio::time::{sleep, timeout};

use super::grpc::{Request, Response};
use super::inline_waker::poll_inline;
use super::listener::Socket;
use crate::transport::body_pump::{self, BodyPump};

pub(crate) const MAX_CALLS_PER_CONNECTION: u32 = 2048;
/// Pings find a peer that vanished without closing its socket.
pub(crate) const PING_INTERVAL: Duration = Duration::from_secs(60);
const PING_TIMEOUT: Duration = Duration::from_secs(60);
/// After GOAWAY, a connection is closed once it has had no RPC for this long.
const GOAWAY_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_HEADER_BYTES: u32 = 16 << 10;
const WINDOW_BYTES: u32 = 1 << 20;

/// Answers a connection's RPCs.
pub(crate) trait Handler: Sync {
    fn handle(&self, request: Request) -> impl Future<Output = Response> + Send;

    /// Returns once the client should make a new connection.
    fn retired(&self) -> impl Future<Output = ()> + Send;
}

pub(crate) struct Server<'a, H> {
    connection: Connection<Box<dyn Socket>, Bytes>,
    handler: &'a H,
    /// The RPCs, and the timers beside them. Each is polled only when it is woken.
    work: FuturesUnordered<BoxFuture<'a, Event>>,
    open_calls: usize,
    /// Whether an RPC has been open since the last `Event::Tick`.
    used: bool,
    /// The connection is closed after a whole one of these with no RPC open.
    idle_limit: Duration,
    is_closing: bool,
}

enum Event {
    CallEnded,
    /// One `idle_limit` has passed, with the value that `is_closing` had at its start.
    Tick {
        is_closing: bool,
    },
    Retired,
    PingTimedOut,
}

impl<'a, H: Handler> Server<'a, H> {
    /// `None` if the peer does not begin HTTP/2 within `idle_timeout`.
    pub(crate) async fn handshake(
        socket: Box<dyn Socket>,
        handler: &'a H,
        idle_timeout: Duration,
    ) -> Option<Box<Self>> {
        let handshake = Builder::new()
            .initial_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_send_buffer_size(body_pump::MAX_UNSENT_BYTES)
            .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
            // By default 20 RPCs that are cancelled at once count as a flood, which a client does
            // when it closes. These are never relayed, and cost no more than open RPCs.
            .max_pending_accept_reset_streams(MAX_CALLS_PER_CONNECTION as usize)
            .max_header_list_size(MAX_HEADER_BYTES)
            // Request ids and signatures never repeat, so a table of past headers saves little,
            // and its entries keep whole buffers alive on every connection.
            .header_table_size(0)
            .handshake(socket);
        let mut connection = timeout(idle_timeout, handshake).await.ok()?.ok()?;
        let work = FuturesUnordered::<BoxFuture<'a, Event>>::new();
        work.push(Box::pin(ping_until_silent(connection.ping_pong()?)));
        work.push(Box::pin(async {
            handler.retired().await;
            Event::Retired
        }));
        let (open_calls, used, idle_limit, is_closing) = (0, false, idle_timeout, false);
        let mut server =
            Self { connection, handler, work, open_calls, used, idle_limit, is_closing };
        server.start_tick();
        Some(Box::new(server))
    }

    /// Serves until the connection closes. Dropping the server ends the RPCs that are left.
    pub(crate) async fn run(&mut self) {
        poll_inline(|context| self.poll(context)).await;
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        while let Poll::Ready(accepted) = self.connection.poll_accept(context) {
            let Some(Ok((request, respond))) = accepted else { return Poll::Ready(()) };
            let response = Box::pin(self.handler.handle(request.map(body_pump::request_body)));
            self.work.push(Box::pin(reply(response, respond)));
            (self.open_calls, self.used) = (self.open_calls + 1, true);
        }
        while let Poll::Ready(Some(event)) = self.work.poll_next_unpin(context) {
            match event {
                Event::CallEnded => self.open_calls -= 1,
                Event::Tick { is_closing } if is_closing != self.is_closing => {}
                Event::Tick { .. } if self.used => self.start_tick(),
                // The end of a reply may still be waiting for the client to read.
                Event::Tick { is_closing: true } if self.connection.has_streams() => {
                    self.start_tick()
                }
                // A frozen peer never confirms the shutdown.
                Event::Tick { is_closing: true } | Event::PingTimedOut => return Poll::Ready(()),
                Event::Tick { is_closing: false } | Event::Retired => self.go_away(context),
            }
        }
        Poll::Pending
    }

    /// Sends GOAWAY, and lets the open RPCs finish.
    fn go_away(&mut self, context: &Context<'_>) {
        if !self.is_closing {
            (self.is_closing, self.idle_limit) = (true, GOAWAY_TIMEOUT);
            self.start_tick();
            self.connection.graceful_shutdown();
            context.waker().wake_by_ref();
        }
    }

    fn start_tick(&mut self) {
        let (idle_limit, is_closing) = (self.idle_limit, self.is_closing);
        self.used = self.open_calls > 0;
        self.work.push(Box::pin(async move {
            sleep(idle_limit).await;
            Event::Tick { is_closing }
        }));
    }
}

/// Sends the answer, unless the client cancels the RPC first.
async fn reply(mut response: BoxFuture<'_, Response>, mut respond: SendResponse<Bytes>) -> Event {
    let begun = poll_fn(move |context| {
        if respond.poll_reset(context).is_ready() {
            return Poll::Ready(None);
        }
        response.as_mut().poll(context).map(|response| {
            let (head, body) = response.into_parts();
            let is_whole = body.is_end_stream();
            let stream = respond.send_response(http::Response::from_parts(head, ()), is_whole);
            stream.ok().filter(|_| !is_whole).map(|stream| BodyPump::new(body, stream))
        })
    });
    let Some(pipe) = begun.await else { return Event::CallEnded };
    pipe.await;
    Event::CallEnded
}

async fn ping_until_silent(mut pings: PingPong) -> Event {
    loop {
        sleep(PING_INTERVAL).await;
        if !matches!(timeout(PING_TIMEOUT, pings.ping(Ping::opaque())).await, Ok(Ok(_))) {
            return Event::PingTimedOut;
        }
    }
}
