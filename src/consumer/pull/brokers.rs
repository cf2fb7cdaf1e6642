//! A pull consumer's requests: each signed with the credentials in force, and checked where the
//! broker would accept nonsense.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{try_join, try_join_all};

use crate::config::{Filter, names::check_topic};
use crate::error::{Error, ErrorKind, Result};
use crate::message::{Position, TopicQueue};
use crate::remoting::{Caller, OffsetQuery, Pulled, Remoting};
use crate::session::{Client, Cluster, Route};

pub(super) struct Brokers {
    pub(super) client: Arc<Client>,
    pub(super) remoting: Remoting,
}

/// How far a group has got in a queue.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Progress {
    pub queue: TopicQueue,
    pub end: i64,
    pub committed: Option<i64>,
    /// The messages between those, but for any that have expired.
    pub ready: i64,
}

impl Brokers {
    pub(super) fn new(client: Arc<Client>) -> Self {
        Self { remoting: Remoting::new(client.config().options()), client }
    }

    pub(super) fn caller(&self) -> Caller {
        let config = self.client.config();
        let request_timeout = config.options().request_timeout;
        Caller { credentials: self.client.credentials(&config), request_timeout }
    }

    fn failed(&self, doing: &str, queue: &TopicQueue, error: Error) -> Error {
        self.client.refresh_credentials_after(&error);
        error.context(format_args!("{doing} {queue}"))
    }

    pub(super) fn group(&self) -> Result<String> {
        let problem = "committed offsets belong to a consumer group; set `group`";
        let group = self.client.config().options().group.clone();
        group.ok_or_else(|| Error::new(ErrorKind::InvalidState, problem))
    }

    pub(super) async fn pull(
        &self,
        queue: &TopicQueue,
        offset: i64,
        filter: &Filter,
        wait: Duration,
    ) -> Result<Pulled> {
        let pulled = self.remoting.pull(&self.caller(), queue, offset, filter, wait).await;
        pulled.map_err(|error| self.failed("pulling from", queue, error))
    }

    pub(super) async fn look_up(&self, queue: &TopicQueue, query: OffsetQuery) -> Result<i64> {
        let offset = self.remoting.query_offset(&self.caller(), queue, query).await;
        offset.map_err(|error| self.failed("looking up an offset of", queue, error))
    }

    pub(super) async fn bounds(&self, queue: &TopicQueue) -> Result<Range<i64>> {
        let bound = |query| self.look_up(queue, query);
        let (beginning, end) =
            try_join(bound(OffsetQuery::Beginning), bound(OffsetQuery::End)).await?;
        Ok(beginning..end)
    }

    pub(super) async fn committed(&self, queue: &TopicQueue) -> Result<Option<i64>> {
        let offset = self.remoting.get_offset(&self.caller(), &self.group()?, queue).await;
        offset.map_err(|error| self.failed("reading the committed offset of", queue, error))
    }

    pub(super) async fn commit(&self, queue: &TopicQueue, offset: i64) -> Result<()> {
        let done = self.remoting.update_offset(&self.caller(), &self.group()?, queue, offset).await;
        done.map_err(|error| self.failed("committing", queue, error))
    }

    /// After a commit past the end, the group would skip the messages up to there. One that has
    /// expired does no harm.
    pub(super) async fn check_commit(&self, queue: &TopicQueue, offset: i64) -> Result<i64> {
        within(0..self.look_up(queue, OffsetQuery::End).await?, queue, offset)
    }

    /// The group's committed offset, if there is a group and it has one.
    pub(super) async fn committed_or(&self, queue: &TopicQueue, other: OffsetQuery) -> Result<i64> {
        let committed = if self.group().is_ok() { self.committed(queue).await? } else { None };
        match committed {
            Some(offset) => Ok(offset),
            None => self.look_up(queue, other).await,
        }
    }

