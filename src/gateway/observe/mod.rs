//! What the gateway reports. `audit` records what clients and operators do and which clients are
//! refused, `traffic` keeps each client's figures and their `history`, and `metrics` gives
//! Prometheus their sums and the counts of RPCs. Recording a client's activity never waits for the audit log's disk.

mod audit;
mod history;
mod metrics;
mod traffic;

pub use self::audit::Summary;
pub(crate) use self::audit::{Audit, Event, Operator, OverrideEvent, Refusals};
pub(crate) use self::history::{SPAN_SECONDS, unix_seconds};
pub(crate) use self::metrics::{Metrics, Series};
pub(crate) use self::traffic::{RATE_WINDOW, Traffic, add_row};
