//! What a proxy and a broker do with a send: the checks, the choice of a queue, delays and
//! transactions.

use std::collections::btree_map::Entry;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use md5::{Digest, Md5};

use super::store::{Half, Outcome, Store, Stored, Time, name_of, system};
use crate::config::names::check_lite_topic;
use crate::message::MessageType;
use crate::remoting::is_system_property;
use crate::wire::v2::{self, Code, Status};

pub(super) const MAX_BODY_BYTES: usize = 4 << 20;
pub(super) const MAX_LITE_TOPIC_BYTES: usize = 64;
const MAX_GROUP_BYTES: usize = 63;
const MAX_PROPERTIES: usize = 128;
const MAX_PROPERTY_BYTES: usize = 16 << 10;
const MAX_DELAY: Duration = Duration::from_secs(24 * 3600);
const FIRST_CHECK: Duration = Duration::from_secs(6);
const CHECK_INTERVAL: Duration = Duration::from_secs(30);
const MAX_CHECKS: u32 = 15;
/// More at once would overrun a client.
const CHECKS_PER_TICK: usize = 16;
const PROXY_MEMORY: Duration = Duration::from_secs(30);

pub(super) fn require(holds: bool, code: Code, problem: &str) -> Outcome {
    holds.then_some(()).ok_or_else(|| Status::new(code, problem))
}

/// A proxy goes by the fields, and not by the type that the sender names, but for a transaction.
fn type_of(system: &v2::SystemProperties) -> v2::MessageType {
    match system {
        _ if system.message_type() == v2::MessageType::Transaction => v2::MessageType::Transaction,
        _ if system.delivery_timestamp.is_some() => v2::MessageType::Delay,
        _ if system.message_group.is_some() => v2::MessageType::Fifo,
        _ if system.priority.is_some() => v2::MessageType::Priority,
        _ if system.lite_topic.is_some() => v2::MessageType::Lite,
        _ => v2::MessageType::Normal,
    }
}

/// Counted from the real time, so a delay is as long after the clock has been advanced as before.
fn delay_of(system: &v2::SystemProperties) -> Option<Duration> {
    SystemTime::try_from(system.delivery_timestamp?).ok()?.duration_since(SystemTime::now()).ok()
}

pub(super) fn check_lite_name(name: &str) -> Outcome {
    let is_legal = name.len() <= MAX_LITE_TOPIC_BYTES && check_lite_topic(name).is_ok();
    require(is_legal, Code::IllegalLiteTopic, "a lite topic is 1 to 64 letters, digits, _ and -")
}

fn check(message: &v2::Message, topic: &str, accepted: Option<MessageType>) -> Outcome {
    let (system, properties) = (system(message), &message.user_properties);
    let length = |text: &Option<String>| text.as_ref().map_or(0, String::len);
    let texts = properties.iter().flat_map(|(key, value)| [key, value]).chain(&system.keys);
    let property_bytes = texts.clone().chain(&system.tag).map(String::len).sum::<usize>();
    let reserved = properties.keys().find(|name| is_system_property(name));
    require(name_of(&message.topic) == topic, Code::MessageCorrupted, "a batch has one topic")?;
    require(!system.message_id.is_empty(), Code::IllegalMessageId, "the message has no id")?;
    require(!message.body.is_empty(), Code::MessageBodyEmpty, "the body is empty")?;
    let fits = message.body.len() <= MAX_BODY_BYTES;
    require(fits, Code::MessageBodyTooLarge, "the body is over 4 MiB")?;
    let fits = properties.len() <= MAX_PROPERTIES && property_bytes <= MAX_PROPERTY_BYTES;
    require(fits, Code::MessagePropertiesTooLarge, "the limits are 128 properties and 16 KiB")?;
    let fits = length(&system.message_group) <= MAX_GROUP_BYTES;
    require(fits, Code::IllegalMessageGroup, "a message group has at most 63 bytes")?;
    if let Some(name) = reserved {
        let problem = format!("the property {name} is the server's own");
        return Err(Status::new(Code::IllegalMessagePropertyKey, problem));
    }
    let is_plain = |text: &String| !text.contains(|it: char| it.is_ascii_control());
    let is_tag = system.tag.iter().all(|tag| is_plain(tag) && !tag.contains('|'));
    require(is_tag, Code::IllegalMessageTag, "a tag has no | or control character")?;
    let are_plain = texts.chain(&system.message_group).all(is_plain);
    require(are_plain, Code::IllegalMessagePropertyKey, "properties have no control characters")?;
    system.lite_topic.as_deref().map_or(Ok(()), check_lite_name)?;
    let is_near = delay_of(system).is_none_or(|delay| delay <= MAX_DELAY);
    require(is_near, Code::IllegalDeliveryTime, "the delivery time is over 24 hours away")?;
    let suits = accepted.is_none() || accepted == MessageType::from_wire(type_of(system));
    require(suits, Code::MessagePropertyConflictWithType, "the topic takes another type of message")
}

