//! `rmqctl`'s connection to an admin port.

use std::task::{Context, Poll};
use std::time::Duration;

use http::HeaderValue;
use http::header::AUTHORIZATION;
use tower_service::Service;

use super::grpc::Request;
use super::remote::{FlagDialer, Remote};
use super::token::Token;
use crate::error::{Error, ErrorKind, Result};
use crate::transport::Connection;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A channel for `AdminServiceClient` that presents the admin token.
#[derive(Clone)]
pub struct AdminConnection {
    connection: Connection,
    authorization: Option<HeaderValue>,
}

impl AdminConnection {
    /// Connects to the one address in `remote`.
    pub async fn open(remote: &Remote, token: Option<&Token>) -> Result<Self> {
        let [address] = remote.endpoints.addresses() else {
            let why = "give each gateway an --admin of its own";
            return Err(Error::new(ErrorKind::InvalidArgument, why));
        };
        let dialled = FlagDialer::new(remote, "--admin")?.dial(address, CONNECT_TIMEOUT).await;
        let connection = dialled.map_err(|error| match error.kind() {
            ErrorKind::Tls => error,
            // The transport's hint, which follows the cause, is about RocketMQ's ports.
            kind => Error::new(kind, error.message().split(';').next().unwrap_or_default()).hint(
                "check --admin, and that the gateway is running (8092 is its default admin port)",
            ),
        })?;
        Ok(Self { connection, authorization: token.and_then(Token::bearer) })
    }
}

impl Service<Request> for AdminConnection {
    type Response = http::Response<hyper::body::Incoming>;
    type Error = hyper::Error;
    type Future = futures_util::future::BoxFuture<'static, hyper::Result<Self::Response>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.connection.poll_ready(context)
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        request
            .headers_mut()
            .extend(self.authorization.clone().map(|value| (AUTHORIZATION, value)));
        Service::call(&mut self.connection, request)
    }
}
