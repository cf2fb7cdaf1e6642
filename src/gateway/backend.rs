//! Whatever answers one client connection's calls.

use std::sync::Arc;

use super::grpc::{Request, Response};
use super::{Shared, standalone};

pub(super) enum Backend {
    Standalone(Arc<Shared>),
}

impl Backend {
    pub(super) async fn call(&self, request: Request) -> Response {
        let result = match self {
            Self::Standalone(shared) => standalone::call(shared, request).await,
        };
        result.unwrap_or_else(tonic::Status::into_http)
    }
}
