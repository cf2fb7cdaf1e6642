//! `rmq_config_*`.

use std::ffi::c_char;

use super::constants::{
    RMQ_CLIENT_PRODUCER, RMQ_CLIENT_PULL_CONSUMER, RMQ_CLIENT_PUSH_CONSUMER,
    RMQ_CLIENT_SIMPLE_CONSUMER,
};
use super::guard::guard;
use super::handle::{self, Kind, Object};
use super::memory::{Out, optional_text, sized, text, write_result};
use super::types::*;
use crate::config::{ClientType, Config, Entry};
use crate::error::{Error, ErrorKind, Result, printable};
use crate::settings::{Language, UserAgent, encode_settings};

pub(super) const CLIENT_TYPES: [(u32, ClientType); 4] = [
    (RMQ_CLIENT_PRODUCER, ClientType::Producer),
    (RMQ_CLIENT_SIMPLE_CONSUMER, ClientType::SimpleConsumer),
    (RMQ_CLIENT_PUSH_CONSUMER, ClientType::PushConsumer),
    (RMQ_CLIENT_PULL_CONSUMER, ClientType::PullConsumer),
];

impl Object for Config {
    const KIND: Kind = Kind::Config;
}

pub(super) fn json(value: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(|cause| Error::new(ErrorKind::Internal, cause.to_string()))
}

pub(super) unsafe fn read_user_agent(from: *const rmq_user_agent_t) -> Result<UserAgent> {
    let (mut language, mut version) = (None, None);
    if !from.is_null() {
        let given = sized("user_agent", from)?;
        super::memory::unused("user_agent", given.reserved)?;
        language = optional_text("language", given.language)?;
        version = optional_text("version", given.version)?;
    }
    UserAgent::new(
        language.map_or(Ok(Language::Cpp), str::parse)?,
        version.unwrap_or(crate::VERSION),
    )
}

unsafe fn entry(config: rmq_config_t, key: rmq_str_t) -> Result<Entry> {
    let key = text("key", key)?;
    handle::get::<Config>(config)?.get(key)?.ok_or_else(|| no_value(key))
}

fn no_value(key: &str) -> Error {
    Error::new(ErrorKind::NoValue, format!("{} has no value", printable(key)))
}

/// Gives the RMQ_CLIENT_* type that the configuration is for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_config_get_client_type(
    config: rmq_config_t,
    client_type: *mut u32,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let out = Out::cleared("client_type", client_type, 0)?;
        let client_type = handle::get::<Config>(config)?.client_type();
        out.set(CLIENT_TYPES.iter().find(|row| row.1 == client_type).map_or(0, |row| row.0));
        Ok(())
    })
}

/// Gives the value of a key in any spelling, such as `request-timeout`, `properties.app`,
/// `custom.rate` or `server.fifo`. A secret is masked. RMQ_ERR_NO_VALUE if it has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_config_get(
    config: rmq_config_t,
    key: rmq_str_t,
    buffer: *mut c_char,
    capacity: usize,
    length: *mut usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        write_result(buffer, capacity, length, || Ok(entry(config, key)?.value().to_owned()))
    })
}

/// Gives an option that is a duration, such as `close-timeout`, in milliseconds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_config_get_duration_ms(
    config: rmq_config_t,
    key: rmq_str_t,
    millis: *mut u64,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        let (out, key) = (Out::cleared("millis", millis, 0)?, text("key", key)?);
        let duration =
            handle::get::<Config>(config)?.duration(key)?.ok_or_else(|| no_value(key))?;
        out.set(duration.as_millis() as u64);
        Ok(())
    })
}

/// Gives where the value of a key came from, such as a file and line.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_config_get_source(
    config: rmq_config_t,
    key: rmq_str_t,
    buffer: *mut c_char,
    capacity: usize,
    length: *mut usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        write_result(buffer, capacity, length, || Ok(entry(config, key)?.source().to_string()))
    })
}

/// Gives every value with its origin, and the warnings, as `rmqctl config show --json` does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_config_to_json(
    config: rmq_config_t,
    buffer: *mut c_char,
    capacity: usize,
    length: *mut usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        write_result(buffer, capacity, length, || Ok(handle::get::<Config>(config)?.to_json()))
    })
}

/// Gives the protobuf bytes of the `Settings` that such a client sends. `user_agent` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_config_encode_settings(
    config: rmq_config_t,
    user_agent: *const rmq_user_agent_t,
    buffer: *mut c_char,
    capacity: usize,
    length: *mut usize,
    error: *mut rmq_error_t,
) -> i32 {
    guard(error, || {
        write_result(buffer, capacity, length, || {
            Ok(encode_settings(&*handle::get::<Config>(config)?, &read_user_agent(user_agent)?))
        })
    })
}

/// Releases the configuration. Clients made from it are not affected.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_config_release(config: rmq_config_t, error: *mut rmq_error_t) -> i32 {
    guard(error, || handle::remove::<Config>(config).map(drop))
}
