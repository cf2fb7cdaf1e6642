//! Gets one message or batch to the server: the choice of queue and proxy, and the retry loop.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use siphasher::sip::SipHasher24;
use tokio::time::{Instant, sleep, timeout};

use super::admission::{MessageSink, PendingMessage};
use super::batch_guard::BatchGuard;
use super::in_flight::InFlight;
use super::send_batch::SendBatch;
use crate::batching::{BatchSink, Batcher, Load};
use crate::config::Options;
use crate::endpoint::Address;
use crate::error::{Error, ErrorKind, Result};
use crate::message::MessageType;
use crate::runtime::lock;
use crate::session::{Cluster, Link, RetryDelay, Route, Target};
use crate::transport::{Connection, random};
use crate::wire::v2::{self, Code};

/// How long a broker that failed a send is passed over, while there is another.
const AVOID_FOR: Duration = Duration::from_secs(5);
/// More than the broker adds to a message's size: its header, topic, id and hosts.
const STORED_OVERHEAD: usize = 512;
/// A confirmation is quick if it comes within this fraction of `request-timeout`.
const QUICK_ONE_IN: u32 = 16;
/// The most that a healthy broker can be expected to confirm quickly.
const MAX_QUICK_BYTES: usize = 256 << 10;

pub(super) struct Sender {
    in_flight: InFlight,
    batch_guard: BatchGuard,
    rotation: AtomicUsize,
    /// Brokers by name, with the time until which each is avoided.
    avoided: Mutex<HashMap<String, Instant>>,
}

/// A batch must be split, and each message sent alone.
struct Split;

/// Where one attempt goes.
struct Path<'a> {
    route: &'a Route,
    queue_id: i32,
    link: &'a Link,
    connection: &'a Connection,
}

impl MessageSink for Arc<Batcher<Sender>> {
    fn send(&self, message: PendingMessage) {
        let (cluster, batch) = (message.cluster.clone(), message.cluster.config().options().batch);
        // In a batch the proxy ignores a message's group, priority and lite topic, refuses the other
        // types, and gives every message the first one's encoding.
        let is_plain = message.message_type() == v2::MessageType::Normal
            && !message.prepared.message.is_compressed();
        if batch.sends && is_plain && self.sink.batch_guard.takes_batches() {
            self.push(&cluster, message.prepared.topic.clone(), batch.linger, message);
        } else {
            let (batcher, shared) = (self.clone(), cluster.clone());
            cluster.tasks.spawn_brief(async move {
                batcher.sink.deliver(&shared, &mut SendBatch::new(vec![message])).await;
            });
        }
    }

    fn flush(&self) {
        self.end_linger();
    }
}

impl BatchSink for Sender {
    type Destination = str;
    type Item = PendingMessage;

    fn load(message: &PendingMessage) -> Load {
        Load { count: 1, bytes: message.prepared.size + STORED_OVERHEAD }
    }

    /// The broker holds a whole batch to its limit for one body.
    fn limit(cluster: &Cluster) -> Load {
        let batch = cluster.config().options().batch;
        let bytes = batch.max_bytes.min(cluster.client.server().max_body_size / 2);
        Load { count: batch.max_messages, bytes }
    }

    /// Every message has its result when this returns.
    async fn send(&self, cluster: &Arc<Cluster>, messages: Vec<PendingMessage>) {
        let mut batch = SendBatch::new(messages);
        if let Some(Split) = self.deliver(cluster, &mut batch).await {
            let alone = |mut batch| async move { self.deliver(cluster, &mut batch).await };
            join_all(batch.split().map(alone)).await;
        }
    }
}

impl Sender {
    pub(super) fn new() -> Self {
        Self {
            in_flight: InFlight::new(),
            batch_guard: BatchGuard::default(),
            rotation: AtomicUsize::new(random() as usize),
            avoided: Mutex::default(),
        }
    }

