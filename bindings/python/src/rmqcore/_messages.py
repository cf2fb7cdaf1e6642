"""Messages, and how they cross to and from the core."""

import ctypes
import enum
import functools
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Any

from . import _abi as abi
from ._errors import Error, from_core
from ._native import BYTES_OFFSET, layout, pack_texts, uint32
from ._queue import Event

_EPOCH = datetime.fromtimestamp(0, timezone.utc)
_MILLISECOND = timedelta(milliseconds=1)
_LATEST_MS = (datetime.max.replace(tzinfo=timezone.utc) - _EPOCH) // _MILLISECOND
_MESSAGE = layout(abi.rmq_message_t)
_SPAN = layout(abi.rmq_span_t)
_read_delivery = layout(abi.rmq_delivery_t).unpack_from
_read_deliveries = layout(abi.rmq_messages_event_t, "deliveries").unpack_from
_RECEIPT_FIELDS = "offset", "message_id", "topic", "recall_handle"
_read_sent = layout(abi.rmq_sent_event_t, *_RECEIPT_FIELDS).unpack_from
_read_outcome = layout(abi.rmq_send_outcome_t, "code", *_RECEIPT_FIELDS).unpack_from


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


@dataclass(slots=True, kw_only=True)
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


def encode_message(message: Message, flags: int, borrowed: list[bytes]) -> bytes:
    """An `rmq_message_t`. What it points to is added to `borrowed`, which must outlive its use."""
    topic, body = str.encode(message.topic), message.body
    if not isinstance(body, bytes):
        body = body.encode() if isinstance(body, str) else memoryview(body).tobytes()
    borrowed += (topic, body)
    tag_at = tag_length = group_at = group_length = trace_at = trace_length = 0
    if message.tag:
        tag_at, tag_length = _lend(str.encode(message.tag), borrowed)
    if message.message_group:
        group_at, group_length = _lend(str.encode(message.message_group), borrowed)
    if message.trace_context:
        trace_at, trace_length = _lend(str.encode(message.trace_context), borrowed)
    keys_at = key_count = pairs_at = pair_count = due_ms = priority = 0
    if keys := message.keys:
        texts = [str.encode(key) for key in ([keys] if isinstance(keys, str) else keys)]
        keys_at, key_count = _lend_array(texts, borrowed), len(texts)
    if message.properties:
        texts = [str.encode(part) for pair in message.properties.items() for part in pair]
        pairs_at, pair_count = _lend_array(texts, borrowed), len(texts) // 2
    if message.deliver_at is not None:
        # Zero would mean that it is not delayed.
        due_ms = math.ceil(message.deliver_at.timestamp() * 1000) or 1
    if message.priority is not None:
        flags, priority = flags | abi.RMQ_MESSAGE_HAS_PRIORITY, uint32("priority", message.priority)
    return _MESSAGE.pack(
        _MESSAGE.size, flags,
        id(topic) + BYTES_OFFSET, len(topic), id(body) + BYTES_OFFSET, len(body),
        tag_at, tag_length, group_at, group_length, trace_at, trace_length,
        keys_at, key_count, pairs_at, pair_count, due_ms, priority, 0,
    )  # fmt: skip


def _lend(data: bytes, borrowed: list[bytes]) -> tuple[int, int]:
    borrowed.append(data)
    return id(data) + BYTES_OFFSET, len(data)


def _lend_array(texts: list[bytes], borrowed: list[bytes]) -> int:
    borrowed += texts
    return _lend(pack_texts(texts), borrowed)[0]


def _texts_at(raw: bytes, owner: int, offset: int, count: int) -> list[str]:
    spans = _SPAN.iter_unpack(raw[owner + offset : owner + offset + count * _SPAN.size])
    return [raw[owner + at : owner + at + length].decode() for at, length in spans]


@functools.lru_cache(maxsize=1)
def _from_unix_ms(milliseconds: int) -> datetime:
    return _EPOCH + _MILLISECOND * min(milliseconds, _LATEST_MS)


