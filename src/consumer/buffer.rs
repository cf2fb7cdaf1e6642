//! The messages that a consumer holds: their order, and the leases that keep them invisible.
//!
//! A message is *waiting* from its arrival until the application takes it, and *ready* if nothing
//! holds it back. A simple consumer's message then leaves the buffer, and a push consumer's stays,
//! as *taken*, until it is settled. One that the application will not get is *releasing*, until the
//! broker has been told.
//!
//! In a FIFO consumer group each message is in a sequence: its message group's for a push consumer,
//! and its queue's for a simple one. A lite topic is such a queue, in any group. Invariant: beyond
//! one receive's or listener call's batch, a sequence hands out nothing while an earlier message of
//! it is unsettled, and releasing one releases all behind it, so it has no gap.
//!
//! The client renews the leases itself. The proxy could (`auto_renew`), but then it also keeps the
//! messages of a lost reply invisible for three hours, which in a FIFO consumer group stops their
//! whole queue.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::settle;
use super::sources::Source;
use crate::batching::Load;
use crate::error::{ErrorKind, Result};
use crate::message::{MessageHandle, ReceivedMessage};
use crate::metrics::{Counter, TopicMetrics};
use crate::session::Client;

/// A lease is renewed after this share of its time, which leaves room to get over an outage.
const RENEW_AFTER_ONE_IN: u32 = 3;
/// A receive hands out a message only while it has used at most this share of its invisible time,
/// or at most [`MIN_FRESH_TIME`].
const FRESH_ONE_IN: u32 = 10;
const MIN_FRESH_TIME: Duration = Duration::from_millis(100);

/// Rises in order of arrival.
pub(super) type Id = u64;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum SequenceKey {
    Group { topic: String, group: String },
    Queue { topic: String, broker: String, id: i32 },
    Lite { broker: String, lite_topic: String },
}

impl SequenceKey {
    pub(super) fn queue_of(message: &ReceivedMessage, source: &Source) -> Self {
        let (topic, broker) = (source.topic.clone(), source.origin.broker.clone());
        match message.source_lite_topic() {
            Some(name) => Self::Lite { broker, lite_topic: name.to_owned() },
            None => Self::Queue { topic, broker, id: message.queue_id() },
        }
    }
}

#[derive(Default)]
struct Sequence {
    /// The first is ready or taken, unless `unacked` holds it back.
    messages: VecDeque<Id>,
    /// What a receive handed out ahead of them: each message's id, and when it becomes visible.
    unacked: Vec<(String, Instant)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Waiting,
    Taken,
    Releasing,
}

#[derive(Clone, Copy, PartialEq)]
enum Renewal {
    Idle,
    Queued,
    Sent,
    /// The message is being settled, or its lease has run out.
    Ended,
}

pub(super) struct Held {
    pub(super) message: ReceivedMessage,
    pub(super) source: Arc<Source>,
    pub(super) metrics: Arc<TopicMetrics>,
    pub(super) arrived_at: Instant,
    sequence: Option<SequenceKey>,
    stage: Stage,
    invisible: Duration,
    invisible_since: Instant,
    renewal: Renewal,
    /// Its broker is failing renewals. Receives pass it over until one succeeds or it expires.
    is_set_aside: bool,
}

impl Held {
    pub(super) fn is_fifo(&self) -> bool {
        self.sequence.is_some()
    }

    fn is_fresh_for(&self, invisible: Duration, now: Instant) -> bool {
        (self.renewal, self.invisible) == (Renewal::Idle, invisible)
            && now <= self.invisible_since + (invisible / FRESH_ONE_IN).max(MIN_FRESH_TIME)
    }

    fn count(&self, client: &Client, change: fn(&Counter, usize)) {
        let (totals, size) = (&client.metrics.totals, self.message.held_size());
        change(&totals.cached_messages, 1);
        change(&totals.cached_bytes, size);
        change(&self.metrics.cached_messages, 1);
        change(&self.metrics.cached_bytes, size);
    }
}

/// Where a waiting message stands.
pub(super) struct Place {
    /// The index in `ready` of this message or its sequence's first. `None` if that one is taken.
    pub(super) in_ready: Option<usize>,
    /// The messages ahead of it in its sequence, but for one that is only being settled.
    pub(super) in_sequence: usize,
}

