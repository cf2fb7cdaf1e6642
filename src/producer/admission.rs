//! Every message from the call that sends it to its result: the wait for room, the buffer, FIFO
//! order, flush and close.
//!
//! A message is *waiting* until its topic has room in the buffer and `send-rate` lets it in, and
//! a topic's messages enter in the order of their calls. In the buffer a FIFO message is *queued* behind the earlier ones of
//! its group. Then it is *sending*, and the [`MessageSink`] owns it.
//!
//! Invariant: from any stage a message completes exactly once, at the latest when it is dropped, and
//! a flush or a close waits for that. A message group has one message sending at a time.
//! When one fails, unless its caller withdrew it, so do those of its group that were submitted by
//! then, since sending them would put them ahead of the failed one if that is sent again.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::completion::{Completion, SendMany, Sent};
use super::fair_queue::FairQueue;
use crate::batching::Load;
use crate::config::{Options, format_size};
use crate::error::{Error, ErrorKind, Result};
use crate::metrics::TopicMetrics;
use crate::rate::RateLimiter;
use crate::runtime::lock;
use crate::session::{Client, Cluster, DataPath};
use crate::wire::v2;

/// A call is refused once this much waits for room. Only asynchronous sends can reach it.
const MAX_WAITING: Load = Load { count: 1 << 20, bytes: 1 << 30 };
/// The longest time between checks for messages that have waited too long.
const MAX_EXPIRY_INTERVAL: Duration = Duration::from_secs(1);
/// The same under a `send-rate` that holds none back now, but soon may.
const RATE_INTERVAL: Duration = Duration::from_millis(50);

/// A topic and a message group.
pub(super) type GroupKey = (Arc<str>, String);

/// A message that has passed its checks and has its id.
pub(super) struct PreparedMessage {
    pub(super) topic: Arc<str>,
    pub(super) metrics: Arc<TopicMetrics>,
    pub(super) size: usize,
    pub(super) group: Option<GroupKey>,
    pub(super) message: Box<v2::Message>,
}

impl PreparedMessage {
    fn load(&self) -> Load {
        Load { count: 1, bytes: self.size }
    }
}

/// What a send does when the buffer has no room for it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WhenFull {
    Fail,
    Wait,
}

/// Sends the messages that have room and whose turn it is.
pub(super) trait MessageSink: Send + Sync {
    fn send(&self, message: PendingMessage);

    /// Stops waiting for batches to fill.
    fn flush(&self);
}

pub(super) struct Admission {
    client: Arc<Client>,
    sink: Box<dyn MessageSink>,
    state: Mutex<State>,
    /// Notified when a message has its result.
    completed: Notify,
}

struct Closing {
    /// Halfway through a close the rate is lifted, so that it fails no send.
    unlimited_from: Instant,
}

struct State {
    last_number: u64,
    /// The numbers of the messages whose result has not been handed over.
    unfinished: BTreeSet<u64>,
    buffer: FairQueue<PendingMessage>,
    /// The waiting messages by number, each with whoever waits for it to enter the buffer.
    waiting: BTreeMap<u64, Option<oneshot::Sender<Result<()>>>>,
    waiting_bytes: usize,
    has_expiry_task: bool,
    groups: HashMap<GroupKey, Group>,
    /// Each topic's last confirmation, kept only while messages wait.
    confirmed_at: BTreeMap<Arc<str>, Instant>,
    limiter: RateLimiter,
    /// When `send-rate` last held a message back, which is no time lost to an outage.
    limited_at: Option<Instant>,
    closing: Option<Closing>,
    /// Sends that failed while their sender still wanted them.
    failures: usize,
}

/// A message group, for as long as it has an unfinished message.
#[derive(Default)]
struct Group {
    messages: usize,
    is_sending: bool,
    queued: VecDeque<PendingMessage>,
    /// A send-many can queue more than could ever leave within `send-timeout`. So its messages,
    /// and those behind them, have that time from their turn.
    has_send_many: bool,
    /// The waiting messages up to this number fail with this error.
    failure: Option<(u64, Error)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Waiting,
    Queued,
    Sending,
}