    /// `None` once every message has its result. Waiting for a route or a connection uses up time,
    /// but no attempt.
    async fn deliver(&self, cluster: &Arc<Cluster>, batch: &mut SendBatch) -> Option<Split> {
        let (topic, first) = (batch.topic.clone(), batch.messages.first()?);
        let message_type = first.message_type();
        let group_hash = first.prepared.group.as_ref().map(|(_, group)| fifo_hash(group));
        // After a timeout: that proxy's address, and a link to the others.
        let mut failover: Option<(Address, Arc<Link>)> = None;
        loop {
            // The rare paths are boxed, so that each message's task is small.
            let route = match cluster.cached_route_for_sending(&topic) {
                Some(route) => route,
                None => Box::pin(route(cluster, batch, &topic)).await?,
            };
            let candidates = candidates(cluster, &route, group_hash, message_type);
            let candidates = candidates.inspect_err(|error| batch.fail(error)).ok()?;
            let mut permit = self.in_flight.request(&topic, bytes(batch));
            if !permit.is_granted() {
                Box::pin(batch.await_with_deadlines(cluster, permit.granted())).await?;
            }
            let Some((target, connection)) = self.choose(candidates) else {
                drop(permit);
                Box::pin(await_connection(cluster, batch, candidates)).await?;
                continue;
            };
            let (link, connection) = (failover.take())
                .filter(|(timed_out, _)| timed_out == connection.address())
                .and_then(|(_, other)| other.connection().map(|connection| (other, connection)))
                .unwrap_or_else(|| (target.link.clone(), connection));
            if batch.messages.len() > 1 {
                let probe = Box::pin(self.batch_guard.allows(cluster, &connection, &topic));
                match Box::pin(batch.await_with_deadlines(cluster, probe)).await? {
                    true => {}
                    false if connection.is_spent() => continue,
                    false => return Some(Split),
                }
            }
            batch.drop_finished();
            let queue_id = target.queue.id;
            let path = Path { route: &route, queue_id, link: &link, connection: &connection };
            let error = self.attempt(cluster, batch, path).await?.err()?;
            drop(permit);
            // The next connection may lead to another proxy, so it is chosen and probed afresh.
            if error.is_unsent() {
                continue;
            }
            // The proxy refuses a whole batch for one bad message, and then stores nothing.
            if error.kind() == ErrorKind::Rejected && batch.messages.len() > 1 {
                return Some(Split);
            }
            if error.is_retriable() {
                self.avoid(&target.queue.broker);
            }
            let max_attempts = cluster.config().options().max_attempts;
            let next = batch.attempts.record_failure(&error, message_type, max_attempts);
            next.inspect_err(|error| batch.fail(error)).ok()?;
            if error.kind() == ErrorKind::Timeout && Arc::ptr_eq(&link, &target.link) {
                let timed_out = connection.address();
                failover = cluster.link_without(&link, timed_out).map(|it| (timed_out.clone(), it));
            }
            // A proxy in local mode reports its broker's refusals as its own errors.
            let may_be_refusal = error.rocketmq_code() == Some(Code::InternalServerError.into());
            batch.last_error = Some(error);
            Box::pin(back_off(cluster, batch, failover.as_ref().map(|(_, link)| &**link))).await?;
            if may_be_refusal && batch.messages.len() > 1 {
                return Some(Split);
            }
        }
    }

    async fn attempt(
        &self,
        cluster: &Cluster,
        batch: &mut SendBatch,
        path: Path<'_>,
    ) -> Option<Result<()>> {
        let Path { route, queue_id, link, connection } = path;
        let count = Some(batch.messages.len()).filter(|count| *count > 0)?;
        self.batch_guard.note_connection(connection);
        let (topic, attempt) = (route.topic(), batch.attempts.made + 1);
        let describe = |error: Error| {
            error.context(format_args!("sending to topic {topic}, attempt {attempt}"))
        };
        let config = cluster.config();
        let limit = self.attempt_timeout(config.options(), batch, route);
        let metrics = batch.messages[0].prepared.metrics.clone();
        let request = batch.pack(queue_id);
        cluster.client.metrics.totals.send_calls.add(1);
        let started = Instant::now();
        let reply = {
            let rpc = pin!(cluster.call_on(link, connection, &config, &request, limit));
            // Usually the RPC's own timer ends first, and one is enough.
            match started + limit < batch.next_deadline()? {
                true => rpc.await,
                false => Box::pin(batch.await_with_deadlines(cluster, rpc)).await?,
            }
        };
        batch.unpack(request);
        // Counted first, since whoever hears of a result may read the metrics at once.
        let took = started.elapsed();
        metrics.send_cost_time.of(reply.is_ok()).record_many(took, count);
        let outcome = reply.and_then(|reply| {
            let is_quick = took < config.options().request_timeout / QUICK_ONE_IN;
            self.in_flight.record_confirmation(is_quick, connection.max_streams());
            if count > 1 {
                self.batch_guard.check_reply(&reply.entries, route, link, connection)?;
            }
            batch.settle(&reply.entries, link.key(), describe)
        });
        Some(outcome.map_err(describe))
    }

    /// A cluster-mode proxy picks the broker, and may pick one that hangs many times in a row. So
    /// after two timeouts, while healthy brokers answer quickly, attempts are made shorter and more
    /// of them fit into `send-timeout`. Every fourth is whole, in case all brokers have slowed down.
    fn attempt_timeout(&self, options: &Options, batch: &SendBatch, route: &Route) -> Duration {
        let is_shortened = batch.attempts.timed_out >= 2
            && batch.attempts.timed_out % 4 != 1
            && options.max_attempts.is_none()
            && batch.messages[0].prepared.group.is_none()
            && bytes(batch) <= MAX_QUICK_BYTES
            && route.has_several_writable_brokers()
            && self.in_flight.was_last_confirmation_quick();
        options.request_timeout / if is_shortened { QUICK_ONE_IN / 2 } else { 1 }
    }

