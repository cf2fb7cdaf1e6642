//! What it takes to act on a message later.

use crate::error::{Error, ErrorKind, Result};

/// Names one delivery or one open transaction. C hosts hold it as opaque bytes, so there is
/// nothing for them to free.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Ticket {
    /// The link to the proxy that holds its state.
    #[prost(string, tag = "1")]
    pub(crate) link: String,
    #[prost(string, tag = "2")]
    pub(crate) topic: String,
    #[prost(string, tag = "3")]
    pub(crate) message_id: String,
    /// The receipt handle, or the transaction id.
    #[prost(string, tag = "4")]
    pub(crate) handle: String,
}

impl Ticket {
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        prost::Message::encode_to_vec(self)
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        <Self as prost::Message>::decode(bytes)
            .ok()
            .filter(|ticket| !ticket.topic.is_empty())
            .ok_or_else(|| {
                Error::new(
                    ErrorKind::InvalidArgument,
                    "this is not a receipt or a transaction that rmqcore gave out",
                )
            })
    }
}
