//! `rmq_client_*` and `rmq_batch_*`: a simple consumer's calls.

use std::ffi::c_char;
use std::ptr;
use std::time::Duration;

use super::constants::RMQ_EVENT_RECEIVED;
use super::encode::{self, ALIGNMENT, done_with};
use super::events::rmq_delivery_t;
use super::guard::guard;
use super::handle::{self, Kind, Object};
use super::instance::{Instance, Work, block, submit};
use super::memory::{self, Out, array, invalid, too_small, write_result};
use super::types::*;
use crate::error::Result;
use crate::message::{MessageHandle, ReceivedMessage};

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
            encode::append_delivery(&mut bytes, message, true);
            starts.push(words.len());
            words.extend(bytes.as_chunks::<ALIGNMENT>().0.iter().map(|it| u64::from_ne_bytes(*it)));
        }
        Self { words, starts }
    }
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
    let read =
        |receipt: &rmq_str_t| MessageHandle::from_bytes(memory::bytes("receipts", *receipt)?);
    let handles = array("receipts", receipts, count)?.iter().map(read).collect::<Result<_>>()?;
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
        let (batch, count) = (Out::cleared("batch", batch, 0)?, Out::cleared("count", count, 0)?);
        let messages = block(client, |instance| receive(instance, max_messages, invisible_ms))?;
        count.set(messages.len());
        batch.set(handle::insert(Batch::new(&messages)));
        Ok(())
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
/// batch is released.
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
