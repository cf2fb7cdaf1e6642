//! The figures that a client reports to a gateway, for `rmqctl top`.

use std::collections::BTreeMap;

use super::{ByOutcome, Counter, Histogram, Metrics, TopicMetrics};
use crate::config::ClientType;
use crate::error::cut;
use crate::runtime::lock;
use crate::wire::v1::{Figures, TrafficReport};

const MAX_ERROR_BYTES: usize = 512;

impl Metrics {
    /// The topics whose figures differ from those in `reported`, which it brings up to date.
    pub(crate) fn report(
        &self,
        client_type: ClientType,
        reported: &mut BTreeMap<String, Figures>,
    ) -> TrafficReport {
        let mut report = TrafficReport::default();
        let topics = lock(&self.topics).clone();
        for (name, topic) in topics {
            let figures = topic.figures(client_type);
            if let Some(error) = lock(&topic.last_error).take() {
                report
                    .errors
                    .insert(name.clone(), cut(error.message(), MAX_ERROR_BYTES).to_owned());
            }
            if reported.insert(name.clone(), figures) != Some(figures) {
                report.topics.insert(name, figures);
            }
        }
        report
    }
}

impl TopicMetrics {
    /// What this type of client cannot know is left out.
    fn figures(&self, client_type: ClientType) -> Figures {
        let known = |counter: &Counter| Some(counter.get());
        let received = Figures {
            received: known(&self.messages),
            consumed: known(&self.consumed),
            received_bytes: known(&self.bytes),
            ..Figures::default()
        };
        let of_member = Figures {
            retries: known(&self.retries),
            dead_letters: known(&self.dead_letters),
            held: known(&self.cached_messages),
            ..received
        };
        match client_type {
            ClientType::Producer => Figures {
                sent: known(&self.messages),
                sent_bytes: known(&self.bytes),
                failures: known(&self.failures),
                retries: known(&self.retries),
                send_attempts: Some(self.send_cost_time.total(Histogram::count)),
                send_micros: Some(self.send_cost_time.total(|it| it.sum_micros.get())),
                buffered: known(&self.buffered),
                ..Figures::default()
            },
            ClientType::PushConsumer => Figures {
                failures: known(&self.failures),
                handled: Some(self.process_time.total(Histogram::count)),
                handler_micros: Some(self.process_time.total(|it| it.sum_micros.get())),
                ..of_member
            },
            ClientType::SimpleConsumer => of_member,
            ClientType::PullConsumer => received,
        }
    }
}

impl ByOutcome {
    fn total(&self, of: fn(&Histogram) -> u64) -> u64 {
        of(&self.success).saturating_add(of(&self.failure))
    }
}

impl Histogram {
    fn count(&self) -> u64 {
        self.buckets.iter().map(Counter::get).sum()
    }
}
