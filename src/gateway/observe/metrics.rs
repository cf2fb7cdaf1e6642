//! The gateway's health, and counts of RPCs and of messages by chosen client properties, in
//! Prometheus's text format.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::history::{Counts, History, unix_seconds};
use super::traffic::{FIGURES, IN_HISTORY, SumsByTopic, Traffic};
use crate::error::{Error, ErrorKind, Result};
use crate::gateway::common::{Method, escape};
use crate::properties::ClientProperties;
use crate::runtime::lock;
use crate::wire::v1::get_fleet_response::Storage;
use crate::wire::v1::{Client, GatewayStatus, TrafficPoint};

const MAX_LABELS: usize = 4;
const MAX_LABEL_SETS: usize = 500;
const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
const OVERFLOW: &str = "__overflow__";

type Counters = [AtomicU64; Method::LABELS.len()];

/// The counters of one set of label values.
#[derive(Default)]
pub(crate) struct Series {
    requests: Counters,
    errors: Counters,
    traffic: Arc<SumsByTopic>,
}

impl Series {
    /// Has a client's figures add to these from now on.
    pub(crate) fn adopt(&self, traffic: &mut Traffic) {
        traffic.move_to(&self.traffic);
    }

    pub(crate) fn count(&self, method: Method, failed: bool) {
        // `Method::Control` has no counter.
        let Some(requests) = self.requests.get(method as usize) else { return };
        requests.fetch_add(1, Relaxed);
        if failed {
            self.errors[method as usize].fetch_add(1, Relaxed);
        }
    }
}

pub(crate) struct Metrics {
    keys: Vec<String>,
    /// Keyed by the labels as they are printed, so no two lines can be alike.
    by_labels: Mutex<BTreeMap<String, Arc<Series>>>,
    /// For callers that are not listed, whose labels are all empty.
    pub(crate) unlisted: Arc<Series>,
    overflow: Arc<Series>,
    history: Mutex<History<5>>,
}

impl Metrics {
    pub(crate) fn new(keys: Vec<String>) -> Result<Self> {
        let refuse = |why: String| Err(Error::new(ErrorKind::Config, why));
        if keys.len() > MAX_LABELS {
            return refuse(format!("{} metric labels; the limit is {MAX_LABELS}", keys.len()));
        }
        let mut names = BTreeSet::new();
        for key in &keys {
            ClientProperties::check_entry(key, "").map_err(|e| e.context("bad metric label"))?;
            if let Some(name) = names.replace(label_name(key)) {
                return refuse(format!("two metric labels would both be called {name}"));
            }
        }
        let (unlisted, overflow) = (Arc::<Series>::default(), Arc::<Series>::default());
        let by_labels = BTreeMap::from([
            (labels(&keys, |_| OVERFLOW), overflow.clone()),
            (labels(&keys, |_| ""), unlisted.clone()),
        ]);
        Ok(Self {
            keys,
            by_labels: Mutex::new(by_labels),
            unlisted,
            overflow,
            history: Mutex::default(),
        })
    }

    /// Keeps the history of all clients. Sampling the sums spares each RPC a shared lock.
    pub(crate) async fn keep_sampling(self: Arc<Self>) {
        let mut before = Counts::default();
        loop {
            let mut totals = Counts::default();
            for series in lock(&self.by_labels).values() {
                for sums in lock(&series.traffic.0).values() {
                    for (total, index) in totals.iter_mut().zip(IN_HISTORY) {
                        *total = total.saturating_add(sums.get(index).unwrap_or(0));
                    }
                }
            }
            let added = std::array::from_fn(|at| totals[at].saturating_sub(before[at]));
            lock(&self.history).add(unix_seconds(), added);
            before = totals;
            tokio::time::sleep(SAMPLE_INTERVAL).await;
        }
    }

    pub(crate) fn history(&self) -> Vec<TrafficPoint> {
        lock(&self.history).points(unix_seconds())
    }

    pub(crate) fn series(&self, client: &Client) -> Arc<Series> {
        let labels =
            labels(&self.keys, |key| client.properties.get(key).map_or("", String::as_str));
        let mut by_labels = lock(&self.by_labels);
        if by_labels.len() >= MAX_LABEL_SETS && !by_labels.contains_key(&labels) {
            // Evicts the label sets that no client uses any more, such as those of old pods.
            by_labels.retain(|_, series| Arc::strong_count(series) > 1);
            if by_labels.len() >= MAX_LABEL_SETS {
                return self.overflow.clone();
            }
        }
        by_labels.entry(labels).or_default().clone()
    }

