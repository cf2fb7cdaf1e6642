//! Reaching a proxy: TLS, connections, the client's identity, and signed RPCs.

pub(crate) mod body_pump;
mod connection;
mod connector;
mod frame;
mod identity;
mod lookup;
mod option_names;
mod race;
mod reply;
mod rpc;
mod socket;
mod tls;
mod tunnel;

pub(crate) use connection::Connection;
pub(crate) use connector::{Connector, Handshake};
pub(crate) use identity::{Identity, random};
pub(crate) use option_names::OptionNames;
pub(crate) use race::{STAGGER, race};
pub(crate) use reply::{Replies, WithSize};
pub(crate) use rpc::{AckReply, Rpc, grpc_error, no_reply};
pub(crate) use socket::ByteStream;
#[cfg(feature = "gateway")]
pub(crate) use {
    frame::{PREFIX_BYTES, frame, start_frame},
    socket::Driver,
    tls::{crypto_provider, obsolete_certificate},
};
