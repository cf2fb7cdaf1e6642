//! `rmq_client_*`: the configuration of a running client.

use std::ffi::c_char;

use super::client::{hand_out_watch, session};
use super::completion_queue::CompletionQueue;
use super::config::json;
use super::constants::*;
use super::encode::{self, done, done_with};
use super::guard::guard;
use super::handle;
use super::instance::{Instance, Work, block, submit};
use super::memory::{array, invalid, pairs, sized, text, write_result};
use super::request::{HostRequester, read_credentials};
use super::types::*;
use crate::callback::AsyncCallback;
use crate::config::{Filter, Update};
use crate::error::Result;
use crate::properties::ClientProperties;

fn register(
    instance: &Instance,
    key: &str,
    queue: rmq_queue_t,
    tag: u64,
) -> Result<impl Work + use<>> {
    let requester = (queue != 0)
        .then(|| HostRequester::new(instance, RMQ_EVENT_VALIDATE, queue, tag))
        .transpose()?;
    let (dynamic, key) = (instance.session.dynamic().clone(), key.to_owned());
    Ok(async move {
        let validator = requester.map(|requester| {
            let key = key.clone();
            AsyncCallback::non_blocking(move |value: String| requester.validate(&key, &value))
        });
        dynamic.register_with(&key, validator).await
    })
}

fn update(instance: &Instance, updates: Vec<Update>) -> Result<impl Work + use<>> {
    let dynamic = instance.session.dynamic().clone();
    Ok(async move { dynamic.update(updates).await })
}

fn reload(instance: &Instance) -> Result<impl Work<String> + use<>> {
    let dynamic = instance.session.dynamic().clone();
    Ok(async move { json(&dynamic.reload().await?) })
}

unsafe fn read_updates(updates: *const rmq_update_t, count: usize) -> Result<Vec<Update>> {
    let read = |update: &rmq_update_t| {
        super::memory::unused("updates", update.reserved)?;
        let (key, value) = (text("key", update.key)?.to_owned(), text("value", update.value)?);
        Ok(match update.kind {
            RMQ_UPDATE_SET => Update::set(key, value),
            RMQ_UPDATE_DELETE => Update::delete(key),
            RMQ_UPDATE_REMOVE_PROPERTY => Update::RemoveProperty(key),
            RMQ_UPDATE_SUBSCRIBE_TAG => Update::subscribe(key, Filter::tag(value)),
            RMQ_UPDATE_SUBSCRIBE_SQL92 => Update::subscribe(key, Filter::sql92(value)),
            RMQ_UPDATE_UNSUBSCRIBE => Update::unsubscribe(key),
            _ => return Err(invalid("an update's `kind` is not an RMQ_UPDATE_* constant")),
        })
    };
    array("updates", updates, count)?.iter().map(read).collect()
}

unsafe fn new_properties(properties: *const rmq_pair_t, count: usize) -> Result<Vec<Update>> {
    let properties = ClientProperties::from_entries(pairs("properties", properties, count)?)?;
    Ok(vec![Update::ReplaceProperties(properties)])
}

unsafe fn new_credentials(credentials: *const rmq_credentials_t) -> Result<Vec<Update>> {
    Ok(vec![Update::Credentials(read_credentials(&sized("credentials", credentials)?)?)])
}

/// Blocks. Makes `custom.<name>` dynamic; a key is registered once. Unless `validator_queue` is 0,
/// every value of the key, the one already loaded too, is first put there as RMQ_EVENT_VALIDATE with
/// `validator_tag`, so another thread must poll that queue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_register(
    client: rmq_client_t,
    key: rmq_str_t,
    validator_queue: rmq_queue_t,
    validator_tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        block(client, |instance| {
            register(instance, text("key", key)?, validator_queue, validator_tag)
        })
    })
}

/// `rmq_client_register`, completing as RMQ_EVENT_DONE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_register_async(
    client: rmq_client_t,
    key: rmq_str_t,
    validator_queue: rmq_queue_t,
    validator_tag: u64,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        submit(client, queue, tag, done, |instance| {
            register(instance, text("key", key)?, validator_queue, validator_tag)
        })
    })
}

