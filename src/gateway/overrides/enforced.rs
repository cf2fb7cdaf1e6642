//! The overrides that an inline gateway carries out for a client that does not apply them itself.

use std::collections::BTreeSet;

use super::document::{Document, value_of};
use crate::config::restriction::{
    self, BLOCKED_TOPICS, Blocks, CONSUME_RATE, PAUSED_TOPICS, SEND_RATE,
};
use crate::wire::v1::Client;

pub(crate) const RETRY_BACKOFF: &str = "retry-backoff";
pub(crate) const METRICS_EXPORT: &str = "metrics.export";

/// Whether the gateway can do it for such a client. Only Java's SDK reads changed Settings right,
/// and its producer takes no list of waits.
pub(crate) fn is_enforceable(key: &str, client: &Client) -> bool {
    match key {
        SEND_RATE | BLOCKED_TOPICS => client.r#type == "producer",
        CONSUME_RATE | PAUSED_TOPICS => client.group.is_some(),
        RETRY_BACKOFF => client.language == "java" && client.r#type.ends_with("push-consumer"),
        METRICS_EXPORT => client.language == "java",
        _ => false,
    }
}

/// The limits, pauses and blocks of one client.
#[derive(Default)]
pub(crate) struct Restrictions {
    pub(crate) send_rate: usize,
    pub(crate) consume_rate: usize,
    pub(crate) paused: BTreeSet<String>,
    pub(crate) blocks: Blocks,
}

impl Restrictions {
    /// `None` if it has none. `applies` tells the keys that the client sees to itself.
    pub(crate) fn of(
        document: &Document,
        client: &Client,
        applies: impl Fn(&str) -> bool,
    ) -> Option<Self> {
        let mut matching = document.matching(client);
        matching.retain(|key, _| {
            restriction::is_restriction(key) && is_enforceable(key, client) && !applies(key)
        });
        let value = |key| matching.get(key).map(|entries| value_of(entries)).unwrap_or_default();
        let blocks = matching.get(BLOCKED_TOPICS).into_iter().flatten();
        (!matching.is_empty()).then(|| Self {
            send_rate: restriction::rate(&value(SEND_RATE)),
            consume_rate: restriction::rate(&value(CONSUME_RATE)),
            paused: restriction::topics(&value(PAUSED_TOPICS)),
            blocks: Blocks::new(blocks.map(|entry| (entry.value.as_str(), entry.note()))),
        })
    }
}
