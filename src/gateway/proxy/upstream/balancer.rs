//! Chooses a proxy for each client, and tracks which proxies can be reached.
//!
//! A proxy is *unknown* until its first probe, and then *up* or *down*, by the last probe or failed
//! connect. Invariant: health only orders the attempts, so a proxy that is down is still tried
//! last.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use siphasher::sip::SipHasher24;
use tokio::sync::watch;

use super::pool::{ConnectionLease, Pool};
use super::route_rewrite::RouteRewriter;
use crate::endpoint::{Address, Endpoints};
use crate::error::{Error, Result};
use crate::gateway::clients::ProxyIndex;
use crate::gateway::net::{Reloader, Remote, UPSTREAM_FLAGS};
use crate::gateway::options::Options;
use crate::transport::{race, random};
use crate::wire::v1::gateway_status;

const PROBE_INTERVAL: Duration = Duration::from_secs(3);
/// The delay before the next proxy is tried too: long enough that a busy proxy keeps its clients,
/// and well within their timeouts.
const STAGGER: Duration = Duration::from_secs(1);

/// How the last attempt to connect to each proxy went. `None` before the first.
pub(crate) type Health = Vec<Option<Result<()>>>;

pub(crate) struct Upstream {
    pool: Pool,
    endpoints: Endpoints,
    health: watch::Sender<Health>,
    channel_prefix: String,
    channels: AtomicU64,
    pub(crate) routes: RouteRewriter,
}

impl Upstream {
    pub(crate) fn new(remote: &Remote, options: &Options, reloader: &Reloader) -> Result<Self> {
        let own = remote.clone();
        let load = move || own.connector(None, &UPSTREAM_FLAGS);
        let connector =
            reloader.watch("the upstream's CA", remote.ca_file.as_deref(), load()?, load);
        let advertise = options.advertise.as_ref().map(Endpoints::to_wire);
        Ok(Self {
            pool: Pool::new(connector, options.share_upstream_after),
            endpoints: remote.endpoints.clone(),
            health: watch::Sender::new(vec![None; remote.endpoints.addresses().len()]),
            channel_prefix: format!("rmqcore-{:016x}-", random()),
            channels: AtomicU64::new(0),
            routes: RouteRewriter { advertise, local_broker: Default::default() },
        })
    }

    /// A value for `x-mq-channel-id` that no other connection has, on any gateway.
    pub(crate) fn new_channel_id(&self) -> String {
        format!("{}{}", self.channel_prefix, self.channels.fetch_add(1, Relaxed))
    }

    pub(crate) fn made_channel_id(&self, id: &[u8]) -> bool {
        id.starts_with(self.channel_prefix.as_bytes())
    }

    pub(crate) fn has_several(&self) -> bool {
        self.endpoints.addresses().len() > 1
    }

    /// Leases a connection for a client. A session lives in one proxy's memory, so the order is:
    /// proxies that are up, then the one with its `session`, then by the hash of its id.
    pub(crate) async fn lease(
        &self,
        client_id: &str,
        session: Option<ProxyIndex>,
    ) -> tonic::Result<(ProxyIndex, ConnectionLease)> {
        let mut proxies = Vec::from_iter(self.proxies());
        proxies.sort_by_cached_key(|&(proxy, address)| {
            (self.is_down(proxy), Some(proxy) != session, rank(client_id, address))
        });
        let attempts = proxies.into_iter().map(|(proxy, address)| async move {
            let lease = self.pool.lease(address).await;
            lease.inspect_err(|error| self.record(proxy, Err(error.clone()))).map(|it| (proxy, it))
        });
        let mut causes = Vec::new();
        let won = race(attempts.collect(), STAGGER, |error| causes.push(error)).await;
        won.ok_or_else(|| {
            let cause = causes.first().map_or("", Error::message);
            tonic::Status::unavailable(format!("the gateway cannot reach its upstream: {cause}"))
        })
    }

    /// Connects afresh each time: a frozen proxy keeps old connections open, and a stock one hangs
    /// up on frequent pings.
    pub(crate) async fn keep_probing(self: Arc<Self>) {
        let probe = async |(proxy, address)| {
            loop {
                self.record(proxy, self.pool.probe(address).await);
                tokio::time::sleep(PROBE_INTERVAL).await;
            }
        };
        join_all(Vec::from_iter(self.proxies().map(probe))).await;
    }

    pub(crate) fn health(&self) -> watch::Receiver<Health> {
        self.health.subscribe()
    }

    pub(crate) fn is_down(&self, ProxyIndex(at): ProxyIndex) -> bool {
        matches!(self.health.borrow()[at], Some(Err(_)))
    }

    pub(crate) fn is_reachable(&self) -> bool {
        self.health.borrow().contains(&Some(Ok(())))
    }

    pub(crate) fn status(&self) -> Vec<gateway_status::Upstream> {
        let status = |(address, health): (&Address, &Option<Result<()>>)| {
            let fault = match health {
                None => Some("it has not answered yet".to_owned()),
                Some(outcome) => outcome.as_ref().err().map(Error::to_string),
            };
            gateway_status::Upstream { address: address.to_string(), fault }
        };
        self.endpoints.addresses().iter().zip(&*self.health.borrow()).map(status).collect()
    }

    fn proxies(&self) -> impl Iterator<Item = (ProxyIndex, &Address)> {
        (0..).map(ProxyIndex).zip(self.endpoints.addresses())
    }

    /// Only a change between up and down is logged.
    fn record(&self, ProxyIndex(at): ProxyIndex, outcome: Result<()>) {
        self.health.send_if_modified(|health| {
            let was_up = health[at].as_ref().map(Result::is_ok);
            let is_news = was_up != Some(outcome.is_ok());
            match &outcome {
                Err(error) if is_news => tracing::error!("cannot reach the upstream: {error}"),
                Ok(()) if was_up == Some(false) => {
                    tracing::info!("the upstream {} is back", self.endpoints.addresses()[at]);
                }
                _ => {}
            }
            health[at] = Some(outcome);
            is_news
        });
    }
}

/// Rendezvous hashing: all gateways agree, and losing a proxy moves only its own clients.
fn rank(client_id: &str, address: &Address) -> u64 {
    let mut hasher = SipHasher24::new();
    (client_id, address).hash(&mut hasher);
    hasher.finish()
}
