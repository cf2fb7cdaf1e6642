//! The clients that are connected and accepted, keyed by client id.
//!
//! A client is *listed* once the server accepts its Settings on a Telemetry stream. It is removed
//! when its last stream ends, when it sends `NotifyClientTermination`, or after `--idle-timeout`
//! with neither a heartbeat nor Settings.
//!
//! Invariant: an entry has at least one stream, and the entries, the index, each `ClientState` and
//! the events for watchers change together under one lock. Relayed RPCs avoid that lock: see
//! `client_state`.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use tokio::sync::broadcast;
use tokio::time::Instant;

use super::client_state::{ClientCache, ClientState, Listing, ProxyIndex};
use super::command_channel::CommandChannel;
use super::index::Index;
use crate::gateway::common::Selector;
use crate::gateway::observe::{Audit, Event, Metrics};
use crate::gateway::overrides::{ControlGuard, ControlStream, Documents};
use crate::runtime::lock;
use crate::wire::v1::{Client, Term};
use crate::wire::v2::{Code, Status};

/// A client may hold a stream for each of its endpoints, and replace one before closing it.
const MAX_STREAMS_PER_CLIENT: usize = 8;
const MAX_WATCH_BACKLOG: usize = 4096;

/// A client before and after a change; `None` where it was not listed.
#[derive(Clone)]
pub(crate) struct ClientChange {
    pub(crate) old: Option<Arc<Client>>,
    pub(crate) new: Option<Arc<Client>>,
}

/// A client, and its control stream if it has one.
pub(crate) struct Controlled {
    pub(crate) client: Arc<Client>,
    pub(crate) control: Option<Arc<ControlStream>>,
    pub(crate) state: Arc<ClientState>,
}

pub(crate) struct Registry {
    table: Mutex<Table>,
    /// How many clients have ever joined. It changes only under the lock of `table`.
    joins: AtomicU64,
    changes: broadcast::Sender<ClientChange>,
    max_clients: usize,
    audit: Audit,
    metrics: Arc<Metrics>,
}

#[derive(Default)]
struct Table {
    entries: HashMap<Arc<str>, Entry>,
    index: Index,
}

struct Entry {
    client: Arc<Client>,
    /// Never empty. The last is the one whose Settings were accepted last.
    streams: Vec<Stream>,
    /// The part that connections cache.
    state: Arc<ClientState>,
}

struct Stream {
    commands: Arc<CommandChannel>,
    address: String,
    control: Option<ControlGuard>,
}

impl Entry {
    /// The newest control stream that is open.
    fn control(&self) -> Option<Arc<ControlStream>> {
        let guard = self.streams.iter().rev().filter_map(|stream| stream.control.as_ref());
        guard.map(|guard| &guard.0).find(|control| control.is_open()).cloned()
    }
}

impl Registry {
    pub(crate) fn new(max_clients: usize, audit: Audit, metrics: Arc<Metrics>) -> Self {
        let changes = broadcast::Sender::new(MAX_WATCH_BACKLOG);
        Self { table: Mutex::default(), joins: 0.into(), changes, max_clients, audit, metrics }
    }

    /// Lists `client`, whose Settings were accepted on `commands`, unless the registry is full.
    pub(crate) fn accept(
        &self,
        commands: &Arc<CommandChannel>,
        mut client: Client,
    ) -> Result<(), Status> {
        let mut table = lock(&self.table);
        let (old, mut streams, state) = match table.entries.remove(client.client_id.as_str()) {
            Some(entry) => (Some(entry.client), entry.streams, entry.state),
            None if table.entries.len() >= self.max_clients => {
                let limit = self.max_clients;
                let why = format!("the gateway holds its limit of {limit} clients (--max-clients)");
                return Err(Status::new(Code::TooManyRequests, why));
            }
            None => {
                let joins = self.joins.fetch_add(1, SeqCst);
                (None, Vec::with_capacity(1), ClientState::unlisted(&client.client_id, joins))
            }
        };
        let known = streams.iter().position(|stream| Arc::ptr_eq(&stream.commands, commands));
        let control = known.and_then(|at| streams.remove(at).control);
        if streams.len() == MAX_STREAMS_PER_CLIENT {
            let why = format!("this client id has {MAX_STREAMS_PER_CLIENT} newer streams");
            streams.remove(0).commands.end(tonic::Status::resource_exhausted(why));
        }
        streams.push(Stream {
            commands: commands.clone(),
            address: client.address.clone(),
            control,
        });
        client.connect_time = Some(SystemTime::now().into());
        if let Some(old) = &old {
            client.connect_time = old.connect_time;
            client.address = lasting_address(&streams, &old.address);
        }
        let has_changed = old.as_deref() != Some(&client);
        // The index keeps an unchanged client, so a copy would only take memory.
        let client = old.clone().filter(|_| !has_changed).unwrap_or_else(|| Arc::new(client));
        let entry = Entry { client, streams, state: state.clone() };
        let mut listing = state.listing();
        let mut kept = listing.take().unwrap_or_default();
        // Releases the old labels first, so that at the limit they can make way for the new ones.
        kept.series = self.metrics.unlisted.clone();
        let (series, proxy) = (self.metrics.series(&entry.client), session_proxy(&entry.streams));
        series.adopt(&mut kept.traffic);
        let (client, last_heard) = (entry.client.clone(), Instant::now());
        *listing = Some(Listing { client, series, proxy, last_heard, restrictions: None, ..kept });
        drop(listing);
        if has_changed {
            self.publish(&mut table.index, &entry, old);
            let controls = entry.streams.iter().filter_map(|stream| stream.control.as_ref());
            controls.for_each(|guard| guard.0.set_client(&entry.client));
        }
        table.entries.insert(state.id.clone(), entry);
        Ok(())
    }

