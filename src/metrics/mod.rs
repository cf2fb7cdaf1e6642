//! What a client counts: RocketMQ's standard client metrics, and totals for the host. They are
//! only reported: no decision of the client reads them. What counts is never inlined, so that
//! `make bench-counting` can tell its cost.

mod otlp;
mod traffic;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::error::Error;
use crate::runtime::lock;

/// Topics past this many still count in the totals, but are not exported.
const MAX_TOPICS: usize = 4096;

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    #[inline(never)]
    pub(crate) fn add(&self, amount: usize) {
        self.0.fetch_add(amount as u64, Ordering::Relaxed);
    }

    #[inline(never)]
    pub(crate) fn subtract(&self, amount: usize) {
        self.0.fetch_sub(amount as u64, Ordering::Relaxed);
    }

    #[inline(never)]
    pub(crate) fn set(&self, level: usize) {
        self.0.store(level as u64, Ordering::Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// A lock-free histogram of durations.
pub(crate) struct Histogram {
    /// Upper bounds in milliseconds, inclusive. A last bucket takes the rest.
    bounds: &'static [f64; 7],
    buckets: [Counter; 8],
    sum_micros: Counter,
}

impl Histogram {
    fn new(bounds: &'static [f64; 7]) -> Self {
        Self { bounds, buckets: Default::default(), sum_micros: Counter::default() }
    }

    pub(crate) fn record(&self, duration: Duration) {
        self.record_many(duration, 1);
    }

    #[inline(never)]
    pub(crate) fn record_many(&self, duration: Duration, count: usize) {
        let millis = duration.as_secs_f64() * 1000.0;
        self.buckets[self.bounds.partition_point(|bound| *bound < millis)].add(count);
        self.sum_micros.add((duration.as_micros() as usize).saturating_mul(count));
    }
}

/// Declares each total once, for both the live counters and their snapshot.
macro_rules! totals {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Default)]
        pub(crate) struct Totals {
            $(pub(crate) $name: Counter,)*
        }

        /// A client's totals since it was made, and its current levels.
        #[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
        #[non_exhaustive]
        pub struct Statistics {
            $($(#[$doc])* pub $name: u64,)*
        }

        impl Totals {
            pub(crate) fn snapshot(&self) -> Statistics {
                Statistics { $($name: self.$name.get(),)* }
            }
        }
    };
}

totals! {
    /// Proxies that hold this client's Settings now.
    connections,
    /// Connections lost.
    disconnects,
    /// Messages that the server stored.
    sent,
    /// Messages that were accepted for sending and then failed.
    send_failures,
    /// Send attempts after the first.
    send_retries,
    /// RPCs made to send messages. With `batch.sends` there are fewer than messages.
    send_calls,
    /// Messages accepted and not yet completed.
    buffered_messages,
    /// Their size.
    buffered_bytes,
    /// Messages that wait for room in the buffer.
    waiting_messages,
    /// Messages that arrived, corrupt ones included.
    received,
    /// Messages whose body failed its digest or could not be inflated.
    corrupt,
    /// Deliveries acknowledged.
    acked,
    /// Messages that the listener succeeded with.
    consumed,
    /// Messages that the listener failed. A suspension is neither.
    consume_failures,
    /// Messages that this client moved to the dead-letter queue.
    dead_lettered,
    /// Messages that a consumer holds.
    cached_messages,
    /// Their size.
    cached_bytes,
}

/// A histogram for each value of the `invocation_status` label.
pub(crate) struct ByOutcome {
    success: Histogram,
    failure: Histogram,
}

impl ByOutcome {
    fn new(bounds: &'static [f64; 7]) -> Self {
        Self { success: Histogram::new(bounds), failure: Histogram::new(bounds) }
    }

    pub(crate) fn of(&self, succeeded: bool) -> &Histogram {
        if succeeded { &self.success } else { &self.failure }
    }
}

/// The standard metrics of one topic. The bounds are those that RocketMQ's dashboards expect.
pub(crate) struct TopicMetrics {
    pub(crate) send_cost_time: ByOutcome,
    pub(crate) delivery_latency: Histogram,
    pub(crate) await_time: Histogram,
    pub(crate) process_time: ByOutcome,
    pub(crate) cached_messages: Counter,
    pub(crate) cached_bytes: Counter,
    /// The rest are for a gateway. Those that were sent, or else received, and their size.
    messages: Counter,
    bytes: Counter,
    pub(crate) consumed: Counter,
    pub(crate) failures: Counter,
    pub(crate) retries: Counter,
    pub(crate) dead_letters: Counter,
    pub(crate) buffered: Counter,
    last_error: Mutex<Option<Error>>,
}

impl TopicMetrics {
    pub(crate) fn count_message(&self, bytes: usize) {
        self.messages.add(1);
        self.bytes.add(bytes);
    }

    pub(crate) fn count_failure(&self, error: Error) {
        self.failures.add(1);
        self.note_error(error);
    }

    pub(crate) fn note_error(&self, error: Error) {
        *lock(&self.last_error) = Some(error);
    }

    fn new() -> Self {
        const NETWORK_BOUNDS: [f64; 7] = [1., 5., 10., 20., 50., 200., 500.];
        Self {
            send_cost_time: ByOutcome::new(&NETWORK_BOUNDS),
            delivery_latency: Histogram::new(&NETWORK_BOUNDS),
            await_time: Histogram::new(&[1., 5., 20., 100., 1000., 5000., 10_000.]),
            process_time: ByOutcome::new(&[1., 5., 10., 100., 1000., 10_000., 60_000.]),
            cached_messages: Counter::default(),
            cached_bytes: Counter::default(),
            messages: Counter::default(),
            bytes: Counter::default(),
            consumed: Counter::default(),
            failures: Counter::default(),
            retries: Counter::default(),
            dead_letters: Counter::default(),
            buffered: Counter::default(),
            last_error: Mutex::default(),
        }
    }
}

pub(crate) struct Metrics {
    pub(crate) totals: Totals,
    topics: Mutex<BTreeMap<String, Arc<TopicMetrics>>>,
    since: jiff::Timestamp,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        Self { totals: Totals::default(), topics: Mutex::default(), since: jiff::Timestamp::now() }
    }

    #[inline(never)]
    pub(crate) fn topic(&self, name: &str) -> Arc<TopicMetrics> {
        let mut topics = lock(&self.topics);
        if let Some(known) = topics.get(name) {
            return known.clone();
        }
        let fresh = Arc::new(TopicMetrics::new());
        if topics.len() < MAX_TOPICS {
            topics.insert(name.to_owned(), fresh.clone());
        }
        fresh
    }
}
