//! `rmq_client_*`: sending.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use super::completion_queue::{CompletionQueue, Operation};
use super::constants::*;
use super::encode::{self, Encoded, done};
use super::guard::{error_codes, guard};
use super::handle;
use super::instance::{Instance, Work, block, submit};
use super::memory::{
    self, Out, array, invalid, optional_text, pairs, sized, sized_array, text, write_fixed,
};
use super::types::*;
use crate::error::{Error, ErrorKind, Result};
use crate::message::{Message, MessageHandle};
use crate::producer::{Completion, SendReceipt, SendResults, Sent, WhenFull};

/// A send completes straight onto the host's queue, with no task between.
struct QueuedSend {
    operation: Operation,
    released: CancellationToken,
}

impl QueuedSend {
    fn begin(instance: &Instance, queue: &Arc<CompletionQueue>, tag: u64) -> Result<Box<Self>> {
        let operation = queue.begin(tag, None)?;
        Ok(Box::new(Self { operation, released: instance.released.clone() }))
    }

    fn finish(&mut self, outcome: Result<Encoded>) {
        let is_released = || self.released.is_cancelled();
        let outcome =
            outcome.map_err(|error| if is_released() { Error::cancelled() } else { error });
        self.operation.complete(outcome);
    }
}

impl Completion for QueuedSend {
    fn is_withdrawn(&self) -> bool {
        self.operation.is_cancelled()
    }

    fn complete(mut self: Box<Self>, result: Result<Sent>) {
        self.finish(result.map(|sent| encode::sent(&sent)));
    }
}

impl Completion<SendResults> for QueuedSend {
    fn is_withdrawn(&self) -> bool {
        self.operation.is_cancelled()
    }

    fn complete(mut self: Box<Self>, results: SendResults) {
        let is_aborted = self.released.is_cancelled() && results.iter().any(Result::is_err);
        self.finish(if is_aborted {
            Err(Error::cancelled())
        } else {
            Ok(encode::sent_many(results))
        });
    }
}

/// Also tells whether the message is transactional.
unsafe fn read_message(whole: rmq_message_v2_t) -> Result<(Message, bool)> {
    let given = whole.message;
    memory::unused("message", given.reserved)?;
    if given.flags & !(RMQ_MESSAGE_HAS_PRIORITY | RMQ_MESSAGE_TRANSACTIONAL) != 0 {
        return Err(invalid("`flags` has a bit that is not an RMQ_MESSAGE_* constant"));
    }
    let mut message =
        Message::new(text("topic", given.topic)?, memory::bytes("body", given.body)?.to_vec());
    if let Some(tag) = optional_text("tag", given.tag)? {
        message = message.with_tag(tag);
    }
    if let Some(group) = optional_text("message_group", given.message_group)? {
        message = message.with_message_group(group);
    }
    if let Some(lite_topic) = optional_text("lite_topic", whole.lite_topic)? {
        message = message.with_lite_topic(lite_topic);
    }
    if let Some(context) = optional_text("trace_context", given.trace_context)? {
        message = message.with_trace_context(context);
    }
    for key in array("keys", given.keys, given.key_count)? {
        message = message.with_key(text("keys", *key)?);
    }
    for (key, value) in pairs("properties", given.properties, given.property_count)? {
        message = message.with_property(key, value);
    }
    if given.deliver_at_ms != 0 {
        let millis = u64::try_from(given.deliver_at_ms)
            .map_err(|_| invalid("`deliver_at_ms` is before 1970"))?;
        message = message.with_deliver_at(encode::time_at(millis));
    }
    if given.priority != 0 || given.flags & RMQ_MESSAGE_HAS_PRIORITY != 0 {
        message = message.with_priority(given.priority);
    }
    Ok((message, given.flags & RMQ_MESSAGE_TRANSACTIONAL != 0))
}

unsafe fn read_messages(messages: *const rmq_message_t, count: usize) -> Result<Vec<Message>> {
    let read = |given| match read_message(given)? {
        (message, false) => Ok(message),
        (_, true) => Err(invalid("a transactional message needs rmq_client_send_async")),
    };
    sized_array("messages", messages.cast(), count)?.into_iter().map(read).collect()
}

