//! What the admin port's requests share, and the gateway's status for `/readyz`, the metrics and
//! `rmqctl status`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::Status;

use super::replicas::Access;
use super::roles::{NamedTokens, Role};
use crate::error::{Error, printable};
use crate::gateway::clients::Registry;
use crate::gateway::net::{Reloaded, ServerTls, TokenDigest};
use crate::gateway::observe::{Audit, Metrics, Operator};
use crate::gateway::overrides::Store;
use crate::gateway::proxy::Upstream;
use crate::wire::v1::{GatewayStatus, gateway_status};

const REVOCATION_CHECK: Duration = Duration::from_secs(1);

pub(crate) struct AdminContext {
    pub(crate) registry: Arc<Registry>,
    pub(crate) store: Store,
    /// Edits of overrides that are being stored. A shutdown waits for them.
    pub(crate) commits: TaskTracker,
    pub(crate) access: Access,
    pub(crate) named_tokens: Option<Reloaded<NamedTokens>>,
    pub(crate) audit: Audit,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) upstream: Option<Arc<Upstream>>,
    /// Each with the name of its port.
    pub(crate) certificates: Vec<(&'static str, Reloaded<ServerTls>)>,
    /// Where the other replicas connect to this one.
    pub(crate) admin_address: String,
    pub(crate) idle_timeout: Duration,
    /// Cancelled when a shutdown begins.
    pub(crate) draining: CancellationToken,
}

/// Who has made a request.
#[derive(Clone)]
pub(crate) struct Caller {
    pub(crate) operator: Operator,
    pub(crate) role: Role,
    pub(crate) token: Option<TokenDigest>,
}

impl AdminContext {
    /// `None` if the token is wrong. A gateway that has no tokens lets anyone do anything.
    pub(crate) fn caller(&self, token: Option<TokenDigest>, address: SocketAddr) -> Option<Caller> {
        let caller = |name, role| Caller { operator: Operator { name, address }, role, token };
        let (single, named) = (&self.access.token, &self.named_tokens);
        if (single.is_none() && named.is_none())
            || single.as_ref().zip(token).is_some_and(|(it, token)| it.load().has_digest(token))
        {
            return Some(caller(None, Role::Operator));
        }
        named.as_ref()?.load().find(token?).map(|it| caller(Some(it.name.clone()), it.role))
    }

    /// Ends once `caller` is no viewer any more, so that a stream does not outlive its token.
    pub(crate) async fn revoked(&self, Caller { token, operator, .. }: Caller) {
        while self.caller(token, operator.address).is_some_and(|it| it.role >= Role::Viewer) {
            tokio::time::sleep(REVOCATION_CHECK).await;
        }
    }

    /// Why a load balancer should send no clients here. etcd is never the reason: messages flow
    /// without it, and every replica would leave the balancer at once.
    pub(crate) fn not_ready(&self) -> Option<&'static str> {
        if self.draining.is_cancelled() {
            Some("the gateway is shutting down")
        } else if self.upstream.as_ref().is_some_and(|upstream| !upstream.is_reachable()) {
            Some("the gateway can reach no upstream")
        } else {
            None
        }
    }

    pub(crate) fn status(&self) -> GatewayStatus {
        let fleet = self.store.fleet().borrow().clone();
        let certificates =
            self.certificates.iter().map(|(port, tls)| gateway_status::Certificate {
                port: (*port).to_owned(),
                expire_time: tls.load().expires.map(Into::into),
            });
        GatewayStatus {
            admin_address: self.admin_address.clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            not_ready: self.not_ready().map(str::to_owned),
            clients: self.registry.len() as u64,
            upstreams: self.upstream.iter().flat_map(|upstream| upstream.status()).collect(),
            storage: fleet.storage,
            storage_location: self.store.location.clone(),
            storage_fault: fleet.storage_fault,
            replicas: fleet.other_replicas.len() as u64 + 1,
            certificates: certificates.collect(),
        }
    }
}

pub(crate) fn invalid(error: Error) -> Status {
    Status::invalid_argument(error.message())
}

pub(crate) fn unknown(id: &str) -> Status {
    Status::not_found(format!("no client \"{}\" is connected", printable(id)))
}

pub(crate) fn authorize(caller: Option<Caller>, needed: Role) -> Result<Caller, Status> {
    match caller {
        Some(caller) if caller.role >= needed => Ok(caller),
        Some(Caller { operator, role, .. }) => Err(Status::permission_denied(format!(
            "the token {} has the role {}, and this needs {}",
            operator.name.unwrap_or_default(),
            role.name(),
            needed.name()
        ))),
        None => Err(Status::unauthenticated("the admin token is missing or wrong")),
    }
}
