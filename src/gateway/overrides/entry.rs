//! One override, and the record of a change to one.

use std::hash::Hasher;
use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher24;

use crate::config::is_same_value;
use crate::gateway::common::Selector;
use crate::wire::v1::{self, Client};

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Override {
    pub(crate) key: String,
    pub(crate) value: String,
    #[serde(rename = "where")]
    pub(crate) selector: Selector,
    /// The part of the matching clients that it holds for, if not all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) percent: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) expires: Option<Timestamp>,
    pub(crate) revision: u64,
    #[serde(flatten)]
    pub(crate) origin: Origin,
}

/// When a change was made, by whom and why.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// RFC 3339. It is only ever shown.
    pub(crate) time: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) by: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) reason: String,
}

/// A line of the history.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Change {
    pub(crate) revision: u64,
    #[serde(flatten)]
    pub(crate) origin: Origin,
    pub(crate) old: Option<Override>,
    pub(crate) new: Option<Override>,
}

impl Override {
    /// One for all matching clients and for good, that is not stored yet.
    pub(crate) fn new(key: String, value: String, selector: Selector) -> Self {
        let (percent, expires, revision, origin) = Default::default();
        Self { key, value, selector, percent, expires, revision, origin }
    }

    pub(crate) fn has_expired(&self, now: Timestamp) -> bool {
        self.expires.is_some_and(|at| at <= now)
    }

    pub(crate) fn matches(&self, client: &Client) -> bool {
        self.selector.matches(client) && is_among(self.percent, &self.key, client)
    }

    /// Whether clients could tell no difference.
    pub(super) fn has_effect_of(&self, other: &Self) -> bool {
        (self.percent, self.expires) == (other.percent, other.expires)
            && is_same_value(&self.key, &self.value, &other.value)
    }

    /// Whether format 1 can hold all that the operator has asked for.
    pub(super) fn fits_format_1(&self) -> bool {
        (self.percent, self.expires) == (None, None)
            && self.origin.reason.is_empty()
            && self.selector.is_plain()
    }

    /// Follows "is blocked".
    pub(crate) fn note(&self) -> String {
        let Origin { by, reason, .. } = &self.origin;
        let mut note = format!("by {}", if by.is_empty() { "an operator" } else { by });
        note.extend(self.expires.map(|at| format!(" until {at:.0}")));
        note.extend((!reason.is_empty()).then(|| format!(": {reason}")));
        note
    }

    pub(crate) fn to_wire(&self) -> v1::Override {
        v1::Override {
            key: self.key.clone(),
            value: self.value.clone(),
            selector: self.selector.terms().to_vec(),
            revision: self.revision,
            update_time: self.origin.time.parse().ok().map(wire_time),
            percent: self.percent,
            expire_time: self.expires.map(wire_time),
            by: self.origin.by.clone(),
            reason: self.origin.reason.clone(),
        }
    }
}

impl Change {
    pub(crate) fn to_wire(&self) -> v1::OverrideChange {
        v1::OverrideChange {
            revision: self.revision,
            time: self.origin.time.parse().ok().map(wire_time),
            by: self.origin.by.clone(),
            reason: self.origin.reason.clone(),
            old: self.old.as_ref().map(Override::to_wire),
            new: self.new.as_ref().map(Override::to_wire),
        }
    }
}

/// Each client has a fixed place from 0 to 99 for each key, so a larger `percent` only adds clients.
/// Replicas of different versions must agree, so the hash must never change.
pub(crate) fn is_among(percent: Option<u32>, key: &str, client: &Client) -> bool {
    percent.is_none_or(|percent| {
        let mut hasher = SipHasher24::new();
        hasher.write([key, &client.client_id].join("=").as_bytes());
        hasher.finish() % 100 < percent.into()
    })
}

fn wire_time(time: Timestamp) -> prost_types::Timestamp {
    SystemTime::from(time).into()
}
