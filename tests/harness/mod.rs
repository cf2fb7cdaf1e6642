//! The library's mock cluster behind a port that records every request, and that tests can break in
//! ways no user needs: TLS, ACL, frozen connections, odd routes and malformed replies. What a broker
//! does is the mock's alone. Include it with `#[path = "../harness/mod.rs"] mod harness;`.
//!
//! It runs on a runtime of its own, so every method is a plain blocking call. Calls are told apart
//! by their request type: `v2::Settings` stands for Settings on the Telemetry stream, and
//! `v2::TelemetryCommand` for the client's other commands, which are its answers.

// Each test target uses a part of this.
#![allow(dead_code, unused_imports)]

mod batch;
mod ledger;
mod listener;
mod raw;
mod relay;
pub mod remoting;
mod script;
mod service;
mod telemetry;
mod tls;
mod wait;

use std::any::TypeId;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use rmqcore::mock::MockCluster;
use rmqcore::wire::v2::{self, telemetry_command::Command};
use tokio_util::sync::CancellationToken;

use ledger::Ledger;
pub use ledger::Seen;
pub use listener::ClosedPort;
use listener::{Listener, Order};
pub use raw::framed;
pub use relay::{Harm, Relay, frame};
pub use script::{Fault, Script, Topic, endpoints};
pub use service::signature_is_valid;
pub use tls::{Authority, Identity};
pub use wait::{Wait, eventually, spawn, wait_for};

/// It starts with the normal topics `orders` and `refunds`, and no ACL.
pub struct Proxy {
    shared: Arc<Shared>,
    port: ClosedPort,
    tls: Option<Arc<rustls::ServerConfig>>,
    listener: Mutex<Option<Listener>>,
}

struct Shared {
    address: SocketAddr,
    state: Mutex<State>,
    mock: MockCluster,
}

#[derive(Default)]
struct State {
    script: Script,
    ledger: Ledger,
    /// The topics that have had messages, each with the group that polled it last.
    topics: BTreeMap<String, String>,
    /// Cancelled to end the Telemetry streams.
    streams: CancellationToken,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn note_topic(&self, message: &v2::Message) {
        self.state().topics.entry(message.topic.clone().unwrap().name).or_default();
    }

    fn put(&self, broker: &str, messages: Vec<v2::Message>) {
        messages.iter().for_each(|message| self.note_topic(message));
        self.mock.proxy().put(broker, messages).unwrap();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Proxy {
    /// Listens in plaintext.
    pub fn start() -> Self {
        Self::listening(None)
    }

    /// Listens with TLS. With `clients`, it demands a certificate from that authority.
    pub fn start_tls(identity: &Identity, clients: Option<&Authority>) -> Self {
        Self::listening(Some(tls::server_config(identity, clients)))
    }

    fn listening(tls: Option<Arc<rustls::ServerConfig>>) -> Self {
        let port = ClosedPort::new();
        let mock = MockCluster::start().unwrap();
        let shared = Arc::new(Shared { address: port.0, state: Mutex::default(), mock });
        let proxy = Self { shared, port, tls, listener: Mutex::default() };
        proxy.script(|_| ());
        proxy.resume();
        proxy
    }

    /// `127.0.0.1:port`, the value for `endpoints`.
    pub fn address(&self) -> String {
        self.port.address()
    }

    /// Changes how it behaves from now on.
    pub fn script(&self, edit: impl FnOnce(&mut Script)) {
        let script = &mut self.shared.state().script;
        edit(script);
        script.declare_topics(&self.shared.mock);
    }

    /// Fails one more call of this type.
    pub fn fail_next<T: 'static>(&self, fault: Fault) {
        self.script(|script| script.next.entry(TypeId::of::<T>()).or_default().push_back(fault));
    }

    /// Fails every call of this type, until [`heal`](Self::heal).
    pub fn fail_all<T: 'static>(&self, fault: Fault) {
        self.fail_if(move |_: &T| Some(fault.clone()));
    }

