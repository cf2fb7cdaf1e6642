//! `rmq_queue_*`.

use std::ffi::c_void;
use std::time::Duration;

use super::completion_queue::{CompletionQueue, DEFAULT_CAPACITY, Polled};
use super::encode::ALIGNMENT;
use super::guard::guard;
use super::handle;
use super::memory::{Out, invalid, output, too_small};
use super::types::*;
use crate::sys::WakeSocket;

/// Makes a queue for at most `capacity` operations that are under way or not yet polled; 0 means
/// 1,048,576. Apart from those it keeps 4,096 or 4 MiB of RMQ_EVENT_CHANGE notices, and as much
/// of other notices, and drops newer ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_queue_new(
    capacity: u32,
    queue: *mut rmq_queue_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let queue = Out::cleared("queue", queue, 0)?;
        let capacity = if capacity == 0 { DEFAULT_CAPACITY } else { capacity as usize };
        queue.set(handle::insert(CompletionQueue::new(capacity)));
        Ok(())
    })
}

/// Blocks until there is an event, for at most `timeout_ms` (0: not at all; negative: until the
/// queue is released). Moves as many events as fit into `buffer`, which must be aligned to 8 bytes,
/// and stores their total size in `*length`: 0 if the time ran out. If not even the first fits, it
/// stays queued, `*length` is its size, and the result is RMQ_ERR_BUFFER_TOO_SMALL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_queue_poll(
    queue: rmq_queue_t,
    timeout_ms: i64,
    buffer: *mut c_void,
    capacity: usize,
    length: *mut usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let length = Out::cleared("length", length, 0)?;
        if !buffer.addr().is_multiple_of(ALIGNMENT) {
            return Err(invalid("`buffer` is not aligned to 8 bytes"));
        }
        let wait = u64::try_from(timeout_ms).ok().map(Duration::from_millis);
        let (size, result) = match handle::get::<CompletionQueue>(queue)?
            .poll(output(buffer.cast(), capacity)?, wait)?
        {
            Polled::Wrote(size) => (size, Ok(())),
            Polled::Needs(size) => (size, Err(too_small(size, capacity))),
        };
        length.set(size);
        result
    })
}

/// Completes every operation under way with this tag as RMQ_ERR_CANCELLED; one that has already
/// completed keeps its result. What has reached the server may still take effect, and a close goes
/// on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_queue_cancel(
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || handle::get::<CompletionQueue>(queue).map(|queue| queue.cancel(tag)))
}

/// Has the queue write a byte to `socket` whenever it turns from empty to not, and after a poll
/// that leaves events behind. For event loops: read the other end of a socket pair dry, then poll
/// with `timeout_ms` 0. The queue keeps its own duplicate of the descriptor. -1 turns this off.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_queue_set_wake_socket(
    queue: rmq_queue_t,
    socket: i64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let queue = handle::get::<CompletionQueue>(queue)?;
        let socket = (socket != -1).then(|| WakeSocket::duplicate(socket)).transpose();
        queue.set_wake_socket(
            socket.map_err(|cause| invalid(format!("`socket` cannot be used: {cause}")))?,
        );
        Ok(())
    })
}

/// Discards the queue's events, now and to come, and ends every poll of it with
/// RMQ_ERR_INVALID_HANDLE. Operations under way go on, and requests go unanswered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_queue_release(queue: rmq_queue_t, error: *mut rmq_error_t) -> i32 {
    guard(error, || handle::remove::<CompletionQueue>(queue).map(|queue| queue.release()))
}
