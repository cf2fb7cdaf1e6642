//! What each consumer group has got of each queue: POP, ack and the change of an invisible time.
//!
//! A cursor has an offset and the *leases* of the messages that were popped and are not yet acked.
//! In an ordinary group the offset moves at the pop, and a lease that runs out is delivered again.
//! In a FIFO group or a lite topic it moves at the ack, and the leases are the last pop's batch: no
//! pop happens while one of them is invisible, and the next one starts at the first that was not
//! acked, counting an attempt for every message that it has in common with the last.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::filter::Selector;
use super::options::GroupOptions;
use super::sending::require;
use super::store::{Outcome, Queue, QueueKey, Stored, Time, Topic, system};
use crate::config::names::check_group;
use crate::wire::v2::{Code, Status};

const MAX_GROUPS: usize = 4096;
/// How soon the messages that a proxy renewed come again once their client has left.
const AFTER_LEAVING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Groups(BTreeMap<String, Group>);

#[derive(Default)]
pub(super) struct Group {
    pub(super) options: GroupOptions,
    /// By topic.
    cursors: BTreeMap<String, BTreeMap<QueueKey, Cursor>>,
    last_lease: u64,
}

#[derive(Default)]
struct Cursor {
    offset: i64,
    /// By offset.
    leases: BTreeMap<i64, Lease>,
}

struct Lease {
    id: u64,
    attempt: u32,
    visible_at: Time,
    /// Only in a batch that is consumed in order.
    is_acked: bool,
    /// The client for which the proxy renews it.
    renewed_for: Option<Arc<str>>,
}

/// A receipt handle.
#[derive(Clone)]
pub(super) struct Receipt {
    lease: u64,
    expires_at: Time,
    pub(super) queue: QueueKey,
    pub(super) offset: i64,
}

impl Receipt {
    pub(super) fn to_handle(&self) -> String {
        let Self { lease, expires_at, queue, offset } = self;
        format!("{lease} {} {} {offset} {}", expires_at.as_micros(), queue.id, queue.broker)
    }

    /// The lite topic is no part of a handle, so an ack that lacks it finds no lease.
    pub(super) fn parse(handle: &str, lite_topic: &Option<String>, now: Time) -> Outcome<Self> {
        let read = || {
            let mut fields = handle.splitn(5, ' ');
            let mut number = || fields.next()?.parse::<u64>().ok();
            let (lease, expires_at) = (number()?, Duration::from_micros(number()?));
            let (id, offset) = (number()?.try_into().ok()?, number()?.try_into().ok()?);
            let queue =
                QueueKey { broker: fields.next()?.into(), id, lite_topic: lite_topic.clone() };
            Some(Self { lease, expires_at, queue, offset })
        };
        read().filter(|receipt| receipt.expires_at > now).ok_or_else(expired)
    }
}

fn expired() -> Status {
    Status::new(Code::InvalidReceiptHandle, "the receipt handle has expired")
}

pub(super) struct Pop<'a> {
    pub(super) topic: &'a str,
    pub(super) broker: &'a str,
    /// A lite consumer's subscriptions.
    pub(super) lite_topics: Option<&'a BTreeSet<String>>,
    pub(super) selector: &'a Selector,
    pub(super) batch_size: usize,
    pub(super) invisible: Duration,
    pub(super) renewed_for: Option<Arc<str>>,
}

pub(super) struct Popped {
    pub(super) stored: Arc<Stored>,
    pub(super) attempt: u32,
    pub(super) receipt: Receipt,
}

impl Pop<'_> {
    fn covers(&self, key: &QueueKey) -> bool {
        *key.broker == *self.broker
            && match (&key.lite_topic, self.lite_topics) {
                (Some(name), Some(subscribed)) => subscribed.contains(name),
                (None, None) => true,
                _ => false,
            }
    }
}

impl Cursor {
    /// The offsets that a pop could take, in order. It steps over what is filtered out before them.
    fn visible(&mut self, queue: &Queue, is_ordered: bool, pop: &Pop, now: Time) -> Vec<i64> {
        if self.leases.first_key_value().is_some_and(|(offset, _)| *offset < queue.beginning) {
            self.leases = self.leases.split_off(&queue.beginning);
        }
        if is_ordered && self.leases.values().any(|it| !it.is_acked && it.visible_at > now) {
            return Vec::new();
        }
        let matching = queue.from(self.offset).filter(|(_, it)| pop.selector.matches(&it.message));
        let fresh = Vec::from_iter(matching.map(|(offset, _)| offset).take(pop.batch_size));
        self.offset = fresh.first().copied().unwrap_or(queue.end());
        // A lease beyond an offset that was moved back waits for its turn.
        let earlier = self.leases.range(..self.offset);
        let again = earlier.filter(|(_, it)| !is_ordered && it.visible_at <= now);
        again.map(|(offset, _)| *offset).chain(fresh).take(pop.batch_size).collect()
    }
}

