//! Puts what is already waiting for one destination into one RPC. Acks are batched this way, and
//! so are sends when `batch.sends` is on.
//!
//! Each destination has a queue, and each RPC a flush task. A task is *scheduled* until it takes
//! its batch, then *holding* while its RPC is young, and *slow* after [`MAX_HOLD`]. An item leaves
//! at once unless [`EAGER_RPCS`] tasks are holding. Then it waits, with those that follow it,
//! until one of them ends or turns slow, or a batch is full. Invariant: a queue that has items
//! has a task, and at most one scheduled.

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};

use crate::runtime::lock;
use crate::session::Cluster;

/// One would make a second sender wait for the first; more only make the batches smaller.
const EAGER_RPCS: usize = 2;
/// An RPC that takes longer holds nothing back, so a slow broker delays only its own messages.
const MAX_HOLD: Duration = Duration::from_millis(5);

/// An amount of items, or a limit on one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Load {
    pub(crate) count: usize,
    pub(crate) bytes: usize,
}

impl Load {
    pub(crate) fn plus(self, other: Self) -> Self {
        Self { count: self.count + other.count, bytes: self.bytes + other.bytes }
    }

    pub(crate) fn minus(self, other: Self) -> Self {
        Self { count: self.count - other.count, bytes: self.bytes - other.bytes }
    }

    pub(crate) fn reaches(self, limit: Self) -> bool {
        self.count >= limit.count || self.bytes >= limit.bytes
    }

    fn exceeds(self, limit: Self) -> bool {
        self.count > limit.count || self.bytes > limit.bytes
    }
}

/// Makes the RPCs. An item that is dropped must report its own failure.
pub(crate) trait BatchSink: Send + Sync + 'static {
    type Destination: Ord + Send + Sync + ?Sized + 'static;
    type Item: Send + 'static;

    fn load(item: &Self::Item) -> Load;

    /// The most in one batch. An item that is larger goes alone.
    fn limit(cluster: &Cluster) -> Load;

    fn send(
        &self,
        cluster: &Arc<Cluster>,
        items: Vec<Self::Item>,
    ) -> impl Future<Output = ()> + Send;
}

pub(crate) struct Batcher<S: BatchSink> {
    pub(crate) sink: S,
    /// A destination's queue is removed when its last flush task ends.
    queues: Mutex<Queues<S::Destination, S::Item>>,
    /// Wakes the flush tasks that linger.
    linger_ended: Notify,
}

type Queues<D, T> = BTreeMap<Arc<D>, BatchQueue<T>>;

struct BatchQueue<T> {
    waiting: VecDeque<T>,
    load: Load,
    /// When a batch that is not full leaves. `None` is at once.
    due: Option<Instant>,
    tasks: usize,
    /// The tasks whose RPC is younger than [`MAX_HOLD`].
    holding: usize,
    /// A flush task is spawned but has not yet taken its batch.
    is_scheduled: bool,
}

impl<S: BatchSink> Batcher<S> {
    pub(crate) fn new(sink: S) -> Arc<Self> {
        Arc::new(Self { sink, queues: Mutex::default(), linger_ended: Notify::new() })
    }

    /// `linger` is how long the item may wait for others to fill its batch.
    pub(crate) fn push(
        self: &Arc<Self>,
        cluster: &Arc<Cluster>,
        destination: Arc<S::Destination>,
        linger: Duration,
        item: S::Item,
    ) {
        let limit = S::limit(cluster);
        let mut queues = lock(&self.queues);
        let queue = queues.entry(destination.clone()).or_insert_with(BatchQueue::new);
        let was_lingering = queue.due.is_some();
        if linger.is_zero() {
            queue.due = None;
        } else if queue.waiting.is_empty() {
            queue.due = Some(Instant::now() + linger);
        }
        queue.load = queue.load.plus(S::load(&item));
        queue.waiting.push_back(item);
        if was_lingering && (queue.due.is_none() || queue.load.reaches(limit)) {
            self.linger_ended.notify_waiters();
        }
        let needs_task = queue.schedule_flush(limit);
        drop(queues);
        if needs_task {
            self.spawn_flush(cluster, destination);
        }
    }