impl Store {
    /// The messages of one RPC go to one queue, and get one result between them.
    pub(super) fn send(
        &mut self,
        messages: Vec<v2::Message>,
        now: Time,
    ) -> Outcome<v2::SendResultEntry> {
        let first = messages.first().ok_or(Status::new(Code::MessageCorrupted, "no message"))?;
        let (name, broker_count) = (name_of(&first.topic), self.brokers.len());
        let topic = self.topic(name)?;
        messages.iter().try_for_each(|message| check(message, name, topic.message_type))?;
        let is_held = |it| {
            matches!(type_of(system(it)), v2::MessageType::Delay | v2::MessageType::Transaction)
        };
        let may_share = messages.len() == 1 || !messages.iter().any(is_held);
        require(may_share, Code::InternalServerError, "a batch takes no delay or transaction")?;
        let fits = messages.iter().map(|it| it.body.len()).sum::<usize>() <= MAX_BODY_BYTES;
        require(fits, Code::InternalServerError, "a batch is at most 4 MiB")?;

        topic.turn += 1;
        let v2::SystemProperties { message_group, lite_topic, priority, .. } = system(first);
        let key = message_group.as_ref().or(lite_topic.as_ref()).filter(|_| messages.len() == 1);
        let hash = |key| BuildHasherDefault::<DefaultHasher>::default().hash_one(key) as usize;
        let place = key.map_or(topic.turn - 1, hash);
        let queue_id = match priority {
            Some(priority) => (*priority).clamp(0, topic.queue_count - 1),
            None => (place / broker_count % topic.queue_count as usize) as i32,
        };
        let broker = self.brokers[place % broker_count].clone();

        let ids = Vec::from_iter(messages.iter().map(|it| &*system(it).message_id)).join(",");
        let mut results = messages.into_iter().map(|it| self.take(it, &broker, queue_id, now));
        let first = results.next().unwrap_or(Ok(Default::default()))?;
        results.try_for_each(|result| result.map(drop))?;
        Ok(v2::SendResultEntry { status: Some(Status::ok()), message_id: ids, ..first })
    }

