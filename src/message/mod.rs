//! Messages: building and checking those that leave, and decoding those that arrive.

mod body;
mod handle;
mod id;
mod outgoing;
mod position;
mod received;

pub(crate) use handle::{MessageHandle, Origin};
pub(crate) use id::MessageIds;
pub use outgoing::Message;
pub use position::{Position, TopicQueue};
pub use received::ReceivedMessage;

use crate::error::{Error, ErrorKind, Result, printable};
use crate::wire::v2;

/// Properties that the server writes or acts on, but that the proxy treats as the user's own. It
/// refuses and hides the rest of the server's names by itself.
const SERVER_PROPERTIES: [&str; 14] = [
    "CHECK_IMMUNITY_TIME_IN_SECONDS",
    "INNER_BASE",
    "INNER_MULTI_DISPATCH",
    "INNER_NUM",
    "TIMER_ROLL_LABEL",
    "TRACE_CONTEXT",
    "TRANSACTION_CHECK_TIMES",
    "TRANS_OFFSET",
    "__SHARDINGKEY",
    "__transactionId__",
    // A proxy that is older than its broker does not know these.
    "ORIGIN_GROUP",
    "_SYS_MSG_PRIORITY_",
    "__CRC32#",
    "__LITE_TOPIC",
];

/// What the name of a consumer group's dead-letter topic starts with.
pub(crate) const DEAD_LETTER_PREFIX: &str = "%DLQ%";

fn is_server_property(name: &str) -> bool {
    SERVER_PROPERTIES.contains(&name) || name.starts_with("__RMQ.TRANSIENT.")
}

/// The kinds of message. A topic accepts only the kind that it was created for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum MessageType {
    Normal,
    Fifo,
    Delay,
    Transaction,
    Lite,
    Priority,
}

/// From its name, in any case.
impl std::str::FromStr for MessageType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        serde_json::from_value(name.to_ascii_lowercase().into()).map_err(|cause| {
            let problem = format!("not a message type: {}", printable(&cause.to_string()));
            Error::new(ErrorKind::InvalidArgument, problem)
        })
    }
}

impl MessageType {
    pub(crate) fn from_wire(wire: v2::MessageType) -> Option<Self> {
        match wire {
            v2::MessageType::Unspecified => None,
            v2::MessageType::Normal => Some(Self::Normal),
            v2::MessageType::Fifo => Some(Self::Fifo),
            v2::MessageType::Delay => Some(Self::Delay),
            v2::MessageType::Transaction => Some(Self::Transaction),
            v2::MessageType::Lite => Some(Self::Lite),
            v2::MessageType::Priority => Some(Self::Priority),
        }
    }
}
