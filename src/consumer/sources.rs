//! Decides which source to poll next, and for how many messages. A source is a topic on a broker.
//!
//! A source has one poll at a time. Between polls it is *new*, *busy* (its last poll found a
//! backlog) or *quiet*. Busy sources take turns, and each of their polls reserves credit, so all
//! together they ask for no more than the consumer can use. A quiet source is *watched* by a poll
//! for one message, which takes no credit, unless it is the only source of a waiting receive. New
//! ones are tried a few at a time, so a consumer that starts on a backlog does not pop from every
//! source at once.
//!
//! The protocol has only long polls, and a cancelled one goes on at the broker, which still pops
//! messages for it. So a poll that is not answered at once is left open, as *parked*, and gives its
//! credit back. What it brings later is a surplus.
//!
//! Invariant: a source has one [`Poller`], and so at most one poll, and a poll reserves only credit
//! that no other has.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::config::Filter;
use crate::config::restriction::covers;
use crate::error::{Error, ErrorKind};
use crate::message::Origin;
use crate::runtime::lock;
use crate::session::{Cluster, RetryDelay, Target};
use crate::transport::random;

/// A poll that has had no answer for this long is parked.
pub(super) const PARK_AFTER: Duration = Duration::from_millis(100);
/// Beyond this many open polls, quiet sources take turns.
const MAX_POLLS: usize = 4096;
/// Watches that are not yet parked. It bounds the surplus when many sources have messages at once.
const MAX_UNPARKED_WATCHES: usize = 128;
/// A busy source asks for this many times what it last got, so a trickle reserves little credit.
const BATCH_GROWTH: usize = 4;
/// How fast the estimate of the round trip rises with each slower poll, and how far.
const ROUND_TRIP_STEP: Duration = Duration::from_millis(25);
const MAX_ROUND_TRIP: Duration = Duration::from_secs(1);
/// For each source, so that a broker that hangs delays only its own.
const MAX_LEASE_RPCS: usize = 32;

pub(super) struct Source {
    pub(super) topic: String,
    pub(super) filter: Filter,
    pub(super) target: Target,
    pub(super) origin: Arc<Origin>,
    /// Bounds the renewals and releases of its messages.
    pub(super) lease_rpcs: Semaphore,
    is_polling: AtomicBool,
    /// The subscriptions or routes no longer have it. An open poll still runs out.
    is_removed: AtomicBool,
    /// By `paused-topics`. An open poll still runs out, since a cancelled one costs an attempt.
    is_paused: AtomicBool,
    /// How its last poll failed, until the next one starts.
    failure: Mutex<Option<Error>>,
}

impl Source {
    pub(super) fn is_polling(&self) -> bool {
        self.is_polling.load(Ordering::Relaxed)
    }

    pub(super) fn is_removed(&self) -> bool {
        self.is_removed.load(Ordering::Relaxed)
    }

    fn is_paused(&self) -> bool {
        self.is_paused.load(Ordering::Relaxed)
    }

    fn current_failure(&self) -> Option<Error> {
        match self.target.link.is_ready() {
            false => Some(self.target.link.last_error()),
            // An error of a connection that has come back no longer explains an empty receive.
            true => lock(&self.failure).clone().filter(|error| error.kind() == ErrorKind::Server),
        }
    }
}

/// What the consumer can use now.
#[derive(Clone, Copy)]
pub(super) struct Demand {
    /// Messages, before what polls have reserved. No poll of any kind starts at zero.
    pub(super) credit: usize,
    /// Messages fetched and not yet handed out. While there are some, a poll waits for fuller
    /// credit.
    pub(super) ready: usize,
    /// The messages that its cache can take, which parked polls count against too.
    pub(super) cache_room: usize,
    pub(super) max_batch_size: usize,
    /// Whether a simple consumer's receive waits. Then a new source, or the only one, gets credit.
    pub(super) is_awaited: bool,
    pub(super) wait: Duration,
    pub(super) invisible: Duration,
}

/// The right to poll a source. It is in one of the queues of [`Sources`], or in a [`Poll`].
pub(super) struct Poller {
    pub(super) source: Arc<Source>,
    pub(super) delay: RetryDelay,
    /// What it asks for if it is busy, and zero if it is quiet.
    batch_size: usize,
    /// The most that fits in one reply, judging by its last messages.
    pub(super) batch_limit: usize,
}

pub(super) struct Poll {
    pub(super) poller: Poller,
    pub(super) batch_size: usize,
    /// Zero for a watch.
    credit: usize,
    pub(super) invisible: Duration,
    pub(super) started: Instant,
    /// This consumer's own FIFO batch may be what keeps the poll waiting.
    pub(super) may_await_own_lock: bool,
    is_first: bool,
    is_parked: bool,
}

