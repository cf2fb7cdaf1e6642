"""Sending."""

import collections
import contextlib
import contextvars
import dataclasses
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any, TypeVar

from . import _abi as abi
from . import _hooks
from ._config import ClientType, Config, Option, Path
from ._errors import BufferFullError, Error, raise_for_batch
from ._messages import Message, SendReceipt, TransactionResolution, decode_receipt, encode_message
from ._native import lib, text
from ._queue import Event
from ._scheduler import Port, Signal, result_of
from ._session import Checker, Client, CredentialProvider

# A long `send_many` takes results as it goes, or it would fill its queue and hold up its loop.
_UNCOLLECTED_RESULTS = 16384

T = TypeVar("T")
Report = Callable[[object], None]
"""Tells the hooks how a send ended."""


class Sender(Client):
    _client_type = ClientType.PRODUCER

    def __init__(
        self,
        config: Config | None = None,
        *,
        checker: Checker | None = None,
        hooks: Iterable[_hooks.SendHook] = (),
        config_dir: Path | None = None,
        load_external: bool = False,
        credential_provider: CredentialProvider | None = None,
        **options: Option,
    ) -> None:
        """As for `Session`. `checker` settles abandoned transactions; `hooks` wrap each send."""
        super().__init__(
            config,
            config_dir=config_dir,
            load_external=load_external,
            credential_provider=credential_provider,
            **options,
        )
        self._hooks = tuple(hooks)
        self._line: collections.deque[Signal] = collections.deque()
        if checker:
            self.set_transaction_checker(checker)

    @contextlib.asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """A fair lock. Each step is atomic, and whoever leaves wakes whoever is then first."""
        self._host.check_process()
        turn = Signal()
        try:
            self._line.append(turn)
            if self._line[0] is not turn:
                await self._scheduler.wait(turn)
            yield
        finally:
            self._line.remove(turn)
            with contextlib.suppress(IndexError):
                self._line[0].set()

    async def _admit(
        self, begin: Callable[..., T], message: Message, flags: int = 0
    ) -> tuple[T, Report | None]:
        """Gets a message into the core's buffer, behind those that already wait for room."""
        report = None
        if self._hooks:
            message = dataclasses.replace(message, properties=dict(message.properties))
            report = self._enter_hooks(message)
        try:
            arguments = lib.rmq_client_send_async, self._host.handle, encode_message(message, flags)
            if not self._line:
                try:
                    return begin(*arguments), report
                except BufferFullError:
                    pass
            async with self._turn():
                while True:
                    with contextlib.suppress(BufferFullError):
                        return begin(*arguments), report
                    await self._perform(lib.rmq_client_wait_for_room_async)
        except BaseException as cause:
            if report:
                report(cause)
            raise

    def _enter_hooks(self, message: Message) -> Report:
        # Sends overlap and may end on another thread, so each has a context of its own.
        host, context = self._host, contextvars.copy_context()
        entered = context.run(_hooks.enter, host, self._hooks, message)
        return lambda outcome: context.run(_hooks.leave, host, entered, outcome)

    async def _send(self, message: Message, flags: int) -> tuple[SendReceipt, Event]:
        with self._scheduler.port() as port:
            tag, report = await self._admit(port.begin, message, flags)
            try:
                event = await port.completion(tag)
                receipt = result_of(event, decode_receipt)
            except BaseException as cause:
                if report:
                    report(cause)
                raise
        if report:
            report(receipt)
        return receipt, event

    async def _submit(self, begin: Callable[..., T], message: Message) -> T:
        """`begin` returns a future, of either kind."""

        def tell_hooks(done: Any) -> None:
            try:
                outcome = done.result()
            except BaseException as cause:
                outcome = cause
            if report:
                report(outcome)

        future: Any
        future, report = await self._admit(begin, message)
        if report:
            future.add_done_callback(tell_hooks)
        return future  # type: ignore[no-any-return]


def resolve(future: Any, event: Event) -> None:
    """Gives the future of a submitted message, of either kind, its result."""
    if failure := event.failure():
        future.set_exception(failure)
    else:
        future.set_result(decode_receipt(event))


async def send(self: Sender, message: Message) -> SendReceipt:
    """Sends a message and waits until the server has stored it."""
    return (await self._send(message, 0))[0]


async def send_many(self: Sender, messages: Iterable[Message]) -> list[SendReceipt]:
    """Sends messages, many at a time. If any fails, a `BatchError` has the result of each."""
    results: list[Any] = []
    under_way: collections.deque[tuple[int, int, Report | None]] = collections.deque()

    async def collect(port: Port, leave: int) -> None:
        while len(under_way) > leave:
            event = await port.completion(under_way[0][1])
            index, _, report = under_way.popleft()
            results[index] = event.failure() or decode_receipt(event)
            if report:
                report(results[index])

    with self._scheduler.port() as port:
        try:
            for index, message in enumerate(messages):
                try:
                    under_way.append((index, *await self._admit(port.begin, message)))
                    results.append(None)
                except Error as refusal:
                    results.append(refusal)
                await collect(port, _UNCOLLECTED_RESULTS)
            await collect(port, 0)
        except BaseException as cause:
            for _, _, report in under_way:
                if report:
                    report(cause)
            raise
    raise_for_batch(results)
    return results


async def flush(self: Sender) -> None:
    """Waits until every message submitted so far has its result, and its callbacks have run."""
    async with self._turn():
        pass
    await self._perform(lib.rmq_client_flush_async)
    await self._settle()


async def recall(self: Sender, topic: str, recall_handle: str) -> None:
    """Takes back a delayed message before it is due, by the values in its `SendReceipt`."""
    await self._perform(lib.rmq_client_recall_async, text(topic), text(recall_handle))


class OpenTransaction:
    receipt: SendReceipt
    """That of the hidden message."""

    def __init__(self, _sender: Sender, _sent: tuple[SendReceipt, Event], /) -> None:
        """Use `Producer.begin_transaction`."""
        self._sender, (self.receipt, event) = _sender, _sent
        self._ticket = event.span(event.view(abi.rmq_sent_event_t).transaction)
        self._ended = False

    async def _end(self, resolution: TransactionResolution) -> None:
        # Also if this fails: the block's end must not reverse what the server may have heard.
        self._ended = True
        end = lib.rmq_client_end_transaction_async
        await self._sender._perform(end, text(self._ticket), resolution.value)


async def commit(self: OpenTransaction) -> None:
    """Has the message delivered."""
    await self._end(TransactionResolution.COMMIT)


async def rollback(self: OpenTransaction) -> None:
    """Has the message discarded."""
    await self._end(TransactionResolution.ROLLBACK)


async def leave_transaction(self: OpenTransaction, kind: object, *exception: object) -> None:
    if self._ended:
        return
    if kind is None:
        await commit(self)
        return
    try:
        await rollback(self)
    except Error as cause:
        # The block's own exception is the one that its caller expects.
        self._sender._host.warn("a rollback failed, and is left to the checker", cause)
