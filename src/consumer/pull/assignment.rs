//! The queues that a pull consumer reads, its position in each, and what it has fetched ahead.
//!
//! A queue's start is *pending* until its broker has been asked for the offset. From then on its
//! *position* is the offset after the last message that a poll returned. A fetcher runs ahead of
//! that, and appends to one cache that all queues share in order of arrival.
//!
//! Invariant: a queue's entries in the cache continue its position without a gap. So only a poll, a
//! seek or the broker moves a position, and whatever stops a fetcher also drops its messages. A queue
//! that leaves the route, as while its broker is down, keeps its position.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio_util::sync::{CancellationToken, DropGuard};

use crate::batching::Load;
use crate::config::restriction::covers;
use crate::config::{Filter, Options};
use crate::error::{Error, ErrorKind, Result};
use crate::message::{Position, ReceivedMessage, TopicQueue};
use crate::rate::RateLimiter;
use crate::remoting::OffsetQuery;
use crate::session::{Client, no_queue};

/// How far a broker's clock may be behind this machine's.
const CLOCK_ALLOWANCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub(super) enum Cursor {
    At(i64),
    Pending { prefers_committed: bool, query: OffsetQuery },
}

impl Cursor {
    /// For a queue that cannot be asked now. Its end would by then be past messages that were sent
    /// meanwhile, so a time stands in for that. `None` for an offset, which suits no other queue.
    pub(super) fn pending(position: Position, options: &Options) -> Option<Self> {
        let now = OffsetQuery::Time(SystemTime::now() - CLOCK_ALLOWANCE);
        let (prefers_committed, query) = match position {
            Position::Committed | Position::BeforeCommitted(_) => {
                (true, if options.pull.starts_at_end { now } else { OffsetQuery::Beginning })
            }
            Position::Beginning => (false, OffsetQuery::Beginning),
            Position::End => (false, now),
            Position::Time(time) => (false, OffsetQuery::Time(time)),
            Position::Offset(_) => return None,
        };
        Some(Self::Pending { prefers_committed, query })
    }

    pub(super) fn first(options: &Options) -> Self {
        Self::pending(Position::Committed, options).unwrap_or(Self::At(0))
    }
}

struct QueueState {
    cursor: Cursor,
    filter: Filter,
    is_paused: bool,
    /// By `paused-topics`, which the application's own resume does not lift.
    is_topic_paused: bool,
    is_in_route: bool,
    /// How the last pull failed.
    failure: Option<Error>,
    /// Dropping it stops the fetcher.
    fetcher: Option<DropGuard>,
}

impl QueueState {
    fn is_read(&self) -> bool {
        !self.is_paused && !self.is_topic_paused
    }
}

/// The work of one task: to fetch one queue from `cursor` on, until it is stopped.
pub(super) struct Fetch {
    pub(super) queue: Arc<TopicQueue>,
    pub(super) cursor: Cursor,
    pub(super) filter: Filter,
    pub(super) stop: CancellationToken,
}

/// Some messages of a queue, then perhaps an error for a poll to report.
pub(super) struct Entry {
    pub(super) messages: VecDeque<ReceivedMessage>,
    pub(super) error: Option<Error>,
    /// The position after both. It is further on if a filter left messages out.
    pub(super) next: Option<i64>,
}

pub(super) struct Assignment {
    client: Arc<Client>,
    queues: BTreeMap<Arc<TopicQueue>, QueueState>,
    /// Whether the application has named the queues. Until then they are those of `topics`.
    is_explicit: bool,
    /// The subscribed topics, each with the start for a queue that joins its route.
    topics: BTreeMap<String, Cursor>,
    cache: VecDeque<(Arc<TopicQueue>, Entry)>,
    load: Load,
    limiter: RateLimiter,
}

impl Assignment {
    pub(super) fn new(client: Arc<Client>) -> Self {
        let (queues, topics, cache, limiter) = Default::default();
        Self { client, queues, is_explicit: false, topics, cache, load: Load::default(), limiter }
    }

    // Which queues.

    /// Those in the routes.
    pub(super) fn queues(&self) -> Vec<TopicQueue> {
        let current = self.queues.iter().filter(|(_, state)| state.is_in_route);
        current.map(|(queue, _)| TopicQueue::clone(queue)).collect()
    }

    pub(super) fn cursor(&self, queue: &TopicQueue) -> Result<Cursor> {
        self.queues.get(queue).map(|state| state.cursor).ok_or_else(|| {
            Error::new(ErrorKind::InvalidArgument, format!("this consumer does not read {queue}"))
        })
    }

    /// Whether a subscription to `topic` would add queues.
    pub(super) fn lacks(&self, topic: &str) -> bool {
        !self.is_explicit && !self.topics.contains_key(topic)
    }

    /// Adds the queues that are new.
    pub(super) fn add(&mut self, queues: impl IntoIterator<Item = (TopicQueue, Cursor)>) {
        for (queue, cursor) in queues {
            self.queues.entry(Arc::new(queue)).or_insert_with(|| QueueState {
                cursor,
                filter: Filter::tag("*"),
                is_paused: false,
                is_topic_paused: false,
                is_in_route: true,
                failure: None,
                fetcher: None,
            });
        }
    }

