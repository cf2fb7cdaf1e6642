//! Calls about the library as a whole.

use std::ffi::{CStr, c_char};

use serde_json::Value;

use super::constants::*;
use super::guard::guard;
use super::memory::{invalid, text, write_result};
use super::types::{rmq_error_t, rmq_str_t};
use crate::config::LogLevel;
use crate::error::ErrorKind;
use crate::session::HealthStatus;

const ERRORS: &[(ErrorKind, i32, &CStr)] = &[
    (ErrorKind::Internal, RMQ_ERR_INTERNAL, c"RMQ_ERR_INTERNAL"),
    (ErrorKind::InvalidArgument, RMQ_ERR_INVALID_ARGUMENT, c"RMQ_ERR_INVALID_ARGUMENT"),
    (ErrorKind::InvalidHandle, RMQ_ERR_INVALID_HANDLE, c"RMQ_ERR_INVALID_HANDLE"),
    (ErrorKind::Forked, RMQ_ERR_FORKED, c"RMQ_ERR_FORKED"),
    (ErrorKind::BufferTooSmall, RMQ_ERR_BUFFER_TOO_SMALL, c"RMQ_ERR_BUFFER_TOO_SMALL"),
    (ErrorKind::QueueFull, RMQ_ERR_QUEUE_FULL, c"RMQ_ERR_QUEUE_FULL"),
    (ErrorKind::InvalidState, RMQ_ERR_INVALID_STATE, c"RMQ_ERR_INVALID_STATE"),
    (ErrorKind::Closed, RMQ_ERR_CLOSED, c"RMQ_ERR_CLOSED"),
    (ErrorKind::Cancelled, RMQ_ERR_CANCELLED, c"RMQ_ERR_CANCELLED"),
    (ErrorKind::Timeout, RMQ_ERR_TIMEOUT, c"RMQ_ERR_TIMEOUT"),
    (ErrorKind::Config, RMQ_ERR_CONFIG, c"RMQ_ERR_CONFIG"),
    (ErrorKind::InvalidProperties, RMQ_ERR_INVALID_PROPERTIES, c"RMQ_ERR_INVALID_PROPERTIES"),
    (ErrorKind::NotDynamic, RMQ_ERR_NOT_DYNAMIC, c"RMQ_ERR_NOT_DYNAMIC"),
    (ErrorKind::AlreadyRegistered, RMQ_ERR_ALREADY_REGISTERED, c"RMQ_ERR_ALREADY_REGISTERED"),
    (ErrorKind::PreconditionFailed, RMQ_ERR_PRECONDITION_FAILED, c"RMQ_ERR_PRECONDITION_FAILED"),
    (ErrorKind::Unavailable, RMQ_ERR_UNAVAILABLE, c"RMQ_ERR_UNAVAILABLE"),
    (ErrorKind::Tls, RMQ_ERR_TLS, c"RMQ_ERR_TLS"),
    (ErrorKind::Unauthorized, RMQ_ERR_UNAUTHORIZED, c"RMQ_ERR_UNAUTHORIZED"),
    (ErrorKind::TopicNotFound, RMQ_ERR_TOPIC_NOT_FOUND, c"RMQ_ERR_TOPIC_NOT_FOUND"),
    (ErrorKind::GroupNotFound, RMQ_ERR_GROUP_NOT_FOUND, c"RMQ_ERR_GROUP_NOT_FOUND"),
    (ErrorKind::Rejected, RMQ_ERR_REJECTED, c"RMQ_ERR_REJECTED"),
    (ErrorKind::Throttled, RMQ_ERR_THROTTLED, c"RMQ_ERR_THROTTLED"),
    (ErrorKind::Server, RMQ_ERR_SERVER, c"RMQ_ERR_SERVER"),
    (ErrorKind::Unsupported, RMQ_ERR_UNSUPPORTED, c"RMQ_ERR_UNSUPPORTED"),
    (ErrorKind::InvalidMessage, RMQ_ERR_INVALID_MESSAGE, c"RMQ_ERR_INVALID_MESSAGE"),
    (ErrorKind::BufferFull, RMQ_ERR_BUFFER_FULL, c"RMQ_ERR_BUFFER_FULL"),
    (ErrorKind::NoValue, RMQ_ERR_NO_VALUE, c"RMQ_ERR_NO_VALUE"),
    (ErrorKind::OffsetOutOfRange, RMQ_ERR_OFFSET_OUT_OF_RANGE, c"RMQ_ERR_OFFSET_OUT_OF_RANGE"),
];

// Error kinds, log levels and health cross as their own numbers, so each must equal its constant.
const _: () = {
    assert!(LogLevel::Error as u32 == RMQ_LOG_ERROR && LogLevel::Warn as u32 == RMQ_LOG_WARN);
    assert!(LogLevel::Info as u32 == RMQ_LOG_INFO && LogLevel::Debug as u32 == RMQ_LOG_DEBUG);
    assert!(LogLevel::Trace as u32 == RMQ_LOG_TRACE);
    assert!(HealthStatus::Healthy as u32 == RMQ_HEALTH_HEALTHY);
    assert!(HealthStatus::Degraded as u32 == RMQ_HEALTH_DEGRADED);
    assert!(HealthStatus::Unhealthy as u32 == RMQ_HEALTH_UNHEALTHY);
    let mut index = 0;
    while index < ERRORS.len() {
        assert!(ERRORS[index].0 as i32 == ERRORS[index].1);
        index += 1;
    }
};

/// The library's ABI version. A program needs at least the RMQ_ABI_VERSION that it was built with.
#[unsafe(no_mangle)]
pub extern "C" fn rmq_abi_version() -> u32 {
    RMQ_ABI_VERSION
}

/// The library's release, such as "0.1.0". The string is static.
#[unsafe(no_mangle)]
pub extern "C" fn rmq_library_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// The name of a code, such as "RMQ_ERR_TIMEOUT". The string is static and never NULL.
#[unsafe(no_mangle)]
pub extern "C" fn rmq_error_name(code: i32) -> *const c_char {
    match ERRORS.iter().find(|row| row.1 == code) {
        Some(row) => row.2,
        None if code == RMQ_OK => c"RMQ_OK",
        None => c"RMQ_ERR_UNKNOWN",
    }
    .as_ptr()
}

/// Reads JSON that this library gave, for a host that has no parser. Gives a path and a value for
/// each string, number and boolean in it, in order, each followed by a NUL. A path is the keys and
/// indexes on the way, each after a slash, as in `/queues/0/broker`. Since version 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rmq_json_flatten(
    json: rmq_str_t,
    buffer: *mut c_char,
    capacity: usize,
    length: *mut usize,
    error: *mut rmq_error_t,
) -> i32 {
    let read = || {
        let value = serde_json::from_str(text("json", json)?);
        Ok(flatten("", &value.map_err(|cause| invalid(format!("`json` is not JSON: {cause}")))?))
    };
    guard(error, || write_result(buffer, capacity, length, read))
}

fn flatten(path: &str, value: &Value) -> String {
    let below = |key: &dyn ToString, value| flatten(&format!("{path}/{}", key.to_string()), value);
    match value {
        Value::Null => String::new(),
        Value::Array(items) => items.iter().zip(0..).map(|(it, index)| below(&index, it)).collect(),
        Value::Object(fields) => fields.iter().map(|(key, it)| below(key, it)).collect(),
        Value::String(text) => format!("{path}\0{}\0", text.replace('\0', "\u{fffd}")),
        other => format!("{path}\0{other}\0"),
    }
}