    pub(super) async fn resolve(&self, queue: &TopicQueue, position: Position) -> Result<i64> {
        let starts_at_end = self.client.config().options().pull.starts_at_end;
        let start = if starts_at_end { OffsetQuery::End } else { OffsetQuery::Beginning };
        match position {
            Position::Committed => self.committed_or(queue, start).await,
            Position::BeforeCommitted(count) => {
                let beginning = self.look_up(queue, OffsetQuery::Beginning);
                let (from, beginning) =
                    try_join(self.committed_or(queue, start), beginning).await?;
                Ok(from.saturating_sub_unsigned(count).max(beginning.min(from)))
            }
            Position::Beginning => self.look_up(queue, OffsetQuery::Beginning).await,
            Position::End => self.look_up(queue, OffsetQuery::End).await,
            Position::Time(time) => self.look_up(queue, OffsetQuery::Time(time)).await,
            Position::Offset(offset) => within(self.bounds(queue).await?, queue, offset),
        }
    }

    /// For `queues`, and for the retry queues through which the group gets their messages again.
    pub(super) async fn progress(&self, mut queues: Vec<TopicQueue>) -> Result<Vec<Progress>> {
        let (group, own) = (self.group()?, queues.len());
        // A broker spells the name one way or the other, by its `enableRetryTopicV2`.
        let retry_queues = queues.iter().filter(|queue| queue.id == 0).flat_map(|queue| {
            let name = |joint| format!("%RETRY%{group}{joint}{}", queue.topic);
            ['_', '+'].map(|joint| TopicQueue::new(name(joint), &queue.broker, 0))
        });
        queues.extend(Vec::from_iter(retry_queues));
        let read = async |(index, queue): (usize, TopicQueue)| {
            // In this order, or a busy group could be seen past the end.
            let committed = self.committed(&queue).await?;
            let end = self.look_up(&queue, OffsetQuery::End).await?;
            // That can take a pull, which for a retry queue would have to name the live group.
            let beginning = match index < own {
                true => self.look_up(&queue, OffsetQuery::Beginning).await?,
                false if end == 0 => return Ok(None),
                false => 0,
            };
            let ready = (end - committed.unwrap_or(0).max(beginning)).max(0);
            Ok::<_, Error>(Some(Progress { queue, end, committed, ready }))
        };
        let rows = try_join_all(queues.into_iter().enumerate().map(read)).await?;
        Ok(rows.into_iter().flatten().collect())
    }
}

/// The end itself is allowed: it is where the next message will be.
fn within(Range { start, end }: Range<i64>, queue: &TopicQueue, offset: i64) -> Result<i64> {
    if (start..=end).contains(&offset) {
        return Ok(offset);
    }
    let problem =
        format!("offset {offset} is outside {queue}, which takes one from {start} to {end}");
    Err(Error::new(ErrorKind::OffsetOutOfRange, problem))
}

/// The queues of the masters that may be read.
pub(super) fn readable_queues(route: &Route) -> Vec<TopicQueue> {
    let readable = route.queues().iter().filter(|queue| queue.broker_id == 0 && queue.readable);
    let mut queues =
        Vec::from_iter(readable.map(|it| TopicQueue::new(route.topic(), &it.broker, it.id)));
    queues.sort();
    queues
}

/// A broker gives offset 0 for a queue that does not exist, so the route has to tell.
pub(super) async fn check_queue(cluster: &Arc<Cluster>, queue: &TopicQueue) -> Result<()> {
    let is_in = |route: Arc<Route>| {
        route
            .queues()
            .iter()
            .any(|it| it.readable && (&it.broker, it.id) == (&queue.broker, queue.id))
    };
    check_topic(&queue.topic)?;
    // The kept route may be older than the queue.
    if cluster.cached_route(&queue.topic).is_some_and(is_in)
        || is_in(cluster.fetch_route(&cluster.config(), &queue.topic).await?)
    {
        return Ok(());
    }
    let problem = format!("{queue} does not exist, may not be read, or its broker is down");
    Err(Error::new(ErrorKind::InvalidArgument, problem))
}
