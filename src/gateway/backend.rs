//! Whatever answers one client connection's calls.

use std::net::SocketAddr;
use std::sync::Arc;

use super::grpc::{Request, Response};
use super::method::Method;
use super::relay::Relay;
use super::{Shared, standalone};

pub(super) enum Backend {
    Standalone(Arc<Shared>),
    Inline(Box<Relay>),
}

impl Backend {
    pub(super) fn new(shared: &Arc<Shared>, peer: SocketAddr) -> Self {
        match &shared.upstream {
            Some(upstream) => Self::Inline(Box::new(Relay::new(upstream.clone(), peer))),
            None => Self::Standalone(shared.clone()),
        }
    }

    pub(super) async fn call(&self, method: Method, request: Request) -> Response {
        let result = match self {
            Self::Standalone(shared) => Box::pin(standalone::call(shared, method, request)).await,
            Self::Inline(relay) => relay.call(method, request).await,
        };
        result.unwrap_or_else(tonic::Status::into_http)
    }

    /// Returns once the client should make a new connection.
    pub(super) async fn spent(&self) {
        match self {
            Self::Standalone(_) => std::future::pending().await,
            Self::Inline(relay) => relay.spent().await,
        }
    }
}