    /// The next queue in rotation that has a connection, on a broker that is not avoided if possible.
    fn choose<'a>(&self, candidates: &'a [Target]) -> Option<(&'a Target, Connection)> {
        let (before, after) =
            candidates.split_at(self.rotation.fetch_add(1, Ordering::Relaxed) % candidates.len());
        let connected = || after.iter().chain(before).filter(|target| target.link.is_ready());
        let avoided = lock(&self.avoided);
        let is_fine = |target: &&Target| {
            avoided.get(&target.queue.broker).is_none_or(|until| *until <= Instant::now())
        };
        let target = connected()
            .find(is_fine)
            .or_else(|| connected().min_by_key(|target| avoided.get(&target.queue.broker)))?;
        Some((target, target.link.connection()?))
    }

    fn avoid(&self, broker: &str) {
        let now = Instant::now();
        let mut avoided = lock(&self.avoided);
        avoided.retain(|_, until| *until > now);
        avoided.insert(broker.to_owned(), now + AVOID_FOR);
    }
}

fn bytes(batch: &SendBatch) -> usize {
    batch.messages.iter().map(|message| Sender::load(message).bytes).sum()
}

async fn route(cluster: &Arc<Cluster>, batch: &mut SendBatch, topic: &str) -> Option<Arc<Route>> {
    let mut delay = RetryDelay::default();
    loop {
        match batch.await_with_deadlines(cluster, cluster.route_for_sending(topic)).await? {
            Err(error) if error.is_retriable() => batch.last_error = Some(error),
            route => return route.inspect_err(|error| batch.fail(error)).ok(),
        }
        batch.await_with_deadlines(cluster, delay.wait()).await?;
    }
}

/// Returns after `request-timeout` at most, so that the caller looks at the route again. Fails the
/// batch if every proxy refuses this client.
async fn await_connection(
    cluster: &Cluster,
    batch: &mut SendBatch,
    candidates: &[Target],
) -> Option<()> {
    batch.last_error = Some(candidates[0].link.last_error());
    let any_ready = Link::any_ready(candidates.iter().map(|target| &target.link));
    let any_ready = timeout(cluster.config().options().request_timeout, any_ready);
    let connected = batch.await_with_deadlines(cluster, any_ready).await?.unwrap_or(Ok(()));
    connected.inspect_err(|error| batch.fail(error)).ok()?;
    batch.drop_finished();
    Some(())
}

/// Waits out the server's backoff, and gives the link to another proxy time to connect.
async fn back_off(cluster: &Cluster, batch: &mut SendBatch, failover: Option<&Link>) -> Option<()> {
    // Without jitter, sends that failed together would meet the proxy's rotation in step again.
    let jitter = 1.0 + (random() % 256) as f64 / 1024.0;
    let backoff = cluster.client.server().backoff.after(batch.attempts.made).mul_f64(jitter);
    batch.await_with_deadlines(cluster, sleep(backoff)).await?;
    if let Some(link) = failover {
        let limit = cluster.config().options().request_timeout;
        batch.await_with_deadlines(cluster, timeout(limit, link.attempted())).await?.ok();
    }
    batch.drop_finished();
    cluster.client.metrics.totals.send_retries.add(batch.messages.len());
    cluster.client.metrics.topic(&batch.topic).retries.add(batch.messages.len());
    Some(())
}

/// The queues that a message may go to, of a route that has some.
fn candidates<'a>(
    cluster: &Cluster,
    route: &'a Route,
    group_hash: Option<i64>,
    message_type: v2::MessageType,
) -> Result<&'a [Target]> {
    let all = route.writable.as_slice();
    let of_group =
        |hash: i64| std::slice::from_ref(&all[hash.rem_euclid(all.len() as i64) as usize]);
    let candidates = group_hash.map_or(all, of_group);
    if cluster.client.server().validate_message_type {
        check_type(route.topic(), &candidates[0], message_type)?;
    }
    Ok(candidates)
}

/// The official Java client's hash, so that a group stays on its proxy across a migration.
fn fifo_hash(group: &str) -> i64 {
    const KEY: [u8; 16] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
    SipHasher24::new_with_key(&KEY).hash(group.as_bytes()) as i64
}

fn check_type(topic: &str, target: &Target, message_type: v2::MessageType) -> Result<()> {
    let accepted = &target.queue.message_types;
    match MessageType::from_wire(message_type) {
        Some(actual) if !accepted.is_empty() && !accepted.contains(&actual) => Err(Error::new(
            ErrorKind::InvalidMessage,
            format!("topic {topic} accepts {accepted:?} messages, but this one is {actual:?}"),
        )
        .hint("a message group, a delivery time, a priority, a lite topic or a transaction decides a message's type")
        .with_rocketmq_code(Code::MessagePropertyConflictWithType.into())),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_negative_hash_picks_the_queue_that_java_picks() {
        assert_eq!(super::fifo_hash("order-1").rem_euclid(6), 3);
    }
}
