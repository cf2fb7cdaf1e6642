//! A push consumer's messages, from their arrival until the server has the verdict.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::ack::Acker;
use super::lease::{Holding, Leases};
use super::pace::Pace;
use super::settle::{self, Redelivery};
use crate::callback::Decider;
use crate::error::{Result, printable};
use crate::message::{ReceivedMessage, Ticket};
use crate::metrics::{Counter, TopicMetrics};
use crate::runtime::lock;
use crate::session::{Client, ConsumeResult, RetryDelay, Run};

/// A listener that never returns must not keep its message from the group for good.
const MAX_LISTENER_TIME: Duration = Duration::from_secs(3 * 3600);
/// A message that gets no listener slot in this time goes back, for another consumer.
const MAX_SLOT_WAIT: Duration = Duration::from_secs(3);
/// How long a verdict is retried. After that the server delivers the message again.
const MAX_SETTLE_TIME: Duration = Duration::from_secs(300);

/// A topic and a FIFO group.
type LaneKey = (String, String);

pub(super) struct Dispatcher {
    client: Arc<Client>,
    listener: Decider<ReceivedMessage, ConsumeResult>,
    acker: Acker,
    pub(super) pace: Pace,
    pub(super) leases: Leases,
    /// For each group that has a message under way, those behind it.
    lanes: Mutex<HashMap<LaneKey, VecDeque<Cached>>>,
    pub(super) deliveries: TaskTracker,
    pub(super) closing: CancellationToken,
}

/// A message that counts against the cache's bounds, and stays hidden, until it is dropped.
struct Cached {
    dispatcher: Arc<Dispatcher>,
    message: ReceivedMessage,
    lease: u64,
    arrived: Instant,
    metrics: Arc<TopicMetrics>,
    holding: Arc<Holding>,
}

impl Cached {
    fn count(&self, change: fn(&Counter, usize)) {
        let totals = &self.dispatcher.client.metrics.totals;
        for messages in
            [&totals.cached_messages, &self.metrics.cached_messages, &self.holding.messages]
        {
            change(messages, 1);
        }
        for bytes in [&totals.cached_bytes, &self.metrics.cached_bytes] {
            change(bytes, self.message.held_size());
        }
    }

    /// Ends the lease, and gives the newest receipt handle.
    async fn ticket_to_settle(&self) -> Ticket {
        self.dispatcher.leases.end(self.lease).await;
        self.message.ticket()
    }
}

impl Drop for Cached {
    fn drop(&mut self) {
        self.dispatcher.leases.abandon(self.lease);
        self.count(Counter::subtract);
        self.dispatcher.pace.eased.notify_waiters();
    }
}

impl Dispatcher {
    pub(super) fn new(
        client: Arc<Client>,
        listener: Decider<ReceivedMessage, ConsumeResult>,
    ) -> Self {
        Self {
            client,
            listener,
            acker: Acker::new(),
            pace: Pace::new(),
            leases: Leases::default(),
            lanes: Mutex::default(),
            deliveries: TaskTracker::new(),
            closing: CancellationToken::new(),
        }
    }

    pub(super) fn dispatch(
        self: &Arc<Self>,
        run: &Arc<Run>,
        message: ReceivedMessage,
        hidden_for: Duration,
        holding: &Arc<Holding>,
    ) {
        let cached = Cached {
            dispatcher: self.clone(),
            metrics: self.client.metrics.topic(message.topic()),
            lease: self.leases.take(message.clone(), hidden_for, holding.clone()),
            message,
            arrived: Instant::now(),
            holding: holding.clone(),
        };
        cached.count(Counter::add);
        if !self.client.server().fifo {
            self.pace.start_work();
            return run
                .spawn(self.deliveries.track_future(self.clone().deliver(run.clone(), cached)));
        }
        // Messages without a group share one lane, and so keep their queue's order.
        let key = (
            cached.message.topic().to_owned(),
            cached.message.message_group().unwrap_or_default().to_owned(),
        );
        let mut lanes = lock(&self.lanes);
        if let Some(lane) = lanes.get_mut(&key) {
            return lane.push_back(cached);
        }
        lanes.insert(key.clone(), VecDeque::new());
        self.pace.start_work();
        run.spawn(self.deliveries.track_future(self.clone().deliver_lane(
            run.clone(),
            key,
            cached,
        )));
    }

    /// Breaks the cycles through waiting messages, once nothing will deliver them.
    pub(super) fn forget_lanes(&self) {
        let lanes = std::mem::take(&mut *lock(&self.lanes));
        drop(lanes);
    }