    /// Sends what lingers now.
    pub(crate) fn end_linger(&self) {
        lock(&self.queues).values_mut().for_each(|queue| queue.due = None);
        self.linger_ended.notify_waiters();
    }

    fn spawn_flush(self: &Arc<Self>, cluster: &Arc<Cluster>, destination: Arc<S::Destination>) {
        let (batcher, stage) = (self.clone(), Stage::Scheduled);
        let task = FlushTask { batcher, cluster: cluster.clone(), destination, stage };
        cluster.tasks.spawn_brief(task.flush());
    }
}

impl<T> BatchQueue<T> {
    fn new() -> Self {
        let (waiting, load) = Default::default();
        Self { waiting, load, due: None, tasks: 0, holding: 0, is_scheduled: false }
    }

    /// Whether the caller must spawn a flush task, which is then already counted.
    fn schedule_flush(&mut self, limit: Load) -> bool {
        let may_leave = self.holding < EAGER_RPCS || self.load.reaches(limit);
        let needs_task = may_leave && !self.is_scheduled && !self.waiting.is_empty();
        self.is_scheduled |= needs_task;
        self.tasks += usize::from(needs_task);
        needs_task
    }

    /// One batch: at least one item.
    fn take(&mut self, limit: Load, load_of: fn(&T) -> Load) -> Vec<T> {
        let (mut count, mut taken) = (0, Load::default());
        for load in self.waiting.iter().map(load_of) {
            if count > 0 && taken.plus(load).exceeds(limit) {
                break;
            }
            (count, taken) = (count + 1, taken.plus(load));
        }
        self.load = self.load.minus(taken);
        self.waiting.drain(..count).collect()
    }
}

struct FlushTask<S: BatchSink> {
    batcher: Arc<Batcher<S>>,
    cluster: Arc<Cluster>,
    destination: Arc<S::Destination>,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Scheduled,
    Holding,
    Slow,
}

impl<S: BatchSink> FlushTask<S> {
    async fn flush(mut self) {
        let (batcher, cluster) = (self.batcher.clone(), self.cluster.clone());
        let (items, holds_others) = loop {
            let linger_ended = batcher.linger_ended.notified();
            match self.take_batch() {
                Ok(taken) => break taken,
                Err(due) => drop(timeout_at(due, linger_ended).await),
            }
        };
        let mut rpc = pin!(batcher.sink.send(&cluster, items));
        // A lone RPC holds nothing back, so it needs no timer.
        if !holds_others {
            return rpc.await;
        }
        if timeout(MAX_HOLD, &mut rpc).await.is_err() {
            self.stage = Stage::Slow;
            self.with_queue(|queue, _| queue.holding -= 1);
            rpc.await;
        }
    }

    /// Gives the batch and whether it may hold others back, or else when to try again.
    fn take_batch(&mut self) -> Result<(Vec<S::Item>, bool), Instant> {
        let taken = self.with_queue(|queue, limit| {
            match queue.due.filter(|due| !queue.load.reaches(limit) && *due > Instant::now()) {
                Some(due) => Err(due),
                None => {
                    queue.is_scheduled = false;
                    queue.holding += 1;
                    Ok((queue.take(limit, S::load), queue.holding >= EAGER_RPCS))
                }
            }
        })?;
        self.stage = Stage::Holding;
        Ok(taken)
    }

