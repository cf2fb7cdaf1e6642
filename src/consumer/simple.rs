//! The consumer whose application asks for messages and acknowledges them itself.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;
use std::pin::pin;
use std::sync::{Arc, Once};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use tokio::time::Instant;

use super::buffer::{PrefetchBuffer, SequenceKey};
use super::prefetch::{Arrival, Consumer, Prefetch, State};
use super::settle::{self, Acker};
use super::sources::Demand;
use crate::config::{ClientType, Config};
use crate::error::{Error, ErrorKind, Result};
use crate::message::{MessageHandle, ReceivedMessage};
use crate::runtime;
use crate::session::{Client, Cluster, DataPath, Session, no_queue};

/// Far more than any server allows, and little enough to add to a time.
const MAX_INVISIBLE: Duration = Duration::from_secs(365 * 24 * 3600);

/// Receives and acknowledges on request. Clones share one client; start it, close it and change
/// its subscriptions through its [`Session`].
#[derive(Clone)]
pub struct SimpleConsumer {
    session: Session,
    prefetch: Arc<Prefetch<Receives>>,
    first_receive: Arc<Once>,
    acker: Acker,
}

impl SimpleConsumer {
    /// Makes a consumer that has not started.
    pub fn new(config: Config) -> Result<Self> {
        Self::from_session(Session::new(config)?)
    }

    /// Adds receiving to a simple consumer's bare session.
    pub fn from_session(session: Session) -> Result<Self> {
        let lifecycle = session.lifecycle()?;
        let prefetch = Prefetch::new(&lifecycle.client, Receives::default());
        lifecycle.attach(ClientType::SimpleConsumer, Arc::<Prefetch<_>>::downgrade(&prefetch))?;
        Ok(Self { session, prefetch, first_receive: Arc::new(Once::new()), acker: Acker::new() })
    }

    /// Up to `max` messages from whichever topic and broker has some first, or none after
    /// `await-duration`. They stay invisible to other consumers for `invisible-duration`.
    /// Dropping the future loses nothing: what its polls bring goes to the next receive.
    pub async fn receive(&self, max: u32) -> Result<Vec<ReceivedMessage>> {
        self.receive_invisible_for(max, self.config().options().invisible_duration).await
    }

