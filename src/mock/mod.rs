//! A RocketMQ cluster in memory, for tests. [`MockCluster`] is where to start, and `docs/testing.md`
//! says where it differs from a real one.
//!
//! One port serves the proxy's gRPC service (`proxy`) and the remoting protocol (`remoting`). Both
//! work on one `State`, under one lock: the messages (`store`), what each consumer group has got
//! (`groups`), and the connected clients (`clients`).

mod clients;
mod faults;
mod filter;
mod groups;
mod options;
mod proxy;
mod remoting;
mod sending;
mod server;
mod state;
mod store;

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::time::Duration;

pub use self::faults::Fault;
pub use self::options::{GroupOptions, MockOptions, TopicOptions};
#[doc(hidden)]
pub use self::proxy::Proxy;
use self::server::Server;
use self::state::{Shared, State};
use crate::config::names::{check_group, check_topic};
use crate::error::Result;
use crate::message::{Origin, ReceivedMessage};

/// For all the compressed bodies of one listing. Past it they are empty.
const MAX_INFLATED: usize = 256 << 20;

/// A cluster with its proxy, on a loopback port and a thread of its own. Dropping it stops it.
///
/// ```
/// # use rmqcore::{ClientType, Config, Message, Producer, mock::MockCluster};
/// # #[tokio::main] async fn main() -> rmqcore::Result<()> {
/// let mock = MockCluster::start()?;
/// let mut config = Config::builder(ClientType::Producer);
/// let producer = Producer::new(config.set("endpoints", mock.endpoints()).build()?)?;
/// producer.start().await?;
/// producer.send(Message::new("orders", "hello")).await?;
/// assert_eq!(mock.messages("orders")?[0].body(), "hello");
/// # producer.close().await }
/// ```
pub struct MockCluster {
    shared: Arc<Shared>,
    server: Server,
}

impl MockCluster {
    /// One broker, on which topics and groups appear when they are first used.
    pub fn start() -> Result<Self> {
        Self::start_with(MockOptions::default())
    }

    /// It takes connections once this returns.
    pub fn start_with(options: MockOptions) -> Result<Self> {
        options.check()?;
        let shared = Arc::new(Shared::new(&options));
        let server = Server::start(options.listen, shared.clone())?;
        Ok(Self { shared, server })
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.server.address
    }

    /// The value for a client's `endpoints`, and for a pull consumer's `pull.endpoints` too.
    pub fn endpoints(&self) -> String {
        format!("http://{}", self.address())
    }

    /// Declares a topic that takes one type of message. One that was not declared takes every type.
    pub fn create_topic(&self, name: &str, options: TopicOptions) -> Result<()> {
        check_topic(name)?;
        self.change(|state| state.store.declare(name, options.message_type, options.queues))?
    }

    /// Declares a consumer group, or changes it. Clients learn of it when they connect.
    pub fn create_group(&self, name: &str, options: GroupOptions) -> Result<()> {
        check_group(name)?;
        options.check()?;
        let set = |state: &mut State| state.groups.named(name)?.set_options(options);
        self.change(set)?.map_err(|status| status.to_error())
    }

    /// What a topic holds, in the order stored, and then the delayed messages that are not yet due.
    /// A transaction shows once it is committed. Dead letters are in the topic `%DLQ%GROUP`.
    pub fn messages(&self, topic: &str) -> Result<Vec<ReceivedMessage>> {
        self.list(topic, None)
    }

    /// Those of [`messages`](Self::messages) that `group` has not yet acked, dead-lettered,
    /// committed or filtered out.
    pub fn backlog(&self, topic: &str, group: &str) -> Result<Vec<ReceivedMessage>> {
        self.list(topic, Some(group))
    }

    /// Moves the cluster's clock on: delayed messages come due, retries and expired deliveries
    /// become visible, and open transactions are checked. Clients' own timers are not affected.
    pub fn advance(&self, by: Duration) -> Result<()> {
        self.change(|state| state.advance(by))?
    }

    /// Has RPCs fail or wait. Of several faults that match an RPC, the oldest applies.
    pub fn inject(&self, fault: Fault) -> Result<()> {
        self.change(|state| state.faults.add(fault))?
    }

    /// Removes all faults, and lets the RPCs that they delay go on.
    pub fn clear_faults(&self) -> Result<()> {
        self.change(|state| state.faults.clear())
    }

    /// Takes the proxy down: connections break, new ones are closed, and clients' Settings are
    /// forgotten. Messages and the groups' progress stay.
    pub fn stop_proxy(&self) -> Result<()> {
        self.change(State::stop_proxy)
    }

    /// Brings the proxy back, on the same port.
    pub fn resume_proxy(&self) -> Result<()> {
        self.change(State::resume_proxy)
    }

    /// [`stop_proxy`](Self::stop_proxy), then [`resume_proxy`](Self::resume_proxy).
    pub fn restart_proxy(&self) -> Result<()> {
        self.stop_proxy().and_then(|()| self.resume_proxy())
    }

    /// The gRPC service, for this project's tests, which serve it with faults of their own.
    #[doc(hidden)]
    pub fn proxy(&self) -> Proxy {
        Proxy::new(self.shared.clone())
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> Result<T> {
        self.server.check_process().map(|()| change(&mut self.shared.state()))
    }

    fn list(&self, topic: &str, group: Option<&str>) -> Result<Vec<ReceivedMessage>> {
        check_topic(topic)?;
        let listed = self.change(|state| state.list(topic, group))?;
        let (sender, decoded) = mpsc::channel();
        // Inflating a body needs a runtime, and the caller may be on one that must not be entered.
        self.server.runtime.spawn(async move {
            let mut room = MAX_INFLATED;
            for stored in listed {
                let origin = Origin::new(
                    "",
                    &stored.message.topic.clone().unwrap_or_default().name,
                    &stored.broker,
                    false,
                );
                let message = stored.message.clone();
                let message = ReceivedMessage::decode(message, 0, origin, room).await;
                room -= if stored.message.is_compressed() { message.body().len() } else { 0 };
                let _ = sender.send(message);
            }
        });
        Ok(decoded.into_iter().collect())
    }
}

impl fmt::Debug for MockCluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MockCluster").field(&self.address()).finish()
    }
}
