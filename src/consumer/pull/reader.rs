//! Runs a pull consumer: keeps its [`Assignment`] under one lock, in step with the subscriptions and
//! routes, and has one task fetch each queue.

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, join_all, try_join_all};
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tokio_util::task::TaskTracker;

use super::assignment::{Assignment, Cursor, Entry, Fetch};
use super::brokers::{Brokers, check_queue, readable_queues};
use crate::config::{Config, LogLevel};
use crate::error::{Error, ErrorKind, Result};
use crate::message::{Origin, Position, ReceivedMessage, TopicQueue};
use crate::remoting::{MAX_PULLS, Pulled};
use crate::runtime::lock;
use crate::session::{Client, Cluster, DataPath, RetryDelay};
use crate::transport::{WithSize, no_reply};
use crate::wire::v2;

/// How long the broker holds a pull that finds nothing. A frozen proxy is noticed only after it.
const LONG_POLL: Duration = Duration::from_secs(5);
/// A pull that gets nowhere must not become a busy loop.
const MIN_EMPTY_PULL: Duration = Duration::from_millis(100);
/// With more queues than connections no pull waits, and idle queues together ask this often.
const IDLE_PULL_SPACING: Duration = Duration::from_millis(2);

pub(super) struct Reader {
    pub(super) brokers: Brokers,
    pub(super) assignment: Mutex<Assignment>,
    /// Notified when the cache has gained an entry; and when it may have room.
    pub(super) arrived: Notify,
    pub(super) room: Notify,
    /// Whether start-up has found the positions, so that route changes may add queues.
    is_prepared: AtomicBool,
    /// Nothing is fetched before the first poll, since a seek usually comes first.
    pub(super) is_polled: AtomicBool,
    /// One for each pull that has found room, so that their replies pass the cache's bound by little.
    turns: Semaphore,
    /// Held while a body inflates, so that the cache's bound is passed by one at most.
    inflating: tokio::sync::Mutex<()>,
    /// Numbers the commits in the order of the calls.
    commits: AtomicU64,
    /// The last commit stored of each queue, so that an earlier one cannot undo it. Each holds this.
    committed: tokio::sync::Mutex<BTreeMap<TopicQueue, u64>>,
    /// A close waits for these.
    open_commits: TaskTracker,
}

impl Reader {
    pub(super) fn new(client: &Arc<Client>) -> Arc<Self> {
        let (arrived, room, is_prepared, is_polled, inflating, commits, committed) =
            Default::default();
        let brokers = Brokers::new(client.clone());
        let assignment = Mutex::new(Assignment::new(client.clone()));
        Arc::new(Self {
            brokers,
            assignment,
            arrived,
            room,
            is_prepared,
            is_polled,
            turns: Semaphore::new(MAX_PULLS),
            inflating,
            commits,
            committed,
            open_commits: TaskTracker::new(),
        })
    }

    /// Changes the queues or their positions, and starts the fetchers that this calls for.
    pub(super) fn update<R>(
        self: &Arc<Self>,
        cluster: &Cluster,
        change: impl FnOnce(&mut Assignment) -> R,
    ) -> R {
        let assignment = &mut *lock(&self.assignment);
        let result = change(assignment);
        assignment.drop_stopped();
        self.room.notify_waiters();
        if self.is_polled.load(Ordering::Relaxed) {
            for fetch in assignment.missing_fetchers() {
                let (stop, work) = (fetch.stop.clone(), self.clone().fetch(fetch));
                cluster.tasks.spawn(stop.run_until_cancelled_owned(work).map(drop));
            }
        }
        result
    }

    pub(super) fn follow(assignment: &mut Assignment, cluster: &Cluster, config: &Config) {
        let route = |topic: &str| cluster.cached_route(topic).map(|route| readable_queues(&route));
        assignment.follow(config.options(), route);
    }

    /// Where each queue starts. They are asked now, so that `pull.start=end` misses nothing that is
    /// sent after this returns. One broker that is down does not fail it: its queues stay pending.
    pub(super) async fn starts(
        &self,
        queues: Vec<TopicQueue>,
    ) -> Result<Vec<(TopicQueue, Cursor)>> {
        let config = self.brokers.client.config();
        let (pending, limit) =
            (Cursor::first(config.options()), config.options().startup_timeout / 2);
        let ask = |queue| timeout(limit, self.brokers.resolve(queue, Position::Committed));
        let found = join_all(queues.iter().map(ask)).await;
        let found =
            Vec::from_iter(found.into_iter().map(|it| it.unwrap_or_else(|_| Err(no_reply(limit)))));
        let is_outage = found.iter().all(Result::is_err);
        let errors = || found.iter().filter_map(|it| it.as_ref().err());
        if let Some(error) =
            errors().find(|error| !error.is_retriable()).or(errors().find(|_| is_outage))
        {
            return Err(error.clone());
        }
        Ok(queues
            .into_iter()
            .zip(found.into_iter().map(|it| it.map_or(pending, Cursor::At)))
            .collect())
    }

