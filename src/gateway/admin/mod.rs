//! The admin port. `port` serves HTTP and gRPC and enforces the `roles`, and `service` implements
//! the admin RPCs: from the registry in `list_clients` and `traffic`, by asking clients in `poll_clients`, and by
//! changing the store in `edit_override`. `replicas` repeats an RPC on the other replicas, and
//! `merge` joins their replies. The `console` is a web front end to those RPCs.

mod console;
mod context;
mod edit_override;
mod list_clients;
pub(super) mod merge;
mod poll_clients;
mod port;
mod replicas;
mod roles;
mod service;
mod traffic;

pub use self::console::for_browsing;
pub(crate) use self::context::AdminContext;
pub(crate) use self::port::AdminPort;
pub(crate) use self::replicas::Access;
pub use self::replicas::{AdminConnection, absence};
pub(crate) use self::roles::NamedTokens;
pub use self::roles::{Role, create_token};
