//! Getting one call's messages to the server: the choice of queue, and retries.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use siphasher::sip::SipHasher24;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use super::buffer::Job;
use super::parcel::Parcel;
use crate::coalesce::{Carrier, Load};
use crate::error::{Error, ErrorKind, Result};
use crate::message::MessageType;
use crate::runtime::lock;
use crate::session::{Link, RetryDelay, Route, Run, Target};
use crate::transport::{Connection, random};
use crate::wire::v2::{self, Code};

/// More calls at once only queue inside the broker, which then refuses them as too slow.
const MAX_CALLS: usize = 64;
/// A call counts once more against that bound for each so many messages.
const MESSAGES_PER_SLOT: usize = 32;
/// How long a broker that failed a send is passed over, while there is another.
const AVOID_FOR: Duration = Duration::from_secs(5);
/// More than the broker adds to a message's size: its header, topic, id and hosts.
const STORED_OVERHEAD: usize = 512;

pub(super) struct Courier {
    calls: Semaphore,
    rotation: AtomicUsize,
    /// Brokers by name, with the time until which each is avoided.
    avoided: Mutex<HashMap<String, Instant>>,
    /// Whether the last call went to a proxy that is too old for batches.
    met_old_proxy: AtomicBool,
}

/// What is left to do for a parcel.
enum Next {
    Nothing,
    SendEachAlone,
}

impl Carrier for Courier {
    type Item = Job;

    fn load(job: &Job) -> Load {
        Load { count: 1, bytes: job.size + STORED_OVERHEAD }
    }

    /// The broker holds a whole batch to its limit for one body.
    fn limit(run: &Run) -> Load {
        let batch = run.client.config().options().batch;
        let bytes = batch.max_bytes.min(run.client.server().max_body_size / 2);
        Load { count: batch.max_messages, bytes }
    }

    /// Every message has its result when this returns.
    async fn carry(&self, run: &Arc<Run>, jobs: Vec<Job>) {
        let mut parcel = Parcel::new(jobs);
        if let Some(Next::SendEachAlone) = self.deliver(run, &mut parcel).await {
            let alone = |mut parcel| async move { self.deliver(run, &mut parcel).await };
            join_all(parcel.split().map(alone)).await;
        }
    }
}

impl Courier {
    pub(super) fn new() -> Self {
        Self {
            calls: Semaphore::new(MAX_CALLS),
            rotation: AtomicUsize::new(random() as usize),
            avoided: Mutex::default(),
            met_old_proxy: AtomicBool::new(false),
        }
    }

    pub(super) fn takes_batches(&self) -> bool {
        !self.met_old_proxy.load(Ordering::Relaxed)
    }

    /// Waiting for a route or a connection uses up time, but no attempt. `None` if no message is
    /// left, since each has timed out or been withdrawn.
    async fn deliver(&self, run: &Arc<Run>, parcel: &mut Parcel) -> Option<Next> {
        let first = parcel.jobs.first()?;
        let topic = first.topic.clone();
        let system = first.message.system_properties.as_ref();
        let message_type = system.map(v2::SystemProperties::message_type).unwrap_or_default();
        let group = system.and_then(|system| system.message_group.clone());
        let mut route_delay = RetryDelay::default();
        loop {
            let route = match parcel.outlast(run, run.route_for_sending(&topic)).await? {
                Err(error) if error.is_retriable() => {
                    parcel.obstacle = Some(error);
                    parcel.outlast(run, route_delay.wait()).await?;
                    continue;
                }
                route => route.inspect_err(|refusal| parcel.fail(refusal)).ok()?,
            };
            let candidates = candidates(run, &route, group.as_deref(), message_type);
            let candidates = candidates.inspect_err(|refusal| parcel.fail(refusal)).ok()?;
            let slots = 1 + parcel.jobs.len() / MESSAGES_PER_SLOT;
            let slots = parcel.outlast(run, self.calls.acquire_many(slots as u32)).await?;
            let Some((target, connection)) = self.choose(candidates) else {
                drop(slots);
                parcel.obstacle = Some(candidates[0].link.last_error());
                let limit = run.client.config().options().request_timeout;
                let connected = parcel.outlast(run, wait_for_any(candidates, limit)).await?;
                connected.inspect_err(|refusal| parcel.fail(refusal)).ok()?;
                parcel.shed();
                continue;
            };
            if parcel.jobs.len() > 1 && !parcel.outlast(run, keeps_apart(run, &connection)).await? {
                if connection.is_spent() {
                    continue;
                }
                return Some(Next::SendEachAlone);
            }
            parcel.shed();
            let Err(error) = self.attempt(run, parcel, target, &connection, &topic).await? else {
                return Some(Next::Nothing);
            };
            drop(slots);
            // The next connection may lead to another proxy, so it is chosen and asked afresh.
            if error.is_unsent() {
                parcel.attempts_made -= 1;
                continue;
            }
            // The proxy refuses a whole call for one bad message, and then stores nothing.
            if error.kind() == ErrorKind::Rejected && parcel.jobs.len() > 1 {
                parcel.attempts_made -= 1;
                return Some(Next::SendEachAlone);
            }
            if error.is_retriable() {
                self.avoid(&target.queue.broker);
            }
            // A second half message would be a second transaction under the same id.
            let is_last = parcel.attempts_made >= run.client.config().options().max_attempts
                || message_type == v2::MessageType::Transaction;
            if is_last || !error.is_retriable() {
                parcel.fail(&error);
                return Some(Next::Nothing);
            }
            // A proxy in local mode reports its broker's refusals as its own faults.
            let may_be_refusal = error.rocketmq_code() == Some(Code::InternalServerError.into());
            parcel.obstacle = Some(error);
            let backoff = run.client.server().backoff.after(parcel.attempts_made);
            parcel.outlast(run, sleep(backoff)).await?;
            parcel.shed();
            run.client.metrics.totals.send_retries.add(parcel.jobs.len());
            if may_be_refusal && parcel.jobs.len() > 1 {
                return Some(Next::SendEachAlone);
            }
        }
    }

