//! A connection to an admin port, from `rmqctl` or from another replica.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use http::HeaderValue;
use http::header::AUTHORIZATION;
use tower_service::Service;

use crate::error::{Error, ErrorKind, Result};
use crate::gateway::net::{ADMIN_FLAGS, REPLICA_FLAGS, Reloaded, Remote, Request, Token};
use crate::gateway::options::Etcd;
use crate::transport::{Connection, OptionNames, Reply};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Marks an RPC from another replica, which must not be repeated on the others.
pub(crate) const THIS_REPLICA_HEADER: &str = "x-rmq-this-replica";

/// The admin token, and the TLS options for connecting to other replicas.
#[derive(Clone)]
pub(crate) struct Access {
    pub(crate) token: Option<Reloaded<Token>>,
    pub(crate) allow_plaintext: bool,
    pub(crate) etcd: Option<Arc<Etcd>>,
}

/// A channel for `AdminServiceClient` that presents the admin token.
#[derive(Clone)]
pub struct AdminConnection {
    connection: Connection,
    authorization: Option<HeaderValue>,
    is_from_replica: bool,
}

impl AdminConnection {
    /// Connects to the one address in `remote`.
    pub async fn open(
        remote: &Remote,
        token: Option<&Token>,
        allow_plaintext: bool,
    ) -> Result<Self> {
        Self::connect_as(remote, token, allow_plaintext, &ADMIN_FLAGS).await
    }

    pub(crate) async fn to_replica(remote: &Remote, access: &Access) -> Result<Self> {
        let token = access.token.as_ref().map(|token| token.load_full());
        let connection =
            Self::connect_as(remote, token.as_deref(), access.allow_plaintext, &REPLICA_FLAGS);
        Ok(Self { is_from_replica: true, ..connection.await? })
    }

    async fn connect_as(
        remote: &Remote,
        token: Option<&Token>,
        allow_plaintext: bool,
        flags: &'static OptionNames,
    ) -> Result<Self> {
        if token.is_some() && remote.is_exposed_plaintext() && !allow_plaintext {
            let why = format!(
                "the admin token would cross the network to {remote} in the clear: use https://, \
                 or pass --allow-plaintext if the network is encrypted"
            );
            return Err(Error::new(ErrorKind::Config, why));
        }
        let [address] = remote.endpoints.addresses() else {
            let why = "give each gateway an --admin of its own";
            return Err(Error::new(ErrorKind::InvalidArgument, why));
        };
        let connection = remote.connector(None, flags)?.connect(address, CONNECT_TIMEOUT).await?;
        let authorization = token.and_then(|token| token.header("Bearer "));
        Ok(Self { connection, authorization, is_from_replica: false })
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
        let headers = request.headers_mut();
        headers.extend(self.authorization.clone().map(|value| (AUTHORIZATION, value)));
        if self.is_from_replica {
            headers.insert(THIS_REPLICA_HEADER, HeaderValue::from_static("1"));
        }
        Service::call(&mut self.connection, request)
    }
}
