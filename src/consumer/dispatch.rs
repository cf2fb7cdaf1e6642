//! Calls a push consumer's listener, and acks, nacks or dead-letters by its results.
//!
//! A ready message starts as soon as a slot is free, or for a batch listener once the batch is full
//! or has waited long enough. The slot is free again when the listener returns. In a FIFO consumer
//! group a failed message is retried here, keeping its place, because a nack would make the broker
//! pop its whole batch again. A close starts only the calls that it expects to finish, and releases
//! the other messages.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, join_all};
use tokio::time::{Instant, sleep_until, timeout};

use super::buffer::{Held, Id, Place, PrefetchBuffer, SequenceKey};
use super::flow_control::FlowControl;
use super::prefetch::{Arrival, Consumer, Prefetch, State, is_wanted};
use super::settle::{self, Acker};
use super::sources::{Demand, Source};
use crate::callback::AsyncCallback;
use crate::config::{LogLevel, MIN_INVISIBLE, Options};
use crate::config::{MAX_BACKOFF, MIN_BACKOFF};
use crate::error::{Error, ErrorKind, Result, printable};
use crate::message::ReceivedMessage;
use crate::metrics::TopicMetrics;
use crate::session::{Client, Cluster, ConsumeResult, DataPath, RetryDelay};
use crate::settings::ServerSettings;

/// A listener that never returns must not keep its message from the group for good.
const MAX_LISTENER_TIME: Duration = Duration::from_secs(3 * 3600);
/// How long an ack or a nack is retried. After that the server delivers the message again.
const MAX_SETTLE_TIME: Duration = Duration::from_secs(300);

/// About the longest from a FIFO ack until the queue's next message has arrived.
const NEXT_POP_TIME: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) enum Listener {
    Single(AsyncCallback<ReceivedMessage, ConsumeResult>),
    Batch(AsyncCallback<Vec<ReceivedMessage>, Vec<ConsumeResult>>),
}

impl Listener {
    pub(crate) fn into_single(self) -> AsyncCallback<ReceivedMessage, ConsumeResult> {
        let batch = match self {
            Self::Single(single) => return single,
            Self::Batch(batch) => batch,
        };
        AsyncCallback::non_blocking(move |message| {
            let batch = batch.clone();
            async move {
                match batch.call(vec![message], MAX_LISTENER_TIME).await.as_deref() {
                    Some([result]) => *result,
                    _ => ConsumeResult::Failure,
                }
            }
        })
    }

    fn batch_size(&self, options: &Options) -> usize {
        if matches!(self, Self::Batch(_)) { options.listener_batch_size } else { 1 }
    }
}

pub(super) struct Dispatcher {
    listener: Listener,
    acker: Acker,
    flow: FlowControl,
    /// Whether a timer runs for a batch that is not full.
    is_filling: bool,
}

impl Dispatcher {
    pub(super) fn new(listener: Listener) -> Self {
        Self { listener, acker: Acker::new(), flow: FlowControl::new(), is_filling: false }
    }

    fn release_late(&self, buffer: &mut PrefetchBuffer, options: &Options, deadline: Instant) {
        // With a quick listener all would finish even in a row, which saves looking at each.
        if self.flow.would_finish(buffer.load().count, deadline) {
            return;
        }
        let (slots, batch_size) =
            (options.consumption_thread_count, self.listener.batch_size(options));
        buffer.release_late(|Place { in_ready, in_sequence }| {
            let calls_ahead = |ahead| self.flow.running() + ahead / batch_size;
            let rounds = in_ready.map_or(0, |ahead| calls_ahead(ahead) / slots);
            !self.flow.would_finish(rounds + in_sequence / batch_size, deadline)
        });
    }

