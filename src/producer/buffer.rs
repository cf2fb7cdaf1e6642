//! Messages between their acceptance and their result: bounds, FIFO order, flush and close.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::pin::pin;
use std::sync::{Arc, Mutex};

use futures_util::future::{BoxFuture, FutureExt};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::TaskTracker;

use super::deliver::Courier;
use super::{PendingSend, SendReceipt};
use crate::coalesce::{Carrier, Coalescer};
use crate::config::{Options, format_size};
use crate::error::{Error, ErrorKind, Result};
use crate::message::{Message, MessageIds, Ticket};
use crate::runtime::lock;
use crate::session::{Client, Role, Run};
use crate::sys;
use crate::wire::v2;

/// A stored message, and the means to end its transaction if it has one.
#[derive(Debug)]
pub(crate) struct Sent {
    pub(crate) receipt: SendReceipt,
    pub(crate) ticket: Option<Box<Ticket>>,
}

/// Where the result of one send goes.
pub(crate) trait Completion: Send + Sync {
    /// Whether the sender no longer wants the message sent.
    fn is_withdrawn(&self) -> bool;

    fn complete(self: Box<Self>, result: Result<Sent>);
}

/// A topic and a FIFO group.
type LaneKey = (Arc<str>, String);

pub(super) struct Buffer {
    client: Arc<Client>,
    courier: Arc<Coalescer<Courier>>,
    ids: MessageIds,
    host_name: String,
    state: Mutex<State>,
    /// Rings when a message has its result.
    released: Notify,
    /// The senders that wait for room, and the fair lock that keeps their order.
    pub(super) line: TaskTracker,
    turn: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    next_number: u64,
    /// The numbers of the messages whose result has not been handed over.
    unfinished: BTreeSet<u64>,
    /// For each group that has a message under way, those behind it.
    lanes: HashMap<LaneKey, VecDeque<Job>>,
}

/// A message that has passed its checks and has its id, but no room yet.
pub(super) struct Draft {
    topic: Arc<str>,
    size: usize,
    /// Taken once it is accepted.
    message: Option<Box<v2::Message>>,
}

/// One accepted message. However it ends, it frees its room and completes exactly once.
pub(super) struct Job {
    buffer: Arc<Buffer>,
    number: u64,
    pub(super) topic: Arc<str>,
    pub(super) size: usize,
    pub(super) message: Box<v2::Message>,
    pub(super) deadline: Instant,
    /// The FIFO group whose next message waits for this one's result.
    lane: Option<Box<Lane>>,
    completion: Option<Box<dyn Completion>>,
}

impl Buffer {
    pub(super) fn new(client: Arc<Client>) -> Self {
        Self {
            client,
            courier: Coalescer::new(Courier::new()),
            ids: MessageIds::new(),
            host_name: sys::host_name().replace(char::is_control, "_"),
            state: Mutex::default(),
            released: Notify::new(),
            line: TaskTracker::new(),
            turn: Default::default(),
        }
    }

    pub(super) fn draft(&self, message: Message, transactional: bool) -> Result<Draft> {
        let (config, size) = (self.client.config(), message.size());
        let topic = message.destination(config.options())?.into();
        let max_body_size = self.client.server().max_body_size;
        let mut message =
            Box::new(message.into_wire(config.options(), max_body_size, transactional)?);
        let system = message.system_properties.get_or_insert_default();
        system.message_id = self.ids.next();
        system.born_host.clone_from(&self.host_name);
        Ok(Draft { topic, size, message: Some(message) })
    }

    /// After an error the draft may be offered again.
    pub(super) fn accept(
        self: &Arc<Self>,
        run: &Arc<Run>,
        draft: &mut Draft,
        completion: impl FnOnce() -> Result<Box<dyn Completion>>,
    ) -> Result<()> {
        let config = self.client.config();
        let deadline = Instant::now() + config.options().send_timeout;
        let mut state = lock(&self.state);
        self.check_room(config.options())?;
        let completion = Some(completion()?);
        let number = state.next_number;
        state.next_number += 1;
        state.unfinished.insert(number);
        self.client.metrics.totals.buffered_messages.add(1);
        self.client.metrics.totals.buffered_bytes.add(draft.size);
        let mut job = Job {
            buffer: self.clone(),
            number,
            topic: draft.topic.clone(),
            size: draft.size,
            message: draft.message.take().unwrap_or_default(),
            deadline,
            lane: None,
            completion,
        };
        let system = job.message.system_properties.get_or_insert_default();
        let is_normal = system.message_type() == v2::MessageType::Normal;
        if let Some(group) = system.message_group.clone() {
            let key = (job.topic.clone(), group);
            if let Some(waiting) = state.lanes.get_mut(&key) {
                waiting.push_back(job);
                return Ok(());
            }
            state.lanes.insert(key.clone(), VecDeque::new());
            job.lane = Some(Box::new(Lane { run: run.clone(), key }));
        }
        drop(state);
        // In a batch the proxy ignores a message's group and priority, and refuses the other kinds.
        if is_normal && self.courier.carrier.takes_batches() {
            self.courier.push(run, draft.topic.clone(), config.options().batch.linger, job);
        } else {
            self.send_alone(run, job);
        }
        Ok(())
    }

    /// `None` if there is no room.
    pub(super) fn offer(self: &Arc<Self>, draft: &mut Draft) -> Result<Option<PendingSend>> {
        let (completion, pending) = PendingSend::new();
        match self.accept(&self.client.running()?, draft, || Ok(completion)) {
            Err(error) if error.kind() == ErrorKind::BufferFull => Ok(None),
            outcome => outcome.map(|()| Some(pending)),
        }
    }

