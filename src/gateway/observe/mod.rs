//! What the gateway reports. `audit` records what clients and operators do and which clients are
//! refused, and `metrics` counts RPCs for Prometheus. Recording a client's activity never waits for
//! the audit log's disk.

mod audit;
mod metrics;

pub use self::audit::Summary;
pub(crate) use self::audit::{Audit, Event, Operator, OverrideEvent, Refusals};
pub(crate) use self::metrics::{Metrics, Series};
