//! Conversions between RocketMQ's `Status` and [`Error`].

use super::v2::{Code, Status};
use crate::error::{Error, ErrorKind, Result, printable};

impl Status {
    /// A status with this code and text.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code: code.into(), message: message.into() }
    }

    /// The status of an RPC that succeeded.
    pub fn ok() -> Self {
        Self::new(Code::Ok, "OK")
    }

    /// Turns a reply's status into a result. A reply without one is the server's fault.
    pub(crate) fn check(status: Option<&Self>) -> Result<()> {
        match status {
            Some(status) if status.code() == Code::Ok => Ok(()),
            Some(status) => Err(status.to_error()),
            None => Err(Error::new(ErrorKind::Server, "the server's reply has no status")),
        }
    }

    pub(crate) fn to_error(&self) -> Error {
        let kind = match self.code() {
            Code::InvalidClientProperties => ErrorKind::InvalidProperties,
            Code::Unauthorized | Code::Forbidden => ErrorKind::Unauthorized,
            Code::TopicNotFound => ErrorKind::TopicNotFound,
            Code::ConsumerGroupNotFound => ErrorKind::GroupNotFound,
            Code::TooManyRequests => ErrorKind::Throttled,
            Code::RequestTimeout | Code::ProxyTimeout => ErrorKind::Timeout,
            Code::NotImplemented | Code::Unsupported | Code::VersionUnsupported => {
                ErrorKind::Unsupported
            }
            // The proxy has forgotten this client, and the session is about to remind it.
            Code::UnrecognizedClientType => ErrorKind::Unavailable,
            _ if (40_000..50_000).contains(&self.code) => ErrorKind::Rejected,
            _ => ErrorKind::Server,
        };
        let name = Code::try_from(self.code).map_or("code", |code| code.as_str_name());
        Error::new(kind, format!("{name} ({}): {}", self.code, printable(&self.message)))
            .with_rocketmq_code(self.code)
    }
}
