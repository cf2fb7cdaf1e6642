//! What it takes to ack a delivery, or to end a transaction, later.

use crate::error::{Error, ErrorKind, Result};

/// Names one delivery or one open transaction. C hosts hold it as opaque bytes, so there is
/// nothing for them to free.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct MessageHandle {
    /// The link to the proxy that holds its state.
    pub(crate) link: String,
    pub(crate) topic: String,
    /// The broker that a delivery came from.
    pub(crate) broker: String,
    pub(crate) message_id: String,
    /// The receipt handle, or the transaction id.
    pub(crate) token: String,
    /// Empty unless it is a lite message.
    pub(crate) lite_topic: String,
    /// Whether it has offset 0 in its lite topic.
    pub(crate) starts_lite_topic: bool,
}

impl MessageHandle {
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let Self { link, topic, broker, message_id, token, lite_topic, starts_lite_topic } = self;
        let fields = [link, topic, broker, message_id, token, lite_topic].map(String::as_str);
        Self::append(fields, *starts_lite_topic, &mut bytes);
        bytes
    }

    pub(super) fn append(fields: [&str; 6], starts_lite_topic: bool, bytes: &mut Vec<u8>) {
        for field in fields {
            bytes.extend_from_slice(&(field.len() as u32).to_le_bytes());
            bytes.extend_from_slice(field.as_bytes());
        }
        bytes.push(starts_lite_topic.into());
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::read(bytes).ok_or_else(|| {
            Error::new(
                ErrorKind::InvalidArgument,
                "this is not a receipt or a transaction that rmqcore gave out",
            )
        })
    }

    fn read(mut rest: &[u8]) -> Option<Self> {
        let mut field = || {
            let length = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
            Some(str::from_utf8(rest.split_off(..length as usize)?).ok()?.to_owned())
        };
        let handle = Self {
            link: field()?,
            topic: field()?,
            broker: field()?,
            message_id: field()?,
            token: field()?,
            lite_topic: field()?,
            starts_lite_topic: *rest.split_off_first()? != 0,
        };
        (rest.is_empty() && !handle.topic.is_empty()).then_some(handle)
    }
}
