//! Writes the core's values in the layouts of [`super::events`].

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::constants::*;
use super::events::*;
use super::guard::error_codes;
use super::memory::{Plain, bytes_of};
use crate::config::Change;
use crate::error::{Error, Result};
use crate::message::{ReceivedMessage, TopicQueue};
use crate::producer::{SendReceipt, Sent};
use crate::session::LogRecord;

pub(super) const ALIGNMENT: usize = 8;
/// Spans are 32 bits wide. Messages beyond this are left out, and the server delivers them again.
const MAX_DELIVERY_BYTES: usize = 3 << 30;

const USUAL_EVENT_BYTES: usize = 256;
/// What most deliveries need beside their body.
const USUAL_DELIVERY_BYTES: usize = 640;

/// An event that lacks only its tag and request.
pub(super) struct Encoded {
    pub(super) head: rmq_event_t,
    /// The whole event, whose first bytes `head` is yet to replace.
    bytes: Vec<u8>,
}

impl Encoded {
    pub(super) fn write_to(&self, destination: &mut [std::mem::MaybeUninit<u8>]) {
        let (head, rest) = destination.split_at_mut(size_of::<rmq_event_t>());
        super::memory::fill(head, bytes_of(&[self.head]));
        super::memory::fill(rest, &self.bytes[size_of::<rmq_event_t>()..]);
    }

    pub(super) fn into_bytes(mut self) -> Vec<u8> {
        self.bytes[..size_of::<rmq_event_t>()].copy_from_slice(bytes_of(&[self.head]));
        self.bytes
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }
}

/// Appends a struct's place, and then the data that its spans point to.
struct Writer<'a> {
    bytes: &'a mut Vec<u8>,
    start: usize,
}

impl<'a> Writer<'a> {
    fn begin<T>(bytes: &'a mut Vec<u8>) -> Self {
        let start = bytes.len();
        bytes.resize(start + size_of::<T>(), 0);
        Self { bytes, start }
    }

    fn here(&self, len: usize) -> rmq_span_t {
        rmq_span_t { offset: (self.bytes.len() - self.start) as u32, len: len as u32 }
    }

    fn put(&mut self, data: impl AsRef<[u8]>) -> rmq_span_t {
        self.bytes.reserve(data.as_ref().len() + ALIGNMENT);
        self.put_with(|bytes| bytes.extend_from_slice(data.as_ref()))
    }

    fn put_with(&mut self, append: impl FnOnce(&mut Vec<u8>)) -> rmq_span_t {
        let mut span = self.here(0);
        append(self.bytes);
        span.len = self.here(0).offset - span.offset;
        self.bytes.push(0);
        span
    }

    fn put_optional(&mut self, data: Option<impl AsRef<[u8]>>) -> rmq_span_t {
        data.map(|data| self.put(data)).unwrap_or_default()
    }

    fn put_array<T: Plain>(&mut self, items: &[T]) -> rmq_span_t {
        self.align();
        let span = self.here(items.len());
        self.bytes.extend_from_slice(bytes_of(items));
        span
    }

    fn put_texts<'t>(&mut self, texts: impl Iterator<Item = &'t String>) -> rmq_span_t {
        let spans: Vec<_> = texts.map(|text| self.put(text)).collect();
        self.put_array(&spans)
    }

    /// Pads what has been written, and returns its size.
    fn align(&mut self) -> u32 {
        self.bytes.resize(self.bytes.len().next_multiple_of(ALIGNMENT), 0);
        self.here(0).offset
    }

    fn finish<T: Plain>(self, fixed: T) {
        self.bytes[self.start..][..size_of::<T>()].copy_from_slice(bytes_of(&[fixed]));
    }
}

