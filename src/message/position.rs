//! A queue, and a place in one.

use std::fmt;
use std::time::SystemTime;

use crate::error::printable;

/// One queue of a topic: what Kafka calls a partition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[non_exhaustive]
pub struct TopicQueue {
    /// The topic's name.
    pub topic: String,
    /// The broker's name.
    pub broker: String,
    /// The queue's number on that broker.
    pub id: i32,
}

impl TopicQueue {
    /// Names a queue, without checking that it exists.
    pub fn new(topic: impl Into<String>, broker: impl Into<String>, id: i32) -> Self {
        Self { topic: topic.into(), broker: broker.into(), id }
    }
}

impl fmt::Display for TopicQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (topic, broker) = (printable(&self.topic), printable(&self.broker));
        write!(f, "queue {} of topic {topic} on {broker}", self.id)
    }
}

/// Where to read a queue or a lite topic from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// The group's committed offset.
    Committed,
    /// This many messages before the group's committed offset.
    BeforeCommitted(u64),
    /// The oldest message that the broker still has.
    Beginning,
    /// The next message to be stored.
    End,
    /// This offset.
    Offset(i64),
    /// The first message stored at or after this time, or else the end. Lite topics do not take it.
    Time(SystemTime),
}