    /// Like [`receive`](Self::receive), with its own invisible duration: 10 seconds to 12 hours on
    /// a stock proxy.
    pub async fn receive_invisible_for(
        &self,
        max: u32,
        invisible: Duration,
    ) -> Result<Vec<ReceivedMessage>> {
        if max == 0 {
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                "receive needs room for at least one message",
            ));
        }
        let cluster = self.session.lifecycle()?.running()?;
        self.first_receive.call_once(|| self.prefetch.start(&cluster));
        let receive = Receive::begin(&self.prefetch, &cluster, max as usize, invisible);
        cluster.tasks.until_stopped(receive.wait()).await
    }

    /// Tells the server that the message is done with.
    pub async fn ack(&self, message: &ReceivedMessage) -> Result<()> {
        self.ack_many([message]).await.into_iter().collect()
    }

    /// Acknowledges in as few RPCs as possible, and gives each message's result, in order.
    #[must_use = "each message has its own result"]
    pub async fn ack_many<'a>(
        &self,
        messages: impl IntoIterator<Item = &'a ReceivedMessage>,
    ) -> Vec<Result<()>> {
        let messages = Vec::from_iter(messages);
        let acknowledged = async {
            self.session.client()?;
            self.ack_handles(messages.iter().map(|message| message.handle()).collect()).await
        };
        acknowledged.await.unwrap_or_else(|error| vec![Err(error); messages.len()])
    }

    /// Makes the message invisible for `duration` from now: longer to keep working on it, or short
    /// as a nack, to have it delivered again soon.
    pub async fn change_invisible_duration(
        &self,
        message: &ReceivedMessage,
        duration: Duration,
    ) -> Result<()> {
        self.session.client()?;
        message.set_receipt_handle(self.renew_handle(message.handle(), duration).await?.token);
        Ok(())
    }

    /// Moves the message to the group's dead-letter queue now, in place of an ack.
    pub async fn dead_letter(&self, message: &ReceivedMessage) -> Result<()> {
        self.session.client()?;
        self.dead_letter_handle(message.handle()).await
    }

    /// For `rmqctl`, and no part of the stable API: lets another consumer have a message that
    /// nobody has seen, at no cost of an attempt where the server allows that.
    #[doc(hidden)]
    pub async fn release(&self, message: &ReceivedMessage) -> Result<()> {
        let (cluster, handle) = (self.session.lifecycle()?.finishing()?, message.handle());
        runtime::run(async move { settle::release(&cluster, &handle).map(Ok).await }).await
    }

    pub(crate) async fn ack_handles(&self, handles: Vec<MessageHandle>) -> Result<Vec<Result<()>>> {
        let cluster = self.session.lifecycle()?.finishing()?;
        // Only a FIFO consumer group holds messages back until earlier ones are acked.
        let fifo_handles = handles.iter().filter(|_| cluster.client.server().fifo);
        let ids = Vec::from_iter(fifo_handles.map(|handle| handle.message_id.clone()));
        if ids.is_empty() {
            return Ok(self.acker.ack(&cluster, handles, &self.prefetch.in_progress).await);
        }
        // The RPC goes on if the caller gives up, and what waits behind these must hear of it.
        let (acker, prefetch) = (self.acker.clone(), self.prefetch.clone());
        let acked = runtime::finish(self.prefetch.in_progress.track_future(async move {
            let results = acker.ack(&cluster, handles, &prefetch.in_progress).await;
            let acked = ids.iter().zip(&results).filter(|(_, result)| result.is_ok());
            prefetch.update(&cluster, |state| {
                acked.for_each(|(id, _)| state.buffer.note_settled(id, None));
            });
            prefetch.progress.notify_waiters();
            Ok(results)
        }));
        acked.await
    }

    pub(crate) async fn dead_letter_handle(&self, handle: MessageHandle) -> Result<()> {
        let (cluster, prefetch) = (self.session.lifecycle()?.finishing()?, self.prefetch.clone());
        runtime::finish(self.prefetch.in_progress.track_future(async move {
            cluster.tasks.until_stopped(settle::dead_letter(&cluster, &handle)).await?;
            prefetch.update(&cluster, |state| state.buffer.note_settled(&handle.message_id, None));
            prefetch.progress.notify_waiters();
            Ok(())
        }))
        .await
    }

    pub(crate) async fn renew_handle(
        &self,
        handle: MessageHandle,
        duration: Duration,
    ) -> Result<MessageHandle> {
        let (cluster, prefetch) = (self.session.lifecycle()?.finishing()?, self.prefetch.clone());
        runtime::run(self.prefetch.in_progress.track_future(async move {
            let token = cluster
                .tasks
                .until_stopped(settle::change_invisible(&cluster, &handle, duration))
                .await?;
            let visible_at = Instant::now() + duration.min(MAX_INVISIBLE);
            prefetch.update(&cluster, |state| {
                state.buffer.note_settled(&handle.message_id, Some(visible_at));
                state.buffer.release_behind_expired();
            });
            Ok(MessageHandle { token, ..handle })
        }))
        .await
    }
}

/// The receives that are waiting. What they ask for is the consumer's credit.
#[derive(Default)]
struct Receives {
    last_number: u64,
    /// Each one's `max` and invisible duration, oldest first.
    waiting: BTreeMap<u64, (usize, Duration)>,
    wanted: usize,
    last_invisible: Duration,
}

impl Consumer for Receives {
    fn demand(&mut self, buffer: &PrefetchBuffer, client: &Client) -> Demand {
        let server = client.server();
        let (max, invisible) = *self.waiting.values().next().unwrap_or(&(1, self.last_invisible));
        // The broker pops a FIFO batch as a whole, so one receive must be able to take it whole.
        let batch_limit = if server.fifo { max } else { usize::MAX };
        Demand {
            credit: if buffer.ready_for_receive().next().is_none() { self.wanted } else { 0 },
            ready: 0,
            cache_room: usize::MAX,
            max_batch_size: batch_limit.min(server.receive_batch_size as usize),
            is_awaited: true,
            wait: client.config().options().await_duration,
            invisible,
        }
    }

    /// A corrupt message is left unacked, so the server retries it and then dead-letters it. In a
    /// FIFO consumer group those retries would cost the rest of its batch their attempts, so it
    /// goes at once.
    fn accept(
        prefetch: &Prefetch<Self>,
        cluster: &Arc<Cluster>,
        state: &mut State<Self>,
        mut arrival: Arrival,
    ) {
        let corrupt = arrival.messages.extract_if(.., |message| message.corruption().is_some());
        for message in corrupt.filter(|_| arrival.is_fifo) {
            let shared = cluster.clone();
            let forward =
                async move { drop(settle::dead_letter(&shared, &message.handle()).await) };
            cluster.tasks.spawn(prefetch.in_progress.track_future(forward));
        }
        arrival.add_to(&mut state.buffer, SequenceKey::queue_of);
    }

