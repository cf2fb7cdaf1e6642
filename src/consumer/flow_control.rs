//! What a push consumer learns from its listener calls: how far to fetch ahead, how large a FIFO
//! batch may be, and whether another call would end before a close does.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::buffer::Id;

/// A consumer fetches ahead what it finished in this much time: enough to cover a round trip, and
/// nothing once it is slow or stuck, so that it never hoards what others could be working on.
const PREFETCH_WINDOW: Duration = Duration::from_millis(250);
/// The weight of the latest call in the estimates.
const SMOOTHING: f64 = 1.0 / 8.0;
/// How much longer than the recent peak a call may take and still end before a close does.
const SAFETY_FACTOR: f64 = 1.25;

pub(super) struct FlowControl {
    /// The listener calls under way, oldest first.
    running: BTreeSet<(Instant, Id)>,
    window_start: Instant,
    finished_in_window: usize,
    finished_in_last_window: usize,
    /// `None` until a call has ended.
    call_time: Option<CallTime>,
    /// The size of the last FIFO batch, and of its longest message group.
    last_fifo_batch: (usize, usize),
}

/// In seconds. The peak jumps to a long call, and decays from there.
#[derive(Clone, Copy)]
struct CallTime {
    mean: f64,
    peak: f64,
}

impl FlowControl {
    pub(super) fn new() -> Self {
        Self {
            running: BTreeSet::new(),
            window_start: Instant::now(),
            finished_in_window: 0,
            finished_in_last_window: 0,
            call_time: None,
            last_fifo_batch: (1, 1),
        }
    }

    pub(super) fn running(&self) -> usize {
        self.running.len()
    }

    pub(super) fn start_call(&mut self, id: Id, started: Instant) {
        self.running.insert((started, id));
    }

    /// `took` is `None` if none of the call's `count` messages reached the listener.
    pub(super) fn end_call(
        &mut self,
        id: Id,
        started: Instant,
        took: Option<Duration>,
        count: usize,
    ) {
        self.running.remove(&(started, id));
        let Some(took) = took else { return };
        self.recently_finished();
        self.finished_in_window += if took < PREFETCH_WINDOW { count } else { 0 };
        let took = took.as_secs_f64();
        let towards = |old: f64| old + (took - old) * SMOOTHING;
        self.call_time = Some(match self.call_time {
            None => CallTime { mean: took, peak: took },
            Some(old) => CallTime { mean: towards(old.mean), peak: towards(old.peak).max(took) },
        });
    }

    pub(super) fn recently_finished(&mut self) -> usize {
        let age = self.window_start.elapsed();
        if age >= PREFETCH_WINDOW {
            let finished = std::mem::take(&mut self.finished_in_window);
            self.finished_in_last_window = if age < 2 * PREFETCH_WINDOW { finished } else { 0 };
            self.window_start = Instant::now();
        }
        self.finished_in_window.max(self.finished_in_last_window)
    }

    /// A call that is still running counts towards the peak.
    fn call_time(&self) -> Option<CallTime> {
        let longest = self.running.first().map_or(0.0, |(since, _)| since.elapsed().as_secs_f64());
        self.call_time.map(|time| CallTime { peak: time.peak.max(longest), ..time })
    }

    pub(super) fn note_fifo_batch(&mut self, size: usize, longest_group: usize) {
        self.last_fifo_batch = (size, longest_group);
    }

    /// A message group runs one call at a time, and releasing its rest at a close costs attempts.
    /// So the longest group of a batch should finish in half of `close-timeout`.
    pub(super) fn max_fifo_batch(&self, close_timeout: Duration) -> usize {
        let Some(time) = self.call_time() else { return 1 };
        let calls_in_a_row = (close_timeout.as_secs_f64() / 2.0 / time.peak) as usize;
        let (size, longest_group) = self.last_fifo_batch;
        let if_mixed_as_before = size.saturating_mul(calls_in_a_row) / longest_group;
        if_mixed_as_before.min(2 * size).max(calls_in_a_row).max(1)
    }

    /// Whether a call that starts after `calls_ahead` others in a row would end by `deadline`.
    pub(super) fn would_finish(&self, calls_ahead: usize, deadline: Instant) -> bool {
        let left = deadline.saturating_duration_since(Instant::now()).as_secs_f64();
        match self.call_time() {
            Some(time) => time.mean * calls_ahead as f64 + time.peak * SAFETY_FACTOR < left,
            None => calls_ahead == 0 && self.running.is_empty() && left > 0.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);

    fn after_a_call_of(millis: u64) -> FlowControl {
        let mut flow = FlowControl::new();
        flow.end_call(1, Instant::now(), Some(Duration::from_millis(millis)), 1);
        flow
    }

    #[test]
    fn a_fifo_batch_grows_only_while_its_longest_group_fits_in_a_close() {
        assert_eq!(FlowControl::new().max_fifo_batch(CLOSE_TIMEOUT), 1);
        for (millis, size, longest_group, expected) in [
            (4000, 1, 1, 1),
            (9000, 8, 1, 1),
            (1000, 5, 5, 5),
            (1000, 8, 1, 16),
            (1000, 20, 10, 10),
        ] {
            let mut flow = after_a_call_of(millis);
            flow.note_fifo_batch(size, longest_group);
            assert_eq!(flow.max_fifo_batch(CLOSE_TIMEOUT), expected, "{millis} ms, {size}");
        }
    }

    #[test]
    fn only_quick_calls_earn_credit_beyond_the_slots() {
        assert_eq!(after_a_call_of(4000).finished_in_window, 0);
        assert_eq!(after_a_call_of(4).finished_in_window, 1);
    }
}
