//! The layouts that a poll writes. They hold offsets rather than pointers, so a copy of an event
//! is as good as the original, and there is nothing to free.

use super::types::rmq_request_t;

/// A part of the event or delivery that has this span. Read it with `rmq_span_str` or
/// `rmq_span_array`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct rmq_span_t {
    /// In bytes from the start of its owner. Zero means that there is no value.
    pub offset: u32,
    /// The number of bytes or, for an array, of elements.
    pub len: u32,
}

/// The start of every event. Skip one of an unknown kind by its `size`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct rmq_event_t {
    /// The whole event's, with its text and messages. A multiple of 8.
    pub size: u32,
    /// An RMQ_EVENT_* constant, which names the struct that this one starts.
    pub kind: u32,
    /// The host's own number for the operation, watch or kind of request.
    pub tag: u64,
    /// What to answer, or 0 if the event is not a request.
    pub request: rmq_request_t,
    /// RMQ_OK, or why the operation failed.
    pub code: i32,
    /// The server's `apache.rocketmq.v2.Code` for a failure, or 0.
    pub rocketmq_code: i32,
    /// RMQ_FLAG_* bits.
    pub flags: u32,
    /// Zero.
    pub reserved: u32,
    /// A failure's message. Otherwise what the kind or the operation says, if anything.
    pub data: rmq_span_t,
}

/// A log record, whose text is `event.data`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct rmq_log_event_t {
    pub event: rmq_event_t,
    /// An RMQ_LOG_* constant.
    pub level: u32,
    /// Zero.
    pub reserved: u32,
}

/// A change of a key, made or proposed. Secrets are masked in one that has been made.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct rmq_key_event_t {
    pub event: rmq_event_t,
    pub key: rmq_span_t,
    /// No value in a proposal, or if the key had none.
    pub old_value: rmq_span_t,
    /// No value if the key now has none.
    pub new_value: rmq_span_t,
    /// Where the value came from. No value in a proposal.
    pub source: rmq_span_t,
}

/// The server's confirmation of a message.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct rmq_sent_event_t {
    pub event: rmq_event_t,
    /// The message's position in its queue.
    pub offset: i64,
    pub message_id: rmq_span_t,
    pub topic: rmq_span_t,
    /// For a delayed message, what `rmq_client_recall` takes.
    pub recall_handle: rmq_span_t,
    /// For a transactional message, the opaque bytes that `rmq_client_end_transaction` takes.
    pub transaction: rmq_span_t,
}

/// What became of one of several messages. Its spans count from the start of the event.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct rmq_send_outcome_t {
    /// RMQ_OK or an RMQ_ERR_* code.
    pub code: i32,
    /// The server's `apache.rocketmq.v2.Code` for a failure, or 0.
    pub rocketmq_code: i32,
    /// RMQ_FLAG_* bits.
    pub flags: u32,
    /// Zero.
    pub reserved: u32,
    /// Why it failed. The fields that follow are those of `rmq_sent_event_t`, for a success.
    pub message: rmq_span_t,
    pub offset: i64,
    pub message_id: rmq_span_t,
    pub topic: rmq_span_t,
    pub recall_handle: rmq_span_t,
}

/// The result of sending several messages.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct rmq_sent_many_event_t {
    pub event: rmq_event_t,
    /// An array of `rmq_send_outcome_t`: one for each message, in order.
    pub outcomes: rmq_span_t,
}

/// A message that has arrived. Its spans count from its own start.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct rmq_delivery_t {
    /// The whole delivery's, with its text and body. A multiple of 8.
    pub size: u32,
    /// 1 on the first delivery.
    pub delivery_attempt: u32,
    pub queue_id: i32,
    /// -1 unless it is a priority message.
    pub priority: i32,
    pub queue_offset: i64,
    /// When it was sent, in milliseconds since 1970; 0 if unknown.
    pub born_at_ms: i64,
    /// When a delayed message was due; otherwise 0.
    pub deliver_at_ms: i64,
    pub message_id: rmq_span_t,
    pub topic: rmq_span_t,
    /// Checked against its digest, and inflated.
    pub body: rmq_span_t,
    pub tag: rmq_span_t,
    pub message_group: rmq_span_t,
    pub trace_context: rmq_span_t,
    pub born_host: rmq_span_t,
    /// After a receive, the opaque bytes that acknowledge it or change its invisible duration.
    pub receipt: rmq_span_t,
    /// An array of `rmq_span_t`.
    pub keys: rmq_span_t,
    /// An array of `rmq_span_t`, twice as long as there are properties: key, value, key, value.
    pub properties: rmq_span_t,
    /// When the broker stored it; 0 if unknown. This field and the rest are since version 2.
    pub stored_at_ms: i64,
    /// The name of the broker that holds it.
    pub broker: rmq_span_t,
    pub lite_topic: rmq_span_t,
    /// The topic that a dead letter was sent to. A stock server tells only a pull consumer.
    pub original_topic: rmq_span_t,
    /// The id that a dead letter had there.
    pub original_message_id: rmq_span_t,
}

/// Messages that have arrived.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct rmq_messages_event_t {
    pub event: rmq_event_t,
    /// An array of `rmq_delivery_t`, which differ in size: step with `rmq_delivery_next`.
    pub deliveries: rmq_span_t,
}

/// Why one of several items failed.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct rmq_failure_t {
    /// The item's position in the call.
    pub index: u32,
    /// An RMQ_ERR_* code.
    pub code: i32,
    /// The server's `apache.rocketmq.v2.Code`, or 0.
    pub rocketmq_code: i32,
    /// RMQ_FLAG_* bits.
    pub flags: u32,
    /// It counts from the start of the event.
    pub message: rmq_span_t,
}

/// The result of acknowledging.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct rmq_acked_event_t {
    pub event: rmq_event_t,
    /// An array of `rmq_failure_t`. Every receipt that it does not name was acknowledged.
    pub failures: rmq_span_t,
}

/// One queue of a list. Its spans count from the start of the event.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct rmq_listed_queue_t {
    pub topic: rmq_span_t,
    pub broker: rmq_span_t,
    pub id: i32,
    /// Zero.
    pub reserved: u32,
}

/// A list of queues.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct rmq_queues_event_t {
    pub event: rmq_event_t,
    /// An array of `rmq_listed_queue_t`, sorted.
    pub queues: rmq_span_t,
}

/// An offset in a queue.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct rmq_offset_event_t {
    pub event: rmq_event_t,
    /// -1 for a committed offset that does not exist.
    pub offset: i64,
}