    /// Forgets a stream that has ended, and its client if it has no other.
    pub(crate) fn detach(&self, id: &str, commands: &Arc<CommandChannel>, reason: &str) {
        let table = &mut *lock(&self.table);
        let Some(entry) = table.entries.get_mut(id) else { return };
        entry.streams.retain(|stream| !Arc::ptr_eq(&stream.commands, commands));
        if entry.streams.is_empty() {
            self.remove(table, id, reason);
            return;
        }
        if let Some(listing) = &mut *entry.state.listing() {
            listing.proxy = session_proxy(&entry.streams);
        }
        let address = lasting_address(&entry.streams, &entry.client.address);
        if address != entry.client.address {
            let moved = Arc::new(Client { address, ..Client::clone(&entry.client) });
            let old = std::mem::replace(&mut entry.client, moved);
            self.publish(&mut table.index, entry, Some(old));
        }
    }

    /// The current state of the client `id`. It takes the global lock only if `cache` lacks it.
    pub(crate) fn state_of(&self, id: &str, cache: &ClientCache) -> Arc<ClientState> {
        let joins = self.joins.load(SeqCst);
        cache.get(id, joins, || {
            let listed = lock(&self.table).entries.get(id).map(|entry| entry.state.clone());
            listed.unwrap_or_else(|| ClientState::unlisted(id, joins))
        })
    }

    /// Removes a client that sent `NotifyClientTermination`. Its streams are ended after a grace
    /// period, unless it closes them first.
    pub(crate) fn terminate(&self, id: &str, idle_timeout: Duration) {
        const GRACE: Duration = Duration::from_secs(10);
        for stream in self.remove(&mut lock(&self.table), id, "terminated") {
            let commands = Arc::downgrade(&stream.commands);
            tokio::spawn(async move {
                tokio::time::sleep(GRACE.min(idle_timeout)).await;
                commands.upgrade().inspect(|commands| {
                    commands.end(tonic::Status::unavailable("the client has terminated"))
                });
            });
        }
    }

    /// Runs [`Self::expire`] until it is cancelled.
    pub(crate) async fn keep_expiring(self: Arc<Self>, timeout: Duration) {
        const CHECKS_PER_TIMEOUT: u32 = 8;
        loop {
            tokio::time::sleep(timeout / CHECKS_PER_TIMEOUT).await;
            self.expire(timeout);
        }
    }

    /// Removes the clients with no heartbeat or Settings for `timeout`, and ends their streams, so
    /// that a live one sends its Settings again. A relayed Python client keeps its stream, as it
    /// would at a proxy: on a new one it would send Settings five minutes later.
    fn expire(&self, timeout: Duration) {
        let mut table = lock(&self.table);
        let is_idle = |listing: &Listing| listing.last_heard.elapsed() >= timeout;
        let idle =
            table.entries.values().filter(|it| it.state.listing().as_ref().is_some_and(is_idle));
        for client in idle.map(|entry| entry.client.clone()).collect::<Vec<_>>() {
            for Stream { commands, .. } in self.remove(&mut table, &client.client_id, "idle") {
                if client.language != "python" || commands.proxy.get().is_none() {
                    commands
                        .end(tonic::Status::unavailable(format!("no heartbeat for {timeout:?}")));
                }
            }
        }
    }

    /// Forgets every client now, though the tasks of its streams may take a moment to end.
    pub(crate) fn clear(&self) {
        let mut table = lock(&self.table);
        for id in table.entries.keys().cloned().collect::<Vec<_>>() {
            self.remove(&mut table, &id, "shutdown");
        }
    }

    pub(crate) fn len(&self) -> usize {
        lock(&self.table).entries.len()
    }

    pub(crate) fn get(&self, id: &str) -> Option<Arc<Client>> {
        lock(&self.table).entries.get(id).map(|entry| entry.client.clone())
    }

