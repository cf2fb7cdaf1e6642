//! How many listener calls a push consumer makes at once, and how far ahead of them it fetches.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio::time::Instant;

use crate::runtime::lock;

/// A consumer fetches ahead what it finished in this much time: enough to cover a round trip, and
/// nothing once it is stuck, so that it never hoards what others could be working on.
const PREFETCH_WINDOW: Duration = Duration::from_millis(250);

pub(super) struct Pace {
    slots: Semaphore,
    state: Mutex<State>,
    /// Rings when there may be room to fetch.
    pub(super) eased: Notify,
}

struct State {
    /// Permits that exist, held or free. Above the limit for a while after it is lowered.
    permits: usize,
    limit: usize,
    /// Messages in the listener or waiting for a slot.
    busy: usize,
    window_start: Instant,
    finished_in_window: usize,
    finished_in_last_window: usize,
}

impl State {
    fn recently_finished(&mut self) -> usize {
        let age = self.window_start.elapsed();
        if age >= PREFETCH_WINDOW {
            let finished = std::mem::take(&mut self.finished_in_window);
            self.finished_in_last_window = if age < 2 * PREFETCH_WINDOW { finished } else { 0 };
            self.window_start = Instant::now();
        }
        self.finished_in_window.max(self.finished_in_last_window)
    }
}

impl Pace {
    pub(super) fn new() -> Self {
        let state = State {
            permits: 0,
            limit: 0,
            busy: 0,
            window_start: Instant::now(),
            finished_in_window: 0,
            finished_in_last_window: 0,
        };
        Self { slots: Semaphore::new(0), state: Mutex::new(state), eased: Notify::new() }
    }

    pub(super) fn set_limit(&self, limit: usize) {
        let mut state = lock(&self.state);
        state.limit = limit;
        self.slots.add_permits(limit.saturating_sub(state.permits));
        state.permits = state.permits.max(limit);
        self.eased.notify_waiters();
    }

    /// How many more messages the listener could use soon.
    pub(super) fn appetite(&self) -> usize {
        let mut state = lock(&self.state);
        (state.limit + state.recently_finished()).saturating_sub(state.busy)
    }

    /// The messages that wait for a listener slot.
    pub(super) fn backlog(&self) -> usize {
        let state = lock(&self.state);
        state.busy.saturating_sub(state.limit)
    }

    /// Whether more verdicts are on their way.
    pub(super) fn is_busy(&self) -> bool {
        lock(&self.state).busy > 0
    }

    pub(super) fn start_work(&self) {
        lock(&self.state).busy += 1;
    }

    pub(super) fn end_work(&self, reached_listener: bool) {
        let mut state = lock(&self.state);
        state.busy -= 1;
        state.recently_finished();
        state.finished_in_window += usize::from(reached_listener);
        self.eased.notify_waiters();
    }

    /// The right to call the listener, granted in order of asking.
    pub(super) async fn slot(&self) -> Option<SemaphorePermit<'_>> {
        loop {
            let permit = self.slots.acquire().await.ok()?;
            let mut state = lock(&self.state);
            if state.permits <= state.limit {
                return Some(permit);
            }
            state.permits -= 1;
            permit.forget();
        }
    }
}
