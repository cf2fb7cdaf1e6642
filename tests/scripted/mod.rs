//! A proxy on loopback that tests can script, break and question. Include it with
//! `#[path = "../scripted/mod.rs"] mod scripted;` in a target that requires the `gateway` feature.
//!
//! It runs on a runtime of its own, so every method is a plain blocking call. Calls are told apart
//! by their request type: `v2::Settings` stands for Settings on the Telemetry stream, and
//! `v2::TelemetryCommand` for the client's other commands, which are its answers.

// Each test target uses a part of this.
#![allow(dead_code, unused_imports)]

mod batch;
mod ledger;
mod listener;
mod queue;
mod raw;
mod relay;
pub mod remoting;
mod script;
mod service;
mod telemetry;
mod tls;
mod wait;

use std::any::TypeId;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use rmqcore::wire::v2::{self, telemetry_command::Command};
use tokio::sync::Notify;

use ledger::Ledger;
pub use ledger::Seen;
pub use listener::ClosedPort;
use listener::{Listener, Order};
use queue::Queue;
pub use queue::message;
pub use raw::framed;
pub use relay::{Harm, Relay, frame};
pub use script::{Fault, Script, Topic, endpoints};
pub use service::signature_is_valid;
use telemetry::Streams;
pub use tls::{Authority, Identity};
pub use wait::{Wait, eventually, spawn, wait_for};

/// A scripted proxy. It starts with the normal topics `orders` and `refunds`, and no ACL.
pub struct Proxy {
    shared: Arc<Shared>,
    port: ClosedPort,
    tls: Option<Arc<rustls::ServerConfig>>,
    listener: Mutex<Option<Listener>>,
}

struct Shared {
    address: SocketAddr,
    state: Mutex<State>,
    /// Rings when a message may have become visible.
    stocked: Notify,
}

#[derive(Default)]
struct State {
    script: Script,
    ledger: Ledger,
    queue: Queue,
    streams: Streams,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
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
        let shared =
            Arc::new(Shared { address: port.0, state: Mutex::default(), stocked: Notify::new() });
        let proxy = Self { shared, port, tls, listener: Mutex::default() };
        proxy.resume();
        proxy
    }

    /// `127.0.0.1:port`, the value for `endpoints`.
    pub fn address(&self) -> String {
        self.port.address()
    }

    /// Changes how it behaves from now on.
    pub fn script(&self, edit: impl FnOnce(&mut Script)) {
        edit(&mut self.shared.state().script);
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
        eventually("a Telemetry stream", || self.shared.state().streams.send(&command));
    }

    /// Ends every Telemetry stream with OK, and leaves the connections open.
    pub fn end_streams(&self) {
        self.shared.state().streams.end();
    }

    /// Forgets every client's Settings, as after their expiry.
    pub fn forget_settings(&self) {
        self.shared.state().streams.settings.clear();
    }

    /// The Settings that it has accepted from this client, and still holds.
    pub fn settings_of(&self, client_id: &str) -> Option<v2::Settings> {
        self.shared.state().streams.settings.get(client_id).cloned()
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
        self.shared.state().streams = Streams::default();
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
        let mut state = self.shared.state();
        messages.into_iter().for_each(|it| _ = state.queue.push(script::DEFAULT_BROKER, it));
        self.shared.stocked.notify_waiters();
    }

    /// Stores a [`message`] on this broker.
    pub fn put_on(&self, broker: &str, message: v2::Message) {
        self.shared.state().queue.push(broker, message);
        self.shared.stocked.notify_waiters();
    }

    /// The messages that were sent or put, and are not yet acknowledged or dead-lettered.
    pub fn stored(&self) -> Vec<v2::Message> {
        self.shared.state().queue.messages()
    }
}