    fn advance(prefetch: &Arc<Prefetch<Self>>, _: &Arc<Cluster>, state: &mut State<Self>) {
        if prefetch.close_deadline().is_some() {
            state.buffer.release_waiting(|_| true);
        }
    }
}

impl DataPath for Prefetch<Receives> {
    fn drain(
        self: Arc<Self>,
        cluster: Arc<Cluster>,
        deadline: Instant,
    ) -> BoxFuture<'static, Result<()>> {
        async move { self.close(&cluster, deadline).map(|_| Ok(())).await }.boxed()
    }
}

/// One call of `receive`. It takes its messages on the caller's own task, in the same step in which
/// it returns them, so a caller that gives up cannot strand any.
struct Receive<'a> {
    prefetch: &'a Arc<Prefetch<Receives>>,
    cluster: &'a Arc<Cluster>,
    number: u64,
    max: usize,
    invisible: Duration,
}

impl<'a> Receive<'a> {
    fn begin(
        prefetch: &'a Arc<Prefetch<Receives>>,
        cluster: &'a Arc<Cluster>,
        max: usize,
        invisible: Duration,
    ) -> Self {
        let invisible = invisible.min(MAX_INVISIBLE);
        let number = prefetch.update(cluster, |State { consumer, .. }| {
            consumer.last_number += 1;
            consumer.waiting.insert(consumer.last_number, (max, invisible));
            consumer.wanted += max;
            consumer.last_invisible = invisible;
            consumer.last_number
        });
        Self { prefetch, cluster, number, max, invisible }
    }

    async fn wait(self) -> Result<Vec<ReceivedMessage>> {
        let config = self.cluster.config();
        if config.options().subscriptions.is_empty() {
            let problem = "the consumer has no subscription; set `topic`, or subscribe";
            return Err(Error::new(ErrorKind::InvalidState, problem));
        }
        let deadline = Instant::now() + config.options().await_duration;
        let mut timer = pin!(runtime::sleep_until(deadline));
        let mut is_over = false;
        loop {
            let progress = pin!(self.prefetch.progress.notified());
            if let Some(outcome) = self.prefetch.update(self.cluster, |it| self.take(it, is_over)) {
                return outcome;
            }
            tokio::select! {
                biased;
                () = self.prefetch.closing.cancelled() => return Err(Error::closed()),
                () = progress => {}
                () = &mut timer, if !is_over => is_over = true,
            }
        }
    }

    /// `None` to go on waiting. A renewal of the messages to take is waited for past the deadline.
    fn take(
        &self,
        state: &mut State<Receives>,
        is_over: bool,
    ) -> Option<Result<Vec<ReceivedMessage>>> {
        // Renewals are made for the oldest receive, so two durations cannot undo each other.
        let is_oldest = state.consumer.waiting.keys().next() == Some(&self.number);
        let messages = state.buffer.take_batch(self.max, self.invisible, is_oldest)?;
        let outcome = if !messages.is_empty() {
            Ok(messages)
        } else if let Some(refusal) = state.sources.take_refusal(self.invisible) {
            Err(refusal)
        } else if !is_over {
            return None;
        } else if state.sources.is_empty() {
            let topic = self.cluster.config().options().subscriptions.keys().next().cloned();
            topic.map_or(Ok(messages), |topic| Err(no_queue(&topic, "readable")))
        } else {
            // An empty result would hide an outage.
            state.sources.outage().map_or(Ok(messages), Err)
        };
        // In the same step, or a poll would start for a receive that has ended.
        self.leave(state);
        Some(outcome)
    }

    fn leave(&self, state: &mut State<Receives>) {
        if state.consumer.waiting.remove(&self.number).is_some() {
            state.consumer.wanted -= self.max;
            if !state.consumer.waiting.is_empty() {
                self.prefetch.progress.notify_waiters();
            }
        }
    }
}

impl Drop for Receive<'_> {
    fn drop(&mut self) {
        // In a forked child the lock is the parent's.
        if self.cluster.client.check_process().is_ok() {
            self.prefetch.update(self.cluster, |state| self.leave(state));
        }
    }
}

impl fmt::Debug for SimpleConsumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SimpleConsumer").field(&self.client_id()).finish()
    }
}

impl Deref for SimpleConsumer {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}