pub(super) struct PrefetchBuffer {
    client: Arc<Client>,
    last_id: Id,
    held: BTreeMap<Id, Box<Held>>,
    bytes: usize,
    /// The waiting messages that nothing holds back, oldest first.
    ready: VecDeque<Id>,
    sequences: HashMap<SequenceKey, Sequence>,
    last_taken_at: Instant,
    /// RPCs that the owner is yet to start.
    pub(super) to_renew: Vec<(Id, Arc<Source>)>,
    pub(super) to_release: Vec<(Id, Arc<Source>)>,
}

impl PrefetchBuffer {
    pub(super) fn new(client: Arc<Client>) -> Self {
        Self {
            client,
            last_id: 0,
            held: BTreeMap::new(),
            bytes: 0,
            ready: VecDeque::new(),
            sequences: HashMap::new(),
            last_taken_at: Instant::now(),
            to_renew: Vec::new(),
            to_release: Vec::new(),
        }
    }

    pub(super) fn load(&self) -> Load {
        Load { count: self.held.len(), bytes: self.bytes }
    }

    /// Whether it holds messages for which the broker has locked one of this source's queues.
    pub(super) fn locks(&self, source: &Arc<Source>) -> bool {
        let is_own = |held: &Held| held.is_fifo() && Arc::ptr_eq(&held.source, source);
        !self.sequences.is_empty() && self.held.values().rev().any(|held| is_own(held))
    }

    pub(super) fn ready_count(&self) -> usize {
        self.ready.len()
    }

    /// Those that are waiting or taken.
    pub(super) fn unfinished_count(&self) -> usize {
        self.held.values().filter(|held| held.stage != Stage::Releasing).count()
    }

    /// For one poll's messages, which are invisible for `invisible` from now.
    pub(super) fn add(
        &mut self,
        messages: impl Iterator<Item = (ReceivedMessage, Option<SequenceKey>)>,
        source: &Arc<Source>,
        invisible: Duration,
    ) {
        let (now, metrics) = (Instant::now(), self.client.metrics.topic(&source.topic));
        for (message, sequence) in messages {
            self.last_id += 1;
            let is_ready = sequence.clone().is_none_or(|key| {
                let messages = &mut self.sequences.entry(key).or_default().messages;
                messages.push_back(self.last_id);
                messages.len() == 1
            });
            self.ready.extend(is_ready.then_some(self.last_id));
            self.bytes += message.held_size();
            metrics.count_message(message.body().len());
            metrics.retries.add(usize::from(message.delivery_attempt() > 1));
            let held = Held {
                message,
                source: source.clone(),
                metrics: metrics.clone(),
                arrived_at: now,
                sequence,
                stage: Stage::Waiting,
                invisible,
                invisible_since: now,
                renewal: Renewal::Idle,
                is_set_aside: false,
            };
            held.count(&self.client, Counter::add);
            self.held.insert(self.last_id, Box::new(held));
        }
    }

    /// For a message that is in no sequence any more.
    pub(super) fn remove(&mut self, id: Id) -> Option<Box<Held>> {
        let held = self.held.remove(&id)?;
        held.count(&self.client, Counter::subtract);
        self.bytes -= held.message.held_size();
        Some(held)
    }

    // A push consumer's side.

    pub(super) fn oldest_ready_at(&self) -> Option<Instant> {
        self.ready.front().map(|id| self.held[id].arrived_at)
    }

    /// A ready message, and those behind it in its sequence.
    fn run_from(&self, id: Id) -> impl Iterator<Item = Id> {
        let sequence = self.held[&id].sequence.as_ref().map(|key| &self.sequences[key].messages);
        [id].into_iter().chain(sequence.into_iter().flatten().skip(1).copied())
    }

    pub(super) fn can_take(&self, count: usize) -> bool {
        self.ready.len() >= count
            || self.ready.iter().flat_map(|id| self.run_from(*id)).nth(count - 1).is_some()
    }

