//! Operators' overrides of clients' options. `entry` is one of them, `document` the whole set and
//! the rule for which wins, and `edit` a change of it. `store` keeps it in memory, a directory or
//! etcd. `control_stream` tracks what one client has been sent and has applied, and `enforced` is
//! what the gateway does for a client that applies none.

mod control_stream;
mod document;
mod edit;
mod enforced;
mod entry;
mod store;

pub(crate) use self::control_stream::{ControlGuard, ControlStream, MAX_KEY_BYTES, Outcome};
pub(crate) use self::document::value_of;
pub(crate) use self::edit::{Action, Edit, Edited};
pub(crate) use self::enforced::{METRICS_EXPORT, RETRY_BACKOFF, Restrictions, is_enforceable};
pub(crate) use self::entry::{Origin, Override, is_among};
pub(crate) use self::store::{Documents, Store};
