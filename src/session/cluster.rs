//! A started client's view of the cluster: its links and routes, and the RPCs made on them.
//! Producers and consumers reach the server only through this.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout, timeout_at};

use super::client::{Auth, Client};
use super::events::Event;
use super::hints::add_hint;
use super::link::{self, Link, LinkConfig, LinkContext, LinkEvent, ServerCommand};
use super::link_set::LinkSet;
use super::routes::{Route, no_queue};
use super::settings_sync::{Proxies, SettingsRequest, SettingsSync};
use super::tasks::TaskScope;
use crate::config::Config;
use crate::endpoint::{Address, Endpoints};
use crate::error::{Error, ErrorKind, Result};
use crate::message::MessageHandle;
use crate::runtime::lock;
use crate::settings::resource;
use crate::transport::{Connection, OptionNames, Rpc};
use crate::wire::v2::{self, Code};

pub(super) const CONCURRENT_ROUTE_QUERIES: usize = 16;

type CommandHandler = Box<dyn Fn(&Arc<Cluster>, &Arc<Link>, ServerCommand) + Send + Sync>;

pub(crate) struct Cluster {
    pub(crate) client: Arc<Client>,
    pub(crate) tasks: TaskScope,
    pub(crate) links: LinkSet,
    pub(super) settings: Arc<SettingsSync>,
    /// The last good route of each topic.
    routes: Mutex<BTreeMap<String, Arc<Route>>>,
    pub(super) on_command: CommandHandler,
}

// Links.
impl Cluster {
    /// Nothing connects until [`Self::start_link`].
    pub(super) fn new(settings: Arc<SettingsSync>, on_command: CommandHandler) -> Arc<Self> {
        let client = settings.client.clone();
        Arc::new(Self {
            tasks: TaskScope::new(client.clone()),
            links: LinkSet::new(&client.config().options().endpoints),
            settings,
            routes: Mutex::default(),
            client,
            on_command,
        })
    }

    pub(crate) fn config(&self) -> Config {
        self.client.config()
    }

    /// Keeps `link` open, and gives its events to `on_event`.
    pub(super) fn supervise(
        self: &Arc<Self>,
        link: &Arc<Link>,
        config: LinkConfig,
        on_event: fn(&Arc<Self>, &Arc<Link>, LinkEvent),
    ) {
        let (client, tasks, settings) =
            (self.client.clone(), self.tasks.clone(), self.settings.clone());
        let (cluster, source) = (self.clone(), link.clone());
        let on_event = Box::new(move |event: LinkEvent| on_event(&cluster, &source, event));
        link::supervise(link, LinkContext { client, tasks, settings, config, on_event });
    }

    pub(super) fn start_link(self: &Arc<Self>, link: &Arc<Link>) {
        let config = LinkConfig {
            tls: self.config().options().tls.clone(),
            http_proxy: self.config().options().http_proxy.clone(),
            option_names: &OptionNames::OPTIONS,
            auth: |client, config| Auth::Signature(client.credentials(config)),
            add_hint,
        };
        self.supervise(link, config, Self::on_link_event);
    }

    fn on_link_event(self: &Arc<Self>, link: &Arc<Link>, event: LinkEvent) {
        let (reporter, totals) = (&self.client.reporter, &self.client.metrics.totals);
        match event {
            LinkEvent::Up(address) => {
                totals.connections.add(1);
                reporter.emit(Event::Connected { address });
            }
            LinkEvent::Down(address, reason) => {
                totals.connections.subtract(1);
                self.links.reclaim_commands(link);
                self.client.lite.resend();
                if let Some(reason) = reason {
                    totals.disconnects.add(1);
                    reporter.emit(Event::Disconnected { address, reason });
                }
            }
            LinkEvent::Outage(level, error) => reporter.log(level, error),
            LinkEvent::Failed(error) => self.client.refresh_credentials_after(error),
            LinkEvent::SettingsReply(reply) => self.settings.merge_reply(reply),
            LinkEvent::NewStream => self.client.lite.resend(),
            LinkEvent::Command(command) => (self.on_command)(self, link, command),
        }
    }

