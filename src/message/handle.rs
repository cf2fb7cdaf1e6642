//! What it takes to ack a delivery, or to end a transaction, later.

use std::sync::Arc;

use crate::error::{Error, ErrorKind, Result};

/// Where messages came from, and so where they are settled. Those of one poll share it.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Origin {
    /// The key of the link to the proxy that holds their state. Empty for pulled messages.
    pub(crate) link: String,
    pub(crate) topic: String,
    pub(crate) broker: String,
    /// Whether they come through lite topics. A dead letter only remembers its lite topic.
    pub(crate) is_lite: bool,
}

impl Origin {
    pub(crate) fn new(link: &str, topic: &str, broker: &str, is_lite: bool) -> Arc<Self> {
        Arc::new(Self { link: link.into(), topic: topic.into(), broker: broker.into(), is_lite })
    }
}

/// Names one delivery or one open transaction. C hosts hold it as opaque bytes, so there is
/// nothing for them to free.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct MessageHandle {
    pub(crate) origin: Arc<Origin>,
    pub(crate) message_id: String,
    /// The receipt handle, or the transaction id.
    pub(crate) token: String,
    /// Empty unless it is a lite message.
    pub(crate) lite_topic: String,
    /// Whether it has offset 0 in its lite topic.
    pub(crate) starts_lite_topic: bool,
    /// The offset after the last message that its pop brought of its lite topic, or else zero.
    pub(crate) lite_batch_end: i64,
}

impl MessageHandle {
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let Self { origin, message_id, token, lite_topic, .. } = self;
        let (starts, end) = (self.starts_lite_topic, self.lite_batch_end);
        Self::append(origin, [message_id, token, lite_topic], starts, end, &mut bytes);
        bytes
    }

    pub(super) fn append(
        origin: &Origin,
        own: [&str; 3],
        starts_lite_topic: bool,
        lite_batch_end: i64,
        bytes: &mut Vec<u8>,
    ) {
        for field in [&*origin.link, &origin.topic, &origin.broker].into_iter().chain(own) {
            bytes.extend_from_slice(&(field.len() as u32).to_le_bytes());
            bytes.extend_from_slice(field.as_bytes());
        }
        bytes.push(starts_lite_topic.into());
        bytes.extend(lite_batch_end.to_le_bytes());
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::following(None, bytes)
    }

    /// [`Self::from_bytes`], sharing the origin of `last` if it is the same.
    pub(crate) fn following(last: Option<&Self>, bytes: &[u8]) -> Result<Self> {
        Self::read(last, bytes).ok_or_else(|| {
            Error::new(
                ErrorKind::InvalidArgument,
                "this is not a receipt or a transaction that rmqcore gave out",
            )
        })
    }

    fn read(last: Option<&Self>, mut rest: &[u8]) -> Option<Self> {
        let mut field = || {
            let length = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
            str::from_utf8(rest.split_off(..length as usize)?).ok()
        };
        let [link, topic, broker] = [field()?, field()?, field()?];
        let [message_id, token, lite_topic] = [field()?, field()?, field()?].map(str::to_owned);
        let ([starts, end @ ..], false) = (rest, topic.is_empty()) else { return None };
        let is_lite = !lite_topic.is_empty();
        let origin = last.map(|last| &last.origin).filter(|it| {
            (&*it.link, &*it.topic, &*it.broker, it.is_lite) == (link, topic, broker, is_lite)
        });
        let origin = origin.cloned().unwrap_or_else(|| Origin::new(link, topic, broker, is_lite));
        Some(Self {
            origin,
            message_id,
            token,
            lite_topic,
            starts_lite_topic: *starts != 0,
            lite_batch_end: i64::from_le_bytes(end.try_into().ok()?),
        })
    }
}
