//! A client's start and close, each under one deadline.
//!
//! A client is *idle*, *starting*, *running*, *closing* or *closed*. A start makes a [`Cluster`]
//! (this client's links, routes and tasks), and one that fails drops it and returns to idle. A
//! close refuses new work, drains the data path and tells the proxies; an abort skips to closed.
//! Invariant: the phase owns the cluster, and whoever takes the cluster out of it stops its tasks,
//! so nothing outlives a close.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, join_all};
use futures_util::{StreamExt, TryStreamExt, stream};
use once_cell::sync::OnceCell;
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::client::Client;
use super::cluster::{CONCURRENT_ROUTE_QUERIES, Cluster};
use super::events::Event;
use super::link::Link;
use super::retry::RetryDelay;
use super::routes::Route;
use super::settings_sync::{SettingsSync, configured_topics};
use super::{control, credentials, lite_sync, metrics_export, server_commands};
use crate::config::{Applier, ClientType, Config, LogLevel, Reloaded, format_duration};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::lock;
use crate::settings::{self, UserAgent};
use crate::transport::Identity;
use crate::wire::v2;

/// Reserved for NotifyClientTermination: this, or a quarter of `close-timeout` if that is less.
const TERMINATION_TIME: Duration = Duration::from_secs(1);

/// The producer or consumer on top of a session.
pub(crate) trait DataPath: Send + Sync {
    /// Runs at the beginning of each start, before anything is connected.
    fn on_start(self: Arc<Self>, _: &Arc<Cluster>) {}

    /// Gets ready for a configuration: at the end of a start, and before a change takes effect. An
    /// error fails that start or change.
    fn prepare(self: Arc<Self>, _: Arc<Cluster>, _: Config) -> BoxFuture<'static, Result<()>> {
        async { Ok(()) }.boxed()
    }

    /// Takes no new work and finishes the old by `deadline`, or reports what is left.
    fn drain(
        self: Arc<Self>,
        cluster: Arc<Cluster>,
        deadline: Instant,
    ) -> BoxFuture<'static, Result<()>>;

    /// How many messages an abort would lose.
    fn unsent(&self) -> usize {
        0
    }
}

#[derive(Clone)]
enum Phase {
    Idle,
    Starting(Arc<Cluster>),
    Running(Arc<Cluster>),
    Closing(Arc<Cluster>),
    Closed,
}

pub(crate) struct Lifecycle {
    pub(crate) client: Arc<Client>,
    pub(super) settings: Arc<SettingsSync>,
    phase: watch::Sender<Phase>,
    /// Cancelled once a close or an abort has nothing left to do.
    pub(super) ended: CancellationToken,
    data_path: OnceCell<Weak<dyn DataPath>>,
    /// What a close left unfinished. Every later close reports it again.
    close_error: OnceCell<Error>,
}

impl Lifecycle {
    pub(super) fn new(config: Config, user_agent: &UserAgent) -> Result<Arc<Self>> {
        let identity = Identity::new(user_agent, &config.options().namespace)?;
        Ok(Arc::new_cyclic(|this: &Weak<Self>| {
            let client =
                Arc::new(Client::new(identity, config, user_agent, Arc::new(this.clone())));
            let settings = Arc::new(SettingsSync::new(client.clone()));
            let (ended, data_path, close_error) = Default::default();
            Self {
                client,
                settings,
                phase: watch::Sender::new(Phase::Idle),
                ended,
                data_path,
                close_error,
            }
        }))
    }

    /// Puts a data path on this session. There can be one, and it must suit the configuration.
    pub(crate) fn attach(&self, client_type: ClientType, path: Weak<dyn DataPath>) -> Result<()> {
        let configured = self.client.config().client_type();
        if configured != client_type {
            return Err(client_type.wanted_of(configured));
        }
        let taken = |_| invalid_state(format!("this session already serves a {client_type}"));
        self.data_path.set(path).map_err(taken)
    }

    fn data_path(&self) -> Option<Arc<dyn DataPath>> {
        self.data_path.get()?.upgrade()
    }

