//! The client port. Start at `dispatch`, which takes each RPC through `admission` and `observer`
//! and then routes it. `telemetry` inspects Settings, `control_service` serves control streams, and
//! `drain` ends long polls at a shutdown. The reply comes from `upstream`, or from `standalone`
//! when the RPC is not relayed. For the official SDKs, `tally` counts messages, and `restrict` and
//! `settings_rewrite` carry out overrides. `collector` passes clients' metrics on.

mod admission;
mod collector;
mod context;
mod control_service;
mod dispatch;
mod drain;
mod observer;
mod restrict;
mod settings_rewrite;
mod standalone;
mod tally;
mod telemetry;
mod upstream;

pub(crate) use self::collector::Collector;
pub(crate) use self::context::ProxyContext;
pub(crate) use self::dispatch::serve;
pub(crate) use self::upstream::{Health, Upstream};
