"""The blocking clients. Any thread may call them, and Ctrl-C ends every wait."""

from concurrent.futures import Future
from typing import TypeVar

from . import _abi as abi
from . import _consumer, _producer, _pull, _session
from ._futures import DoneCallbacks, SendFuture
from ._greenlets import greenlets_or
from ._messages import Message, SendReceipt, decode_receipt
from ._native import Function
from ._threads import Threads, blocking, run_blocking

S = TypeVar("S", bound="Session")


class Session(_session.Client):
    """A client that moves no messages. `with` starts and closes it."""

    @property
    def _scheduler(self) -> Threads:
        return greenlets_or()

    start = blocking(_session.start)
    close = blocking(_session.close)
    wait_closed = blocking(_session.wait_closed)
    wait_closing = blocking(_session.wait_closing)
    route = blocking(_session.route)
    register = blocking(_session.register)
    update = blocking(_session.update)
    set = blocking(_session.set)
    delete = blocking(_session.delete)
    replace_properties = blocking(_session.replace_properties)
    set_credentials = blocking(_session.set_credentials)
    reload = blocking(_session.reload)

    def __enter__(self: S) -> S:
        run_blocking(_session.enter(self))
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Transaction(_producer.BaseTransaction):
    """A half message. A `with` block commits it, or rolls it back if the block raises."""

    commit = blocking(_producer.commit)
    rollback = blocking(_producer.rollback)

    def __enter__(self) -> "Transaction":
        return self

    __exit__ = blocking(_producer.leave_transaction)


class Producer(_producer.BaseProducer, Session):
    """Sends messages."""

    _callbacks: DoneCallbacks | None = None

    send_many = blocking(_producer.send_many)
    flush = blocking(_producer.flush)
    recall = blocking(_producer.recall)

    def send(self, message: Message) -> SendReceipt:
        """Sends a message and waits until the server has stored it."""
        if self._hooks:
            return run_blocking(_producer.send(self, message))
        waiter = greenlets_or().waiter()
        try:
            self._enqueue(waiter.begin, message, None)
            return decode_receipt(waiter.wait().succeeded())
        finally:
            waiter.release()

    def submit(self, message: Message) -> Future[SendReceipt]:
        """Waits only for room in the buffer. Cancelling withdraws it unless its RPC has started."""
        if self._hooks:
            return run_blocking(self._submit(self._begin_future, message))
        place = _producer.Place()
        future = self._enqueue(self._begin_future, message, place)
        if place[0]:
            run_blocking(self._wait_admitted(future, place[0]))
        return future

    def send_in_transaction(self, message: Message) -> Transaction:
        """Sends a half message, invisible until it is committed. It needs a `checker`."""
        return Transaction(self, run_blocking(self._send(message, abi.RMQ_MESSAGE_TRANSACTIONAL)))

    def _begin_future(self, function: Function, arguments: tuple[object, ...]) -> SendFuture:
        return SendFuture(self, self._callbacks or self._make_callbacks(), function, arguments)

    def _make_callbacks(self) -> DoneCallbacks:
        made: DoneCallbacks = vars(self).setdefault("_callbacks", DoneCallbacks(self._runtime))
        self._runtime.settle = made.settle
        return made

    async def _settle(self) -> None:
        if self._callbacks:
            await self._callbacks.settle()


class SimpleConsumer(_consumer.BaseSimpleConsumer, Session):
    """Receives and acknowledges on request."""

    subscribe = blocking(_consumer.subscribe)
    unsubscribe = blocking(_consumer.unsubscribe)
    subscribe_lite = blocking(_consumer.subscribe_lite)
    unsubscribe_lite = blocking(_consumer.unsubscribe_lite)
    receive = blocking(_consumer.receive)
    ack = blocking(_consumer.ack)
    ack_many = blocking(_consumer.ack_many)
    change_invisible_duration = blocking(_consumer.change_invisible_duration)
    dead_letter = blocking(_consumer.dead_letter)


class PushConsumer(_consumer.BasePushConsumer, Session):
    """Calls a listener with each message, on up to `consumption-thread-count` threads."""

    subscribe = blocking(_consumer.subscribe)
    unsubscribe = blocking(_consumer.unsubscribe)
    subscribe_lite = blocking(_consumer.subscribe_lite)
    unsubscribe_lite = blocking(_consumer.unsubscribe_lite)
    wait_closed = blocking(_consumer.wait_closed)


class PullConsumer(_pull.BasePullConsumer, Session):
    """Reads queues from positions that it chooses. Nothing is acknowledged."""

    subscribe = blocking(_consumer.subscribe)
    unsubscribe = blocking(_consumer.unsubscribe)
    queues = blocking(_pull.queues)
    assign = blocking(_pull.assign)
    assignment = blocking(_pull.assignment)
    poll = blocking(_pull.poll)
    seek = blocking(_pull.seek)
    position = blocking(_pull.position)
    commit = blocking(_pull.commit)
    committed = blocking(_pull.committed)
    bounds = blocking(_pull.bounds)
    offset_at = blocking(_pull.offset_at)
