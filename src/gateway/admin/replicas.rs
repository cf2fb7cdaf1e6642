//! Repeats an admin RPC on the other replicas, and notes those that do not answer.

use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tonic::Code::{DeadlineExceeded, FailedPrecondition, NotFound, ResourceExhausted};
use tonic::metadata::MetadataMap;
use tonic::{Response, Result, Status};

use super::connection::{Access, AdminConnection, THIS_REPLICA_HEADER};
use super::context::AdminContext;
use crate::error::printable;
use crate::gateway::net::Remote;
use crate::wire::v1::MissingReplica;
use crate::wire::v1::admin_service_client::AdminServiceClient;

/// A replica's timeout, on top of the time that its clients may take.
const REPLICA_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest that a replica waits for one client.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: usize = 64 << 20;

pub(crate) type ReplicaClient = AdminServiceClient<AdminConnection>;

/// The other replicas that one admin RPC involves. One that fails is not asked again in that RPC.
pub(crate) struct Replicas {
    access: Access,
    addresses: Vec<String>,
    pub(crate) missing: Vec<MissingReplica>,
}

impl Replicas {
    pub(crate) fn of(context: &AdminContext, call: &MetadataMap) -> Self {
        let mut replicas =
            Self { access: context.access.clone(), addresses: vec![], missing: vec![] };
        if !call.contains_key(THIS_REPLICA_HEADER) {
            match context.store.other_replicas() {
                Ok(addresses) => replicas.addresses = addresses,
                Err(error) => {
                    replicas.mark_missing("", &format!("the other replicas are unknown: {error}"))
                }
            }
            let reason = "several replicas claim this address; give each its own --admin-advertise";
            let hidden = |address| MissingReplica { address, reason: reason.to_owned() };
            replicas.missing.extend(context.store.disputed_addresses().into_iter().map(hidden));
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

    /// [`Self::gather`] for a question that the clients may take `wait` to answer.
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
            let replica = ReplicaClient::new(connection.map_err(unreachable)?);
            ask(replica.max_decoding_message_size(MAX_REPLY_BYTES)).await.map(Response::into_inner)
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
