//! Whatever answers one client connection's calls: the upstream, or the gateway itself.

use std::net::SocketAddr;
use std::sync::Arc;

use super::grpc::{Request, Response};
use super::method::Method;
use super::relay::Relay;
use super::{Shared, standalone};

pub(super) struct Backend {
    shared: Arc<Shared>,
    relay: Option<Box<Relay>>,
}

impl Backend {
    pub(super) fn new(shared: &Arc<Shared>, peer: SocketAddr) -> Self {
        let relay = shared.upstream.clone().map(|upstream| Box::new(Relay::new(upstream, peer)));
        Self { shared: shared.clone(), relay }
    }

    pub(super) async fn call(&self, method: Method, request: Request) -> Response {
        let Self { shared, relay } = self;
        let result = match relay.as_ref().filter(|_| shared.relays(request.headers())) {
            Some(relay) => relay.call(method, request, &shared.registry).await,
            None => Box::pin(standalone::call(shared, method, request)).await,
        };
        result.unwrap_or_else(tonic::Status::into_http)
    }

    /// Returns once the client should make a new connection.
    pub(super) async fn spent(&self) {
        match &self.relay {
            Some(relay) => relay.spent().await,
            None => std::future::pending().await,
        }
    }
}
