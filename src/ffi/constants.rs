//! The ABI's numbers. None is ever changed or reused.

/// The version of this header. It rises when something is added, and a library serves every
/// header up to its own `rmq_abi_version()`.
pub const RMQ_ABI_VERSION: u32 = 2;

/// Success.
pub const RMQ_OK: i32 = 0;
/// A bug in this library, such as a caught panic.
pub const RMQ_ERR_INTERNAL: i32 = 1;
/// An argument is missing or malformed.
pub const RMQ_ERR_INVALID_ARGUMENT: i32 = 2;
/// A handle is zero, released or of another type, or its request has expired.
pub const RMQ_ERR_INVALID_HANDLE: i32 = 3;
/// The object was inherited through `fork`; make a new one.
pub const RMQ_ERR_FORKED: i32 = 4;
/// The buffer cannot hold the result; the size needed has been stored.
pub const RMQ_ERR_BUFFER_TOO_SMALL: i32 = 5;
/// The queue has as many operations as it can hold; poll it.
pub const RMQ_ERR_QUEUE_FULL: i32 = 6;
/// The call does not suit the client's type, or it has not started.
pub const RMQ_ERR_INVALID_STATE: i32 = 7;
/// The client is closed.
pub const RMQ_ERR_CLOSED: i32 = 8;
/// The operation was cancelled.
pub const RMQ_ERR_CANCELLED: i32 = 9;
/// A deadline passed.
pub const RMQ_ERR_TIMEOUT: i32 = 10;
/// The configuration is wrong or cannot be read.
pub const RMQ_ERR_CONFIG: i32 = 11;
/// Client properties break a rule (RocketMQ code 40021).
pub const RMQ_ERR_INVALID_PROPERTIES: i32 = 12;
/// The key is not registered, or cannot change at run time.
pub const RMQ_ERR_NOT_DYNAMIC: i32 = 13;
/// The key is already registered.
pub const RMQ_ERR_ALREADY_REGISTERED: i32 = 14;
/// The option's type or a validator refused the value; nothing changed.
pub const RMQ_ERR_PRECONDITION_FAILED: i32 = 15;
/// The server cannot be reached.
pub const RMQ_ERR_UNAVAILABLE: i32 = 16;
/// The two sides disagree about TLS, or a certificate was refused.
pub const RMQ_ERR_TLS: i32 = 17;
/// Credentials are missing or wrong, or the ACL forbids the RPC.
pub const RMQ_ERR_UNAUTHORIZED: i32 = 18;
/// The topic does not exist.
pub const RMQ_ERR_TOPIC_NOT_FOUND: i32 = 19;
/// The consumer group does not exist.
pub const RMQ_ERR_GROUP_NOT_FOUND: i32 = 20;
/// The server refused the request as invalid.
pub const RMQ_ERR_REJECTED: i32 = 21;
/// The server asks for fewer requests.
pub const RMQ_ERR_THROTTLED: i32 = 22;
/// The server failed while handling the request.
pub const RMQ_ERR_SERVER: i32 = 23;
/// The peer does not implement the RPC.
pub const RMQ_ERR_UNSUPPORTED: i32 = 24;
/// The message breaks a rule, or does not suit its topic, and was not sent.
pub const RMQ_ERR_INVALID_MESSAGE: i32 = 25;
/// The producer's buffer has no room; `rmq_client_enqueue_async` waits for it.
pub const RMQ_ERR_BUFFER_FULL: i32 = 26;
/// The key is known, but has no value.
pub const RMQ_ERR_NO_VALUE: i32 = 27;
/// An offset lies outside its queue, or a pull consumer's position has expired or was moved.
pub const RMQ_ERR_OFFSET_OUT_OF_RANGE: i32 = 28;

/// In the `flags` of an error, event or failure: the same call may succeed later.
pub const RMQ_FLAG_RETRIABLE: u32 = 1;

/// A client that sends.
pub const RMQ_CLIENT_PRODUCER: u32 = 1;
/// A client that receives and acknowledges on request.
pub const RMQ_CLIENT_SIMPLE_CONSUMER: u32 = 2;
/// A client that fetches by itself, and asks the host to consume each message.
pub const RMQ_CLIENT_PUSH_CONSUMER: u32 = 3;
/// A client that reads queues by offset.
pub const RMQ_CLIENT_PULL_CONSUMER: u32 = 4;

