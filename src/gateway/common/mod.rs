//! Small types that several folders need, and that depend on none of them: the RPC methods,
//! selectors of clients, the escaping of clients' text, and a throttle for log lines.

pub(super) mod escape;
mod log_throttle;
mod method;
pub(super) mod selector;

pub(crate) use self::log_throttle::LogThrottle;
pub(crate) use self::method::Method;
pub(crate) use self::selector::{Selector, kebab, label, language_name};
