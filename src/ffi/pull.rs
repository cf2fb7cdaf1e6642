//! `rmq_client_*`: a pull consumer's calls.

use std::ffi::c_char;
use std::time::Duration;

use super::constants::*;
use super::consumer::{hand_out_batch, read_position};
use super::encode::{self, Encoded, done};
use super::guard::guard;
use super::handle;
use super::instance::{Instance, Work, block, submit};
use super::memory::{self, Out, array, text, write_result};
use super::types::*;
use crate::consumer::PullConsumer;
use crate::error::Result;
use crate::message::{Position, TopicQueue};

unsafe fn read_offsets(
    queues: *const rmq_topic_queue_t,
    count: usize,
) -> Result<Vec<(TopicQueue, i64)>> {
    let read = |given: &rmq_topic_queue_t| {
        memory::unused("queues", given.reserved)?;
        let (topic, broker) = (text("topic", given.topic)?, text("broker", given.broker)?);
        Ok((TopicQueue::new(topic, broker, given.id), given.offset))
    };
    array("queues", queues, count)?.iter().map(read).collect()
}

unsafe fn read_queues(queues: *const rmq_topic_queue_t, count: usize) -> Result<Vec<TopicQueue>> {
    Ok(read_offsets(queues, count)?.into_iter().map(|(queue, _)| queue).collect())
}

/// `None` is every queue.
unsafe fn read_selection(
    queues: *const rmq_topic_queue_t,
    count: usize,
) -> Result<Option<Vec<TopicQueue>>> {
    (count != RMQ_ALL_QUEUES).then(|| read_queues(queues, count)).transpose()
}

fn read_wait(consumer: &PullConsumer, wait_ms: i64) -> Duration {
    let by_default = |_| consumer.config().options().await_duration;
    wait_ms.try_into().map_or_else(by_default, Duration::from_millis)
}

unsafe fn get_queues(instance: &Instance, topic: rmq_str_t) -> Result<impl Work<Encoded> + use<>> {
    let (consumer, topic) = (instance.pull_consumer()?.clone(), text("topic", topic)?.to_owned());
    Ok(async move {
        let queues =
            if topic.is_empty() { consumer.assignment() } else { consumer.queues(&topic).await };
        Ok(encode::queues(&queues?))
    })
}

unsafe fn assign(
    instance: &Instance,
    queues: *const rmq_topic_queue_t,
    count: usize,
) -> Result<impl Work + use<>> {
    let (consumer, queues) = (instance.pull_consumer()?.clone(), read_queues(queues, count)?);
    Ok(async move { consumer.assign(&queues).await })
}

unsafe fn seek(
    instance: &Instance,
    queues: *const rmq_topic_queue_t,
    count: usize,
    position: Position,
) -> Result<impl Work + use<>> {
    let (consumer, queues) = (instance.pull_consumer()?.clone(), read_selection(queues, count)?);
    Ok(async move {
        match queues {
            Some(queues) => consumer.seek(&queues, position).await,
            None => consumer.seek_all(position).await,
        }
    })
}

unsafe fn commit(
    instance: &Instance,
    queues: *const rmq_topic_queue_t,
    count: usize,
) -> Result<impl Work + use<>> {
    let offsets = (count != RMQ_ALL_QUEUES).then(|| read_offsets(queues, count)).transpose()?;
    instance.pull_consumer()?.committing(offsets)
}

unsafe fn get_offset(
    instance: &Instance,
    queue: *const rmq_topic_queue_t,
    position: u32,
    value: i64,
) -> Result<impl Work<i64> + use<>> {
    let (consumer, (queue, _)) =
        (instance.pull_consumer()?.clone(), read_offsets(queue, 1)?.remove(0));
    let is_current = position == RMQ_POSITION_CURRENT;
    let position = (!is_current).then(|| read_position(position, value)).transpose()?;
    Ok(async move {
        match position {
            None => consumer.position(&queue).await,
            Some(Position::Committed) => Ok(consumer.committed(&queue).await?.unwrap_or(-1)),
            Some(position) => consumer.resolve(queue, position).await,
        }
    })
}

unsafe fn set_paused(
    client: rmq_client_t,
    queues: *const rmq_topic_queue_t,
    count: usize,
    is_paused: bool,
) -> Result<()> {
    let queues = read_selection(queues, count)?;
    handle::get::<Instance>(client)?.pull_consumer()?.set_paused(queues.as_deref(), is_paused)
}

/// Blocks if the route must be fetched. Gives the readable queues of `topic` or, if that is empty,
/// the queues that the consumer reads now. The result is an `rmq_queues_event_t`, so `buffer` must be
/// aligned to 8 bytes. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_get_queues(
    client: rmq_client_t,
    topic: rmq_str_t,
    buffer: *mut c_char,
    capacity: usize,
    length: *mut usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        write_result(buffer, capacity, length, || {
            block(client, |instance| get_queues(instance, topic)).map(Encoded::into_bytes)
        })
    })
}

