//! Traffic figures: those of one client for each of its topics, and their sums for `/metrics`.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use super::history::{Counts, History, unix_seconds};
use crate::error::printable;
use crate::runtime::lock;
use crate::wire::v1::{Figures, TrafficError, TrafficPoint, TrafficReport, TrafficRow};

/// Rates are those of the last whole seconds of this.
pub(crate) const RATE_WINDOW: Duration = Duration::from_secs(5);
const SECONDS: usize = RATE_WINDOW.as_secs() as usize + 1;
/// For one client, and for one set of labels. Further ones count as [`OTHER_TOPICS`].
const MAX_TOPICS: usize = 256;
const MAX_TOPIC_BYTES: usize = 255;
const OTHER_TOPICS: &str = "__overflow__";

/// One field of [`Figures`].
pub(super) struct Figure {
    /// Its name on `/metrics`, and what it means.
    pub(super) metric: &'static str,
    pub(super) help: &'static str,
    field: fn(&mut Figures) -> &mut Option<u64>,
}

impl Figure {
    /// A level, where the others are totals.
    pub(super) fn is_level(&self) -> bool {
        !self.metric.ends_with("_total")
    }

    fn of(&self, mut figures: Figures) -> Option<u64> {
        *(self.field)(&mut figures)
    }
}

macro_rules! figures {
    ($($field:ident $metric:literal $help:literal,)*) => {
        [$(Figure { metric: $metric, help: $help, field: |it| &mut it.$field },)*]
    };
}

const COUNT: usize = 14;
/// Where [`FIGURES`] has those that a [`History`] keeps.
pub(super) const IN_HISTORY: [usize; 3] = [0, 3, 5];
pub(super) const FIGURES: [Figure; COUNT] = figures![
    sent "sent_messages_total" "Messages that the server has stored.",
    sent_bytes "sent_bytes_total" "Their size.",
    received "received_messages_total" "Messages delivered to consumers.",
    consumed "consumed_messages_total" "Messages acknowledged, or pulled.",
    received_bytes "received_bytes_total" "The size of those delivered.",
    failures "failed_messages_total" "Sends that failed, and messages that a listener failed.",
    retries "retries_total" "Send attempts and deliveries after the first.",
    dead_letters "dead_letters_total" "Messages that clients moved to a dead-letter queue.",
    send_attempts "send_attempts_total" "Attempts to send a message.",
    send_micros "send_seconds_total" "Their time.",
    handled "handled_messages_total" "Messages that a listener has finished with.",
    handler_micros "handler_seconds_total" "Their time.",
    buffered "buffered_messages" "Sends that wait for their result.",
    held "held_messages" "Messages that consumers hold.",
];

/// Adds `more` to `sum`. A figure is known if either knows it.
fn add(sum: &mut Figures, more: Figures) {
    for figure in &FIGURES {
        if let Some(amount) = figure.of(more) {
            let slot = (figure.field)(sum);
            *slot = Some(slot.unwrap_or(0).saturating_add(amount));
        }
    }
}

/// Adds the clients of `more` to `row`.
pub(crate) fn add_row(row: &mut TrafficRow, more: TrafficRow) {
    row.clients += more.clients;
    add(row.total.get_or_insert_default(), more.total.unwrap_or_default());
    add(row.recent.get_or_insert_default(), more.recent.unwrap_or_default());
    let time = |error: &Option<TrafficError>| error.as_ref()?.time.map(|it| (it.seconds, it.nanos));
    if time(&more.last_error) > time(&row.last_error) {
        row.last_error = more.last_error;
    }
}

/// One topic's figures, over all the clients that have had one set of labels.
#[derive(Default)]
pub(super) struct Sums {
    values: [AtomicU64; COUNT],
    /// A bit for each figure that any of them knows.
    known: AtomicU32,
}

impl Sums {
    pub(super) fn get(&self, index: usize) -> Option<u64> {
        (self.known.load(Relaxed) & (1 << index) != 0).then(|| self.values[index].load(Relaxed))
    }

    /// It wraps, so a level can fall.
    fn add(&self, index: usize, amount: u64) {
        if self.known.load(Relaxed) & (1 << index) == 0 {
            self.known.fetch_or(1 << index, Relaxed);
        }
        if amount != 0 {
            self.values[index].fetch_add(amount, Relaxed);
        }
    }
}

/// The sums of one set of labels. Only a client's first use of a topic takes the lock.
#[derive(Default)]
pub(super) struct SumsByTopic(pub(super) Mutex<BTreeMap<Box<str>, Arc<Sums>>>);

impl SumsByTopic {
    fn of(&self, topic: &str) -> Arc<Sums> {
        let mut all = lock(&self.0);
        let name = bounded(topic, all.contains_key(topic), all.len());
        all.entry(name.into()).or_default().clone()
    }
}

fn bounded(topic: &str, is_known: bool, count: usize) -> &str {
    if is_known || (count < MAX_TOPICS && topic.len() <= MAX_TOPIC_BYTES) {
        topic
    } else {
        OTHER_TOPICS
    }
}

fn this_second() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_secs()
}

/// One client's figures for one topic.
struct Meter {
    total: Figures,
    /// What each of the last seconds has added, up to `second`. Rates need no more precision.
    added: [[f32; COUNT]; SECONDS],
    second: u64,
    last_error: Option<(SystemTime, String)>,
    sums: Arc<Sums>,
}

