"""Messages, and how they cross to and from the core."""

import ctypes
import enum
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime, timedelta, timezone

from . import _abi as abi
from ._errors import Error, from_core
from ._native import pairs, text, texts, uint32
from ._queue import Event, layout

_MESSAGE_SIZE = ctypes.sizeof(abi.rmq_message_t)
_EPOCH = datetime.fromtimestamp(0, timezone.utc)
_LATEST_MS = (datetime.max.replace(tzinfo=timezone.utc) - _EPOCH) // timedelta(milliseconds=1)
_SPAN = layout(abi.rmq_span_t)
_read_delivery = layout(abi.rmq_delivery_t).unpack_from
_read_sent = layout(abi.rmq_sent_event_t).unpack_from
_HEAD_NUMBERS = len(layout(abi.rmq_event_t).format)


@dataclass(slots=True)
class Message:
    """A message to send. A group, a delivery time and a priority exclude each other."""

    topic: str
    """Empty for the producer's only configured topic."""
    body: bytes | bytearray | memoryview | str
    """Text is sent as UTF-8."""
    _: KW_ONLY
    tag: str | None = None
    keys: Sequence[str] = ()
    properties: dict[str, str] = field(default_factory=dict)
    message_group: str | None = None
    """Makes it a FIFO message."""
    deliver_at: datetime | None = None
    """Makes it a delayed message."""
    priority: int | None = None
    """Makes it a priority message; higher comes first."""
    trace_context: str | None = None
    """By convention a W3C `traceparent`."""


@dataclass(frozen=True, slots=True)
class SendReceipt:
    """The server's confirmation of a message."""

    message_id: str
    topic: str
    offset: int
    recall_handle: str = ""
    """For a delayed message, what `Producer.recall` takes."""


@dataclass(slots=True, kw_only=True)
class ReceivedMessage:
    """A message that has arrived."""

    message_id: str
    topic: str
    body: bytes = field(repr=False)
    tag: str | None = None
    keys: list[str] = field(default_factory=list)
    properties: dict[str, str] = field(default_factory=dict)
    message_group: str | None = None
    deliver_at: datetime | None = None
    priority: int | None = None
    trace_context: str | None = None
    born_at: datetime | None = None
    born_host: str = ""
    delivery_attempt: int = 1
    queue_id: int = 0
    queue_offset: int = 0
    _receipt: bytes = field(default=b"", repr=False, compare=False)


class ConsumeResult(enum.Enum):
    """What a listener may return. None counts as success, and an exception as failure."""

    SUCCESS = abi.RMQ_ANSWER_OK
    FAILURE = abi.RMQ_ANSWER_FAILED


class TransactionResolution(enum.Enum):
    """What a transaction checker returns. After UNKNOWN the server asks again."""

    COMMIT = abi.RMQ_ANSWER_COMMIT
    ROLLBACK = abi.RMQ_ANSWER_ROLLBACK
    UNKNOWN = abi.RMQ_ANSWER_FAILED


def encode_message(message: Message, flags: int = 0) -> abi.rmq_message_t:
    body = message.body
    if not isinstance(body, bytes | str):
        body = memoryview(body).tobytes()
    encoded = abi.rmq_message_t(_MESSAGE_SIZE, flags, text(message.topic), text(body))
    if message.tag:
        encoded.tag = text(message.tag)
    if message.message_group:
        encoded.message_group = text(message.message_group)
    if message.trace_context:
        encoded.trace_context = text(message.trace_context)
    if keys := message.keys:
        encoded.keys, encoded.key_count = texts([keys] if isinstance(keys, str) else keys)
    if message.properties:
        encoded.properties, encoded.property_count = pairs(message.properties)
    if message.deliver_at is not None:
        encoded.deliver_at_ms = math.ceil(message.deliver_at.timestamp() * 1000)
    if message.priority is not None:
        encoded.flags |= abi.RMQ_MESSAGE_HAS_PRIORITY
        encoded.priority = uint32("priority", message.priority)
    return encoded


def _text_at(raw: bytes, start: int, length: int) -> str:
    return raw[start : start + length].decode()


def _texts_at(raw: bytes, owner: int, offset: int, count: int) -> list[str]:
    spans = raw[owner + offset : owner + offset + count * _SPAN.size]
    return [_text_at(raw, owner + at, length) for at, length in _SPAN.iter_unpack(spans)]


def _moment(milliseconds: int) -> datetime | None:
    if milliseconds <= 0:
        return None
    return _EPOCH + timedelta(0, 0, 0, min(milliseconds, _LATEST_MS))


def decode_receipt(event: Event) -> SendReceipt:
    raw, start = event.raw, event.start
    numbers = _read_sent(raw, start)[_HEAD_NUMBERS:]
    offset, id_at, id_length, topic_at, topic_length, handle_at, handle_length, *_ = numbers
    return SendReceipt(
        _text_at(raw, start + id_at, id_length),
        _text_at(raw, start + topic_at, topic_length),
        offset,
        _text_at(raw, start + handle_at, handle_length),
    )


def decode_messages(event: Event) -> list[ReceivedMessage]:
    raw, messages = event.raw, []
    offset, count = _SPAN.unpack_from(raw, event.start + abi.rmq_messages_event_t.deliveries.offset)
    start = event.start + offset
    for _ in range(count):
        (
            size, attempt, queue_id, priority, queue_offset, born_ms, due_ms,
            id_at, id_length, topic_at, topic_length, body_at, body_length, tag_at, tag_length,
            group_at, group_length, trace_at, trace_length, host_at, host_length,
            receipt_at, receipt_length, keys_at, key_count, pairs_at, pair_count, *_,
        ) = _read_delivery(raw, start)  # fmt: skip
        properties = _texts_at(raw, start, pairs_at, pair_count) if pair_count else []
        message = ReceivedMessage(
            message_id=_text_at(raw, start + id_at, id_length),
            topic=_text_at(raw, start + topic_at, topic_length),
            body=raw[start + body_at : start + body_at + body_length],
            tag=_text_at(raw, start + tag_at, tag_length) if tag_at else None,
            keys=_texts_at(raw, start, keys_at, key_count) if key_count else [],
            properties=dict(zip(properties[::2], properties[1::2], strict=True)),
            message_group=_text_at(raw, start + group_at, group_length) if group_at else None,
            deliver_at=_moment(due_ms),
            priority=priority if priority >= 0 else None,
            trace_context=_text_at(raw, start + trace_at, trace_length) if trace_at else None,
            born_at=_moment(born_ms),
            born_host=_text_at(raw, start + host_at, host_length),
            delivery_attempt=attempt,
            queue_id=queue_id,
            queue_offset=queue_offset,
            _receipt=raw[start + receipt_at : start + receipt_at + receipt_length],
        )
        messages.append(message)
        start += size
    return messages


def decode_ack_results(event: Event, count: int) -> list[Error | None]:
    results: list[Error | None] = [None] * count
    failures = event.view(abi.rmq_acked_event_t).failures
    for index in range(failures.len):
        item = event.view(
            abi.rmq_failure_t, failures.offset + index * ctypes.sizeof(abi.rmq_failure_t)
        )
        message = event.span(item.message).decode()
        results[item.index] = from_core(item.code, item.rocketmq_code, item.flags, message)
    return results
