//! One client's HTTP/2 connection, and where each of its calls goes.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::sync::Semaphore;
use tonic::body::Body;

use super::backend::Backend;
use super::call::Call;
use super::grpc::Response;
use super::listener::Socket;
use super::method::Method;
use super::{Shared, control, telemetry};

const MAX_CALLS_PER_CONNECTION: u32 = 4096;
/// Telemetry streams that are read before they are accepted. More wait their turn, unread.
const MAX_UNACCEPTED_STREAMS: usize = 16;
const MAX_HEADER_BYTES: u32 = 16 << 10;
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(2);
/// Pings find a peer that vanished without closing its socket.
pub(super) const PING_AFTER_SILENCE: Duration = Duration::from_secs(60);

/// Each open call holds a reference.
struct Connection {
    shared: Arc<Shared>,
    backend: Backend,
    peer: SocketAddr,
    used: AtomicBool,
    unaccepted: Arc<Semaphore>,
}

pub(super) async fn serve(shared: Arc<Shared>, socket: Box<dyn Socket>, peer: SocketAddr) {
    let backend = Backend::new(&shared, peer);
    let connection = Arc::new(Connection {
        shared: shared.clone(),
        backend,
        peer,
        used: false.into(),
        unaccepted: Arc::new(Semaphore::new(MAX_UNACCEPTED_STREAMS)),
    });
    let draining = shared.draining.child_token();
    let service = service_fn(|request| connection.clone().answer(request));
    let mut serving = pin!(
        http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_AFTER_SILENCE)
            .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
            .max_header_list_size(MAX_HEADER_BYTES)
            // Request ids and signatures never repeat, so a table of past headers saves little,
            // and its entries keep whole buffers alive on every connection.
            .header_table_size(0)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(socket), service)
    );
    tokio::select! {
        _ = &mut serving => return,
        () = draining.cancelled() => {}
        () = connection.backend.spent() => {}
        () = connection.unused_for(shared.idle_timeout) => {}
    }
    serving.as_mut().graceful_shutdown();
    tokio::select! {
        _ = serving => {}
        // A frozen peer never confirms the shutdown.
        () = connection.unused_for(GOODBYE_TIMEOUT) => {}
    }
}

impl Connection {
    async fn answer(
        self: Arc<Self>,
        request: http::Request<Incoming>,
    ) -> Result<Response, Infallible> {
        self.used.store(true, Relaxed);
        let request = request.map(Body::new);
        if request.uri().path() == control::PATH {
            return Ok(control::serve(&self.shared, self.peer, request));
        }
        let method = Method::of(request.uri().path());
        let call = Call::begin(self.shared.clone(), method, request.headers());
        let response = match method.name() {
            "Telemetry" => {
                let turn = self.unaccepted.clone().acquire_owned().await.ok();
                Box::pin(telemetry::relay(
                    self.shared.clone(),
                    &self.backend,
                    self.peer,
                    request,
                    turn,
                ))
                .await
            }
            _ => Box::pin(self.backend.call(request)).await,
        };
        Ok(call.follow(response, self))
    }

    /// Returns after a whole `period` in which no call was open.
    async fn unused_for(self: &Arc<Self>, period: Duration) {
        loop {
            self.used.store(Arc::strong_count(self) > 1, Relaxed);
            tokio::time::sleep(period).await;
            if !self.used.load(Relaxed) {
                return;
            }
        }
    }
}