    /// Takes up to `max` messages. `taken` is told whether each follows the one before in a sequence.
    pub(super) fn take(
        &mut self,
        mut max: usize,
        now: Instant,
        mut taken: impl FnMut(Id, &Held, bool),
    ) {
        self.last_taken_at = now;
        while max > 0
            && let Some(first) = self.ready.pop_front()
        {
            let behind = Vec::from_iter(self.run_from(first).take(max).skip(1));
            max -= 1 + behind.len();
            for id in [first].into_iter().chain(behind) {
                let Some(held) = self.held.get_mut(&id) else { continue };
                held.stage = Stage::Taken;
                taken(id, held, id != first);
            }
        }
    }

    /// Has a taken message wait again, behind an earlier one of its sequence.
    pub(super) fn put_back(&mut self, id: Id) {
        self.held.get_mut(&id).into_iter().for_each(|held| held.stage = Stage::Waiting);
    }

    /// Makes a taken message ready again, as its next attempt or as the same one.
    pub(super) fn retry(&mut self, id: Id, is_next_attempt: bool) {
        if let Some(held) = self.held.get_mut(&id) {
            if is_next_attempt {
                held.message = held.message.next_attempt();
                held.metrics.retries.add(1);
            }
            held.stage = Stage::Waiting;
            self.ready.push_front(id);
        }
    }

    /// Ends the sequence that a taken message leads, and gives its messages, all as taken.
    pub(super) fn detach_from(&mut self, id: Id) -> VecDeque<Id> {
        let sequence =
            self.held.get(&id).and_then(|it| self.sequences.remove(it.sequence.as_ref()?));
        let ids = sequence.map(|sequence| sequence.messages).unwrap_or_default();
        for id in &ids {
            let Some(held) = self.held.get_mut(id) else { continue };
            (held.stage, held.sequence) = (Stage::Taken, None);
        }
        ids
    }

    /// Removes a taken message. If the broker has not settled it, it will deliver it again, and
    /// the rest of its sequence must not go first.
    pub(super) fn finish(&mut self, id: Id, is_settled: bool) {
        if !is_settled {
            self.release_behind(id);
        }
        let Some(key) = self.remove(id).and_then(|held| held.sequence) else { return };
        let Some(sequence) = self.sequences.get_mut(&key) else { return };
        sequence.messages.pop_front();
        match sequence.messages.front() {
            Some(next) => {
                self.ready.extend((self.held[next].stage == Stage::Waiting).then_some(next))
            }
            None => drop(self.sequences.remove(&key)),
        }
    }

    // A simple consumer's side.

    /// Takes up to `max` messages, each with nearly all of `invisible` left. `None` while some must
    /// be renewed first, which this starts if `may_renew`.
    pub(super) fn take_batch(
        &mut self,
        max: usize,
        invisible: Duration,
        may_renew: bool,
    ) -> Option<Vec<ReceivedMessage>> {
        let (mut ids, now) = (Vec::new(), Instant::now());
        for id in self.ready_for_receive() {
            let room = max - ids.len();
            match self.held[id].sequence.as_ref().map(|key| &self.sequences[key].messages) {
                None if room > 0 => ids.push(*id),
                // A queue's batch is split only if it is too large for this receive by itself.
                Some(all) if all.len() <= room || ids.is_empty() => {
                    ids.extend(all.iter().take(room))
                }
                _ => break,
            }
        }
        let stale =
            Vec::from_iter(ids.iter().filter(|id| !self.held[id].is_fresh_for(invisible, now)));
        if !stale.is_empty() {
            for id in stale.into_iter().filter(|_| may_renew) {
                self.queue_renewal(*id);
            }
            return None;
        }
        let messages = Vec::from_iter(ids.into_iter().filter_map(|id| self.hand_out(id)));
        if !messages.is_empty() {
            self.ready.retain(|id| self.held.contains_key(id));
            self.last_taken_at = now;
        }
        Some(messages)
    }

    pub(super) fn ready_for_receive(&self) -> impl Iterator<Item = &Id> {
        let is_set_aside = |id: &Id| self.held[id].is_set_aside;
        self.ready.iter().filter(move |id| match &self.held[id].sequence {
            Some(key) => !self.sequences[key].messages.iter().any(is_set_aside),
            None => !is_set_aside(id),
        })
    }

