//! `rmq_client_*` and `rmq_batch_*`: a simple consumer's calls, and lite subscriptions.

use std::ffi::c_char;
use std::ptr;
use std::time::Duration;

use super::constants::*;
use super::encode::{self, ALIGNMENT, done, done_with};
use super::events::rmq_delivery_t;
use super::guard::guard;
use super::handle::{self, Kind, Object};
use super::instance::{Instance, Work, block, submit};
use super::memory::{self, Out, array, invalid, text, too_small, write_result};
use super::types::*;
use crate::error::Result;
use crate::message::{MessageHandle, Position, ReceivedMessage};

/// A renewed receipt is longer than the old by at most this.
const RECEIPT_GROWTH: usize = 256;

struct Batch {
    /// The deliveries, as words, which keeps them aligned.
    words: Vec<u64>,
    starts: Vec<usize>,
}

impl Object for Batch {
    const KIND: Kind = Kind::Batch;
}

impl Batch {
    fn new(messages: &[ReceivedMessage]) -> Self {
        let mut words = Vec::with_capacity(encode::likely_size(messages) / ALIGNMENT);
        let (mut starts, mut bytes) = (Vec::with_capacity(messages.len()), Vec::new());
        for message in messages {
            bytes.clear();
            encode::append_delivery(&mut bytes, message, message.has_receipt());
            starts.push(words.len());
            words.extend(bytes.as_chunks::<ALIGNMENT>().0.iter().map(|it| u64::from_ne_bytes(*it)));
        }
        Self { words, starts }
    }
}

/// Checks the places for the result before `take` takes any message.
pub(super) unsafe fn hand_out_batch(
    batch: *mut rmq_batch_t,
    count: *mut usize,
    take: impl FnOnce() -> Result<Vec<ReceivedMessage>>,
) -> Result<()> {
    let (batch, count) = (Out::cleared("batch", batch, 0)?, Out::cleared("count", count, 0)?);
    let messages = take()?;
    count.set(messages.len());
    batch.set(handle::insert(Batch::new(&messages)));
    Ok(())
}

pub(super) fn read_position(position: u32, value: i64) -> Result<Position> {
    let unsigned =
        || u64::try_from(value).map_err(|_| invalid("the position's `value` is negative"));
    Ok(match position {
        RMQ_POSITION_COMMITTED if value == 0 => Position::Committed,
        RMQ_POSITION_COMMITTED => Position::BeforeCommitted(unsigned()?),
        RMQ_POSITION_BEGINNING => Position::Beginning,
        RMQ_POSITION_END => Position::End,
        RMQ_POSITION_OFFSET => Position::Offset(value),
        // No message is older than 1970.
        RMQ_POSITION_TIME => Position::Time(encode::time_at(unsigned().unwrap_or(0))),
        _ => {
            return Err(invalid(
                "`position` is not an RMQ_POSITION_* constant that this call takes",
            ));
        }
    })
}

fn receive(
    instance: &Instance,
    max_messages: u32,
    invisible_ms: u64,
) -> Result<impl Work<Vec<ReceivedMessage>> + use<>> {
    let consumer = instance.simple_consumer()?.clone();
    let invisible = match invisible_ms {
        0 => consumer.config().options().invisible_duration,
        millis => Duration::from_millis(millis),
    };
    Ok(async move { consumer.receive_invisible_for(max_messages, invisible).await })
}

unsafe fn ack(
    instance: &Instance,
    receipts: *const rmq_str_t,
    count: usize,
) -> Result<impl Work<Vec<Result<()>>> + use<>> {
    let receipts = array("receipts", receipts, count)?;
    let mut handles = Vec::with_capacity(receipts.len());
    for receipt in receipts {
        let receipt = memory::bytes("receipts", *receipt)?;
        handles.push(MessageHandle::following(handles.last(), receipt)?);
    }
    let consumer = instance.simple_consumer()?.clone();
    Ok(async move { consumer.ack_handles(handles).await })
}

fn change_invisible(
    instance: &Instance,
    receipt: &[u8],
    duration_ms: u64,
) -> Result<impl Work<Vec<u8>> + use<>> {
    let (consumer, handle) =
        (instance.simple_consumer()?.clone(), MessageHandle::from_bytes(receipt)?);
    Ok(async move {
        Ok(consumer.renew_handle(handle, Duration::from_millis(duration_ms)).await?.to_bytes())
    })
}

unsafe fn dead_letter(instance: &Instance, receipt: rmq_str_t) -> Result<impl Work + use<>> {
    let handle = MessageHandle::from_bytes(memory::bytes("receipt", receipt)?)?;
    let consumer = instance.simple_consumer()?.clone();
    Ok(async move { consumer.dead_letter_handle(handle).await })
}

/// `None` unsubscribes.
unsafe fn change_lite(
    instance: &Instance,
    lite_topic: rmq_str_t,
    position: Option<Position>,
) -> Result<impl Work + use<>> {
    let (session, name) = (instance.session.clone(), text("lite_topic", lite_topic)?.to_owned());
    Ok(async move {
        match position {
            Some(position) => session.subscribe_lite_from(&name, position).await,
            None => session.unsubscribe_lite(&name).await,
        }
    })
}

/// Blocks. Receives up to `max_messages` from whichever topic and broker has some first, or none
/// after `await-duration`. They stay invisible to other consumers for `invisible_ms`; 0 means
/// `invisible-duration`. The batch must be released even if `*count` is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_receive(
    client: rmq_client_t,
    max_messages: u32,
    invisible_ms: u64,
    batch: *mut rmq_batch_t,
    count: *mut usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let take = || block(client, |instance| receive(instance, max_messages, invisible_ms));
        hand_out_batch(batch, count, take)
    })
}