    /// Has `advance` run again at `due`.
    fn wait_to_fill(
        &mut self,
        prefetch: &Arc<Prefetch<Self>>,
        cluster: &Arc<Cluster>,
        due: Instant,
    ) {
        if !std::mem::replace(&mut self.is_filling, true) {
            let (prefetch, shared) = (prefetch.clone(), cluster.clone());
            cluster.tasks.spawn(async move {
                sleep_until(due).await;
                prefetch.update(&shared, |state| state.consumer.is_filling = false);
            });
        }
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
        let batch_size = self.listener.batch_size(options);
        let capacity =
            options.consumption_thread_count * batch_size + self.flow.recently_finished();
        let fifo_limit = server.fifo.then(|| self.flow.max_fifo_batch(options.close_timeout));
        Demand {
            credit: capacity
                .saturating_sub(self.flow.running() * batch_size + ready)
                .min(cache_room),
            // Messages that wait for their batch to fill are no reason to put off a poll.
            ready: ready - ready % batch_size,
            cache_room,
            max_batch_size: (fifo_limit.unwrap_or(usize::MAX).saturating_mul(batch_size))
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
                *groups
                    .entry(message.message_group().or(message.source_lite_topic()))
                    .or_default() += 1;
            }
            let longest = groups.into_values().max().unwrap_or(1);
            state.consumer.flow.note_fifo_batch(arrival.messages.len(), longest);
        }
        arrival.add_to(&mut state.buffer, sequence_of);
    }

    fn advance(prefetch: &Arc<Prefetch<Self>>, cluster: &Arc<Cluster>, state: &mut State<Self>) {
        let (State { buffer, consumer, .. }, config) = (state, cluster.config());
        let (options, close_deadline) = (config.options(), prefetch.close_deadline());
        if let Some(deadline) = close_deadline {
            consumer.release_late(buffer, options, deadline);
        }
        let batch_size = consumer.listener.batch_size(options);
        while consumer.flow.running() < options.consumption_thread_count
            && let Some(oldest) = buffer.oldest_ready_at()
        {
            let (started, due) = (Instant::now(), oldest + options.listener_batch_wait);
            if !buffer.can_take(batch_size) && started < due && close_deadline.is_none() {
                return consumer.wait_to_fill(prefetch, cluster, due);
            }
            let mut deliveries = Vec::<Delivery>::with_capacity(batch_size);
            buffer.take(batch_size, started, |id, held, follows| {
                held.metrics.await_time.record(started - held.arrived_at);
                deliveries.push(Delivery::new(id, held, follows));
            });
            let Some(first) = deliveries.first() else { return };
            consumer.flow.start_call(first.id, started);
            let call = Call {
                prefetch: prefetch.clone(),
                cluster: cluster.clone(),
                listener: consumer.listener.clone(),
                acker: consumer.acker.clone(),
                started,
            };
            cluster.tasks.spawn_brief(prefetch.in_progress.track_future(call.run(deliveries)));
        }
    }
}

/// One message of a listener call.
struct Delivery {
    id: Id,
    message: ReceivedMessage,
    source: Arc<Source>,
    metrics: Arc<TopicMetrics>,
    is_fifo: bool,
    /// Whether the delivery before it in the call is the one ahead of it in its sequence.
    follows: bool,
    result: ConsumeResult,
}

/// What a result leads to.
#[derive(Clone, Copy)]
enum Step {
    Ack,
    Nack {
        delay: Duration,
        is_attempt: bool,
    },
    DeadLetter,
    /// It keeps its place in its sequence, and goes to the listener again.
    RetryHere {
        delay: Duration,
        is_attempt: bool,
    },
    /// The broker takes the whole lite topic back, which frees the cache for the others.
    SuspendLiteTopic(Duration),
}

impl Delivery {
    fn new(id: Id, held: &Held, follows: bool) -> Self {
        Self {
            id,
            message: held.message.clone(),
            source: held.source.clone(),
            metrics: held.metrics.clone(),
            is_fifo: held.is_fifo(),
            follows,
            result: ConsumeResult::Failure,
        }
    }

    fn is_sound(&self) -> bool {
        self.message.corruption().is_none()
    }

    fn is_given_up(&self, server: &ServerSettings) -> bool {
        match self.result {
            ConsumeResult::Success | ConsumeResult::Suspend(_) => false,
            ConsumeResult::DeadLetter => true,
            ConsumeResult::Failure | ConsumeResult::RetryAfter(_) => {
                self.message.delivery_attempt() >= server.max_attempts
                    || (self.is_fifo && !self.is_sound())
            }
        }
    }

    fn step(&self, server: &ServerSettings) -> Step {
        let attempt = self.message.delivery_attempt();
        let may_retry = attempt < server.max_attempts;
        if self.is_given_up(server) && !self.message.starts_lite_topic() {
            return Step::DeadLetter;
        }
        let (delay, is_attempt) = match self.result {
            ConsumeResult::Success => return Step::Ack,
            ConsumeResult::Suspend(delay) => (delay, false),
            ConsumeResult::RetryAfter(delay) => (delay, true),
            ConsumeResult::Failure | ConsumeResult::DeadLetter => {
                (server.backoff.after(attempt), true)
            }
        };
        let delay = delay.clamp(MIN_BACKOFF, MAX_BACKOFF);
        if !self.is_fifo {
            Step::Nack { delay, is_attempt }
        // A broker counts a lite message's first suspension as an attempt, so it needs one left.
        } else if !is_attempt && self.source.origin.is_lite && may_retry {
            Step::SuspendLiteTopic(delay)
        } else {
            Step::RetryHere { delay, is_attempt }
        }
    }
}