pub(super) struct PendingMessage {
    admission: Arc<Admission>,
    pub(super) cluster: Arc<Cluster>,
    number: u64,
    stage: Stage,
    pub(super) prepared: PreparedMessage,
    timeout_starts_at_turn: bool,
    send_timeout: Duration,
    /// When its wait for room began, and then when its `send-timeout` began.
    since: Instant,
    completion: Option<Box<dyn Completion>>,
}

/// What a change of the state leaves to do once it is unlocked.
#[derive(Default)]
struct Effects {
    send: Vec<PendingMessage>,
    /// These hold no room and no place in a group any more.
    fail: Vec<(PendingMessage, Error)>,
}

fn limit(options: &Options) -> Load {
    Load { count: options.buffer_max_messages, bytes: options.buffer_max_bytes }
}

fn buffer_full(options: &Options) -> Error {
    let (count, size) = (options.buffer_max_messages, format_size(options.buffer_max_bytes));
    let message = format!(
        "the producer's buffer has no room for this topic; it holds up to {count} messages \
         (`buffer.max-messages`) and {size} (`buffer.max-bytes`)"
    );
    Error::new(ErrorKind::BufferFull, message)
}

fn closed_unconfirmed() -> Error {
    Error::new(ErrorKind::Closed, "the producer closed before the server confirmed this message")
}

pub(super) fn skipped_after(cause: Error) -> Error {
    cause.context("not sent, because an earlier message of its group failed")
}

impl Admission {
    pub(super) fn new(client: Arc<Client>, sink: Box<dyn MessageSink>) -> Self {
        let state = State {
            last_number: 0,
            unfinished: BTreeSet::new(),
            buffer: FairQueue::new(client.config().options().topics.len() > 1),
            waiting: BTreeMap::new(),
            waiting_bytes: 0,
            has_expiry_task: false,
            groups: HashMap::new(),
            confirmed_at: BTreeMap::new(),
            limiter: RateLimiter::default(),
            limited_at: None,
            closing: None,
            failures: 0,
        };
        Self { client, sink, state: Mutex::new(state), completed: Notify::new() }
    }

    /// Gives the message's number if it has to wait for room. `completion` is made only for a
    /// message that is taken.
    pub(super) fn submit(
        self: &Arc<Self>,
        cluster: &Arc<Cluster>,
        prepared: PreparedMessage,
        when_full: WhenFull,
        completion: impl FnOnce() -> Result<Box<dyn Completion>>,
    ) -> Result<Option<u64>> {
        let config = self.client.config();
        self.update(|state, effects| {
            state.check_not_closing()?;
            if !state.may_enter(&prepared, config.options()) {
                match when_full {
                    WhenFull::Fail if state.is_at_rate(config.options()) => {
                        let rate = config.options().send_rate;
                        let problem =
                            format!("the producer is at its `send-rate` of {rate} a second");
                        return Err(Error::new(ErrorKind::BufferFull, problem));
                    }
                    WhenFull::Fail => return Err(buffer_full(config.options())),
                    WhenFull::Wait => state.check_waiting_bound()?,
                }
            }
            let message = self.pending(cluster, config.options(), prepared, completion()?);
            Ok(state.add(message, config.options(), effects))
        })
    }

    /// Takes all of a send-many or none, so no later send can come between its messages. Each has
    /// its index in the call, and `gather` is called only if they are taken.
    pub(super) fn submit_many(
        self: &Arc<Self>,
        cluster: &Arc<Cluster>,
        all_prepared: Vec<(usize, PreparedMessage)>,
        gather: impl FnOnce() -> Result<Arc<SendMany>>,
    ) -> Result<()> {
        let (config, is_many) = (self.client.config(), all_prepared.len() > 1);
        let gathered = self.update(|state, effects| {
            state.check_not_closing()?;
            if !all_prepared.iter().all(|(_, prepared)| state.may_enter(prepared, config.options()))
            {
                state.check_waiting_bound()?;
            }
            let gathered = gather()?;
            for (index, prepared) in all_prepared {
                let completion = gathered.completion_of(index);
                let mut message = self.pending(cluster, config.options(), prepared, completion);
                message.timeout_starts_at_turn = is_many;
                state.add(message, config.options(), effects);
            }
            Ok(gathered)
        });
        // Only now, unlocked, since its last holder runs the completion.
        gathered.map(drop)
    }

