//! `rmq_client_*`: the life of a client, and what a bare session offers.

use std::ffi::c_char;

use futures_util::future::BoxFuture;

use super::completion_queue::CompletionQueue;
use super::config::{json, read_user_agent};
use super::constants::{RMQ_EVENT_LOG, RMQ_EVENT_SESSION};
use super::encode::{self, done, done_with};
use super::guard::guard;
use super::handle::{self, Kind, Object};
use super::instance::{Instance, Work, block, submit};
use super::memory::{Out, invalid, text, write_result};
use super::types::*;
use crate::callback::Watch;
use crate::config::Config;
use crate::error::Result;
use crate::session::Session;

impl Object for Watch {
    const KIND: Kind = Kind::Watch;
}

pub(super) fn session(client: rmq_client_t) -> Result<Session> {
    Ok(handle::get::<Instance>(client)?.session.clone())
}

fn start(instance: &Instance) -> Result<impl Work + use<>> {
    let session = instance.session.clone();
    Ok(async move { session.start().await })
}

/// Begins during the call, so a send made right after it is refused.
struct Close(Session);

impl IntoFuture for Close {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Result<()>>;

    fn into_future(self) -> Self::IntoFuture {
        let closing = self.0.begin_close();
        Box::pin(async { closing?.await })
    }
}

fn close(instance: &Instance) -> Result<Close> {
    Ok(Close(instance.session.clone()))
}

fn wait_closed(instance: &Instance) -> Result<impl Work + use<>> {
    let session = instance.session.clone();
    Ok(async move { session.wait_closed().await })
}

fn route(instance: &Instance, topic: &str) -> Result<impl Work<String> + use<>> {
    let (session, topic) = (instance.session.clone(), topic.to_owned());
    Ok(async move { json(&*session.route(&topic).await?) })
}

/// Makes a client with an id of its own. Nothing connects until it is started. `user_agent` may be
/// NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_new(
    config: rmq_config_t,
    user_agent: *const rmq_user_agent_t,
    client: *mut rmq_client_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let client = Out::cleared("client", client, 0)?;
        let config = Config::clone(&*handle::get::<Config>(config)?);
        client.set(handle::insert(Instance::new(Session::with_user_agent(
            config,
            read_user_agent(user_agent)?,
        )?)?));
        Ok(())
    })
}

/// Blocks. Has the server accept the Settings and fetches the routes, within `startup-timeout`.
/// After a failure it may be called again. It needs the answers to RMQ_EVENT_CREDENTIALS and,
/// for operators' overrides, RMQ_EVENT_VALIDATE, so another thread must poll those queues.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_start(client: rmq_client_t, error: *mut rmq_error_t) -> i32 {
    guard(error, || block(client, start))
}

/// `rmq_client_start`, completing as RMQ_EVENT_DONE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_start_async(
    client: rmq_client_t,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || submit(client, queue, tag, done, start))
}

/// Blocks. Flushes or drains, tells the server and disconnects, within `close-timeout`. It is legal
/// in any state and more than once. An error reports unfinished work, and every later close gives
/// it again; the client is closed all the same, and must still be released. It needs the answers to
/// open RMQ_EVENT_CONSUME requests, so another thread must poll that queue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_close(client: rmq_client_t, error: *mut rmq_error_t) -> i32 {
    guard(error, || block(client, close))
}

/// `rmq_client_close`, completing as RMQ_EVENT_DONE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_close_async(
    client: rmq_client_t,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || submit(client, queue, tag, done, close))
}

/// Blocks until a close, made by another thread, has ended. It begins none, and does not report
/// the close's result. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_wait_closed(
    client: rmq_client_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || block(client, wait_closed))
}

/// `rmq_client_wait_closed`, completing as RMQ_EVENT_DONE. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_wait_closed_async(
    client: rmq_client_t,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || submit(client, queue, tag, done, wait_closed))
}

/// Gives 1 once a close has begun, and else 0, so that a listener can wind up long work in time.
/// Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_is_closing(
    client: rmq_client_t,
    is_closing: *mut u32,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let is_closing = Out::cleared("is_closing", is_closing, 0)?;
        is_closing.set(session(client)?.close_signal().has_begun().into());
        Ok(())
    })
}

/// Releases the client. If it has not been closed it is aborted: the server is not told, unsent
/// messages are lost, and operations under way end as RMQ_ERR_CANCELLED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_release(client: rmq_client_t, error: *mut rmq_error_t) -> i32 {
    guard(error, || handle::remove::<Instance>(client)?.release())
}

/// Gives the id that the server knows the client by.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_get_id(
    client: rmq_client_t,
    buffer: *mut c_char,
    capacity: usize,
    length: *mut usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        write_result(buffer, capacity, length, || Ok(session(client)?.client_id().to_owned()))
    })
}