fn event<T: Plain>(
    kind: u32,
    fill: impl FnOnce(&mut Writer<'_>, &mut rmq_event_t) -> T,
) -> Encoded {
    event_of_about(USUAL_EVENT_BYTES, kind, fill)
}

fn event_of_about<T: Plain>(
    size: usize,
    kind: u32,
    fill: impl FnOnce(&mut Writer<'_>, &mut rmq_event_t) -> T,
) -> Encoded {
    let mut bytes = Vec::with_capacity(size);
    let mut head = rmq_event_t { kind, ..Default::default() };
    let mut writer = Writer::begin::<T>(&mut bytes);
    let fixed = fill(&mut writer, &mut head);
    head.size = writer.align();
    writer.finish(fixed);
    Encoded { head, bytes }
}

pub(super) fn plain(kind: u32, data: Option<&[u8]>) -> Encoded {
    event(kind, |writer, head| {
        head.data = writer.put_optional(data);
        *head
    })
}

pub(super) fn done((): ()) -> Encoded {
    plain(RMQ_EVENT_DONE, None)
}

pub(super) fn done_with(data: impl AsRef<[u8]>) -> Encoded {
    plain(RMQ_EVENT_DONE, Some(data.as_ref()))
}

pub(super) fn failure(error: &Error) -> Encoded {
    let mut encoded = done_with(error.message());
    (encoded.head.code, encoded.head.rocketmq_code, encoded.head.flags) = error_codes(error);
    encoded
}

pub(super) fn log(record: &LogRecord) -> Encoded {
    event(RMQ_EVENT_LOG, |writer, head| {
        head.data = writer.put(&record.message);
        rmq_log_event_t { level: record.level as u32, ..Default::default() }
    })
}

pub(super) fn change(change: &Change) -> Encoded {
    event(RMQ_EVENT_CHANGE, |writer, _| rmq_key_event_t {
        key: writer.put(&change.key),
        old_value: writer.put_optional(change.old.as_ref()),
        new_value: writer.put_optional(change.new.as_ref()),
        source: writer.put(change.source.to_string()),
        ..Default::default()
    })
}

pub(super) fn proposal(key: &str, value: &str) -> Encoded {
    event(RMQ_EVENT_VALIDATE, |writer, _| rmq_key_event_t {
        key: writer.put(key),
        new_value: writer.put(value),
        ..Default::default()
    })
}

pub(super) fn sent(sent: &Sent) -> Encoded {
    event(RMQ_EVENT_SENT, |writer, _| rmq_sent_event_t {
        offset: sent.receipt.offset,
        message_id: writer.put(&sent.receipt.message_id),
        topic: writer.put(&sent.receipt.topic),
        recall_handle: writer.put_optional(sent.receipt.recall_handle.as_ref()),
        transaction: writer.put_optional(sent.handle.as_ref().map(|handle| handle.to_bytes())),
        ..Default::default()
    })
}

pub(super) fn sent_many(results: Vec<Result<SendReceipt>>) -> Encoded {
    event(RMQ_EVENT_SENT_MANY, |writer, head| {
        let mut outcomes = Vec::with_capacity(results.len());
        for result in &results {
            outcomes.push(match result {
                Ok(receipt) => rmq_send_outcome_t {
                    offset: receipt.offset,
                    message_id: writer.put(&receipt.message_id),
                    topic: writer.put(&receipt.topic),
                    recall_handle: writer.put_optional(receipt.recall_handle.as_ref()),
                    ..Default::default()
                },
                Err(error) => {
                    let (code, rocketmq_code, flags) = error_codes(error);
                    let message = put_failure(writer, head, error);
                    rmq_send_outcome_t { code, rocketmq_code, flags, message, ..Default::default() }
                }
            });
        }
        rmq_sent_many_event_t { outcomes: writer.put_array(&outcomes), ..Default::default() }
    })
}

/// Writes why one of several items failed. The first failure is also the whole event's.
fn put_failure(writer: &mut Writer<'_>, head: &mut rmq_event_t, error: &Error) -> rmq_span_t {
    let message = writer.put(error.message());
    if head.code == RMQ_OK {
        head.data = message;
        (head.code, head.rocketmq_code, head.flags) = error_codes(error);
    }
    message
}

pub(super) fn acked(results: Vec<Result<()>>) -> Encoded {
    event(RMQ_EVENT_ACKED, |writer, head| {
        let mut failures = Vec::new();
        for (index, result) in (0..).zip(&results) {
            let Err(error) = result else { continue };
            let message = put_failure(writer, head, error);
            let (code, rocketmq_code, flags) = error_codes(error);
            failures.push(rmq_failure_t { index, code, rocketmq_code, flags, message });
        }
        rmq_acked_event_t { failures: writer.put_array(&failures), ..Default::default() }
    })
}

pub(super) fn queues(queues: &[TopicQueue]) -> Encoded {
    event(RMQ_EVENT_QUEUES, |writer, _| {
        let listed = Vec::from_iter(queues.iter().map(|queue| rmq_listed_queue_t {
            topic: writer.put(&queue.topic),
            broker: writer.put(&queue.broker),
            id: queue.id,
            reserved: 0,
        }));
        rmq_queues_event_t { queues: writer.put_array(&listed), ..Default::default() }
    })
}

pub(super) fn offset(offset: i64) -> Encoded {
    event(RMQ_EVENT_OFFSET, |_, _| rmq_offset_event_t { offset, ..Default::default() })
}

pub(super) fn messages(kind: u32, messages: &[ReceivedMessage]) -> Encoded {
    event_of_about(likely_size(messages), kind, |writer, _| {
        let mut deliveries = writer.here(0);
        for message in messages {
            if writer.bytes.len() + message.body().len() > MAX_DELIVERY_BYTES {
                break;
            }
            append_delivery(writer.bytes, message, kind == RMQ_EVENT_RECEIVED);
            deliveries.len += 1;
        }
        rmq_messages_event_t { deliveries, ..Default::default() }
    })
}

pub(super) fn likely_size(messages: &[ReceivedMessage]) -> usize {
    let sizes = messages.iter().map(|message| message.body().len() + USUAL_DELIVERY_BYTES);
    sizes.sum::<usize>().min(MAX_DELIVERY_BYTES)
}

pub(super) fn append_delivery(bytes: &mut Vec<u8>, message: &ReceivedMessage, with_receipt: bool) {
    let mut writer = Writer::begin::<rmq_delivery_t>(bytes);
    let delivery = rmq_delivery_t {
        delivery_attempt: message.delivery_attempt(),
        queue_id: message.queue_id(),
        priority: message.priority().map_or(-1, |priority| priority as i32),
        queue_offset: message.queue_offset(),
        born_at_ms: unix_millis(message.born_at()),
        deliver_at_ms: unix_millis(message.deliver_at()),
        message_id: writer.put(message.message_id()),
        topic: writer.put(message.topic()),
        tag: writer.put_optional(message.tag()),
        message_group: writer.put_optional(message.message_group()),
        trace_context: writer.put_optional(message.trace_context()),
        born_host: writer.put(message.born_host()),
        stored_at_ms: unix_millis(message.stored_at()),
        broker: writer.put(message.broker()),
        lite_topic: writer.put_optional(message.lite_topic()),
        original_topic: writer.put_optional(message.original_topic()),
        original_message_id: writer.put_optional(message.original_message_id()),
        receipt: match with_receipt {
            true => writer.put_with(|bytes| message.append_handle(bytes)),
            false => rmq_span_t::default(),
        },
        keys: writer.put_texts(message.keys().iter()),
        properties: writer
            .put_texts(message.properties().iter().flat_map(|(key, value)| [key, value])),
        body: writer.put(message.body()),
        size: writer.align(),
    };
    writer.finish(delivery);
}

/// The year 9999, the last that every SDK's and platform's time type can hold.
const LAST_MILLIS: u64 = 253_402_214_400_000;

pub(super) fn time_at(unix_millis: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(unix_millis.min(LAST_MILLIS))
}

fn unix_millis(time: Option<SystemTime>) -> i64 {
    time.and_then(|time| time.duration_since(UNIX_EPOCH).ok())
        .map_or(0, |since| since.as_millis().min(LAST_MILLIS.into()) as i64)
}