    fn pending(
        self: &Arc<Self>,
        cluster: &Arc<Cluster>,
        options: &Options,
        prepared: PreparedMessage,
        completion: Box<dyn Completion>,
    ) -> PendingMessage {
        PendingMessage {
            admission: self.clone(),
            cluster: cluster.clone(),
            number: 0,
            stage: Stage::Waiting,
            prepared,
            timeout_starts_at_turn: false,
            send_timeout: options.send_timeout,
            since: Instant::now(),
            completion: Some(completion),
        }
    }

    /// Resolves when message `number` no longer waits for room. It fails if the message does
    /// during this wait. Only the latest caller for a number is told.
    pub(super) fn admitted(&self, number: u64) -> impl Future<Output = Result<()>> + use<> {
        let (sender, outcome) = oneshot::channel();
        match lock(&self.state).waiting.get_mut(&number) {
            Some(watcher) => *watcher = Some(sender),
            None => drop(sender.send(Ok(()))),
        }
        outcome.map(|outcome| outcome.unwrap_or_else(|_| Err(Error::cancelled())))
    }

    /// Waits until a message of any topic would enter the buffer at once.
    pub(super) async fn room(self: Arc<Self>) -> Result<()> {
        let config = self.client.config();
        let room = async {
            loop {
                self.until(|state| state.buffer.has_room_for_any_topic(limit(config.options())))
                    .await;
                let wait = lock(&self.state).rate_wait(self.client.config().options());
                let Some(wait) = wait else { return };
                sleep(wait).await;
            }
        };
        timeout(config.options().send_timeout, room)
            .await
            .map_err(|_| buffer_full(config.options()))
    }

    /// Waits for the result of every message that was submitted before this call.
    pub(super) fn flushed(self: Arc<Self>) -> impl Future<Output = ()> {
        let last = lock(&self.state).last_number;
        self.sink.flush();
        async move { self.until(|state| state.unfinished.first().is_none_or(|n| *n > last)).await }
    }

    async fn until(&self, condition: impl Fn(&State) -> bool) {
        loop {
            let completed = pin!(self.completed.notified());
            if condition(&lock(&self.state)) {
                return;
            }
            completed.await;
        }
    }

    fn update<R>(&self, change: impl FnOnce(&mut State, &mut Effects) -> R) -> R {
        let (mut effects, totals) = (Effects::default(), &self.client.metrics.totals);
        let result = {
            let state = &mut *lock(&self.state);
            let result = change(state, &mut effects);
            totals.buffered_messages.set(state.buffer.used().count);
            totals.buffered_bytes.set(state.buffer.used().bytes);
            totals.waiting_messages.set(state.waiting.len());
            result
        };
        effects.send.into_iter().for_each(|message| self.sink.send(message));
        for (mut message, error) in effects.fail {
            message.complete(Err(error));
        }
        result
    }
}

impl State {
    /// A send that began just before the close must not get in behind the close's flush.
    fn check_not_closing(&self) -> Result<()> {
        self.closing.as_ref().map_or(Ok(()), |_| Err(Error::closed()))
    }

    /// `None` if `send-rate` lets a message in now.
    fn rate_wait(&mut self, options: &Options) -> Option<Duration> {
        let is_lifted = self.closing.as_ref().is_some_and(|it| it.unlimited_from <= Instant::now());
        self.limiter.wait(if is_lifted { 0 } else { options.send_rate })
    }

    /// Whether the rate, and not the buffer, is why messages wait.
    fn is_at_rate(&mut self, options: &Options) -> bool {
        let was_lately = self.limited_at.is_some_and(|at| at.elapsed() < MAX_EXPIRY_INTERVAL);
        self.rate_wait(options).is_some() || (was_lately && !self.waiting.is_empty())
    }

