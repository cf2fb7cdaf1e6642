//! The set of links: one to the configured endpoints, and one to each other set in the routes.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::peer::{GatewayBeside, Proxy};
use super::{Link, Run, supervisor};
use crate::config::Options;
use crate::endpoint::{Address, Endpoints};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::lock;

const MAX_LINKS: usize = 256;
/// A proxy that has left the routes may still hold deliveries that are yet to be acknowledged.
const UNUSED_LINK_LIFETIME: Duration = Duration::from_secs(300);

pub(crate) struct Links {
    pub(crate) access: Arc<Link>,
    /// To `control.endpoints`. It carries no messages, so [`Self::all`] leaves it out.
    pub(super) beside: Option<Arc<Link>>,
    use_route_endpoints: bool,
    /// By key, each with the last time that a route named it or a retry wanted it.
    advertised: Mutex<BTreeMap<String, (Arc<Link>, Instant)>>,
}

impl Links {
    pub(super) fn new(options: &Options) -> Self {
        Self {
            access: Link::new(&options.endpoints, &Proxy),
            beside: options.control.endpoints.as_ref().map(|at| Link::new(at, &GatewayBeside)),
            use_route_endpoints: options.use_route_endpoints,
            advertised: Mutex::default(),
        }
    }

    /// The one link whose offer of a control stream is taken up.
    pub(super) fn gateway(&self) -> &Arc<Link> {
        self.beside.as_ref().unwrap_or(&self.access)
    }

    /// The link with this key, or the configured one if that has gone.
    pub(crate) fn by_key(&self, key: &str) -> Arc<Link> {
        lock(&self.advertised).get(key).map_or(&self.access, |(link, _)| link).clone()
    }

    /// The configured link comes first.
    pub(super) fn all(&self) -> Vec<Arc<Link>> {
        let advertised = lock(&self.advertised);
        [&self.access]
            .into_iter()
            .chain(advertised.values().map(|(link, _)| link))
            .cloned()
            .collect()
    }

    pub(super) fn connected(&self) -> Vec<Arc<Link>> {
        self.all().into_iter().filter(|link| link.is_ready()).collect()
    }

    /// For calls that any proxy can answer.
    pub(crate) fn any(&self) -> Arc<Link> {
        self.connected().into_iter().next().unwrap_or_else(|| self.access.clone())
    }

    /// The link that serves a route's `endpoints`, started if it is new.
    pub(super) fn serving(&self, run: &Arc<Run>, endpoints: &Endpoints) -> Result<Arc<Link>> {
        match self.use_route_endpoints {
            true => self.to(run, endpoints),
            false => Ok(self.access.clone()),
        }
    }

    /// A link to the other proxies of `link`, for a retry after `address` was silent. The silence
    /// may be a broker's, so `link` itself stays where it is until its heartbeats time out.
    pub(crate) fn without(
        &self,
        run: &Arc<Run>,
        link: &Link,
        address: &Address,
    ) -> Option<Arc<Link>> {
        self.to(run, &link.endpoints.without(address)?).ok()
    }

    fn to(&self, run: &Arc<Run>, endpoints: &Endpoints) -> Result<Arc<Link>> {
        let key = Link::key_of(endpoints);
        if key == self.access.key() {
            return Ok(self.access.clone());
        }
        let mut advertised = lock(&self.advertised);
        if advertised.len() >= MAX_LINKS && !advertised.contains_key(&key) {
            let message = format!("the routes name more than {MAX_LINKS} sets of endpoints");
            return Err(Error::new(ErrorKind::Server, message).permanent());
        }
        let (link, last_named) = advertised.entry(key).or_insert_with(|| {
            let link = Link::new(endpoints, &Proxy);
            supervisor::start(run, &link);
            (link, Instant::now())
        });
        *last_named = Instant::now();
        Ok(link.clone())
    }

    /// Ends the links that no route has named for a while, or that none names and are down.
    pub(super) fn retire_unused(&self, is_used: impl Fn(&Arc<Link>) -> bool) {
        lock(&self.advertised).retain(|_, (link, last_named)| {
            let keep =
                is_used(link) || (link.is_ready() && last_named.elapsed() < UNUSED_LINK_LIFETIME);
            if !keep {
                link.retire();
            }
            keep
        });
    }

    /// A proxy sends its commands to the stream that last sent Settings. If `lost` led to the same
    /// proxy as another link, that stream is gone, so the others must speak again.
    pub(super) fn reclaim_commands(&self, lost: &Link) {
        for link in self.connected().iter().filter(|link| link.key() != lost.key()) {
            link.resend_settings();
        }
    }
}
