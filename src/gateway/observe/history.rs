//! The last quarter of an hour of traffic, in a fixed amount of memory.

use std::collections::VecDeque;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::wire::v1::TrafficPoint;

pub(crate) const SPAN_SECONDS: u64 = 900;

/// Messages sent, consumed and failed.
pub(super) type Counts = [u64; 3];

/// Counts for each `STEP` seconds. Steps go by the wall clock, so that those of replicas line up.
#[derive(Default)]
pub(super) struct History<const STEP: u64> {
    /// Up to and including the step `last`.
    steps: VecDeque<[u32; 3]>,
    last: u64,
}

pub(crate) fn unix_seconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

impl<const STEP: u64> History<STEP> {
    const LENGTH: u64 = SPAN_SECONDS / STEP + 1;

    pub(super) fn add(&mut self, now: u64, counts: Counts) {
        let step = now / STEP;
        // After a clock is set back, the steps would wait for it to catch up.
        if self.steps.is_empty() || step + 1 < self.last {
            self.steps = VecDeque::with_capacity(Self::LENGTH as usize);
            self.steps.push_back([0; 3]);
            self.last = step;
        }
        for _ in 0..step.saturating_sub(self.last).min(Self::LENGTH) {
            if self.steps.len() as u64 == Self::LENGTH {
                self.steps.pop_front();
            }
            self.steps.push_back([0; 3]);
        }
        self.last = self.last.max(step);
        for (sum, count) in self.steps.back_mut().into_iter().flatten().zip(counts) {
            *sum = sum.saturating_add(count.try_into().unwrap_or(u32::MAX));
        }
    }

    /// The steps that have ended, oldest first.
    pub(super) fn points(&self, now: u64) -> Vec<TrafficPoint> {
        if self.steps.is_empty() {
            return Vec::new();
        }
        let first = (self.last + 1).saturating_sub(self.steps.len() as u64);
        let point = |step: u64| {
            let counts = self.steps.get((step - first) as usize).copied().unwrap_or_default();
            let [sent_per_s, consumed_per_s, failures_per_s] =
                counts.map(|count| f64::from(count) / STEP as f64);
            let end = prost_types::Timestamp { seconds: ((step + 1) * STEP) as i64, nanos: 0 };
            TrafficPoint { time: Some(end), sent_per_s, consumed_per_s, failures_per_s }
        };
        (first.max(now.saturating_sub(SPAN_SECONDS) / STEP)..now / STEP).map(point).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sent(history: &History<10>, now: u64) -> Vec<(i64, f64)> {
        history.points(now).iter().map(|it| (it.time.unwrap().seconds, it.sent_per_s)).collect()
    }

    #[test]
    fn ended_steps_give_their_mean_rate_and_idle_ones_zero() {
        let mut history = History::<10>::default();
        assert_eq!(sent(&history, 1000), []);
        for (now, count) in [(1001, 10), (1009, 20), (1025, 5)] {
            history.add(now, [count, 0, 0]);
        }
        assert_eq!(sent(&history, 1029), [(1010, 3.0), (1020, 0.0)]);
        assert_eq!(sent(&history, 1040), [(1010, 3.0), (1020, 0.0), (1030, 0.5), (1040, 0.0)]);
    }

    #[test]
    fn it_keeps_fifteen_minutes_however_the_clock_moves() {
        let mut history = History::<10>::default();
        (1000..9000).for_each(|now| history.add(now, [1, 0, 0]));
        assert_eq!(sent(&history, 9000), Vec::from_iter((811..=900).map(|it| (it * 10, 1.0))));
        assert_eq!(history.steps.capacity(), 91);
        history.add(1 << 40, [u64::MAX; 3]);
        assert!(sent(&history, 1 << 40).iter().all(|point| point.1 == 0.0));
        history.add(5000, [10, 0, 0]);
        assert_eq!(sent(&history, 5010), [(5010, 1.0)]);
    }
}