    fn may_enter(&mut self, message: &PreparedMessage, options: &Options) -> bool {
        self.buffer.has_room_for(&message.topic, message.load(), limit(options))
            && self.rate_wait(options).is_none()
    }

    fn check_waiting_bound(&self) -> Result<()> {
        let waiting = Load { count: self.waiting.len(), bytes: self.waiting_bytes };
        if !waiting.reaches(MAX_WAITING) {
            return Ok(());
        }
        let message = format!(
            "{} messages of {} bytes already wait for room in the producer's buffer; \
             wait for some results before sending more",
            waiting.count, waiting.bytes
        );
        Err(Error::new(ErrorKind::BufferFull, message))
    }

    /// Gives the message's number if it has to wait.
    fn add(
        &mut self,
        mut message: PendingMessage,
        options: &Options,
        effects: &mut Effects,
    ) -> Option<u64> {
        self.last_number += 1;
        message.number = self.last_number;
        self.unfinished.insert(message.number);
        if let Some(key) = &message.prepared.group {
            self.groups.entry(key.clone()).or_default().messages += 1;
        }
        let (topic, load) = (message.prepared.topic.clone(), message.prepared.load());
        message.prepared.metrics.buffered.add(1);
        if self.may_enter(&message.prepared, options) {
            self.buffer.take(&topic, load);
            self.accept(message, effects);
            return None;
        }
        if !std::mem::replace(&mut self.has_expiry_task, true) {
            message.cluster.tasks.spawn(ExpiryTask(Some(message.admission.clone())).run());
        }
        self.waiting.insert(message.number, None);
        self.waiting_bytes += load.bytes;
        self.buffer.wait(&topic, load, message);
        Some(self.last_number)
    }

    /// For a message that has just got its room.
    fn accept(&mut self, mut message: PendingMessage, effects: &mut Effects) {
        (message.since, message.stage) = (Instant::now(), Stage::Sending);
        self.limiter.spend(1);
        if let Some(group) =
            message.prepared.group.as_ref().and_then(|key| self.groups.get_mut(key))
        {
            group.has_send_many |= message.timeout_starts_at_turn;
            message.timeout_starts_at_turn = group.has_send_many;
            if std::mem::replace(&mut group.is_sending, true) {
                message.stage = Stage::Queued;
                return group.queued.push_back(message);
            }
        }
        effects.send.push(message);
    }

    fn admit_waiting(&mut self, options: &Options, effects: &mut Effects) {
        loop {
            if self.rate_wait(options).is_some() {
                self.limited_at = Some(Instant::now());
                return;
            }
            let Some(mut message) = self.buffer.admit_next(limit(options)) else { return };
            // A lifted rate lets in more of a group than could leave within `send-timeout`.
            message.timeout_starts_at_turn |= self.limited_at.is_some_and(|at| at >= message.since);
            match self.reason_to_drop(&message) {
                Some(error) => {
                    self.buffer.release(&message.prepared.topic, message.prepared.load());
                    self.fail_waiting(message, error, effects);
                }
                None => {
                    self.end_wait(&message, Ok(()));
                    self.accept(message, effects);
                }
            }
        }
    }

    /// Why a waiting message must not be sent.
    fn reason_to_drop(&mut self, message: &PendingMessage) -> Option<Error> {
        if message.is_withdrawn() {
            return Some(Error::cancelled());
        }
        if let Err(blocked) = message.check_not_blocked() {
            self.fail_waiting_of_group(message, &blocked);
            return Some(blocked);
        }
        let (last, error) = self.groups.get(message.prepared.group.as_ref()?)?.failure.as_ref()?;
        (message.number <= *last).then(|| error.clone())
    }

    /// Fails the messages that have waited for `send-timeout` with no send to their topic
    /// confirmed meanwhile. A topic that is merely behind goes on, however long its queue is.
    fn expire_waiting(&mut self, options: &Options, effects: &mut Effects) {
        let is_over = |message: &PendingMessage| {
            let confirmed_at = self.confirmed_at.get(&message.prepared.topic);
            let since = confirmed_at.copied().max(self.limited_at).unwrap_or(message.since);
            message.is_withdrawn()
                || message.check_not_blocked().is_err()
                || since.max(message.since).elapsed() >= message.send_timeout
        };
        for message in self.buffer.remove_first_while(is_over) {
            let error = self.reason_to_drop(&message).unwrap_or_else(|| {
                self.fail_waiting_of_group(&message, &buffer_full(options));
                buffer_full(options)
            });
            self.fail_waiting(message, error, effects);
        }
    }

