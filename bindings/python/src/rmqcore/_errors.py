"""One exception class for each of the core's codes."""

import builtins
from collections.abc import Sequence

from . import _abi as abi


class Error(Exception):
    """The base of every error. Its text names the cause and the likely fix."""

    code: int = abi.RMQ_ERR_INTERNAL
    """The RMQ_ERR_* number, which is the same in every SDK."""
    rocketmq_code: int | None = None
    """The server's `apache.rocketmq.v2.Code`, if there is one."""
    retriable: bool = False
    """Whether the same call may succeed later."""


class BatchError(Error):
    """Some items of `send_many` or `ack_many` failed. The codes are those of the first."""

    results: Sequence[object] = ()
    """For each item in order: its `Error`, or else its `SendReceipt` (None for an ack)."""


class InternalError(Error):
    """A bug in rmqcore."""


class InvalidArgumentError(Error, ValueError):
    """An argument is missing or malformed."""

    code = abi.RMQ_ERR_INVALID_ARGUMENT


class InvalidMessageError(InvalidArgumentError):
    """The message breaks a rule or does not suit its topic, and was not sent."""

    code = abi.RMQ_ERR_INVALID_MESSAGE


class InvalidStateError(Error):
    """The call does not suit the client, or the client has not started."""

    code = abi.RMQ_ERR_INVALID_STATE


class ForkedError(InvalidStateError):
    """The object was inherited through `os.fork`; make a new one."""

    code = abi.RMQ_ERR_FORKED


class ClosedError(InvalidStateError):
    """The client is closed."""

    code = abi.RMQ_ERR_CLOSED


class AbortedError(ClosedError):
    """The client was aborted."""

    code = abi.RMQ_ERR_INVALID_HANDLE


class CancelledError(Error):
    """The client was aborted while the call was under way."""

    code = abi.RMQ_ERR_CANCELLED


class TimeoutError(Error, builtins.TimeoutError):
    """A deadline passed."""

    code = abi.RMQ_ERR_TIMEOUT


class BufferFullError(Error):
    """The producer's buffer had no room within `send-timeout`, or too many messages wait for it."""

    code = abi.RMQ_ERR_BUFFER_FULL


class QueueFullError(Error):
    """Too many results are waiting for the application to take them."""

    code = abi.RMQ_ERR_QUEUE_FULL


class ConfigError(Error):
    """The configuration is wrong or cannot be read."""

    code = abi.RMQ_ERR_CONFIG


class InvalidPropertiesError(ConfigError):
    """Client properties break a rule."""

    code = abi.RMQ_ERR_INVALID_PROPERTIES


class NotDynamicError(ConfigError):
    """The key is not registered, or cannot change at run time."""

    code = abi.RMQ_ERR_NOT_DYNAMIC


class AlreadyRegisteredError(ConfigError):
    """The key is already registered."""

    code = abi.RMQ_ERR_ALREADY_REGISTERED


class PreconditionFailedError(ConfigError):
    """The option's type or a validator refused the value, and nothing changed."""

    code = abi.RMQ_ERR_PRECONDITION_FAILED


class UnavailableError(Error, ConnectionError):
    """The server cannot be reached."""

    code = abi.RMQ_ERR_UNAVAILABLE


class TlsError(Error, ConnectionError):
    """The two sides disagree about TLS, or a certificate was refused."""

    code = abi.RMQ_ERR_TLS


class UnauthorizedError(Error):
    """Credentials are missing or wrong, or the ACL forbids the RPC."""

    code = abi.RMQ_ERR_UNAUTHORIZED


class TopicNotFoundError(Error):
    """The topic does not exist."""

    code = abi.RMQ_ERR_TOPIC_NOT_FOUND


class GroupNotFoundError(Error):
    """The consumer group does not exist."""

    code = abi.RMQ_ERR_GROUP_NOT_FOUND


class OffsetOutOfRangeError(Error):
    """An offset is outside its queue. After a poll has raised it, the next poll goes on."""

    code = abi.RMQ_ERR_OFFSET_OUT_OF_RANGE


class RejectedError(Error):
    """The server rejected the request as invalid."""

    code = abi.RMQ_ERR_REJECTED


class ThrottledError(Error):
    """The server asks for fewer requests."""

    code = abi.RMQ_ERR_THROTTLED


class ServerError(Error):
    """The server failed while handling the request."""

    code = abi.RMQ_ERR_SERVER


class UnsupportedError(Error):
    """The peer does not implement the RPC."""

    code = abi.RMQ_ERR_UNSUPPORTED


def _descendants(parent: type[Error]) -> list[type[Error]]:
    return [each for child in parent.__subclasses__() for each in [child, *_descendants(child)]]


_BY_CODE = {each.code: each for each in _descendants(Error) if each is not BatchError}
# Tracebacks and pickles then use the public names.
for _kind in [Error, *_descendants(Error)]:
    _kind.__module__ = "rmqcore"


def from_core(code: int, rocketmq_code: int, flags: int, message: str) -> Error:
    error = _BY_CODE.get(code, Error)(message)
    error.code, error.rocketmq_code = code, rocketmq_code or None
    error.retriable = bool(flags & abi.RMQ_FLAG_RETRIABLE)
    return error


def raise_for_batch(results: Sequence[object]) -> None:
    failures = [result for result in results if isinstance(result, Error)]
    if failures:
        first = failures[0]
        error = BatchError(f"{len(failures)} of {len(results)} messages failed; the first: {first}")
        error.code, error.rocketmq_code = first.code, first.rocketmq_code
        error.retriable, error.results = first.retriable, results
        raise error from first
