//! The brokers' messages: topics, their queues, and what is held back until it is due or committed.
//!
//! Invariant: `log` has every queued message in the order stored, so its front is also the front of
//! that message's queues. Expiry takes from there until `bytes` is within the limit.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use prost::Message;
use tokio::sync::Notify;

use super::options::{DEFAULT_QUEUES, MockOptions, check_range, invalid};
use crate::error::Result;
use crate::message::{DEAD_LETTER_PREFIX, MessageType};
use crate::wire::v2::{self, Code, Status};

const MAX_TOPICS: usize = 4096;
const MAX_LITE_TOPICS: usize = 20_000;
/// What a message takes beside its encoded size, and each of its properties and keys.
const MESSAGE_OVERHEAD: u64 = 1024;
const PROPERTY_OVERHEAD: u64 = 128;

/// The protocol's way to fail.
pub(super) type Outcome<T = ()> = Result<T, Status>;

/// Time since the mock started, with what tests have skipped.
pub(super) type Time = Duration;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QueueKey {
    pub(super) broker: Arc<str>,
    pub(super) id: i32,
    /// A lite topic is a queue too, with id 0. Its messages are also in a queue of the parent.
    pub(super) lite_topic: Option<String>,
}

pub(super) struct Stored {
    /// Its place among all messages.
    pub(super) number: u64,
    pub(super) broker: Arc<str>,
    pub(super) message: v2::Message,
}

pub(super) fn name_of(resource: &Option<v2::Resource>) -> &str {
    resource.as_ref().map_or("", |it| &it.name)
}

pub(super) fn system(message: &v2::Message) -> &v2::SystemProperties {
    static NONE: std::sync::LazyLock<v2::SystemProperties> =
        std::sync::LazyLock::new(Default::default);
    message.system_properties.as_ref().unwrap_or(&NONE)
}

impl Stored {
    fn size(&self) -> u64 {
        let texts = self.message.user_properties.len() + system(&self.message).keys.len();
        self.message.encoded_len() as u64 + MESSAGE_OVERHEAD + texts as u64 * PROPERTY_OVERHEAD
    }

    pub(super) fn queue(&self) -> QueueKey {
        QueueKey {
            broker: self.broker.clone(),
            id: system(&self.message).queue_id,
            lite_topic: None,
        }
    }

    /// A dead letter only remembers its lite topic.
    pub(super) fn lite_queue(&self) -> Option<QueueKey> {
        let system = system(&self.message);
        let lite_topic =
            system.lite_topic.clone().filter(|_| system.dead_letter_queue.is_none())?;
        Some(QueueKey { broker: self.broker.clone(), id: 0, lite_topic: Some(lite_topic) })
    }
}

#[derive(Default)]
pub(super) struct Queue {
    /// The offset of the first message that has not expired.
    pub(super) beginning: i64,
    messages: VecDeque<Arc<Stored>>,
}

impl Queue {
    pub(super) fn end(&self) -> i64 {
        self.beginning + self.messages.len() as i64
    }

    pub(super) fn get(&self, offset: i64) -> Option<&Arc<Stored>> {
        self.messages.get(usize::try_from(offset.checked_sub(self.beginning)?).ok()?)
    }

    /// The messages from `offset` on, each with its own.
    pub(super) fn from(&self, offset: i64) -> impl Iterator<Item = (i64, &Arc<Stored>)> {
        let first = offset.clamp(self.beginning, self.end());
        (first..).zip(self.messages.range((first - self.beginning) as usize..))
    }
}

pub(super) struct Topic {
    /// `None` takes every type.
    pub(super) message_type: Option<MessageType>,
    /// On each broker.
    pub(super) queue_count: i32,
    pub(super) queues: BTreeMap<QueueKey, Queue>,
    /// Counts sends, which go to the queues in turn.
    pub(super) turn: usize,
    /// Wakes the polls and pulls when a message may have become visible.
    pub(super) changed: Arc<Notify>,
}

/// The half message of an open transaction.
pub(super) struct Half {
    pub(super) stored: Stored,
    pub(super) check_at: Time,
    pub(super) checks: u32,
    /// After this the proxy has forgotten it, and cannot end it until the next check.
    pub(super) known_until: Time,
}

pub(super) struct Store {
    pub(super) brokers: Vec<Arc<str>>,
    pub(super) topics: BTreeMap<String, Topic>,
    log: VecDeque<Arc<Stored>>,
    /// By when they are due, and their number.
    pub(super) delayed: BTreeMap<(Time, u64), Arc<Stored>>,
    /// By their number.
    pub(super) transactions: BTreeMap<u64, Half>,
    last_number: u64,
    lite_topics: usize,
    bytes: u64,
    /// The part of `bytes` that cannot expire: that of `delayed` and `transactions`.
    held_bytes: u64,
    max_bytes: u64,
    auto_create: bool,
}

