//! The clients that are connected and accepted, keyed by client id.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tokio::sync::broadcast;
use tokio::time::Instant;

use super::audit::{Audit, Event};
use super::channel::{Channel, Held};
use super::index::Index;
use super::link::Link;
use super::metrics::{Metrics, Series};
use super::selector::Selector;
use super::store::Documents;
use super::upstream::ProxyIndex;
use crate::runtime::lock;
use crate::wire::v1::{Client, Term};
use crate::wire::v2::{Code, Status};

/// A client may hold a stream for each of its endpoints, and replace one before closing it.
const MAX_STREAMS_PER_CLIENT: usize = 8;
const MAX_WATCH_BACKLOG: usize = 4096;

/// A client before and after a change; `None` where it was not listed.
#[derive(Clone)]
pub(super) struct Change {
    pub(super) old: Option<Arc<Client>>,
    pub(super) new: Option<Arc<Client>>,
}

pub(super) struct Registry {
    state: Mutex<State>,
    changes: broadcast::Sender<Change>,
    max_clients: usize,
    audit: Audit,
    metrics: Arc<Metrics>,
}

#[derive(Default)]
struct State {
    entries: HashMap<Arc<str>, Entry>,
    index: Index,
}

struct Entry {
    client: Arc<Client>,
    /// Never empty. The last is the one whose Settings were accepted last.
    streams: Vec<Stream>,
    last_heard: Instant,
    series: Arc<Series>,
}

struct Stream {
    link: Arc<Link>,
    address: String,
    control: Option<Held>,
}

impl Entry {
    /// The newest control stream that is open.
    fn control(&self) -> Option<Arc<Channel>> {
        let held = self.streams.iter().rev().filter_map(|stream| stream.control.as_ref());
        held.map(|held| &held.0).find(|channel| channel.is_open()).cloned()
    }
}

impl Registry {
    pub(super) fn new(max_clients: usize, audit: Audit, metrics: Arc<Metrics>) -> Self {
        let changes = broadcast::Sender::new(MAX_WATCH_BACKLOG);
        Self { state: Mutex::default(), changes, max_clients, audit, metrics }
    }

    /// Lists `client`, whose Settings were accepted on `link`, unless the registry is full.
    pub(super) fn accept(&self, link: &Arc<Link>, mut client: Client) -> Result<(), Status> {
        let mut state = lock(&self.state);
        let id = Arc::<str>::from(client.client_id.as_str());
        let (old, mut streams) = match state.entries.remove(&id) {
            Some(entry) => (Some(entry.client), entry.streams),
            None if state.entries.len() >= self.max_clients => {
                let limit = self.max_clients;
                let why = format!("the gateway holds its limit of {limit} clients (--max-clients)");
                return Err(Status::new(Code::TooManyRequests, why));
            }
            None => (None, Vec::with_capacity(1)),
        };
        let known = streams.iter().position(|stream| Arc::ptr_eq(&stream.link, link));
        let control = known.and_then(|at| streams.remove(at).control);
        if streams.len() == MAX_STREAMS_PER_CLIENT {
            let why = format!("this client id has {MAX_STREAMS_PER_CLIENT} newer streams");
            streams.remove(0).link.end(tonic::Status::resource_exhausted(why));
        }
        streams.push(Stream { link: link.clone(), address: client.address.clone(), control });
        client.connect_time = Some(SystemTime::now().into());
        if let Some(old) = &old {
            client.connect_time = old.connect_time;
            client.address = lasting_address(&streams, &old.address);
        }
        let client = Arc::new(client);
        if old.as_ref() != Some(&client) {
            self.publish(&mut state.index, old, &client);
            let controls = streams.iter().filter_map(|stream| stream.control.as_ref());
            controls.for_each(|held| held.0.describe(&client));
        }
        let series = self.metrics.series(&client);
        state.entries.insert(id, Entry { client, streams, last_heard: Instant::now(), series });
        Ok(())
    }