/// The group's committed offset, less `value` messages.
pub const RMQ_POSITION_COMMITTED: u32 = 1;
/// The oldest message that the broker still has.
pub const RMQ_POSITION_BEGINNING: u32 = 2;
/// The next message to be stored.
pub const RMQ_POSITION_END: u32 = 3;
/// The offset `value`.
pub const RMQ_POSITION_OFFSET: u32 = 4;
/// The first message stored at or after `value`, in milliseconds since 1970, or else the end.
pub const RMQ_POSITION_TIME: u32 = 5;
/// Only for `rmq_client_get_offset`: where the next poll reads from.
pub const RMQ_POSITION_CURRENT: u32 = 6;

/// As the `count` of a seek, pause, resume or commit: every queue that the consumer reads. `queues`
/// is then ignored. A `count` of 0 means none.
pub const RMQ_ALL_QUEUES: usize = 0xFFFF_FFFF;

/// A filter of tags joined by `||`, or `*` for all.
pub const RMQ_FILTER_TAG: u32 = 1;
/// A filter that is a condition on the message's properties.
pub const RMQ_FILTER_SQL92: u32 = 2;

/// Something was lost or given up.
pub const RMQ_LOG_ERROR: u32 = 1;
/// Something is wrong, and the client carries on.
pub const RMQ_LOG_WARN: u32 = 2;
/// A step in the life of the client.
pub const RMQ_LOG_INFO: u32 = 3;
/// Detail for finding a fault.
pub const RMQ_LOG_DEBUG: u32 = 4;
/// Finer detail.
pub const RMQ_LOG_TRACE: u32 = 5;

/// Overrides the dynamic key `key` with `value`.
pub const RMQ_UPDATE_SET: u32 = 1;
/// Drops the override of `key`, so that the next layer's value is in force again.
pub const RMQ_UPDATE_DELETE: u32 = 2;
/// Removes the client property named `key`, whichever layer gives it.
pub const RMQ_UPDATE_REMOVE_PROPERTY: u32 = 3;
/// Subscribes to the topic `key` with the tag filter `value`.
pub const RMQ_UPDATE_SUBSCRIBE_TAG: u32 = 4;
/// Subscribes to the topic `key` with the SQL filter `value`.
pub const RMQ_UPDATE_SUBSCRIBE_SQL92: u32 = 5;
/// Ends the subscription to the topic `key`, whichever layer gives it.
pub const RMQ_UPDATE_UNSUBSCRIBE: u32 = 6;

/// In a message's `flags`: its `priority` counts, even if it is zero.
pub const RMQ_MESSAGE_HAS_PRIORITY: u32 = 1;
/// In a message's `flags`: it is a half message until its transaction is committed.
pub const RMQ_MESSAGE_TRANSACTIONAL: u32 = 2;