    /// Those ahead give up sooner, so `deadline` covers the wait for them too.
    pub(super) async fn offer_in_turn(
        self: Arc<Self>,
        mut draft: Draft,
        deadline: Instant,
    ) -> Result<PendingSend> {
        let _turn = self.turn.lock().await;
        loop {
            match self.offer(&mut draft)? {
                Some(pending) => return Ok(pending),
                None => self.clone().room(deadline).await?,
            }
        }
    }

    fn send_alone(&self, run: &Arc<Run>, job: Job) {
        let (courier, shared) = (self.courier.clone(), run.clone());
        run.spawn(async move { courier.carrier.carry(&shared, vec![job]).await });
    }

    /// Sends a group's next message. After a failure it gives back those that wait: sending them
    /// would put them ahead of the failed one, if that is sent again.
    fn advance(&self, lane: Box<Lane>, has_failed: bool) -> VecDeque<Job> {
        let mut state = lock(&self.state);
        let waiting = state.lanes.get_mut(&lane.key).filter(|_| !has_failed);
        let Some(mut next) = waiting.and_then(VecDeque::pop_front) else {
            return state.lanes.remove(&lane.key).unwrap_or_default();
        };
        drop(state);
        let run = lane.run.clone();
        next.lane = Some(lane);
        self.send_alone(&run, next);
        VecDeque::new()
    }

    /// The last message admitted may take the buffer past `buffer.max-bytes`.
    fn check_room(&self, options: &Options) -> Result<()> {
        let totals = &self.client.metrics.totals;
        let limit = if totals.buffered_messages.get() >= options.buffer_max_messages as u64 {
            format!("{} messages (`buffer.max-messages`)", options.buffer_max_messages)
        } else if totals.buffered_bytes.get() >= options.buffer_max_bytes as u64 {
            format!("{} (`buffer.max-bytes`)", format_size(options.buffer_max_bytes))
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::BufferFull, format!("the producer's buffer is full, at {limit}")))
    }

    pub(super) async fn room(self: Arc<Self>, deadline: Instant) -> Result<()> {
        let check = || self.check_room(self.client.config().options());
        timeout_at(deadline, self.until(|| check().is_ok())).await.or_else(|_| check())
    }

    /// Each message has a deadline, so this wait has one too.
    pub(super) async fn flushed(&self) {
        let end = lock(&self.state).next_number;
        self.courier.hurry();
        self.until(|| lock(&self.state).unfinished.first().is_none_or(|oldest| *oldest >= end))
            .await;
    }

    async fn until(&self, condition: impl Fn() -> bool) {
        loop {
            let released = pin!(self.released.notified());
            if condition() {
                return;
            }
            released.await;
        }
    }
}

impl Role for Buffer {
    fn drain(self: Arc<Self>, _: Arc<Run>, deadline: Instant) -> BoxFuture<'static, Result<()>> {
        async move {
            let totals = &self.client.metrics.totals;
            let failed_before = totals.send_failures.get();
            let _ = timeout_at(deadline, self.flushed()).await;
            let (kind, unsent, why) = match (
                totals.buffered_messages.get(),
                totals.send_failures.get() - failed_before,
            ) {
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

pub(super) fn skipped_after(cause: Error) -> Error {
    cause.context("not sent, because an earlier message of its group failed")
}

/// The right to send for one FIFO group.
struct Lane {
    run: Arc<Run>,
    key: LaneKey,
}

impl Job {
    pub(super) fn is_finished(&self) -> bool {
        self.completion.is_none()
    }

    pub(super) fn is_withdrawn(&self) -> bool {
        self.completion.as_ref().is_some_and(|completion| completion.is_withdrawn())
    }

    /// `position` is its place among the messages that `entry` stands for.
    pub(super) fn stored(&mut self, entry: &v2::SendResultEntry, position: i64, link: &str) {
        let system = self.message.system_properties.get_or_insert_default();
        let ticket = (system.message_type() == v2::MessageType::Transaction).then(|| Ticket {
            link: link.to_owned(),
            topic: self.topic.to_string(),
            message_id: system.message_id.clone(),
            handle: entry.transaction_id.clone(),
        });
        let receipt = SendReceipt {
            message_id: std::mem::take(&mut system.message_id),
            topic: self.message.topic.take().unwrap_or_default().name,
            offset: entry.offset.saturating_add(position),
            recall_handle: Some(entry.recall_handle.clone()).filter(|handle| !handle.is_empty()),
        };
        self.finish(Ok(Sent { receipt, ticket: ticket.map(Box::new) }));
    }

    /// Only the first result counts.
    pub(super) fn finish(&mut self, result: Result<Sent>) {
        let Some(completion) = self.completion.take() else { return };
        // The lane is settled first, as the sender may act on the result at once.
        let skipped = self.lane.take().and_then(|lane| {
            let is_given_up =
                |error: &&Error| error.kind() != ErrorKind::Closed && completion.is_withdrawn();
            let failure = result.as_ref().err().filter(|error| !is_given_up(error));
            let skipped = self.buffer.advance(lane, failure.is_some());
            failure.map(|cause| (skipped_after(cause.clone()), skipped))
        });
        let totals = &self.buffer.client.metrics.totals;
        totals.buffered_messages.subtract(1);
        totals.buffered_bytes.subtract(self.size);
        if result.is_ok() { &totals.sent } else { &totals.send_failures }.add(1);
        completion.complete(result);
        lock(&self.buffer.state).unfinished.remove(&self.number);
        self.buffer.released.notify_waiters();
        if let Some((error, jobs)) = skipped {
            jobs.into_iter().for_each(|mut job| job.finish(Err(error.clone())));
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if self.completion.is_some() {
            self.finish(Err(Error::new(
                ErrorKind::Closed,
                "the producer closed before the server confirmed this message",
            )));
        }
    }
}
