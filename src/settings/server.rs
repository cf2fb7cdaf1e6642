//! The values that the server owns.

use std::fmt;
use std::time::Duration;

use crate::config::{ClientType, Config, MAX_BACKOFF, MIN_BACKOFF, format_duration, format_size};
use crate::endpoint::Endpoints;
use crate::wire::v2;

const MAX_BACKOFF_STEPS: usize = 256;
const MAX_BATCH_SIZE: u32 = 1024;
const MAX_POLL: Duration = Duration::from_secs(300);

/// How long to wait before the next attempt.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Backoff {
    Exponential {
        initial: Duration,
        max: Duration,
        multiplier: f32,
    },
    /// Never empty; the last step repeats.
    Steps(Vec<Duration>),
}

impl Backoff {
    /// The wait after attempt number `attempt`, counted from 1, has failed.
    pub(crate) fn after(&self, attempt: u32) -> Duration {
        let retries = attempt.saturating_sub(1);
        match self {
            Self::Exponential { initial, max, multiplier } => {
                let seconds = initial.as_secs_f64() * f64::from(*multiplier).powf(retries.into());
                Duration::try_from_secs_f64(seconds).map_or(*max, |wait| wait.min(*max))
            }
            Self::Steps(steps) => steps[(retries as usize).min(steps.len() - 1)],
        }
    }

    fn from_wire(strategy: &v2::retry_policy::Strategy) -> Option<Self> {
        let read = |wait: Option<prost_types::Duration>| {
            positive(wait).map(|wait| wait.clamp(MIN_BACKOFF, MAX_BACKOFF))
        };
        match strategy {
            v2::retry_policy::Strategy::ExponentialBackoff(backoff) => Some(Self::Exponential {
                initial: read(backoff.initial)?,
                max: read(backoff.max)?,
                multiplier: backoff.multiplier.max(1.0),
            }),
            v2::retry_policy::Strategy::CustomizedBackoff(backoff) => {
                let steps = backoff.next.iter().take(MAX_BACKOFF_STEPS);
                let steps: Vec<_> = steps.filter_map(|step| read(Some(*step))).collect();
                (!steps.is_empty()).then_some(Self::Steps(steps))
            }
        }
    }
}

impl fmt::Display for Backoff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exponential { initial, max, multiplier } => {
                let (initial, max) = (format_duration(*initial), format_duration(*max));
                write!(f, "{initial} x{multiplier} up to {max}")
            }
            Self::Steps(steps) => f.write_str(
                &steps.iter().map(|step| format_duration(*step)).collect::<Vec<_>>().join(","),
            ),
        }
    }
}

/// What the server has said so far, over the stock proxy's defaults.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ServerSettings {
    client_type: ClientType,
    pub(crate) max_attempts: u32,
    pub(crate) backoff: Backoff,
    pub(crate) max_body_size: usize,
    pub(crate) validate_message_type: bool,
    /// Whether the broker hands out messages in order, as it always does those of a lite topic.
    pub(crate) fifo: bool,
    is_lite: bool,
    pub(crate) lite_subscription_quota: u32,
    pub(crate) receive_batch_size: u32,
    pub(crate) long_polling_timeout: Duration,
    /// Where metrics go, if they are on.
    pub(crate) metrics: Option<Endpoints>,
}

impl ServerSettings {
    pub(crate) fn new(config: &Config) -> Self {
        let (client_type, is_lite) = (config.client_type(), config.options().lite_topics.is_some());
        let (max_attempts, initial, max) = match client_type {
            ClientType::Producer => (3, Duration::from_millis(10), Duration::from_secs(1)),
            _ => (17, Duration::from_secs(1), Duration::from_secs(2 * 3600)),
        };
        Self {
            client_type,
            max_attempts,
            backoff: Backoff::Exponential { initial, max, multiplier: 2.0 },
            max_body_size: 4 << 20,
            validate_message_type: true,
            fifo: is_lite,
            is_lite,
            lite_subscription_quota: 2000,
            receive_batch_size: 32,
            long_polling_timeout: Duration::from_secs(20),
            metrics: None,
        }
    }