#[derive(Default)]
pub(super) struct Sources {
    /// By topic and broker.
    all: BTreeMap<(String, String), Arc<Source>>,
    new: VecDeque<Poller>,
    busy: VecDeque<Poller>,
    quiet: VecDeque<Poller>,
    paused: VecDeque<Poller>,
    open: OpenPolls,
    /// About the round trip: the quickest recent poll that brought messages.
    round_trip: Duration,
    /// A permanent error that no receive has reported yet, and the invisible time that met it.
    refusal: Option<(Arc<Source>, Duration, Error)>,
}

#[derive(Default)]
struct OpenPolls {
    all: usize,
    parked: usize,
    /// The credit that they were all given, and the part that those not yet parked still reserve.
    asked: usize,
    reserved: usize,
    unparked_watches: usize,
    unparked_firsts: usize,
}

impl Sources {
    /// Matches the sources to the subscriptions and routes. The stock proxy's assignments say the
    /// same as its routes, since it does no balancing, so they are not asked for.
    pub(super) fn follow(&mut self, cluster: &Cluster) {
        let (mut old, mut added) = (std::mem::take(&mut self.all), Vec::new());
        let config = cluster.config();
        for (topic, filter) in &config.options().subscriptions {
            for target in cluster.cached_route(topic).iter().flat_map(|route| &route.readable) {
                let key = (topic.clone(), target.queue.broker.clone());
                let is_same = |old: &Arc<Source>| {
                    old.filter == *filter && Arc::ptr_eq(&old.target.link, &target.link)
                };
                let kept = old.get(&key).is_some_and(is_same).then(|| old.remove(&key)).flatten();
                let source = kept.unwrap_or_else(|| {
                    let source =
                        new_source(topic, filter, target, config.options().lite_topics.is_some());
                    added.push(source.clone());
                    source
                });
                let is_paused = covers(&config.options().paused_topics, topic);
                source.is_paused.store(is_paused, Ordering::Relaxed);
                self.all.insert(key, source);
            }
        }
        old.values().for_each(|source| source.is_removed.store(true, Ordering::Relaxed));
        // Consumers that live for one receive must not all begin with the same source.
        let first = random() as usize % added.len().max(1);
        added.rotate_left(first);
        self.new.extend(added.into_iter().map(|source| Poller {
            source,
            delay: RetryDelay::default(),
            batch_size: 0,
            batch_limit: usize::MAX,
        }));
        self.new.append(&mut self.paused);
        for queue in [&mut self.new, &mut self.busy, &mut self.quiet] {
            for poller in std::mem::take(queue).into_iter().filter(|it| !it.source.is_removed()) {
                if poller.source.is_paused() { &mut self.paused } else { &mut *queue }
                    .push_back(poller);
            }
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Whether quiet sources must take turns.
    pub(super) fn exceeds(&self, max_streams: usize) -> bool {
        self.all.len() > max_polls(max_streams)
    }

    pub(super) fn has_idle(&self) -> bool {
        self.new.len() + self.busy.len() + self.quiet.len() > 0
    }

    /// `max_streams` is how many RPCs the proxy allows on a connection.
    pub(super) fn next_poll(&mut self, demand: &Demand, max_streams: usize) -> Option<Poll> {
        let open = &self.open;
        // Parked polls may yet fill the cache, but most never do, so they cannot claim all of it.
        let cache_room =
            demand.cache_room.saturating_sub(open.asked).max(demand.cache_room.div_ceil(4));
        let available = demand.credit.saturating_sub(open.reserved).min(cache_room);
        if open.all >= (max_streams - max_streams / 16).max(1) {
            return None;
        }
        let may_watch =
            open.all < max_polls(max_streams) && open.unparked_watches < MAX_UNPARKED_WATCHES;
        let takes_all = demand.is_awaited && self.all.len() == 1;
        let wanted = |poller: &Poller, takes_all: bool| {
            let limit = poller.batch_limit.min(demand.max_batch_size);
            if takes_all { limit } else { limit.min(poller.batch_size) }
        };
        let is_worth_polling =
            |poller: &Poller| available > demand.ready.min(wanted(poller, takes_all) - 1);
        let is_first = may_watch && open.unparked_firsts <= open.parked && !self.new.is_empty();
        let poller = if is_first {
            self.new.pop_front()
        } else if self.busy.front().is_some_and(is_worth_polling) {
            self.busy.pop_front()
        } else {
            may_watch.then(|| self.quiet.pop_front()).flatten()
        }?;
        let credit = available.min(wanted(&poller, takes_all || (is_first && demand.is_awaited)));
        Some(self.start(poller, credit, is_first, demand.invisible))
    }

    fn start(
        &mut self,
        mut poller: Poller,
        credit: usize,
        is_first: bool,
        invisible: Duration,
    ) -> Poll {
        poller.batch_size = 0;
        poller.source.is_polling.store(true, Ordering::Relaxed);
        *lock(&poller.source.failure) = None;
        self.open.all += 1;
        self.open.asked += credit;
        self.open.reserved += credit;
        self.open.unparked_watches += usize::from(credit == 0);
        self.open.unparked_firsts += usize::from(is_first);
        let (batch_size, started) = (credit.max(1), Instant::now());
        let (may_await_own_lock, is_parked) = (false, false);
        Poll {
            poller,
            batch_size,
            credit,
            invisible,
            started,
            may_await_own_lock,
            is_first,
            is_parked,
        }
    }

    pub(super) fn park(&mut self, poll: &mut Poll) {
        if !std::mem::replace(&mut poll.is_parked, true) {
            self.open.parked += 1;
            self.open.reserved -= poll.credit;
            self.open.unparked_watches -= usize::from(poll.credit == 0);
            self.open.unparked_firsts -= usize::from(poll.is_first);
        }
    }

    /// The source is not polled again until the poller is [put back](Self::put_back). `outcome`
    /// has the number of messages.
    pub(super) fn end(&mut self, mut poll: Poll, outcome: Result<usize, Error>) -> Poller {
        self.park(&mut poll);
        self.open.parked -= 1;
        self.open.all -= 1;
        self.open.asked -= poll.credit;
        let source = &poll.poller.source;
        source.is_polling.store(false, Ordering::Relaxed);
        self.refusal.take_if(|(refused, ..)| Arc::ptr_eq(refused, source));
        match outcome {
            Ok(0) => {}
            Ok(received) => {
                // One message after a wait for a sender is no sign of a backlog.
                let took = poll.started.elapsed();
                if received > 1
                    || poll.may_await_own_lock
                    || took < PARK_AFTER.max(2 * self.round_trip)
                {
                    poll.poller.batch_size = received * BATCH_GROWTH;
                }
                self.round_trip = took.min(self.round_trip + ROUND_TRIP_STEP).min(MAX_ROUND_TRIP);
            }
            Err(error) if error.is_retriable() => *lock(&source.failure) = Some(error),
            Err(error) => self.refusal = Some((source.clone(), poll.invisible, error)),
        }
        poll.poller
    }

    pub(super) fn put_back(&mut self, poller: Poller) {
        let queue = match poller.batch_size {
            _ if poller.source.is_removed() => return,
            _ if poller.source.is_paused() => &mut self.paused,
            0 => &mut self.quiet,
            _ => &mut self.busy,
        };
        queue.push_back(poller);
    }

    /// Takes the stored permanent error only if its poll used this invisible duration, since the
    /// duration may have caused it.
    pub(super) fn take_refusal(&mut self, invisible: Duration) -> Option<Error> {
        let (source, _, error) = self.refusal.take_if(|(_, asked, _)| *asked == invisible)?;
        (!source.is_removed()).then_some(error)
    }

    /// One source's failure, if all of them are failing.
    pub(super) fn outage(&self) -> Option<Error> {
        let polled = self.all.values().filter(|source| !source.is_paused());
        let failures: Option<Vec<_>> = polled.map(|source| source.current_failure()).collect();
        failures?.into_iter().next()
    }
}

/// Leaves an eighth of a connection's streams to busy sources, and half of that to acks and
/// heartbeats.
fn max_polls(max_streams: usize) -> usize {
    (max_streams - max_streams.div_ceil(8)).clamp(1, MAX_POLLS)
}

pub(super) fn new_source(
    topic: &str,
    filter: &Filter,
    target: &Target,
    is_lite: bool,
) -> Arc<Source> {
    let origin = Origin::new(target.link.key(), topic, &target.queue.broker, is_lite);
    Arc::new(Source {
        topic: topic.to_owned(),
        filter: filter.clone(),
        target: target.clone(),
        origin,
        is_removed: AtomicBool::new(false),
        is_paused: AtomicBool::new(false),
        lease_rpcs: Semaphore::new(MAX_LEASE_RPCS),
        is_polling: AtomicBool::new(false),
        failure: Mutex::default(),
    })
}