/// Gives a snapshot of the values in force, the server's `server.*` included.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_get_config(
    client: rmq_client_t,
    config: *mut rmq_config_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let config = Out::cleared("config", config, 0)?;
        config.set(handle::insert(session(client)?.config()));
        Ok(())
    })
}

/// Gives `log-level` as it is now: an RMQ_LOG_* constant, or 0 for off. An SDK drops those records
/// of its own whose level is above it. It works on a closed client too. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_get_log_level(
    client: rmq_client_t,
    level: *mut u32,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let level = Out::cleared("level", level, 0)?;
        level.set(session(client)?.config().options().log_level as u32);
        Ok(())
    })
}

/// Gives the protobuf bytes of the `Settings` that the client sends now.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_get_settings(
    client: rmq_client_t,
    buffer: *mut c_char,
    capacity: usize,
    length: *mut usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || write_result(buffer, capacity, length, || session(client)?.settings()))
}

/// Gives the gRPC metadata for one RPC under this client's id, signed now: lines of
/// `name: value`, each ending with a newline. Treat it as a secret.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_get_headers(
    client: rmq_client_t,
    buffer: *mut c_char,
    capacity: usize,
    length: *mut usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        write_result(buffer, capacity, length, || {
            let headers = session(client)?.signed_headers()?;
            Ok(headers.iter().map(|(name, value)| format!("{name}: {value}\n")).collect::<String>())
        })
    })
}

/// Gives totals and levels, as a JSON object of numbers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_get_statistics(
    client: rmq_client_t,
    buffer: *mut c_char,
    capacity: usize,
    length: *mut usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || write_result(buffer, capacity, length, || json(&session(client)?.statistics())))
}

/// Gives whether the client can do its work now, as an RMQ_HEALTH_* constant, and in `buffer` why
/// not. It makes no RPC, so a probe may call it often. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_get_health(
    client: rmq_client_t,
    status: *mut u32,
    buffer: *mut c_char,
    capacity: usize,
    length: *mut usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let status = Out::cleared("status", status, 0)?;
        write_result(buffer, capacity, length, || {
            let health = session(client)?.health();
            status.set(health.status as u32);
            Ok(health.reason)
        })
    })
}

/// Blocks if the route must be fetched. Gives a topic's route as JSON: `topic`, and `queues`, each
/// with `broker`, `broker_id`, `id`, `readable`, `writable`, `endpoints` and `message_types`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_get_route(
    client: rmq_client_t,
    topic: rmq_str_t,
    buffer: *mut c_char,
    capacity: usize,
    length: *mut usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        write_result(buffer, capacity, length, || {
            block(client, |instance| route(instance, text("topic", topic)?))
        })
    })
}

/// `rmq_client_get_route`, completing as RMQ_EVENT_DONE with the JSON in `data`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_get_route_async(
    client: rmq_client_t,
    topic: rmq_str_t,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        submit(client, queue, tag, done_with, |instance| route(instance, text("topic", topic)?))
    })
}

/// Puts the notices of one `kind`, RMQ_EVENT_LOG or RMQ_EVENT_SESSION, on `queue` with `tag`.
/// Without this the library logs nothing. With NULL `watch` they come for good.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_watch(
    client: rmq_client_t,
    kind: u32,
    queue: rmq_queue_t,
    tag: u64,
    watch: *mut rmq_watch_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        hand_out_watch(watch, || {
            let (session, queue) = (session(client)?, handle::get::<CompletionQueue>(queue)?);
            match kind {
                RMQ_EVENT_LOG => {
                    session.on_log(move |record| queue.notify(tag, encode::log(record)))
                }
                RMQ_EVENT_SESSION => session.on_event(move |event| {
                    queue.notify(
                        tag,
                        encode::plain(kind, Some(json(event).unwrap_or_default().as_bytes())),
                    );
                }),
                _ => Err(invalid("`kind` is neither RMQ_EVENT_LOG nor RMQ_EVENT_SESSION")),
            }
        })
    })
}

/// Stops the notices. Those already on the queue stay there.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_watch_release(watch: rmq_watch_t, error: *mut rmq_error_t) -> i32 {
    guard(error, || handle::remove::<Watch>(watch).map(drop))
}

pub(super) unsafe fn hand_out_watch(
    place: *mut rmq_watch_t,
    add: impl FnOnce() -> Result<Watch>,
) -> Result<()> {
    match Out::cleared("watch", place, 0) {
        Ok(place) => place.set(handle::insert(add()?)),
        Err(_) => add()?.detach(),
    }
    Ok(())
}
