//! Everything that exists between a start and the stop: links, routes and their tasks.

use std::future::Future;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::commands::CommandBounds;
use super::links::Links;
use super::routes::Routes;
use super::updates::TopicRefusal;
use super::{Client, Link, RetryDelay};
use crate::config::{Config, LogLevel};
use crate::error::{Error, ErrorKind, Result, printable};
use crate::transport::{Connection, Rpc};
use crate::wire::v2::{self, Code};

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
    pub(super) commands: CommandBounds,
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
            commands: CommandBounds::new(),
            runtime: Handle::current(),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
        })
    }

    /// Starts a task that cannot outlive this run. A panic ends only the task, and is logged.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        // Boxed first, as each layer around a future copies it.
        self.spawn_boxed(task.boxed());
    }

    fn spawn_boxed(&self, task: BoxFuture<'static, ()>) {
        let task = survive(self.client.clone(), task).map(drop);
        self.tasks.spawn_on(self.stop.clone().run_until_cancelled_owned(task), &self.runtime);
    }

    /// Starts a task that the client cannot do without, and starts it again after a panic.
    pub(crate) fn spawn_lasting<F: Future<Output = ()> + Send + 'static>(
        self: &Arc<Self>,
        task: impl Fn(Arc<Self>) -> F + Send + 'static,
    ) {
        let run = self.clone();
        self.spawn(async move {
            let mut delay = RetryDelay::default();
            loop {
                let attempt = task(run.clone());
                if survive(run.client.clone(), attempt).await {
                    return;
                }
                delay.wait().await;
            }
        });
    }

    pub(crate) fn until_stopped<T>(
        &self,
        work: impl Future<Output = Result<T>>,
    ) -> impl Future<Output = Result<T>> {
        let work = self.stop.run_until_cancelled(Box::pin(work));
        work.map(|outcome| outcome.unwrap_or_else(|| Err(Error::closed())))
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

    /// One signed call within `request-timeout`, after waiting as long for a link that is down. One
    /// that comes too late for its connection, as after GOAWAY, goes on the next.
    pub(crate) async fn call<Q: Rpc>(
        &self,
        link: &Link,
        config: &Config,
        request: &Q,
    ) -> Result<Q::Reply> {
        let limit = config.options().request_timeout;
        let mut may_repeat = true;
        loop {
            let connection = self.connection(link, limit).await.map_err(Error::unsent)?;
            match self.call_on(link, &connection, config, request, limit).await {
                Err(error) if error.is_unsent() && may_repeat => may_repeat = false,
                outcome => return outcome,
            }
        }
    }

    /// One signed call within `limit`, on this connection of `link` and no other.
    pub(crate) async fn call_on<Q: Rpc>(
        &self,
        link: &Link,
        connection: &Connection,
        config: &Config,
        request: &Q,
        limit: Duration,
    ) -> Result<Q::Reply> {
        let reply = connection.call(self.client.headers(config)?, request, limit).await;
        reply.map_err(|error| self.noticed(link, connection, error))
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

/// Whether `task` ended without a panic. Not an `async fn`, which would hold `task` twice over.
fn survive(client: Arc<Client>, task: impl Future<Output = ()>) -> impl Future<Output = bool> {
    AssertUnwindSafe(task).catch_unwind().map(move |outcome| {
        let Err(panic) = outcome else { return true };
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = printable(text.or(panic.downcast_ref().copied()).unwrap_or("no message"));
        let record = format!("a background task panicked, which is a bug in rmqcore: {text}");
        client.reporter.log(LogLevel::Error, record);
        false
    })
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use tokio::sync::mpsc;

    use super::*;
    use crate::config::ClientType;

    #[tokio::test]
    async fn a_panic_in_the_background_is_logged_and_a_lasting_task_starts_again() {
        let mut builder = Config::builder(ClientType::Producer);
        let config = builder.set("endpoints", "127.0.0.1:1").build().unwrap();
        let run = Run::new(Client::new(config, Default::default()).unwrap());
        let (sender, mut heard) = mpsc::unbounded_channel();
        let logged = sender.clone();
        run.client.reporter.logs.add(move |log| drop(logged.send(log.message.clone()))).detach();
        let mut next = async || timeout(Duration::from_secs(60), heard.recv()).await.unwrap();

        run.spawn(async { panic!("once") });
        assert!(next().await.unwrap().ends_with("a bug in rmqcore: once"));
        let starts = AtomicUsize::new(0);
        run.spawn_lasting(move |_| {
            let (start, sender) = (starts.fetch_add(1, Ordering::Relaxed), sender.clone());
            async move {
                assert!(start == 2, "start {start}");
                sender.send("at work".to_owned()).unwrap();
            }
        });
        for expected in ["start 0", "start 1", "at work"] {
            assert!(next().await.unwrap().ends_with(expected));
        }
    }
}
