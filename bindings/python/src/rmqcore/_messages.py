"""Messages, and how they cross to and from the core."""

import ctypes
import enum
import functools
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime, timedelta, timezone
from typing import Any, ClassVar, TypeAlias

from . import _abi as abi
from ._config import milliseconds
from ._errors import Error, InvalidArgumentError, from_core
from ._native import BYTES_OFFSET, Function, call, layout, lib, pack_texts, signed, uint32
from ._queue import Event

_EPOCH = datetime.fromtimestamp(0, timezone.utc)
_MILLISECOND = timedelta(milliseconds=1)
_LATEST_MS = (datetime.max.replace(tzinfo=timezone.utc) - _EPOCH) // _MILLISECOND
_MESSAGE = layout(abi.rmq_message_v2_t)
_SPAN = layout(abi.rmq_span_t)
_DeliveryPointer = ctypes.POINTER(abi.rmq_delivery_t)
_read_delivery = layout(abi.rmq_delivery_t).unpack_from
_read_deliveries = layout(abi.rmq_messages_event_t, "deliveries").unpack_from
_RECEIPT_FIELDS = "offset", "message_id", "topic", "recall_handle"
_read_sent = layout(abi.rmq_sent_event_t, *_RECEIPT_FIELDS).unpack_from
_read_outcome = layout(abi.rmq_send_outcome_t, "code", *_RECEIPT_FIELDS).unpack_from


@dataclass(slots=True)
class Message:
    """A message to send. A group, delivery time, priority and lite topic exclude each other."""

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
    lite_topic: str | None = None
    """Makes it a lite message, in that lite topic of `topic`."""


@dataclass(slots=True, kw_only=True)
class SendReceipt:
    """The server's confirmation of a message."""

    message_id: str
    topic: str
    offset: int
    recall_handle: str = ""
    """For a delayed message, what `Producer.recall` takes."""


@dataclass(frozen=True, slots=True, order=True)
class TopicQueue:
    """One queue of a topic, on one broker."""

    topic: str
    broker: str
    id: int


