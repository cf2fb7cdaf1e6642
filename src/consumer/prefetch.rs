//! Fetches messages for either kind of consumer, without spending their delivery attempts.
//!
//! RocketMQ counts every pop as an attempt. Releasing a message is free only from 5.5 on, and never
//! in a FIFO consumer group. So the invariant is: an attempt number rises only because the
//! application failed the message or let it expire, or stopped or stalled while the client held it.
//! To keep it, polls ask only for the consumer's credit ([`Sources`]), and a surplus is kept
//! invisible and goes out first ([`PrefetchBuffer`]).
//!
//! Those two only decide. This module holds them under one lock, and after every change starts
//! the polls, renewals and releases that they ask for.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::buffer::{Id, PrefetchBuffer, SequenceKey};
use super::poll::{self, Batch, MIN_POLL, Request};
use super::settle;
use super::sources::{Demand, PARK_AFTER, Poll, Poller, Source, Sources};
use crate::config::LogLevel;
use crate::error::{Error, ErrorKind, Result};
use crate::message::ReceivedMessage;
use crate::rate::RateLimiter;
use crate::runtime::lock;
use crate::session::{Client, Cluster};

/// A poll may end early with nothing, which must not become a busy loop.
const MIN_EMPTY_POLL: Duration = Duration::from_millis(100);
/// The time between looks at the leases, and during a close.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const CLOSING_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// A close lets a poll reach this age, as its reply may be on the way with messages.
const POLL_GRACE: Duration = Duration::from_millis(500);
/// In a FIFO consumer group it lets each run out, since the broker would still pop for it and count
/// that.
const FIFO_POLL_GRACE: Duration = MIN_POLL.saturating_add(Duration::from_secs(1));

/// What differs between the two kinds of consumer. Every method runs under the lock.
pub(super) trait Consumer: Sized + Send + 'static {
    fn demand(&mut self, buffer: &PrefetchBuffer, client: &Client) -> Demand;

    /// Adds one poll's messages to the buffer.
    fn accept(
        prefetch: &Prefetch<Self>,
        cluster: &Arc<Cluster>,
        state: &mut State<Self>,
        arrival: Arrival,
    );

    /// Runs after every change. Hands out what it can, and in a close releases what it will not.
    fn advance(prefetch: &Arc<Prefetch<Self>>, cluster: &Arc<Cluster>, state: &mut State<Self>);
}

pub(super) struct Arrival<'a> {
    pub(super) messages: Vec<ReceivedMessage>,
    pub(super) source: &'a Arc<Source>,
    pub(super) invisible: Duration,
    pub(super) is_fifo: bool,
}

impl Arrival<'_> {
    pub(super) fn add_to(
        self,
        buffer: &mut PrefetchBuffer,
        sequence_of: fn(&ReceivedMessage, &Source) -> SequenceKey,
    ) {
        let with_sequence = |message| {
            let sequence = self.is_fifo.then(|| sequence_of(&message, self.source));
            (message, sequence)
        };
        buffer.add(self.messages.into_iter().map(with_sequence), self.source, self.invisible);
    }
}

pub(super) struct State<C> {
    pub(super) sources: Sources,
    pub(super) buffer: PrefetchBuffer,
    pub(super) consumer: C,
    /// Tells whether the sources still match the subscriptions and routes.
    changes: watch::Receiver<()>,
    limiter: RateLimiter,
    /// Whether a timer runs until `consume-rate` allows a poll.
    is_waiting_for_rate: bool,
}

pub(super) struct Prefetch<C> {
    state: Mutex<State<C>>,
    /// Notified when a poll or a renewal has ended, or the sources have changed.
    pub(super) progress: Notify,
    pub(super) closing: CancellationToken,
    /// Set once a close begins: when open polls are given up, and when the close is.
    deadlines: OnceLock<(Instant, Instant)>,
    /// Everything that a close waits for.
    pub(super) in_progress: TaskTracker,
}