    fn fail_waiting_of_group(&mut self, message: &PendingMessage, cause: &Error) {
        if let Some(group) =
            message.prepared.group.as_ref().and_then(|key| self.groups.get_mut(key))
        {
            group.failure = Some((self.last_number, skipped_after(cause.clone())));
        }
    }

    /// Fails a message that was waiting and holds no room.
    fn fail_waiting(&mut self, message: PendingMessage, error: Error, effects: &mut Effects) {
        self.end_wait(&message, Err(error.clone()));
        self.leave_group(&message);
        effects.fail.push((message, error));
    }

    fn end_wait(&mut self, message: &PendingMessage, outcome: Result<()>) {
        self.waiting_bytes -= message.prepared.size;
        if self.waiting.len() == 1 {
            self.confirmed_at.clear();
        }
        if let Some(watcher) = self.waiting.remove(&message.number).flatten() {
            let _ = watcher.send(outcome);
        }
    }

    fn leave_group(&mut self, message: &PendingMessage) {
        let Some(key) = &message.prepared.group else { return };
        let is_last = self.groups.get_mut(key).is_some_and(|group| {
            group.messages -= 1;
            group.messages == 0
        });
        if is_last {
            self.groups.remove(key);
        }
    }

    /// Frees the room of a message that was sending, and goes on with its group unless it failed.
    fn settle(&mut self, message: &PendingMessage, failure: Option<&Error>, effects: &mut Effects) {
        self.buffer.release(&message.prepared.topic, message.prepared.load());
        let Some(group) = message.prepared.group.as_ref().and_then(|key| self.groups.get_mut(key))
        else {
            return;
        };
        group.is_sending = failure.is_none() && !group.queued.is_empty();
        if let Some(cause) = failure {
            for skipped in std::mem::take(&mut group.queued) {
                self.buffer.release(&skipped.prepared.topic, skipped.prepared.load());
                self.leave_group(&skipped);
                effects.fail.push((skipped, skipped_after(cause.clone())));
            }
            self.fail_waiting_of_group(message, cause);
        } else if let Some(mut next) = group.queued.pop_front() {
            next.stage = Stage::Sending;
            if next.timeout_starts_at_turn {
                next.since = Instant::now();
            }
            effects.send.push(next);
        }
        self.leave_group(message);
    }
}

/// Runs while messages wait, to let them in at `send-rate` and to end waits that are too long. If
/// the client stops first, they fail as it is dropped.
struct ExpiryTask(Option<Arc<Admission>>);

impl ExpiryTask {
    async fn run(mut self) {
        while let Some(admission) = &self.0 {
            let config = admission.client.config();
            let Options { send_rate, send_timeout, .. } = *config.options();
            let wait = admission.update(|state, _| state.rate_wait(config.options()));
            let usual = if send_rate > 0 { RATE_INTERVAL } else { MAX_EXPIRY_INTERVAL };
            sleep(wait.unwrap_or(usual).min(send_timeout / 10)).await;
            let config = admission.client.config();
            let is_needed = admission.update(|state, effects| {
                state.admit_waiting(config.options(), effects);
                state.expire_waiting(config.options(), effects);
                state.has_expiry_task = !state.waiting.is_empty();
                state.has_expiry_task
            });
            self.0.take_if(|_| !is_needed);
        }
    }
}

impl Drop for ExpiryTask {
    fn drop(&mut self) {
        let Some(admission) = &self.0 else { return };
        admission.update(|state, effects| {
            state.has_expiry_task = false;
            for message in state.buffer.remove_first_while(|_| true) {
                state.fail_waiting(message, closed_unconfirmed(), effects);
            }
        });
    }
}

impl DataPath for Admission {
    fn unsent(&self) -> usize {
        let state = lock(&self.state);
        state.buffer.used().count + state.waiting.len()
    }

