// Generated from rmqcore.h and Cargo.toml; `make generate` rewrites it.
#pragma once

#include <rmqcore.h>

#include <cstdint>

namespace rmqcore {

/// The version of these headers.
inline constexpr const char* version = "0.2.0";

/// A newer library may give a code that is not listed.
enum class ErrorCode : std::int32_t {
    /// A bug in this library, such as a caught panic.
    Internal = RMQ_ERR_INTERNAL,
    /// An argument is missing or malformed.
    InvalidArgument = RMQ_ERR_INVALID_ARGUMENT,
    /// A handle is zero, released or of another type, or its request has expired.
    InvalidHandle = RMQ_ERR_INVALID_HANDLE,
    /// The object was inherited through `fork`; make a new one.
    Forked = RMQ_ERR_FORKED,
    /// The buffer cannot hold the result; the size needed has been stored.
    BufferTooSmall = RMQ_ERR_BUFFER_TOO_SMALL,
    /// The queue has as many operations as it can hold; poll it.
    QueueFull = RMQ_ERR_QUEUE_FULL,
    /// The call does not suit the client's type, or it has not started.
    InvalidState = RMQ_ERR_INVALID_STATE,
    /// The client is closed.
    Closed = RMQ_ERR_CLOSED,
    /// The operation was cancelled.
    Cancelled = RMQ_ERR_CANCELLED,
    /// A deadline passed.
    Timeout = RMQ_ERR_TIMEOUT,
    /// The configuration is wrong or cannot be read.
    Config = RMQ_ERR_CONFIG,
    /// Client properties break a rule (RocketMQ code 40021).
    InvalidProperties = RMQ_ERR_INVALID_PROPERTIES,
    /// The key is not registered, or cannot change at run time.
    NotDynamic = RMQ_ERR_NOT_DYNAMIC,
    /// The key is already registered.
    AlreadyRegistered = RMQ_ERR_ALREADY_REGISTERED,
    /// The option's type or a validator refused the value; nothing changed.
    PreconditionFailed = RMQ_ERR_PRECONDITION_FAILED,
    /// The server cannot be reached.
    Unavailable = RMQ_ERR_UNAVAILABLE,
    /// The two sides disagree about TLS, or a certificate was refused.
    Tls = RMQ_ERR_TLS,
    /// Credentials are missing or wrong, or the ACL forbids the RPC.
    Unauthorized = RMQ_ERR_UNAUTHORIZED,
    /// The topic does not exist.
    TopicNotFound = RMQ_ERR_TOPIC_NOT_FOUND,
    /// The consumer group does not exist.
    GroupNotFound = RMQ_ERR_GROUP_NOT_FOUND,
    /// The server refused the request as invalid.
    Rejected = RMQ_ERR_REJECTED,
    /// The server asks for fewer requests.
    Throttled = RMQ_ERR_THROTTLED,
    /// The server failed while handling the request.
    Server = RMQ_ERR_SERVER,
    /// The peer does not implement the RPC.
    Unsupported = RMQ_ERR_UNSUPPORTED,
    /// The message breaks a rule, or does not suit its topic, and was not sent.
    InvalidMessage = RMQ_ERR_INVALID_MESSAGE,
    /// The producer's buffer has no room; `rmq_client_enqueue_async` waits for it.
    BufferFull = RMQ_ERR_BUFFER_FULL,
    /// The key is known, but has no value.
    NoValue = RMQ_ERR_NO_VALUE,
    /// An offset lies outside its queue, or a pull consumer's position has expired or was moved.
    OffsetOutOfRange = RMQ_ERR_OFFSET_OUT_OF_RANGE,
};

} // namespace rmqcore