    pub(super) async fn offset_of(&self, queue: &TopicQueue, cursor: Cursor) -> Result<i64> {
        let found = match cursor {
            Cursor::At(offset) => return Ok(offset),
            Cursor::Pending { prefers_committed: true, query } => {
                self.brokers.committed_or(queue, query).await?
            }
            Cursor::Pending { query, .. } => self.brokers.look_up(queue, query).await?,
        };
        Ok(lock(&self.assignment).resolve(queue, found))
    }

    /// One that it reads is known to exist, so an outage of its broker is reported as that.
    pub(super) async fn check_queue(
        &self,
        cluster: &Arc<Cluster>,
        queue: &TopicQueue,
    ) -> Result<()> {
        let is_read = lock(&self.assignment).cursor(queue).is_ok();
        if is_read { Ok(()) } else { check_queue(cluster, queue).await }
    }

    /// `None` is the positions as of this call, whenever the future is polled.
    pub(super) fn commit(
        self: Arc<Self>,
        cluster: Arc<Cluster>,
        given: Option<Vec<(TopicQueue, i64)>>,
    ) -> impl Future<Output = Result<()>> {
        let (needs_check, assignment) = (given.is_some(), lock(&self.assignment));
        let number = self.commits.fetch_add(1, Ordering::Relaxed);
        let mut offsets = given.unwrap_or_else(|| assignment.positions());
        drop(assignment);
        let open = self.open_commits.token();
        async move {
            let _open = open;
            let (mut last, brokers) = (self.committed.lock().await, &self.brokers);
            if needs_check {
                for (queue, _) in &offsets {
                    self.check_queue(&cluster, queue).await?;
                }
                try_join_all(offsets.iter().map(|(it, at)| brokers.check_commit(it, *at))).await?;
            }
            offsets.retain(|(queue, _)| last.get(queue).is_none_or(|last| *last < number));
            let results = join_all(offsets.iter().map(|(it, at)| brokers.commit(it, *at))).await;
            let stored = offsets.into_iter().zip(&results).filter(|(_, result)| result.is_ok());
            last.extend(stored.map(|((queue, _), _)| (queue, number)));
            results.into_iter().collect()
        }
    }

    async fn fetch(self: Arc<Self>, mut fetch: Fetch) {
        let origin = Origin::new("", &fetch.queue.topic, &fetch.queue.broker, false);
        let mut delay = RetryDelay::default();
        loop {
            let outcome = self.pull_once(&mut fetch, &origin, delay.is_fresh()).await;
            let is_in_route = lock(&self.assignment).note_pull(&fetch, outcome.clone().err());
            let Err(error) = outcome else {
                delay = RetryDelay::default();
                continue;
            };
            let level = if delay.is_fresh() { LogLevel::Warn } else { LogLevel::Debug };
            let client = &self.brokers.client;
            if is_in_route {
                client.note_failure(&client.metrics.topic(&fetch.queue.topic), &error);
            }
            client.reporter.log(level, error);
            self.arrived.notify_waiters();
            delay.wait().await;
        }
    }

    /// After a failure the pull does not wait, so that the end of an outage shows at once.
    async fn pull_once(
        &self,
        fetch: &mut Fetch,
        origin: &Arc<Origin>,
        may_wait: bool,
    ) -> Result<()> {
        let offset = self.offset_of(&fetch.queue, fetch.cursor).await?;
        fetch.cursor = Cursor::At(offset);
        let turn = self.turns.acquire().await;
        self.await_room().await;
        let (started, queue_count) = (Instant::now(), lock(&self.assignment).queue_count());
        let wait = if may_wait && queue_count <= MAX_PULLS { LONG_POLL } else { Duration::ZERO };
        let Pulled { messages, next, has_moved, .. } =
            self.brokers.pull(&fetch.queue, offset, &fetch.filter, wait).await?;
        if next == offset && messages.is_empty() {
            drop(turn);
            sleep_until(started + MIN_EMPTY_PULL.max(IDLE_PULL_SPACING * queue_count as u32)).await;
            return Ok(());
        }
        let error = has_moved.then(|| moved(&fetch.queue, offset, next));
        if let Some(error) = &error {
            self.brokers.client.reporter.warn(error);
        }
        let messages = self.decode(fetch, origin, messages).await;
        self.push(fetch, Entry { messages, error, next: Some(next) });
        fetch.cursor = Cursor::At(next);
        Ok(())
    }

