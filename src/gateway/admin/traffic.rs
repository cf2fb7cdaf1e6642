//! Sums this replica's traffic figures by clients' labels.

use std::collections::BTreeMap;

use tonic::{Result, Status};

use super::context::{AdminContext, invalid, unknown};
use crate::gateway::clients::{ClientCache, Registry};
use crate::gateway::common::selector::{self, Selector, TOPIC};
use crate::gateway::observe::add_row;
use crate::wire::v1::{GetTrafficRequest, TrafficPoint, TrafficRow};

const MAX_KEYS: usize = 8;
const MAX_ROWS: usize = 100_000;

pub(crate) fn rows(registry: &Registry, query: &GetTrafficRequest) -> Result<Vec<TrafficRow>> {
    let selector = Selector::new(query.selector.clone()).map_err(invalid)?;
    if query.group_by.len() > MAX_KEYS {
        return Err(Status::invalid_argument(format!("group by {MAX_KEYS} keys at most")));
    }
    query.group_by.iter().try_for_each(|key| selector::check_key(key)).map_err(invalid)?;
    let (is_by_topic, mut rows) = (query.group_by.iter().any(|key| key == TOPIC), BTreeMap::new());
    for found in registry.controls(&selector) {
        let labels = query.group_by.iter().filter(|key| *key != TOPIC).filter_map(|key| {
            Some((key.clone(), selector::values(&found.client, key).first()?.clone()))
        });
        let labels = BTreeMap::from_iter(labels);
        // A client counts once in each of its rows, and has one even while it is idle.
        let mut own = BTreeMap::<Option<String>, TrafficRow>::new();
        let idle = found.client.topics.iter().map(|topic| (topic.clone(), TrafficRow::default()));
        let topics =
            found.state.with_listing(|listing| listing.traffic.rows()).into_iter().flatten();
        for (topic, row) in topics.chain(idle).filter(|(topic, _)| selector.allows_topic(topic)) {
            add_row(own.entry(is_by_topic.then_some(topic)).or_default(), row);
        }
        if own.is_empty() {
            own.insert(None, TrafficRow::default());
        }
        for (topic, row) in own {
            let mut by = labels.clone();
            by.extend(topic.map(|topic| (TOPIC.to_owned(), topic)));
            add_row(rows.entry(by).or_default(), TrafficRow { clients: 1, ..row });
        }
        if rows.len() > MAX_ROWS {
            let problem =
                format!("the answer would have over {MAX_ROWS} rows; select fewer clients");
            return Err(Status::resource_exhausted(problem));
        }
    }
    Ok(rows.into_iter().map(|(by, row)| TrafficRow { by, ..row }).collect())
}

/// That of one client, or with no id that of all.
pub(crate) fn history(context: &AdminContext, id: &str) -> Result<Vec<TrafficPoint>> {
    if id.is_empty() {
        return Ok(context.metrics.history());
    }
    let state = context.registry.state_of(id, &ClientCache::default());
    state.with_listing(|listing| listing.traffic.history()).ok_or_else(|| unknown(id))
}
