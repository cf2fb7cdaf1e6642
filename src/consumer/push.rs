//! The push consumer: it fetches by itself, calls the listener, and acks, nacks or dead-letters.
//!
//! A ready message starts as soon as a slot is free, and the slot is free again when the listener
//! returns. In a FIFO consumer group a failed message is retried here, keeping its place, because a
//! nack would make the broker pop its whole batch again. A close starts only the calls that it
//! expects to finish, and releases the other messages.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use tokio::time::{Instant, sleep};

use super::buffer::{Id, Position, PrefetchBuffer, SequenceKey};
use super::flow_control::FlowControl;
use super::prefetch::{Arrival, Consumer, Prefetch, State};
use super::settle::{self, Acker};
use super::sources::{Demand, Source};
use crate::callback::AsyncCallback;
use crate::config::{ClientType, Config, MIN_INVISIBLE};
use crate::error::{Error, ErrorKind, Result, printable};
use crate::message::ReceivedMessage;
use crate::metrics::TopicMetrics;
use crate::runtime::{self, lock};
use crate::session::{Client, Cluster, ConsumeResult, DataPath, RetryDelay, Session};

/// A listener that never returns must not keep its message from the group for good.
const MAX_LISTENER_TIME: Duration = Duration::from_secs(3 * 3600);
/// How long an ack or a nack is retried. After that the server delivers the message again.
const MAX_SETTLE_TIME: Duration = Duration::from_secs(300);

/// About the longest from a FIFO ack until the queue's next message has arrived.
const NEXT_POP_TIME: Duration = Duration::from_millis(500);

type Listener = AsyncCallback<ReceivedMessage, ConsumeResult>;

/// Calls a listener with each message, at most `consumption-thread-count` at a time, and for a
/// FIFO consumer group one at a time per message group. Clones share one client; start it, close
/// it and change its subscriptions through its [`Session`].
#[derive(Clone, Debug)]
pub struct PushConsumer(Session);

impl PushConsumer {
    /// Makes a consumer that has not started. A listener that panics has failed that message. It
    /// may await or block: it runs on a pool of threads, inside a tokio runtime.
    pub fn new<F>(
        config: Config,
        listener: impl Fn(ReceivedMessage) -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = ConsumeResult> + Send + 'static,
    {
        Self::from_session(Session::new(config)?, listener)
    }

    /// Adds a listener to a push consumer's bare session.
    pub fn from_session<F>(
        session: Session,
        listener: impl Fn(ReceivedMessage) -> F + Send + Sync + 'static,
    ) -> Result<Self>
    where
        F: Future<Output = ConsumeResult> + Send + 'static,
    {
        Self::attach(session, Listener::new(listener))
    }

    pub(crate) fn attach(session: Session, listener: Listener) -> Result<Self> {
        let (lifecycle, runtime) = (session.lifecycle()?.clone(), runtime::handle()?);
        let prefetch = Prefetch::new(&lifecycle.client, Dispatcher::new(listener.clone()));
        lifecycle.attach(ClientType::PushConsumer, Arc::<Prefetch<_>>::downgrade(&prefetch))?;
        lock(&lifecycle.client.callbacks).verify.get_or_insert(listener);
        runtime.spawn(
            async move { lifecycle.started().await.map(|cluster| prefetch.start(&cluster)) },
        );
        Ok(Self(session))
    }
}

impl Deref for PushConsumer {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.0
    }
}

struct Dispatcher {
    listener: Listener,
    acker: Acker,
    flow: FlowControl,
}

/// One listener call, and what follows it.
struct Delivery {
    prefetch: Arc<Prefetch<Dispatcher>>,
    cluster: Arc<Cluster>,
    listener: Listener,
    acker: Acker,
    id: Id,
    message: ReceivedMessage,
    source: Arc<Source>,
    metrics: Arc<TopicMetrics>,
    is_fifo: bool,
    started: Instant,
}

impl Dispatcher {
    fn new(listener: Listener) -> Self {
        Self { listener, acker: Acker::new(), flow: FlowControl::new() }
    }