    async fn attempt(
        &self,
        run: &Run,
        parcel: &mut Parcel,
        target: &Target,
        connection: &Connection,
        topic: &str,
    ) -> Option<Result<()>> {
        let count = Some(parcel.jobs.len()).filter(|count| *count > 0)?;
        self.met_old_proxy.store(connection.is_known_to_mix_batches(), Ordering::Relaxed);
        parcel.attempts_made += 1;
        let attempt = parcel.attempts_made;
        let describe = |error: Error| {
            error.context(format_args!("sending to topic {topic}, attempt {attempt}"))
        };
        let (config, request) = (run.client.config(), parcel.pack(target.queue.id));
        let (metrics, started) = (&run.client.metrics, Instant::now());
        metrics.totals.send_calls.add(1);
        let call = run.call_on(&target.link, connection, &config, &request);
        let reply = parcel.outlast(run, call).await?;
        parcel.unpack(request);
        // Counted first, since whoever hears of a result may read the metrics at once.
        metrics.topic(topic).send_cost_time.of(reply.is_ok()).record_many(started.elapsed(), count);
        let outcome = reply.and_then(|it| parcel.settle(&it.entries, target.link.key(), describe));
        Some(outcome.map_err(describe))
    }

    /// The next queue in rotation that has a connection, on a broker in good standing if possible.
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

/// Asks once on each connection. In doubt the answer is no.
async fn keeps_apart(run: &Run, connection: &Connection) -> bool {
    let config = run.client.config();
    let headers = || run.client.headers(&config);
    connection.keeps_batches_apart(headers, config.options().request_timeout).await
}

/// The queues that a message may go to; never empty.
fn candidates<'a>(
    run: &Run,
    route: &'a Route,
    group: Option<&str>,
    message_type: v2::MessageType,
) -> Result<&'a [Target]> {
    let candidates = match (route.writable.as_slice(), group) {
        ([], _) => {
            let message = format!("topic {} has no writable queue", route.topic());
            return Err(Error::new(ErrorKind::Unavailable, message)
                .hint("check its permission and that its master broker is up"));
        }
        (all, None) => all,
        (all, Some(group)) => std::slice::from_ref(&all[fifo_index(group, all.len())]),
    };
    if run.client.server().validate_message_type {
        check_type(route.topic(), &candidates[0], message_type)?;
    }
    Ok(candidates)
}

/// The official Java client's choice, so that a group stays on its proxy across a migration.
fn fifo_index(group: &str, queues: usize) -> usize {
    const KEY: [u8; 16] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
    (SipHasher24::new_with_key(&KEY).hash(group.as_bytes()) as i64).rem_euclid(queues as i64)
        as usize
}

fn check_type(topic: &str, target: &Target, message_type: v2::MessageType) -> Result<()> {
    let accepted = &target.queue.message_types;
    match MessageType::from_wire(message_type) {
        Some(actual) if !accepted.is_empty() && !accepted.contains(&actual) => Err(Error::new(
            ErrorKind::InvalidMessage,
            format!("topic {topic} accepts {accepted:?} messages, but this one is {actual:?}"),
        )
        .hint("a message group, a delivery time, a priority or a transaction decides a message's type")
        .with_rocketmq_code(Code::MessagePropertyConflictWithType.into())),
        _ => Ok(()),
    }
}

/// Gives up after `limit`, so that the caller looks at the route again. Fails if all refuse us.
async fn wait_for_any(candidates: &[Target], limit: Duration) -> Result<()> {
    let any_ready = Link::any_ready(candidates.iter().map(|target| &target.link));
    tokio::time::timeout(limit, any_ready).await.unwrap_or(Ok(()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_negative_hash_picks_the_queue_that_java_picks() {
        assert_eq!(super::fifo_index("order-1", 6), 3);
    }
}