    /// Changes the queue, and spawns the next flush task if the change allows one.
    fn with_queue<R>(&self, change: impl FnOnce(&mut BatchQueue<S::Item>, Load) -> R) -> R {
        let limit = S::limit(&self.cluster);
        let mut queues = lock(&self.batcher.queues);
        let queue = queues.entry(self.destination.clone()).or_insert_with(BatchQueue::new);
        let result = change(queue, limit);
        let needs_task = queue.schedule_flush(limit);
        if queue.tasks == 0 {
            queues.remove(&self.destination);
        }
        drop(queues);
        if needs_task {
            self.batcher.spawn_flush(&self.cluster, self.destination.clone());
        }
        result
    }
}

impl<S: BatchSink> Drop for FlushTask<S> {
    fn drop(&mut self) {
        // A task is dropped while scheduled only when the client ends. The waiting items then
        // fail as they are dropped, outside the lock.
        let _abandoned = self.with_queue(|queue, _| {
            queue.tasks -= 1;
            queue.holding -= usize::from(self.stage == Stage::Holding);
            (self.stage == Stage::Scheduled).then(|| {
                (queue.is_scheduled, queue.load) = (false, Load::default());
                std::mem::take(&mut queue.waiting)
            })
        });
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;
    use crate::config::ClientType;
    use crate::session::offline_cluster;

    /// Notes when each RPC starts, in milliseconds, and with which items.
    struct Recorder {
        start: Instant,
        rpc_time: Duration,
        rpcs: Mutex<Vec<(u128, Vec<u8>)>>,
    }

    impl BatchSink for Recorder {
        type Destination = str;
        type Item = u8;

        fn load(_: &u8) -> Load {
            Load { count: 1, bytes: 1 }
        }

        fn limit(_: &Cluster) -> Load {
            Load { count: 3, bytes: 100 }
        }

        async fn send(&self, _: &Arc<Cluster>, items: Vec<u8>) {
            lock(&self.rpcs).push((self.start.elapsed().as_millis(), items));
            sleep(self.rpc_time).await;
        }
    }

    /// Pushes `1..=count` at one instant, letting the tasks run after each.
    async fn pushed(count: u8, rpc_millis: u64, linger_millis: u64) -> Arc<Batcher<Recorder>> {
        let (start, rpc_time) = (Instant::now(), Duration::from_millis(rpc_millis));
        let batcher = Batcher::new(Recorder { start, rpc_time, rpcs: Mutex::default() });
        let cluster = offline_cluster(ClientType::Producer, &[]);
        for item in 1..=count {
            batcher.push(&cluster, "topic".into(), Duration::from_millis(linger_millis), item);
            tokio::task::yield_now().await;
        }
        batcher
    }

    async fn rpcs(batcher: Arc<Batcher<Recorder>>) -> Vec<(u128, Vec<u8>)> {
        sleep(Duration::from_secs(3600)).await;
        assert!(lock(&batcher.queues).is_empty());
        lock(&batcher.sink.rpcs).clone()
    }

    #[tokio::test(start_paused = true)]
    async fn two_rpcs_leave_at_once_and_the_next_items_wait_for_one_to_end() {
        assert_eq!(
            rpcs(pushed(4, 2, 0).await).await,
            [(0, vec![1]), (0, vec![2]), (2, vec![3, 4])]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_rpc_holds_items_back_for_5_ms_and_a_full_batch_not_at_all() {
        assert_eq!(rpcs(pushed(4, 60_000, 0).await).await[2..], [(5, vec![3, 4])]);
        assert_eq!(rpcs(pushed(5, 60_000, 0).await).await[2..], [(0, vec![3, 4, 5])]);
    }

    #[tokio::test(start_paused = true)]
    async fn items_linger_until_the_time_is_up_the_batch_is_full_or_a_flush() {
        assert_eq!(rpcs(pushed(2, 1, 500).await).await, [(500, vec![1, 2])]);
        assert_eq!(rpcs(pushed(3, 1, 500).await).await, [(0, vec![1, 2, 3])]);
        let batcher = pushed(2, 1, 500).await;
        batcher.end_linger();
        assert_eq!(rpcs(batcher).await, [(0, vec![1, 2])]);
    }
}
