//! What the session tells its host: events and log records.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::panic::catch_unwind;
use std::sync::Mutex;

use arc_swap::ArcSwap;

use crate::callback::Listeners;
use crate::config::LogLevel;
use crate::runtime::lock;

/// Past this many different warnings of the kind that is given once, no more are given.
const MAX_WARNINGS: usize = 4096;

/// Something that happened to a session. As JSON, the `event` field names the variant.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Event {
    /// Start-up has succeeded.
    #[non_exhaustive]
    Ready { client_id: String },
    /// A proxy has accepted the Settings on a new connection.
    #[non_exhaustive]
    Connected { address: String },
    /// That connection has ended, and the session is reconnecting.
    #[non_exhaustive]
    Disconnected { address: String, reason: String },
    /// The gateway in `control.endpoints` has accepted the Settings.
    #[non_exhaustive]
    GatewayConnected { address: String },
    /// That connection has ended. Messaging and the overrides in force are not affected.
    #[non_exhaustive]
    GatewayDisconnected { address: String, reason: String },
    /// The `server.*` values have arrived or changed; these are all of them.
    #[non_exhaustive]
    ServerSettings { values: BTreeMap<String, String> },
    /// A topic's route has arrived or changed.
    #[non_exhaustive]
    RouteChanged { topic: String },
    /// The server sent `stack-trace`, `verify-message`, `check-transaction` or `reconnect`.
    #[non_exhaustive]
    Command { command: String },
    /// Another member of an exclusive group has subscribed to this lite topic, so this client has
    /// dropped it.
    #[non_exhaustive]
    LiteTopicEvicted { lite_topic: String },
    /// The files were read again.
    #[non_exhaustive]
    Reloaded { changed: Vec<String>, needs_restart: Vec<String> },
    /// The files could not be used, and every value stays as it was.
    #[non_exhaustive]
    ReloadFailed { reason: String },
    /// The client has closed.
    #[non_exhaustive]
    Closed,
}

impl Event {
    fn level(&self) -> LogLevel {
        match self {
            Self::Disconnected { .. }
            | Self::GatewayDisconnected { .. }
            | Self::ReloadFailed { .. } => LogLevel::Warn,
            Self::Reloaded { needs_restart, .. } if !needs_restart.is_empty() => LogLevel::Warn,
            Self::Ready { .. }
            | Self::Connected { .. }
            | Self::GatewayConnected { .. }
            | Self::LiteTopicEvicted { .. }
            | Self::Reloaded { .. }
            | Self::Closed => LogLevel::Info,
            Self::ServerSettings { .. } | Self::RouteChanged { .. } | Self::Command { .. } => {
                LogLevel::Debug
            }
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ready { client_id } => write!(f, "started as {client_id}"),
            Self::Connected { address } => write!(f, "connected to {address}"),
            Self::Disconnected { address, reason } => write!(f, "lost {address}: {reason}"),
            Self::GatewayConnected { address } => {
                write!(f, "connected to the gateway at {address}")
            }
            Self::GatewayDisconnected { address, reason } => {
                write!(f, "lost the gateway at {address}: {reason}")
            }
            Self::ServerSettings { values } => write!(f, "the server's settings are {values:?}"),
            Self::RouteChanged { topic } => write!(f, "new route for topic {topic}"),
            Self::Command { command } => write!(f, "the server sent a {command} command"),
            Self::LiteTopicEvicted { lite_topic } => {
                write!(f, "another consumer has taken over the lite topic {lite_topic}")
            }
            Self::Reloaded { changed, needs_restart } => {
                write!(
                    f,
                    "reloaded the configuration; changed: {changed:?}; needing a restart: {needs_restart:?}"
                )
            }
            Self::ReloadFailed { reason } => write!(f, "kept the old configuration: {reason}"),
            Self::Closed => f.write_str("closed"),
        }
    }
}

/// One entry for the host's logger.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogRecord {
    /// Never [`LogLevel::Off`].
    pub level: LogLevel,
    /// Holds no secret, and no control character from the server.
    pub message: String,
}

pub(crate) struct Reporter {
    client_id: String,
    level: ArcSwap<LogLevel>,
    warned: Mutex<BTreeSet<String>>,
    pub(super) events: Listeners<Event>,
    pub(crate) logs: Listeners<LogRecord>,
}

impl Reporter {
    pub(super) fn new(client_id: &str, level: LogLevel) -> Self {
        Self {
            client_id: client_id.to_owned(),
            level: ArcSwap::from_pointee(level),
            warned: Mutex::default(),
            events: Listeners::default(),
            logs: Listeners::default(),
        }
    }

    pub(super) fn set_level(&self, level: LogLevel) {
        self.level.store(level.into());
    }

    pub(super) fn emit(&self, event: Event) {
        self.log(event.level(), &event);
        self.events.notify(&event);
    }

    pub(crate) fn warn(&self, message: impl fmt::Display) {
        self.log(LogLevel::Warn, message);
    }

    /// For a persistent condition, which would otherwise be reported with every message or route.
    pub(crate) fn warn_once(&self, message: String) {
        let mut warned = lock(&self.warned);
        if warned.len() < MAX_WARNINGS && warned.insert(message.clone()) {
            drop(warned);
            self.warn(message);
        }
    }

    pub(crate) fn log(&self, level: LogLevel, message: impl fmt::Display) {
        if level > **self.level.load() {
            return;
        }
        let (client_id, message) = (self.client_id.as_str(), message.to_string());
        // The host's subscriber may panic, as one does that prints to a closed pipe.
        let _ = catch_unwind(|| match level {
            LogLevel::Error => tracing::error!(target: "rmqcore", client_id, "{message}"),
            LogLevel::Warn => tracing::warn!(target: "rmqcore", client_id, "{message}"),
            LogLevel::Info => tracing::info!(target: "rmqcore", client_id, "{message}"),
            _ => tracing::debug!(target: "rmqcore", client_id, "{message}"),
        });
        self.logs.notify(&LogRecord { level, message });
    }
}
