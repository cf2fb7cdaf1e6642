//! Puts what is already waiting for one destination into one call. Sends and acknowledgements both
//! travel this way.
//!
//! An item leaves at once unless [`EAGER_CALLS`] are under way for its destination. Then it waits,
//! with those that follow it, until one of them ends, a call is full, or [`MAX_HOLD`] has passed.

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};

use crate::runtime::lock;
use crate::session::Run;

/// One would make a second sender wait for the first; more only make the calls smaller.
const EAGER_CALLS: usize = 2;
/// A call that takes longer holds nothing back, so a slow broker delays only its own messages.
const MAX_HOLD: Duration = Duration::from_millis(5);

/// An amount of items, or the most that one call takes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Load {
    pub(crate) count: usize,
    pub(crate) bytes: usize,
}

impl Load {
    fn plus(self, other: Self) -> Self {
        Self { count: self.count + other.count, bytes: self.bytes + other.bytes }
    }

    fn minus(self, other: Self) -> Self {
        Self { count: self.count - other.count, bytes: self.bytes - other.bytes }
    }

    fn reaches(self, limit: Self) -> bool {
        self.count >= limit.count || self.bytes >= limit.bytes
    }

    fn passes(self, limit: Self) -> bool {
        self.count > limit.count || self.bytes > limit.bytes
    }
}

/// What makes the calls. An item that is dropped must report its own failure.
pub(crate) trait Carrier: Send + Sync + 'static {
    type Item: Send + 'static;

    fn load(item: &Self::Item) -> Load;

    /// An item that is larger goes alone.
    fn limit(run: &Run) -> Load;

    fn carry(&self, run: &Arc<Run>, items: Vec<Self::Item>) -> impl Future<Output = ()> + Send;
}

pub(crate) struct Coalescer<C: Carrier> {
    pub(crate) carrier: C,
    /// A destination has a line for as long as it has a trip.
    lines: Mutex<BTreeMap<Arc<str>, Line<C::Item>>>,
    /// Rings when a lingering trip should look again.
    hurried: Notify,
}

struct Line<T> {
    waiting: VecDeque<T>,
    load: Load,
    /// When a trip leaves with a call that is not full. `None` is at once.
    due: Option<Instant>,
    trips: usize,
    /// The trips whose call is younger than [`MAX_HOLD`].
    holding: usize,
    /// Whether a trip is on its way to take what waits.
    is_summoned: bool,
}

impl<C: Carrier> Coalescer<C> {
    pub(crate) fn new(carrier: C) -> Arc<Self> {
        Arc::new(Self { carrier, lines: Mutex::default(), hurried: Notify::new() })
    }

    /// `linger` is how long the item may wait for others to fill its call.
    pub(crate) fn push(
        self: &Arc<Self>,
        run: &Arc<Run>,
        destination: Arc<str>,
        linger: Duration,
        item: C::Item,
    ) {
        let limit = C::limit(run);
        let mut lines = lock(&self.lines);
        let line = lines.entry(destination.clone()).or_insert_with(Line::new);
        let was_lingering = line.due.is_some();
        if linger.is_zero() {
            line.due = None;
        } else if line.waiting.is_empty() {
            line.due = Some(Instant::now() + linger);
        }
        line.load = line.load.plus(C::load(&item));
        line.waiting.push_back(item);
        if was_lingering && (line.due.is_none() || line.load.reaches(limit)) {
            self.hurried.notify_waiters();
        }
        let needs_trip = line.summon(limit);
        drop(lines);
        if needs_trip {
            self.start_trip(run, destination);
        }
    }

    /// Ends the lingering of what waits now.
    pub(crate) fn hurry(&self) {
        lock(&self.lines).values_mut().for_each(|line| line.due = None);
        self.hurried.notify_waiters();
    }

    fn start_trip(self: &Arc<Self>, run: &Arc<Run>, destination: Arc<str>) {
        let trip =
            Trip { coalescer: self.clone(), run: run.clone(), destination, stage: Stage::Summoned };
        run.spawn(trip.go());
    }
}