@dataclass(frozen=True, slots=True)
class Position:
    """A place in a queue or a lite topic: one of the constants, or what a class method makes."""

    BEGINNING: ClassVar["Position"]
    END: ClassVar["Position"]
    COMMITTED: ClassVar["Position"]

    _kind: int
    _value: int = 0

    @classmethod
    def offset(cls, offset: int) -> "Position":
        """The message with this `queue_offset`."""
        return cls(abi.RMQ_POSITION_OFFSET, signed("offset", offset, 64))

    @classmethod
    def time(cls, time: datetime) -> "Position":
        """The first message stored at or after `time`, which is local if it is naive."""
        return cls(abi.RMQ_POSITION_TIME, (time.astimezone(timezone.utc) - _EPOCH) // _MILLISECOND)

    @classmethod
    def before_committed(cls, count: int) -> "Position":
        """`count` messages before the group's committed offset."""
        return cls(abi.RMQ_POSITION_COMMITTED, signed("count", count, 64))


Position.BEGINNING = Position(abi.RMQ_POSITION_BEGINNING)
Position.END = Position(abi.RMQ_POSITION_END)
Position.COMMITTED = Position(abi.RMQ_POSITION_COMMITTED)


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
    broker: str = ""
    stored_at: datetime | None = None
    lite_topic: str | None = None
    original_topic: str | None = None
    """Of a dead letter, the topic that it was sent to. Only a pull consumer learns it."""
    original_message_id: str | None = None
    """Of a dead letter, the id that it was sent with."""
    _receipt: bytes = field(default=b"", repr=False, compare=False)

    @property
    def queue(self) -> TopicQueue:
        """The queue that `queue_offset` is an offset in."""
        return TopicQueue(self.topic, self.broker, self.queue_id)


class ConsumeResult(enum.Enum):
    """What a listener may return. None counts as success, and an exception as failure."""

    SUCCESS = abi.RMQ_ANSWER_OK
    FAILURE = abi.RMQ_ANSWER_FAILED
    DEAD_LETTER = abi.RMQ_ANSWER_DEAD_LETTER


@dataclass(frozen=True, slots=True)
class _Delayed:
    _answer: ClassVar[int]

    delay: timedelta

    def __post_init__(self) -> None:
        # The core takes an unsigned number, which ctypes would wrap.
        if self.delay < timedelta(0):
            raise InvalidArgumentError("`delay` must not be negative")


class RetryAfter(_Delayed):
    """A listener's failure. The message comes again after `delay`, not the group's backoff."""

    __slots__ = ()
    _answer = abi.RMQ_ANSWER_RETRY_AFTER


class Suspend(_Delayed):
    """A listener's "not now". The message comes again after `delay`, and uses up no attempt.

    Its lite topic or FIFO message group waits meanwhile.
    """

    __slots__ = ()
    _answer = abi.RMQ_ANSWER_SUSPEND


ListenerResult: TypeAlias = ConsumeResult | RetryAfter | Suspend


def encode_result(outcome: object) -> abi.rmq_consume_result_t:
    """What is not a `ListenerResult`, such as an exception, is a failure."""
    if isinstance(outcome, _Delayed):
        return abi.rmq_consume_result_t(outcome._answer, delay_ms=milliseconds(outcome.delay))
    result = outcome if isinstance(outcome, ConsumeResult) else ConsumeResult.FAILURE
    return abi.rmq_consume_result_t(result.value)


class TransactionResolution(enum.Enum):
    """What a transaction checker returns. After UNKNOWN the server asks again."""

    COMMIT = abi.RMQ_ANSWER_COMMIT
    ROLLBACK = abi.RMQ_ANSWER_ROLLBACK
    UNKNOWN = abi.RMQ_ANSWER_FAILED


def encode_message(message: Message, flags: int, borrowed: list[bytes]) -> bytes:
    """An `rmq_message_v2_t`. What it points to goes in `borrowed`, which must outlive its use."""
    topic, body = str.encode(message.topic), message.body
    if not isinstance(body, bytes):
        body = body.encode() if isinstance(body, str) else memoryview(body).tobytes()
    borrowed += (topic, body)
    tag_at = tag_length = group_at = group_length = trace_at = trace_length = 0
    lite_at = lite_length = 0
    if message.tag:
        tag_at, tag_length = _lend(str.encode(message.tag), borrowed)
    if message.message_group:
        group_at, group_length = _lend(str.encode(message.message_group), borrowed)
    if message.trace_context:
        trace_at, trace_length = _lend(str.encode(message.trace_context), borrowed)
    if message.lite_topic:
        lite_at, lite_length = _lend(str.encode(message.lite_topic), borrowed)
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
        keys_at, key_count, pairs_at, pair_count, due_ms, priority, 0, lite_at, lite_length,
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


# Neighbouring messages tend to share their three times.
@functools.lru_cache(maxsize=3)
def _from_unix_ms(unix_ms: int) -> datetime:
    return _EPOCH + _MILLISECOND * min(unix_ms, _LATEST_MS)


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
    offset, count = _read_deliveries(event.raw, event.start)
    return _decode_deliveries(event.raw, event.start + offset, count)


def take_batch(function: Function, *arguments: object) -> list[ReceivedMessage]:
    """Calls a function that gives a batch. Its deliveries are contiguous, so one copy takes all."""
    batch, count = abi.rmq_batch_t(), ctypes.c_size_t()
    try:
        call(function, *arguments, batch, count)
        if not count.value:
            return []
        first, last = _DeliveryPointer(), _DeliveryPointer()
        call(lib.rmq_batch_get, batch, 0, first)
        call(lib.rmq_batch_get, batch, count.value - 1, last)
        end = ctypes.addressof(last.contents) + last.contents.size
        raw = ctypes.string_at(first, end - ctypes.addressof(first.contents))
    finally:
        lib.rmq_batch_release(batch, None)
    return _decode_deliveries(raw, 0, count.value)


def _decode_deliveries(raw: bytes, start: int, count: int) -> list[ReceivedMessage]:
    messages = []
    for _ in range(count):
        new = ReceivedMessage.__new__(ReceivedMessage)
        (
            size, new.delivery_attempt, new.queue_id, priority, new.queue_offset, born_ms, due_ms,
            id_at, id_length, topic_at, topic_length, body_at, body_length, tag_at, tag_length,
            group_at, group_length, trace_at, trace_length, host_at, host_length,
            receipt_at, receipt_length, keys_at, key_count, pairs_at, pair_count,
            stored_ms, broker_at, broker_length, lite_at, lite_length,
            origin_at, origin_length, origin_id_at, origin_id_length,
        ) = _read_delivery(raw, start)  # fmt: skip
        new.message_id = raw[(at := start + id_at) : at + id_length].decode()
        new.topic = raw[(at := start + topic_at) : at + topic_length].decode()
        new.body = raw[(at := start + body_at) : at + body_length]
        new.born_host = raw[(at := start + host_at) : at + host_length].decode()
        new.broker = raw[(at := start + broker_at) : at + broker_length].decode()
        new._receipt = raw[(at := start + receipt_at) : at + receipt_length]
        new.tag = raw[(at := start + tag_at) : at + tag_length].decode() if tag_at else None
        new.message_group = (
            raw[(at := start + group_at) : at + group_length].decode() if group_at else None
        )
        new.trace_context = (
            raw[(at := start + trace_at) : at + trace_length].decode() if trace_at else None
        )
        new.lite_topic = (
            raw[(at := start + lite_at) : at + lite_length].decode() if lite_at else None
        )
        new.original_topic = (
            raw[(at := start + origin_at) : at + origin_length].decode() if origin_at else None
        )
        new.original_message_id = (
            raw[(at := start + origin_id_at) : at + origin_id_length].decode()
            if origin_id_at
            else None
        )
        new.keys = _texts_at(raw, start, keys_at, key_count) if key_count else []
        new.properties = {}
        if pair_count:
            parts = iter(_texts_at(raw, start, pairs_at, pair_count))
            new.properties.update(zip(parts, parts, strict=True))
        new.born_at = _from_unix_ms(born_ms) if born_ms > 0 else None
        new.stored_at = _from_unix_ms(stored_ms) if stored_ms > 0 else None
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


def decode_queues(event: Event) -> list[TopicQueue]:
    listed, kind = event.view(abi.rmq_queues_event_t).queues, abi.rmq_listed_queue_t
    return [
        TopicQueue(event.span(item.topic).decode(), event.span(item.broker).decode(), item.id)
        for item in (event.view(kind, at) for at in _items(event, listed, kind))
    ]


def decode_ack_results(event: Event, count: int) -> list[Error | None]:
    results: list[Error | None] = [None] * count
    for at in _items(event, event.view(abi.rmq_acked_event_t).failures, abi.rmq_failure_t):
        item = event.view(abi.rmq_failure_t, at)
        results[item.index] = _failure(event, item)
    return results
