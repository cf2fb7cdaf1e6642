//! The proxies behind an inline gateway, and which of them a client gets.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use siphasher::sip::SipHasher24;
use tokio::time::Instant;

use super::options::Options;
use super::pool::{Pool, Seat};
use super::remote::{Remote, UPSTREAM_FLAGS};
use super::routes::OwnProxy;
use crate::endpoint::{Address, Endpoints};
use crate::error::Result;
use crate::runtime::lock;
use crate::transport::random;
use crate::wire::v2;

/// For this long after a failed dial, an address is tried last and its failures are not logged.
const DISGRACE: Duration = Duration::from_secs(10);

pub(super) struct Upstream {
    pool: Pool,
    endpoints: Endpoints,
    failed_at: Mutex<HashMap<Address, Instant>>,
    channel_prefix: String,
    channels: AtomicU64,
    /// What routes name in place of the endpoints that each client asked with.
    pub(super) advertise: Option<v2::Endpoints>,
    pub(super) own_proxy: OwnProxy,
}

impl Upstream {
    pub(super) fn new(remote: &Remote, options: &Options) -> Result<Self> {
        Ok(Self {
            pool: Pool::new(remote.dialer(None, &UPSTREAM_FLAGS)?, options.share_upstream_after),
            endpoints: remote.endpoints.clone(),
            failed_at: Mutex::default(),
            channel_prefix: format!("rmqcore-{:016x}-", random()),
            channels: AtomicU64::new(0),
            advertise: options.advertise.as_ref().map(Endpoints::to_wire),
            own_proxy: OwnProxy::default(),
        })
    }

    /// A value for `x-mq-channel-id` that no other connection has, on any gateway.
    pub(super) fn new_channel_id(&self) -> String {
        format!("{}{}", self.channel_prefix, self.channels.fetch_add(1, Relaxed))
    }

    pub(super) fn made_channel_id(&self, id: &[u8]) -> bool {
        id.starts_with(self.channel_prefix.as_bytes())
    }

    /// A client's state lives in one proxy's memory, so its id fixes the order of the attempts.
    pub(super) async fn seat(&self, client_id: &str) -> tonic::Result<Seat> {
        let mut addresses = Vec::from_iter(self.endpoints.addresses());
        addresses
            .sort_by_cached_key(|address| (self.in_disgrace(address), rank(client_id, address)));
        let mut causes = Vec::new();
        for address in addresses {
            let error = match self.pool.seat(address).await {
                Ok(seat) => return Ok(seat),
                Err(error) => error,
            };
            if !self.in_disgrace(address) {
                lock(&self.failed_at).insert(address.clone(), Instant::now());
                tracing::error!("cannot reach the upstream: {error}");
            }
            causes.push(error);
        }
        let cause = causes.first().map_or("", |error| error.message());
        Err(tonic::Status::unavailable(format!("the gateway cannot reach its upstream: {cause}")))
    }

    fn in_disgrace(&self, address: &Address) -> bool {
        lock(&self.failed_at).get(address).is_some_and(|failed| failed.elapsed() < DISGRACE)
    }
}

/// Rendezvous hashing: all gateways agree, and losing a proxy moves only its own clients.
fn rank(client_id: &str, address: &Address) -> u64 {
    let mut hasher = SipHasher24::new();
    (client_id, address).hash(&mut hasher);
    hasher.finish()
}
