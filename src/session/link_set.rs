//! The links to the proxies: one to the configured endpoints, and one to each other set in the routes.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::link::Link;
use crate::endpoint::Endpoints;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::lock;

const MAX_LINKS: usize = 256;
/// A proxy that has left the routes may still hold deliveries that are yet to be acknowledged.
const UNUSED_LINK_LIFETIME: Duration = Duration::from_secs(300);

pub(crate) struct LinkSet {
    /// To `endpoints`, which RocketMQ calls the access point.
    pub(crate) access: Arc<Link>,
    /// By key, each with the last time that a route named it or a retry wanted it.
    advertised: Mutex<BTreeMap<String, (Arc<Link>, Instant)>>,
    /// Cancelling it retires every link of the client, the gateway's too.
    pub(super) retire_all: CancellationToken,
}

impl LinkSet {
    pub(super) fn new(endpoints: &Endpoints) -> Self {
        let retire_all = CancellationToken::new();
        Self { access: Link::new(endpoints, &retire_all), advertised: Mutex::default(), retire_all }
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

    /// For RPCs that any proxy can answer.
    pub(crate) fn any(&self) -> Arc<Link> {
        self.connected().into_iter().next().unwrap_or_else(|| self.access.clone())
    }

    /// The link to `endpoints`. A new one is given to `start`.
    pub(super) fn get_or_start(
        &self,
        endpoints: &Endpoints,
        start: impl FnOnce(&Arc<Link>),
    ) -> Result<Arc<Link>> {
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
            let link = Link::new(endpoints, &self.retire_all);
            start(&link);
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
    /// proxy as another link, that stream is gone, so the others must send Settings again.
    pub(super) fn reclaim_commands(&self, lost: &Link) {
        for link in self.connected().iter().filter(|link| link.key() != lost.key()) {
            link.resend_settings();
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;
    use tokio::net::TcpListener;
    use tokio::time::advance;

    use super::*;
    use crate::transport::{Connector, OptionNames};

    #[tokio::test]
    async fn a_link_that_no_route_names_stays_for_five_minutes_unless_it_is_down() {
        const EMPTY_HTTP2_SETTINGS: [u8; 9] = [0, 0, 0, 4, 0, 0, 0, 0, 0];
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let proxy: Endpoints = listener.local_addr().unwrap().to_string().parse().unwrap();
        let connector = Connector::new(None, &OptionNames::OPTIONS).unwrap();
        let (connection, _peer) =
            tokio::join!(connector.connect(&proxy.addresses()[0], UNUSED_LINK_LIFETIME), async {
                let (mut peer, _) = listener.accept().await.unwrap();
                peer.write_all(&EMPTY_HTTP2_SETTINGS).await.unwrap();
                peer
            });
        tokio::time::pause();
        let links = LinkSet::new(&"127.0.0.1:1".parse().unwrap());
        let proposals = tokio::sync::mpsc::channel(1).0;
        links.get_or_start(&proxy, |link| link.set_ready(connection.unwrap(), proposals)).unwrap();
        links.get_or_start(&"127.0.0.1:2".parse().unwrap(), |_| ()).unwrap();
        let left_after = async |seconds, is_used| {
            advance(Duration::from_secs(seconds)).await;
            links.retire_unused(|_| is_used);
            links.all().len() - 1
        };
        assert_eq!([left_after(0, true).await, left_after(299, false).await], [2, 1]);
        assert_eq!([left_after(1, true).await, left_after(0, false).await], [1, 0]);
    }
}