impl<T> Line<T> {
    fn new() -> Self {
        let (waiting, load) = Default::default();
        Self { waiting, load, due: None, trips: 0, holding: 0, is_summoned: false }
    }

    /// Whether the caller must start a trip, which is then already counted.
    fn summon(&mut self, limit: Load) -> bool {
        let may_leave = self.holding < EAGER_CALLS || self.load.reaches(limit);
        let summons = may_leave && !self.is_summoned && !self.waiting.is_empty();
        self.is_summoned |= summons;
        self.trips += usize::from(summons);
        summons
    }

    /// One call's items: at least one.
    fn take(&mut self, limit: Load, load_of: fn(&T) -> Load) -> Vec<T> {
        let (mut count, mut taken) = (0, Load::default());
        for load in self.waiting.iter().map(load_of) {
            if count > 0 && taken.plus(load).passes(limit) {
                break;
            }
            (count, taken) = (count + 1, taken.plus(load));
        }
        self.load = self.load.minus(taken);
        self.waiting.drain(..count).collect()
    }
}

/// One call, from its summons to its end.
struct Trip<C: Carrier> {
    coalescer: Arc<Coalescer<C>>,
    run: Arc<Run>,
    destination: Arc<str>,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Summoned,
    Holding,
    Slow,
}

impl<C: Carrier> Trip<C> {
    async fn go(mut self) {
        let (coalescer, run) = (self.coalescer.clone(), self.run.clone());
        let (items, others_hold) = loop {
            let hurried = coalescer.hurried.notified();
            match self.board() {
                Ok(boarded) => break boarded,
                Err(due) => drop(timeout_at(due, hurried).await),
            }
        };
        let mut call = pin!(coalescer.carrier.carry(&run, items));
        // Too few calls hold nothing back, so a lone message needs no timer.
        if !others_hold {
            return call.await;
        }
        if timeout(MAX_HOLD, &mut call).await.is_err() {
            self.stage = Stage::Slow;
            self.with_line(|line, _| line.holding -= 1);
            call.await;
        }
    }

    /// Takes a call's items, and tells whether it may hold others back. Or gives when to try again.
    fn board(&mut self) -> Result<(Vec<C::Item>, bool), Instant> {
        let boarded = self.with_line(|line, limit| {
            match line.due.filter(|due| !line.load.reaches(limit) && *due > Instant::now()) {
                Some(due) => Err(due),
                None => {
                    line.is_summoned = false;
                    line.holding += 1;
                    Ok((line.take(limit, C::load), line.holding >= EAGER_CALLS))
                }
            }
        })?;
        self.stage = Stage::Holding;
        Ok(boarded)
    }

    /// Changes the line, and starts the trip that the change calls for.
    fn with_line<R>(&self, change: impl FnOnce(&mut Line<C::Item>, Load) -> R) -> R {
        let limit = C::limit(&self.run);
        let mut lines = lock(&self.coalescer.lines);
        let line = lines.entry(self.destination.clone()).or_insert_with(Line::new);
        let result = change(line, limit);
        let needs_trip = line.summon(limit);
        if line.trips == 0 {
            lines.remove(&self.destination);
        }
        drop(lines);
        if needs_trip {
            self.coalescer.start_trip(&self.run, self.destination.clone());
        }
        result
    }
}

impl<C: Carrier> Drop for Trip<C> {
    fn drop(&mut self) {
        // Only the client's end stops a trip before it boards. What waits for it fails, unlocked.
        let _stranded = self.with_line(|line, _| {
            line.trips -= 1;
            line.holding -= usize::from(self.stage == Stage::Holding);
            (self.stage == Stage::Summoned).then(|| {
                (line.is_summoned, line.load) = (false, Load::default());
                std::mem::take(&mut line.waiting)
            })
        });
    }
}