/// Gives the message's place if it waits for room.
unsafe fn send_async(
    client: rmq_client_t,
    message: *const rmq_message_t,
    when_full: WhenFull,
    queue: rmq_queue_t,
    tag: u64,
) -> Result<Option<u64>> {
    let (instance, queue) =
        (handle::get::<Instance>(client)?, handle::get::<CompletionQueue>(queue)?);
    let (message, transactional) = read_message(sized("message", message.cast())?)?;
    let completion = || Ok(QueuedSend::begin(&instance, &queue, tag)? as _);
    instance.producer()?.submit(message, transactional, when_full, completion)
}

unsafe fn send_blocking(
    client: rmq_client_t,
    messages: *const rmq_message_t,
    count: usize,
    results: *mut rmq_send_result_t,
) -> Result<()> {
    let messages = read_messages(messages, count)?;
    let outcomes = block(client, |instance| {
        let producer = instance.producer()?.clone();
        Ok(async move { Ok(producer.send_many(messages).await) })
    });
    // A result left unwritten could read as a success.
    let outcomes = outcomes
        .or_else(|error| if count == 0 { Err(error) } else { Ok(vec![Err(error); count]) })?;
    if !results.is_null() {
        for (index, outcome) in outcomes.iter().enumerate() {
            Out::new("results", results.add(index))?.set(send_result(outcome));
        }
    }
    outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))
}

fn send_result(outcome: &Result<SendReceipt>) -> rmq_send_result_t {
    let mut result = rmq_send_result_t {
        code: RMQ_OK,
        rocketmq_code: 0,
        flags: 0,
        reserved: [0; 7],
        offset: 0,
        message_id: [0; 48],
    };
    match outcome {
        Ok(receipt) => {
            result.offset = receipt.offset;
            // SAFETY: the field is our own.
            unsafe { write_fixed(&raw mut result.message_id, &receipt.message_id) };
        }
        Err(error) => (result.code, result.rocketmq_code, result.flags) = error_codes(error),
    }
    result
}

fn flush(instance: &Instance) -> Result<impl Work + use<>> {
    Ok(instance.producer()?.flushed()?.map(Ok))
}

fn end_transaction(
    instance: &Instance,
    transaction: &[u8],
    resolution: u32,
) -> Result<impl Work + use<>> {
    if !matches!(resolution, RMQ_ANSWER_COMMIT | RMQ_ANSWER_ROLLBACK) {
        return Err(invalid("`resolution` is neither RMQ_ANSWER_COMMIT nor RMQ_ANSWER_ROLLBACK"));
    }
    let (producer, handle) =
        (instance.producer()?.clone(), MessageHandle::from_bytes(transaction)?);
    Ok(async move { producer.end_transaction(handle, resolution == RMQ_ANSWER_COMMIT).await })
}

fn recall(instance: &Instance, topic: &str, recall_handle: &str) -> Result<impl Work + use<>> {
    let (producer, topic, recall_handle) =
        (instance.producer()?.clone(), topic.to_owned(), recall_handle.to_owned());
    Ok(async move { producer.recall(&topic, &recall_handle).await })
}

/// Blocks. Sends one message, waiting for room in the buffer and then up to `send-timeout` for the
/// server. `result` may be NULL. Recall handles and transactions need the _async form.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_send(
    client: rmq_client_t,
    message: *const rmq_message_t,
    result: *mut rmq_send_result_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || send_blocking(client, message, 1, result))
}

/// Blocks. Sends an array of messages, many at a time, and returns the first failure. After one
/// has failed, the rest of its FIFO group are not sent. Unless `results` is NULL, it gets one
/// element for each, or none if `messages` is refused as RMQ_ERR_INVALID_ARGUMENT or UNSUPPORTED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_send_many(
    client: rmq_client_t,
    messages: *const rmq_message_t,
    count: usize,
    results: *mut rmq_send_result_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || send_blocking(client, messages, count, results))
}

/// `rmq_client_send_many`, completing once, as RMQ_EVENT_SENT_MANY. Its messages wait for room as
/// those of `rmq_client_enqueue_async` do. A cancel withdraws the ones that have not left yet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_send_many_async(
    client: rmq_client_t,
    messages: *const rmq_message_t,
    count: usize,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let (instance, queue) =
            (handle::get::<Instance>(client)?, handle::get::<CompletionQueue>(queue)?);
        let (producer, messages) = (instance.producer()?, read_messages(messages, count)?);
        let (count, begin) = (messages.len(), || QueuedSend::begin(&instance, &queue, tag));
        // If they are refused together, as by a closed producer, each has that as its result.
        producer.submit_many(messages, || Ok(begin()?)).or_else(|error| match error.kind() {
            ErrorKind::QueueFull => Err(error),
            _ => begin().map(|send| send.complete(vec![Err::<SendReceipt, _>(error); count])),
        })
    })
}

