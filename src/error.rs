//! The one error type, and its stable codes.

use std::fmt::Display;

/// The result of every fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, as a program would branch on it. The numbers are the C ABI's `RMQ_ERR_*`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(i32)]
pub enum ErrorKind {
    /// A bug in this library, such as a caught panic.
    Internal = 1,
    /// An argument is missing or malformed.
    InvalidArgument = 2,
    /// A C handle is zero, released or of another type, or its request has expired.
    InvalidHandle = 3,
    /// The object was inherited through `fork`; make a new one.
    Forked = 4,
    /// A C caller's buffer cannot hold the result.
    BufferTooSmall = 5,
    /// A bounded queue has no room.
    QueueFull = 6,
    /// The call does not suit the client's type, or it has not started.
    InvalidState = 7,
    /// The client is closed.
    Closed = 8,
    /// The operation was cancelled.
    Cancelled = 9,
    /// A deadline passed.
    Timeout = 10,
    /// The configuration is wrong or cannot be read.
    Config = 11,
    /// Client properties break a rule (RocketMQ code 40021).
    InvalidProperties = 12,
    /// The key is not registered, or cannot change at run time.
    NotDynamic = 13,
    /// The key is already registered.
    AlreadyRegistered = 14,
    /// The option's type or a validator refused the value; nothing changed.
    PreconditionFailed = 15,
    /// The server cannot be reached.
    Unavailable = 16,
    /// The two sides disagree about TLS, or a certificate was refused.
    Tls = 17,
    /// Credentials are missing or wrong, or the ACL forbids the RPC.
    Unauthorized = 18,
    /// The topic does not exist.
    TopicNotFound = 19,
    /// The consumer group does not exist.
    GroupNotFound = 20,
    /// The server refused the request as invalid.
    Rejected = 21,
    /// The server asks for fewer requests.
    Throttled = 22,
    /// The server failed while handling the request.
    Server = 23,
    /// The peer does not implement the RPC.
    Unsupported = 24,
    /// The message breaks a rule, or does not suit its topic, and was not sent.
    InvalidMessage = 25,
    /// The producer's buffer has no room.
    BufferFull = 26,
    /// The key is known, but has no value. Only the C ABI reports this as an error.
    NoValue = 27,
    /// An offset lies outside its queue, or a pull consumer's position has expired or was moved.
    OffsetOutOfRange = 28,
}

/// A failure: its kind, a message for people, and the server's code when it gave one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    rocketmq_code: Option<i32>,
    retriable: bool,
    unsent: bool,
}

impl Error {
    /// An error whose kind decides whether it is retriable.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        use ErrorKind::{BufferFull, QueueFull, Server, Throttled, Timeout, Unavailable};
        let retriable =
            matches!(kind, BufferFull | QueueFull | Timeout | Unavailable | Throttled | Server);
        Self { kind, message: message.into(), rocketmq_code: None, retriable, unsent: false }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The cause and, where one is known, the fix.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The `apache.rocketmq.v2.Code` behind this error.
    pub fn rocketmq_code(&self) -> Option<i32> {
        self.rocketmq_code
    }

    /// Whether the same call may succeed later.
    pub fn is_retriable(&self) -> bool {
        self.retriable
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the client is closed")
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "the operation was cancelled")
    }

    pub(crate) fn forked() -> Self {
        Self::new(
            ErrorKind::Forked,
            "this object was inherited through fork; make a new one in this process",
        )
    }

    /// One error for the failures at several addresses, which is permanent only if all of them are.
    pub(crate) fn of_all(failures: &[Self]) -> Self {
        let message = failures.iter().map(Self::message).collect::<Vec<_>>().join(". ");
        let most_hopeful = failures.iter().find(|error| error.retriable).unwrap_or(&failures[0]);
        most_hopeful.clone().with_message(message)
    }

    pub(crate) fn with_message(self, message: String) -> Self {
        Self { message, ..self }
    }

    pub(crate) fn with_rocketmq_code(self, code: i32) -> Self {
        Self { rocketmq_code: Some(code), ..self }
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Marks the error as not retriable.
    pub(crate) fn permanent(self) -> Self {
        Self { retriable: false, ..self }
    }

    /// Marks the failure of an RPC that the server is known not to have acted on.
    pub(crate) fn unsent(self) -> Self {
        Self { unsent: true, ..self }
    }

    pub(crate) fn is_unsent(&self) -> bool {
        self.unsent
    }

    /// Puts what was being done in front of the message.
    pub(crate) fn context(self, context: impl Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    /// Puts the likely fix after the message.
    pub(crate) fn hint(self, hint: impl Display) -> Self {
        Self { message: format!("{}; {hint}", self.message.trim_end_matches('.')), ..self }
    }
}

/// Others' text, made safe for one line of a message: controls escaped, at most 512 characters.
pub(crate) fn printable(text: &str) -> String {
    const MAX_CHARS: usize = 512;
    let mut chars = text.chars();
    let mut line = String::new();
    for c in chars.by_ref().take(MAX_CHARS) {
        match c {
            '"' | '\'' | '\\' => line.push(c),
            _ => line.extend(c.escape_debug()),
        }
    }
    if chars.next().is_some() {
        line.push_str("...");
    }
    line
}

/// The most whole characters of `text` that fit in `max_bytes`.
pub(crate) fn cut(text: &str, max_bytes: usize) -> &str {
    (0..=max_bytes.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn foreign_text_cannot_break_a_line_or_drive_a_terminal() {
        assert_eq!(printable("a\nb\x1b[2J\u{202e} \"订单\""), r#"a\nb\u{1b}[2J\u{202e} "订单""#);
        assert_eq!(printable(&"x".repeat(600)).len(), 515);
    }
}
