//! Operators' overrides as one document: its stored form, its limits, and which override wins.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tonic::Status;

use crate::config::is_same_value;
use crate::error::printable;
use crate::gateway::common::Selector;
use crate::wire::v1::{self, Client};

const FORMAT_VERSION: u64 = 1;
/// The most that a client takes.
const MAX_OVERRIDES: usize = 2048;
/// Under etcd's limit on a request.
const MAX_DOCUMENT_BYTES: usize = 1 << 20;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Override {
    pub(crate) key: String,
    pub(crate) value: String,
    #[serde(rename = "where")]
    pub(crate) selector: Selector,
    pub(crate) revision: u64,
    /// RFC 3339. It is only ever shown.
    time: String,
}

impl Override {
    /// One that is not stored yet.
    pub(crate) fn new(key: String, value: String, selector: Selector) -> Self {
        Self { key, value, selector, revision: 0, time: String::new() }
    }

    pub(crate) fn to_wire(&self) -> v1::Override {
        let time = self.time.parse::<Timestamp>().ok();
        v1::Override {
            key: self.key.clone(),
            value: self.value.clone(),
            selector: self.selector.terms().to_vec(),
            revision: self.revision,
            update_time: time.map(|time| std::time::SystemTime::from(time).into()),
        }
    }

    fn compare(&self, key: &str, selector: &Selector) -> Ordering {
        self.key.as_str().cmp(key).then_with(|| self.selector.pairs().cmp(selector.pairs()))
    }

    fn rank(&self) -> impl Ord + use<> {
        (self.selector.narrowness(), self.revision)
    }
}

pub(crate) enum Edit {
    Set(Override),
    Delete { key: String, selector: Selector },
}

/// A document after an edit.
pub(crate) struct Edited {
    pub(crate) document: Arc<Document>,
    pub(crate) text: String,
    pub(crate) old: Option<Arc<Override>>,
    pub(crate) new: Option<Arc<Override>>,
}

impl Edited {
    /// Whether the edit set the value that the override had, and so left the document as it was.
    pub(crate) fn is_unchanged(&self) -> bool {
        self.old.as_ref().zip(self.new.as_ref()).is_some_and(|(old, new)| Arc::ptr_eq(old, new))
    }
}

#[derive(Clone, Default)]
pub(crate) struct Document {
    /// How many changes have been made.
    pub(crate) revision: u64,
    /// Sorted by key and selector.
    pub(crate) overrides: Vec<Arc<Override>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored<T> {
    version: u64,
    revision: u64,
    overrides: Vec<T>,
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
        if version != FORMAT_VERSION {
            return Err(format!(
                "it has format version {version}, and this gateway reads only version \
                 {FORMAT_VERSION}; run the rmqctl that wrote it, or a newer one"
            ));
        }
        let Stored::<Override> { revision, mut overrides, .. } =
            serde_json::from_str(&text).map_err(|e| damaged(&e))?;
        overrides.sort_by(|a, b| a.compare(&b.key, &b.selector));
        let repeats = |pair: &&[Override]| pair[0].compare(&pair[1].key, &pair[1].selector).is_eq();
        if let Some([twice, _]) = overrides.windows(2).find(repeats) {
            return Err(damaged(&format!("{} for {} is there twice", twice.key, twice.selector)));
        }
        if overrides.len() > MAX_OVERRIDES {
            return Err(damaged(&format!("it has over {MAX_OVERRIDES} overrides")));
        }
        if revision == u64::MAX || overrides.iter().any(|entry| entry.revision > revision) {
            return Err(damaged(&"its revision does not fit those of its overrides"));
        }
        Ok(Self { revision, overrides: overrides.into_iter().map(Arc::new).collect() })
    }

    pub(crate) fn to_text(&self) -> serde_json::Result<String> {
        let overrides = self.overrides.iter().map(Arc::as_ref).collect();
        let stored = Stored { version: FORMAT_VERSION, revision: self.revision, overrides };
        Ok(serde_json::to_string_pretty(&stored)? + "\n")
    }

    pub(crate) fn edited(&self, edit: &Edit) -> tonic::Result<Edited> {
        // A new revision would make the override win the ties that it now loses.
        if let Edit::Set(Override { key, selector, value, .. }) = edit
            && let Some(same) =
                self.get(key, selector).filter(|it| is_same_value(key, &it.value, value))
        {
            let (old, new) = (Some(same.clone()), Some(same.clone()));
            return Ok(Edited { document: Arc::new(self.clone()), text: String::new(), old, new });
        }
        let mut next = Self { revision: self.revision + 1, ..self.clone() };
        let (old, new) = match edit {
            Edit::Set(entry) => {
                let time = format!("{:.3}", Timestamp::now());
                let new = Arc::new(Override { revision: next.revision, time, ..entry.clone() });
                let place = self.position(&entry.key, &entry.selector);
                let old = place.ok().map(|at| next.overrides.remove(at));
                next.overrides.insert(place.unwrap_or_else(|at| at), new.clone());
                (old, Some(new))
            }
            Edit::Delete { key, selector } => {
                let at = self.position(key, selector).map_err(|_| self.absent(key, selector))?;
                (Some(next.overrides.remove(at)), None)
            }
        };
        let text = next.to_text().map_err(|cause| Status::internal(cause.to_string()))?;
        if next.overrides.len() > MAX_OVERRIDES || text.len() > MAX_DOCUMENT_BYTES {
            return Err(Status::resource_exhausted(format!(
                "the limit is {MAX_OVERRIDES} overrides and 1 MiB in all; delete some first"
            )));
        }
        Ok(Edited { document: Arc::new(next), text, old, new })
    }

    pub(crate) fn get(&self, key: &str, selector: &Selector) -> Option<&Arc<Override>> {
        self.position(key, selector).ok().map(|at| &self.overrides[at])
    }

    /// The override that wins on `client`, for each key that has one.
    pub(crate) fn winners(&self, client: &Client) -> BTreeMap<&str, &Arc<Override>> {
        let mut winners = BTreeMap::<&str, &Arc<Override>>::new();
        for entry in self.overrides.iter().filter(|entry| entry.selector.matches(client)) {
            let best = winners.entry(&entry.key).or_insert(entry);
            if entry.rank() > best.rank() {
                *best = entry;
            }
        }
        winners
    }

    fn position(&self, key: &str, selector: &Selector) -> Result<usize, usize> {
        self.overrides.binary_search_by(|entry| entry.compare(key, selector))
    }

    fn absent(&self, key: &str, selector: &Selector) -> Status {
        let others = self.overrides.iter().filter(|entry| entry.key == key);
        let others = Vec::from_iter(others.map(|entry| entry.selector.to_string())).join("; ");
        let problem = printable(&format!("there is no override of {key} for {selector}"));
        Status::not_found(match others.is_empty() {
            true => problem,
            false => format!("{problem}, only for: {}", printable(&others)),
        })
    }
}
