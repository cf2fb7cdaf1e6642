//! The server's end of one HTTP/2 connection. Its calls run in the connection's own task, so
//! none is handed to another thread.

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
use super::listener::Socket;
use super::pipe::{self, Pipe};
use super::wakes::poll_until_quiet;

pub(super) const MAX_CALLS_PER_CONNECTION: u32 = 2048;
/// Pings find a peer that vanished without closing its socket.
pub(super) const PING_INTERVAL: Duration = Duration::from_secs(60);
const PING_TIMEOUT: Duration = Duration::from_secs(60);
/// After GOAWAY, a connection is closed once it has had no call for this long.
const GOODBYE_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_HEADER_BYTES: u32 = 16 << 10;
const WINDOW_BYTES: u32 = 1 << 20;

/// What a connection's calls are given to.
pub(super) trait Host: Sync {
    fn answer(&self, request: Request) -> impl Future<Output = Response> + Send;

    /// Returns once the client should make a new connection.
    fn spent(&self) -> impl Future<Output = ()> + Send;
}

pub(super) struct Server<'a, H> {
    connection: Connection<Box<dyn Socket>, Bytes>,
    host: &'a H,
    /// The calls, and the timers beside them. Each is polled only when it is woken.
    work: FuturesUnordered<BoxFuture<'a, Event>>,
    open_calls: usize,
    /// Whether a call has been open since the last `Event::Tick`.
    used: bool,
    /// The connection is closed after a whole one of these with no call open.
    patience: Duration,
    leaving: bool,
}

enum Event {
    CallEnded,
    /// One `patience` has passed, with the value that `leaving` had at its start.
    Tick {
        leaving: bool,
    },
    Spent,
    Vanished,
}

impl<'a, H: Host> Server<'a, H> {
    /// `None` if the peer does not begin HTTP/2 within `idle_timeout`.
    pub(super) async fn handshake(
        socket: Box<dyn Socket>,
        host: &'a H,
        idle_timeout: Duration,
    ) -> Option<Box<Self>> {
        let handshake = Builder::new()
            .initial_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_send_buffer_size(pipe::MAX_UNSENT_BYTES)
            .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
            // By default 20 calls that are cancelled at once count as a flood, which a client does
            // when it closes. These are never relayed, and cost no more than open calls.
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
            host.spent().await;
            Event::Spent
        }));
        let (open_calls, used, patience, leaving) = (0, false, idle_timeout, false);
        let mut server = Self { connection, host, work, open_calls, used, patience, leaving };
        server.start_tick();
        Some(Box::new(server))
    }

    /// Serves until the connection closes. Dropping the server ends the calls that are left.
    pub(super) async fn run(&mut self) {
        poll_until_quiet(|context| self.poll(context)).await;
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<()> {
        while let Poll::Ready(accepted) = self.connection.poll_accept(context) {
            let Some(Ok((request, respond))) = accepted else { return Poll::Ready(()) };
            let answer = Box::pin(self.host.answer(request.map(pipe::request_body)));
            self.work.push(Box::pin(reply(answer, respond)));
            (self.open_calls, self.used) = (self.open_calls + 1, true);
        }
        while let Poll::Ready(Some(event)) = self.work.poll_next_unpin(context) {
            match event {
                Event::CallEnded => self.open_calls -= 1,
                Event::Tick { leaving } if leaving != self.leaving => {}
                Event::Tick { .. } if self.used => self.start_tick(),
                // The end of a reply may still be waiting for the client to read.
                Event::Tick { leaving: true } if self.connection.has_streams() => self.start_tick(),
                // A frozen peer never confirms the shutdown.
                Event::Tick { leaving: true } | Event::Vanished => return Poll::Ready(()),
                Event::Tick { leaving: false } | Event::Spent => self.leave(context),
            }
        }
        Poll::Pending
    }

    /// Sends GOAWAY, and lets the open calls finish.
    fn leave(&mut self, context: &Context<'_>) {
        if !self.leaving {
            (self.leaving, self.patience) = (true, GOODBYE_TIMEOUT);
            self.start_tick();
            self.connection.graceful_shutdown();
            context.waker().wake_by_ref();
        }
    }

    fn start_tick(&mut self) {
        let (patience, leaving) = (self.patience, self.leaving);
        self.used = self.open_calls > 0;
        self.work.push(Box::pin(async move {
            sleep(patience).await;
            Event::Tick { leaving }
        }));
    }
}

/// Sends the answer, unless the client cancels the call first.
async fn reply(mut answer: BoxFuture<'_, Response>, mut respond: SendResponse<Bytes>) -> Event {
    let begun = poll_fn(move |context| {
        if respond.poll_reset(context).is_ready() {
            return Poll::Ready(None);
        }
        answer.as_mut().poll(context).map(|response| {
            let (head, body) = response.into_parts();
            let is_whole = body.is_end_stream();
            let stream = respond.send_response(http::Response::from_parts(head, ()), is_whole);
            stream.ok().filter(|_| !is_whole).map(|stream| Pipe::new(body, stream))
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
            return Event::Vanished;
        }
    }
}
