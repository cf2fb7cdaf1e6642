//! A lock-free histogram of durations.

use std::time::Duration;

use super::Counter;

pub(crate) struct Histogram {
    /// Upper bounds in milliseconds, inclusive. A last bucket takes the rest.
    pub(super) bounds: &'static [f64; 7],
    pub(super) buckets: [Counter; 8],
    pub(super) sum_micros: Counter,
}

impl Histogram {
    pub(super) fn new(bounds: &'static [f64; 7]) -> Self {
        Self { bounds, buckets: Default::default(), sum_micros: Counter::default() }
    }

    pub(crate) fn record(&self, duration: Duration) {
        self.record_many(duration, 1);
    }

    pub(crate) fn record_many(&self, duration: Duration, count: usize) {
        let millis = duration.as_secs_f64() * 1000.0;
        self.buckets[self.bounds.partition_point(|bound| *bound < millis)].add(count);
        self.sum_micros.add((duration.as_micros() as usize).saturating_mul(count));
    }
}
