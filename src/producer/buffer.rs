//! Messages between their acceptance and their result: bounds, FIFO order, flush and close.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::pin::pin;
use std::sync::{Arc, Mutex};

use futures_util::future::{BoxFuture, FutureExt};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::SendReceipt;
use super::deliver::Courier;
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
    pub(crate) ticket: Ticket,
}

/// Where the result of one send goes.
pub(crate) trait Completion: Send + Sync {
    /// Whether the sender no longer wants the message sent.
    fn is_withdrawn(&self) -> bool;

    fn complete(self: Box<Self>, result: Result<Sent>);
}

/// A topic and a FIFO group.
type LaneKey = (String, String);

pub(super) struct Buffer {
    client: Arc<Client>,
    courier: Courier,
    ids: MessageIds,
    host_name: String,
    state: Mutex<State>,
    /// Rings when a message has its result.
    released: Notify,
    pub(super) turn: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    next_number: u64,
    /// The numbers of the messages whose result has not been handed over.
    unfinished: BTreeSet<u64>,
    /// For each group that has a message under way, those behind it.
    lanes: HashMap<LaneKey, VecDeque<Job>>,
}

/// One accepted message. However it ends, it frees its room and completes exactly once.
pub(super) struct Job {
    buffer: Arc<Buffer>,
    number: u64,
    size: usize,
    pub(super) message: v2::Message,
    pub(super) deadline: Instant,
    completion: Option<Box<dyn Completion>>,
}

impl Buffer {
    pub(super) fn new(client: Arc<Client>) -> Self {
        Self {
            client,
            courier: Courier::new(),
            ids: MessageIds::new(),
            host_name: sys::host_name().replace(char::is_control, "_"),
            state: Mutex::default(),
            released: Notify::new(),
            turn: Default::default(),
        }
    }

    pub(super) fn accept(
        self: &Arc<Self>,
        run: &Arc<Run>,
        message: Message,
        transactional: bool,
        completion: impl FnOnce() -> Result<Box<dyn Completion>>,
    ) -> Result<()> {
        let config = self.client.config();
        let size = message.size();
        let mut message = message.into_wire(
            config.options(),
            self.client.server().max_body_size,
            transactional,
        )?;
        let system = message.system_properties.get_or_insert_default();
        system.message_id = self.ids.next();
        system.born_host.clone_from(&self.host_name);
        let group = system.message_group.clone();
        let lane_key =
            message.topic.as_ref().zip(group).map(|(topic, group)| (topic.name.clone(), group));

        let mut state = lock(&self.state);
        self.check_room(config.options())?;
        let completion = Some(completion()?);
        let number = state.next_number;
        state.next_number += 1;
        state.unfinished.insert(number);
        self.client.metrics.totals.buffered_messages.add(1);
        self.client.metrics.totals.buffered_bytes.add(size);
        let deadline = Instant::now() + config.options().send_timeout;
        let job = Job { buffer: self.clone(), number, size, message, deadline, completion };
        let lane = match lane_key {
            Some(key) if state.lanes.contains_key(&key) => {
                state.lanes.entry(key).or_default().push_back(job);
                return Ok(());
            }
            Some(key) => {
                state.lanes.insert(key.clone(), VecDeque::new());
                Some(Lane { buffer: self.clone(), key: Some(key) })
            }
            None => None,
        };
        drop(state);
        run.spawn(self.clone().send_in_order(run.clone(), job, lane));
        Ok(())
    }

    /// Sends `first`, and then whatever has queued behind it in its lane.
    async fn send_in_order(self: Arc<Self>, run: Arc<Run>, first: Job, mut lane: Option<Lane>) {
        let mut next = Some(first);
        while let Some(mut job) = next {
            let result = self.courier.deliver(&run, &job).await;
            // Sending the rest would put them ahead of the failed one, if it is sent again.
            let failure = result.as_ref().err().filter(|_| !job.is_withdrawn());
            let skipped =
                failure.cloned().zip(lane.as_mut()).map(|(cause, lane)| (cause, lane.close()));
            job.finish(result);
            if let Some((cause, jobs)) = skipped {
                let error = skipped_after(cause);
                jobs.into_iter().for_each(|mut job| job.finish(Err(error.clone())));
            }
            next = lane.as_mut().and_then(Lane::next);
        }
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

/// The right to send for one FIFO group. Dropping it fails the messages that wait.
struct Lane {
    buffer: Arc<Buffer>,
    key: Option<LaneKey>,
}

impl Lane {
    fn next(&mut self) -> Option<Job> {
        let mut state = lock(&self.buffer.state);
        let job = state.lanes.get_mut(self.key.as_ref()?)?.pop_front();
        if job.is_none() {
            state.lanes.remove(&self.key.take()?);
        }
        job
    }

    fn close(&mut self) -> VecDeque<Job> {
        self.key
            .take()
            .and_then(|key| lock(&self.buffer.state).lanes.remove(&key))
            .unwrap_or_default()
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.close();
    }
}

impl Job {
    pub(super) fn is_withdrawn(&self) -> bool {
        self.completion.as_ref().is_none_or(|completion| completion.is_withdrawn())
    }

    fn finish(&mut self, result: Result<Sent>) {
        let Some(completion) = self.completion.take() else { return };
        let totals = &self.buffer.client.metrics.totals;
        totals.buffered_messages.subtract(1);
        totals.buffered_bytes.subtract(self.size);
        if result.is_ok() { &totals.sent } else { &totals.send_failures }.add(1);
        completion.complete(result);
        lock(&self.buffer.state).unfinished.remove(&self.number);
        self.buffer.released.notify_waiters();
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
