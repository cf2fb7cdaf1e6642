//! Everything that exists between a start and the stop: links, routes and their tasks.

use std::future::Future;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::links::Links;
use super::routes::Routes;
use super::updates::TopicRefusal;
use super::{Client, Link};
use crate::config::Config;
use crate::error::{Error, ErrorKind, Result};
use crate::transport::{Connection, Rpc};
use crate::wire::v2::{self, Code};

/// Server commands being answered at once. More are refused as TOO_MANY_REQUESTS.
const MAX_COMMANDS: usize = 64;

pub(crate) struct Run {
    pub(crate) client: Arc<Client>,
    pub(crate) links: Links,
    pub(crate) routes: Routes,
    /// Held from sending Settings to their reply. Two links may lead to one proxy, which replies
    /// on whichever stream sent Settings last.
    pub(super) exchange: tokio::sync::Mutex<()>,
    /// Held while a change of Settings is put to the links.
    pub(super) update: tokio::sync::Mutex<Option<TopicRefusal>>,
    /// Set while links hold Settings that are not yet in force, so that they do not take them back.
    pub(super) is_proposing: AtomicBool,
    /// What a link falls back to when the server refuses the current Settings.
    pub(super) last_accepted: Mutex<Option<v2::Settings>>,
    pub(super) command_slots: Arc<Semaphore>,
    min_link_timeout: Duration,
    runtime: Handle,
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl Run {
    pub(super) fn new(client: Arc<Client>) -> Arc<Self> {
        Arc::new(Self {
            min_link_timeout: client.config().options().request_timeout.min(Duration::from_secs(1)),
            links: Links::new(client.config().options()),
            client,
            routes: Routes::default(),
            exchange: Default::default(),
            update: Default::default(),
            is_proposing: AtomicBool::new(false),
            last_accepted: Mutex::default(),
            command_slots: Arc::new(Semaphore::new(MAX_COMMANDS)),
            runtime: Handle::current(),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
        })
    }

    /// Starts a task that cannot outlive this run.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn_on(self.stop.clone().run_until_cancelled_owned(task), &self.runtime);
    }

    pub(crate) async fn until_stopped<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.stop.run_until_cancelled(work).await.unwrap_or_else(|| Err(Error::closed()))
    }

    pub(super) fn stop(&self) {
        self.stop.cancel();
        self.tasks.close();
    }

    /// After [`Self::stop`], waits for the tasks to be dropped, which takes each one turn.
    pub(super) async fn ended(&self) {
        self.tasks.wait().await;
    }

    /// `request-timeout` for dials, Settings and heartbeats. A change at run time cannot take it
    /// under a second, or it could cut the client off from the operator who would undo it.
    pub(super) fn link_timeout(&self) -> Duration {
        self.client.config().options().request_timeout.max(self.min_link_timeout)
    }

    /// One signed call within `request-timeout`, after waiting as long for a link that is down.
    pub(crate) async fn call<Q: Rpc>(
        &self,
        link: &Link,
        config: &Config,
        request: &Q,
    ) -> Result<Q::Reply> {
        let limit = config.options().request_timeout;
        let connection = self.connection(link, limit).await?;
        let reply = connection.call(self.client.headers(config)?, request, limit).await;
        reply.map_err(|error| self.noticed(link, &connection, error))
    }

    pub(crate) async fn connection(&self, link: &Link, limit: Duration) -> Result<Connection> {
        match link.connection() {
            Some(connection) => Ok(connection),
            None => timeout(limit, link.ready()).await.unwrap_or_else(|_| Err(link.last_error())),
        }
    }

    /// Starts whatever repair a failed call points to, and adds the address to its error.
    pub(crate) fn noticed(&self, link: &Link, connection: &Connection, error: Error) -> Error {
        match error.kind() {
            _ if error.rocketmq_code() == Some(Code::UnrecognizedClientType.into()) => {
                link.resend_settings()
            }
            ErrorKind::Unauthorized => self.client.credentials_wanted.notify_one(),
            ErrorKind::Unavailable | ErrorKind::Timeout => link.probe(),
            _ => {}
        }
        error.context(connection.address())
    }
}
