//! What an RPC needs to know about its client, reachable without the registry's global lock.
//!
//! A [`ClientState`] is *listed* or *unlisted*. The registry owns one listed state for each client,
//! and updates it in place when the client's labels or proxy change, whichever connection its
//! Telemetry is on. When the client leaves, that state becomes unlisted for good; a client that
//! returns gets a new one. An unlisted state also stands in for an id that the registry does not
//! have.
//!
//! Invariant: a listed state is always current, and an unlisted one is current if no client has
//! joined since it was created. So a connection can cache either, and the registry need not know
//! which connections have.

use std::sync::{Arc, Mutex, MutexGuard};

use tokio::time::Instant;

use crate::gateway::observe::{Series, Traffic};
use crate::gateway::overrides::{ControlStream, Documents, Restrictions};
use crate::rate::RateLimiter;
use crate::runtime::lock;
use crate::wire::v1::Client;

/// Behind an HTTP load balancer one connection carries many clients.
const MAX_CACHED_CLIENTS: usize = 1024;

/// A proxy's position in `--upstream`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ProxyIndex(pub(crate) usize);

pub(crate) struct ClientState {
    /// Empty for a caller that sent no valid id.
    pub(crate) id: Arc<str>,
    /// How many clients had joined when this was created.
    joins: u64,
    listing: Mutex<Option<Listing>>,
}

pub(crate) struct Listing {
    pub(crate) client: Arc<Client>,
    pub(super) series: Arc<Series>,
    pub(super) proxy: Option<ProxyIndex>,
    pub(super) last_heard: Instant,
    pub(super) control: Option<Arc<ControlStream>>,
    pub(crate) traffic: Traffic,
    pub(crate) limiter: RateLimiter,
    /// Kept until the overrides, the labels or the client's own keys change. The receiver tells
    /// of the first with no lock.
    pub(super) restrictions: Option<(Documents, Option<Arc<Restrictions>>)>,
}

impl Default for Listing {
    fn default() -> Self {
        let (client, series, proxy, control, traffic, limiter, restrictions) = Default::default();
        Self {
            client,
            series,
            proxy,
            last_heard: Instant::now(),
            control,
            traffic,
            limiter,
            restrictions,
        }
    }
}

impl Listing {
    /// What the gateway must enforce for this client, if anything.
    pub(crate) fn restrictions(&mut self, documents: &Documents) -> Option<Arc<Restrictions>> {
        self.restrictions.take_if(|(seen, _)| seen.has_changed().unwrap_or(false));
        let (_, restrictions) = self.restrictions.get_or_insert_with(|| {
            let mut seen = documents.clone();
            let document = seen.borrow_and_update().clone().unwrap_or_default();
            let applies =
                |key: &str| self.control.as_ref().is_some_and(|control| control.has_key(key));
            let restrictions = Restrictions::of(&document, &self.client, applies);
            // What passes while there is no limit must not count against a later one.
            if restrictions.is_none() {
                self.limiter = RateLimiter::default();
            }
            (seen, restrictions.map(Arc::new))
        });
        restrictions.clone()
    }

    /// The gateway counts and enforces for the client again, unless it has a newer stream.
    pub(crate) fn forget_control(&mut self, ended: &Arc<ControlStream>) {
        if self.control.take_if(|control| Arc::ptr_eq(control, ended)).is_some() {
            (self.traffic.is_reported, self.restrictions) = (false, None);
        }
    }

    /// For when the client has announced which keys it applies itself.
    pub(crate) fn forget_restrictions(&mut self) {
        self.restrictions = None;
    }
}

impl ClientState {
    pub(crate) fn unlisted(id: &str, joins: u64) -> Arc<Self> {
        Arc::new(Self { id: id.into(), joins, listing: Mutex::default() })
    }

    /// For the registry, which changes it only while it holds its own lock.
    pub(super) fn listing(&self) -> MutexGuard<'_, Option<Listing>> {
        lock(&self.listing)
    }

    /// `None` if it is not listed.
    pub(crate) fn with_listing<T>(&self, act: impl FnOnce(&mut Listing) -> T) -> Option<T> {
        self.listing().as_mut().map(act)
    }

    /// The counters for the client's labels.
    pub(crate) fn series(&self) -> Option<Arc<Series>> {
        self.listing().as_ref().map(|listing| listing.series.clone())
    }

    /// The proxy that has the client's session: the one that accepted its Settings last.
    pub(crate) fn proxy(&self) -> Option<ProxyIndex> {
        self.listing().as_ref()?.proxy
    }

    pub(crate) fn note_heartbeat(&self) {
        if let Some(listing) = &mut *self.listing() {
            listing.last_heard = Instant::now();
        }
    }
}

/// The states of one connection's clients, sorted by id. Most connections have one client, for
/// which a map would take several times the memory.
#[derive(Default)]
pub(crate) struct ClientCache(Mutex<Vec<Arc<ClientState>>>);

impl ClientCache {
    /// `joins` is how many clients have joined by now. `look_up` runs only on a miss.
    pub(crate) fn get(
        &self,
        id: &str,
        joins: u64,
        look_up: impl FnOnce() -> Arc<ClientState>,
    ) -> Arc<ClientState> {
        let mut states = lock(&self.0);
        let found = states.binary_search_by(|state| (*state.id).cmp(id));
        let at = found.unwrap_or_else(|at| at.min(MAX_CACHED_CLIENTS - 1));
        match found {
            Ok(_) if states[at].joins == joins || states[at].listing().is_some() => {}
            Err(_) if states.len() < MAX_CACHED_CLIENTS => states.insert(at, look_up()),
            // A full cache evicts the new id's neighbour, which keeps the order.
            _ => states[at] = look_up(),
        }
        states[at].clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unlisted_client_is_looked_up_again_only_after_a_join() {
        let cache = ClientCache::default();
        let first = cache.get("a", 7, || ClientState::unlisted("a", 7));
        assert!(Arc::ptr_eq(&first, &cache.get("a", 7, || unreachable!())));
        assert!(!Arc::ptr_eq(&first, &cache.get("a", 8, || ClientState::unlisted("a", 8))));
    }

    #[test]
    fn a_listed_client_is_looked_up_once_whoever_joins() {
        let (cache, state) = (ClientCache::default(), ClientState::unlisted("a", 0));
        *state.listing() = Some(Listing::default());
        cache.get("a", 1, || state.clone());
        assert!(Arc::ptr_eq(&state, &cache.get("a", 2, || unreachable!())));
    }

    #[test]
    fn a_full_cache_stays_bounded_and_gives_each_id_its_own_state() {
        let cache = ClientCache::default();
        for id in (0..3 * MAX_CACHED_CLIENTS).map(|n| (n * 7919 % 10_007).to_string()) {
            assert_eq!(*cache.get(&id, 0, || ClientState::unlisted(&id, 0)).id, id);
            assert_eq!(*cache.get(&id, 0, || unreachable!()).id, id);
        }
        assert_eq!(lock(&cache.0).len(), MAX_CACHED_CLIENTS);
    }
}