impl Store {
    pub(super) fn new(options: &MockOptions) -> Self {
        let brokers = ('a'..='z').take(options.brokers as usize);
        Self {
            brokers: brokers.map(|letter| format!("broker-{letter}").into()).collect(),
            topics: BTreeMap::new(),
            log: VecDeque::new(),
            delayed: BTreeMap::new(),
            transactions: BTreeMap::new(),
            last_number: 0,
            lite_topics: 0,
            bytes: 0,
            held_bytes: 0,
            max_bytes: options.max_bytes,
            auto_create: options.auto_create,
        }
    }

    pub(super) fn declare(&mut self, name: &str, kind: MessageType, queues: u32) -> Result<()> {
        check_range("queues", queues, 1..=64)?;
        let topic = self.create(name).map_err(|status| status.to_error())?;
        if !topic.queues.is_empty() && queues < topic.queue_count as u32 {
            return Err(invalid(format!(
                "topic {name} has had messages, so it cannot lose queues"
            )));
        }
        (topic.message_type, topic.queue_count) = (Some(kind), queues as i32);
        Ok(())
    }

    /// Whatever `auto_create` says, as a broker makes a dead-letter topic.
    pub(super) fn create(&mut self, name: &str) -> Outcome<&mut Topic> {
        if self.topics.len() >= MAX_TOPICS && !self.topics.contains_key(name) {
            let problem = format!("the mock cluster has its limit of {MAX_TOPICS} topics");
            return Err(Status::new(Code::Forbidden, problem));
        }
        Ok(self.topics.entry(name.to_owned()).or_insert_with(|| Topic {
            message_type: None,
            queue_count: if name.starts_with(DEAD_LETTER_PREFIX) { 1 } else { DEFAULT_QUEUES },
            queues: BTreeMap::new(),
            turn: 0,
            changed: Arc::default(),
        }))
    }

    pub(super) fn topic(&mut self, name: &str) -> Outcome<&mut Topic> {
        crate::config::names::check_topic(name)
            .map_err(|cause| Status::new(Code::IllegalTopic, cause.message()))?;
        match self.auto_create || self.topics.contains_key(name) {
            true => self.create(name),
            false => {
                Err(Status::new(Code::TopicNotFound, format!("topic {name} was not declared")))
            }
        }
    }

    pub(super) fn queue(&self, topic: &str, key: &QueueKey) -> Option<&Queue> {
        self.topics.get(topic)?.queues.get(key)
    }

    pub(super) fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Puts it at the end of the queue that it names, and gives its offset there.
    pub(super) fn append(&mut self, mut stored: Stored) -> Outcome<i64> {
        let (key, lite_key) = (stored.queue(), stored.lite_queue());
        let name = name_of(&stored.message.topic).to_owned();
        if lite_key.as_ref().is_some_and(|key| self.queue(&name, key).is_none()) {
            if self.lite_topics >= MAX_LITE_TOPICS {
                let problem = format!("the limit is {MAX_LITE_TOPICS} lite topics");
                return Err(Status::new(Code::LiteTopicQuotaExceeded, problem));
            }
            self.lite_topics += 1;
        }
        stored.number = self.next_number();
        let topic = self.create(&name)?;
        let offset = topic.queues.get(&key).map_or(0, Queue::end);
        let system = stored.message.system_properties.get_or_insert_default();
        (system.queue_offset, system.store_timestamp) =
            (Some(offset), Some(SystemTime::now().into()));
        let stored = Arc::new(stored);
        for key in [key].into_iter().chain(lite_key) {
            topic.queues.entry(key).or_default().messages.push_back(stored.clone());
        }
        topic.changed.notify_waiters();
        self.bytes += stored.size();
        self.log.push_back(stored);
        self.expire();
        Ok(offset)
    }

    /// Takes the memory for a message that waits outside the queues.
    pub(super) fn hold(&mut self, stored: &Stored) -> Outcome {
        if self.held_bytes + stored.size() > self.max_bytes {
            let problem = "delayed messages and open transactions fill the mock cluster's memory";
            return Err(Status::new(Code::Forbidden, problem));
        }
        self.held_bytes += stored.size();
        self.bytes += stored.size();
        self.expire();
        Ok(())
    }

    pub(super) fn end_hold(&mut self, stored: &Stored) {
        self.held_bytes -= stored.size();
        self.bytes -= stored.size();
    }

    /// The newest message stays, whatever its size.
    fn expire(&mut self) {
        while self.bytes > self.max_bytes && self.log.len() > 1 {
            self.expire_oldest();
        }
    }

    pub(super) fn expire_oldest(&mut self) {
        let Some(oldest) = self.log.pop_front() else { return };
        self.bytes -= oldest.size();
        let Some(topic) = self.topics.get_mut(name_of(&oldest.message.topic)) else { return };
        for key in [oldest.queue()].into_iter().chain(oldest.lite_queue()) {
            let queue = topic.queues.entry(key).or_default();
            queue.beginning += i64::from(queue.messages.pop_front().is_some());
        }
    }

    pub(super) fn wake_all(&self) {
        self.topics.values().for_each(|topic| topic.changed.notify_waiters());
    }
}
