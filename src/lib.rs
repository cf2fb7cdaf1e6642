//! One client core for Apache RocketMQ 5.

mod error;

#[allow(unsafe_code)]
mod sys;

mod runtime;

mod callback;

pub mod wire;

mod endpoint;

mod properties;

mod config;

#[cfg(feature = "gateway")]
pub mod gateway;

pub use callback::Subscription;
pub use config::{
    Change, ClientType, Config, ConfigBuilder, Credentials, Diagnostic, DynamicConfig, DynamicKey,
    Entry, Filter, FilterType, LogLevel, Reloaded, Report, Source, Update,
};
pub use endpoint::{Address, Endpoints};
pub use error::{Error, ErrorKind, Result};
pub use properties::ClientProperties;

/// The version of this library, as sent to the server in the user agent.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