    /// The cluster, for new work.
    pub(crate) fn running(&self) -> Result<Arc<Cluster>> {
        match &*self.phase.borrow() {
            Phase::Running(cluster) => Ok(cluster.clone()),
            Phase::Idle | Phase::Starting(_) => Err(invalid_state("the client has not started")),
            Phase::Closing(_) | Phase::Closed => Err(Error::closed()),
        }
    }

    /// The cluster, for acks and commits, which are still allowed during a close.
    pub(crate) fn finishing(&self) -> Result<Arc<Cluster>> {
        if let Phase::Closing(cluster) = &*self.phase.borrow() {
            return Ok(cluster.clone());
        }
        self.running()
    }

    /// Waits for a start to succeed. `None` if the client closes first.
    pub(crate) async fn started(&self) -> Option<Arc<Cluster>> {
        let settled = |phase: &Phase| !matches!(phase, Phase::Idle | Phase::Starting(_));
        self.phase.subscribe().wait_for(settled).await.ok()?;
        self.running().ok()
    }

    /// Moves to the phase that `next` gives, if any, and returns the one before.
    fn advance(&self, next: impl FnOnce(&Phase) -> Option<Phase>) -> Phase {
        let mut before = Phase::Closed;
        self.phase.send_if_modified(|phase| {
            before = phase.clone();
            next(phase).map(|next| *phase = next).is_some()
        });
        before
    }

    pub(super) async fn start(self: Arc<Self>) -> Result<()> {
        let (client, limits) = (&self.client, server_commands::Limits::new());
        let cluster = Cluster::new(
            self.settings.clone(),
            Box::new(move |cluster, link, command| {
                server_commands::answer(cluster, link, command, &limits)
            }),
        );
        match self.advance(|it| matches!(it, Phase::Idle).then(|| Phase::Starting(cluster.clone())))
        {
            Phase::Idle => {}
            Phase::Running(_) => return Ok(()),
            Phase::Starting(_) => return Err(invalid_state("the client is already starting")),
            Phase::Closing(_) | Phase::Closed => return Err(Error::closed()),
        }
        let _unless_started = UndoStart(&self);
        self.settings.forget_accepted();
        let config = client.config();
        config.notices().iter().for_each(|notice| client.reporter.log(LogLevel::Info, notice));
        config.warnings().iter().for_each(|warning| client.reporter.warn(warning));
        let deadline = Instant::now() + config.options().startup_timeout;
        self.data_path().into_iter().for_each(|path| path.on_start(&cluster));
        let connected = connect(&cluster, &config, self.data_path(), deadline);
        if let Err(error) = cluster.tasks.until_stopped(connected).await {
            // Otherwise the proxy would list this client for two more minutes.
            let deadline = deadline.min(Instant::now() + TERMINATION_TIME);
            let _ = timeout_at(deadline, notify_termination(&cluster)).await;
            return Err(match error.is_retriable() {
                true => error.context(format_args!(
                    "start-up gave up after {} (`startup-timeout`)",
                    format_duration(config.options().startup_timeout)
                )),
                false => error.context("start-up failed"),
            });
        }
        let running =
            |it: &_| matches!(it, Phase::Starting(_)).then(|| Phase::Running(cluster.clone()));
        let Phase::Starting(_) = self.advance(running) else { return Err(Error::closed()) };
        let (routes, metrics, files) = (cluster.clone(), cluster.clone(), client.clone());
        if config.options().lite_topics.is_some() {
            let lite = cluster.clone();
            cluster.tasks.spawn_restarting(move || lite_sync::keep_sending(lite.clone()));
        }
        cluster.tasks.spawn_restarting(move || routes.clone().refresh_routes());
        cluster.tasks.spawn_restarting(move || metrics_export::keep_exporting(metrics.clone()));
        cluster.tasks.spawn_restarting(move || {
            let client = files.clone();
            async move { client.dynamic.watch_files().await }
        });
        client.reporter.emit(Event::Ready { client_id: client.identity.client_id().to_owned() });
        Ok(())
    }

    /// New work is refused from this call on, whenever the future is polled.
    pub(super) fn close(self: Arc<Self>) -> impl Future<Output = Result<()>> {
        let before = self.advance(|phase| match phase {
            Phase::Starting(cluster) | Phase::Running(cluster) => {
                Some(Phase::Closing(cluster.clone()))
            }
            _ => None,
        });
        self.client.closing.cancel();
        self.finish_close(before)
    }

