//! The RPCs that end or extend a delivery: ack, nack, renewal, release and dead letter.
//!
//! Acks for one proxy, topic and broker share an RPC. The proxy answers an RPC only when every
//! broker in it has, so one that hangs would fail the acks of the others.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::lite_reminder;
use crate::batching::{BatchSink, Batcher, Load};
use crate::error::{Error, ErrorKind, Result};
use crate::message::{MessageHandle, Origin};
use crate::session::Cluster;
use crate::settings::{self, resource, wire_duration};
use crate::transport::AckReply;
use crate::wire::v2;

const MAX_ACKS_PER_RPC: usize = 256;
/// How long an acknowledgement waits for others that are known to be on their way.
const LINGER: Duration = Duration::from_millis(2);

#[derive(Clone)]
pub(super) struct Acker(Arc<Batcher<AckSink>>);

struct AckSink;

/// Handles of one proxy, topic and broker that one caller acknowledges together; never none.
struct AckGroup {
    handles: Vec<MessageHandle>,
    results: oneshot::Sender<Vec<Result<()>>>,
    _close_waits: Option<TaskTrackerToken>,
}

impl Acker {
    pub(super) fn new() -> Self {
        Self(Batcher::new(AckSink))
    }

    pub(super) fn ack_one(
        &self,
        cluster: &Arc<Cluster>,
        handle: MessageHandle,
        may_wait: bool,
    ) -> impl Future<Output = Result<()>> + use<> {
        let linger = if may_wait { LINGER } else { Duration::ZERO };
        self.submit(cluster, vec![handle], linger, None).map(|results| {
            results.ok().and_then(|mut all| all.pop()).unwrap_or_else(|| Err(Error::closed()))
        })
    }

    /// One result for each handle, in order. `under_way` counts the RPCs, even if this is dropped.
    pub(super) async fn ack(
        &self,
        cluster: &Arc<Cluster>,
        handles: Vec<MessageHandle>,
        under_way: &TaskTracker,
    ) -> Vec<Result<()>> {
        let mut groups: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, handle) in handles.iter().enumerate() {
            groups.entry(&handle.origin).or_default().push(index);
        }
        let groups: Vec<_> = groups.into_values().collect();
        let (mut handles, mut submitted) =
            (Vec::from_iter(handles.into_iter().map(Some)), Vec::new());
        for indexes in groups.iter().flat_map(|indexes| indexes.chunks(MAX_ACKS_PER_RPC)) {
            let group = indexes.iter().filter_map(|index| handles[*index].take()).collect();
            submitted.push((
                indexes,
                self.submit(cluster, group, Duration::ZERO, Some(under_way.token())),
            ));
        }
        let mut all = vec![Ok(()); handles.len()];
        for (indexes, results) in submitted {
            let results =
                results.await.unwrap_or_else(|_| vec![Err(Error::closed()); indexes.len()]);
            indexes.iter().zip(results).for_each(|(index, result)| all[*index] = result);
        }
        all
    }

    fn submit(
        &self,
        cluster: &Arc<Cluster>,
        handles: Vec<MessageHandle>,
        linger: Duration,
        close_waits: Option<TaskTrackerToken>,
    ) -> oneshot::Receiver<Vec<Result<()>>> {
        let (results, receiver) = oneshot::channel();
        self.0.push(
            cluster,
            handles[0].origin.clone(),
            linger,
            AckGroup { handles, results, _close_waits: close_waits },
        );
        receiver
    }
}

impl BatchSink for AckSink {
    type Destination = Origin;
    type Item = AckGroup;

    fn load(group: &AckGroup) -> Load {
        Load { count: group.handles.len(), bytes: 0 }
    }

    fn limit(cluster: &Cluster) -> Load {
        let count = cluster.config().options().batch.max_messages.min(MAX_ACKS_PER_RPC);
        Load { count, bytes: usize::MAX }
    }

    async fn send(&self, cluster: &Arc<Cluster>, mut groups: Vec<AckGroup>) {
        let Some(first) = groups.first().map(|group| &group.handles[0].origin) else { return };
        let (config, link) = (cluster.config(), cluster.links.by_key(&first.link));
        let topic = Some(resource(config.options(), &first.topic));
        let metrics = cluster.client.metrics.topic(&first.topic);
        let handles = groups.iter().flat_map(|group| &group.handles);
        let reminders =
            Vec::from_iter(handles.filter_map(|it| lite_reminder::schedule(cluster, it)));
        let entry = |handle: &mut MessageHandle| v2::AckMessageEntry {
            message_id: std::mem::take(&mut handle.message_id),
            receipt_handle: std::mem::take(&mut handle.token),
            lite_topic: lite_topic(handle),
        };
        let entries = groups.iter_mut().flat_map(|group| &mut group.handles).map(entry).collect();
        let request = v2::AckMessageRequest { group: settings::group(&config), topic, entries };
        let reply = cluster.call(&link, &config, &request).await;
        remind_later(cluster, reminders);
        let reply = reply.and_then(AckReply::mixed_results);
        let mut outcomes = (request.entries.iter()).map(|entry| {
            reply.as_ref().map_err(Clone::clone).and_then(|it| entry_result(it.as_deref(), entry))
        });
        for group in groups {
            let results: Vec<_> = outcomes.by_ref().take(group.handles.len()).collect();
            let acked = results.iter().flatten().count();
            cluster.client.metrics.totals.acked.add(acked);
            metrics.consumed.add(acked);
            let _ = group.results.send(results);
        }
    }
}

