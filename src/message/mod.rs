//! Messages: building and checking those that leave, and decoding those that arrive.

mod body;
mod id;
mod outgoing;
mod received;
mod ticket;

pub(crate) use id::MessageIds;
pub use outgoing::Message;
pub use received::ReceivedMessage;
pub(crate) use ticket::Ticket;

use crate::wire::v2;

/// The kinds of message. A topic accepts only the kind that it was created for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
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