    fn link_to(self: &Arc<Self>, endpoints: &Endpoints) -> Result<Arc<Link>> {
        self.links.get_or_start(endpoints, |link| self.start_link(link))
    }

    /// A link to the other proxies of `link`, for a retry after `address` timed out. A broker may be
    /// to blame, so `link` itself stays where it is until its heartbeats time out too.
    pub(crate) fn link_without(
        self: &Arc<Self>,
        link: &Link,
        address: &Address,
    ) -> Option<Arc<Link>> {
        self.link_to(&link.endpoints.without(address)?).ok()
    }
}

// RPCs.
impl Cluster {
    /// One signed RPC within `request-timeout`, after waiting as long for a link that is down. One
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

    /// One signed RPC within `limit`, on this connection of `link` and no other.
    pub(crate) async fn call_on<Q: Rpc>(
        &self,
        link: &Link,
        connection: &Connection,
        config: &Config,
        request: &Q,
        limit: Duration,
    ) -> Result<Q::Reply> {
        let reply = connection.call(self.client.headers(config)?, request, limit).await;
        reply.map_err(|error| self.on_rpc_error(link, connection, error))
    }

    pub(crate) async fn connection(&self, link: &Link, limit: Duration) -> Result<Connection> {
        match link.connection() {
            Some(connection) => Ok(connection),
            None => timeout(limit, link.ready()).await.unwrap_or_else(|_| Err(link.last_error())),
        }
    }

    /// Starts the repair that a failed RPC calls for, and adds the address to its error.
    pub(crate) fn on_rpc_error(&self, link: &Link, connection: &Connection, error: Error) -> Error {
        match error.kind() {
            _ if error.rocketmq_code() == Some(Code::UnrecognizedClientType.into()) => {
                link.resend_settings()
            }
            ErrorKind::Unavailable | ErrorKind::Timeout => link.probe(),
            _ => self.client.refresh_credentials_after(&error),
        }
        error.context(connection.address())
    }

    /// Goes to the proxy that took the message, which alone remembers where it is stored.
    pub(crate) async fn end_transaction(
        &self,
        handle: MessageHandle,
        commit: bool,
        source: v2::TransactionSource,
    ) -> Result<()> {
        let config = self.config();
        let resolution = if commit {
            v2::TransactionResolution::Commit
        } else {
            v2::TransactionResolution::Rollback
        };
        let request = v2::EndTransactionRequest {
            topic: Some(resource(config.options(), &handle.origin.topic)),
            message_id: handle.message_id,
            transaction_id: handle.token,
            resolution: resolution.into(),
            source: source.into(),
            trace_context: String::new(),
        };
        self.call(&self.links.by_key(&handle.origin.link), &config, &request).await.map(drop)
    }
}

// Routes.
impl Cluster {
    pub(crate) fn cached_route(&self, topic: &str) -> Option<Arc<Route>> {
        lock(&self.routes).get(topic).cloned()
    }

    pub(crate) async fn route(self: &Arc<Self>, topic: &str) -> Result<Arc<Route>> {
        match self.cached_route(topic) {
            Some(route) => Ok(route),
            None => self.fetch_route(&self.config(), topic).await,
        }
    }

    /// What [`Self::route_for_sending`] gives, if that needs no RPC.
    pub(crate) fn cached_route_for_sending(&self, topic: &str) -> Option<Arc<Route>> {
        let route = self.cached_route(topic).filter(|route| !route.writable.is_empty());
        route.filter(|_| self.settings.publishes_to(topic))
    }

    /// A route with writable queues, of a topic that the proxies know this producer to use.
    pub(crate) async fn route_for_sending(self: &Arc<Self>, topic: &str) -> Result<Arc<Route>> {
        if !self.settings.publishes_to(topic) {
            // Waiting out an outage inside `add_topic` would shut out every other change.
            self.connection(&self.links.any(), self.config().options().request_timeout).await?;
            self.settings.add_topic(self, topic).await?;
        }
        let mut route = self.route(topic).await?;
        if route.claim_early_refresh() {
            route = self.fetch_route(&self.config(), topic).await?;
        }
        if route.writable.is_empty() { Err(no_queue(topic, "writable")) } else { Ok(route) }
    }

