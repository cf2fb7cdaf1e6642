//! Client ids by selector term, so that a query costs what it returns and not what is connected.

use std::collections::{BTreeSet, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use crate::config::closest;
use crate::gateway::common::{Selector, selector};
use crate::wire::v1::{Client, Term};

/// How many keys, or values of one key, a misspelt one is compared with.
const MAX_COMPARED: usize = 4096;

type Ids = BTreeSet<Arc<str>>;

#[derive(Default)]
pub(crate) struct Index {
    all: Ids,
    by_key: HashMap<String, Values>,
}

#[derive(Default)]
struct Values {
    /// How many clients have the key. One with several topics counts once.
    clients: usize,
    by_value: HashMap<Box<str>, Ids>,
}

impl Index {
    pub(crate) fn insert(&mut self, id: &Arc<str>, client: &Client) {
        self.all.insert(id.clone());
        for (key, values) in selector::terms_of(client) {
            let known = self.by_key.entry(key.to_owned()).or_default();
            known.clients += 1;
            for value in values {
                known.by_value.entry(value.as_str().into()).or_default().insert(id.clone());
            }
        }
    }

    pub(crate) fn remove(&mut self, client: &Client) {
        let id = client.client_id.as_str();
        self.all.remove(id);
        for (key, values) in selector::terms_of(client) {
            let Some(known) = self.by_key.get_mut(key) else { continue };
            for value in values.iter().map(String::as_str) {
                if known.by_value.get_mut(value).is_some_and(|ids| ids.remove(id) && ids.is_empty())
                {
                    known.by_value.remove(value);
                }
            }
            known.clients -= 1;
            if known.clients == 0 {
                self.by_key.remove(key);
            }
        }
    }

    /// The ids above `after` that meet the selector's rarest term, in order.
    pub(crate) fn candidates(
        &self,
        selector: &Selector,
        after: &str,
    ) -> impl Iterator<Item = &Arc<str>> {
        static NONE: Ids = Ids::new();
        let sets =
            selector.terms().iter().map(|t| self.by_key.get(&t.key)?.by_value.get(&*t.value));
        let rarest = sets.map(|ids| ids.unwrap_or(&NONE)).min_by_key(|ids| ids.len());
        rarest.unwrap_or(&self.all).range::<str, _>((Bound::Excluded(after), Bound::Unbounded))
    }

    /// Corrects typos: each key or value that no client has is replaced by the closest that one
    /// has.
    pub(crate) fn correct(&self, terms: &[Term]) -> Vec<Term> {
        let mut corrected = Vec::new();
        for Term { key, value } in terms {
            // Splits `app=billing,env=prod`, the syntax of other tools.
            let joined = format!("{key}={value}");
            let parts: Option<Vec<_>> =
                joined.split(',').map(|part| part.split_once('=')).collect();
            let parts =
                parts.filter(|_| !self.has(key, value)).unwrap_or_else(|| vec![(key, value)]);
            corrected.extend(parts.into_iter().map(|(key, value)| self.nearest(key.trim(), value)));
        }
        corrected
    }

    fn has(&self, key: &str, value: &str) -> bool {
        self.by_key.get(key).is_some_and(|known| known.by_value.contains_key(value))
    }

    fn nearest(&self, key: &str, value: &str) -> Term {
        let keys = || self.by_key.keys().map(String::as_str).take(MAX_COMPARED);
        let key = match self.by_key.contains_key(key) {
            true => key,
            // The second finds `rocketmq.topic` for `topic`.
            false => closest(key, keys())
                .or_else(|| keys().find(|it| self.has(it, value)))
                .unwrap_or(key),
        };
        let values = self.by_key.get(key).filter(|_| !self.has(key, value));
        let values = values.into_iter().flat_map(|known| known.by_value.keys().map(|it| &**it));
        let value = closest(value, values.take(MAX_COMPARED)).unwrap_or(value);
        Term { key: key.to_owned(), value: value.to_owned() }
    }

    /// How many clients have each value of `key`, and under `None` how many have none, if any.
    pub(crate) fn count(&self, key: &str) -> impl Iterator<Item = (Option<&str>, usize)> {
        let known = self.by_key.get(key);
        let without = self.all.len() - known.map_or(0, |known| known.clients);
        let with = known.into_iter().flat_map(|known| &known.by_value);
        with.map(|(value, ids)| (Some(&**value), ids.len()))
            .chain((without > 0).then_some((None, without)))
    }
}
