//! Operators' overrides of clients' options. `document` is the whole set and the rule for which
//! override wins, `store` keeps it in memory, a directory or etcd, and `control_stream` tracks what
//! one client has been sent and has applied.

mod control_stream;
mod document;
mod store;

pub(crate) use self::control_stream::{ControlGuard, ControlStream, MAX_KEY_BYTES, Outcome};
pub(crate) use self::document::{Edit, Edited, Override};
pub(crate) use self::store::{Documents, Store};
