//! Putting one operator's question to the other replicas too.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tonic::metadata::MetadataMap;
use tonic::{Code, Response, Result, Status};

use super::admin_connection::{AdminConnection, THIS_REPLICA_HEADER};
use super::options::Etcd;
use super::reload::Reloaded;
use super::token::Token;
use super::{Remote, Shared};
use crate::error::printable;
use crate::wire::v1::MissingReplica;
use crate::wire::v1::admin_service_client::AdminServiceClient;

/// What a replica gets on top of the time that its clients may take.
const REPLICA_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest that a replica waits for one client.
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: usize = 64 << 20;

pub(super) type Peer = AdminServiceClient<AdminConnection>;

/// How this replica gets into the others.
#[derive(Clone)]
pub(super) struct Access {
    pub(super) token: Option<Reloaded<Token>>,
    pub(super) allow_plaintext: bool,
    pub(super) etcd: Option<Arc<Etcd>>,
}

/// The replicas that one call involves. One that fails is not asked again in that call.
pub(super) struct Fleet {
    access: Access,
    addresses: Vec<String>,
    pub(super) missing: Vec<MissingReplica>,
}

impl Fleet {
    pub(super) fn of(shared: &Shared, call: &MetadataMap) -> Self {
        let mut fleet = Self { access: shared.access.clone(), addresses: vec![], missing: vec![] };
        if !call.contains_key(THIS_REPLICA_HEADER) {
            match shared.store.other_replicas() {
                Ok(addresses) => fleet.addresses = addresses,
                Err(fault) => fleet.miss("", &format!("the other replicas are unknown: {fault}")),
            }
            let reason = "several replicas claim this address; give each its own --admin-advertise";
            let hidden = |address| MissingReplica { address, reason: reason.to_owned() };
            fleet.missing.extend(shared.store.disputed_addresses().into_iter().map(hidden));
        }
        fleet
    }

    pub(super) fn miss(&mut self, address: &str, reason: &str) {
        self.addresses.retain(|other| other != address);
        self.missing.push(MissingReplica { address: address.into(), reason: printable(reason) });
    }

    /// This replica's answer, then those of the others that gave one.
    pub(super) async fn gather<T, F: Future<Output = Result<Response<T>>>>(
        &mut self,
        own: T,
        ask: impl Fn(Peer) -> F,
    ) -> Result<Vec<T>> {
        self.gather_within(Duration::ZERO, std::future::ready(Ok(own)), ask).await
    }

    /// [`Self::gather`] for a question that the clients may take `wait` to answer.
    pub(super) async fn gather_within<T, F: Future<Output = Result<Response<T>>>>(
        &mut self,
        wait: Duration,
        own: impl Future<Output = Result<T>>,
        ask: impl Fn(Peer) -> F,
    ) -> Result<Vec<T>> {
        let addresses = self.addresses.clone();
        let others = join_all(addresses.iter().map(|at| self.access.ask(at, wait, &ask)));
        let (own, others) = tokio::join!(own, others);
        let mut answers = vec![own?];
        for (address, answer) in addresses.iter().zip(others) {
            match answer {
                Ok(answer) => answers.push(answer),
                Err(fault) => self.miss(address, fault.message()),
            }
        }
        Ok(answers)
    }

    /// The answer of the replica that has a client. NOT_FOUND only if all have said so.
    pub(super) async fn find<T, F: Future<Output = Result<Response<T>>>>(
        mut self,
        own: Result<T>,
        ask: impl Fn(Peer) -> F,
    ) -> Result<Response<T>> {
        let not_here = match own {
            Err(status) if status.code() == Code::NotFound => status,
            own => return own.map(Response::new),
        };
        let (access, addresses) = (self.access.clone(), self.addresses.clone());
        let mut answers = FuturesUnordered::new();
        for address in &addresses {
            let answer = access.ask(address, CLIENT_TIMEOUT, &ask);
            answers.push(async move { (address, answer.await) });
        }
        while let Some((address, answer)) = answers.next().await {
            match answer.as_ref().map_err(|fault| (fault.code(), fault.message())) {
                Err((Code::NotFound, _)) => {}
                Ok(_)
                | Err((
                    Code::DeadlineExceeded | Code::FailedPrecondition | Code::ResourceExhausted,
                    _,
                )) => return answer.map(Response::new),
                Err((_, reason)) => self.miss(address, reason),
            }
        }
        let partly = |fault: Status| format!("{}, but {}", not_here.message(), fault.message());
        self.require_all().map_err(|fault| Status::unavailable(partly(fault)))?;
        Err(not_here)
    }

    pub(super) fn require_all(&self) -> Result<()> {
        self.missing.first().map_or(Ok(()), |first| Err(Status::unavailable(absence(first))))
    }
}

impl Access {
    async fn ask<T, F: Future<Output = Result<Response<T>>>>(
        &self,
        address: &str,
        wait: Duration,
        ask: &impl Fn(Peer) -> F,
    ) -> Result<T> {
        let call = async {
            let unreachable = |error: crate::Error| Status::unavailable(error.message());
            let mut remote = address.parse::<Remote>().map_err(unreachable)?;
            if let Some(etcd) = &self.etcd {
                remote.ca_file.clone_from(&etcd.replica_ca_file);
                remote.server_name.clone_from(&etcd.replica_server_name);
            }
            let connection = AdminConnection::to_replica(&remote, self).await;
            let peer = Peer::new(connection.map_err(unreachable)?);
            ask(peer.max_decoding_message_size(MAX_REPLY_BYTES)).await.map(Response::into_inner)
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
