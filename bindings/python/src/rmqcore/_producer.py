"""Sending."""

import collections
import contextlib
import contextvars
import dataclasses
from collections.abc import AsyncIterator, Callable, Iterable
from ctypes import c_size_t
from typing import Any, TypeVar

from . import _abi as abi
from . import _hooks
from ._config import ClientType, Config, Option, Path
from ._errors import BufferFullError, Error, raise_for_batch
from ._messages import (
    Message,
    SendReceipt,
    TransactionResolution,
    decode_receipt,
    decode_send_results,
    encode_message,
)
from ._native import Function, lib, text, unchecked
from ._queue import Event
from ._scheduler import Signal, perform
from ._session import Client, CredentialProvider, TransactionChecker

_send_async = unchecked("rmq_client_send_async")
_send_many_async = unchecked("rmq_client_send_many_async")

T = TypeVar("T")
Report = Callable[[object], None]
"""Tells the hooks how a send ended."""
Begin = Callable[[Function, tuple[object, ...]], T]


class Sender(Client):
    _client_type = ClientType.PRODUCER

    def __init__(
        self,
        config: Config | None = None,
        *,
        checker: TransactionChecker | None = None,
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
        self._callers_in_line: set[object] = set()
        if checker:
            self.set_transaction_checker(checker)

    @contextlib.asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """A fair lock. Each step is atomic, and whoever leaves wakes whoever is then first."""
        self._host.check_process()
        turn, caller = Signal(), self._scheduler.caller()
        if caller in self._callers_in_line:
            # A signal handler, which would wait for ever behind the call that it interrupted.
            yield
            return
        try:
            self._callers_in_line.add(caller)
            self._line.append(turn)
            if self._line[0] is not turn:
                await self._scheduler.wait(turn)
            yield
        finally:
            self._line.remove(turn)
            with contextlib.suppress(IndexError):
                self._line[0].set()
            self._callers_in_line.remove(caller)

    async def _let_the_line_pass(self) -> None:
        if self._line:
            async with self._turn():
                pass

    def _admit_at_once(self, begin: Begin[T], message: Message) -> T | None:
        """The usual way into the core's buffer: no hooks, and room. Otherwise None."""
        if self._hooks or self._line:
            return None
        borrowed: list[bytes] = []
        try:
            return begin(_send_async, (self._host.parameter, encode_message(message, 0, borrowed)))
        except BufferFullError:
            return None

    async def _admit(
        self, begin: Begin[T], message: Message, flags: int = 0
    ) -> tuple[T, Report | None]:
        """Gets a message into the core's buffer, behind those that already wait for room."""
        message, report = self._enter_hooks(message)
        try:
            borrowed: list[bytes] = []
            arguments = self._host.parameter, encode_message(message, flags, borrowed)
            if not self._line:
                try:
                    return begin(_send_async, arguments), report
                except BufferFullError:
                    pass
            async with self._turn():
                while True:
                    with contextlib.suppress(BufferFullError):
                        return begin(_send_async, arguments), report
                    await self._perform(lib.rmq_client_wait_for_room_async)
        except BaseException as cause:
            if report:
                report(cause)
            raise

    def _enter_hooks(self, message: Message) -> tuple[Message, Report | None]:
        if not self._hooks:
            return message, None
        copy = dataclasses.replace(message, properties=dict(message.properties))
        if isinstance(copy.keys, list):
            copy.keys = list(copy.keys)
        # Sends overlap and may end on another thread, so each has a context of its own.
        host, context = self._host, contextvars.copy_context()
        entered = context.run(_hooks.enter, host, self._hooks, copy)
        return copy, lambda outcome: context.run(_hooks.leave, host, entered, outcome)

    async def _send(self, message: Message, flags: int) -> tuple[SendReceipt, Event]:
        port, report = self._scheduler.port(), None
        try:
            _, report = await self._admit(port.begin, message, flags)
            event = (await port.completion()).succeeded()
            receipt = decode_receipt(event)
        except BaseException as cause:
            if report:
                report(cause)
            raise
        finally:
            port.leave()
        if report:
            report(receipt)
        return receipt, event

    async def _submit(self, begin: Begin[T], message: Message) -> T:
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
    """Sends messages, many at a time. If any fails, a `BatchError` has the result of each.

    After one has failed, the rest of its FIFO group are not sent.
    """
    reports: list[Report | None] = []
    try:
        borrowed: list[bytes] = []
        encoded = []
        for given in messages:
            message, report = self._enter_hooks(given)
            reports.append(report)
            encoded.append(encode_message(message, 0, borrowed))
        await self._let_the_line_pass()
        arguments = self._host.parameter, b"".join(encoded), c_size_t(len(encoded))
        results: list[Any] = decode_send_results(
            await perform(self._scheduler, _send_many_async, arguments)
        )
    except BaseException as cause:
        for report in filter(None, reports):
            report(cause)
        raise
    for report, result in zip(reports, results, strict=True):
        if report:
            report(result)
    raise_for_batch(results)
    return results


async def flush(self: Sender) -> None:
    """Waits until every message submitted so far has its result, and its callbacks have run."""
    await self._let_the_line_pass()
    await self._perform(lib.rmq_client_flush_async)
    await self._settle()


async def recall(self: Sender, topic: str, recall_handle: str) -> None:
    """Takes back a delayed message before it is due, by the values in its `SendReceipt`."""
    await self._perform(lib.rmq_client_recall_async, text(topic), text(recall_handle))


class OpenTransaction:
    receipt: SendReceipt
    """That of the hidden message."""

    def __init__(self, _sender: Sender, _sent: tuple[SendReceipt, Event], /) -> None:
        """Use `Producer.send_in_transaction`."""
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