    async fn finish_close(self: Arc<Self>, before: Phase) -> Result<()> {
        let limit = self.client.config().options().close_timeout;
        let deadline = Instant::now() + limit;
        match before {
            Phase::Idle => {}
            Phase::Closing(_) | Phase::Closed => drop(timeout(limit, self.ended.cancelled()).await),
            Phase::Starting(cluster) | Phase::Running(cluster) => {
                if let Some(path) = self.data_path() {
                    let drain =
                        path.drain(cluster.clone(), deadline - TERMINATION_TIME.min(limit / 4));
                    if let Err(error) = cluster.tasks.until_stopped(drain).await {
                        self.close_error.get_or_init(|| error);
                    }
                }
                let notice = cluster.tasks.until_stopped(notify_termination(&cluster).map(Ok));
                let _ = timeout_at(deadline, notice).await;
                self.stop();
                // Sends that were given up complete as their tasks end, which must be before this
                // does.
                cluster.tasks.ended().await;
            }
        }
        self.abort();
        self.close_error.get().cloned().map_or(Ok(()), Err)
    }

    /// Stops everything at once, without telling the server.
    pub(crate) fn abort(&self) {
        self.stop();
        self.ended.cancel();
    }

    fn stop(&self) {
        let Client { reporter, dynamic, callbacks, closing, .. } = &*self.client;
        closing.cancel();
        // Read first: stopping the tasks empties the buffer.
        let unsent = self.data_path().map_or(0, |path| path.unsent());
        match self.phase.send_replace(Phase::Closed) {
            Phase::Closed => return,
            Phase::Idle => {}
            Phase::Starting(cluster) | Phase::Running(cluster) | Phase::Closing(cluster) => {
                cluster.tasks.stop()
            }
        }
        if unsent > 0 {
            reporter.warn(format_args!(
                "the client ends with {unsent} unsent messages; only a finished close flushes them"
            ));
        }
        dynamic.close();
        // A callback may hold this very session.
        let callbacks = std::mem::take(&mut *lock(callbacks));
        drop(callbacks);
        reporter.emit(Event::Closed);
        reporter.events.clear();
        reporter.logs.clear();
    }
}

/// Undoes a start that failed or was cancelled.
struct UndoStart<'a>(&'a Lifecycle);

impl Drop for UndoStart<'_> {
    fn drop(&mut self) {
        let idle = |phase: &Phase| matches!(phase, Phase::Starting(_)).then_some(Phase::Idle);
        if let Phase::Starting(cluster) = self.0.advance(idle) {
            cluster.tasks.stop();
        }
    }
}

/// How the dynamic configuration reaches the session. Weak, since the session owns it.
impl Applier for Weak<Lifecycle> {
    fn apply(&self, candidate: Config) -> BoxFuture<'static, Result<()>> {
        let running = self.upgrade().and_then(|it| Some((it.running().ok()?, it.data_path())));
        async move {
            // Without a cluster yet, start-up will put the result to the server.
            let Some((cluster, path)) = running else { return Ok(()) };
            let steps = async {
                cluster.settings.propose_config(&cluster, &candidate).await?;
                let Some(path) = path else { return Ok(()) };
                path.prepare(cluster.clone(), candidate).await
            };
            cluster.tasks.until_stopped(steps).await
        }
        .boxed()
    }

    fn committed(&self, config: &Config) {
        if let Some(Lifecycle { client, .. }) = self.upgrade().as_deref() {
            client.reporter.set_level(config.options().log_level);
            client.notify_changed();
        }
    }

    fn reload_finished(&self, outcome: &Result<Reloaded>) {
        if let Some(Lifecycle { client, .. }) = self.upgrade().as_deref() {
            client.reporter.emit(match outcome {
                Ok(done) => Event::Reloaded {
                    changed: done.changed.clone(),
                    needs_restart: done.needs_restart.clone(),
                },
                Err(error) => Event::ReloadFailed { reason: error.to_string() },
            });
        }
    }
}

fn invalid_state(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidState, message)
}

