//! The connected clients. `registry` lists them, and `index` finds them by selector. `client_info`
//! builds a client's record from its headers and Settings, `client_state` is the part that
//! connections cache, and `command_channel` sends commands on a client's Telemetry stream.

pub(super) mod client_info;
mod client_state;
mod command_channel;
mod index;
mod registry;

pub(crate) use self::client_state::{ClientCache, ClientState, ProxyIndex};
pub(crate) use self::command_channel::{CommandChannel, StreamEnd};
pub(crate) use self::registry::{ClientChange, Controlled, Registry};