    /// Forgets a stream that has ended, and its client if it has no other.
    pub(super) fn detach(&self, id: &str, link: &Arc<Link>, reason: &str) {
        let state = &mut *lock(&self.state);
        let Some(entry) = state.entries.get_mut(id) else { return };
        entry.streams.retain(|stream| !Arc::ptr_eq(&stream.link, link));
        if entry.streams.is_empty() {
            self.remove(state, id, reason);
            return;
        }
        let address = lasting_address(&entry.streams, &entry.client.address);
        if address != entry.client.address {
            let moved = Arc::new(Client { address, ..Client::clone(&entry.client) });
            let old = std::mem::replace(&mut entry.client, moved);
            self.publish(&mut state.index, Some(old), &entry.client);
        }
    }

    /// Notes a heartbeat.
    pub(super) fn touch(&self, id: &str) {
        if let Some(entry) = lock(&self.state).entries.get_mut(id) {
            entry.last_heard = Instant::now();
        }
    }

    /// Forgets a client that said goodbye. It gets a moment to close its streams itself.
    pub(super) fn terminate(&self, id: &str, idle_timeout: Duration) {
        const GRACE: Duration = Duration::from_secs(10);
        for stream in self.remove(&mut lock(&self.state), id, "terminated") {
            let link = Arc::downgrade(&stream.link);
            tokio::spawn(async move {
                tokio::time::sleep(GRACE.min(idle_timeout)).await;
                link.upgrade().inspect(|link| {
                    link.end(tonic::Status::unavailable("the client has terminated"))
                });
            });
        }
    }

    /// Forgets the clients not heard for `timeout`. Ending their streams makes any that is still
    /// alive send its Settings again. The official Python client would take five minutes longer over
    /// that than on a stream that stays open, as it does at a proxy.
    pub(super) fn expire(&self, timeout: Duration) {
        let mut state = lock(&self.state);
        let now = Instant::now();
        let idle = state.entries.values().filter(|entry| now - entry.last_heard >= timeout);
        for client in idle.map(|entry| entry.client.clone()).collect::<Vec<_>>() {
            for Stream { link, .. } in self.remove(&mut state, &client.client_id, "idle") {
                if client.language != "python" || link.proxy.get().is_none() {
                    link.end(tonic::Status::unavailable(format!("no heartbeat for {timeout:?}")));
                }
            }
        }
    }

    /// Forgets every client now, though the tasks of its streams may take a moment to end.
    pub(super) fn clear(&self) {
        let mut state = lock(&self.state);
        for id in state.entries.keys().cloned().collect::<Vec<_>>() {
            self.remove(&mut state, &id, "shutdown");
        }
    }

    pub(super) fn len(&self) -> usize {
        lock(&self.state).entries.len()
    }

    pub(super) fn get(&self, id: &str) -> Option<Arc<Client>> {
        lock(&self.state).entries.get(id).map(|entry| entry.client.clone())
    }

    /// The stream on which the client takes commands.
    pub(super) fn link(&self, id: &str) -> Option<Arc<Link>> {
        Some(lock(&self.state).entries.get(id)?.streams.last()?.link.clone())
    }

    /// The proxy that accepted the client's Settings last.
    pub(super) fn proxy_of(&self, id: &str) -> Option<ProxyIndex> {
        let state = lock(&self.state);
        state.entries.get(id)?.streams.iter().rev().find_map(|it| it.link.proxy.get().copied())
    }

    /// Gives a control stream, in place of any earlier one, to the accepted stream that was offered
    /// `token`. Behind an HTTP load balancer the two come on different connections.
    pub(super) fn open_control(
        &self,
        id: &str,
        token: Option<&[u8]>,
        documents: Documents,
    ) -> Option<(Arc<Link>, Arc<Channel>)> {
        let mut state = lock(&self.state);
        let entry = state.entries.get_mut(id)?;
        let stream = entry
            .streams
            .iter_mut()
            .find(|stream| stream.link.offer.as_ref().is_some_and(|t| t.accepts(token)))?;
        let channel = Arc::new(Channel::new(entry.client.clone(), documents));
        stream.control = Some(Held(channel.clone()));
        Some((stream.link.clone(), channel))
    }

