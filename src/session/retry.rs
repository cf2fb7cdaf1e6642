//! The pause in every loop that retries.

use std::time::Duration;

use crate::transport::random;

const FIRST: Duration = Duration::from_millis(50);
/// Short enough that a restarted proxy hears from every client within seconds.
const LONGEST: Duration = Duration::from_secs(2);

/// Doubles from 50 ms to 2 s. Each pause is 50-100% of that, so that clients do not retry in step.
#[derive(Clone, Copy, Default)]
pub(crate) struct RetryDelay {
    failures: u32,
}

impl RetryDelay {
    pub(crate) fn is_fresh(&self) -> bool {
        self.failures == 0
    }

    pub(crate) async fn wait(&mut self) {
        let ceiling = FIRST.saturating_mul(2u32.saturating_pow(self.failures)).min(LONGEST);
        self.failures = self.failures.saturating_add(1);
        tokio::time::sleep(ceiling.mul_f64(0.5 + (random() % 512) as f64 / 1024.0)).await;
    }
}