async fn connect(
    cluster: &Arc<Cluster>,
    config: &Config,
    path: Option<Arc<dyn DataPath>>,
    deadline: Instant,
) -> Result<()> {
    let client = &cluster.client;
    let no_answer = || Error::new(ErrorKind::Timeout, "the credential provider gave no answer");
    let good_for = match timeout_at(deadline, credentials::refresh(client))
        .await
        .unwrap_or_else(|_| Err(no_answer()))
    {
        Ok(good_for) => good_for,
        // The configured ones serve until the provider answers.
        Err(_) if client.credentials(config).is_some() => Duration::ZERO,
        Err(error) => return Err(error.permanent()),
    };
    // This answers any earlier request for credentials.
    let _ = client.credentials_wanted.notified().now_or_never();
    let client = client.clone();
    cluster.tasks.spawn_restarting(move || credentials::keep_fresh(client.clone(), good_for));

    let access = &cluster.links.access;
    cluster.start_link(access);
    timeout_at(deadline, access.ready()).await.unwrap_or_else(|_| Err(access.last_error()))?;

    let prepare = |topic: String| async move {
        let doing =
            format!("fetching the route of topic {topic} from {}", config.options().endpoints);
        let route = retry(deadline, &doing, || cluster.fetch_route(config, &topic)).await?;
        await_proxy(&route, config, deadline).await
    };
    let topics = stream::iter(configured_topics(config)).map(Ok);
    topics.try_for_each_concurrent(CONCURRENT_ROUTE_QUERIES, prepare).await?;
    if config.options().lite_topics.is_some() {
        retry(deadline, "subscribing to lite topics", || lite_sync::start(cluster)).await?;
    }
    if let Some(path) = path {
        let prepare = || path.clone().prepare(cluster.clone(), config.clone());
        retry(deadline, "reading offsets through `pull.endpoints`", prepare).await?;
    }
    // Last, so that a gateway lists no client that the cluster refuses.
    control::start(cluster, deadline).await;
    Ok(())
}

/// Repeats `attempt` through retriable errors, and at `deadline` gives the last of them.
async fn retry<T, F: Future<Output = Result<T>>>(
    deadline: Instant,
    doing: &str,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let mut last_error = Error::new(ErrorKind::Timeout, format!("{doing}: no reply"));
    let attempts = async {
        let mut delay = RetryDelay::default();
        loop {
            match attempt().await {
                Err(error) if error.is_retriable() => last_error = error,
                settled => return settled,
            }
            delay.wait().await;
        }
    };
    timeout_at(deadline, attempts).await.unwrap_or(Err(last_error))
}

/// One live proxy for the topic is enough; the others keep trying in the background.
async fn await_proxy(route: &Route, config: &Config, deadline: Instant) -> Result<()> {
    let links: BTreeMap<_, _> = route.links().map(|link| (link.key(), link)).collect();
    let Some(first) = links.values().next() else { return Ok(()) };
    let error = match timeout_at(deadline, Link::any_ready(route.links())).await {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(refusal)) => refusal,
        Err(_) => first.last_error(),
    };
    let advertised = links.keys().copied().collect::<Vec<_>>().join(" and ");
    Err(error
        .context(format_args!(
            "{} answers, but advertises {advertised} for topic {}",
            config.options().endpoints,
            route.topic()
        ))
        .hint("behind NAT or Docker, set use-route-endpoints=false to use `endpoints` alone"))
}

/// The links retire first, since Settings sent after the notice would register the client again.
async fn notify_termination(cluster: &Cluster) {
    let links = cluster.links.all();
    let connections: Vec<_> = links.iter().filter_map(|link| link.connection()).collect();
    // A gateway beside the cluster needs no notice: it forgets a client whose stream ends.
    cluster.links.retire_all.cancel();
    let config = cluster.config();
    let request = v2::NotifyClientTerminationRequest { group: settings::group(&config) };
    let notices = connections.iter().map(|connection| async {
        let headers = cluster.client.headers(&config)?;
        connection.call(headers, &request, config.options().request_timeout).await
    });
    // A proxy that misses the notice forgets the client by itself, so failures are of no use.
    join_all(notices).await;
    if !connections.is_empty() {
        join_all(links.iter().map(|link| link.ended.cancelled())).await;
    }
}
