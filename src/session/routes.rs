//! Where each topic's queues are.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::telemetry::advise;
use super::{Event, Link, Run};
use crate::config::Config;
use crate::endpoint::Endpoints;
use crate::error::{Error, ErrorKind, Result};
use crate::message::MessageType;
use crate::runtime::lock;
use crate::settings::resource;
use crate::wire::v2::{self, Permission};

pub(super) const CONCURRENT_QUERIES: usize = 16;
/// How often sends ask again for a route that has no writable queue.
const UNWRITABLE_REFRESH: Duration = Duration::from_secs(1);
const MAX_QUEUES: usize = 16_384;
/// A consumer keeps a poll going for each.
const MAX_BROKERS: usize = 1024;

/// One queue of a topic on one broker replica.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct MessageQueue {
    /// The broker's name.
    pub broker: String,
    /// 0 for the master, the only replica to use.
    pub broker_id: i32,
    /// The queue's number on its broker.
    pub id: i32,
    /// Whether consumers may read it.
    pub readable: bool,
    /// Whether producers may write to it.
    pub writable: bool,
    /// The proxies that serve it, as the server advertises them.
    #[serde(serialize_with = "as_text")]
    pub endpoints: Endpoints,
    /// The kinds of message that it accepts.
    pub message_types: Vec<MessageType>,
}

fn as_text<S: serde::Serializer>(endpoints: &Endpoints, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(endpoints)
}

/// A master's queue, with the way to it.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) queue: MessageQueue,
    pub(crate) link: Arc<Link>,
}

/// A topic's queues.
#[derive(serde::Serialize)]
pub struct Route {
    topic: String,
    queues: Vec<MessageQueue>,
    #[serde(skip)]
    pub(crate) writable: Vec<Target>,
    /// One queue for each broker, since a receive covers all of a broker's queues.
    #[serde(skip)]
    pub(crate) readable: Vec<Target>,
    #[serde(skip)]
    asked_at: Mutex<Instant>,
}

impl Route {
    /// The topic's name.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// Every queue of every replica, in the server's order.
    pub fn queues(&self) -> &[MessageQueue] {
        &self.queues
    }

    pub(crate) fn has_several_writable_brokers(&self) -> bool {
        self.writable.windows(2).any(|pair| pair[0].queue.broker != pair[1].queue.broker)
    }

    /// Whether a FIFO topic's message groups now hash to other queues than under `old`.
    fn rehashes_groups_of(&self, old: &Self) -> bool {
        let queues = |route: &Self| {
            BTreeSet::from_iter(
                route.writable.iter().map(|it| (it.queue.broker.clone(), it.queue.id)),
            )
        };
        self.queues[0].message_types == [MessageType::Fifo] && queues(self) != queues(old)
    }

    pub(super) fn links(&self) -> impl Iterator<Item = &Arc<Link>> {
        self.readable.iter().chain(&self.writable).map(|target| &target.link)
    }

    fn new(run: &Arc<Run>, topic: &str, wire: &[v2::MessageQueue]) -> Result<Self> {
        if !(1..=MAX_QUEUES).contains(&wire.len()) {
            return Err(Error::new(
                ErrorKind::Server,
                format!("the route has {} queues; 1 to {MAX_QUEUES} are usable", wire.len()),
            ));
        }
        let queues: Vec<_> = wire.iter().map(read_queue).collect::<Result<_>>()?;
        if BTreeSet::from_iter(queues.iter().map(|queue| &queue.broker)).len() > MAX_BROKERS {
            let message = format!("the route has more than {MAX_BROKERS} brokers");
            return Err(Error::new(ErrorKind::Server, message));
        }
        let (mut writable, mut readable) = (Vec::new(), BTreeMap::new());
        for queue in
            queues.iter().filter(|queue| queue.broker_id == 0 && (queue.readable || queue.writable))
        {
            let target =
                Target { queue: queue.clone(), link: run.links.serving(run, &queue.endpoints)? };
            if queue.readable {
                readable.entry(&queue.broker).or_insert_with(|| target.clone());
            }
            if queue.writable {
                writable.push(target);
            }
        }
        let readable = readable.into_values().collect();
        Ok(Self {
            topic: topic.to_owned(),
            queues,
            writable,
            readable,
            asked_at: Mutex::new(Instant::now()),
        })
    }
}

impl fmt::Debug for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Route")
            .field("topic", &self.topic)
            .field("queues", &self.queues)
            .finish_non_exhaustive()
    }
}

fn read_queue(queue: &v2::MessageQueue) -> Result<MessageQueue> {
    let broker = queue.broker.clone().unwrap_or_default();
    let endpoints =
        Endpoints::from_wire(&broker.endpoints.unwrap_or_default()).map_err(|cause| {
            Error::new(ErrorKind::Server, format!("the route's endpoints are unusable: {cause}"))
        })?;
    Ok(MessageQueue {
        broker: broker.name,
        broker_id: broker.id,
        id: queue.id,
        readable: matches!(queue.permission(), Permission::Read | Permission::ReadWrite),
        writable: matches!(queue.permission(), Permission::Write | Permission::ReadWrite),
        endpoints,
        message_types: queue.accept_message_types().filter_map(MessageType::from_wire).collect(),
    })
}

