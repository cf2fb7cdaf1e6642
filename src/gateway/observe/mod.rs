//! What the gateway reports: the audit log, the Prometheus metrics, and refusals of clients, which
//! go to the log and the audit log. Recording a client's activity never waits for I/O.

mod audit;
mod metrics;
mod refusals;

pub use self::audit::Summary;
pub(crate) use self::audit::{Audit, Event, OverrideEvent};
pub(crate) use self::metrics::{Metrics, Series};
pub(crate) use self::refusals::Refusals;