impl Groups {
    /// A broker makes a group when it is first named.
    pub(super) fn named(&mut self, name: &str) -> Outcome<&mut Group> {
        check_group(name).map_err(|it| Status::new(Code::IllegalConsumerGroup, it.message()))?;
        if self.0.len() >= MAX_GROUPS && !self.0.contains_key(name) {
            let problem = format!("the mock cluster has its limit of {MAX_GROUPS} groups");
            return Err(Status::new(Code::Forbidden, problem));
        }
        Ok(self.0.entry(name.to_owned()).or_default())
    }

    pub(super) fn get(&self, name: &str) -> Option<&Group> {
        self.0.get(name)
    }

    /// Ends the renewals for the clients that `has_left` picks, and says whether there were any.
    pub(super) fn stop_renewing(&mut self, has_left: impl Fn(&str) -> bool, now: Time) -> bool {
        let mut had_any = false;
        let cursors = self
            .0
            .values_mut()
            .flat_map(|it| it.cursors.values_mut().flat_map(BTreeMap::values_mut));
        for lease in cursors.flat_map(|cursor| cursor.leases.values_mut()) {
            if lease.renewed_for.take_if(|client| has_left(client)).is_some() {
                lease.visible_at = now + AFTER_LEAVING;
                had_any = true;
            }
        }
        had_any
    }
}

impl Group {
    pub(super) fn set_options(&mut self, options: GroupOptions) -> Outcome {
        let has_leases =
            self.cursors.values().flat_map(BTreeMap::values).any(|it| !it.leases.is_empty());
        let is_safe = options.is_fifo == self.options.is_fifo || !has_leases;
        require(
            is_safe,
            Code::BadRequest,
            "a group that has had messages cannot change to or from FIFO",
        )?;
        self.options = options;
        Ok(())
    }

    /// Takes the oldest messages first, and before them those of a higher priority.
    pub(super) fn pop(&mut self, topic: &Topic, pop: &Pop, now: Time) -> Vec<Popped> {
        let cursors = self.cursors.entry(pop.topic.to_owned()).or_default();
        let is_ordered = self.options.is_fifo || pop.lite_topics.is_some();
        let mut chosen = Vec::new();
        for (key, queue) in topic.queues.iter().filter(|(key, _)| pop.covers(key)) {
            let offsets =
                cursors.entry(key.clone()).or_default().visible(queue, is_ordered, pop, now);
            let found = offsets.into_iter().filter_map(|offset| Some((offset, queue.get(offset)?)));
            // One rank for the queue, so that the choice below keeps its order.
            let mut rank = None;
            chosen.extend(found.map(|(offset, stored)| {
                let priority = system(&stored.message).priority.map_or(0, |_| key.id);
                (*rank.get_or_insert(Reverse(priority)), stored, key, offset)
            }));
        }
        chosen.sort_by_key(|(rank, stored, ..)| (*rank, stored.number));
        chosen.truncate(pop.batch_size);

        let first_lease = self.last_lease + 1;
        let mut deliver = |(_, stored, key, offset): (_, &Arc<Stored>, &QueueKey, i64)| {
            let (cursor, visible_at) =
                (cursors.entry(key.clone()).or_default(), now + pop.invisible);
            self.last_lease += 1;
            let (id, renewed_for) = (self.last_lease, pop.renewed_for.clone());
            // A dead letter has its earlier attempts, which only a FIFO group counts anew.
            let first =
                system(&stored.message).delivery_attempt.filter(|_| !is_ordered).unwrap_or(1);
            let attempt = cursor.leases.get(&offset).map_or(first as u32, |last| last.attempt + 1);
            cursor
                .leases
                .insert(offset, Lease { id, attempt, visible_at, is_acked: false, renewed_for });
            if !is_ordered {
                cursor.offset = cursor.offset.max(offset + 1);
            }
            let receipt = Receipt { lease: id, expires_at: visible_at, queue: key.clone(), offset };
            Popped { stored: stored.clone(), attempt, receipt }
        };
        let popped = Vec::from_iter(chosen.into_iter().map(&mut deliver));
        for Popped { receipt, .. } in popped.iter().filter(|_| is_ordered) {
            let batch = &mut cursors.entry(receipt.queue.clone()).or_default().leases;
            batch.retain(|_, lease| lease.id >= first_lease);
        }
        popped
    }