    fn release_late(&self, buffer: &mut PrefetchBuffer, slots: usize, deadline: Instant) {
        // With a quick listener all would finish even in a row, which saves looking at each.
        if self.flow.would_finish(buffer.load().count, deadline) {
            return;
        }
        buffer.release_late(|Position { in_ready, in_sequence }| {
            let rounds = in_ready.map_or(0, |ahead| (self.flow.running() + ahead) / slots);
            !self.flow.would_finish(rounds + in_sequence, deadline)
        });
    }
}

/// Messages without a group keep their queue's order.
fn sequence_of(message: &ReceivedMessage, source: &Source) -> SequenceKey {
    match message.message_group() {
        Some(group) => SequenceKey::Group { topic: source.topic.clone(), group: group.to_owned() },
        None => SequenceKey::queue_of(message, source),
    }
}

impl Consumer for Dispatcher {
    /// The credit is the free slots, plus what was finished lately to cover the round trip.
    fn demand(&mut self, buffer: &PrefetchBuffer, client: &Client) -> Demand {
        let (config, server) = (client.config(), client.server());
        let options = config.options();
        let (held, ready) = (buffer.load(), buffer.ready_count());
        let cache_room = match held.bytes < options.max_cache_message_size {
            true => options.max_cache_message_count.saturating_sub(held.count),
            false => 0,
        };
        let capacity = options.consumption_thread_count + self.flow.recently_finished();
        let fifo_limit = server.fifo.then(|| self.flow.max_fifo_batch(options.close_timeout));
        Demand {
            credit: capacity.saturating_sub(self.flow.running() + ready).min(cache_room),
            ready,
            cache_room,
            max_batch_size: fifo_limit
                .unwrap_or(usize::MAX)
                .min(server.receive_batch_size as usize),
            is_awaited: false,
            wait: server.long_polling_timeout,
            invisible: options.invisible_duration.max(MIN_INVISIBLE),
        }
    }

    fn accept(_: &Prefetch<Self>, _: &Arc<Cluster>, state: &mut State<Self>, arrival: Arrival) {
        if arrival.is_fifo {
            let mut groups = HashMap::<_, usize>::new();
            for message in &arrival.messages {
                *groups.entry(message.message_group()).or_default() += 1;
            }
            let longest = groups.into_values().max().unwrap_or(1);
            state.consumer.flow.note_fifo_batch(arrival.messages.len(), longest);
        }
        arrival.add_to(&mut state.buffer, sequence_of);
    }

    fn advance(prefetch: &Arc<Prefetch<Self>>, cluster: &Arc<Cluster>, state: &mut State<Self>) {
        let State { buffer, consumer, .. } = state;
        let slots = cluster.config().options().consumption_thread_count;
        if let Some(deadline) = prefetch.close_deadline() {
            consumer.release_late(buffer, slots, deadline);
        }
        while consumer.flow.running() < slots && buffer.ready_count() > 0 {
            let started = Instant::now();
            let Some((id, held)) = buffer.take_next(started) else { break };
            consumer.flow.start_call(id, started);
            held.metrics.await_time.record(started - held.arrived_at);
            let delivery = Delivery {
                prefetch: prefetch.clone(),
                cluster: cluster.clone(),
                listener: consumer.listener.clone(),
                acker: consumer.acker.clone(),
                id,
                message: held.message.clone(),
                source: held.source.clone(),
                metrics: held.metrics.clone(),
                is_fifo: held.is_fifo(),
                started,
            };
            cluster.tasks.spawn(prefetch.in_progress.track_future(delivery.deliver()));
        }
    }
}