    pub(crate) fn render(&self, status: &GatewayStatus, lost_audit_records: u64) -> String {
        let mut page = String::new();
        render_status(&mut page, status);
        let name = describe(&mut page, "audit_lost_total", "counter", "Audit records not written.");
        let _ = writeln!(page, "{name} {lost_audit_records}");
        let name = describe(&mut page, "requests_total", "counter", "Calls that have ended.");
        self.render_counters(&mut page, &name, |series| &series.requests);
        let name = describe(&mut page, "errors_total", "counter", "Calls that have failed.");
        self.render_counters(&mut page, &name, |series| &series.errors);
        self.render_traffic(&mut page);
        page
    }

    fn render_traffic(&self, page: &mut String) {
        let mut all = Vec::new();
        for (labels, series) in lock(&self.by_labels).iter() {
            for (topic, sums) in lock(&series.traffic.0).iter() {
                all.push((format!("topic=\"{}\"{labels}", label_value(topic)), sums.clone()));
            }
        }
        for (index, figure) in FIGURES.iter().enumerate() {
            let kind = if figure.is_level() { "gauge" } else { "counter" };
            let name = describe(page, figure.metric, kind, figure.help);
            let unit = if name.ends_with("seconds_total") { 1e6 } else { 1.0 };
            for (labels, sums) in &all {
                if let Some(value) = sums.get(index) {
                    let _ = writeln!(page, "{name}{{{labels}}} {}", value as f64 / unit);
                }
            }
        }
    }

    fn render_counters(&self, page: &mut String, name: &str, pick: fn(&Series) -> &Counters) {
        for (labels, series) in lock(&self.by_labels).iter() {
            for (index, method) in Method::LABELS.iter().enumerate() {
                if series.requests[index].load(Relaxed) > 0 {
                    let count = pick(series)[index].load(Relaxed);
                    let _ = writeln!(page, "{name}{{method=\"{method}\"{labels}}} {count}");
                }
            }
        }
    }
}

fn render_status(page: &mut String, status: &GatewayStatus) {
    let mut gauge = |name, help, series: Vec<(String, i64)>| {
        let name = describe(page, name, "gauge", help);
        for (labels, value) in series {
            let _ = writeln!(page, "{name}{labels} {value}");
        }
    };
    let one = |value| vec![(String::new(), value)];
    gauge("clients", "Clients that are listed.", one(status.clients as i64));
    gauge("ready", "Whether /readyz succeeds.", one(status.not_ready.is_none().into()));
    gauge("replicas", "Replicas that this one knows of, itself too.", one(status.replicas as i64));
    let upstreams = status.upstreams.iter().map(|upstream| {
        (format!("{{address=\"{}\"}}", upstream.address), upstream.fault.is_none().into())
    });
    gauge("upstream_up", "Whether the last attempt to connect succeeded.", upstreams.collect());
    if status.storage() == Storage::Etcd {
        gauge("etcd_up", "Whether etcd can be used.", one(status.storage_fault.is_none().into()));
    }
    let expiries = status.certificates.iter().filter_map(|certificate| {
        Some((format!("{{port=\"{}\"}}", certificate.port), certificate.expire_time?.seconds))
    });
    let help = "When the port's certificate expires.";
    gauge("certificate_expiry_timestamp_seconds", help, expiries.collect());
}

fn describe(page: &mut String, name: &str, kind: &str, help: &str) -> String {
    let name = format!("rmq_gateway_{name}");
    let _ = writeln!(page, "# HELP {name} {help}\n# TYPE {name} {kind}");
    name
}

/// The prefix keeps a property such as `instance` apart from Prometheus's own labels.
fn label_name(key: &str) -> String {
    format!("client_{}", key.replace(['.', '-'], "_"))
}

fn labels<'a>(keys: &[String], value_of: impl Fn(&str) -> &'a str) -> String {
    let label = |key: &String| format!(",{}=\"{}\"", label_name(key), label_value(value_of(key)));
    keys.iter().map(label).collect()
}

fn label_value(text: &str) -> String {
    escape::escape(text).replace('\\', r"\\").replace('"', "\\\"")
}
