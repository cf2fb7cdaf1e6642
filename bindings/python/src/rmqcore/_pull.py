"""Reading queues by offset."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from . import _abi as abi
from ._config import ClientType, milliseconds
from ._consumer import BaseConsumer
from ._messages import Position, ReceivedMessage, TopicQueue, decode_queues, take_batch
from ._native import call, lib, signed, text, uint32

_CURRENT = Position(abi.RMQ_POSITION_CURRENT)
_DEFAULT_WAIT = -1
_ALL = None, abi.RMQ_ALL_QUEUES


def _encode(queue: TopicQueue, offset: int = 0) -> abi.rmq_topic_queue_t:
    numbers = signed("id", queue.id, 32), 0, signed("offset", offset, 64)
    return abi.rmq_topic_queue_t(text(queue.topic), text(queue.broker), *numbers)


def _array(items: list[abi.rmq_topic_queue_t]) -> tuple[object, int]:
    return (abi.rmq_topic_queue_t * len(items))(*items), len(items)


def _selection(queues: Iterable[TopicQueue] | None) -> tuple[object, int]:
    return _ALL if queues is None else _array([_encode(queue) for queue in queues])


class BasePullConsumer(BaseConsumer):
    _client_type = ClientType.PULL_CONSUMER

    def pause(self, queues: Iterable[TopicQueue] | None = None) -> None:
        """Leaves these queues, or all, out of polls. They keep their positions."""
        call(lib.rmq_client_pause, self._runtime.handle, *_selection(queues))

    def resume(self, queues: Iterable[TopicQueue] | None = None) -> None:
        """Undoes `pause` for these queues, or all."""
        call(lib.rmq_client_resume, self._runtime.handle, *_selection(queues))

    def _take(self, max_messages: int) -> list[ReceivedMessage]:
        return take_batch(lib.rmq_client_poll, self._runtime.handle, max_messages, 0)

    async def _offset(self, queue: TopicQueue, at: Position) -> int:
        arguments = _encode(queue), at._kind, at._value
        event = await self._perform(lib.rmq_client_get_offset_async, *arguments)
        return int(event.view(abi.rmq_offset_event_t).offset)


async def queues(self: BasePullConsumer, topic: str) -> list[TopicQueue]:
    """A topic's readable queues."""
    return decode_queues(await self._perform(lib.rmq_client_get_queues_async, text(topic)))


async def assign(self: BasePullConsumer, queues: Iterable[TopicQueue]) -> None:
    """Reads exactly these queues from now on. Subscriptions then only give the filters."""
    await self._perform(lib.rmq_client_assign_async, *_array([_encode(each) for each in queues]))


async def assignment(self: BasePullConsumer) -> list[TopicQueue]:
    """The queues that the consumer reads now."""
    return await queues(self, "")


async def poll(
    self: BasePullConsumer, max_messages: int, *, timeout: timedelta | None = None
) -> list[ReceivedMessage]:
    """Waits up to `timeout`, by default `await-duration`, and returns no messages if none come.

    The positions move past what it returns. An interrupted wait takes nothing.
    """
    count = uint32("max_messages", max_messages)
    wait_ms = _DEFAULT_WAIT if timeout is None else max(milliseconds(timeout), 0)
    if messages := self._take(count):
        return messages
    await self._perform(lib.rmq_client_wait_for_messages_async, wait_ms)
    return self._take(count)


async def seek(
    self: BasePullConsumer, to: Position, queues: Iterable[TopicQueue] | None = None
) -> None:
    """Moves the position of these queues, or of all."""
    await self._perform(lib.rmq_client_seek_async, *_selection(queues), to._kind, to._value)


async def position(self: BasePullConsumer, queue: TopicQueue) -> int:
    """The offset that the next poll reads a queue from."""
    return await self._offset(queue, _CURRENT)


async def commit(self: BasePullConsumer, offsets: Mapping[TopicQueue, int] | None = None) -> None:
    """Stores these offsets, or every queue's position, as where the `group` reads next.

    After a message, that is its `queue_offset` plus one.
    """
    given = _ALL if offsets is None else _array([_encode(*each) for each in offsets.items()])
    await self._perform(lib.rmq_client_commit_async, *given)


async def committed(self: BasePullConsumer, queue: TopicQueue) -> int | None:
    """The group's committed offset, or None if it has none."""
    offset = await self._offset(queue, Position.COMMITTED)
    return offset if offset >= 0 else None


async def bounds(self: BasePullConsumer, queue: TopicQueue) -> range:
    """The offsets that a queue holds. `stop` is the offset that its next message will get."""
    first = await self._offset(queue, Position.BEGINNING)
    return range(first, await self._offset(queue, Position.END))


async def offset_at(self: BasePullConsumer, queue: TopicQueue, time: datetime) -> int:
    """The offset of the first message stored at or after `time`."""
    return await self._offset(queue, Position.time(time))