def decode_receipt(event: Event) -> SendReceipt:
    return _receipt(event, _read_sent(event.raw, event.start))


def _receipt(event: Event, numbers: Sequence[int]) -> SendReceipt:
    raw, start = event.raw, event.start
    # Filled in here, which takes a third of the time of a call with keywords.
    new = SendReceipt.__new__(SendReceipt)
    new.offset, id_at, id_length, topic_at, topic_length, handle_at, handle_length = numbers
    new.message_id = raw[(at := start + id_at) : at + id_length].decode()
    new.topic = raw[(at := start + topic_at) : at + topic_length].decode()
    new.recall_handle = (
        raw[(at := start + handle_at) : at + handle_length].decode() if handle_length else ""
    )
    return new


def decode_messages(event: Event) -> list[ReceivedMessage]:
    raw, messages = event.raw, []
    offset, count = _read_deliveries(raw, event.start)
    start = event.start + offset
    for _ in range(count):
        new = ReceivedMessage.__new__(ReceivedMessage)
        (
            size, new.delivery_attempt, new.queue_id, priority, new.queue_offset, born_ms, due_ms,
            id_at, id_length, topic_at, topic_length, body_at, body_length, tag_at, tag_length,
            group_at, group_length, trace_at, trace_length, host_at, host_length,
            receipt_at, receipt_length, keys_at, key_count, pairs_at, pair_count,
        ) = _read_delivery(raw, start)  # fmt: skip
        new.message_id = raw[(at := start + id_at) : at + id_length].decode()
        new.topic = raw[(at := start + topic_at) : at + topic_length].decode()
        new.body = raw[(at := start + body_at) : at + body_length]
        new.born_host = raw[(at := start + host_at) : at + host_length].decode()
        new._receipt = raw[(at := start + receipt_at) : at + receipt_length]
        new.tag = raw[(at := start + tag_at) : at + tag_length].decode() if tag_at else None
        new.message_group = (
            raw[(at := start + group_at) : at + group_length].decode() if group_at else None
        )
        new.trace_context = (
            raw[(at := start + trace_at) : at + trace_length].decode() if trace_at else None
        )
        new.keys = _texts_at(raw, start, keys_at, key_count) if key_count else []
        new.properties = {}
        if pair_count:
            parts = iter(_texts_at(raw, start, pairs_at, pair_count))
            new.properties.update(zip(parts, parts, strict=True))
        new.born_at = _from_unix_ms(born_ms) if born_ms > 0 else None
        new.deliver_at = _from_unix_ms(due_ms) if due_ms > 0 else None
        new.priority = priority if priority >= 0 else None
        messages.append(new)
        start += size
    return messages


def _items(event: Event, array: abi.rmq_span_t, item: type[ctypes.Structure]) -> range:
    """Their offsets in the event."""
    size = ctypes.sizeof(item)
    return range(array.offset, array.offset + array.len * size, size)


def _failure(event: Event, item: Any) -> Error:
    return from_core(item.code, item.rocketmq_code, item.flags, event.span(item.message).decode())


def decode_send_results(event: Event) -> list[SendReceipt | Error]:
    outcomes, kind = event.view(abi.rmq_sent_many_event_t).outcomes, abi.rmq_send_outcome_t
    results: list[SendReceipt | Error] = []
    for at in _items(event, outcomes, kind):
        code, *numbers = _read_outcome(event.raw, event.start + at)
        results.append(_failure(event, event.view(kind, at)) if code else _receipt(event, numbers))
    return results


def decode_ack_results(event: Event, count: int) -> list[Error | None]:
    results: list[Error | None] = [None] * count
    for at in _items(event, event.view(abi.rmq_acked_event_t).failures, abi.rmq_failure_t):
        item = event.view(abi.rmq_failure_t, at)
        results[item.index] = _failure(event, item)
    return results