impl<C: Consumer> Prefetch<C> {
    pub(super) fn new(client: &Arc<Client>, consumer: C) -> Arc<Self> {
        let (buffer, mut changes) = (PrefetchBuffer::new(client.clone()), client.changes());
        changes.mark_changed();
        Arc::new(Self {
            state: Mutex::new(State {
                sources: Sources::default(),
                buffer,
                consumer,
                changes,
                limiter: RateLimiter::default(),
                is_waiting_for_rate: false,
            }),
            progress: Notify::new(),
            closing: CancellationToken::new(),
            deadlines: OnceLock::new(),
            in_progress: TaskTracker::new(),
        })
    }

    /// Call once, before the first [`Self::update`].
    pub(super) fn start(self: &Arc<Self>, cluster: &Arc<Cluster>) {
        let (prefetch, shared) = (ClearOnDrop(self.clone()), cluster.clone());
        cluster.tasks.spawn_restarting(move || prefetch.0.clone().maintain(shared.clone()));
    }

    pub(super) fn close_deadline(&self) -> Option<Instant> {
        self.deadlines.get().map(|(_, deadline)| *deadline)
    }

    /// Changes the state, and starts whatever that calls for.
    pub(super) fn update<R>(
        self: &Arc<Self>,
        cluster: &Arc<Cluster>,
        change: impl FnOnce(&mut State<C>) -> R,
    ) -> R {
        let state = &mut *lock(&self.state);
        if state.changes.has_changed().unwrap_or(false) {
            state.changes.mark_unchanged();
            state.sources.follow(cluster);
            state.buffer.release_waiting(|held| !is_wanted(cluster, &held.source, &held.message));
            self.progress.notify_waiters();
        }
        let result = change(state);
        C::advance(self, cluster, state);
        if state.sources.has_idle() && self.deadlines.get().is_none() {
            self.start_polls(cluster, state);
        }
        for (id, source) in state.buffer.to_renew.drain(..) {
            cluster.tasks.spawn(self.clone().renew(cluster.clone(), id, source));
        }
        for (id, source) in state.buffer.to_release.drain(..) {
            cluster.tasks.spawn(self.in_progress.track_future(self.clone().release(
                cluster.clone(),
                id,
                source,
            )));
        }
        result
    }

    fn start_polls(self: &Arc<Self>, cluster: &Arc<Cluster>, state: &mut State<C>) {
        let mut demand = state.consumer.demand(&state.buffer, &cluster.client);
        if demand.credit == 0 {
            return;
        }
        let rate = cluster.config().options().consume_rate;
        if let Some(wait) = state.limiter.wait(rate) {
            if !std::mem::replace(&mut state.is_waiting_for_rate, true) {
                let (prefetch, shared) = (self.clone(), cluster.clone());
                cluster.tasks.spawn(async move {
                    tokio::time::sleep(wait).await;
                    prefetch.update(&shared, |state| state.is_waiting_for_rate = false);
                });
            }
            return;
        }
        demand.credit = demand.credit.min(state.limiter.available(rate));
        let max_streams = cluster.links.access.max_streams();
        // Short polls let a FIFO consumer's close wait them out, and let sources take turns.
        let is_short = cluster.client.server().fifo || state.sources.exceeds(max_streams);
        let wait = if is_short { demand.wait.min(MIN_POLL) } else { demand.wait };
        while let Some(mut poll) = state.sources.next_poll(&demand, max_streams) {
            poll.may_await_own_lock = state.buffer.locks(&poll.poller.source);
            let request =
                Request { batch_size: poll.batch_size, wait, invisible: demand.invisible };
            let poll = self.clone().poll(cluster.clone(), poll, request);
            cluster.tasks.spawn_brief(self.in_progress.track_future(poll));
        }
    }