/// Most calls have one message, for which `join_all` would allocate and copy a large future.
async fn join_each<T, F: Future>(
    mut items: impl Iterator<Item = T>,
    work: impl Fn(T) -> F,
) -> Vec<F::Output> {
    match (items.next(), items.next()) {
        (Some(only), None) => Vec::from([work(only).await]),
        (first, second) => join_all(first.into_iter().chain(second).chain(items).map(work)).await,
    }
}

/// One listener call, and what follows it.
struct Call {
    prefetch: Arc<Prefetch<Dispatcher>>,
    cluster: Arc<Cluster>,
    listener: Listener,
    acker: Acker,
    started: Instant,
}

impl Call {
    async fn run(self, mut deliveries: Vec<Delivery>) {
        let took = self.call_listener(&mut deliveries).await;
        let (more_will_follow, is_last_call) = self.prefetch.update(&self.cluster, |state| {
            let flow = &mut state.consumer.flow;
            flow.end_call(deliveries[0].id, self.started, took, deliveries.len());
            let deadline = self.prefetch.close_deadline();
            let is_last_call =
                deadline.is_some_and(|deadline| !flow.would_finish(0, deadline - NEXT_POP_TIME));
            (flow.running() + state.buffer.ready_count() > 0, is_last_call)
        });
        // In a FIFO consumer group the next message waits for this ack.
        let may_linger = more_will_follow && !deliveries[0].is_fifo;
        let sequences = deliveries.chunk_by(|_, next| next.follows);
        join_each(sequences, |run| self.finish(run, took, may_linger, is_last_call)).await;
    }

    /// Fills in the results, and gives the time taken. A corrupt message fails without reaching the
    /// listener, and so do all of a call that panics or runs out of time.
    async fn call_listener(&self, deliveries: &mut [Delivery]) -> Option<Duration> {
        let first = deliveries.iter_mut().find(|delivery| delivery.is_sound())?;
        match &self.listener {
            Listener::Single(listener) => {
                let result = listener.call(first.message.clone(), MAX_LISTENER_TIME).await;
                first.result = result.unwrap_or(ConsumeResult::Failure);
            }
            Listener::Batch(listener) => {
                let sound = Vec::from_iter(deliveries.iter_mut().filter(|it| it.is_sound()));
                let messages = sound.iter().map(|delivery| delivery.message.clone()).collect();
                match listener.call(messages, MAX_LISTENER_TIME).await {
                    Some(results) if results.len() == sound.len() => {
                        sound.into_iter().zip(results).for_each(|(it, result)| it.result = result);
                    }
                    Some(results) => self.cluster.client.reporter.log(
                        LogLevel::Error,
                        format_args!(
                            "the batch listener gave {} results for {} messages, so all have failed",
                            results.len(),
                            sound.len()
                        ),
                    ),
                    None => {}
                }
            }
        }
        Some(self.started.elapsed())
    }

    /// Settles one sequence's deliveries, up to the first that is to come again. Those behind it
    /// come again after it, whatever their results. The rare paths are boxed, so that each call's
    /// task is small.
    async fn finish(
        &self,
        run: &[Delivery],
        took: Option<Duration>,
        may_linger: bool,
        is_last_call: bool,
    ) {
        let (cluster, server) = (&self.cluster, self.cluster.client.retry_policy());
        let stays = |it: &Delivery| {
            matches!(it.step(&server), Step::RetryHere { .. } | Step::SuspendLiteTopic(_))
        };
        let (done, rest) = run.split_at(run.iter().position(stays).unwrap_or(run.len()));
        for delivery in done.iter().chain(rest.first()).filter(|it| it.is_sound()) {
            self.count(delivery, took.unwrap_or_default());
        }
        if let [_, behind @ ..] = rest {
            let ids = behind.iter().map(|it| it.id);
            self.prefetch.update(cluster, |state| ids.for_each(|id| state.buffer.put_back(id)));
        }
        // The ack unlocks the queue, and a next message could only be released.
        if run[0].is_fifo && is_last_call {
            Box::pin(self.prefetch.await_own_poll(&run[0].source)).await;
        }
        let settle = |it| self.settle(it, Delivery::step(it, &server), may_linger);
        let settled = join_each(done.iter(), settle).await;
        self.prefetch.update(cluster, |state| {
            done.iter()
                .zip(settled)
                .for_each(|(it, is_settled)| state.buffer.finish(it.id, is_settled));
        });
        match rest.first().map(|first| (first, first.step(&server))) {
            Some((first, Step::RetryHere { delay, is_attempt })) => {
                if first.is_given_up(&server) {
                    cluster.client.reporter.log(
                        LogLevel::Error,
                        format_args!(
                            "message {} is retried until the listener accepts it; {}",
                            printable(first.message.message_id()),
                            settle::NO_FIRST_DEAD_LETTER
                        ),
                    );
                }
                Box::pin(self.retry_here(first, delay, is_attempt)).await;
            }
            Some((first, step)) => Box::pin(self.suspend_lite_topic(first, step)).await,
            None => {}
        }
    }

