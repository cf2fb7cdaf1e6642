//! `rmq_queue_*`.

use std::ffi::c_void;
use std::time::Duration;

use super::completion_queue::{CompletionQueue, DEFAULT_CAPACITY, Polled};
use super::encode::ALIGNMENT;
use super::guard::guard;
use super::handle;
use super::memory::{Out, invalid, output, too_small};
use super::types::*;
use crate::error::{Error, ErrorKind};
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
/// with `timeout_ms` 0. The queue keeps its own duplicate of the socket, which on Windows and macOS
/// it makes non-blocking. -1 turns this off.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_queue_set_wake_socket(
    queue: rmq_queue_t,
    socket: i64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let queue = handle::get::<CompletionQueue>(queue)?;
        let socket = (socket != -1).then(|| WakeSocket::duplicate(socket)).transpose();
        queue.set_wake_socket(socket.map_err(unusable)?);
        Ok(())
    })
}

fn unusable(cause: std::io::Error) -> Error {
    invalid(format!("the socket cannot be used: {cause}"))
}

/// Makes a connected pair of stream sockets, on any platform: descriptors, or on Windows SOCKETs.
/// Give `writer`, which never blocks, to `rmq_queue_set_wake_socket`, for any number of queues. Watch
/// `reader` in an event loop, or with `rmq_wake_socket_wait`. Both are yours to close, by the
/// system's call or `rmq_wake_socket_close`, and no child program inherits them. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_wake_socket_pair(
    reader: *mut i64,
    writer: *mut i64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let places = [Out::cleared("reader", reader, -1)?, Out::cleared("writer", writer, -1)?];
        let failed =
            |cause| Error::new(ErrorKind::Internal, format!("cannot make a socket pair: {cause}"));
        places
            .iter()
            .zip(WakeSocket::pair().map_err(failed)?)
            .for_each(|(place, end)| place.set(end));
        Ok(())
    })
}

/// Blocks until `reader` has been written to, and reads what is there. Gives RMQ_ERR_CLOSED once
/// `rmq_wake_socket_close` has closed the writer. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_wake_socket_wait(reader: i64, error: *mut rmq_error_t) -> i32 {
    let closed = || Error::new(ErrorKind::Closed, "the wake-up socket has been closed");
    guard(error, || WakeSocket::wait(reader).map_err(unusable)?.then_some(()).ok_or_else(closed))
}

/// Closes one end of a pair, and ends a wait on the other. That also reaches the parent of a fork,
/// so a child must not call it for a pair that it has inherited. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_wake_socket_close(socket: i64, error: *mut rmq_error_t) -> i32 {
    guard(error, || WakeSocket::close(socket).map_err(unusable))
}

/// Discards the queue's events, now and to come, and ends every poll of it with
/// RMQ_ERR_INVALID_HANDLE. Operations under way go on, and requests go unanswered.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_queue_release(queue: rmq_queue_t, error: *mut rmq_error_t) -> i32 {
    guard(error, || handle::remove::<CompletionQueue>(queue).map(|queue| queue.release()))
}