    /// Fails the calls of this type that `rule` picks, until [`heal`](Self::heal).
    pub fn fail_if<T: 'static>(&self, mut rule: impl FnMut(&T) -> Option<Fault> + Send + 'static) {
        let rule: script::Rule = Box::new(move |request| rule(request.downcast_ref()?));
        self.script(|script| drop(script.rules.insert(TypeId::of::<T>(), rule)));
    }

    /// Stops failing calls of this type.
    pub fn heal<T: 'static>(&self) {
        self.script(|script| drop(script.rules.remove(&TypeId::of::<T>())));
    }

    /// Answers each call of `method`, such as `QueryRoute`, with these bytes. Such calls are not
    /// recorded.
    pub fn reply_raw<I>(&self, method: &'static str, bytes: impl Fn() -> I + Send + Sync + 'static)
    where
        I: Iterator<Item = Bytes> + Send + 'static,
    {
        let reply: raw::RawReply = Arc::new(move || Box::new(bytes()));
        self.script(|script| drop(script.raw.insert(method, reply)));
    }

    /// Undoes [`reply_raw`](Self::reply_raw).
    pub fn reply_properly(&self) {
        self.script(|script| script.raw.clear());
    }

    /// Every request of this type so far, in order, the failed ones too.
    pub fn seen<T: Clone + 'static>(&self) -> Vec<Seen<T>> {
        self.shared.state().ledger.all()
    }

    /// Waits for a request of this type that `matches`, and returns the first.
    #[track_caller]
    pub fn wait_for<T: Clone + 'static>(&self, matches: impl Fn(&Seen<T>) -> bool) -> Seen<T> {
        wait_for(std::any::type_name::<T>(), || self.seen().into_iter().find(&matches))
    }

    /// Waits until there have been `count` requests of this type, and returns all.
    #[track_caller]
    pub fn wait_for_count<T: Clone + 'static>(&self, count: usize) -> Vec<Seen<T>> {
        let what = format!("{count} of {}", std::any::type_name::<T>());
        wait_for(&what, || Some(self.seen()).filter(|seen| seen.len() >= count))
    }

    /// How many TCP connections it has accepted.
    pub fn connections(&self) -> usize {
        self.shared.state().ledger.accepted
    }

    /// How many of them are still open.
    pub fn open_connections(&self) -> usize {
        self.shared.state().ledger.open
    }

    /// Sends a server command to each client, on the stream that last sent its Settings. Waits for
    /// there to be one. The answers are in `seen::<v2::TelemetryCommand>()`.
    #[track_caller]
    pub fn command(&self, command: Command) {
        eventually("a Telemetry stream", || self.shared.mock.proxy().tell_all(&command));
    }

    /// Ends every Telemetry stream with OK, and leaves the connections open.
    pub fn end_streams(&self) {
        std::mem::take(&mut self.shared.state().streams).cancel();
    }

    /// Forgets every client's Settings, as after their expiry.
    pub fn forget_settings(&self) {
        self.shared.mock.restart_proxy().unwrap();
    }

    /// The Settings that it has accepted from this client, and still holds.
    pub fn settings_of(&self, client_id: &str) -> Option<v2::Settings> {
        self.shared.mock.proxy().settings_of(client_id)
    }

    /// Stops reading and writing on the open connections, without closing them.
    pub fn freeze(&self) {
        lock(&self.listener).iter().for_each(|listener| listener.order(Order::Freeze));
    }

    /// Sends GOAWAY on the open connections; their calls may finish.
    pub fn go_away(&self) {
        lock(&self.listener).iter().for_each(|listener| listener.order(Order::GoAway));
    }

    /// Dies: connections drop, the port refuses, Settings are lost. Messages and the ledger stay.
    pub fn stop(&self) {
        if let Some(listener) = lock(&self.listener).take() {
            listener.stop();
        }
        self.forget_settings();
    }

    /// Listens again on the same port.
    pub fn resume(&self) {
        lock(&self.listener)
            .get_or_insert_with(|| Listener::start(self.shared.clone(), self.tls.clone()));
    }

    /// [`stop`](Self::stop), then [`resume`](Self::resume).
    pub fn restart(&self) {
        self.stop();
        self.resume();
    }

    /// Stores a [`message`] for consumers, on the broker that topics have by default.
    pub fn put(&self, message: v2::Message) {
        self.put_on(script::DEFAULT_BROKER, message);
    }

    /// Stores several so that no poll gets only some of them.
    pub fn put_together(&self, messages: impl IntoIterator<Item = v2::Message>) {
        self.shared.put(script::DEFAULT_BROKER, messages.into_iter().collect());
    }

    /// Stores a [`message`] on this broker.
    pub fn put_on(&self, broker: &str, message: v2::Message) {
        self.shared.put(broker, vec![message]);
    }

    pub fn mock(&self) -> &MockCluster {
        &self.shared.mock
    }

    /// The messages that were sent or put, and are not yet acknowledged or dead-lettered.
    pub fn stored(&self) -> Vec<v2::Message> {
        let (topics, mock) = (self.shared.state().topics.clone(), self.shared.mock.proxy());
        topics.iter().flat_map(|(topic, group)| mock.backlog(topic, group)).collect()
    }
}

/// A message as a consumer or a server command gets it.
pub fn message(topic: &str, id: &str, body: impl Into<Bytes>) -> v2::Message {
    v2::Message {
        topic: Some(v2::Resource { name: topic.to_owned(), ..Default::default() }),
        system_properties: Some(v2::SystemProperties {
            message_id: id.to_owned(),
            ..Default::default()
        }),
        body: body.into(),
        ..Default::default()
    }
}