    fn drain(
        self: Arc<Self>,
        _: Arc<Cluster>,
        deadline: Instant,
    ) -> BoxFuture<'static, Result<()>> {
        async move {
            let left = deadline.saturating_duration_since(Instant::now());
            lock(&self.state).closing = Some(Closing { unlimited_from: deadline - left / 2 });
            let failed_before = lock(&self.state).failures;
            let _ = timeout_at(deadline, self.clone().flushed()).await;
            let state = lock(&self.state);
            let (kind, unsent, why) = match (state.unfinished.len(), state.failures - failed_before)
            {
                (0, 0) => return Ok(()),
                (0, failed) => (ErrorKind::Unavailable, failed, "the result of each has the cause"),
                (left, failed) => (ErrorKind::Timeout, left + failed, "`close-timeout` ran out"),
            };
            Err(Error::new(kind, format!("closed with {unsent} messages not sent; {why}"))
                .permanent())
        }
        .boxed()
    }
}

impl PendingMessage {
    pub(super) fn message_type(&self) -> v2::MessageType {
        let system = self.prepared.message.system_properties.as_ref();
        system.map(v2::SystemProperties::message_type).unwrap_or_default()
    }

    pub(super) fn deadline(&self) -> Instant {
        self.since + self.send_timeout
    }

    fn check_not_blocked(&self) -> Result<()> {
        self.cluster.client.check_not_blocked(&self.cluster.config(), &self.prepared.topic)
    }

    pub(super) fn is_finished(&self) -> bool {
        self.completion.is_none()
    }

    pub(super) fn is_withdrawn(&self) -> bool {
        self.completion.as_ref().is_some_and(|completion| completion.is_withdrawn())
    }

    /// Gives a message that is sending its result. Only the first counts.
    pub(super) fn finish(&mut self, result: Result<Sent>) {
        if self.is_finished() {
            return;
        }
        let is_closed = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Closed);
        // A message that its sender gave up on does not take its group with it.
        let failure = result.as_ref().err().filter(|_| is_closed || !self.is_withdrawn());
        // The group is settled first, as the sender may act on the result at once.
        let skipped = self.admission.update(|state, effects| {
            state.settle(self, failure, effects);
            if !state.waiting.is_empty() && !is_closed {
                if result.is_ok() {
                    state.confirmed_at.insert(self.prepared.topic.clone(), Instant::now());
                }
                state.admit_waiting(self.cluster.config().options(), effects);
            }
            std::mem::take(&mut effects.fail)
        });
        self.complete(result);
        for (mut message, error) in skipped {
            message.complete(Err(error));
        }
    }

    fn complete(&mut self, result: Result<Sent>) {
        let is_lost = result.is_err() && !self.is_withdrawn();
        let Some(completion) = self.completion.take() else { return };
        let totals = &self.cluster.client.metrics.totals;
        let PreparedMessage { metrics, size, .. } = &self.prepared;
        metrics.buffered.subtract(1);
        match &result {
            Ok(_) => {
                totals.sent.add(1);
                metrics.count_message(*size);
            }
            Err(error) if is_lost || self.stage != Stage::Waiting => {
                totals.send_failures.add(1);
                metrics.failures.add(1);
                // One bad message says nothing of the client's health.
                match error.kind() {
                    ErrorKind::Rejected | ErrorKind::InvalidMessage => {
                        metrics.note_error(error.clone())
                    }
                    _ => self.cluster.client.note_failure(metrics, error),
                }
            }
            Err(_) => {}
        }
        completion.complete(result);
        let mut state = lock(&self.admission.state);
        state.unfinished.remove(&self.number);
        state.failures += usize::from(is_lost);
        drop(state);
        self.admission.completed.notify_waiters();
    }
}

impl Drop for PendingMessage {
    fn drop(&mut self) {
        // In any other stage the state owns it, and completes it before letting go.
        if self.stage == Stage::Sending && !self.is_finished() {
            self.finish(Err(closed_unconfirmed()));
        }
    }
}

#[cfg(test)]
mod tests;
