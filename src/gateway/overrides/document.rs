//! Operators' overrides as one document: its stored form, its limits, and which override wins.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tonic::Status;

use super::entry::{Change, Origin, Override};
use crate::config::restriction;
use crate::error::printable;
use crate::gateway::common::Selector;
use crate::wire::v1::Client;

/// Format 1 is the same without percentages, expiries, authors, reasons, history, and selectors
/// that are not plain. It is read as it is, and the next change is written in this one.
pub(crate) const FORMAT_VERSION: u32 = 2;
/// The most that a client takes.
const MAX_OVERRIDES: usize = 2048;
/// Under etcd's limit on a request.
const MAX_DOCUMENT_BYTES: usize = 1 << 20;
const MAX_HISTORY: usize = 200;

#[derive(Clone, Default)]
pub(crate) struct Document {
    /// How many changes have been made.
    pub(crate) revision: u64,
    /// Sorted by key and selector. Those that had expired when it was read are left out.
    pub(crate) overrides: Vec<Arc<Override>>,
    pub(crate) history: VecDeque<Arc<Change>>,
    pub(super) is_format_1: bool,
    /// The replicas that read only format 1, and so keep the document in it.
    pub(super) old_replicas: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored<O, C> {
    version: u32,
    revision: u64,
    overrides: Vec<O>,
    #[serde(default = "Vec::new", skip_serializing_if = "Vec::is_empty")]
    history: Vec<C>,
}

fn compare(entry: &Override, key: &str, selector: &Selector) -> Ordering {
    entry.key.as_str().cmp(key).then_with(|| entry.selector.order().cmp(selector.order()))
}

/// The value that one key's overrides give a client; see [`Document::matching`].
pub(crate) fn value_of(entries: &[&Arc<Override>]) -> String {
    let values = entries.iter().map(|entry| entry.value.as_str());
    entries.first().and_then(|best| restriction::in_force(&best.key, values)).unwrap_or_default()
}

impl Document {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct AnyVersion {
            version: u64,
        }
        let damaged = |cause: &dyn ToString| {
            let cause = printable(&cause.to_string());
            format!("it is damaged ({cause}); restore it, or remove it to start with no overrides")
        };
        let (text, false) = encoding_rs::UTF_8.decode_with_bom_removal(bytes) else {
            return Err(damaged(&"it is not UTF-8"));
        };
        let AnyVersion { version } = serde_json::from_str(&text).map_err(|e| damaged(&e))?;
        if !(1..=FORMAT_VERSION.into()).contains(&version) {
            return Err(format!(
                "it has format version {version}, and this gateway reads only up to version \
                 {FORMAT_VERSION}; run the rmqctl that wrote it, or a newer one"
            ));
        }
        let Stored::<Override, Change> { revision, mut overrides, history, .. } =
            serde_json::from_str(&text).map_err(|e| damaged(&e))?;
        overrides.sort_by(|a, b| compare(a, &b.key, &b.selector));
        let repeats =
            |pair: &&[Override]| compare(&pair[0], &pair[1].key, &pair[1].selector).is_eq();
        if let Some([twice, _]) = overrides.windows(2).find(repeats) {
            return Err(damaged(&format!("{} for {} is there twice", twice.key, twice.selector)));
        }
        if overrides.len() > MAX_OVERRIDES {
            return Err(damaged(&format!("it has over {MAX_OVERRIDES} overrides")));
        }
        if revision == u64::MAX || overrides.iter().any(|entry| entry.revision > revision) {
            return Err(damaged(&"its revision does not fit those of its overrides"));
        }
        let document = Self {
            revision,
            overrides: overrides.into_iter().map(Arc::new).collect(),
            history: history.into_iter().map(Arc::new).collect(),
            is_format_1: version == 1,
            old_replicas: Vec::new(),
        };
        Ok(document.without_expired())
    }

    pub(crate) fn to_text(&self) -> serde_json::Result<String> {
        let stored = Stored {
            version: if self.is_format_1 { 1 } else { FORMAT_VERSION },
            revision: self.revision,
            overrides: self.overrides.iter().map(Arc::as_ref).collect(),
            history: self.history.iter().map(Arc::as_ref).collect(),
        };
        Ok(serde_json::to_string_pretty(&stored)? + "\n")
    }

    /// An expiry needs no write, so it happens on time while the storage is down too.
    pub(super) fn without_expired(mut self) -> Self {
        let now = Timestamp::now();
        self.overrides.retain(|entry| !entry.has_expired(now));
        self
    }

    /// The document after `change`, and its text.
    pub(super) fn with(&self, mut change: Change) -> tonic::Result<(Self, String)> {
        let is_format_1 = !self.old_replicas.is_empty();
        let mut next = Self { revision: change.revision, is_format_1, ..self.clone() };
        if let Some(new) = change.new.as_mut().filter(|_| is_format_1) {
            if !new.fits_format_1() {
                return Err(Status::failed_precondition(format!(
                    "--ttl, --percent, --reason, != and lists need every replica upgraded; \
                     leave them out, or upgrade {}",
                    self.old_replicas.join(", ")
                )));
            }
            new.origin = Origin { time: change.origin.time.clone(), ..Origin::default() };
        }
        if let Some(Override { key, selector, .. }) = change.new.as_ref().or(change.old.as_ref()) {
            let place = self.position(key, selector);
            let replaced = place.map_or_else(|at| at..at, |at| at..at + 1);
            next.overrides.splice(replaced, change.new.clone().map(Arc::new));
        }
        next.history.extend((!is_format_1).then(|| Arc::new(change)));
        let mut dropped = next.history.len().saturating_sub(MAX_HISTORY);
        // The history gets only the room that the overrides leave.
        loop {
            next.history.drain(..dropped);
            let text = next.to_text().map_err(|cause| Status::internal(cause.to_string()))?;
            if next.overrides.len() <= MAX_OVERRIDES && text.len() <= MAX_DOCUMENT_BYTES {
                return Ok((next, text));
            }
            if next.history.is_empty() {
                return Err(Status::resource_exhausted(format!(
                    "the limit is {MAX_OVERRIDES} overrides and 1 MiB in all; delete some first"
                )));
            }
            dropped = next.history.len().div_ceil(2);
        }
    }

    pub(crate) fn get(&self, key: &str, selector: &Selector) -> Option<&Arc<Override>> {
        self.position(key, selector).ok().map(|at| &self.overrides[at])
    }

    /// The overrides that match `client`, by key and with the one that wins first.
    pub(crate) fn matching(&self, client: &Client) -> BTreeMap<&str, Vec<&Arc<Override>>> {
        let mut matching = BTreeMap::<&str, Vec<_>>::new();
        for entry in self.overrides.iter().filter(|entry| entry.matches(client)) {
            matching.entry(&entry.key).or_default().push(entry);
        }
        for entries in matching.values_mut() {
            entries.sort_by_key(|entry| Reverse((entry.selector.narrowness(), entry.revision)));
        }
        matching
    }

    fn position(&self, key: &str, selector: &Selector) -> Result<usize, usize> {
        self.overrides.binary_search_by(|entry| compare(entry, key, selector))
    }
}
