//! Routes: each topic's queues, and the link that leads to each.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::link::Link;
use crate::endpoint::Endpoints;
use crate::error::{Error, ErrorKind, Result};
use crate::message::MessageType;
use crate::runtime::lock;
use crate::wire::v2::{self, Permission};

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

/// A master's queue, with the link to its proxies.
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
    pub(super) fn rehashes_groups_of(&self, old: &Self) -> bool {
        let queues = |route: &Self| {
            BTreeSet::from_iter(
                route.writable.iter().map(|it| (it.queue.broker.clone(), it.queue.id)),
            )
        };
        matches!(self.queues[0].message_types[..], [MessageType::Fifo | MessageType::Lite])
            && queues(self) != queues(old)
    }

    pub(super) fn links(&self) -> impl Iterator<Item = &Arc<Link>> {
        self.readable.iter().chain(&self.writable).map(|target| &target.link)
    }

    /// Whether the caller should fetch it again now. A route has no writable queue while a master
    /// fails over, which the periodic refresh would notice too late for the sends that wait.
    pub(super) fn claim_early_refresh(&self) -> bool {
        self.writable.is_empty() && {
            let mut asked_at = lock(&self.asked_at);
            (asked_at.elapsed() >= UNWRITABLE_REFRESH).then(|| *asked_at = Instant::now()).is_some()
        }
    }

    pub(super) fn new(
        topic: &str,
        wire: &[v2::MessageQueue],
        link_to: impl Fn(&Endpoints) -> Result<Arc<Link>>,
    ) -> Result<Self> {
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
            let target = Target { queue: queue.clone(), link: link_to(&queue.endpoints)? };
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

/// `kind` is "readable" or "writable".
pub(crate) fn no_queue(topic: &str, kind: &str) -> Error {
    Error::new(ErrorKind::Unavailable, format!("topic {topic} has no {kind} queue"))
        .hint("check its permission and that its master broker is up")
}
