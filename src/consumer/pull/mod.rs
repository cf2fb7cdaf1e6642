//! The consumer that reads queues by offset, and leaves no trace at the broker unless it commits.
//! `reader` fetches the queues of the `assignment`, through `brokers`.

mod assignment;
mod brokers;
mod reader;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Deref, Range};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use futures_util::future::try_join_all;
use tokio::time::Instant;

use self::assignment::Cursor;
pub use self::brokers::Progress;
use self::brokers::{check_queue, readable_queues};
use self::reader::Reader;
use crate::config::{ClientType, Config};
use crate::error::{Error, ErrorKind, Result};
use crate::message::{Position, ReceivedMessage, TopicQueue};
use crate::runtime::{self, lock};
use crate::session::{Cluster, Session};

/// As good as for ever, and little enough to add to a time.
const MAX_WAIT: Duration = Duration::from_secs(365 * 24 * 3600);

/// Reads queues from any offset, without consuming them. It reads all queues of the topics that it
/// subscribes to, or those given to [`assign`](Self::assign), and does not share them with others.
/// Clones share one client; start it, close it and change its subscriptions through its [`Session`].
#[derive(Clone)]
pub struct PullConsumer {
    session: Session,
    reader: Arc<Reader>,
}

impl PullConsumer {
    /// Makes a consumer that has not started.
    pub fn new(config: Config) -> Result<Self> {
        Self::from_session(Session::new(config)?)
    }

    /// Adds pulling to a pull consumer's bare session, which must not have started.
    pub fn from_session(session: Session) -> Result<Self> {
        let lifecycle = session.lifecycle()?;
        if lifecycle.running().is_ok() {
            return Err(Error::new(ErrorKind::InvalidState, "the session has started already"));
        }
        let reader = Reader::new(&lifecycle.client);
        lifecycle.attach(ClientType::PullConsumer, Arc::<Reader>::downgrade(&reader))?;
        Ok(Self { session, reader })
    }

    /// The queues of `topic` that can be read.
    pub async fn queues(&self, topic: &str) -> Result<Vec<TopicQueue>> {
        Ok(readable_queues(&*self.session.route(topic).await?))
    }

    /// Reads exactly these queues from now on; subscriptions then only give filters. A queue that it
    /// read before keeps its position, and a new one starts at the group's committed offset, or else
    /// at `pull.start`.
    pub async fn assign(&self, queues: &[TopicQueue]) -> Result<()> {
        let queues = queues.to_vec();
        self.run(|reader, cluster| async move {
            let (mut wanted, mut added) = (BTreeMap::new(), Vec::new());
            for queue in queues {
                let known = lock(&reader.assignment).cursor(&queue);
                match known {
                    Ok(cursor) => drop(wanted.insert(queue, cursor)),
                    Err(_) => check_queue(&cluster, &queue).await.map(|()| added.push(queue))?,
                }
            }
            wanted.extend(reader.starts(added).await?);
            reader.update(&cluster, |assignment| {
                assignment.assign(wanted);
                Reader::follow(assignment, &cluster, &cluster.config());
            });
            Ok(())
        })
        .await
    }

    /// The queues that it reads now, paused ones included.
    pub fn assignment(&self) -> Result<Vec<TopicQueue>> {
        self.session.lifecycle()?.running()?;
        Ok(lock(&self.reader.assignment).queues())
    }

    /// Up to `max` messages, each queue's in order, or none after `await-duration`. The positions
    /// move past them. Dropping the future loses nothing.
    ///
    /// A position that has expired is reported once, as [`ErrorKind::OffsetOutOfRange`], and so is a
    /// corrupt message, as [`ErrorKind::InvalidMessage`]. The next poll goes on after either.
    pub async fn poll(&self, max: u32) -> Result<Vec<ReceivedMessage>> {
        self.poll_for(max, self.config().options().await_duration).await
    }

