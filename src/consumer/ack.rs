//! Acks. Those for one proxy, topic and broker share an RPC. The proxy answers an RPC only when
//! every broker in it has, so one that hangs would fail the acks of the others.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::batching::{BatchSink, Batcher, Load};
use crate::error::{Error, Result};
use crate::message::MessageHandle;
use crate::session::Cluster;
use crate::settings::{self, resource};
use crate::transport::AckReply;
use crate::wire::v2;

const MAX_ACKS_PER_RPC: usize = 256;
/// How long an acknowledgement waits for others that are known to be on their way.
const LINGER: Duration = Duration::from_millis(2);

#[derive(Clone)]
pub(super) struct Acker(Arc<Batcher<AckSink>>);

struct AckSink;

/// Handles of one proxy, topic and broker that one caller acknowledges together; never none.
struct Bundle {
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
            groups.entry((&handle.link, &handle.topic, &handle.broker)).or_default().push(index);
        }
        let groups: Vec<_> = groups.into_values().collect();
        let (mut handles, mut submitted) = (handles, Vec::new());
        for indexes in groups.iter().flat_map(|group| group.chunks(MAX_ACKS_PER_RPC)) {
            let bundle = indexes.iter().map(|index| std::mem::take(&mut handles[*index])).collect();
            submitted.push((
                indexes,
                self.submit(cluster, bundle, Duration::ZERO, Some(under_way.token())),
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
        // No topic or link has a space in its name.
        let MessageHandle { topic, link, broker, .. } = &handles[0];
        let destination = [topic.as_str(), link, broker].join(" ");
        self.0.push(
            cluster,
            destination.into(),
            linger,
            Bundle { handles, results, _close_waits: close_waits },
        );
        receiver
    }
}

impl BatchSink for AckSink {
    type Item = Bundle;

    fn load(bundle: &Bundle) -> Load {
        Load { count: bundle.handles.len(), bytes: 0 }
    }

    fn limit(cluster: &Cluster) -> Load {
        let count = cluster.config().options().batch.max_messages.min(MAX_ACKS_PER_RPC);
        Load { count, bytes: usize::MAX }
    }

    async fn send(&self, cluster: &Arc<Cluster>, mut bundles: Vec<Bundle>) {
        let Some(first) = bundles.first().map(|bundle| &bundle.handles[0]) else { return };
        let (config, link) = (cluster.config(), cluster.links.by_key(&first.link));
        let topic = Some(resource(config.options(), &first.topic));
        let entry = |handle: &mut MessageHandle| v2::AckMessageEntry {
            message_id: std::mem::take(&mut handle.message_id),
            receipt_handle: std::mem::take(&mut handle.token),
            lite_topic: None,
        };
        let entries =
            bundles.iter_mut().flat_map(|bundle| &mut bundle.handles).map(entry).collect();
        let request =
            v2::AckMessageRequest { group: settings::group(config.options()), topic, entries };
        let reply = cluster.call(&link, &config, &request).await;
        let reply = reply.and_then(AckReply::mixed_results);
        let mut outcomes = (request.entries.iter()).map(|entry| {
            reply.as_ref().map_err(Clone::clone).and_then(|it| entry_result(it.as_deref(), entry))
        });
        for bundle in bundles {
            let results: Vec<_> = outcomes.by_ref().take(bundle.handles.len()).collect();
            cluster.client.metrics.totals.acked.add(results.iter().flatten().count());
            let _ = bundle.results.send(results);
        }
    }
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