    /// For a client that is listed, its control stream if it has one.
    pub(super) fn control(&self, id: &str) -> Option<Option<Arc<Channel>>> {
        lock(&self.state).entries.get(id).map(Entry::control)
    }

    /// The matching clients in order, each with its control stream if it has one.
    pub(super) fn controls(&self, selector: &Selector) -> Vec<(Arc<Client>, Option<Arc<Channel>>)> {
        let state = lock(&self.state);
        let with_control = |client: Arc<Client>| {
            let control = state.entries[client.client_id.as_str()].control();
            (client, control)
        };
        state.select(selector, "").map(with_control).collect()
    }

    /// The counters for the client's calls, if it has its own.
    pub(super) fn series(&self, id: &str) -> Option<Arc<Series>> {
        // Without labels, no call need take the lock.
        let state = self.metrics.has_labels().then(|| lock(&self.state))?;
        state.entries.get(id).map(|entry| entry.series.clone())
    }

    /// How many of all clients have each value of `key`, or none, in no order.
    pub(super) fn count(&self, key: &str) -> Vec<(Option<String>, usize)> {
        let state = lock(&self.state);
        state.index.count(key).map(|(value, count)| (value.map(str::to_owned), count)).collect()
    }

    /// A selector that some clients match, and of which `selector` may be a misspelling.
    pub(super) fn suggest(&self, selector: &Selector) -> Vec<Term> {
        let state = lock(&self.state);
        let similar = Selector::new(state.index.correct(selector.terms())).ok();
        let similar = similar.filter(|it| it != selector && state.select(it, "").next().is_some());
        similar.map(|similar| similar.terms().to_vec()).unwrap_or_default()
    }

    /// Up to `limit` matching clients whose ids sort above `after`, in order.
    pub(super) fn select(
        &self,
        selector: &Selector,
        after: &str,
        limit: usize,
    ) -> Vec<Arc<Client>> {
        lock(&self.state).select(selector, after).take(limit).collect()
    }

    /// The matching clients, and every change to any client from that moment on.
    pub(super) fn watch(
        &self,
        selector: &Selector,
    ) -> (Vec<Arc<Client>>, broadcast::Receiver<Change>) {
        let state = lock(&self.state);
        (state.select(selector, "").collect(), self.changes.subscribe())
    }

    fn publish(&self, index: &mut Index, old: Option<Arc<Client>>, new: &Arc<Client>) {
        if let Some(old) = &old {
            index.remove(old);
        }
        index.insert(&Arc::from(new.client_id.as_str()), new);
        self.audit.record(if old.is_some() { Event::Change } else { Event::Connect }, new.clone());
        let _ = self.changes.send(Change { old, new: Some(new.clone()) });
    }

    fn remove(&self, state: &mut State, id: &str, reason: &str) -> Vec<Stream> {
        let Some(Entry { client, streams, .. }) = state.entries.remove(id) else { return vec![] };
        state.index.remove(&client);
        self.audit.record(Event::Leave { reason: reason.to_owned() }, client.clone());
        let _ = self.changes.send(Change { old: Some(client), new: None });
        streams
    }
}

impl State {
    fn select(&self, selector: &Selector, after: &str) -> impl Iterator<Item = Arc<Client>> {
        let candidates = self.index.candidates(selector, after).map(|id| &self.entries[id].client);
        candidates.filter(|client| selector.matches(client)).cloned()
    }
}

/// Keeps `listed` while a stream still comes from it, so that two streams do not make it flap.
fn lasting_address(streams: &[Stream], listed: &str) -> String {
    let stream = streams.iter().find(|stream| stream.address == listed).or(streams.last());
    stream.map_or(listed, |stream| &stream.address).to_owned()
}
