//! What an operator can do to the overrides, and the document that comes of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use tonic::{Result, Status};

use super::document::Document;
use super::entry::{Change, Origin, Override};
use crate::config::restriction::{self, ALL_TOPICS};
use crate::error::printable;
use crate::gateway::common::Selector;

pub(crate) struct Edit {
    pub(crate) action: Action,
    pub(crate) origin: Origin,
}

pub(crate) enum Action {
    Set(Override),
    /// Sets a list of topics, which keeps those that it had.
    AddTopics(Override),
    /// With `topics`, takes only those out of a list of them.
    Delete {
        key: String,
        selector: Selector,
        topics: BTreeSet<String>,
    },
    Undo {
        revision: u64,
    },
}

/// A document after an edit.
pub(crate) struct Edited {
    pub(crate) document: Arc<Document>,
    pub(crate) text: String,
    pub(crate) old: Option<Arc<Override>>,
    pub(crate) new: Option<Arc<Override>>,
}

impl Edited {
    /// Whether the edit set what the override had, and so left the document as it was.
    pub(crate) fn is_unchanged(&self) -> bool {
        self.old.as_ref().zip(self.new.as_ref()).is_some_and(|(old, new)| Arc::ptr_eq(old, new))
    }
}

type OldAndNew = (Option<Arc<Override>>, Option<Override>);

impl Edit {
    pub(crate) fn apply(&self, document: &Document) -> Result<Edited> {
        let (old, new) = self.action.plan(document)?;
        // A new revision would make the override win the ties that it now loses.
        if let Some((same, new)) = old.as_ref().zip(new.as_ref())
            && same.has_effect_of(new)
            && ["", &same.origin.reason].contains(&self.origin.reason.as_str())
        {
            let (document, text) = (Arc::new(document.clone()), String::new());
            return Ok(Edited { document, text, new: old.clone(), old });
        }
        let (revision, origin) = (document.revision + 1, self.origin.clone());
        let new = new.map(|new| match self.action {
            Action::Set(_) => Override { revision, origin: origin.clone(), ..new },
            Action::AddTopics(_) if !origin.reason.is_empty() || old.is_none() => {
                Override { revision, origin: origin.clone(), ..new }
            }
            // With its old revision, it wins and loses the ties that it did before.
            Action::Undo { .. } => new,
            // Blocked senders are still told who blocked them first, and why.
            _ => Override {
                revision,
                origin: Origin { time: origin.time.clone(), ..new.origin },
                ..new
            },
        });
        let change = Change { revision, origin, old: old.as_deref().cloned(), new: new.clone() };
        let (document, text) = document.with(change)?;
        Ok(Edited { document: Arc::new(document), text, old, new: new.map(Arc::new) })
    }
}

impl Action {
    fn plan(&self, document: &Document) -> Result<OldAndNew> {
        let current = |entry: &Override| document.get(&entry.key, &entry.selector).cloned();
        match self {
            Self::Set(entry) => Ok((current(entry), Some(entry.clone()))),
            Self::AddTopics(entry) => {
                let old = current(entry);
                let new =
                    old.as_ref().map_or_else(|| Ok(entry.clone()), |old| added(old, entry))?;
                Ok((old, Some(new)))
            }
            Self::Delete { key, selector, topics } => {
                let old =
                    document.get(key, selector).ok_or_else(|| absent(document, key, selector))?;
                Ok((Some(old.clone()), without(old, topics)?))
            }
            Self::Undo { revision } => {
                let change = document.history.iter().find(|change| change.revision == *revision);
                let unknown = || Status::not_found(format!("the history has no change {revision}"));
                let Change { old, new, .. } = &**change.ok_or_else(unknown)?;
                let now = current(new.as_ref().or(old.as_ref()).ok_or_else(unknown)?);
                let unexpired = |it: &Option<Override>| {
                    it.clone().filter(|it| !it.has_expired(Timestamp::now()))
                };
                let problem = match (now, unexpired(new), unexpired(old)) {
                    (None, _, None) => "there is nothing left to undo".to_owned(),
                    (None, None, old) => return Ok((None, old)),
                    (Some(now), Some(new), old) if now.has_effect_of(&new) => {
                        return Ok((Some(now), old));
                    }
                    (Some(now), ..) => {
                        format!(
                            "change {} came after it; undo that first",
                            stored_by(document, &now)
                        )
                    }
                    (None, ..) => "the override has been deleted since".to_owned(),
                };
                Err(Status::failed_precondition(format!(
                    "cannot undo change {revision}: {problem}"
                )))
            }
        }
    }
}

/// The change that last stored `entry`. An undo does so under the entry's old revision.
fn stored_by(document: &Document, entry: &Override) -> u64 {
    let is_entry = |new: &Override| new.revision == entry.revision;
    let last = document.history.iter().rfind(|change| change.new.as_ref().is_some_and(is_entry));
    last.map_or(entry.revision, |change| change.revision)
}

/// The list has one percentage and one expiry, which for topics that `new` does not name may only
/// move later.
fn added(old: &Override, new: &Override) -> Result<Override> {
    let (mut topics, named) = (restriction::topics(&old.value), restriction::topics(&new.value));
    let mut both = Override { origin: old.origin.clone(), ..new.clone() };
    if !topics.is_subset(&named) {
        if (old.percent, old.expires.is_some()) != (new.percent, new.expires.is_some()) {
            return Err(Status::failed_precondition(printable(&format!(
                "{} for {} has {} with another --ttl or --percent; name those topics too, or add a --where",
                old.key, old.selector, old.value
            ))));
        }
        both.expires = old.expires.max(new.expires);
    }
    topics.extend(named);
    Ok(Override { value: restriction::join(&topics), ..both })
}

fn without(old: &Override, named: &BTreeSet<String>) -> Result<Option<Override>> {
    if named.is_empty() {
        return Ok(None);
    }
    let mut topics = restriction::topics(&old.value);
    if topics.contains(ALL_TOPICS) && !named.contains(ALL_TOPICS) {
        let problem = format!("{} has every topic; name none to end that", old.key);
        return Err(Status::failed_precondition(problem));
    }
    if let Some(other) = named.iter().find(|topic| !topics.remove(*topic)) {
        let problem =
            format!("{} for {} is {}, which lacks {other}", old.key, old.selector, old.value);
        return Err(Status::not_found(printable(&problem)));
    }
    Ok((!topics.is_empty()).then(|| Override { value: restriction::join(&topics), ..old.clone() }))
}

fn absent(document: &Document, key: &str, selector: &Selector) -> Status {
    let others = document.overrides.iter().filter(|entry| entry.key == key);
    let others = Vec::from_iter(others.map(|entry| entry.selector.to_string())).join("; ");
    let problem = printable(&format!("there is no override of {key} for {selector}"));
    Status::not_found(match others.is_empty() {
        true => problem,
        false => format!("{problem}, only for: {}", printable(&others)),
    })
}
