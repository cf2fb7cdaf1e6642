//! Keeps `batch.sends` from corrupting messages, as far as the protocol lets a client tell.
//!
//! Brokers before 5.4.0 give every message of a batch the first one's id, tag, keys and
//! properties. A broker's version cannot be seen, but a proxy's can be guessed. And a BatchCQ topic
//! stores a batch as one record, which only a cluster-mode proxy's reply shows.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::{Error, ErrorKind, Result};
use crate::session::{Cluster, Link, Route};
use crate::settings::resource;
use crate::transport::Connection;
use crate::wire::v2;

/// Only ever echoed by the proxy. Nobody connects to it.
const PROBE_HOST: &str = "rmqcore.invalid";

#[derive(Default)]
pub(super) struct BatchGuard {
    /// Whether the last RPC went to a proxy that is too old for batches.
    met_old_proxy: AtomicBool,
    /// Stays set for the life of the producer.
    met_single_record: AtomicBool,
}

impl BatchGuard {
    pub(super) fn takes_batches(&self) -> bool {
        !self.met_old_proxy.load(Ordering::Relaxed)
            && !self.met_single_record.load(Ordering::Relaxed)
    }

    pub(super) fn note_connection(&self, connection: &Connection) {
        self.met_old_proxy.store(connection.is_known_to_mix_batches(), Ordering::Relaxed);
    }

    /// Whether a batch may go on this connection. Each is probed once, and a failed probe means no.
    pub(super) async fn allows(
        &self,
        cluster: &Cluster,
        connection: &Connection,
        topic: &str,
    ) -> bool {
        let config = cluster.config();
        let (headers, limit) =
            (|| cluster.client.headers(&config), config.options().request_timeout);
        // A cluster-mode proxy puts the hosts that it is asked with into the route.
        let echoes_hosts = || async {
            let addresses = vec![v2::Address { host: PROBE_HOST.to_owned(), port: 1 }];
            let scheme = v2::AddressScheme::DomainName.into();
            let request = v2::QueryRouteRequest {
                topic: Some(resource(config.options(), topic)),
                endpoints: Some(v2::Endpoints { scheme, addresses }),
            };
            let queues = connection.call(headers()?, &request, limit).await?.message_queues;
            let endpoints = queues.into_iter().filter_map(|queue| queue.broker?.endpoints);
            Ok::<_, Error>(endpoints.flat_map(|all| all.addresses).any(|it| it.host == PROBE_HOST))
        };
        connection.keeps_batches_apart(headers, limit).await
            && connection.echoes_hosts().get_or_try_init(echoes_hosts).await.is_ok()
            && !self.met_single_record.load(Ordering::Relaxed)
    }

    /// Fails if the reply to a batch shows that it became one record. A cluster-mode proxy then
    /// gives one new id instead of the ids sent, while a local-mode proxy always does.
    pub(super) fn check_reply(
        &self,
        entries: &[v2::SendResultEntry],
        route: &Route,
        link: &Link,
        connection: &Connection,
    ) -> Result<()> {
        let [entry] = entries else { return Ok(()) };
        if entry.message_id.contains(',') || v2::Status::check(entry.status.as_ref()).is_err() {
            return Ok(());
        }
        // An inline gateway echoes the hosts in either mode, but has one local-mode broker at most.
        let is_cluster_mode = connection.echoes_hosts().get() == Some(&true)
            && (!link.leads_to_gateway() || route.has_several_writable_brokers());
        if !is_cluster_mode {
            return Ok(());
        }
        self.met_single_record.store(true, Ordering::Relaxed);
        let problem = "the broker stored the batch as one record, which consumers cannot read, as \
                       it does for a BatchCQ topic. This producer has stopped batching; send the \
                       message again, and turn `batch.sends` off";
        Err(Error::new(ErrorKind::Server, problem).permanent())
    }
}
