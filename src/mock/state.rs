//! All of a mock cluster's state, its clock, and the operations that span its parts.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::clients::{Clients, LITE_QUOTA};
use super::faults::Faults;
use super::groups::{Groups, Pop, Popped, Receipt};
use super::options::{MockOptions, check_range};
use super::sending::{check_lite_name, require};
use super::store::{Outcome, QueueKey, Store, Stored, Time, name_of};
use crate::error::Result;
use crate::message::DEAD_LETTER_PREFIX;
use crate::runtime::lock;
use crate::wire::v2::offset_option::{OffsetType, Policy};
use crate::wire::v2::telemetry_command::Command;
use crate::wire::v2::{self, Code, LiteSubscriptionAction};

/// How often due messages, transactions and silent clients are looked for.
const TICK: Duration = Duration::from_millis(50);
const MAX_SKIPPED_DAYS: u64 = 36_500;

pub(super) struct Shared(Mutex<State>);

pub(super) struct State {
    pub(super) store: Store,
    pub(super) groups: Groups,
    pub(super) clients: Clients,
    pub(super) faults: Faults,
    /// Cancelled while the proxy is down.
    pub(super) connections: CancellationToken,
    started: Instant,
    skipped: Duration,
    checks_made: usize,
}

impl Shared {
    pub(super) fn new(options: &MockOptions) -> Self {
        let (groups, clients, faults, connections, skipped, checks_made) = Default::default();
        let (store, started) = (Store::new(options), Instant::now());
        Self(Mutex::new(State {
            store,
            groups,
            clients,
            faults,
            connections,
            started,
            skipped,
            checks_made,
        }))
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }

    pub(super) async fn keep_time(&self) {
        loop {
            tokio::time::sleep(TICK).await;
            self.state().tick();
        }
    }

    /// Calls `look` until it finds something or `wait` is over: after each change of `topic`, and
    /// at the time that it asks for.
    pub(super) async fn long_poll<T>(
        &self,
        topic: &str,
        wait: Duration,
        mut look: impl FnMut(&mut State) -> Outcome<Result<T, Option<Time>>>,
    ) -> Outcome<Option<T>> {
        let (started, changed) = (Instant::now(), self.state().store.topic(topic)?.changed.clone());
        loop {
            let woken = changed.notified();
            let left = wait.saturating_sub(started.elapsed());
            let pause = {
                let mut state = self.state();
                match look(&mut state)? {
                    Ok(found) => return Ok(Some(found)),
                    Err(_) if left.is_zero() => return Ok(None),
                    Err(again_at) => again_at.map_or(left, |at| at.saturating_sub(state.now())),
                }
            };
            let _ = tokio::time::timeout(pause.min(left), woken).await;
        }
    }
}

impl State {
    pub(super) fn now(&self) -> Time {
        self.started.elapsed() + self.skipped
    }

    pub(super) fn advance(&mut self, by: Duration) -> Result<()> {
        let skipped = self.skipped.saturating_add(by);
        check_range("days advanced in all", skipped.as_secs() / 86_400, 0..=MAX_SKIPPED_DAYS)?;
        self.skipped = skipped;
        self.tick();
        self.store.wake_all();
        Ok(())
    }

    fn tick(&mut self) {
        let now = self.now();
        self.store.deliver_due(now);
        self.store.check_transactions(now, |check| {
            let topic = check.message.as_ref().map_or("", |it| name_of(&it.topic));
            let producers =
                Vec::from_iter(self.clients.0.values().filter(|it| it.publishes(topic)));
            // A broker asks them in turn, whichever of them sent it.
            self.checks_made += 1;
            if let Some(producer) = producers.get(self.checks_made % producers.len().max(1)) {
                producer.tell(Command::RecoverOrphanedTransactionCommand(check));
            }
        });
        if self.clients.expire() {
            self.on_clients_left();
        }
    }

    pub(super) fn on_clients_left(&mut self) {
        let now = self.now();
        if self.groups.stop_renewing(|id| !self.clients.0.contains_key(id), now) {
            self.store.wake_all();
        }
    }

    pub(super) fn stop_proxy(&mut self) {
        self.connections.cancel();
        self.clients.0.clear();
        self.store.transactions.values_mut().for_each(|half| half.known_until = Time::ZERO);
        self.on_clients_left();
    }

    pub(super) fn resume_proxy(&mut self) {
        if self.connections.is_cancelled() {
            self.connections = CancellationToken::new();
        }
    }

    /// A topic's messages, without those that `group` has finished.
    pub(super) fn list(&self, name: &str, group: Option<&str>) -> Vec<Arc<Stored>> {
        let group = group.and_then(|group| self.groups.get(group));
        let (mut listed, mut finished) = (Vec::new(), Vec::new());
        for (key, queue) in self.store.topics.get(name).into_iter().flat_map(|it| &it.queues) {
            for (offset, stored) in queue.from(0) {
                if group.is_some_and(|group| group.has_finished(name, key, offset)) {
                    finished.push(stored.number);
                } else if key.lite_topic.is_none() {
                    listed.push(stored.clone());
                }
            }
        }
        finished.sort_unstable();
        listed.retain(|stored| finished.binary_search(&stored.number).is_err());
        listed.sort_by_key(|stored| stored.number);
        let delayed = self.store.delayed.values().filter(|it| name_of(&it.message.topic) == name);
        listed.into_iter().chain(delayed.cloned()).collect()
    }

