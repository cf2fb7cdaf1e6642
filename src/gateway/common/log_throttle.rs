//! Limits log lines per second: refused clients retry every second or two, without end.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::runtime::lock;

pub(crate) struct LogThrottle {
    per_second: u32,
    /// When the current second began, and the reports in it.
    second: Mutex<(Instant, u32)>,
}

impl LogThrottle {
    pub(crate) fn new(per_second: u32) -> Self {
        Self { per_second, second: Mutex::new((Instant::now(), 0)) }
    }

    pub(crate) fn allows(&self) -> bool {
        let (began, count) = &mut *lock(&self.second);
        if began.elapsed() >= Duration::from_secs(1) {
            (*began, *count) = (Instant::now(), 0);
        }
        *count = count.saturating_add(1);
        *count <= self.per_second
    }
}