    /// Gives the messages that it has not put in the cache itself. It does that around a compressed
    /// one, which waits for room, and a corrupt one, which is reported in its place.
    async fn decode(
        &self,
        fetch: &Fetch,
        origin: &Arc<Origin>,
        arrived: Vec<WithSize<v2::Message>>,
    ) -> VecDeque<ReceivedMessage> {
        let client = &self.brokers.client;
        let limit = client.config().options().max_inflated_size;
        let mut messages = VecDeque::with_capacity(arrived.len());
        client.metrics.totals.received.add(arrived.len());
        let metrics = client.metrics.topic(&fetch.queue.topic);
        for WithSize { message, bytes } in arrived {
            let mut inflating = None;
            if message.is_compressed() {
                inflating = Some(self.inflating.lock().await);
                self.await_room().await;
            }
            let message = ReceivedMessage::decode(message, bytes, origin.clone(), limit).await;
            metrics.count_message(message.body().len());
            let (error, next) = (message.corruption().cloned(), Some(message.queue_offset() + 1));
            if let Some(error) = &error {
                client.metrics.totals.corrupt.add(1);
                client.reporter.log(LogLevel::Error, error);
            }
            messages.extend(error.is_none().then_some(message));
            if inflating.is_some() || error.is_some() {
                let error = error.map(|error| error.hint("the next poll goes on after it"));
                self.push(fetch, Entry { messages: std::mem::take(&mut messages), error, next });
            }
        }
        messages
    }

    fn push(&self, fetch: &Fetch, entry: Entry) {
        lock(&self.assignment).push(fetch, entry);
        self.arrived.notify_waiters();
    }

    async fn await_room(&self) {
        loop {
            let room = pin!(self.room.notified());
            if lock(&self.assignment).has_room(self.brokers.client.config().options()) {
                return;
            }
            room.await;
        }
    }
}

fn moved(queue: &TopicQueue, offset: i64, next: i64) -> Error {
    let cause = match next > offset {
        true => format!("{} messages have expired unread", next - offset),
        false => "the broker has lost its newest messages".to_owned(),
    };
    let problem = format!(
        "the position in {queue} has moved from {offset} to {next}: {cause}, or an operator has reset \
         the group; the next poll goes on from there"
    );
    Error::new(ErrorKind::OffsetOutOfRange, problem)
}

/// Empties the cache and disconnects when the client's tasks end.
struct ClearOnDrop(Arc<Reader>);

impl Drop for ClearOnDrop {
    fn drop(&mut self) {
        let Reader { brokers, assignment, is_prepared, .. } = &*self.0;
        is_prepared.store(false, Ordering::Relaxed);
        brokers.remoting.disconnect();
        *lock(assignment) = Assignment::new(brokers.client.clone());
        brokers.client.metrics.totals.cached_messages.set(0);
        brokers.client.metrics.totals.cached_bytes.set(0);
    }
}

impl DataPath for Reader {
    fn on_start(self: Arc<Self>, cluster: &Arc<Cluster>) {
        let (reader, shared) = (ClearOnDrop(self), cluster.clone());
        cluster.tasks.spawn(async move {
            let (ClearOnDrop(reader), mut changes) = (&reader, shared.client.changes());
            while changes.changed().await.is_ok() {
                if reader.is_prepared.load(Ordering::Relaxed) {
                    reader.update(&shared, |it| Self::follow(it, &shared, &shared.config()));
                }
            }
        });
    }

    fn prepare(
        self: Arc<Self>,
        cluster: Arc<Cluster>,
        config: Config,
    ) -> BoxFuture<'static, Result<()>> {
        async move {
            if !self.is_prepared.load(Ordering::Relaxed) {
                self.brokers.remoting.connect(&self.brokers.caller()).await?;
            }
            let topics = config.options().subscriptions.keys();
            let added = Vec::from_iter(topics.filter(|topic| lock(&self.assignment).lacks(topic)));
            let routes = try_join_all(added.into_iter().map(|topic| cluster.route(topic))).await?;
            let starts =
                self.starts(routes.iter().flat_map(|it| readable_queues(it)).collect()).await?;
            self.update(&cluster, |assignment| {
                let still_lacks = |(queue, _): &(TopicQueue, _)| assignment.lacks(&queue.topic);
                assignment.add(Vec::from_iter(starts.into_iter().filter(still_lacks)));
                Self::follow(assignment, &cluster, &config);
            });
            self.is_prepared.store(true, Ordering::Relaxed);
            // For a change that was made meanwhile.
            cluster.client.notify_changed();
            Ok(())
        }
        .boxed()
    }

    /// A close commits nothing, since the application may not have finished what it polled.
    fn drain(
        self: Arc<Self>,
        _: Arc<Cluster>,
        deadline: Instant,
    ) -> BoxFuture<'static, Result<()>> {
        async move {
            self.open_commits.close();
            let _ = timeout_at(deadline, self.open_commits.wait()).await;
            Ok(())
        }
        .boxed()
    }
}
