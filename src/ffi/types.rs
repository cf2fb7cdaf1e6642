//! The ABI's handles, and the structs that a host fills in or owns.

use std::ffi::c_char;

/// A configuration being put together.
pub type rmq_builder_t = u64;
/// A configuration. It never changes.
pub type rmq_config_t = u64;
/// One client instance: a session and, if the host uses them, the calls that move messages.
pub type rmq_client_t = u64;
/// Where completions, notices and requests wait for the host. Clients may share one.
pub type rmq_queue_t = u64;
/// Keeps notices coming until it is released.
pub type rmq_watch_t = u64;
/// A request to the host. It ends when it is answered or expires, and needs no release.
pub type rmq_request_t = u64;
/// The messages of a blocking receive or a poll.
pub type rmq_batch_t = u64;
/// A mock cluster. Since version 2.
pub type rmq_mock_t = u64;

/// Borrowed text or bytes. `ptr` may be NULL if `len` is 0.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rmq_str_t {
    pub ptr: *const c_char,
    pub len: usize,
}

/// A key and its value.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rmq_pair_t {
    pub key: rmq_str_t,
    pub value: rmq_str_t,
}

/// The detail of a call's result. Every call that is given one fills it in.
#[repr(C)]
pub struct rmq_error_t {
    pub size: u32,
    /// What the call returned.
    pub code: i32,
    /// The server's `apache.rocketmq.v2.Code`, or 0.
    pub rocketmq_code: i32,
    /// RMQ_FLAG_* bits.
    pub flags: u32,
    /// The cause and the likely fix, ending with a NUL. One that was cut ends with "...".
    pub message: [c_char; 4080],
}

/// Which SDK is calling. Without one a client reports "cpp", as RocketMQ has no name for C.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rmq_user_agent_t {
    pub size: u32,
    /// Zero.
    pub reserved: u32,
    /// cpp, csharp, go, java, nodejs, php, python, ruby, rust or other.
    pub language: rmq_str_t,
    /// The SDK's version. The default is the library's.
    pub version: rmq_str_t,
}

/// The keys that sign RPCs.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rmq_credentials_t {
    pub size: u32,
    /// Zero.
    pub reserved: u32,
    pub access_key: rmq_str_t,
    pub secret_key: rmq_str_t,
    /// Optional.
    pub security_token: rmq_str_t,
    /// In a provider's answer, how long they hold; it is asked again at three quarters of that.
    /// Zero: until the server refuses them, or for an hour.
    pub lifetime_ms: u64,
}

/// One change to a running client.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rmq_update_t {
    /// An RMQ_UPDATE_* constant, which says what `key` and `value` are.
    pub kind: u32,
    /// Zero.
    pub reserved: u32,
    pub key: rmq_str_t,
    pub value: rmq_str_t,
}

/// A message to send. Only `body` is required. A message group, a delivery time, a priority, a lite
/// topic and a transaction exclude each other, and must suit the topic's type.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rmq_message_t {
    pub size: u32,
    /// RMQ_MESSAGE_* bits.
    pub flags: u32,
    /// The default is the producer's only configured topic.
    pub topic: rmq_str_t,
    /// Any bytes, at least one.
    pub body: rmq_str_t,
    pub tag: rmq_str_t,
    /// Makes it a FIFO message.
    pub message_group: rmq_str_t,
    /// By convention a W3C `traceparent`.
    pub trace_context: rmq_str_t,
    pub keys: *const rmq_str_t,
    pub key_count: usize,
    pub properties: *const rmq_pair_t,
    pub property_count: usize,
    /// Makes it a delayed message, due at this many milliseconds since 1970.
    pub deliver_at_ms: i64,
    /// Makes it a priority message; higher comes first.
    pub priority: u32,
    /// Zero.
    pub reserved: u32,
}

/// The form of `rmq_message_t` that may gain fields. Set `message.size` to this struct's sizeof, and
/// pass the address of `message`; an array of these goes as that of its first. Since version 2.
// `rmq_message_t` cannot grow: an array whose sizes were left at zero would get another stride.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rmq_message_v2_t {
    pub message: rmq_message_t,
    /// If empty, it is an ordinary message.
    pub lite_topic: rmq_str_t,
}

/// One queue of a topic.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rmq_topic_queue_t {
    pub topic: rmq_str_t,
    pub broker: rmq_str_t,
    pub id: i32,
    /// Zero.
    pub reserved: u32,
    /// Read only by a commit: the next offset to read, so a message's offset plus one.
    pub offset: i64,
}

/// A listener's result for one message.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rmq_consume_result_t {
    /// RMQ_ANSWER_OK, _FAILED, _RETRY_AFTER, _SUSPEND or _DEAD_LETTER.
    pub answer: u32,
    /// Zero.
    pub reserved: u32,
    pub delay_ms: u64,
}

/// The result of a blocking send.
#[repr(C)]
pub struct rmq_send_result_t {
    /// RMQ_OK or an RMQ_ERR_* code.
    pub code: i32,
    /// The server's `apache.rocketmq.v2.Code` for a failure, or 0.
    pub rocketmq_code: i32,
    /// RMQ_FLAG_* bits.
    pub flags: u32,
    /// Zero.
    pub reserved: [u32; 7],
    /// The message's position in its queue.
    pub offset: i64,
    /// Ends with a NUL.
    pub message_id: [c_char; 48],
}

/// How to start a mock cluster. Zero is each field's default. Since version 2.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rmq_mock_options_t {
    pub size: u32,
    /// RMQ_MOCK_NO_AUTO_CREATE, or none.
    pub flags: u32,
    /// Up to 26; the default is 1.
    pub brokers: u32,
    /// On 127.0.0.1; the default is a free one.
    pub port: u32,
    /// The memory for messages, past which the oldest expire. The default is 64 MiB.
    pub max_bytes: u64,
}

/// A topic on a mock cluster. Zero is each field's default. Since version 2.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rmq_mock_topic_t {
    pub size: u32,
    /// On each broker, up to 64; the default is 4.
    pub queues: u32,
    /// normal (the default), fifo, delay, transaction, lite or priority.
    pub message_type: rmq_str_t,
}

/// A consumer group on a mock cluster. Zero is a stock broker's value. Since version 2.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rmq_mock_group_t {
    pub size: u32,
    /// RMQ_MOCK_GROUP_* bits.
    pub flags: u32,
    /// How often a message is delivered before it becomes a dead letter; 17.
    pub max_attempts: u32,
    /// One wait before every retry, in place of the steps from a second to two hours.
    pub backoff_ms: u32,
}

/// What a mock cluster does to an RPC: a delay, and then an error or a lost reply. Since version 2.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct rmq_mock_fault_t {
    pub size: u32,
    /// RMQ_MOCK_FAULT_LOSE_REPLY, or none.
    pub flags: u32,
    /// Its name in RocketMQ's protocol, such as SendMessage, ReceiveMessage or AckMessage.
    pub rpc: rmq_str_t,
    /// If given, only for this topic.
    pub topic: rmq_str_t,
    /// If not zero, it is refused with this, such as 42900, 50001 or 40300.
    pub rocketmq_code: i32,
    /// How many RPCs it applies to. Zero: all, until the faults are cleared.
    pub times: u32,
    /// Real time, which clearing the faults cuts short.
    pub delay_ms: u64,
}
