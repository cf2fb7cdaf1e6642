//! Client ids by selector term, so that a query costs what it returns and not what is connected.

use std::collections::{BTreeSet, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use super::selector::{self, Selector};
use crate::wire::v1::Client;

type Ids = BTreeSet<Arc<str>>;

#[derive(Default)]
pub(super) struct Index {
    all: Ids,
    by_term: HashMap<String, Ids>,
}

impl Index {
    pub(super) fn insert(&mut self, id: &Arc<str>, client: &Client) {
        self.all.insert(id.clone());
        for (key, value) in selector::terms_of(client) {
            self.by_term.entry(term(key, value)).or_default().insert(id.clone());
        }
    }

    pub(super) fn remove(&mut self, client: &Client) {
        let id = client.client_id.as_str();
        self.all.remove(id);
        for (key, value) in selector::terms_of(client) {
            let term = term(key, value);
            if self.by_term.get_mut(&term).is_some_and(|ids| ids.remove(id) && ids.is_empty()) {
                self.by_term.remove(&term);
            }
        }
    }

    /// The ids above `after` that meet the selector's rarest term, in order.
    pub(super) fn candidates(
        &self,
        selector: &Selector,
        after: &str,
    ) -> impl Iterator<Item = &Arc<str>> {
        static NONE: Ids = Ids::new();
        let sets = selector.terms().iter().map(|t| self.by_term.get(&term(&t.key, &t.value)));
        let rarest = sets.map(|ids| ids.unwrap_or(&NONE)).min_by_key(|ids| ids.len());
        rarest.unwrap_or(&self.all).range::<str, _>((Bound::Excluded(after), Bound::Unbounded))
    }
}

/// No key holds `=`, so this is unambiguous.
fn term(key: &str, value: &str) -> String {
    [key, "=", value].concat()
}