    fn hand_out(&mut self, id: Id) -> Option<ReceivedMessage> {
        let held = self.remove(id)?;
        if let Some(key) = &held.sequence
            && let Some(sequence) = self.sequences.get_mut(key)
        {
            sequence.messages.pop_front();
            let visible_at = held.invisible_since + held.invisible;
            sequence.unacked.push((held.message.message_id().to_owned(), visible_at));
            // With nothing left here, the broker's own lock on the queue keeps the order.
            if sequence.messages.is_empty() {
                self.sequences.remove(key);
            }
        }
        Some(held.message)
    }

    /// The application has acked a message, or with `visible_at` changed its invisible time. A
    /// nack and an extension look alike, so it is the expiry that releases what is behind it.
    pub(super) fn note_settled(&mut self, message_id: &str, visible_at: Option<Instant>) {
        for sequence in self.sequences.values_mut() {
            let is_it = |(id, at): &(String, Instant)| id == message_id && *at > Instant::now();
            let Some(index) = sequence.unacked.iter().position(is_it) else { continue };
            match visible_at {
                Some(at) => sequence.unacked[index].1 = at,
                None => drop(sequence.unacked.swap_remove(index)),
            }
            if sequence.unacked.is_empty() {
                self.ready.extend(sequence.messages.front());
            }
            return;
        }
    }

    // Releasing.

    /// Releases these messages and all behind them in their sequences.
    pub(super) fn release(&mut self, ids: impl IntoIterator<Item = Id>) {
        for id in ids {
            let Some(held) = self.held.get(&id).filter(|it| it.stage != Stage::Releasing) else {
                continue;
            };
            let mut released = VecDeque::from([id]);
            if let Some(key) = &held.sequence
                && let Some(Sequence { messages, .. }) = self.sequences.get_mut(key)
            {
                released = messages.split_off(messages.partition_point(|earlier| *earlier < id));
                if messages.is_empty() {
                    self.sequences.remove(key);
                }
            }
            for id in released {
                let Some(held) = self.held.get_mut(&id) else { continue };
                held.stage = Stage::Releasing;
                self.to_release.push((id, held.source.clone()));
            }
        }
        self.ready.retain(|id| self.held[id].stage == Stage::Waiting);
    }

    /// Those that a batch listener has taken with it stay, until its call has ended.
    fn release_behind(&mut self, id: Id) {
        let sequence = self.held.get(&id).and_then(|it| self.sequences.get(it.sequence.as_ref()?));
        let is_behind = |next: &Id| *next > id && self.held[next].stage == Stage::Waiting;
        self.release(sequence.and_then(|it| it.messages.iter().copied().find(is_behind)));
    }

    pub(super) fn release_waiting(&mut self, matches: impl Fn(&Held) -> bool) {
        let waiting = self.held.iter().filter(|(_, held)| held.stage == Stage::Waiting);
        self.release(Vec::from_iter(waiting.filter(|(_, it)| matches(it)).map(|(id, _)| *id)));
    }

    /// Releases the waiting messages whose turn would come too late.
    pub(super) fn release_late(&mut self, is_late: impl Fn(Place) -> bool) {
        let in_ready = HashMap::<_, _>::from_iter(self.ready.iter().zip(0..));
        let place = |id: &Id, held: &Held| {
            let sequence = held.sequence.as_ref().map(|key| &self.sequences[key].messages);
            let is_ahead =
                |earlier: &&Id| *earlier < id && self.held[earlier].renewal != Renewal::Ended;
            Place {
                in_ready: in_ready.get(sequence.map_or(id, |all| &all[0])).copied(),
                in_sequence: sequence.map_or(0, |all| all.iter().filter(is_ahead).count()),
            }
        };
        let late = self.held.iter().filter(|(id, held)| {
            held.stage == Stage::Waiting
                && !self.is_on_last_attempt(held)
                && is_late(place(id, held))
        });
        self.release(Vec::from_iter(late.map(|(id, _)| *id)));
    }

    /// Releasing such a message would make it a dead letter for certain.
    fn is_on_last_attempt(&self, held: &Held) -> bool {
        held.is_fifo() && held.message.delivery_attempt() >= self.client.server().max_attempts
    }