impl Delivery {
    /// The rare paths are boxed, so that each message's task is small.
    async fn deliver(self) {
        let (succeeded, took) = self.call_listener().await;
        let (more_will_follow, is_last_call) = self.prefetch.update(&self.cluster, |state| {
            let flow = &mut state.consumer.flow;
            flow.end_call(self.id, self.started, took);
            let deadline = self.prefetch.close_deadline();
            let is_last_call =
                deadline.is_some_and(|deadline| !flow.would_finish(0, deadline - NEXT_POP_TIME));
            (flow.running() + state.buffer.ready_count() > 0, is_last_call)
        });
        let (attempt, server) = (self.message.delivery_attempt(), self.cluster.client.server());
        let is_corrupt = self.message.corruption().is_some();
        let may_retry = !succeeded && attempt < server.max_attempts;
        if self.is_fifo && may_retry && !is_corrupt {
            return Box::pin(self.retry_after(server.backoff.after(attempt))).await;
        }
        // The ack unlocks the queue, and a next message could only be released.
        if self.is_fifo && is_last_call {
            Box::pin(self.prefetch.await_own_poll(&self.source)).await;
        }
        let (cluster, message) = (&self.cluster, self.prefetch.end_lease(self.id).await);
        let is_settled = if succeeded {
            // In a FIFO consumer group the next message waits for this ack.
            let may_linger = more_will_follow && !self.is_fifo;
            self.retry_rpc(|| self.acker.ack_one(cluster, message.handle(), may_linger)).await
        } else if may_retry && !self.is_fifo {
            let (handle, delay) = (message.handle(), server.backoff.after(attempt));
            Box::pin(self.retry_rpc(|| settle::change_invisible(cluster, &handle, delay))).await
        } else {
            let id = printable(message.message_id());
            cluster.client.reporter.warn(format_args!(
                "message {id} goes to the dead-letter queue after attempt {attempt}"
            ));
            Box::pin(self.retry_rpc(|| settle::dead_letter(cluster, &message))).await
        };
        self.prefetch.update(cluster, |state| state.buffer.finish(self.id, is_settled));
    }

    /// Gives the result and the time taken. A corrupt message fails without reaching the listener.
    async fn call_listener(&self) -> (bool, Option<Duration>) {
        if self.message.corruption().is_some() {
            return (false, None);
        }
        let result = self.listener.call(self.message.clone(), MAX_LISTENER_TIME).await;
        let (succeeded, took) = (result == Some(ConsumeResult::Success), self.started.elapsed());
        self.metrics.process_time.of(succeeded).record(took);
        let totals = &self.cluster.client.metrics.totals;
        if succeeded { &totals.consumed } else { &totals.consume_failures }.add(1);
        (succeeded, Some(took))
    }

    /// A close does not wait out the backoff: the message and its group go to another consumer.
    async fn retry_after(&self, backoff: Duration) {
        let waited = self.prefetch.closing.run_until_cancelled(sleep(backoff)).await;
        self.prefetch.update(&self.cluster, |state| match waited {
            Some(()) => state.buffer.retry(self.id),
            None => state.buffer.release([self.id]),
        });
    }

    /// Repeats an RPC until it works, the server refuses the handle, or [`MAX_SETTLE_TIME`] passes.
    async fn retry_rpc<T, F: Future<Output = Result<T>>>(&self, rpc: impl Fn() -> F) -> bool {
        let (started, mut delay) = (Instant::now(), RetryDelay::default());
        while let Some(error) = rpc().await.err() {
            if settle::is_handle_refused(&error) || started.elapsed() >= MAX_SETTLE_TIME {
                let (id, reporter) =
                    (printable(self.message.message_id()), &self.cluster.client.reporter);
                reporter.warn(format_args!("message {id} may be delivered again: {error}"));
                return false;
            }
            delay.wait().await;
        }
        true
    }
}

impl DataPath for Prefetch<Dispatcher> {
    fn drain(
        self: Arc<Self>,
        cluster: Arc<Cluster>,
        deadline: Instant,
    ) -> BoxFuture<'static, Result<()>> {
        async move {
            let left = self.close(&cluster, deadline).await;
            let message = format!(
                "closed with {left} messages unfinished, as `close-timeout` ran out; they will be \
                 delivered again"
            );
            (left == 0).then_some(()).ok_or(Error::new(ErrorKind::Timeout, message).permanent())
        }
        .boxed()
    }
}

#[cfg(test)]
mod tests;
