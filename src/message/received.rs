//! A message that has arrived.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use bytes::Bytes;

use super::{DEAD_LETTER_PREFIX, MessageHandle, Origin, TopicQueue, body, is_server_property};
use crate::error::{Error, ErrorKind, Result, printable};
use crate::runtime::{blocking, lock};
use crate::wire::v2;

/// What a message may hold beside its body before that counts against a consumer's cache.
const FREE_OVERHEAD: usize = 64 << 10;

/// A delivered message. Clones are cheap, and share the newest receipt handle.
#[derive(Clone)]
pub struct ReceivedMessage(Arc<Delivery>);

struct Delivery {
    topic: String,
    properties: BTreeMap<String, String>,
    system: v2::SystemProperties,
    body: Bytes,
    overhead: usize,
    corruption: Option<Error>,
    origin: Arc<Origin>,
    receipt_handle: Mutex<String>,
    lite_batch_end: i64,
}

impl ReceivedMessage {
    /// Checks and inflates the body. A corrupt message still decodes, with no body, because it
    /// must be settled like any other. `bytes` is the memory that `message` holds.
    pub(crate) async fn decode(
        message: v2::Message,
        bytes: usize,
        origin: Arc<Origin>,
        max_inflated_size: usize,
    ) -> Self {
        let v2::Message { topic, user_properties: mut properties, system_properties, body } =
            message;
        let overhead = bytes.saturating_sub(body.len() + FREE_OVERHEAD);
        let mut system = system_properties.unwrap_or_default();
        properties.retain(|name, _| !is_server_property(name));
        let topic = topic.unwrap_or_default().name;
        let (body, corruption) = match open(body, &system, max_inflated_size).await {
            Ok(body) => (body, None),
            Err(cause) => {
                let (id, topic) = (printable(&system.message_id), printable(&topic));
                let text = format!("message {id} of topic {topic} is corrupt: {cause}");
                (Bytes::new(), Some(Error::new(ErrorKind::InvalidMessage, text)))
            }
        };
        let receipt_handle = Mutex::new(system.receipt_handle.take().unwrap_or_default());
        Self(Arc::new(Delivery {
            topic,
            properties,
            system,
            body,
            overhead,
            corruption,
            origin,
            receipt_handle,
            lite_batch_end: 0,
        }))
    }

    /// The id that the sender gave it, the same on every delivery.
    pub fn message_id(&self) -> &str {
        &self.0.system.message_id
    }

    /// The topic that it came from.
    pub fn topic(&self) -> &str {
        &self.0.topic
    }

    /// The body, checked against its digest and inflated.
    pub fn body(&self) -> &Bytes {
        &self.0.body
    }

    /// The tag that tag filters match.
    pub fn tag(&self) -> Option<&str> {
        self.0.system.tag.as_deref()
    }

    /// The keys that the broker indexes it by.
    pub fn keys(&self) -> &[String] {
        &self.0.system.keys
    }

    /// The sender's own properties.
    pub fn properties(&self) -> &BTreeMap<String, String> {
        &self.0.properties
    }

    /// The FIFO group.
    pub fn message_group(&self) -> Option<&str> {
        self.0.system.message_group.as_deref()
    }

    /// The lite topic of a lite message.
    pub fn lite_topic(&self) -> Option<&str> {
        self.0.system.lite_topic.as_deref()
    }

    /// The topic that a dead letter was sent to. A stock server tells only a pull consumer.
    pub fn original_topic(&self) -> Option<&str> {
        Some(&self.0.system.dead_letter_queue.as_ref()?.topic)
    }

    /// The id that a dead letter had in its original topic.
    pub fn original_message_id(&self) -> Option<&str> {
        let told = self.0.system.dead_letter_queue.as_ref().map(|origin| &*origin.message_id);
        told.or_else(|| self.topic().starts_with(DEAD_LETTER_PREFIX).then(|| self.message_id()))
    }

    /// The sender's trace context, by convention a W3C `traceparent`.
    pub fn trace_context(&self) -> Option<&str> {
        self.0.system.trace_context.as_deref()
    }

    /// When a delayed message was due.
    pub fn deliver_at(&self) -> Option<SystemTime> {
        self.0.system.delivery_timestamp?.try_into().ok()
    }

    /// The priority of a message on a priority topic.
    pub fn priority(&self) -> Option<u32> {
        self.0.system.priority?.try_into().ok()
    }

    /// When it was sent.
    pub fn born_at(&self) -> Option<SystemTime> {
        self.0.system.born_timestamp?.try_into().ok()
    }

