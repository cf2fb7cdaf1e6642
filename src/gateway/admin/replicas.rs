//! Connects to admin ports, for `rmqctl` and between replicas. [`Replicas`] repeats an admin RPC on
//! the other replicas, and notes those that do not answer.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use http::HeaderValue;
use http::header::AUTHORIZATION;
use tonic::Code::{DeadlineExceeded, FailedPrecondition, NotFound, ResourceExhausted};
use tonic::metadata::MetadataMap;
use tonic::{Response, Result, Status};
use tower_service::Service;

use crate::error::{Error, ErrorKind, printable};
use crate::gateway::net::{ADMIN_FLAGS, REPLICA_FLAGS, Reloaded, Remote, Token, grpc};
use crate::gateway::options::Etcd;
use crate::gateway::overrides::Store;
use crate::transport::{Connection, OptionNames};
use crate::wire::v1::MissingReplica;
use crate::wire::v1::admin_service_client::AdminServiceClient;

/// A replica's timeout, on top of the time that its clients may take.
const REPLICA_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest that a replica waits for one client.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: usize = 64 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Marks an RPC from another replica, which must not be repeated on the others.
const THIS_REPLICA_HEADER: &str = "x-rmq-this-replica";

pub(crate) type ReplicaClient = AdminServiceClient<AdminConnection>;

/// The other replicas that one admin RPC involves. One that fails is not asked again in that RPC.
pub(crate) struct Replicas {
    access: Access,
    addresses: Vec<String>,
    pub(crate) missing: Vec<MissingReplica>,
}

impl Replicas {
    pub(crate) fn of(store: &Store, access: &Access, call: &MetadataMap) -> Self {
        let mut replicas = Self { access: access.clone(), addresses: vec![], missing: vec![] };
        if !call.contains_key(THIS_REPLICA_HEADER) {
            let (addresses, disputed) = store.other_replicas().unwrap_or_else(|error| {
                replicas.mark_missing("", &format!("the other replicas are unknown: {error}"));
                Default::default()
            });
            let reason = "several replicas claim this address; give each its own --admin-advertise";
            disputed.iter().for_each(|address| replicas.mark_missing(address, reason));
            replicas.addresses = addresses;
        }
        replicas
    }

    pub(crate) fn mark_missing(&mut self, address: &str, reason: &str) {
        self.addresses.retain(|other| other != address);
        self.missing.push(MissingReplica { address: address.into(), reason: printable(reason) });
    }

    /// This replica's answer, then those of the others that gave one.
    pub(crate) async fn gather<T, F: Future<Output = Result<Response<T>>>>(
        &mut self,
        own: T,
        ask: impl Fn(ReplicaClient) -> F,
    ) -> Result<Vec<T>> {
        self.gather_within(Duration::ZERO, std::future::ready(Ok(own)), ask).await
    }

    /// [`Self::gather`] for an RPC that gives the clients `wait` to answer.
    pub(crate) async fn gather_within<T, F: Future<Output = Result<Response<T>>>>(
        &mut self,
        wait: Duration,
        own: impl Future<Output = Result<T>>,
        ask: impl Fn(ReplicaClient) -> F,
    ) -> Result<Vec<T>> {
        let addresses = self.addresses.clone();
        let others = join_all(addresses.iter().map(|at| self.access.ask(at, wait, &ask)));
        let (own, others) = tokio::join!(own, others);
        let mut answers = vec![own?];
        for (address, answer) in addresses.iter().zip(others) {
            match answer {
                Ok(answer) => answers.push(answer),
                Err(error) => self.mark_missing(address, error.message()),
            }
        }
        Ok(answers)
    }

