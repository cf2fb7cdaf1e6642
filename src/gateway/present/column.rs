//! The figures that are shown for a row of traffic, and how each is worked out.

use std::cmp::Reverse;

use self::Formula::{Clients, Level, Mean, PerSecond};
use crate::gateway::observe::RATE_WINDOW;
use crate::wire::v1::{Figures, TrafficRow};

type Pick = fn(&Figures) -> Option<u64>;

/// Where a column's value comes from.
#[derive(Clone, Copy)]
pub enum Formula {
    /// The row's clients.
    Clients,
    /// What a total has lately grown by.
    PerSecond(Pick),
    /// Microseconds over a count, in milliseconds.
    Mean(Pick, Pick),
    /// A figure as it is now.
    Level(Pick),
}

/// One figure of a table.
#[derive(Clone, Copy)]
pub struct Column {
    /// What it is called in order to sort by it.
    pub name: &'static str,
    /// Its heading.
    pub title: &'static str,
    /// Where it comes from.
    pub formula: Formula,
}

const fn column(name: &'static str, title: &'static str, formula: Formula) -> Column {
    Column { name, title, formula }
}

pub(crate) const CLIENTS: Column = column("clients", "Clients", Clients);
pub(crate) const SENT: Column = column("sent", "Sent/s", PerSecond(|it| it.sent));
pub(crate) const CONSUMED: Column = column("consumed", "Consumed/s", PerSecond(|it| it.consumed));
pub(crate) const FAILURES: Column = column("failures", "Failures/s", PerSecond(|it| it.failures));
pub(crate) const SEND_LATENCY: Column =
    column("send-latency", "Send ms", Mean(|it| it.send_micros, |it| it.send_attempts));
pub(crate) const HANDLER_LATENCY: Column =
    column("handler-latency", "Handler ms", Mean(|it| it.handler_micros, |it| it.handled));

/// In the order of a table.
pub const COLUMNS: [Column; 13] = [
    CLIENTS,
    SENT,
    column("sent-bytes", "Sent bytes/s", PerSecond(|it| it.sent_bytes)),
    column("received", "Received/s", PerSecond(|it| it.received)),
    column("received-bytes", "Received bytes/s", PerSecond(|it| it.received_bytes)),
    CONSUMED,
    FAILURES,
    column("retries", "Retries/s", PerSecond(|it| it.retries)),
    column("dead-letters", "Dead/s", PerSecond(|it| it.dead_letters)),
    SEND_LATENCY,
    HANDLER_LATENCY,
    column("buffered", "Buffered", Level(|it| it.buffered)),
    column("held", "Held", Level(|it| it.held)),
];

impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Column {
    /// The one with this [`name`](Self::name).
    pub fn named(name: &str) -> Option<Self> {
        COLUMNS.into_iter().find(|column| column.name == name)
    }

    /// `None` if it is known of none of the row's clients.
    pub fn of(self, row: &TrafficRow) -> Option<f64> {
        let (total, recent) = (row.total.as_ref(), row.recent.as_ref());
        match self.formula {
            Clients => Some(row.clients as f64),
            PerSecond(pick) => Some(pick(recent?)? as f64 / RATE_WINDOW.as_secs_f64()),
            Level(pick) => Some(pick(total?)? as f64),
            // The slowest listener may have finished nothing lately.
            Mean(micros, count) => [recent, total].into_iter().flatten().find_map(|figures| {
                let count = count(figures).filter(|count| *count > 0)?;
                Some((micros(figures)? / count) as f64 / 1000.0)
            }),
        }
    }

    /// Those that are known of some row. Bytes are shown only to someone who sorts by them.
    pub fn shown(rows: &[TrafficRow], sort: Option<Self>) -> Vec<Self> {
        let is_wanted = |it: &Self| !it.name.ends_with("-bytes") || sort == Some(*it);
        let is_known = |it: &Self| rows.iter().any(|row| it.of(row).is_some());
        COLUMNS.into_iter().filter(is_wanted).filter(is_known).collect()
    }

    /// Puts the highest of `first` on top, and else the rows with most failures, and then traffic.
    pub fn sort(rows: &mut [TrafficRow], first: Option<Self>) {
        let order = [first.unwrap_or(FAILURES), FAILURES, SENT, CONSUMED];
        // In thousandths, since floats have no order.
        let rank = |row: &TrafficRow| order.map(|it| it.of(row).map(|it| (it * 1000.0) as u64));
        rows.sort_by_cached_key(|row| Reverse(rank(row).map(Option::unwrap_or_default)));
    }
}