/// The last good route of each topic.
#[derive(Default)]
pub(crate) struct Routes(Mutex<BTreeMap<String, Arc<Route>>>);

impl Routes {
    pub(crate) fn cached(&self, topic: &str) -> Option<Arc<Route>> {
        lock(&self.0).get(topic).cloned()
    }
}

pub(crate) fn unreadable(topic: &str) -> Error {
    no_queue(topic, "readable")
}

fn no_queue(topic: &str, kind: &str) -> Error {
    Error::new(ErrorKind::Unavailable, format!("topic {topic} has no {kind} queue"))
        .hint("check its permission and that its master broker is up")
}

/// The topics that `config` sends to or reads.
pub(super) fn configured_topics(config: &Config) -> BTreeSet<String> {
    config.options().topics.iter().chain(config.options().subscriptions.keys()).cloned().collect()
}

pub(super) async fn get(run: &Arc<Run>, topic: &str) -> Result<Arc<Route>> {
    match run.routes.cached(topic) {
        Some(route) => Ok(route),
        None => fetch(run, &run.client.config(), topic).await,
    }
}

/// A route loses its writable queues while a master fails over, which the next periodic refresh
/// would notice too late for the sends that wait.
pub(super) async fn get_writable(run: &Arc<Run>, topic: &str) -> Result<Arc<Route>> {
    let mut route = get(run, topic).await?;
    let is_our_turn = route.writable.is_empty() && {
        let mut asked_at = lock(&route.asked_at);
        (asked_at.elapsed() >= UNWRITABLE_REFRESH).then(|| *asked_at = Instant::now()).is_some()
    };
    if is_our_turn {
        route = fetch(run, &run.client.config(), topic).await?;
    }
    match route.writable.is_empty() {
        true => Err(no_queue(topic, "writable")),
        false => Ok(route),
    }
}

pub(super) async fn fetch(run: &Arc<Run>, config: &Config, topic: &str) -> Result<Arc<Route>> {
    let request = v2::QueryRouteRequest {
        topic: Some(resource(config.options(), topic)),
        endpoints: Some(config.options().endpoints.to_wire()),
    };
    let reply = run.call(&run.links.any(), config, &request).await;
    let route =
        reply.and_then(|reply| Route::new(run, topic, &reply.message_queues)).map_err(|error| {
            advise(error, config).context(format_args!("fetching the route of topic {topic}"))
        })?;
    let route = Arc::new(route);
    let old = lock(&run.routes.0).insert(topic.to_owned(), route.clone());
    if old.as_ref().is_some_and(|old| route.rehashes_groups_of(old)) {
        run.client.reporter.warn_once(format!(
            "the writable queues of FIFO topic {topic} have changed, so the proxy has moved message \
             groups to other queues, where their new messages can overtake their backlog"
        ));
    }
    if route.readable.is_empty() && config.options().subscriptions.contains_key(topic) {
        run.client.reporter.warn_once(unreadable(topic).to_string());
    }
    if old.is_none_or(|old| old.queues != route.queues) {
        run.client.ring_changed();
        run.client.reporter.emit(Event::RouteChanged { topic: topic.to_owned() });
    }
    Ok(route)
}

/// Refreshes every route in use at each interval, and fetches missing ones as topics are added.
pub(super) async fn keep_fresh(run: Arc<Run>) {
    let client = &run.client;
    let interval = client.config().options().route_refresh_interval;
    let mut changes = client.changes();
    changes.mark_changed();
    let mut next_refresh = Instant::now() + interval;
    loop {
        let _ = timeout_at(next_refresh, changes.changed()).await;
        let is_due = Instant::now() >= next_refresh;
        let config = client.config();
        let mut topics = configured_topics(&config);
        topics.extend(client.used_topics.load().iter().cloned());
        if is_due {
            lock(&run.routes.0).retain(|topic, _| topics.contains(topic));
        } else {
            topics.retain(|topic| run.routes.cached(topic).is_none());
        }
        // With no proxy connected there is nobody to ask, and the links have already said so.
        if !run.links.connected().is_empty() {
            let refresh = |topic: String| {
                let (run, config) = (&run, &config);
                async move {
                    if let Err(error) = fetch(run, config, &topic).await {
                        client.reporter.warn(format_args!("{error}. The last route stays in use"));
                    }
                }
            };
            stream::iter(topics).for_each_concurrent(CONCURRENT_QUERIES, refresh).await;
        }
        if is_due {
            let routes: Vec<_> = lock(&run.routes.0).values().cloned().collect();
            run.links.retire_unused(|link| {
                routes.iter().any(|route| route.links().any(|used| Arc::ptr_eq(used, link)))
            });
            next_refresh = Instant::now() + interval;
        }
    }
}