    /// Like [`poll`](Self::poll), with its own wait. Zero gives what has been fetched already.
    pub async fn poll_for(&self, max: u32, wait: Duration) -> Result<Vec<ReceivedMessage>> {
        if max == 0 {
            let problem = "poll needs room for at least one message";
            return Err(Error::new(ErrorKind::InvalidArgument, problem));
        }
        self.wait_for_messages(wait).await?;
        let taken = lock(&self.reader.assignment).take(max as usize);
        self.reader.room.notify_waiters();
        taken
    }

    /// Waits until a poll has something to return or report. It takes nothing.
    pub(crate) async fn wait_for_messages(&self, wait: Duration) -> Result<()> {
        let (cluster, reader) = (self.session.lifecycle()?.running()?, &self.reader);
        if !reader.is_polled.swap(true, Ordering::Relaxed) {
            reader.update(&cluster, |_| ());
        }
        let deadline = Instant::now() + wait.min(MAX_WAIT);
        let mut timer = pin!(runtime::sleep_until(deadline));
        loop {
            let arrived = pin!(reader.arrived.notified());
            let rate_wait = {
                let assignment = &mut *lock(&reader.assignment);
                assignment.check_has_queues()?;
                match assignment.is_ready().then(|| assignment.rate_wait()) {
                    Some(None) => return Ok(()),
                    rate_wait => rate_wait.flatten(),
                }
            };
            reader.room.notify_waiters();
            let nothing = || lock(&reader.assignment).outage().map_or(Ok(()), Err);
            if wait.is_zero() {
                return nothing();
            }
            tokio::select! {
                biased;
                () = cluster.client.closing.cancelled() => return Err(Error::closed()),
                () = &mut timer => return nothing(),
                () = arrived => {}
                () = runtime::sleep_until(Instant::now() + rate_wait.unwrap_or_default()),
                    if rate_wait.is_some() => {}
            }
        }
    }

    /// Moves these queues, or if that fails, none. An offset must lie within its queue's bounds.
    pub async fn seek(&self, queues: &[TopicQueue], position: Position) -> Result<()> {
        self.seek_to(queues.to_vec(), position, None).await
    }

    /// Moves every queue that it reads. A queue that joins the route later starts there too.
    pub async fn seek_all(&self, position: Position) -> Result<()> {
        let start = Cursor::pending(position, self.config().options());
        self.seek_to(self.assignment()?, position, start).await
    }

    async fn seek_to(
        &self,
        queues: Vec<TopicQueue>,
        to: Position,
        others: Option<Cursor>,
    ) -> Result<()> {
        self.run(|reader, cluster| async move {
            lock(&reader.assignment).check_has_queues()?;
            queues.iter().try_for_each(|queue| lock(&reader.assignment).cursor(queue).map(drop))?;
            let offsets =
                try_join_all(queues.iter().map(|it| reader.brokers.resolve(it, to))).await?;
            reader.update(&cluster, |assignment| {
                others.into_iter().for_each(|start| assignment.seek_all(start));
                queues
                    .iter()
                    .zip(offsets)
                    .for_each(|(queue, offset)| assignment.seek(queue, offset));
            });
            Ok(())
        })
        .await
    }

    /// Polls return nothing from these queues until they are resumed.
    pub fn pause(&self, queues: &[TopicQueue]) -> Result<()> {
        self.set_paused(Some(queues), true)
    }

    /// Pauses every queue that it reads now.
    pub fn pause_all(&self) -> Result<()> {
        self.set_paused(None, true)
    }

    /// Reads these queues again, from their positions.
    pub fn resume(&self, queues: &[TopicQueue]) -> Result<()> {
        self.set_paused(Some(queues), false)
    }

    /// Resumes every queue.
    pub fn resume_all(&self) -> Result<()> {
        self.set_paused(None, false)
    }

    pub(crate) fn set_paused(&self, queues: Option<&[TopicQueue]>, is_paused: bool) -> Result<()> {
        let cluster = self.session.lifecycle()?.running()?;
        self.reader.update(&cluster, |assignment| assignment.set_paused(queues, is_paused))
    }