/// Puts each change of a dynamic, registered or `server.*` key on `queue` with `tag`, as
/// RMQ_EVENT_CHANGE, in order and before the update that made it completes. With NULL `watch`
/// they come for good. After an RMQ_EVENT_OVERFLOW, read the value again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_listen(
    client: rmq_client_t,
    key: rmq_str_t,
    queue: rmq_queue_t,
    tag: u64,
    watch: *mut rmq_watch_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        hand_out_watch(watch, || {
            let (session, queue) = (session(client)?, handle::get::<CompletionQueue>(queue)?);
            session
                .dynamic()
                .listen(text("key", key)?, move |change| queue.notify(tag, encode::change(change)))
        })
    })
}

/// Blocks. Makes all of the changes or, if a rule, a validator or the server refuses one, none. It
/// needs the answers to RMQ_EVENT_VALIDATE, so another thread must poll that queue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_update(
    client: rmq_client_t,
    updates: *const rmq_update_t,
    count: usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || block(client, |instance| update(instance, read_updates(updates, count)?)))
}

/// `rmq_client_update`, completing as RMQ_EVENT_DONE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_update_async(
    client: rmq_client_t,
    updates: *const rmq_update_t,
    count: usize,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        submit(client, queue, tag, done, |instance| update(instance, read_updates(updates, count)?))
    })
}

/// Blocks. `rmq_client_update` with one RMQ_UPDATE_SET.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_set(
    client: rmq_client_t,
    key: rmq_str_t,
    value: rmq_str_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        block(client, |instance| {
            update(instance, vec![Update::set(text("key", key)?, text("value", value)?)])
        })
    })
}

/// Blocks. `rmq_client_update` with one RMQ_UPDATE_DELETE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_delete(
    client: rmq_client_t,
    key: rmq_str_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        block(client, |instance| update(instance, vec![Update::delete(text("key", key)?)]))
    })
}

/// Blocks. Makes the client properties exactly these, and tells the server.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_replace_properties(
    client: rmq_client_t,
    properties: *const rmq_pair_t,
    count: usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || block(client, |instance| update(instance, new_properties(properties, count)?)))
}

/// `rmq_client_replace_properties`, completing as RMQ_EVENT_DONE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_replace_properties_async(
    client: rmq_client_t,
    properties: *const rmq_pair_t,
    count: usize,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        submit(client, queue, tag, done, |instance| {
            update(instance, new_properties(properties, count)?)
        })
    })
}

/// Blocks. Swaps the access key, the secret key and the token together. If the server refuses them,
/// the old ones stay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_set_credentials(
    client: rmq_client_t,
    credentials: *const rmq_credentials_t,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || block(client, |instance| update(instance, new_credentials(credentials)?)))
}

/// `rmq_client_set_credentials`, completing as RMQ_EVENT_DONE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_set_credentials_async(
    client: rmq_client_t,
    credentials: *const rmq_credentials_t,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        submit(client, queue, tag, done, |instance| update(instance, new_credentials(credentials)?))
    })
}

/// Blocks. Reads the files again and applies what is dynamic, all or nothing. An RMQ_EVENT_SESSION
/// notice tells what changed. It needs the answers to RMQ_EVENT_VALIDATE, so another thread must
/// poll that queue.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_reload(client: rmq_client_t, error: *mut rmq_error_t) -> i32 {
    guard(error, || block(client, reload).map(drop))
}

/// `rmq_client_reload`, completing as RMQ_EVENT_DONE with JSON in `data`: the lists of keys
/// `changed` and `needs_restart`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_reload_async(
    client: rmq_client_t,
    queue: rmq_queue_t,
    tag: u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || submit(client, queue, tag, done_with, reload))
}

/// Gives the keys that can change as a JSON list of `key`, `custom` and `operator_settable`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_get_dynamic_keys(
    client: rmq_client_t,
    buffer: *mut c_char,
    capacity: usize,
    length: *mut usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        write_result(buffer, capacity, length, || json(&session(client)?.dynamic().keys()))
    })
}

/// Gives the values set at run time, by the host or an operator, and not deleted since, as a JSON
/// object. Secrets are masked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_client_get_overrides(
    client: rmq_client_t,
    buffer: *mut c_char,
    capacity: usize,
    length: *mut usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        write_result(buffer, capacity, length, || json(&session(client)?.dynamic().overrides()))
    })
}
