//! Where each call on one client's connection goes.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::Semaphore;

use super::backend::Backend;
use super::call::Call;
use super::grpc::{Request, Response};
use super::listener::Socket;
use super::method::Method;
use super::server::{Host, Server};
use super::{Shared, control, drain, telemetry};

/// Telemetry streams that are read before they are accepted. More wait their turn, unread.
const MAX_UNACCEPTED_STREAMS: usize = 16;

struct Connection {
    shared: Arc<Shared>,
    backend: Backend,
    peer: SocketAddr,
    unaccepted: Arc<Semaphore>,
}

pub(super) async fn serve(shared: Arc<Shared>, socket: Box<dyn Socket>, peer: SocketAddr) {
    let backend = Backend::new(&shared, peer);
    let unaccepted = Arc::new(Semaphore::new(MAX_UNACCEPTED_STREAMS));
    let connection = Connection { shared, backend, peer, unaccepted };
    let Shared { draining, idle_timeout, .. } = &*connection.shared;
    let handshake = Box::pin(draining.run_until_cancelled(Server::handshake(
        socket,
        &connection,
        *idle_timeout,
    )));
    if let Some(Some(mut server)) = handshake.await {
        server.run().await;
    }
}

impl Host for Connection {
    async fn answer(&self, request: Request) -> Response {
        let Self { shared, backend, peer, unaccepted } = self;
        if request.uri().path() == control::PATH {
            return control::serve(shared, request);
        }
        let method = Method::of(request.uri().path());
        let call = Call::begin(shared.clone(), method, request.headers(), *peer);
        let response = match method.name() {
            "Telemetry" => {
                let turn = unaccepted.clone().acquire_owned().await.ok();
                Box::pin(telemetry::relay(shared.clone(), backend, *peer, request, turn)).await
            }
            "ReceiveMessage" => {
                let poll = Box::pin(backend.call(method, request));
                Box::pin(drain::poll_until(&shared.draining, poll)).await
            }
            _ => Box::pin(backend.call(method, request)).await,
        };
        call.follow(response)
    }

    async fn spent(&self) {
        self.shared.draining.run_until_cancelled(self.backend.spent()).await;
    }
}
