//! What can be chosen for a mock cluster, and for a topic or a consumer group on it.

use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::config::{MAX_BACKOFF, MIN_BACKOFF};
use crate::error::{Error, ErrorKind, Result};
use crate::message::MessageType;

/// On each broker.
pub(super) const DEFAULT_QUEUES: i32 = 4;

/// For [`MockCluster::start_with`](super::MockCluster::start_with).
#[derive(Clone, Debug)]
#[must_use]
pub struct MockOptions {
    pub(super) listen: SocketAddr,
    pub(super) brokers: u32,
    pub(super) auto_create: bool,
    pub(super) max_bytes: u64,
}

impl Default for MockOptions {
    fn default() -> Self {
        let listen = (Ipv4Addr::LOCALHOST, 0).into();
        Self { listen, brokers: 1, auto_create: true, max_bytes: 64 << 20 }
    }
}

impl MockOptions {
    /// A loopback address. The default is a free port on 127.0.0.1.
    pub fn with_listen(self, listen: SocketAddr) -> Self {
        Self { listen, ..self }
    }

    /// From 1 to 26, named `broker-a` and on. Each has every topic. The default is 1.
    pub fn with_brokers(self, brokers: u32) -> Self {
        Self { brokers, ..self }
    }

    /// Without it, a topic that was not declared is not found, as on a production cluster.
    pub fn with_auto_create(self, auto_create: bool) -> Self {
        Self { auto_create, ..self }
    }

    /// The memory for messages, past which the oldest expire. The default is 64 MiB.
    pub fn with_max_bytes(self, max_bytes: u64) -> Self {
        Self { max_bytes, ..self }
    }

    pub(super) fn check(&self) -> Result<()> {
        if !self.listen.ip().is_loopback() {
            let listen = self.listen;
            let problem =
                format!("{listen} is not on loopback, and the mock checks no credentials");
            return Err(invalid(problem).hint("listen on 127.0.0.1 or [::1]"));
        }
        check_range("brokers", self.brokers, 1..=26)?;
        check_range("max bytes", self.max_bytes, 1 << 20..=1 << 40)
    }
}

/// For [`MockCluster::create_topic`](super::MockCluster::create_topic).
#[derive(Clone, Debug)]
#[must_use]
pub struct TopicOptions {
    pub(super) message_type: MessageType,
    pub(super) queues: u32,
}

impl Default for TopicOptions {
    fn default() -> Self {
        Self { message_type: MessageType::Normal, queues: DEFAULT_QUEUES as u32 }
    }
}

impl TopicOptions {
    /// The one type of message that it takes. The default is normal.
    pub fn with_message_type(self, message_type: MessageType) -> Self {
        Self { message_type, ..self }
    }

    /// From 1 to 64, on each broker. The default is 4.
    pub fn with_queues(self, queues: u32) -> Self {
        Self { queues, ..self }
    }
}

/// For [`MockCluster::create_group`](super::MockCluster::create_group). The defaults are a stock
/// broker's.
#[derive(Clone, Debug)]
#[must_use]
pub struct GroupOptions {
    pub(super) is_fifo: bool,
    pub(super) is_exclusive: bool,
    pub(super) max_attempts: u32,
    pub(super) backoff: Option<Duration>,
}

impl Default for GroupOptions {
    fn default() -> Self {
        Self { is_fifo: false, is_exclusive: false, max_attempts: 17, backoff: None }
    }
}

impl GroupOptions {
    /// Whether each queue is handed out in order.
    pub fn with_fifo(self, is_fifo: bool) -> Self {
        Self { is_fifo, ..self }
    }

    /// Whether a lite topic's newest subscriber evicts the last.
    pub fn with_exclusive(self, is_exclusive: bool) -> Self {
        Self { is_exclusive, ..self }
    }

    /// How often a message is delivered before it becomes a dead letter. The default is 17.
    pub fn with_max_attempts(self, max_attempts: u32) -> Self {
        Self { max_attempts, ..self }
    }

    /// One wait before every retry, in place of the broker's steps from a second to two hours.
    pub fn with_backoff(self, backoff: Duration) -> Self {
        Self { backoff: Some(backoff), ..self }
    }

    pub(super) fn check(&self) -> Result<()> {
        check_range("max attempts", self.max_attempts, 1..=i32::MAX as u32)?;
        let millis = self.backoff.unwrap_or(MIN_BACKOFF).as_millis();
        check_range("backoff in ms", millis, MIN_BACKOFF.as_millis()..=MAX_BACKOFF.as_millis())
    }
}

pub(super) fn invalid(problem: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidArgument, problem)
}

pub(super) fn check_range<T: PartialOrd + Display>(
    name: &str,
    value: T,
    allowed: RangeInclusive<T>,
) -> Result<()> {
    let (least, most) = (allowed.start(), allowed.end());
    let problem = || invalid(format!("{name}: {value} is not from {least} to {most}"));
    allowed.contains(&value).then_some(()).ok_or_else(problem)
}