    /// The stream on which the client takes commands.
    pub(crate) fn commands(&self, id: &str) -> Option<Arc<CommandChannel>> {
        Some(lock(&self.table).entries.get(id)?.streams.last()?.commands.clone())
    }

    /// Attaches a new control stream, replacing any earlier one, to the Telemetry stream that was
    /// offered `token`. Behind an HTTP load balancer the two come on different connections.
    pub(crate) fn open_control(
        &self,
        id: &str,
        token: Option<&[u8]>,
        documents: Documents,
    ) -> Option<(Arc<CommandChannel>, Arc<ControlStream>)> {
        let mut table = lock(&self.table);
        let entry = table.entries.get_mut(id)?;
        let stream = entry
            .streams
            .iter_mut()
            .find(|stream| stream.commands.offer.as_ref().is_some_and(|t| t.accepts(token)))?;
        let control = Arc::new(ControlStream::new(entry.client.clone(), documents));
        stream.control = Some(ControlGuard(control.clone()));
        entry.state.with_listing(|listing| listing.control = Some(control.clone()));
        Some((stream.commands.clone(), control))
    }

    /// For a client that is listed, its control stream if it has one.
    pub(crate) fn control(&self, id: &str) -> Option<Option<Arc<ControlStream>>> {
        lock(&self.table).entries.get(id).map(Entry::control)
    }

    /// The matching clients in order, each with its control stream if it has one.
    pub(crate) fn controls(&self, selector: &Selector) -> Vec<Controlled> {
        let table = lock(&self.table);
        let with_control = |client: &Arc<Client>| {
            let entry = &table.entries[client.client_id.as_str()];
            Controlled {
                client: client.clone(),
                control: entry.control(),
                state: entry.state.clone(),
            }
        };
        table.index.select(selector, "").map(with_control).collect()
    }

    /// How many matching clients have each value of `key`, or none, in no order.
    pub(crate) fn count(&self, selector: &Selector, key: &str) -> Vec<(Option<String>, u64)> {
        let table = lock(&self.table);
        table
            .index
            .count(selector, key)
            .into_iter()
            .map(|(value, count)| (value.map(str::to_owned), count as u64))
            .collect()
    }

    /// A selector that some clients match, and of which `selector` may be a misspelling.
    pub(crate) fn suggest(&self, selector: &Selector) -> Vec<Term> {
        let table = lock(&self.table);
        let similar = Selector::new(table.index.correct(selector.terms())).ok();
        let similar =
            similar.filter(|it| it != selector && table.index.select(it, "").next().is_some());
        similar.map(|similar| similar.terms().to_vec()).unwrap_or_default()
    }

    /// Up to `limit` matching clients whose ids sort above `after`, in order.
    pub(crate) fn select(
        &self,
        selector: &Selector,
        after: &str,
        limit: usize,
    ) -> Vec<Arc<Client>> {
        lock(&self.table).index.select(selector, after).take(limit).cloned().collect()
    }

    /// The matching clients, and every change to any client from that moment on.
    pub(crate) fn watch(
        &self,
        selector: &Selector,
    ) -> (Vec<Arc<Client>>, broadcast::Receiver<ClientChange>) {
        let table = lock(&self.table);
        (table.index.select(selector, "").cloned().collect(), self.changes.subscribe())
    }

    /// Brings the index, the audit log and the watchers up to date with a client that is listed.
    fn publish(&self, index: &mut Index, entry: &Entry, old: Option<Arc<Client>>) {
        if let Some(old) = &old {
            index.remove(&old.client_id);
        }
        let new = entry.client.clone();
        index.insert(&new);
        self.audit.record(if old.is_some() { Event::Change } else { Event::Connect }, new.clone());
        let _ = self.changes.send(ClientChange { old, new: Some(new) });
    }

    fn remove(&self, table: &mut Table, id: &str, reason: &str) -> Vec<Stream> {
        let Some(Entry { client, streams, state }) = table.entries.remove(id) else {
            return vec![];
        };
        *state.listing() = None;
        table.index.remove(id);
        self.audit.record(Event::Leave { reason: reason.to_owned() }, client.clone());
        let _ = self.changes.send(ClientChange { old: Some(client), new: None });
        streams
    }
}

/// The proxy of the relayed stream whose Settings were accepted last.
fn session_proxy(streams: &[Stream]) -> Option<ProxyIndex> {
    streams.iter().rev().find_map(|stream| stream.commands.proxy.get().copied())
}

/// The address to show. It stays `listed` while a stream still comes from there, so that it does
/// not flap between two streams.
fn lasting_address(streams: &[Stream], listed: &str) -> String {
    let stream = streams.iter().find(|stream| stream.address == listed).or(streams.last());
    stream.map_or(listed, |stream| &stream.address).to_owned()
}