    /// Releases what the application has not come for in `limit`, where another consumer could
    /// then have it. A FIFO queue stays locked while any message of it is in hand, and an open poll
    /// of ours would only pop the message again.
    pub(super) fn release_if_stalled(&mut self, limit: Duration) {
        if self.last_taken_at.elapsed() < limit {
            return;
        }
        let queue = |held: &Held| SequenceKey::queue_of(&held.message, &held.source);
        let is_in_hand = |held: &&Held| {
            let sequence = held.sequence.as_ref().and_then(|key| self.sequences.get(key));
            sequence.is_some_and(|it| held.stage == Stage::Taken || !it.unacked.is_empty())
        };
        let locked = HashSet::<_>::from_iter(
            self.held.values().map(Box::as_ref).filter(is_in_hand).map(queue),
        );
        let stalled = self.held.iter().filter(|(_, held)| {
            held.stage == Stage::Waiting
                && held.arrived_at.elapsed() >= limit
                && !(held.source.is_polling() || locked.contains(&queue(held)))
                && !self.is_on_last_attempt(held)
        });
        self.release(Vec::from_iter(stalled.map(|(id, _)| *id)));
    }

    // Leases.

    /// Queues the renewals that are due, and releases what has expired or is behind an expiry.
    pub(super) fn check_leases(&mut self) {
        let now = Instant::now();
        self.release_waiting(|held| now >= held.invisible_since + held.invisible);
        self.release_behind_expired();
        let is_due = |held: &Held| {
            held.is_set_aside || now >= held.invisible_since + held.invisible / RENEW_AFTER_ONE_IN
        };
        for id in Vec::from_iter(self.held.iter().filter(|(_, it)| is_due(it)).map(|(id, _)| *id)) {
            self.queue_renewal(id);
        }
    }

    /// Releases the rest of each split batch of which the application has let a message expire.
    pub(super) fn release_behind_expired(&mut self) {
        let has_expired = |it: &&Sequence| it.unacked.iter().any(|(_, at)| *at <= Instant::now());
        let behind = self.sequences.values().filter(has_expired).map(|it| it.messages[0]);
        self.release(Vec::from_iter(behind));
    }

    fn queue_renewal(&mut self, id: Id) {
        if let Some(held) = self.held.get_mut(&id).filter(|held| held.renewal == Renewal::Idle) {
            held.renewal = Renewal::Queued;
            self.to_renew.push((id, held.source.clone()));
        }
    }

    /// `None` if the lease has ended since the renewal was queued.
    pub(super) fn start_renewal(&mut self, id: Id) -> Option<MessageHandle> {
        let held = self.held.get_mut(&id).filter(|held| held.renewal == Renewal::Queued)?;
        held.renewal = Renewal::Sent;
        Some(held.message.handle())
    }

    /// `outcome` has the new receipt handle.
    pub(super) fn end_renewal(&mut self, id: Id, invisible: Duration, outcome: Result<String>) {
        let Some(held) = self.held.get_mut(&id) else { return };
        (held.renewal, held.is_set_aside) = (Renewal::Idle, outcome.is_err());
        match outcome {
            Ok(handle) => {
                held.message.set_receipt_handle(handle);
                (held.invisible, held.invisible_since) = (invisible, Instant::now());
            }
            Err(error) if settle::is_handle_refused(&error) => {
                held.renewal = Renewal::Ended;
                match held.stage {
                    Stage::Taken => self.release_behind(id),
                    _ => self.release([id]),
                }
            }
            // A receive would otherwise wait out a hung broker for one message after another.
            Err(error) if error.kind() == ErrorKind::Timeout => {
                let origin = held.source.origin.clone();
                for held in self.held.values_mut().filter(|held| held.stage == Stage::Waiting) {
                    held.is_set_aside |= held.source.origin.broker == origin.broker;
                }
            }
            Err(_) => {}
        }
    }

    /// Stops renewing, and gives the message. `None` while a renewal is under way: settling with
    /// the handle that it replaces would report success, and the message would come again.
    pub(super) fn end_lease(&mut self, id: Id) -> Option<ReceivedMessage> {
        let held = self.held.get_mut(&id).filter(|held| held.renewal != Renewal::Sent)?;
        held.renewal = Renewal::Ended;
        Some(held.message.clone())
    }

    /// For a client that has ended.
    pub(super) fn clear(&mut self) {
        self.ready.clear();
        self.sequences.clear();
        Vec::from_iter(self.held.keys().copied()).into_iter().for_each(|id| drop(self.remove(id)));
    }
}
