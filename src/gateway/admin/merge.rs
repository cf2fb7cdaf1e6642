//! One answer out of those of several gateways. `rmqctl` merges by the same rules.

use std::collections::BTreeMap;

use crate::gateway::observe::add_row;
use crate::wire::v1::count_clients_response::Count;
use crate::wire::v1::get_override_status_response::Status;
use crate::wire::v1::list_dynamic_keys_response::Key;
use crate::wire::v1::list_refusals_response::Refusal;
use crate::wire::v1::{ClientOutcome, Override, TrafficPoint, TrafficRow};

/// Each client once, in order of ids. If two gateways report it, the lower-numbered state wins, so
/// no veto is lost.
pub fn outcomes(all: impl IntoIterator<Item = ClientOutcome>) -> Vec<ClientOutcome> {
    let mut all = Vec::from_iter(all);
    all.sort_by(|a, b| (&a.client_id, a.state).cmp(&(&b.client_id, b.state)));
    all.dedup_by(|a, b| a.client_id == b.client_id);
    all
}

/// Joins the clients of overrides that agree in key, selector and value.
pub fn statuses(all: impl IntoIterator<Item = Status>) -> Vec<Status> {
    let mut joined = BTreeMap::new();
    for Status { entry, clients } in all {
        let Override { key, selector, value, .. } = entry.clone().unwrap_or_default();
        let terms =
            Vec::from_iter(selector.into_iter().map(|term| (term.key, term.value, term.is_list)));
        joined.entry((key, terms, value)).or_insert((entry, Vec::new())).1.extend(clients);
    }
    let status = |(entry, clients)| Status { entry, clients: outcomes(clients) };
    joined.into_values().map(status).collect()
}

/// The totals for each value.
pub fn counts(all: impl IntoIterator<Item = Count>) -> Vec<Count> {
    let totals = sum(all.into_iter().map(|count| (count.value, count.clients)));
    totals.map(|(value, clients)| Count { value, clients }).collect()
}

/// The totals for each key.
pub fn keys(all: impl IntoIterator<Item = Key>) -> Vec<Key> {
    let totals = sum(all.into_iter().map(|key| (key.key, key.clients)));
    totals.map(|(key, clients)| Key { key, clients }).collect()
}

/// One row for each set of labels.
pub fn traffic(all: impl IntoIterator<Item = TrafficRow>) -> Vec<TrafficRow> {
    let mut rows = BTreeMap::new();
    for mut row in all {
        add_row(rows.entry(std::mem::take(&mut row.by)).or_default(), row);
    }
    rows.into_iter().map(|(by, row)| TrafficRow { by, ..row }).collect()
}

/// One point for each time, oldest first.
pub fn history(all: impl IntoIterator<Item = TrafficPoint>) -> Vec<TrafficPoint> {
    let mut points = BTreeMap::<_, TrafficPoint>::new();
    for point in all {
        let sum = points.entry(point.time.map(|time| time.seconds)).or_default();
        sum.time = point.time;
        sum.sent_per_s += point.sent_per_s;
        sum.consumed_per_s += point.consumed_per_s;
        sum.failures_per_s += point.failures_per_s;
    }
    points.into_values().collect()
}

/// Oldest first.
pub fn refusals(all: impl IntoIterator<Item = Refusal>) -> Vec<Refusal> {
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|refusal| refusal.time.map(|time| (time.seconds, time.nanos)));
    all
}

pub(super) fn sum<K: Ord>(parts: impl Iterator<Item = (K, u64)>) -> impl Iterator<Item = (K, u64)> {
    let mut totals = BTreeMap::<K, u64>::new();
    parts.for_each(|(key, part)| *totals.entry(key).or_default() += part);
    totals.into_iter()
}