    /// Reads exactly `wanted` from now on. Those that it read already stay as they are.
    pub(super) fn assign(&mut self, wanted: BTreeMap<TopicQueue, Cursor>) {
        self.is_explicit = true;
        self.topics.clear();
        self.queues.retain(|queue, _| wanted.contains_key(&**queue));
        self.queues.values_mut().for_each(|state| state.is_in_route = true);
        self.add(wanted);
    }

    /// Matches the queues and their filters to the subscriptions, and to the routes that are known.
    pub(super) fn follow(
        &mut self,
        options: &Options,
        route: impl Fn(&str) -> Option<Vec<TopicQueue>>,
    ) {
        let subscriptions = &options.subscriptions;
        if !self.is_explicit {
            self.topics.retain(|topic, _| subscriptions.contains_key(topic));
            self.queues.retain(|queue, _| subscriptions.contains_key(&queue.topic));
            for topic in subscriptions.keys() {
                let start = *self.topics.entry(topic.clone()).or_insert(Cursor::first(options));
                let Some(in_route) = route(topic) else { continue };
                for (queue, state) in self.queues.iter_mut().filter(|(it, _)| it.topic == *topic) {
                    state.is_in_route = in_route.binary_search(queue).is_ok();
                }
                self.add(in_route.into_iter().map(|queue| (queue, start)));
            }
        }
        let all = Filter::tag("*");
        for (queue, state) in &mut self.queues {
            let filter = subscriptions.get(&queue.topic).unwrap_or(&all);
            if state.filter != *filter {
                (state.filter, state.fetcher) = (filter.clone(), None);
            }
            state.is_topic_paused = covers(&options.paused_topics, &queue.topic);
            state.fetcher.take_if(|_| state.is_topic_paused);
        }
    }

    // Positions.

    pub(super) fn seek(&mut self, queue: &TopicQueue, offset: i64) {
        if let Some(state) = self.queues.get_mut(queue) {
            (state.cursor, state.fetcher) = (Cursor::At(offset), None);
        }
        let of_queue = self.cache.iter_mut().filter(|(it, _)| **it == *queue);
        of_queue.for_each(|(_, entry)| entry.error = None);
    }

    /// Sets the start of every queue, also of those that are not in the routes now.
    pub(super) fn seek_all(&mut self, start: Cursor) {
        self.topics.values_mut().for_each(|cursor| *cursor = start);
        self.queues.values_mut().for_each(|state| (state.cursor, state.fetcher) = (start, None));
        self.cache.iter_mut().for_each(|(_, entry)| entry.error = None);
    }

    /// Gives the position, which is `found` unless another lookup or a seek came first.
    pub(super) fn resolve(&mut self, queue: &TopicQueue, found: i64) -> i64 {
        match self.queues.get_mut(queue).map(|state| &mut state.cursor) {
            Some(Cursor::At(offset)) => *offset,
            pending => {
                pending.into_iter().for_each(|cursor| *cursor = Cursor::At(found));
                found
            }
        }
    }

    /// `None` is every queue.
    pub(super) fn set_paused(
        &mut self,
        queues: Option<&[TopicQueue]>,
        is_paused: bool,
    ) -> Result<()> {
        queues.into_iter().flatten().try_for_each(|queue| self.cursor(queue).map(drop))?;
        for (queue, state) in &mut self.queues {
            if queues.is_none_or(|queues| queues.contains(queue)) {
                state.is_paused = is_paused;
                state.fetcher.take_if(|_| is_paused);
            }
        }
        Ok(())
    }

    /// Those that have not moved too, since someone else may have changed the group's offsets.
    pub(super) fn positions(&self) -> Vec<(TopicQueue, i64)> {
        let known = self.queues.iter().filter_map(|(queue, state)| match state.cursor {
            Cursor::At(offset) if state.is_in_route => Some((TopicQueue::clone(queue), offset)),
            _ => None,
        });
        known.collect()
    }

    // Fetching.

    /// Call after each change above. Drops the entries of the fetchers that it stopped.
    pub(super) fn drop_stopped(&mut self) {
        for (queue, mut entry) in std::mem::take(&mut self.cache) {
            if self.queues.get(&queue).is_some_and(|state| state.fetcher.is_some()) {
                self.cache.push_back((queue, entry));
                continue;
            }
            entry.messages.drain(..).for_each(|message| self.count_out(&message));
            // A broker tells of an operator's reset only once, so a move cannot be fetched again.
            if entry.error.as_ref().is_some_and(|it| it.kind() == ErrorKind::OffsetOutOfRange)
                && let Some(state) = self.queues.get_mut(&queue)
            {
                state.cursor = entry.next.take().map_or(state.cursor, Cursor::At);
                self.cache.push_back((queue, entry));
            }
        }
    }

