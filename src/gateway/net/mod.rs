//! Sockets, TLS, HTTP/2 and gRPC framing, with no gateway policy. `listener` accepts connections
//! and `h2_server` serves each one; `grpc` frames the bodies, and `peek` looks into them. `remote`
//! is a server to connect to. `tls` and `token` are credentials, which `file` reads and reloads.

pub(super) mod file;
pub(super) mod grpc;
mod h2_server;
mod inline_waker;
mod listener;
pub(super) mod peek;
mod remote;
mod tls;
mod token;

pub(crate) use self::file::{Reloaded, Reloader};
pub(crate) use self::grpc::{Packet, Reader, Request, Response};
pub(crate) use self::h2_server::{Handler, MAX_CALLS_PER_CONNECTION, PING_INTERVAL, Server};
pub(crate) use self::inline_waker::poll_inline;
pub(crate) use self::listener::{Acceptor, Listener, Socket};
pub use self::remote::Remote;
pub(crate) use self::remote::{ADMIN_FLAGS, ETCD_FLAGS, OTLP_FLAGS, REPLICA_FLAGS, UPSTREAM_FLAGS};
pub use self::tls::Certificate;
pub(crate) use self::tls::ServerTls;
pub use self::token::Token;
pub(crate) use self::token::{TokenDigest, random_hex};
