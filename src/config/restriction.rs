//! The options that hold a client back. Their values add up where others outrank each other, so
//! that one pause or limit never lifts another.

use std::collections::BTreeSet;

use super::key::Key;
use super::value::Value;

pub(crate) const SEND_RATE: &str = "send-rate";
pub(crate) const CONSUME_RATE: &str = "consume-rate";
pub(crate) const PAUSED_TOPICS: &str = "paused-topics";
pub(crate) const BLOCKED_TOPICS: &str = "blocked-topics";
pub(crate) const ALL_TOPICS: &str = "*";

#[cfg(feature = "gateway")]
pub(crate) fn is_restriction(key: &str) -> bool {
    [SEND_RATE, CONSUME_RATE, PAUSED_TOPICS, BLOCKED_TOPICS].contains(&key)
}

/// The value in force, out of `values` with the best first: the union of topics, the lowest rate,
/// or for any other key that first one.
pub(crate) fn in_force<'a>(
    key: &str,
    mut values: impl Iterator<Item = &'a str> + Clone,
) -> Option<String> {
    let sum = match key {
        SEND_RATE | CONSUME_RATE => {
            values.clone().map(rate).filter(|rate| *rate > 0).min().map(|rate| rate.to_string())
        }
        PAUSED_TOPICS | BLOCKED_TOPICS => {
            Some(join(&values.clone().flat_map(topics).collect())).filter(|all| !all.is_empty())
        }
        _ => None,
    };
    sum.or_else(|| values.next().map(str::to_owned))
}

/// Zero, which is no limit, for text that is no rate.
pub(crate) fn rate(text: &str) -> usize {
    match Key::Option(SEND_RATE).parse_value(text) {
        Ok(Some(Value::Number(rate))) => rate,
        _ => 0,
    }
}

/// None for text that is no list of them.
pub(crate) fn topics(text: &str) -> BTreeSet<String> {
    match Key::Option(PAUSED_TOPICS).parse_value(text) {
        Ok(Some(Value::Names(names))) => names,
        _ => BTreeSet::new(),
    }
}

pub(crate) fn join(topics: &BTreeSet<String>) -> String {
    Vec::from_iter(topics.iter().map(String::as_str)).join(",")
}

pub(crate) fn covers(topics: &BTreeSet<String>, topic: &str) -> bool {
    topics.contains(topic) || topics.contains(ALL_TOPICS)
}

/// Each override of `blocked-topics`: its topics, and who set it and why.
#[derive(Default)]
pub(crate) struct Blocks(Vec<(BTreeSet<String>, String)>);

impl Blocks {
    pub(crate) fn new<'a>(values: impl Iterator<Item = (&'a str, String)>) -> Self {
        Self(values.map(|(value, note)| (topics(value), note)).collect())
    }

    /// What a sender is told, if one of them blocks `topic`.
    pub(crate) fn refusal(&self, topic: &str) -> Option<String> {
        let (_, note) = self.0.iter().find(|(topics, _)| covers(topics, topic))?;
        Some(format!("topic {topic} is blocked {note}"))
    }
}