/// `rmq_client_get_queues`, completing as RMQ_EVENT_QUEUES. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_get_queues_async(
    client: rmq_client_t,
    topic: rmq_str_t,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        submit(client, queue, tag, |event| event, |instance| get_queues(instance, topic))
    })
}

/// Blocks. Reads exactly these queues from now on, and none if `count` is 0; subscriptions then only
/// give filters. A new queue starts at the group's committed offset, or else at `pull.start`. Since
/// version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_assign(
    client: rmq_client_t,
    queues: *const rmq_topic_queue_t,
    count: usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || block(client, |instance| assign(instance, queues, count)))
}

/// `rmq_client_assign`, completing as RMQ_EVENT_DONE. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_assign_async(
    client: rmq_client_t,
    queues: *const rmq_topic_queue_t,
    count: usize,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || submit(client, queue, tag, done, |instance| assign(instance, queues, count)))
}

/// Blocks for up to `wait_ms`, or for `await-duration` if that is negative; with 0 it never blocks.
/// Gives up to `max_messages`, each queue's in order, and moves the positions past them. The batch
/// must be released even if `*count` is 0. An expired position is reported once, as
/// RMQ_ERR_OFFSET_OUT_OF_RANGE, and so is a corrupt message, as RMQ_ERR_INVALID_MESSAGE; the next
/// poll goes on after either. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_poll(
    client: rmq_client_t,
    max_messages: u32,
    wait_ms: i64,
    batch: *mut rmq_batch_t,
    count: *mut usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        hand_out_batch(batch, count, || {
            block(client, |instance| {
                let consumer = instance.pull_consumer()?.clone();
                Ok(
                    async move { consumer.poll_for(max_messages, read_wait(&consumer, wait_ms)).await },
                )
            })
        })
    })
}

/// Completes as RMQ_EVENT_DONE once a poll has something to return or report, or after `wait_ms`,
/// which is as for a poll. It takes nothing: follow it with a poll that does not wait. A poll has no
/// _async form, since cancelling one could leave a gap. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_wait_for_messages_async(
    client: rmq_client_t,
    wait_ms: i64,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        submit(client, queue, tag, done, |instance| {
            let consumer = instance.pull_consumer()?.clone();
            Ok(async move { consumer.wait_for_messages(read_wait(&consumer, wait_ms)).await })
        })
    })
}

/// Blocks. Moves these queues, or all if `count` is RMQ_ALL_QUEUES, to the place that `position`,
/// an RMQ_POSITION_* constant, and its `value` name. If it fails, none has moved. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_seek(
    client: rmq_client_t,
    queues: *const rmq_topic_queue_t,
    count: usize,
    position: u32,
    value: i64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        block(client, |instance| seek(instance, queues, count, read_position(position, value)?))
    })
}

/// `rmq_client_seek`, completing as RMQ_EVENT_DONE. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_seek_async(
    client: rmq_client_t,
    queues: *const rmq_topic_queue_t,
    count: usize,
    position: u32,
    value: i64,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let position = read_position(position, value)?;
        submit(client, queue, tag, done, |instance| seek(instance, queues, count, position))
    })
}

/// Polls return nothing from these queues, or with RMQ_ALL_QUEUES from any that the consumer reads
/// now, until they are resumed. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_pause(
    client: rmq_client_t,
    queues: *const rmq_topic_queue_t,
    count: usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || set_paused(client, queues, count, true))
}

/// Reads these queues, or with RMQ_ALL_QUEUES all, again from their positions. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_resume(
    client: rmq_client_t,
    queues: *const rmq_topic_queue_t,
    count: usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || set_paused(client, queues, count, false))
}

/// Blocks. Stores each queue's `offset`, or with RMQ_ALL_QUEUES the current positions, as the
/// offsets of `group`. If one is negative or past its queue's end, none is stored. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_commit(
    client: rmq_client_t,
    queues: *const rmq_topic_queue_t,
    count: usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || block(client, |instance| commit(instance, queues, count)))
}

/// `rmq_client_commit`, completing as RMQ_EVENT_DONE. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_commit_async(
    client: rmq_client_t,
    queues: *const rmq_topic_queue_t,
    count: usize,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || submit(client, queue, tag, done, |instance| commit(instance, queues, count)))
}

/// Blocks. Gives the offset that `position`, an RMQ_POSITION_* constant, and its `value` name in one
/// queue. RMQ_POSITION_COMMITTED with 0 gives -1 if the group has committed none. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_get_offset(
    client: rmq_client_t,
    topic_queue: *const rmq_topic_queue_t,
    position: u32,
    value: i64,
    offset: *mut i64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let offset = Out::cleared("offset", offset, -1)?;
        offset.set(block(client, |instance| get_offset(instance, topic_queue, position, value))?);
        Ok(())
    })
}

/// `rmq_client_get_offset`, completing as RMQ_EVENT_OFFSET. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_get_offset_async(
    client: rmq_client_t,
    topic_queue: *const rmq_topic_queue_t,
    position: u32,
    value: i64,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        submit(client, queue, tag, encode::offset, |instance| {
            get_offset(instance, topic_queue, position, value)
        })
    })
}