    /// The proxy dead-letters what has had all its attempts, and gives the client the rest.
    pub(super) fn receive(&mut self, group_name: &str, pop: &Pop) -> Outcome<Vec<Popped>> {
        loop {
            let now = self.now();
            let (group, topic) = (self.groups.named(group_name)?, self.store.topic(pop.topic)?);
            let popped = group.pop(topic, pop, now).into_iter();
            let (alive, spent): (Vec<_>, Vec<_>) =
                popped.partition(|it| it.attempt <= group.options.max_attempts);
            spent.iter().try_for_each(|it| self.dead_letter(group_name, pop.topic, &it.receipt))?;
            if spent.is_empty() || !alive.is_empty() {
                return Ok(alive);
            }
        }
    }

    /// See [`Group::ack`](super::groups::Group::ack).
    pub(super) fn ack(
        &mut self,
        group: &str,
        topic: &str,
        receipt: &Receipt,
    ) -> Outcome<Option<u32>> {
        let (group, changed) = (self.groups.named(group)?, &self.store.topic(topic)?.changed);
        if group.is_ordered(&receipt.queue) {
            changed.notify_waiters();
        }
        Ok(group.ack(topic, receipt))
    }

    pub(super) fn dead_letter(&mut self, group: &str, topic: &str, receipt: &Receipt) -> Outcome {
        let name = format!("{DEAD_LETTER_PREFIX}{group}");
        self.store.create(&name)?;
        let stored =
            self.store.queue(topic, &receipt.queue).and_then(|it| it.get(receipt.offset)).cloned();
        let (Some(attempts), Some(stored)) = (self.ack(group, topic, receipt)?, stored) else {
            return Ok(());
        };
        // A copy in the same topic would be popped and dead-lettered again without end.
        if name == topic {
            return Ok(());
        }
        let mut message = stored.message.clone();
        message.topic = Some(v2::Resource { name, ..Default::default() });
        let system = message.system_properties.get_or_insert_default();
        let origin =
            v2::DeadLetterQueue { topic: topic.to_owned(), message_id: system.message_id.clone() };
        (system.queue_id, system.dead_letter_queue) = (0, Some(origin));
        system.delivery_attempt = Some(attempts.saturating_add(1).try_into().unwrap_or(i32::MAX));
        self.store.append(Stored { number: 0, broker: stored.broker.clone(), message }).map(drop)
    }

    pub(super) fn sync_lite(
        &mut self,
        id: &str,
        request: v2::SyncLiteSubscriptionRequest,
    ) -> Outcome {
        let (topic, group_name) = (name_of(&request.topic), name_of(&request.group));
        self.store.topic(topic)?.changed.notify_waiters();
        let group = self.groups.named(group_name)?;
        request.lite_topic_set.iter().try_for_each(|name| check_lite_name(name))?;
        let client = self.clients.known(id)?;
        let (mut wanted, names) =
            (client.lite_topics.clone(), request.lite_topic_set.iter().cloned());
        match request.action() {
            LiteSubscriptionAction::PartialAdd => wanted.extend(names),
            LiteSubscriptionAction::PartialRemove => {
                names.for_each(|name| _ = wanted.remove(&name))
            }
            LiteSubscriptionAction::CompleteAdd => wanted = names.collect(),
            LiteSubscriptionAction::CompleteRemove => wanted.clear(),
        }
        require(
            wanted.len() <= LITE_QUOTA,
            Code::LiteSubscriptionQuotaExceeded,
            "too many lite topics",
        )?;
        client.lite_topics = wanted;

        let start = request.offset_option.and_then(|it| it.offset_type);
        let queues = self.store.topics[topic].queues.iter();
        let is_named = |key: &QueueKey| {
            key.lite_topic.as_ref().is_some_and(|it| request.lite_topic_set.contains(it))
        };
        for (key, queue) in queues.filter(|(key, _)| start.is_some() && is_named(key)) {
            let offset = match start {
                Some(OffsetType::Policy(policy)) if policy == Policy::Min as i32 => Some(0),
                Some(OffsetType::Policy(policy)) if policy == Policy::Max as i32 => {
                    Some(queue.end())
                }
                Some(OffsetType::Offset(offset)) => Some(offset),
                Some(OffsetType::TailN(count)) => {
                    group.offset(topic, key).map(|it| it.saturating_sub(count))
                }
                _ => None,
            };
            offset.into_iter().for_each(|offset| group.set_offset(topic, key.clone(), offset));
        }

        let others = self
            .clients
            .0
            .iter_mut()
            .filter(|(other, it)| *other != id && it.group() == Some(group_name));
        // As on a broker, a full set that crosses an eviction does not evict the new subscriber.
        let evicts =
            group.options.is_exclusive && request.action() == LiteSubscriptionAction::PartialAdd;
        for (_, other) in others.filter(|_| evicts) {
            for name in &request.lite_topic_set {
                if let Some(lite_topic) = other.lite_topics.take(name) {
                    other.tell(Command::NotifyUnsubscribeLiteCommand(
                        v2::NotifyUnsubscribeLiteCommand { lite_topic },
                    ));
                }
            }
        }
        Ok(())
    }
}