/// Call it when the ack's RPC has ended, since an ack that comes after its reminder undoes it.
fn remind_later(cluster: &Arc<Cluster>, reminders: impl IntoIterator<Item = MessageHandle>) {
    for reminder in reminders {
        let shared = cluster.clone();
        cluster.tasks.spawn(async move {
            if lite_reminder::falls_due(&shared, &reminder).await {
                release(&shared, &reminder).await;
            }
        });
    }
}

/// Without it, the broker reports success and delivers the message again.
fn lite_topic(handle: &MessageHandle) -> Option<String> {
    (!handle.lite_topic.is_empty()).then(|| handle.lite_topic.clone())
}

/// Entries need not be in order, and a proxy that acknowledges in batches rewrites their handles.
fn entry_result(
    entries: Option<&[v2::AckMessageResultEntry]>,
    asked: &v2::AckMessageEntry,
) -> Result<()> {
    let Some(entries) = entries else { return Ok(()) };
    let entry = (entries.iter().find(|entry| entry.receipt_handle == asked.receipt_handle))
        .or_else(|| entries.iter().find(|entry| entry.message_id == asked.message_id));
    v2::Status::check(entry.and_then(|entry| entry.status.as_ref()))
}

/// Whether the server has refused the message's handle, rather than the client as it reconnects.
pub(super) fn is_handle_refused(error: &Error) -> bool {
    error.kind() == ErrorKind::Rejected && !error.is_unsent()
}

/// Makes the message invisible for `duration` from now, and returns its new receipt handle. This
/// is both the renewal and the nack.
pub(super) async fn change_invisible(
    cluster: &Cluster,
    handle: &MessageHandle,
    duration: Duration,
) -> Result<String> {
    send_change(cluster, handle, duration, None).await
}

/// Lets another consumer have a message that the application has not seen. It asks that this not
/// count as an attempt, which FIFO consumer groups and servers before 5.5 ignore. If it fails, the
/// message reappears when its invisible time is up.
pub(super) async fn release(cluster: &Cluster, handle: &MessageHandle) {
    // That request would unlock a whole lite topic, though an earlier message may be in hand.
    let suspend = handle.lite_topic.is_empty().then_some(true);
    let _ = send_change(cluster, handle, Duration::ZERO, suspend).await;
}

/// A nack that asks not to count as an attempt. For a lite message it covers its whole lite topic.
pub(super) async fn suspend(
    cluster: &Cluster,
    handle: &MessageHandle,
    delay: Duration,
) -> Result<()> {
    send_change(cluster, handle, delay, Some(true)).await.map(drop)
}

async fn send_change(
    cluster: &Cluster,
    handle: &MessageHandle,
    duration: Duration,
    suspend: Option<bool>,
) -> Result<String> {
    let config = cluster.config();
    let request = v2::ChangeInvisibleDurationRequest {
        group: settings::group(&config),
        topic: Some(resource(config.options(), &handle.origin.topic)),
        receipt_handle: handle.token.clone(),
        invisible_duration: Some(wire_duration(duration)),
        message_id: handle.message_id.clone(),
        lite_topic: lite_topic(handle),
        suspend,
    };
    Ok(cluster
        .call(&cluster.links.by_key(&handle.origin.link), &config, &request)
        .await?
        .receipt_handle)
}

/// A broker (5.5.1) indexes the dead letter into its lite topic again, and sees the repeat only at
/// other offsets than 0. The copy then takes the next message's place, and can never be acked.
pub(super) const NO_FIRST_DEAD_LETTER: &str = "the first message of a lite topic cannot be a dead \
    letter: the broker would lose the next one sent, and block the lite topic for every group";

/// The proxy also acknowledges the message.
pub(super) async fn dead_letter(cluster: &Arc<Cluster>, handle: &MessageHandle) -> Result<()> {
    if handle.starts_lite_topic {
        return Err(Error::new(ErrorKind::Unsupported, NO_FIRST_DEAD_LETTER).hint("ack it instead"));
    }
    let reminder = lite_reminder::schedule(cluster, handle);
    let config = cluster.config();
    let attempts = cluster.client.server().max_attempts.try_into().unwrap_or(i32::MAX);
    let request = v2::ForwardMessageToDeadLetterQueueRequest {
        group: settings::group(&config),
        topic: Some(resource(config.options(), &handle.origin.topic)),
        receipt_handle: handle.token.clone(),
        message_id: handle.message_id.clone(),
        delivery_attempt: attempts,
        max_delivery_attempts: attempts,
        lite_topic: lite_topic(handle),
    };
    let reply = cluster.call(&cluster.links.by_key(&handle.origin.link), &config, &request).await;
    remind_later(cluster, reminder);
    reply?;
    cluster.client.metrics.totals.dead_lettered.add(1);
    cluster.client.metrics.topic(&handle.origin.topic).dead_letters.add(1);
    Ok(())
}
