"""The clients for asyncio. Their callbacks may be `async`, and run on the loop."""

import asyncio
from datetime import timedelta
from typing import TypeVar

from . import _abi as abi
from . import _consumer, _producer, _pull, _session
from ._asyncio import ASYNCIO, loop_dispatcher
from ._messages import Message, ReceivedMessage, SendReceipt
from ._native import Function
from ._queue import Event, Queue

__all__ = ["Producer", "PullConsumer", "PushConsumer", "Session", "SimpleConsumer", "Transaction"]

_S = TypeVar("_S", bound="Session")
# Well under the results that the loop takes in one turn.
_SUBMITS_PER_TURN = 256


class Session(_session.Client):
    """A client that moves no messages. `async with` starts and closes it."""

    _scheduler = ASYNCIO

    start = _session.start
    close = _session.close
    wait_closed = _session.wait_closed
    wait_closing = _session.wait_closing
    route = _session.route
    register = _session.register
    update = _session.update
    set = _session.set
    delete = _session.delete
    replace_properties = _session.replace_properties
    set_credentials = _session.set_credentials
    reload = _session.reload

    async def __aenter__(self: _S) -> _S:
        await _session.enter(self)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class Transaction(_producer.BaseTransaction):
    """A half message. An `async with` block commits it, or rolls it back if the block raises."""

    commit = _producer.commit
    rollback = _producer.rollback

    async def __aenter__(self) -> "Transaction":
        return self

    __aexit__ = _producer.leave_transaction


class _SendFuture(asyncio.Future[SendReceipt]):
    __slots__ = ("owner", "queue", "tag")

    owner: object
    queue: Queue
    tag: int

    def complete(self, event: Event) -> None:
        if not self.done():
            _producer.resolve(self, event)
        self.owner = None

    def cancel(self, msg: object = None) -> bool:
        cancelled = super().cancel(msg)
        if cancelled:
            self.queue.cancel(self.tag)
        return cancelled


class Producer(_producer.BaseProducer, Session):
    """Sends messages."""

    _submits = 0

    send = _producer.send
    send_many = _producer.send_many
    flush = _producer.flush
    recall = _producer.recall

    async def submit(self, message: Message) -> asyncio.Future[SendReceipt]:
        """Waits only for room in the buffer. Cancelling withdraws it unless its RPC has started."""
        if self._hooks:
            future = await self._submit(self._begin_future, message)
        else:
            place = _producer.Place()
            future = self._enqueue(self._begin_future, message, place)
            if place[0]:
                await self._wait_admitted(future, place[0])
        # While there is room nothing suspends the caller, and a run of these would stop the loop.
        # The pause comes last, so that no other task's message overtakes this one.
        self._submits += 1
        if not self._submits % _SUBMITS_PER_TURN:
            try:
                await asyncio.sleep(0)
            except asyncio.CancelledError:
                future.cancel()
                raise
        return future

    async def send_in_transaction(self, message: Message) -> Transaction:
        """Sends a half message, invisible until it is committed. It needs a `checker`."""
        return Transaction(self, await self._send(message, abi.RMQ_MESSAGE_TRANSACTIONAL))

    def _begin_future(self, function: Function, arguments: tuple[object, ...]) -> _SendFuture:
        dispatcher = loop_dispatcher()
        future = _SendFuture(loop=dispatcher.loop)
        # Dropping the producer would close it, so it lives until the result is in.
        future.owner, future.queue = self, dispatcher.queue
        future.tag = dispatcher.queue.begin(future.complete, function, arguments)
        return future

    async def _settle(self) -> None:
        # A flush completes on this loop's queue, behind the results that it covers. A close
        # completes on another queue, so those results may not have been handled yet.
        if not self._runtime.stopped:
            return
        handlers = loop_dispatcher().queue.operations.values()
        futures = [getattr(handler, "__self__", None) for handler in handlers]
        if own := [f for f in futures if isinstance(f, _SendFuture) and f.owner is self]:
            # Bounded, as an interrupt inside a poll loses its results.
            await asyncio.wait(own, timeout=self._runtime.grace_seconds)
        # For the callbacks of those that were resolved in this turn of the loop.
        await asyncio.sleep(0)


class SimpleConsumer(_consumer.BaseSimpleConsumer, Session):
    """Receives and acknowledges on request."""

    subscribe = _consumer.subscribe
    unsubscribe = _consumer.unsubscribe
    subscribe_lite = _consumer.subscribe_lite
    unsubscribe_lite = _consumer.unsubscribe_lite
    receive = _consumer.receive
    ack = _consumer.ack
    ack_many = _consumer.ack_many
    change_invisible_duration = _consumer.change_invisible_duration
    dead_letter = _consumer.dead_letter


class PushConsumer(_consumer.BasePushConsumer, Session):
    """Calls a listener with each message, in up to `consumption-thread-count` tasks."""

    subscribe = _consumer.subscribe
    unsubscribe = _consumer.unsubscribe
    subscribe_lite = _consumer.subscribe_lite
    unsubscribe_lite = _consumer.unsubscribe_lite
    wait_closed = _consumer.wait_closed


class PullConsumer(_pull.BasePullConsumer, Session):
    """Reads queues from positions that it chooses. Nothing is acknowledged."""

    subscribe = _consumer.subscribe
    unsubscribe = _consumer.unsubscribe
    queues = _pull.queues
    assign = _pull.assign
    assignment = _pull.assignment
    seek = _pull.seek
    position = _pull.position
    commit = _pull.commit
    committed = _pull.committed
    bounds = _pull.bounds
    offset_at = _pull.offset_at

    async def poll(
        self, max_messages: int, *, timeout: timedelta | None = None
    ) -> list[ReceivedMessage]:
        """Waits up to `timeout`, by default `await-duration`, and returns no messages if none come.

        The positions move past what it returns. A cancelled poll takes nothing.
        """
        # While there is a backlog nothing suspends the caller, and a replay would stop the loop.
        # The pause comes first, as a cancellation after the take would leave a gap.
        await asyncio.sleep(0)
        return await _pull.poll(self, max_messages, timeout=timeout)