    async fn poll(self: Arc<Self>, cluster: Arc<Cluster>, mut poll: Poll, request: Request) {
        let (source, started) = (poll.poller.source.clone(), poll.started);
        let is_fifo = cluster.client.server().fifo;
        let rpc = poll::poll(&cluster, &source, request, self.give_up(&source, started, is_fifo));
        // After a panic the source must still be put back.
        let mut rpc = pin!(AssertUnwindSafe(rpc).catch_unwind());
        let outcome = match timeout(PARK_AFTER, &mut rpc).await {
            Ok(outcome) => outcome,
            Err(_) => {
                self.update(&cluster, |state| state.sources.park(&mut poll));
                rpc.await
            }
        };
        let panicked =
            || Error::new(ErrorKind::Internal, "a poll panicked, which is a bug in rmqcore");
        let outcome = outcome.unwrap_or_else(|_| Err(panicked()));
        adjust_poller(&cluster, &outcome, &mut poll.poller);
        let received = outcome.as_ref().map(|batch| batch.messages.len()).map_err(Error::clone);
        let has_failed = outcome.is_err();
        let messages = outcome.map(|batch| batch.messages).unwrap_or_default();
        let has_no_sound_message = messages.iter().all(|message| message.corruption().is_some());
        let has_dropped = messages.iter().any(|message| is_dropped(&cluster, message));
        let paused = self.update(&cluster, |state| {
            let poller = state.sources.end(poll, received);
            state.limiter.spend(messages.len());
            if !messages.is_empty() {
                let (invisible, is_fifo) = (request.invisible, cluster.client.server().fifo);
                let arrival = Arrival { messages, source: &source, invisible, is_fifo };
                C::accept(&self, &cluster, state, arrival);
            }
            // What comes after an unsubscribe or a change of filter is not what the application
            // wants.
            let subscribed =
                || cluster.config().options().subscriptions.get(&source.topic).cloned();
            if source.is_removed() && subscribed().as_ref() != Some(&source.filter) {
                state.buffer.release_waiting(|held| Arc::ptr_eq(&held.source, &source));
            }
            if has_dropped {
                state.buffer.release_waiting(|held| is_dropped(&cluster, &held.message));
            }
            if has_no_sound_message {
                return Some(poller);
            }
            state.sources.put_back(poller);
            None
        });
        self.progress.notify_waiters();
        let Some(mut poller) = paused else { return };
        let pause = async {
            match has_failed {
                true => poller.delay.wait().await,
                false => sleep_until(started + MIN_EMPTY_POLL).await,
            }
        };
        self.closing.run_until_cancelled(pause).await;
        self.update(&cluster, |state| state.sources.put_back(poller));
    }

    /// Resolves when a close no longer waits for a poll that is still unanswered.
    async fn give_up(&self, source: &Source, started: Instant, is_fifo: bool) {
        self.closing.cancelled().await;
        let grace = if is_fifo { FIFO_POLL_GRACE } else { POLL_GRACE };
        let latest = self.deadlines.get().map_or(started, |(polls, _)| *polls);
        if source.target.link.is_ready() {
            sleep_until(latest.min(started + grace)).await;
        }
    }

    /// In a close, or after an unsubscribe, waits for our own open poll of `source` to end. An ack
    /// or a release unlocks a FIFO queue, and that poll would pop its next messages at an attempt's
    /// cost.
    pub(super) async fn await_own_poll(&self, source: &Source) {
        loop {
            let progress = pin!(self.progress.notified());
            if !(source.is_polling() && (self.closing.is_cancelled() || source.is_removed())) {
                return;
            }
            progress.await;
        }
    }

    /// Follows changes, and looks after the leases while there are any.
    async fn maintain(self: Arc<Self>, cluster: Arc<Cluster>) {
        let (mut changes, mut next_check) = (cluster.client.changes(), None);
        loop {
            let progress = pin!(self.progress.notified());
            let is_due = next_check.take_if(|at| *at <= Instant::now()).is_some();
            let holds_messages = self.update(&cluster, |state| {
                if is_due {
                    let limit = state.consumer.demand(&state.buffer, &cluster.client).invisible;
                    state.buffer.check_leases();
                    state.buffer.release_if_stalled(limit);
                }
                state.buffer.load().count > 0
            });
            let is_closing = self.closing.is_cancelled();
            // A message that arrives wakes this task at most once in an interval.
            if holds_messages || !is_due {
                let interval = if is_closing { CLOSING_CHECK_INTERVAL } else { CHECK_INTERVAL };
                next_check.get_or_insert(Instant::now() + interval);
            }
            tokio::select! {
                _ = changes.changed() => {}
                () = self.closing.cancelled(), if !is_closing => next_check = None,
                () = progress, if next_check.is_none() => {}
                () = sleep_until(next_check.unwrap_or_else(Instant::now)), if next_check.is_some() => {}
            }
        }
    }