    /// At a close, lets another consumer go on with the groups that were left blocked.
    pub(super) async fn hand_back_lanes(&self, run: &Run) {
        let lanes = std::mem::take(&mut *lock(&self.lanes));
        let mut tickets = Vec::new();
        for cached in lanes.values().flatten() {
            tickets.push(cached.ticket_to_settle().await);
        }
        settle::hand_back_all(run, tickets).await;
    }

    /// The rare paths are boxed, so that each message's task is small.
    async fn deliver(self: Arc<Self>, run: Arc<Run>, cached: Cached) {
        let message = &cached.message;
        let Ok(slot) = timeout(MAX_SLOT_WAIT, self.pace.slot()).await else {
            self.pace.end_work(false);
            let ticket = cached.ticket_to_settle().await;
            return Box::pin(self.persist(message, || settle::hand_back(&run, &ticket))).await;
        };
        let succeeded = self.consume(&cached, message).await;
        drop(slot);
        let (attempt, server) = (message.delivery_attempt(), self.client.server());
        if succeeded || attempt >= server.max_attempts {
            return self.finish(&run, &cached, attempt, succeeded).await;
        }
        let (ticket, delay) = (cached.ticket_to_settle().await, server.backoff.after(attempt));
        let delay = || settle::change_invisible(&run, &ticket, delay, Redelivery::NextAttempt);
        Box::pin(self.persist(message, delay)).await;
    }

    /// Retries are local: the server holds the group's queue for us until each message is settled.
    async fn deliver_lane(self: Arc<Self>, run: Arc<Run>, key: LaneKey, mut cached: Cached) {
        let mut message = cached.message.clone();
        loop {
            let slot = self.pace.slot().await;
            let succeeded = self.consume(&cached, &message).await;
            drop(slot);
            let (attempt, server) = (message.delivery_attempt(), self.client.server());
            if succeeded || attempt >= server.max_attempts || message.corruption().is_some() {
                self.finish(&run, &cached, attempt, succeeded).await;
                let Some(next) = self.next_in_lane(&key) else { return };
                (message, cached) = (next.message.clone(), next);
            } else if self
                .closing
                .run_until_cancelled(sleep(server.backoff.after(attempt)))
                .await
                .is_some()
            {
                message = message.next_attempt();
            } else {
                // The lane stays blocked until the close hands it back.
                let mut lanes = lock(&self.lanes);
                return lanes.get_mut(&key).map_or((), |lane| lane.push_front(cached));
            }
            self.pace.start_work();
        }
    }

    fn next_in_lane(&self, key: &LaneKey) -> Option<Cached> {
        let mut lanes = lock(&self.lanes);
        let next = lanes.get_mut(key)?.pop_front();
        if next.is_none() {
            lanes.remove(key);
        }
        next
    }

    /// A corrupt message fails without reaching the listener.
    async fn consume(&self, cached: &Cached, message: &ReceivedMessage) -> bool {
        if message.corruption().is_some() {
            self.pace.end_work(false);
            return false;
        }
        cached.metrics.await_time.record(cached.arrived.elapsed());
        let started = Instant::now();
        let succeeded = self.listener.ask(message.clone(), MAX_LISTENER_TIME).await
            == Some(ConsumeResult::Success);
        cached.metrics.process_time.of(succeeded).record(started.elapsed());
        let totals = &self.client.metrics.totals;
        if succeeded { &totals.consumed } else { &totals.consume_failures }.add(1);
        self.pace.end_work(true);
        succeeded
    }

    async fn finish(&self, run: &Arc<Run>, cached: &Cached, attempt: u32, succeeded: bool) {
        self.leases.end(cached.lease).await;
        let message = &cached.message;
        if succeeded {
            // In a FIFO group the next message waits for this call.
            let may_wait = self.pace.is_busy() && !self.client.server().fifo;
            let ack = || self.acker.ack_one(run, message.ticket(), may_wait);
            return self.persist(message, ack).await;
        }
        let id = printable(message.message_id());
        self.client.reporter.warn(format_args!(
            "message {id} goes to the dead-letter queue after attempt {attempt}"
        ));
        let ticket = message.ticket();
        Box::pin(self.persist(message, || settle::dead_letter(run, &ticket, attempt))).await;
    }

    /// Repeats the same call until it works or the server says that it never will.
    async fn persist<T, F: Future<Output = Result<T>>>(
        &self,
        message: &ReceivedMessage,
        call: impl Fn() -> F,
    ) {
        let (started, mut delay) = (Instant::now(), RetryDelay::default());
        while let Some(error) = call().await.err() {
            if settle::is_final(&error) || started.elapsed() >= MAX_SETTLE_TIME {
                let id = printable(message.message_id());
                return self
                    .client
                    .reporter
                    .warn(format_args!("message {id} may be delivered again: {error}"));
            }
            delay.wait().await;
        }
    }
}
