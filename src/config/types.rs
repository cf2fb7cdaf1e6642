//! Small public value types that options are made of.

use std::fmt;
use std::str::FromStr;

use secrecy::{ExposeSecret, SecretString};

use super::spelling::same_name;
use crate::error::{Error, ErrorKind, Result, printable};

/// What every output shows in place of a secret.
pub(super) const MASK: &str = "******";

/// The kind of client that a configuration is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ClientType {
    /// Sends messages.
    Producer,
    /// Asks for messages and acknowledges them itself.
    SimpleConsumer,
    /// Hands messages to a listener.
    PushConsumer,
    /// Reads queues by offset.
    PullConsumer,
}

impl ClientType {
    /// The error for calling a method of this client type on a client of type `actual`.
    pub(crate) fn wanted_of(self, actual: Self) -> Error {
        let message = format!("this call is for a {self}, but the client is a {actual}");
        Error::new(ErrorKind::InvalidState, message)
    }

    /// Whether it joins a consumer group, and gets its messages from the broker by POP.
    pub(crate) fn is_group_member(self) -> bool {
        matches!(self, Self::SimpleConsumer | Self::PushConsumer)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Producer => "producer",
            Self::SimpleConsumer => "simple-consumer",
            Self::PushConsumer => "push-consumer",
            Self::PullConsumer => "pull-consumer",
        }
    }
}

impl fmt::Display for ClientType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for ClientType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let all = [Self::Producer, Self::SimpleConsumer, Self::PushConsumer, Self::PullConsumer];
        all.into_iter().find(|kind| same_name(kind.name(), text)).ok_or_else(|| {
            let message = format!(
                "\"{}\" is not a client type; write producer, simple-consumer, push-consumer or \
                 pull-consumer",
                printable(text)
            );
            Error::new(ErrorKind::InvalidArgument, message)
        })
    }
}

/// Options and scopes are for producers or for consumers, whichever their [`ClientType`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Role {
    Producer,
    Consumer,
}

impl Role {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Producer => "producer",
            Self::Consumer => "consumer",
        }
    }
}

/// How much a client logs. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum LogLevel {
    /// Nothing.
    Off,
    /// Failures that need attention.
    Error,
    /// Errors that the client recovers from.
    Warn,
    /// Start-up, shutdown and changes of state.
    Info,
    /// Detail for troubleshooting.
    Debug,
    /// Everything.
    Trace,
}

impl LogLevel {
    pub(super) const ALL: [Self; 6] =
        [Self::Off, Self::Error, Self::Warn, Self::Info, Self::Debug, Self::Trace];
    pub(super) const NAMES: [&'static str; 6] = ["off", "error", "warn", "info", "debug", "trace"];

    /// Our name for a level of Python's, .NET's or Java's logging.
    pub(super) fn synonym(name: &str) -> Option<&'static str> {
        Some(match name.to_ascii_lowercase().as_str() {
            "none" => "off",
            "critical" | "fatal" | "severe" => "error",
            "warning" => "warn",
            "information" => "info",
            "fine" => "debug",
            "finer" | "finest" | "all" => "trace",
            _ => return None,
        })
    }
}

impl fmt::Display for LogLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize])
    }
}

/// How a producer compresses bodies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compression {
    None,
    Gzip,
    Zlib,
}

impl Compression {
    pub(super) const ALL: [Self; 3] = [Self::None, Self::Gzip, Self::Zlib];
    pub(super) const NAMES: [&'static str; 3] = ["none", "gzip", "zlib"];
}

/// Text that cannot be printed by accident, and is wiped when dropped.
#[derive(Clone)]
pub(super) struct Secret(SecretString);

impl Secret {
    pub(super) fn new(text: impl Into<String>) -> Self {
        Self(text.into().into())
    }

    pub(super) fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl Eq for Secret {}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

/// What a client signs its RPCs with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credentials {
    access_key: String,
    secret_key: Secret,
    security_token: Option<Secret>,
}

impl Credentials {
    /// A user name and its password, in the terms of RocketMQ's ACL.
    pub fn new(access_key: impl Into<String>, secret_key: impl Into<String>) -> Self {
        let secret_key = Secret::new(secret_key);
        Self { access_key: access_key.into(), secret_key, security_token: None }
    }

    /// Adds the token that comes with short-lived keys. An empty one means none.
    #[must_use]
    pub fn with_security_token(mut self, token: impl Into<String>) -> Self {
        self.security_token = Some(Secret::new(token)).filter(|token| !token.expose().is_empty());
        self
    }

    /// The ACL user name, which is not a secret.
    pub fn access_key(&self) -> &str {
        &self.access_key
    }

    pub(crate) fn secret_key(&self) -> &str {
        self.secret_key.expose()
    }

    pub(crate) fn security_token(&self) -> Option<&str> {
        self.security_token.as_ref().map(Secret::expose)
    }
}

/// The language of a [`Filter`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FilterType {
    /// Tags joined by `||`, or `*` for all.
    Tag,
    /// A condition on the message's properties.
    Sql92,
}

impl FilterType {
    pub(super) const ALL: [Self; 2] = [Self::Tag, Self::Sql92];
    pub(super) const NAMES: [&'static str; 2] = ["tag", "sql92"];
}

impl fmt::Display for FilterType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES[*self as usize])
    }
}

/// Which of a topic's messages a consumer wants.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filter {
    kind: FilterType,
    expression: String,
}

impl Filter {
    /// Messages with one of these tags, as in `paid || shipped`; `*` is every message.
    pub fn tag(expression: impl Into<String>) -> Self {
        Self { kind: FilterType::Tag, expression: expression.into() }
    }

    /// Messages whose properties meet this condition, as in `region = 'eu'`.
    pub fn sql92(expression: impl Into<String>) -> Self {
        Self { kind: FilterType::Sql92, expression: expression.into() }
    }

    /// The language of the expression.
    pub fn kind(&self) -> FilterType {
        self.kind
    }

    /// Always true for a condition, which only the server can evaluate.
    pub(crate) fn matches_tag(&self, tag: Option<&str>) -> bool {
        self.kind == FilterType::Sql92
            || self.expression == "*"
            || self.expression.split("||").any(|wanted| Some(wanted.trim()) == tag)
    }

    /// The expression, which the server evaluates.
    pub fn expression(&self) -> &str {
        &self.expression
    }
}