    /// The offset from which the next poll reads this queue.
    pub async fn position(&self, queue: &TopicQueue) -> Result<i64> {
        self.session.lifecycle()?.running()?;
        let (cursor, queue) = (lock(&self.reader.assignment).cursor(queue)?, queue.clone());
        self.run(|reader, _| async move { reader.offset_of(&queue, cursor).await }).await
    }

    /// The group's committed offset of any queue, if it has one. It needs `group`.
    pub async fn committed(&self, queue: &TopicQueue) -> Result<Option<i64>> {
        let queue = queue.clone();
        self.run(|reader, cluster| async move {
            reader.check_queue(&cluster, &queue).await?;
            reader.brokers.committed(&queue).await
        })
        .await
    }

    /// From the oldest offset that the broker keeps of any queue, to the next that it will give out.
    pub async fn bounds(&self, queue: &TopicQueue) -> Result<Range<i64>> {
        let queue = queue.clone();
        self.run(|reader, cluster| async move {
            reader.check_queue(&cluster, &queue).await?;
            reader.brokers.bounds(&queue).await
        })
        .await
    }

    /// The offset of the first message stored at or after `time` in any queue, or else its end.
    pub async fn offset_at(&self, queue: &TopicQueue, time: SystemTime) -> Result<i64> {
        self.resolve(queue.clone(), Position::Time(time)).await
    }

    pub(crate) async fn resolve(&self, queue: TopicQueue, position: Position) -> Result<i64> {
        self.run(|reader, cluster| async move {
            reader.check_queue(&cluster, &queue).await?;
            reader.brokers.resolve(&queue, position).await
        })
        .await
    }

    /// Stores the positions as the group's offsets. It needs `group`. Nothing else commits, a close
    /// included. After an error some queues may have been committed.
    pub async fn commit(&self) -> Result<()> {
        self.committing(None)?.await
    }

    /// Stores these offsets of any queues: each is the next to read, so a message's offset plus one.
    /// If one is negative or past its queue's end, none is stored.
    pub async fn commit_offsets(&self, offsets: &[(TopicQueue, i64)]) -> Result<()> {
        self.committing(Some(offsets.to_vec()))?.await
    }

    /// `None` is the positions as of this call, whenever the future is polled.
    pub(crate) fn committing(
        &self,
        given: Option<Vec<(TopicQueue, i64)>>,
    ) -> Result<impl Future<Output = Result<()>> + use<>> {
        let (cluster, reader) = (self.session.lifecycle()?.finishing()?, self.reader.clone());
        reader.brokers.group()?;
        let work = reader.commit(cluster.clone(), given);
        Ok(runtime::run(async move { cluster.tasks.until_stopped(work).await }))
    }

    /// For `rmqctl`, and no part of the stable API: how far `group` has got in `topic`.
    #[doc(hidden)]
    pub async fn progress(&self, topic: &str) -> Result<Vec<Progress>> {
        let queues = self.queues(topic).await?;
        self.run(|reader, _| async move { reader.brokers.progress(queues).await }).await
    }

    /// For `rmqctl`, and no part of the stable API: the client ids of `group`'s members.
    #[doc(hidden)]
    pub async fn members(&self) -> Result<Vec<String>> {
        self.run(|reader, _| async move {
            let brokers = &reader.brokers;
            brokers.remoting.members(&brokers.caller(), &brokers.group()?).await
        })
        .await
    }

    /// Runs `work` on the core's thread, until the client ends.
    async fn run<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Reader>, Arc<Cluster>) -> F,
    ) -> Result<T> {
        let cluster = self.session.lifecycle()?.running()?;
        let work = work(self.reader.clone(), cluster.clone());
        runtime::run(async move { cluster.tasks.until_stopped(work).await }).await
    }
}

impl fmt::Debug for PullConsumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PullConsumer").field(&self.client_id()).finish()
    }
}

impl Deref for PullConsumer {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}
