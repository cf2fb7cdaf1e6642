//! How this gateway is doing, for `/readyz`, the metrics and `rmqctl status`.

use super::Shared;
use crate::wire::v1::{GatewayStatus, gateway_status};

impl Shared {
    /// Why a load balancer should send no clients here. etcd is never the reason: messages flow
    /// without it, and every replica would leave the balancer at once.
    pub(super) fn not_ready(&self) -> Option<&'static str> {
        if self.draining.is_cancelled() {
            Some("the gateway is shutting down")
        } else if self.upstream.as_ref().is_some_and(|upstream| !upstream.is_reachable()) {
            Some("the gateway can reach no upstream")
        } else {
            None
        }
    }

    pub(super) fn status(&self) -> GatewayStatus {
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