/// `rmq_client_receive`, completing as RMQ_EVENT_RECEIVED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_receive_async(
    client: rmq_client_t,
    max_messages: u32,
    invisible_ms: u64,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let received = |messages: Vec<_>| encode::messages(RMQ_EVENT_RECEIVED, &messages);
        submit(client, queue, tag, received, |instance| {
            receive(instance, max_messages, invisible_ms)
        })
    })
}

/// Points `*delivery` at one message of a batch. That memory is the batch's, and is valid until the
/// batch is released. The messages are contiguous, so `rmq_delivery_next` steps through them too.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_batch_get(
    batch: rmq_batch_t,
    index: usize,
    delivery: *mut *const rmq_delivery_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let delivery = Out::cleared("delivery", delivery, ptr::null())?;
        let batch = handle::get::<Batch>(batch)?;
        let start = batch.starts.get(index);
        let start = start.ok_or_else(|| invalid("`index` is past the end of the batch"))?;
        delivery.set(batch.words[*start..].as_ptr().cast());
        Ok(())
    })
}

/// Frees the batch. It acknowledges nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_batch_release(batch: rmq_batch_t, error: *mut rmq_error_t) -> i32 {
    guard(error, || handle::remove::<Batch>(batch).map(drop))
}

/// Blocks. Acknowledges deliveries by their receipts, in as few RPCs as possible, and returns the
/// first failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_ack(
    client: rmq_client_t,
    receipts: *const rmq_str_t,
    count: usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || block(client, |instance| ack(instance, receipts, count))?.into_iter().collect())
}

/// `rmq_client_ack`, completing as RMQ_EVENT_ACKED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_ack_async(
    client: rmq_client_t,
    receipts: *const rmq_str_t,
    count: usize,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        submit(client, queue, tag, encode::acked, |instance| ack(instance, receipts, count))
    })
}

/// Blocks. Makes a delivery invisible for `duration_ms` from now, and gives the receipt to use from then on.
/// `capacity` must be at least the old receipt's length plus 256, or nothing is changed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_change_invisible(
    client: rmq_client_t,
    receipt: rmq_str_t,
    duration_ms: u64,
    buffer: *mut c_char,
    capacity: usize,
    length: *mut usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let receipt = memory::bytes("receipt", receipt)?.to_vec();
        if capacity < receipt.len() + RECEIPT_GROWTH {
            Out::new("length", length)?.set(receipt.len() + RECEIPT_GROWTH - 1);
            return Err(too_small(receipt.len() + RECEIPT_GROWTH, capacity));
        }
        write_result(buffer, capacity, length, || {
            block(client, |instance| change_invisible(instance, &receipt, duration_ms))
        })
    })
}

/// `rmq_client_change_invisible`, completing as RMQ_EVENT_DONE with the new receipt in `data`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_change_invisible_async(
    client: rmq_client_t,
    receipt: rmq_str_t,
    duration_ms: u64,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        submit(client, queue, tag, done_with, |instance| {
            change_invisible(instance, memory::bytes("receipt", receipt)?, duration_ms)
        })
    })
}

/// Blocks. Moves a delivery to the group's dead-letter queue now, in place of an ack. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_dead_letter(
    client: rmq_client_t,
    receipt: rmq_str_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || block(client, |instance| dead_letter(instance, receipt)))
}

/// `rmq_client_dead_letter`, completing as RMQ_EVENT_DONE. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_dead_letter_async(
    client: rmq_client_t,
    receipt: rmq_str_t,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || submit(client, queue, tag, done, |instance| dead_letter(instance, receipt)))
}

/// Blocks. Subscribes a push or simple consumer with `lite=true` to a lite topic. Any RMQ_POSITION_*
/// but COMMITTED with a `value` of 0 first moves the whole group there, and TIME is refused. Since
/// version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_subscribe_lite(
    client: rmq_client_t,
    lite_topic: rmq_str_t,
    position: u32,
    value: i64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let position = Some(read_position(position, value)?);
        block(client, |instance| change_lite(instance, lite_topic, position))
    })
}

/// `rmq_client_subscribe_lite`, completing as RMQ_EVENT_DONE. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_subscribe_lite_async(
    client: rmq_client_t,
    lite_topic: rmq_str_t,
    position: u32,
    value: i64,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let position = Some(read_position(position, value)?);
        submit(client, queue, tag, done, |instance| change_lite(instance, lite_topic, position))
    })
}

/// Blocks. Ends a lite subscription, and releases its messages that the host has not seen. Since
/// version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_unsubscribe_lite(
    client: rmq_client_t,
    lite_topic: rmq_str_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || block(client, |instance| change_lite(instance, lite_topic, None)))
}

/// `rmq_client_unsubscribe_lite`, completing as RMQ_EVENT_DONE. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_unsubscribe_lite_async(
    client: rmq_client_t,
    lite_topic: rmq_str_t,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        submit(client, queue, tag, done, |instance| change_lite(instance, lite_topic, None))
    })
}

/// Gives the lite topics that the consumer subscribes to, sorted, each ending with a newline. Since
/// version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_get_lite_topics(
    client: rmq_client_t,
    buffer: *mut c_char,
    capacity: usize,
    length: *mut usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        write_result(buffer, capacity, length, || {
            let names = handle::get::<Instance>(client)?.session.lite_topics()?;
            Ok(names.into_iter().map(|name| name + "\n").collect::<String>())
        })
    })
}