    /// When the broker stored it, which is the time that a seek goes by.
    pub fn stored_at(&self) -> Option<SystemTime> {
        self.0.system.store_timestamp?.try_into().ok()
    }

    /// The sender's host.
    pub fn born_host(&self) -> &str {
        &self.0.system.born_host
    }

    /// 1 on the first delivery.
    pub fn delivery_attempt(&self) -> u32 {
        self.0.system.delivery_attempt().max(1).unsigned_abs()
    }

    /// The name of the broker that holds it.
    pub fn broker(&self) -> &str {
        &self.0.origin.broker
    }

    /// Its topic, broker and queue id together.
    pub fn queue(&self) -> TopicQueue {
        TopicQueue::new(self.topic(), self.broker(), self.queue_id())
    }

    /// The broker's queue that holds it.
    pub fn queue_id(&self) -> i32 {
        self.0.system.queue_id
    }

    /// Its position in that queue.
    pub fn queue_offset(&self) -> i64 {
        self.0.system.queue_offset()
    }

    /// The body's size, and more if the rest of the message is out of all proportion.
    pub(crate) fn held_size(&self) -> usize {
        self.0.body.len() + self.0.overhead
    }

    /// The lite topic that it was popped from.
    pub(crate) fn source_lite_topic(&self) -> Option<&str> {
        self.lite_topic().filter(|_| self.0.origin.is_lite)
    }

    pub(crate) fn starts_lite_topic(&self) -> bool {
        self.source_lite_topic().is_some() && self.queue_offset() == 0
    }

    /// For a message that has just been decoded, and has no clone yet.
    pub(crate) fn set_lite_batch_end(&mut self, offset: i64) {
        Arc::get_mut(&mut self.0).into_iter().for_each(|it| it.lite_batch_end = offset);
    }

    /// False for a pulled message, which is not acked.
    pub(crate) fn has_receipt(&self) -> bool {
        !self.0.origin.link.is_empty()
    }

    pub(crate) fn corruption(&self) -> Option<&Error> {
        self.0.corruption.as_ref()
    }

    pub(crate) fn handle(&self) -> MessageHandle {
        MessageHandle {
            origin: self.0.origin.clone(),
            message_id: self.message_id().to_owned(),
            token: lock(&self.0.receipt_handle).clone(),
            lite_topic: self.source_lite_topic().unwrap_or_default().to_owned(),
            starts_lite_topic: self.starts_lite_topic(),
            lite_batch_end: self.0.lite_batch_end,
        }
    }

    /// Appends what `self.handle().to_bytes()` gives, without the copies.
    pub(crate) fn append_handle(&self, bytes: &mut Vec<u8>) {
        let Delivery { origin, system, receipt_handle, .. } = &*self.0;
        let (handle, lite_topic) =
            (lock(receipt_handle), self.source_lite_topic().unwrap_or_default());
        MessageHandle::append(
            origin,
            [&system.message_id, &handle, lite_topic],
            self.starts_lite_topic(),
            self.0.lite_batch_end,
            bytes,
        );
    }

    pub(crate) fn set_receipt_handle(&self, handle: String) {
        *lock(&self.0.receipt_handle) = handle;
    }

    /// The same message for another local attempt, as FIFO retries make.
    pub(crate) fn next_attempt(&self) -> Self {
        let mut system = self.0.system.clone();
        system.delivery_attempt = Some(system.delivery_attempt().max(1).saturating_add(1));
        Self(Arc::new(Delivery {
            topic: self.0.topic.clone(),
            properties: self.0.properties.clone(),
            system,
            body: self.0.body.clone(),
            overhead: self.0.overhead,
            corruption: self.0.corruption.clone(),
            origin: self.0.origin.clone(),
            receipt_handle: Mutex::new(self.handle().token),
            lite_batch_end: self.0.lite_batch_end,
        }))
    }
}

async fn open(body: Bytes, system: &v2::SystemProperties, limit: usize) -> Result<Bytes, String> {
    if let Some(digest) = &system.body_digest {
        body::check_digest(digest, &body)?;
    }
    if system.body_encoding() != v2::Encoding::Gzip {
        return Ok(body);
    }
    // Inflating can take long enough to stall every other client of the process.
    let inflated = blocking(move || body::inflate(&body, limit)).await;
    Ok(inflated.map_err(|cause| cause.to_string())??.into())
}

impl fmt::Debug for ReceivedMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReceivedMessage")
            .field("message_id", &self.message_id())
            .field("topic", &self.topic())
            .field("body_size", &self.body().len())
            .field("delivery_attempt", &self.delivery_attempt())
            .finish_non_exhaustive()
    }
}
