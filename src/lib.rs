//! One client core for Apache RocketMQ 5.
//!
//! Make a [`Config`] with [`Config::builder`], give it to a [`Producer`], a [`SimpleConsumer`], a
//! [`PushConsumer`] or a [`PullConsumer`], and [`start`](Session::start) that. Each of them
//! dereferences to a [`Session`], which has what all clients share.

mod error;

#[allow(unsafe_code)]
mod sys;

mod runtime;

mod rate;

mod callback_pool;

mod callback;

// Public for `rmqctl` and the tests, and no part of the stable API: it changes with prost and tonic.
#[doc(hidden)]
pub mod wire;

mod endpoint;

mod properties;

mod config;

mod settings;

mod transport;

mod message;

mod metrics;

mod remoting;

mod session;

mod batching;

mod producer;

mod consumer;

pub mod mock;

#[allow(unsafe_code)]
mod ffi;

#[cfg(feature = "gateway")]
pub mod gateway;

/// The type of a message's body.
pub use bytes::Bytes;
pub use callback::Watch;
pub use config::{
    Change, ClientType, Config, ConfigBuilder, Credentials, Diagnostic, DynamicConfig, DynamicKey,
    Entry, Filter, FilterType, LogLevel, Reloaded, Report, Source, Update,
};
#[doc(hidden)]
pub use consumer::Progress;
pub use consumer::{PullConsumer, PushConsumer, SimpleConsumer};
pub use endpoint::{Address, Endpoints};
pub use error::{Error, ErrorKind, Result};
pub use message::{Message, MessageType, Position, ReceivedMessage, TopicQueue};
pub use metrics::Statistics;
pub use producer::{PendingSend, Producer, SendReceipt, Transaction};
pub use properties::ClientProperties;
#[doc(hidden)]
pub use remoting::fuzzing;
pub use session::{
    CloseSignal, ConsumeResult, Event, Health, HealthStatus, LogRecord, MessageQueue,
    ProvidedCredentials, Route, Session, TransactionResolution,
};
pub use settings::{Language, UserAgent, encode_settings};

/// The version of this library, as sent to the server in the user agent.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
