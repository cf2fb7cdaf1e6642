//! The client port. Start at `dispatch`, which takes each RPC through `admission` and `observer`
//! and then routes it. `telemetry` inspects Settings, `control_service` serves control streams, and
//! `drain` ends long polls at a shutdown. The reply comes from `upstream`, or from `standalone`
//! when the RPC is not relayed.

mod admission;
mod context;
mod control_service;
mod dispatch;
mod drain;
mod observer;
mod standalone;
mod telemetry;
mod upstream;

pub(crate) use self::context::ProxyContext;
pub(crate) use self::dispatch::serve;
pub(crate) use self::upstream::{Health, Upstream};