    /// The fetchers that should run and do not.
    pub(super) fn missing_fetchers(&mut self) -> Vec<Fetch> {
        let idle = self.queues.iter_mut().filter(|(_, it)| it.is_read() && it.fetcher.is_none());
        let start = |(queue, state): (&Arc<TopicQueue>, &mut QueueState)| {
            let stop = CancellationToken::new();
            (state.fetcher, state.failure) = (Some(stop.clone().drop_guard()), None);
            Fetch { queue: queue.clone(), cursor: state.cursor, filter: state.filter.clone(), stop }
        };
        idle.map(start).collect()
    }

    pub(super) fn queue_count(&self) -> usize {
        self.queues.len()
    }

    /// An entry counts even without messages, or a filter that matches nothing would pile them up.
    pub(super) fn has_room(&self, options: &Options) -> bool {
        self.load.count.max(self.cache.len()) < options.max_cache_message_count
            && self.load.bytes < options.max_cache_message_size
    }

    pub(super) fn push(&mut self, fetch: &Fetch, entry: Entry) {
        if !fetch.stop.is_cancelled() {
            self.load.count += entry.messages.len();
            self.load.bytes += entry.messages.iter().map(ReceivedMessage::held_size).sum::<usize>();
            self.cache.push_back((fetch.queue.clone(), entry));
            self.report_load();
        }
    }

    /// A permanent error goes to a poll, once at a time. Any other counts only towards an outage.
    /// Tells whether the queue is still in its route. The failures of one that has left are no fault.
    pub(super) fn note_pull(&mut self, fetch: &Fetch, failure: Option<Error>) -> bool {
        let Some(state) = self.queues.get_mut(&fetch.queue) else { return false };
        let is_in_route = state.is_in_route;
        let error = failure.clone().filter(|error| !error.is_retriable() && is_in_route);
        state.failure = failure;
        let is_queued =
            || self.cache.iter().any(|(queue, it)| *queue == fetch.queue && it.next.is_none());
        if error.is_some() && !is_queued() {
            self.push(fetch, Entry { messages: VecDeque::new(), error, next: None });
        }
        is_in_route
    }

    // Polling.

    /// Whether [`Self::take`] would give a message or an error.
    pub(super) fn is_ready(&mut self) -> bool {
        // Taking none still moves the positions past what a filter left out.
        let _ = self.take(0);
        !self.cache.is_empty()
    }

    /// `None` if `consume-rate` lets a poll take a message now.
    pub(super) fn rate_wait(&mut self) -> Option<Duration> {
        self.limiter.wait(self.client.config().options().consume_rate)
    }

    /// An error comes by itself, after the messages before it have been taken.
    pub(super) fn take(&mut self, max: usize) -> Result<Vec<ReceivedMessage>> {
        let max = max.min(self.limiter.available(self.client.config().options().consume_rate));
        let mut taken = Vec::with_capacity(max.min(self.load.count));
        let mut error = None;
        while error.is_none()
            && let Some((queue, entry)) = self.cache.front_mut()
        {
            let count = entry.messages.len().min(max - taken.len());
            taken.extend(entry.messages.drain(..count));
            self.client.metrics.topic(&queue.topic).consumed.add(count);
            let mut position = taken.last().filter(|_| count > 0).map(|it| it.queue_offset() + 1);
            let may_report = taken.is_empty() && max > 0;
            let is_done = entry.messages.is_empty() && (entry.error.is_none() || may_report);
            if is_done {
                (error, position) = (entry.error.take(), entry.next.or(position));
            }
            if let Some((state, position)) = self.queues.get_mut(queue).zip(position) {
                state.cursor = Cursor::At(position);
            }
            if !is_done {
                break;
            }
            self.cache.pop_front();
        }
        taken.iter().for_each(|message| self.count_out(message));
        self.limiter.spend(taken.len());
        error.map_or(Ok(taken), Err)
    }

    pub(super) fn check_has_queues(&self) -> Result<()> {
        if self.is_explicit || !self.topics.is_empty() {
            return Ok(());
        }
        let problem = "the consumer has nothing to read; set `topic`, subscribe, or assign queues";
        Err(Error::new(ErrorKind::InvalidState, problem))
    }

    /// Why nothing can arrive, which an empty result would hide.
    pub(super) fn outage(&self) -> Option<Error> {
        if self.queues.is_empty() {
            return self.topics.keys().next().map(|topic| no_queue(topic, "readable"));
        }
        let read = self.queues.values().filter(|state| state.is_read());
        let failures: Option<Vec<_>> = read.map(|state| state.failure.as_ref()).collect();
        failures?.first().copied().cloned()
    }

    fn count_out(&mut self, message: &ReceivedMessage) {
        self.load.count -= 1;
        self.load.bytes -= message.held_size();
        self.report_load();
    }

    fn report_load(&self) {
        self.client.metrics.totals.cached_messages.set(self.load.count);
        self.client.metrics.totals.cached_bytes.set(self.load.bytes);
    }
}