    fn take(
        &mut self,
        mut message: v2::Message,
        broker: &Arc<str>,
        queue_id: i32,
        now: Time,
    ) -> Outcome<v2::SendResultEntry> {
        // Or it would keep the connection's whole read buffer.
        message.body = Bytes::copy_from_slice(&message.body);
        message.user_properties.retain(|_, value| !value.is_empty());
        message.topic.iter_mut().for_each(|topic| topic.resource_namespace.clear());
        let checksum = hex::encode_upper(Md5::digest(&message.body));
        let system = message.system_properties.get_or_insert_default();
        system.body_digest = Some(v2::Digest { r#type: v2::DigestType::Md5.into(), checksum });
        (system.queue_id, system.dead_letter_queue, system.delivery_attempt) =
            (queue_id, None, None);
        let (kind, delay) = (type_of(system), delay_of(system));
        system.set_message_type(kind);
        let first_check =
            system.orphaned_transaction_recovery_duration.and_then(|it| it.try_into().ok());
        let number = self.next_number();
        let stored = Stored { number, broker: broker.clone(), message };
        let mut result = v2::SendResultEntry::default();
        if kind == v2::MessageType::Transaction {
            self.hold(&stored)?;
            let check_at = now + first_check.unwrap_or(FIRST_CHECK).min(MAX_DELAY);
            self.transactions.insert(
                number,
                Half { stored, check_at, checks: 0, known_until: now + PROXY_MEMORY },
            );
            result.transaction_id = number.to_string();
        } else if let Some(delay) = delay {
            self.hold(&stored)?;
            self.delayed.insert((now + delay, number), stored.into());
        } else {
            result.offset = self.append(stored)?;
        }
        if kind == v2::MessageType::Delay {
            result.recall_handle = number.to_string();
        }
        Ok(result)
    }

    /// Gives the message's id.
    pub(super) fn recall(&mut self, topic: &str, handle: &str) -> Outcome<String> {
        let is_it = |stored: &Stored| {
            handle.parse() == Ok(stored.number) && name_of(&stored.message.topic) == topic
        };
        let key = self.delayed.iter().find(|(_, stored)| is_it(stored)).map(|(key, _)| *key);
        let Some(stored) = key.and_then(|key| self.delayed.remove(&key)) else {
            return Err(Status::new(Code::InternalServerError, "no such message waits to be due"));
        };
        self.end_hold(&stored);
        Ok(system(&stored.message).message_id.clone())
    }

    pub(super) fn end_transaction(
        &mut self,
        id: &str,
        resolution: v2::TransactionResolution,
        now: Time,
    ) -> Outcome {
        // The proxy does not wait for the broker's answer, so it reports no transaction as missing.
        let Some(Entry::Occupied(open)) = id.parse().ok().map(|it| self.transactions.entry(it))
        else {
            return Ok(());
        };
        let problem = "the proxy has forgotten the transaction, which waits for its next check";
        require(now < open.get().known_until, Code::InternalServerError, problem)?;
        if resolution == v2::TransactionResolution::Unspecified {
            return Ok(());
        }
        let stored = open.remove().stored;
        self.end_hold(&stored);
        match resolution {
            v2::TransactionResolution::Commit => self.append(stored).map(drop),
            _ => Ok(()),
        }
    }

    pub(super) fn deliver_due(&mut self, now: Time) {
        while let Some(entry) = self.delayed.first_entry().filter(|entry| entry.key().0 <= now) {
            let held = entry.remove();
            self.end_hold(&held);
            let (broker, message) = (held.broker.clone(), held.message.clone());
            let _ = self.append(Stored { number: held.number, broker, message });
        }
    }

    /// Gives `ask` each transaction that is due for a check. One that has had all its checks is
    /// rolled back.
    pub(super) fn check_transactions(
        &mut self,
        now: Time,
        mut ask: impl FnMut(v2::RecoverOrphanedTransactionCommand),
    ) {
        let mut given_up = Vec::new();
        let due = self.transactions.iter_mut().filter(|(_, half)| half.check_at <= now);
        for (number, half) in due.take(CHECKS_PER_TICK) {
            half.known_until = now + PROXY_MEMORY;
            (half.check_at, half.checks) = (now + CHECK_INTERVAL, half.checks + 1);
            let (message, transaction_id) = (Some(half.stored.message.clone()), number.to_string());
            match half.checks <= MAX_CHECKS {
                true => ask(v2::RecoverOrphanedTransactionCommand { message, transaction_id }),
                false => given_up.push(transaction_id),
            }
        }
        for id in given_up {
            let _ = self.end_transaction(&id, v2::TransactionResolution::Rollback, now);
        }
    }
}