    pub(crate) async fn fetch_route(
        self: &Arc<Self>,
        config: &Config,
        topic: &str,
    ) -> Result<Arc<Route>> {
        let (options, reporter) = (config.options(), &self.client.reporter);
        let request = v2::QueryRouteRequest {
            topic: Some(resource(options, topic)),
            endpoints: Some(options.endpoints.to_wire()),
        };
        let link_to = |advertised: &Endpoints| {
            self.link_to(if options.use_route_endpoints { advertised } else { &options.endpoints })
        };
        let reply = self.call(&self.links.any(), config, &request).await;
        let route = reply.and_then(|reply| Route::new(topic, &reply.message_queues, link_to));
        let route = Arc::new(route.map_err(|error| {
            add_hint(error, config).context(format_args!("fetching the route of topic {topic}"))
        })?);
        let old = lock(&self.routes).insert(topic.to_owned(), route.clone());
        if old.as_ref().is_some_and(|old| route.rehashes_groups_of(old)) {
            reporter.warn_once(format!(
                "the writable queues of FIFO topic {topic} have changed, so the proxy has moved \
                 message groups to other queues, where their new messages can overtake their backlog"
            ));
        }
        if route.readable.is_empty() && options.subscriptions.contains_key(topic) {
            reporter.warn_once(no_queue(topic, "readable").to_string());
        }
        if old.is_none_or(|old| old.queues() != route.queues()) {
            self.client.notify_changed();
            self.client.lite.resend();
            reporter.emit(Event::RouteChanged { topic: topic.to_owned() });
        }
        Ok(route)
    }

    /// Refreshes every route in use at each interval, and fetches missing ones as topics are added.
    pub(super) async fn refresh_routes(self: Arc<Self>) {
        let interval = self.config().options().route_refresh_interval;
        let (mut changes, mut next_refresh) = (self.client.changes(), Instant::now() + interval);
        changes.mark_changed();
        loop {
            let _ = timeout_at(next_refresh, changes.changed()).await;
            let is_due = Instant::now() >= next_refresh;
            let mut topics = self.settings.topics(&self.config());
            if is_due {
                lock(&self.routes).retain(|topic, _| topics.contains(topic));
            } else {
                topics.retain(|topic| self.cached_route(topic).is_none());
            }
            // With no proxy connected there is nobody to ask, and the links have logged the outage.
            if !self.links.connected().is_empty() {
                let refresh = |topic| self.refresh_route(topic);
                stream::iter(topics).for_each_concurrent(CONCURRENT_ROUTE_QUERIES, refresh).await;
            }
            if is_due {
                let routes = Vec::from_iter(lock(&self.routes).values().cloned());
                let used = || routes.iter().flat_map(|route| route.links());
                self.links.retire_unused(|link| used().any(|used| Arc::ptr_eq(used, link)));
                next_refresh = Instant::now() + interval;
            }
        }
    }

    async fn refresh_route(self: &Arc<Self>, topic: String) {
        if let Err(error) = self.fetch_route(&self.config(), &topic).await {
            self.client.reporter.warn(format_args!("{error}. The last route stays in use"));
        }
    }
}

impl Proxies for Arc<Cluster> {
    async fn check_topic(&self, config: &Config, topic: &str) -> Result<()> {
        self.fetch_route(config, topic).await.map(drop)
    }

    async fn propose(&self, request: SettingsRequest) -> Result<()> {
        let mut outcome = None;
        for link in self.links.connected() {
            match link.propose(request.clone()).await {
                Err(refusal) if !refusal.is_retriable() => return Err(refusal),
                reply if !matches!(outcome, Some(Ok(()))) => outcome = Some(reply),
                _ => {}
            }
        }
        outcome.unwrap_or_else(|| {
            let cause = self.links.access.last_error();
            let message = format!("no proxy is connected to accept the change: {cause}");
            Err(Error::new(ErrorKind::Unavailable, message))
        })
    }
}