    /// The answer of the replica that has a client. NOT_FOUND only if all have said so.
    pub(crate) async fn find<T, F: Future<Output = Result<Response<T>>>>(
        mut self,
        own: Result<T>,
        ask: impl Fn(ReplicaClient) -> F,
    ) -> Result<Response<T>> {
        let not_here = match own {
            Err(status) if status.code() == NotFound => status,
            own => return own.map(Response::new),
        };
        let (access, addresses) = (self.access.clone(), self.addresses.clone());
        let mut answers = FuturesUnordered::new();
        for address in &addresses {
            let answer = access.ask(address, CLIENT_TIMEOUT, &ask);
            answers.push(async move { (address, answer.await) });
        }
        while let Some((address, answer)) = answers.next().await {
            match answer.as_ref().map_err(|error| (error.code(), error.message())) {
                Err((NotFound, _)) => {}
                // These come from the replica that has the client.
                Ok(_) | Err((DeadlineExceeded | FailedPrecondition | ResourceExhausted, _)) => {
                    return answer.map(Response::new);
                }
                Err((_, reason)) => self.mark_missing(address, reason),
            }
        }
        let partly = |error: Status| format!("{}, but {}", not_here.message(), error.message());
        self.require_all().map_err(|error| Status::unavailable(partly(error)))?;
        Err(not_here)
    }

    pub(crate) fn require_all(&self) -> Result<()> {
        self.missing.first().map_or(Ok(()), |first| Err(Status::unavailable(absence(first))))
    }
}

impl Access {
    async fn ask<T, F: Future<Output = Result<Response<T>>>>(
        &self,
        address: &str,
        wait: Duration,
        ask: &impl Fn(ReplicaClient) -> F,
    ) -> Result<T> {
        let call = async {
            let unreachable = |error: crate::Error| Status::unavailable(error.message());
            let mut remote = address.parse::<Remote>().map_err(unreachable)?;
            if let Some(etcd) = &self.etcd {
                remote.ca_file.clone_from(&etcd.replica_ca_file);
                remote.server_name.clone_from(&etcd.replica_server_name);
            }
            let connection = AdminConnection::to_replica(&remote, self).await;
            let replica = connection.map_err(unreachable)?.into_client();
            ask(replica).await.map(Response::into_inner)
        };
        let limit = wait + REPLICA_TIMEOUT;
        let late = |_| Err(Status::unavailable(format!("it was silent for {limit:?}")));
        tokio::time::timeout(limit, call).await.unwrap_or_else(late)
    }
}

/// One line on a replica that gave no answer.
pub fn absence(replica: &MissingReplica) -> String {
    match replica.address.as_str() {
        "" => replica.reason.clone(),
        address => format!("no answer from {address}: {}", replica.reason),
    }
}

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
    ) -> crate::Result<Self> {
        Self::connect_as(remote, token, allow_plaintext, &ADMIN_FLAGS).await
    }

    /// A client that takes the admin service's largest replies.
    pub fn into_client(self) -> AdminServiceClient<Self> {
        AdminServiceClient::new(self).max_decoding_message_size(MAX_REPLY_BYTES)
    }

    async fn to_replica(remote: &Remote, access: &Access) -> crate::Result<Self> {
        let Access { token, allow_plaintext, .. } = access;
        let token = token.as_ref().map(|token| token.load_full());
        let connect = Self::connect_as(remote, token.as_deref(), *allow_plaintext, &REPLICA_FLAGS);
        Ok(Self { is_from_replica: true, ..connect.await? })
    }

    async fn connect_as(
        remote: &Remote,
        token: Option<&Token>,
        allow_plaintext: bool,
        flags: &'static OptionNames,
    ) -> crate::Result<Self> {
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

impl Service<grpc::Request> for AdminConnection {
    type Response = grpc::Response;
    type Error = Status;
    type Future = futures_util::future::BoxFuture<'static, tonic::Result<Self::Response>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<tonic::Result<()>> {
        self.connection.poll_ready(context)
    }

    fn call(&mut self, mut request: grpc::Request) -> Self::Future {
        let headers = request.headers_mut();
        headers.extend(self.authorization.clone().map(|value| (AUTHORIZATION, value)));
        if self.is_from_replica {
            headers.insert(THIS_REPLICA_HEADER, HeaderValue::from_static("1"));
        }
        Service::call(&mut self.connection, request)
    }
}
