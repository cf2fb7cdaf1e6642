//! Getting one message to the server: the choice of queue, and retries.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{FutureExt, select_ok};
use siphasher::sip::SipHasher24;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout_at};

use super::SendReceipt;
use super::buffer::{Job, Sent};
use crate::config::format_duration;
use crate::error::{Error, ErrorKind, Result};
use crate::message::{MessageType, Ticket};
use crate::runtime::lock;
use crate::session::{RetryDelay, Route, Run, Target};
use crate::transport::random;
use crate::wire::v2::{self, Code};

/// More calls at once only queue inside the broker, which then refuses them as too slow.
const MAX_CALLS: usize = 64;
/// How long a broker that failed a send is passed over, while there is another.
const AVOID_FOR: Duration = Duration::from_secs(5);

pub(super) struct Courier {
    calls: Semaphore,
    rotation: AtomicUsize,
    /// Brokers by name, with the time until which each is avoided.
    avoided: Mutex<HashMap<String, Instant>>,
}

impl Courier {
    pub(super) fn new() -> Self {
        Self {
            calls: Semaphore::new(MAX_CALLS),
            rotation: AtomicUsize::new(random() as usize),
            avoided: Mutex::default(),
        }
    }

    /// Waiting for a route or a connection uses up time, but no attempt.
    pub(super) async fn deliver(&self, run: &Arc<Run>, job: &Job) -> Result<Sent> {
        let mut obstacle = None;
        match timeout_at(job.deadline, self.try_repeatedly(run, job, &mut obstacle)).await {
            Ok(result) => result,
            Err(_) => {
                let limit = format_duration(run.client.config().options().send_timeout);
                let outage = || Some(run.links.any()).filter(|link| !link.is_ready());
                let error = obstacle
                    .or_else(|| outage().map(|link| link.last_error()))
                    .unwrap_or_else(|| Error::new(ErrorKind::Timeout, "the server is too slow"));
                Err(error
                    .with_kind(ErrorKind::Timeout)
                    .context(format_args!("no confirmation in {limit} (`send-timeout`)")))
            }
        }
    }

    async fn try_repeatedly(
        &self,
        run: &Arc<Run>,
        job: &Job,
        obstacle: &mut Option<Error>,
    ) -> Result<Sent> {
        let topic = job.message.topic.as_ref().map_or("", |topic| &topic.name);
        let system = job.message.system_properties.as_ref();
        let message_type = system.map(v2::SystemProperties::message_type).unwrap_or_default();
        let group = system.and_then(|system| system.message_group.as_deref());
        let (mut attempt, mut route_delay) = (1, RetryDelay::default());
        loop {
            let route = match run.route_for_sending(topic).await {
                Ok(route) => route,
                Err(error) if error.is_retriable() => {
                    *obstacle = Some(error);
                    route_delay.wait().await;
                    continue;
                }
                Err(refusal) => return Err(refusal),
            };
            let candidates = candidates(&route, group)?;
            if run.client.server().validate_message_type {
                check_type(topic, &candidates[0], message_type)?;
            }
            let slot = self.calls.acquire().await;
            if job.is_withdrawn() {
                return Err(Error::cancelled());
            }
            let Some(target) = self.choose(candidates) else {
                drop(slot);
                *obstacle = Some(candidates[0].link.last_error());
                wait_for_any(candidates, run.client.config().options().request_timeout).await?;
                continue;
            };
            let started = Instant::now();
            let result = send(run, target, topic, &job.message).await;
            drop(slot);
            run.client
                .metrics
                .topic(topic)
                .send_cost_time
                .of(result.is_ok())
                .record(started.elapsed());
            let error = match result {
                Ok(sent) => return Ok(sent),
                Err(error) => {
                    error.context(format_args!("sending to topic {topic}, attempt {attempt}"))
                }
            };
            if error.is_retriable() {
                self.avoid(&target.queue.broker);
            }
            // A second half message would be a second transaction under the same id.
            let is_last = attempt >= run.client.config().options().max_attempts
                || message_type == v2::MessageType::Transaction;
            if is_last || !error.is_retriable() {
                return Err(error);
            }
            *obstacle = Some(error);
            sleep(run.client.server().backoff.after(attempt)).await;
            run.client.metrics.totals.send_retries.add(1);
            attempt += 1;
        }
    }

    /// The next queue in rotation that has a connection, on a broker in good standing if possible.
    fn choose<'a>(&self, candidates: &'a [Target]) -> Option<&'a Target> {
        let (before, after) =
            candidates.split_at(self.rotation.fetch_add(1, Ordering::Relaxed) % candidates.len());
        let connected = || after.iter().chain(before).filter(|target| target.link.is_ready());
        let avoided = lock(&self.avoided);
        let is_fine = |target: &&Target| {
            avoided.get(&target.queue.broker).is_none_or(|until| *until <= Instant::now())
        };
        connected()
            .find(is_fine)
            .or_else(|| connected().min_by_key(|target| avoided.get(&target.queue.broker)))
    }

    fn avoid(&self, broker: &str) {
        let now = Instant::now();
        let mut avoided = lock(&self.avoided);
        avoided.retain(|_, until| *until > now);
        avoided.insert(broker.to_owned(), now + AVOID_FOR);
    }
}

/// The queues that a message may go to; never empty.
fn candidates<'a>(route: &'a Route, group: Option<&str>) -> Result<&'a [Target]> {
    match (route.writable.as_slice(), group) {
        ([], _) => Err(Error::new(
            ErrorKind::Unavailable,
            format!(
                "topic {} has no writable queue; check its permission and that its master broker is up",
                route.topic()
            ),
        )),
        (all, None) => Ok(all),
        (all, Some(group)) => Ok(std::slice::from_ref(&all[fifo_index(group, all.len())])),
    }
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
    let links: HashMap<_, _> =
        candidates.iter().map(|target| (target.link.key(), &target.link)).collect();
    let any_ready = select_ok(links.values().map(|link| link.ready().boxed()));
    tokio::time::timeout(limit, any_ready).await.map_or(Ok(()), |ready| ready.map(drop))
}

async fn send(run: &Run, target: &Target, topic: &str, message: &v2::Message) -> Result<Sent> {
    let mut message = message.clone();
    let system = message.system_properties.get_or_insert_default();
    system.queue_id = target.queue.id;
    let message_id = system.message_id.clone();
    let request = v2::SendMessageRequest { messages: vec![message] };
    let reply = run.call(&target.link, &run.client.config(), request).await?;
    let entry = reply.entries.into_iter().next().unwrap_or_default();
    v2::Status::check(entry.status.as_ref())?;
    Ok(Sent {
        receipt: SendReceipt {
            message_id: message_id.clone(),
            topic: topic.to_owned(),
            offset: entry.offset,
            recall_handle: Some(entry.recall_handle).filter(|handle| !handle.is_empty()),
        },
        ticket: Ticket {
            link: target.link.key().to_owned(),
            topic: topic.to_owned(),
            message_id,
            handle: entry.transaction_id,
        },
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_negative_hash_picks_the_queue_that_java_picks() {
        assert_eq!(super::fifo_index("order-1", 6), 3);
    }
}