impl Meter {
    /// Takes `total` as the new totals. With `is_past`, they come from before the gateway counted.
    /// It returns what that has added.
    fn set(&mut self, total: Figures, is_past: bool) -> Counts {
        let now = this_second();
        for second in (self.second + 1..=now).take(SECONDS) {
            self.added[second as usize % SECONDS] = [0.0; COUNT];
        }
        self.second = now;
        let (mut total, mut amounts) = (total, [0; COUNT]);
        for (index, figure) in FIGURES.iter().enumerate() {
            let old = (figure.field)(&mut self.total).unwrap_or(0);
            let Some(new) = *(figure.field)(&mut total) else { continue };
            let amount = match figure.is_level() {
                true => new.wrapping_sub(old),
                false if is_past => 0,
                false => new.saturating_sub(old),
            };
            self.added[now as usize % SECONDS][index] += amount as f32;
            self.sums.add(index, amount);
            amounts[index] = amount;
        }
        self.total = total;
        IN_HISTORY.map(|index| amounts[index])
    }

    fn row(&self) -> TrafficRow {
        let (now, mut recent) = (this_second(), self.total);
        let seconds = now.saturating_sub(RATE_WINDOW.as_secs())..now.min(self.second + 1);
        for (index, figure) in FIGURES.iter().enumerate() {
            let added = seconds.clone().map(|second| self.added[second as usize % SECONDS][index]);
            let slot = (figure.field)(&mut recent);
            *slot = slot
                .filter(|_| !figure.is_level())
                .map(|_| added.map(f64::from).sum::<f64>() as u64);
        }
        let last_error = self
            .last_error
            .clone()
            .map(|(time, message)| TrafficError { time: Some(time.into()), message });
        TrafficRow {
            total: Some(self.total),
            recent: Some(recent),
            last_error,
            ..Default::default()
        }
    }

    fn shift_levels(&self, sign: fn(u64) -> u64) {
        for (index, figure) in FIGURES.iter().enumerate().filter(|(_, it)| it.is_level()) {
            figure.of(self.total).into_iter().for_each(|level| self.sums.add(index, sign(level)));
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.shift_levels(u64::wrapping_neg);
    }
}

/// One client's figures: its own if it reports them, and otherwise what the gateway has counted.
#[derive(Default)]
pub(crate) struct Traffic {
    meters: BTreeMap<Box<str>, Box<Meter>>,
    sums: Arc<SumsByTopic>,
    /// In long steps, since every client has one.
    history: History<20>,
    pub(crate) is_reported: bool,
}

impl Traffic {
    /// From now on it adds to `sums`.
    pub(super) fn move_to(&mut self, sums: &Arc<SumsByTopic>) {
        self.sums = sums.clone();
        for (topic, meter) in &mut self.meters {
            meter.shift_levels(u64::wrapping_neg);
            meter.sums = sums.of(topic);
            meter.shift_levels(|level| level);
        }
    }

    fn meter(&mut self, topic: &str) -> Option<&mut Meter> {
        let is_known = self.meters.contains_key(topic);
        let name = bounded(topic, is_known, self.meters.len());
        if !is_known && !self.meters.contains_key(name) {
            let (total, added, second, last_error) = Default::default();
            let meter = Meter { total, added, second, last_error, sums: self.sums.of(name) };
            self.meters.insert(name.into(), Box::new(meter));
        }
        self.meters.get_mut(name).map(|meter| &mut **meter)
    }

    pub(crate) fn has(&self, topic: &str) -> bool {
        self.meters.contains_key(topic)
    }

    /// Adds what the gateway has seen.
    pub(crate) fn count(&mut self, topic: &str, more: Figures, error: Option<&str>) {
        let is_reported = self.is_reported;
        let Some(meter) = self.meter(topic).filter(|_| !is_reported) else { return };
        let mut total = meter.total;
        add(&mut total, more);
        let added = meter.set(total, false);
        if let Some(error) = error {
            meter.last_error = Some((SystemTime::now(), printable(error)));
        }
        self.history.add(unix_seconds(), added);
    }

    /// The first report of a stream has all that the client did before, which is no rate. Totals
    /// cannot be added up as they come, so topics over the limit are left out.
    pub(crate) fn take_report(&mut self, report: TrafficReport, is_first: bool) {
        self.is_reported = true;
        for (topic, total) in report.topics {
            if bounded(&topic, self.meters.contains_key(&*topic), self.meters.len()) == topic
                && let Some(added) = self.meter(&topic).map(|meter| meter.set(total, is_first))
            {
                self.history.add(unix_seconds(), added);
            }
        }
        for (topic, error) in report.errors {
            if let Some(meter) = self.meters.get_mut(&*topic) {
                meter.last_error = Some((SystemTime::now(), printable(&error)));
            }
        }
    }

    pub(crate) fn history(&self) -> Vec<TrafficPoint> {
        self.history.points(unix_seconds())
    }

    /// Each topic's figures, in a row that counts no client.
    pub(crate) fn rows(&self) -> Vec<(String, TrafficRow)> {
        self.meters.iter().map(|(topic, meter)| (topic.to_string(), meter.row())).collect()
    }
}