    /// When a lease on `topic` next runs out.
    pub(super) fn next_visible(&self, topic: &str, now: Time) -> Option<Time> {
        let leases = self.cursors.get(topic)?.values().flat_map(|cursor| cursor.leases.values());
        leases.filter(|it| !it.is_acked && it.visible_at > now).map(|it| it.visible_at).min()
    }

    pub(super) fn is_ordered(&self, queue: &QueueKey) -> bool {
        self.options.is_fifo || queue.lite_topic.is_some()
    }

    /// The receipt's cursor, if its lease is still the message's.
    fn leased(&mut self, topic: &str, receipt: &Receipt) -> Option<&mut Cursor> {
        let cursor = self.cursors.get_mut(topic)?.get_mut(&receipt.queue)?;
        let lease = cursor.leases.get(&receipt.offset)?;
        (lease.id == receipt.lease && !lease.is_acked).then_some(cursor)
    }

    /// If it was still to be acked, the attempts that its stored copy has had. A broker reports
    /// success either way.
    pub(super) fn ack(&mut self, topic: &str, receipt: &Receipt) -> Option<u32> {
        let is_ordered = self.is_ordered(&receipt.queue);
        let Cursor { offset, leases } = self.leased(topic, receipt)?;
        if !is_ordered {
            return leases.remove(&receipt.offset).map(|lease| lease.attempt);
        }
        leases.entry(receipt.offset).and_modify(|lease| lease.is_acked = true);
        let first_open =
            leases.iter().find(|(_, lease)| !lease.is_acked).map(|(offset, _)| *offset);
        *offset =
            first_open.unwrap_or_else(|| leases.keys().last().map_or(*offset, |last| last + 1));
        Some(1)
    }

    /// A renewal or a nack. A suspension costs no attempt, but a FIFO group ignores that, and in a
    /// lite topic it covers the whole batch and the first one does cost an attempt.
    pub(super) fn change_invisible(
        &mut self,
        topic: &str,
        receipt: Receipt,
        visible_at: Time,
        is_suspension: bool,
    ) -> Outcome<Receipt> {
        let is_ordered = self.is_ordered(&receipt.queue);
        self.last_lease += 1;
        let new_id = if is_ordered { receipt.lease } else { self.last_lease };
        let cursor = self.leased(topic, &receipt).ok_or_else(expired)?;
        let covers_batch = is_suspension && receipt.queue.lite_topic.is_some();
        if covers_batch {
            for lease in cursor.leases.values_mut() {
                (lease.visible_at, lease.attempt) = (visible_at, (lease.attempt - 1).max(1));
            }
        } else if let Some(lease) = cursor.leases.get_mut(&receipt.offset) {
            (lease.id, lease.visible_at, lease.renewed_for) = (new_id, visible_at, None);
            lease.attempt -= u32::from(is_suspension && !is_ordered && lease.attempt > 0);
        }
        Ok(Receipt { lease: new_id, expires_at: visible_at, ..receipt })
    }

    pub(super) fn offset(&self, topic: &str, queue: &QueueKey) -> Option<i64> {
        Some(self.cursors.get(topic)?.get(queue)?.offset)
    }

    /// Retries that wait are still delivered, as on a broker.
    pub(super) fn set_offset(&mut self, topic: &str, queue: QueueKey, offset: i64) {
        let is_ordered = self.is_ordered(&queue);
        let cursor = self.cursors.entry(topic.to_owned()).or_default().entry(queue).or_default();
        cursor.offset = offset;
        cursor.leases.retain(|_, _| !is_ordered);
    }

    pub(super) fn has_finished(&self, topic: &str, queue: &QueueKey, offset: i64) -> bool {
        let Some(cursor) = self.cursors.get(topic).and_then(|it| it.get(queue)) else {
            return false;
        };
        offset < cursor.offset && cursor.leases.get(&offset).is_none_or(|lease| lease.is_acked)
    }
}
