//! A token bucket of messages, for `send-rate` and `consume-rate`, in a client and in the gateway.

use std::time::Duration;

use tokio::time::Instant;

/// How much of the rate can be saved up. It covers a round trip, and adds little to a second's.
const BURST: Duration = Duration::from_millis(200);
/// Polls that were open when a low limit came must not make it look like a pause for minutes.
const MAX_DEBT: Duration = Duration::from_secs(60);

/// Each call is given the rate, since that can change; zero is no limit. More can be spent than is
/// there, as a poll may bring more than was foreseen, and is then paid off first.
#[derive(Default)]
pub(crate) struct RateLimiter {
    tokens: f64,
    /// With the rate at that time; `None` while there is no limit.
    filled_at: Option<(Instant, usize)>,
}

fn burst(rate: usize) -> f64 {
    // Over one token, or a late timer would slow the lowest rates.
    (rate as f64 * BURST.as_secs_f64()).max(1.5)
}

impl RateLimiter {
    /// How many messages may pass now.
    pub(crate) fn available(&mut self, rate: usize) -> usize {
        if rate == 0 {
            self.filled_at = None;
            return usize::MAX;
        }
        let now = Instant::now();
        self.tokens = match self.filled_at.replace((now, rate)) {
            // What was owed at a high rate would take far too long to pay at a low one.
            Some((then, old_rate)) if old_rate == rate => {
                (self.tokens + (now - then).as_secs_f64() * rate as f64).min(burst(rate))
            }
            _ => burst(rate),
        };
        self.tokens as usize
    }

    pub(crate) fn spend(&mut self, count: usize) {
        let rate = self.filled_at.map_or(0, |(_, rate)| rate);
        self.tokens = (self.tokens - count as f64).max(-MAX_DEBT.as_secs_f64() * rate as f64);
    }

    /// Pays for one message, and gives how long it must wait. `None` if that is over `longest`.
    #[cfg(feature = "gateway")]
    pub(crate) fn reserve(&mut self, rate: usize, longest: Duration) -> Option<Duration> {
        let missing =
            if self.available(rate) == 0 { (1.0 - self.tokens) / rate as f64 } else { 0.0 };
        let wait = Some(Duration::from_secs_f64(missing)).filter(|wait| *wait <= longest)?;
        self.spend(1);
        Some(wait)
    }

    /// `None` if a message may pass now. Otherwise when to ask again: once several may, so that a
    /// high rate does not wake for each, and soon enough to follow a change of the rate.
    pub(crate) fn wait(&mut self, rate: usize) -> Option<Duration> {
        (self.available(rate) == 0).then(|| {
            let missing = (burst(rate) / 4.0).max(1.0) - self.tokens;
            Duration::from_secs_f64(missing / rate as f64).clamp(Duration::from_millis(1), BURST)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_rate_holds_for_a_caller_that_takes_more_than_is_there() {
        for (rate, at_once) in [(1, 1), (3, 1), (100, 1), (100, 32), (50_000, 32)] {
            let (mut limiter, started, mut passed) = (RateLimiter::default(), Instant::now(), 0);
            while started.elapsed() < Duration::from_secs(100) {
                match limiter.wait(rate) {
                    Some(wait) => tokio::time::sleep(wait).await,
                    None => {
                        limiter.spend(at_once);
                        passed += at_once;
                    }
                }
            }
            assert!((rate * 99..=rate * 101).contains(&passed), "{passed} at {rate}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_debt_is_bounded_and_does_not_outlast_its_rate() {
        let mut limiter = RateLimiter::default();
        limiter.available(1);
        limiter.spend(10_000);
        tokio::time::advance(MAX_DEBT).await;
        assert_eq!(limiter.available(1), 0);
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(limiter.available(1), 1);
        limiter.spend(10_000);
        assert_eq!(limiter.available(10), 2);
    }
}