    /// A field that is absent, zero or negative keeps its value, and an absurd one is capped.
    ///
    /// A proxy that cannot look the consumer group up replies with a default group's values, which
    /// nothing tells from real ones. So a reply that would turn FIFO off is ignored, and gives false.
    pub(crate) fn merge(&mut self, reply: &v2::Settings) -> bool {
        if let Some(v2::settings::PubSub::Subscription(subscription)) = &reply.pub_sub
            && (self.fifo && !self.is_lite)
            && subscription.fifo == Some(false)
        {
            return false;
        }
        let count = |number: i32| u32::try_from(number).ok().filter(|number| *number > 0);
        if let Some(policy) = &reply.backoff_policy {
            assign(&mut self.max_attempts, count(policy.max_attempts));
            assign(&mut self.backoff, policy.strategy.as_ref().and_then(Backoff::from_wire));
        }
        match &reply.pub_sub {
            Some(v2::settings::PubSub::Publishing(publishing)) => {
                let size = count(publishing.max_body_size);
                assign(&mut self.max_body_size, size.map(|size| size as usize));
                self.validate_message_type = publishing.validate_message_type;
            }
            Some(v2::settings::PubSub::Subscription(subscription)) => {
                let batch_size = subscription.receive_batch_size.and_then(count);
                let poll = positive(subscription.long_polling_timeout);
                let quota = subscription.lite_subscription_quota.and_then(count);
                assign(&mut self.fifo, subscription.fifo.filter(|_| !self.is_lite));
                assign(&mut self.lite_subscription_quota, quota);
                assign(&mut self.receive_batch_size, batch_size.map(|it| it.min(MAX_BATCH_SIZE)));
                assign(&mut self.long_polling_timeout, poll.map(|poll| poll.min(MAX_POLL)));
            }
            None => {}
        }
        if let Some(metric) = &reply.metric {
            let endpoints = metric.endpoints.as_ref().filter(|_| metric.on);
            self.metrics = endpoints.and_then(|endpoints| Endpoints::from_wire(endpoints).ok());
        }
        true
    }

    /// The `server.*` keys that concern this type of client.
    pub(crate) fn values(&self) -> Vec<(&'static str, String)> {
        let mut values = vec![
            ("server.max-attempts", self.max_attempts.to_string()),
            ("server.backoff", self.backoff.to_string()),
            ("server.metrics-enabled", self.metrics.is_some().to_string()),
        ];
        values.extend(self.metrics.iter().map(|to| ("server.metrics-endpoints", to.to_string())));
        match self.client_type {
            ClientType::Producer => values.extend([
                ("server.max-body-size", format_size(self.max_body_size)),
                ("server.validate-message-type", self.validate_message_type.to_string()),
            ]),
            // It joins no group, so nothing but the metrics concerns it.
            ClientType::PullConsumer => values.retain(|(key, _)| key.contains("metrics")),
            _ => values.extend([
                ("server.fifo", self.fifo.to_string()),
                ("server.receive-batch-size", self.receive_batch_size.to_string()),
                ("server.long-polling-timeout", format_duration(self.long_polling_timeout)),
            ]),
        }
        values
    }
}

fn assign<T>(field: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *field = value;
    }
}

fn positive(duration: Option<prost_types::Duration>) -> Option<Duration> {
    // The conversion overflows on the most negative value.
    let duration = duration.filter(|duration| duration.seconds >= 0)?;
    Duration::try_from(duration).ok().filter(|duration| !duration.is_zero())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_grows_to_its_cap_and_stays_there() {
        let ms = Duration::from_millis;
        let exponential = Backoff::Exponential { initial: ms(10), max: ms(1000), multiplier: 2.0 };
        assert_eq!(
            [1, 2, 7, 8, u32::MAX].map(|n| exponential.after(n)),
            [10, 20, 640, 1000, 1000].map(ms)
        );
        let steps = Backoff::Steps(vec![ms(1), ms(5)]);
        assert_eq!([0, 1, 2, u32::MAX].map(|n| steps.after(n)), [1, 1, 5, 5].map(ms));
    }
}