    fn count(&self, delivery: &Delivery, took: Duration) {
        if !matches!(delivery.result, ConsumeResult::Suspend(_)) {
            let (succeeded, totals) =
                (delivery.result == ConsumeResult::Success, &self.cluster.client.metrics.totals);
            delivery.metrics.process_time.of(succeeded).record(took);
            if succeeded { &totals.consumed } else { &totals.consume_failures }.add(1);
            if !succeeded {
                let (id, attempt) =
                    (delivery.message.message_id(), delivery.message.delivery_attempt());
                let problem =
                    format!("the listener failed message {} at attempt {attempt}", printable(id));
                delivery.metrics.count_failure(Error::new(ErrorKind::Rejected, problem));
            }
        }
    }

    /// Whether the broker has taken it.
    async fn settle(&self, delivery: &Delivery, step: Step, may_linger: bool) -> bool {
        let (cluster, message) = (&self.cluster, &self.prefetch.end_lease(delivery.id).await);
        let rpc = || async {
            let handle = message.handle();
            match step {
                Step::Ack => self.acker.ack_one(cluster, handle, may_linger).await,
                Step::DeadLetter => Box::pin(settle::dead_letter(cluster, &handle)).await,
                Step::Nack { delay, is_attempt: true } => {
                    Box::pin(settle::change_invisible(cluster, &handle, delay)).await.map(drop)
                }
                Step::Nack { delay, .. }
                | Step::RetryHere { delay, .. }
                | Step::SuspendLiteTopic(delay) => {
                    Box::pin(settle::suspend(cluster, &handle, delay)).await
                }
            }
        };
        let (id, reporter) = (|| printable(message.message_id()), &cluster.client.reporter);
        if matches!(step, Step::DeadLetter) {
            let (id, attempt) = (id(), message.delivery_attempt());
            reporter.warn(format_args!(
                "message {id} goes to the dead-letter queue after attempt {attempt}"
            ));
        }
        let (started, mut delay) = (Instant::now(), RetryDelay::default());
        while let Err(error) = rpc().await {
            if settle::is_handle_refused(&error) || started.elapsed() >= MAX_SETTLE_TIME {
                reporter.warn(format_args!("message {} may be delivered again: {error}", id()));
                return false;
            }
            delay.wait().await;
        }
        true
    }

    /// A close, an unsubscribe or an eviction does not wait out the delay: the message and its
    /// sequence go to another consumer.
    async fn retry_here(&self, delivery: &Delivery, delay: Duration, is_attempt: bool) {
        let (cluster, mut changes) = (&self.cluster, self.cluster.client.changes());
        let unwanted = async {
            while is_wanted(cluster, &delivery.source, &delivery.message)
                && changes.changed().await.is_ok()
            {}
        };
        let waited = self.prefetch.closing.run_until_cancelled(timeout(delay, unwanted)).await;
        self.prefetch.update(cluster, |state| match waited {
            Some(Err(_elapsed)) => state.buffer.retry(delivery.id, is_attempt),
            _ => state.buffer.release([delivery.id]),
        });
    }

    /// One RPC covers the messages behind `first` too. A renewal or a release of one would undo it.
    async fn suspend_lite_topic(&self, first: &Delivery, step: Step) {
        let behind =
            self.prefetch.update(&self.cluster, |state| state.buffer.detach_from(first.id));
        for id in &behind {
            self.prefetch.end_lease(*id).await;
        }
        self.settle(first, step, false).await;
        self.prefetch.update(&self.cluster, |state| {
            behind.into_iter().for_each(|id| drop(state.buffer.remove(id)));
        });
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
