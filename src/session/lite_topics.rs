//! The lite topics that a consumer subscribes to. `lite_sync` keeps the brokers' copy equal to it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::Notify;

use crate::runtime::lock;

#[derive(Default)]
pub(crate) struct LiteTopics {
    pub(super) names: Mutex<BTreeSet<String>>,
    /// False for a member of a wildcard group, which gets every lite topic without subscribing.
    pub(super) has_subscribed: AtomicBool,
    /// Held for each RPC, so that a full set cannot undo a change. True after one has failed.
    pub(super) is_in_doubt: tokio::sync::Mutex<bool>,
    pub(super) resend_wanted: Notify,
    /// By broker and lite topic, the id of the message whose ack has a `lite_reminder` pending.
    pub(crate) last_acked: Mutex<HashMap<(String, String), String>>,
}

impl LiteTopics {
    pub(super) fn new(names: BTreeSet<String>) -> Self {
        Self { has_subscribed: (!names.is_empty()).into(), names: names.into(), ..Self::default() }
    }

    pub(super) fn list(&self) -> Vec<String> {
        lock(&self.names).iter().cloned().collect()
    }

    pub(crate) fn is_wanted(&self, name: &str) -> bool {
        !self.has_subscribed.load(Ordering::Relaxed) || lock(&self.names).contains(name)
    }

    /// For when a broker may have forgotten the set. Nothing else would show that: polls are just
    /// empty.
    pub(crate) fn resend(&self) {
        self.resend_wanted.notify_one();
    }
}