    async fn renew(self: Arc<Self>, cluster: Arc<Cluster>, id: Id, source: Arc<Source>) {
        let _turn = source.lease_rpcs.acquire().await;
        let started = self.update(&cluster, |State { buffer, consumer, .. }| {
            Some((buffer.start_renewal(id)?, consumer.demand(buffer, &cluster.client).invisible))
        });
        let Some((handle, invisible)) = started else { return };
        let outcome = settle::change_invisible(&cluster, &handle, invisible).await;
        self.update(&cluster, |state| state.buffer.end_renewal(id, invisible, outcome));
        self.progress.notify_waiters();
    }

    /// Stops renewing a message that is about to be settled, and gives it with its newest handle.
    pub(super) async fn end_lease(&self, id: Id) -> ReceivedMessage {
        loop {
            let progress = pin!(self.progress.notified());
            if let Some(message) = lock(&self.state).buffer.end_lease(id) {
                return message;
            }
            progress.await;
        }
    }

    async fn release(self: Arc<Self>, cluster: Arc<Cluster>, id: Id, source: Arc<Source>) {
        if cluster.client.server().fifo {
            self.await_own_poll(&source).await;
        }
        let handle = self.end_lease(id).await.handle();
        let _turn = source.lease_rpcs.acquire().await;
        settle::release(&cluster, &handle).await;
        self.update(&cluster, |state| drop(state.buffer.remove(id)));
        self.progress.notify_waiters();
    }

    /// Stops polling and waits for what is under way. Gives how many messages the application has
    /// not finished by `deadline`.
    pub(super) async fn close(
        self: &Arc<Self>,
        cluster: &Arc<Cluster>,
        deadline: Instant,
    ) -> usize {
        // The last quarter is for settling what had to wait for the polls.
        let left = deadline.saturating_duration_since(Instant::now());
        self.deadlines.get_or_init(|| (deadline - left / 4, deadline));
        self.closing.cancel();
        self.update(cluster, |_| ());
        self.in_progress.close();
        let _ = timeout_at(deadline, self.in_progress.wait()).await;
        lock(&self.state).buffer.unfinished_count()
    }
}

pub(super) fn is_wanted(cluster: &Cluster, source: &Source, message: &ReceivedMessage) -> bool {
    cluster.config().options().subscriptions.contains_key(&source.topic)
        && !is_dropped(cluster, message)
}

/// Whether the consumer has left the message's lite topic, or been evicted from it.
fn is_dropped(cluster: &Cluster, message: &ReceivedMessage) -> bool {
    message.source_lite_topic().is_some_and(|name| !cluster.client.lite.is_wanted(name))
}

/// Empties the buffer when the client's tasks end.
struct ClearOnDrop<C>(Arc<Prefetch<C>>);

impl<C> Drop for ClearOnDrop<C> {
    fn drop(&mut self) {
        lock(&self.0.state).buffer.clear();
    }
}

/// Sets the batch limit and the backoff for the source's next poll, and logs a failure.
fn adjust_poller(cluster: &Cluster, outcome: &Result<Batch>, poller: &mut Poller) {
    match outcome {
        Ok(Batch { messages, batch_limit }) => {
            poller.delay = Default::default();
            if !messages.is_empty() {
                poller.batch_limit = *batch_limit;
            }
        }
        Err(error) => {
            // The reply may have been dropped for its size.
            if error.kind() == ErrorKind::Timeout {
                poller.batch_limit = 1;
            }
            cluster.client.note_failure(&cluster.client.metrics.topic(&poller.source.topic), error);
            let is_first = poller.delay.is_fresh() && error.kind() != ErrorKind::Throttled;
            cluster
                .client
                .reporter
                .log(if is_first { LogLevel::Warn } else { LogLevel::Debug }, error);
        }
    }
}
