//! The listed clients by selector term, so that a query costs what it returns and not what is
//! connected.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::{BTreeSet, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use crate::config::closest;
use crate::gateway::common::{Selector, selector};
use crate::wire::v1::{Client, Term};

/// How many keys, or values of one key, a misspelt one is compared with.
const MAX_COMPARED: usize = 4096;

type Clients = BTreeSet<ById>;

#[derive(Default)]
pub(super) struct Index {
    all: Clients,
    by_key: HashMap<String, Values>,
}

#[derive(Default)]
struct Values {
    /// How many clients have the key. One with several topics counts once.
    clients: usize,
    by_value: HashMap<Arc<str>, Clients>,
    /// Each client's value of a property, by the address of its record. Reading it from the record
    /// would miss the processor's cache a dozen times for each client of a large fleet.
    by_client: HashMap<usize, Arc<str>>,
}

impl Index {
    pub(super) fn insert(&mut self, client: &Arc<Client>) {
        self.all.insert(ById(client.clone()));
        for (key, values) in selector::terms_of(client) {
            let known = self.by_key.entry(key.to_owned()).or_default();
            known.clients += 1;
            for value in values {
                let entry = known.by_value.entry(value.as_str().into());
                if client.properties.contains_key(key) {
                    known.by_client.insert(Arc::as_ptr(client).addr(), entry.key().clone());
                }
                entry.or_default().insert(ById(client.clone()));
            }
        }
    }

    pub(super) fn remove(&mut self, id: &str) {
        let Some(ById(client)) = self.all.take(id) else { return };
        for (key, values) in selector::terms_of(&client) {
            let Some(known) = self.by_key.get_mut(key) else { continue };
            for value in values.iter().map(String::as_str) {
                if known.by_value.get_mut(value).is_some_and(|it| it.remove(id) && it.is_empty()) {
                    known.by_value.remove(value);
                }
            }
            known.by_client.remove(&Arc::as_ptr(&client).addr());
            known.clients -= 1;
            if known.clients == 0 {
                self.by_key.remove(key);
            }
        }
    }

    /// The matching clients whose ids sort above `after`, in order. It reads only those that meet
    /// the selector's rarest term.
    pub(super) fn select(
        &self,
        selector: &Selector,
        after: &str,
    ) -> impl Iterator<Item = &Arc<Client>> {
        static NONE: Clients = Clients::new();
        let plain = selector.terms().iter().filter(|term| selector::is_plain(term));
        let sets = plain.map(|t| self.by_key.get(&t.key)?.by_value.get(&*t.value));
        let rarest = sets.map(|it| it.unwrap_or(&NONE)).min_by_key(|it| it.len());
        let is_exact = rarest.is_some() && selector.terms().len() == 1;
        let candidates =
            rarest.unwrap_or(&self.all).range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
        candidates.map(|it| &it.0).filter(move |client| is_exact || selector.matches(client))
    }

    /// Corrects typos: each key or value that no client has is replaced by the closest that one
    /// has.
    pub(super) fn correct(&self, terms: &[Term]) -> Vec<Term> {
        let mut corrected = Vec::new();
        for term @ Term { key, value, .. } in terms {
            if !selector::is_plain(term) {
                corrected.push(term.clone());
                continue;
            }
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
        selector::plain_term(key, value)
    }

    /// How many matching clients have each value of `key`, and under `None` how many have none, if
    /// any.
    pub(super) fn count(&self, selector: &Selector, key: &str) -> HashMap<Option<&str>, usize> {
        let known = self.by_key.get(key);
        if selector.terms().is_empty() {
            let without = self.all.len() - known.map_or(0, |known| known.clients);
            let with = known.into_iter().flat_map(|known| &known.by_value);
            let with = with.map(|(value, clients)| (Some(&**value), clients.len()));
            return with.chain((without > 0).then_some((None, without))).collect();
        }
        let mut counts = HashMap::new();
        let mut add = |value| *counts.entry(value).or_default() += 1;
        for client in self.select(selector, "") {
            match known.and_then(|known| known.by_client.get(&Arc::as_ptr(client).addr())) {
                Some(value) => add(Some(&**value)),
                None => match selector::values(client, key) {
                    [] => add(None),
                    values => values.iter().for_each(|value| add(Some(value))),
                },
            }
        }
        counts
    }
}

/// A client that sorts by its id. With only ids in the index, a query would have to look up each
/// one, which in a large fleet misses the processor's cache.
struct ById(Arc<Client>);

impl Borrow<str> for ById {
    fn borrow(&self) -> &str {
        &self.0.client_id
    }
}

impl Ord for ById {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.client_id.cmp(&other.0.client_id)
    }
}

impl PartialOrd for ById {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ById {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for ById {}