/// Completion, a plain `rmq_event_t`: any failed operation, or one with no kind of its own.
/// Kinds 1 to 99 are completions.
pub const RMQ_EVENT_DONE: u32 = 1;
/// Completion, `rmq_sent_event_t`: the server has stored a message.
pub const RMQ_EVENT_SENT: u32 = 2;
/// Completion, `rmq_messages_event_t`: a receive has ended, perhaps with no message.
pub const RMQ_EVENT_RECEIVED: u32 = 3;
/// Completion, `rmq_acked_event_t`: `code` is that of the first receipt that failed, if any.
pub const RMQ_EVENT_ACKED: u32 = 4;
/// Completion, `rmq_sent_many_event_t`: `code` is that of the first message that failed, if any.
pub const RMQ_EVENT_SENT_MANY: u32 = 5;
/// Completion, `rmq_queues_event_t`.
pub const RMQ_EVENT_QUEUES: u32 = 6;
/// Completion, `rmq_offset_event_t`.
pub const RMQ_EVENT_OFFSET: u32 = 7;
/// Notice, `rmq_log_event_t`. Kinds 100 to 199 are notices.
pub const RMQ_EVENT_LOG: u32 = 100;
/// Notice, a plain `rmq_event_t`: `data` is a JSON object whose `event` field says what happened.
pub const RMQ_EVENT_SESSION: u32 = 101;
/// Notice, `rmq_key_event_t`: the value in force of a key has changed.
pub const RMQ_EVENT_CHANGE: u32 = 102;
/// Notice, a plain `rmq_event_t` with tag 0: notices were dropped, and `data` says how many.
pub const RMQ_EVENT_OVERFLOW: u32 = 103;
/// Request, `rmq_key_event_t`: may the key take `new_value`? Answer OK, or FAILED with the reason.
/// Unanswered, the change is refused. Kinds 200 to 299 are requests.
pub const RMQ_EVENT_VALIDATE: u32 = 200;
/// Request, a plain `rmq_event_t`: answer with `rmq_request_answer_credentials`, or FAILED with
/// the reason. Unanswered, the last credentials stay.
pub const RMQ_EVENT_CREDENTIALS: u32 = 201;
/// Request, a plain `rmq_event_t`: answer OK with the host's stacks as the text. Unanswered, the
/// core's own state is sent.
pub const RMQ_EVENT_STACK_TRACE: u32 = 202;
/// Request, `rmq_messages_event_t` with one message: consume it as a test, and answer OK or
/// FAILED. Unanswered, the server is told that this is not implemented.
pub const RMQ_EVENT_VERIFY_MESSAGE: u32 = 203;
/// Request, `rmq_messages_event_t` with one message: answer COMMIT or ROLLBACK. After FAILED or
/// no answer the transaction stays open, and the server asks again.
pub const RMQ_EVENT_CHECK_TRANSACTION: u32 = 204;
/// Request, `rmq_messages_event_t` with one message: consume it, and answer OK, FAILED or
/// DEAD_LETTER, or with `rmq_request_answer_results`. It may take up to three hours. At most
/// `consumption-thread-count` are open at once, plus the verify commands that come as this kind when
/// RMQ_EVENT_VERIFY_MESSAGE is not served.
pub const RMQ_EVENT_CONSUME: u32 = 205;
/// Request, as RMQ_EVENT_CONSUME but with up to `listener.batch-size` messages, FIFO ones in their
/// order. `rmq_request_answer` answers for all of them.
pub const RMQ_EVENT_CONSUME_BATCH: u32 = 206;

/// Yes, or done.
pub const RMQ_ANSWER_OK: u32 = 1;
/// No, or the host's code failed. Every request takes this answer.
pub const RMQ_ANSWER_FAILED: u32 = 2;
/// Deliver the transactional message.
pub const RMQ_ANSWER_COMMIT: u32 = 3;
/// Discard the transactional message.
pub const RMQ_ANSWER_ROLLBACK: u32 = 4;
/// A failure that is delivered again after `delay_ms`, from 10 ms to 12 hours.
pub const RMQ_ANSWER_RETRY_AFTER: u32 = 5;
/// Move the message to the dead-letter queue now.
pub const RMQ_ANSWER_DEAD_LETTER: u32 = 6;
/// No failure: deliver it again after `delay_ms`, without using up its attempts. Its lite topic or
/// FIFO message group waits for it.
pub const RMQ_ANSWER_SUSPEND: u32 = 7;

/// It is connected, and nothing has failed lately.
pub const RMQ_HEALTH_HEALTHY: u32 = 1;
/// It reaches only some proxies, or a send, poll or pull has failed in the last ten seconds.
pub const RMQ_HEALTH_DEGRADED: u32 = 2;
/// It has not started, is closing or closed, or reaches no proxy.
pub const RMQ_HEALTH_UNHEALTHY: u32 = 3;

/// In a mock cluster's `flags`: a topic that was not declared is not found.
pub const RMQ_MOCK_NO_AUTO_CREATE: u32 = 1;
/// In a mock group's `flags`: each queue is handed out in order.
pub const RMQ_MOCK_GROUP_FIFO: u32 = 1;
/// In a mock group's `flags`: a lite topic's newest subscriber evicts the last.
pub const RMQ_MOCK_GROUP_EXCLUSIVE: u32 = 2;
/// In a fault's `flags`: the RPC is carried out, and then fails as on a broken connection.
pub const RMQ_MOCK_FAULT_LOSE_REPLY: u32 = 1;
