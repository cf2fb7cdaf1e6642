//! A connection to an admin port, from `rmqctl` or from another replica.

use std::task::{Context, Poll};
use std::time::Duration;

use http::HeaderValue;
use http::header::AUTHORIZATION;
use tower_service::Service;

use super::grpc::Request;
use super::remote::{ADMIN_FLAGS, REPLICA_FLAGS, Remote};
use super::token::Token;
use crate::error::{Error, ErrorKind, Result};
use crate::transport::{Connection, Names, Reply};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Keeps a gateway from asking the other replicas.
pub(super) const THIS_REPLICA_HEADER: &str = "x-rmq-this-replica";

/// A channel for `AdminServiceClient` that presents the admin token.
#[derive(Clone)]
pub struct AdminConnection {
    connection: Connection,
    authorization: Option<HeaderValue>,
    is_from_replica: bool,
}

impl AdminConnection {
    /// Connects to the one address in `remote`.
    pub async fn open(remote: &Remote, token: Option<&Token>) -> Result<Self> {
        Self::dial(remote, token, &ADMIN_FLAGS).await
    }

    pub(super) async fn to_replica(remote: &Remote, token: Option<&Token>) -> Result<Self> {
        Ok(Self { is_from_replica: true, ..Self::dial(remote, token, &REPLICA_FLAGS).await? })
    }

    async fn dial(remote: &Remote, token: Option<&Token>, flags: &'static Names) -> Result<Self> {
        let [address] = remote.endpoints.addresses() else {
            let why = "give each gateway an --admin of its own";
            return Err(Error::new(ErrorKind::InvalidArgument, why));
        };
        let connection = remote.dialer(None, flags)?.dial(address, CONNECT_TIMEOUT).await?;
        Ok(Self {
            connection,
            authorization: token.and_then(Token::bearer),
            is_from_replica: false,
        })
    }
}

impl Service<Request> for AdminConnection {
    type Response = Reply;
    type Error = hyper::Error;
    type Future = futures_util::future::BoxFuture<'static, hyper::Result<Self::Response>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.connection.poll_ready(context)
    }

    fn call(&mut self, mut request: Request) -> Self::Future {
        request
            .headers_mut()
            .extend(self.authorization.clone().map(|value| (AUTHORIZATION, value)));
        if self.is_from_replica {
            request.headers_mut().insert(THIS_REPLICA_HEADER, HeaderValue::from_static("1"));
        }
        Service::call(&mut self.connection, request)
    }
}