/// Puts a message in the producer's buffer, completing as RMQ_EVENT_SENT within `send-timeout`.
/// Messages of one FIFO group leave in the order of these calls. If the buffer has no room for its
/// topic, it gives RMQ_ERR_BUFFER_FULL at once. A cancel withdraws a message that has not left yet.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_send_async(
    client: rmq_client_t,
    message: *const rmq_message_t,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || send_async(client, message, WhenFull::Fail, queue, tag).map(drop))
}

/// `rmq_client_send_async`, but a message that finds no room waits for it, behind the earlier ones
/// of its topic. A flush or a close covers it. It completes with RMQ_ERR_BUFFER_FULL if it has
/// waited for `send-timeout` with none of its topic confirmed; a wait for `send-rate` does not
/// count. `*place` gets 0 if it is in the buffer, or else a number for `rmq_client_wait_admitted_async`; `place` may be NULL. It fails at
/// once with RMQ_ERR_BUFFER_FULL if 1,048,576 messages or 1 GiB already wait. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_enqueue_async(
    client: rmq_client_t,
    message: *const rmq_message_t,
    place: *mut u64,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let place = (!place.is_null()).then(|| Out::cleared("place", place, 0)).transpose()?;
        let waiting = send_async(client, message, WhenFull::Wait, queue, tag)?;
        place.zip(waiting).inspect(|(place, number)| place.set(*number));
        Ok(())
    })
}

/// Completes as RMQ_EVENT_DONE when the message at `place` no longer waits for room: the way to
/// hold a sender back. If the message fails during this wait, so does the wait. Cancelling it does
/// not withdraw the message, and a second wait for one place cancels the first. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_wait_admitted_async(
    client: rmq_client_t,
    place: u64,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        submit(client, queue, tag, done, |instance| instance.producer()?.admitted(place))
    })
}

/// Completes as RMQ_EVENT_DONE when the producer's buffer has room for every topic, or with
/// RMQ_ERR_BUFFER_FULL after `send-timeout`. It reserves nothing, so another sender may take the
/// room first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_wait_for_room_async(
    client: rmq_client_t,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        submit(client, queue, tag, done, |instance| {
            let producer = instance.producer()?.clone();
            Ok(async move { producer.wait_for_room().await })
        })
    })
}

/// Blocks. Waits until every earlier send has its result, also those that still wait for room.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_flush(client: rmq_client_t, error: *mut rmq_error_t) -> i32 {
    guard(error, || block(client, flush))
}

/// `rmq_client_flush`, completing as RMQ_EVENT_DONE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_flush_async(
    client: rmq_client_t,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || submit(client, queue, tag, done, flush))
}

/// Blocks. Ends a transaction from an RMQ_EVENT_SENT, with RMQ_ANSWER_COMMIT or RMQ_ANSWER_ROLLBACK.
/// The proxy forgets one after 30 seconds, which leaves it to RMQ_EVENT_CHECK_TRANSACTION.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_end_transaction(
    client: rmq_client_t,
    transaction: rmq_str_t,
    resolution: u32,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        block(client, |instance| {
            end_transaction(instance, memory::bytes("transaction", transaction)?, resolution)
        })
    })
}

/// `rmq_client_end_transaction`, completing as RMQ_EVENT_DONE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_end_transaction_async(
    client: rmq_client_t,
    transaction: rmq_str_t,
    resolution: u32,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        submit(client, queue, tag, done, |instance| {
            end_transaction(instance, memory::bytes("transaction", transaction)?, resolution)
        })
    })
}

/// Blocks. Takes back a delayed message before it is due.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_recall(
    client: rmq_client_t,
    topic: rmq_str_t,
    recall_handle: rmq_str_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        block(client, |instance| {
            recall(instance, text("topic", topic)?, text("recall_handle", recall_handle)?)
        })
    })
}

/// `rmq_client_recall`, completing as RMQ_EVENT_DONE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_recall_async(
    client: rmq_client_t,
    topic: rmq_str_t,
    recall_handle: rmq_str_t,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        submit(client, queue, tag, done, |instance| {
            recall(instance, text("topic", topic)?, text("recall_handle", recall_handle)?)
        })
    })
}
