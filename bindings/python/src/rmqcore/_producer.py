"""Sending."""

import dataclasses
from collections.abc import Callable, Iterable
from ctypes import Array, c_size_t, c_uint64
from typing import Any, TypeVar

from . import _abi as abi
from . import _hooks
from ._config import ClientType, Config
from ._errors import Error, raise_for_batch
from ._hooks import Report
from ._messages import Message, SendReceipt, decode_receipt, decode_send_results, encode_message
from ._native import Function, lib, text, unchecked
from ._options import ProducerOptions
from ._queue import Event
from ._scheduler import perform
from ._session import Client, CredentialProvider, TransactionChecker
from ._values import Path, Unpack

_enqueue_async = unchecked("rmq_client_enqueue_async")
_send_many_async = unchecked("rmq_client_send_many_async")

T = TypeVar("T")
Begin = Callable[[Function, tuple[object, ...]], T]
Place = c_uint64 * 1
"""Gets the place of a message that waits for room, or 0. An array is cheaper than `byref`."""


class BaseProducer(Client):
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
        **options: Unpack[ProducerOptions],
    ) -> None:
        """As for `Session`. `checker` resolves abandoned transactions; `hooks` wrap each send."""
        super().__init__(
            config,
            config_dir=config_dir,
            load_external=load_external,
            credential_provider=credential_provider,
            **options,
        )
        self._hooks = tuple(hooks)
        if checker:
            self.set_transaction_checker(checker)

    def add_hook(self, hook: _hooks.SendHook) -> None:
        """Wraps each later send in `hook`, inside the hooks that are there."""
        self._hooks += (hook,)

    def _enqueue(
        self, begin: Begin[T], message: Message, place: "Array[c_uint64] | None", flags: int = 0
    ) -> T:
        borrowed: list[bytes] = []
        encoded = encode_message(message, flags, borrowed)
        return begin(_enqueue_async, (self._runtime.parameter, encoded, place))

    async def _wait_admitted(self, future: Any, place: int) -> None:
        try:
            await self._perform(lib.rmq_client_wait_admitted_async, place)
        except BaseException:
            # The caller never gets the future, so its message must not be sent.
            future.cancel()
            raise

    def _enter_hooks(self, message: Message) -> tuple[Message, Report]:
        copy = dataclasses.replace(message, properties=dict(message.properties))
        if isinstance(copy.keys, list):
            copy.keys = list(copy.keys)
        return copy, _hooks.enter_apart(self._runtime, self._hooks, copy)

    async def _send(self, message: Message, flags: int) -> tuple[SendReceipt, Event]:
        waiter, report = self._scheduler.waiter(), None
        try:
            if self._hooks:
                message, report = self._enter_hooks(message)
            self._enqueue(waiter.begin, message, None, flags)
            event = (await waiter.completion()).succeeded()
            receipt = decode_receipt(event)
        except BaseException as cause:
            if report:
                report(cause)
            raise
        finally:
            waiter.release()
        if report:
            report(receipt)
        return receipt, event

    async def _submit(self, begin: Begin[T], message: Message) -> T:
        """`submit` with hooks. `begin` returns a blocking or an asyncio future."""

        def tell_hooks(done: Any) -> None:
            try:
                outcome = done.result()
            except BaseException as cause:
                outcome = cause
            report(outcome)

        message, report = self._enter_hooks(message)
        try:
            place = Place()
            future: Any = self._enqueue(begin, message, place)
            if place[0]:
                await self._wait_admitted(future, place[0])
        except BaseException as cause:
            report(cause)
            raise
        future.add_done_callback(tell_hooks)
        return future  # type: ignore[no-any-return]


def resolve(future: Any, event: Event) -> None:
    """Gives the future of a submitted message, of either kind, its result."""
    if failure := event.failure():
        future.set_exception(failure)
    else:
        future.set_result(decode_receipt(event))


async def send(self: BaseProducer, message: Message) -> SendReceipt:
    """Sends a message and waits until the server has stored it."""
    return (await self._send(message, 0))[0]


async def send_many(self: BaseProducer, messages: Iterable[Message]) -> list[SendReceipt]:
    """Sends messages, many at a time. If any fails, a `BatchError` has the result of each.

    After one has failed, the rest of its FIFO group are not sent.
    """
    reports: list[Report] = []
    hooked = bool(self._hooks)
    try:
        borrowed: list[bytes] = []
        encoded = []
        for message in messages:
            if hooked:
                message, report = self._enter_hooks(message)
                reports.append(report)
            encoded.append(encode_message(message, 0, borrowed))
        arguments = self._runtime.parameter, b"".join(encoded), c_size_t(len(encoded))
        results: list[Any] = decode_send_results(
            await perform(self._scheduler, _send_many_async, arguments)
        )
    except BaseException as cause:
        for report in reports:
            report(cause)
        raise
    for report, result in zip(reports, results, strict=bool(reports)):
        report(result)
    raise_for_batch(results)
    return results


async def flush(self: BaseProducer) -> None:
    """Waits until every earlier send has its result, and its callbacks have run."""
    await self._perform(lib.rmq_client_flush_async)
    await self._settle()


async def recall(self: BaseProducer, topic: str, recall_handle: str) -> None:
    """Cancels a delayed message before it is due, by the values in its `SendReceipt`."""
    await self._perform(lib.rmq_client_recall_async, text(topic), text(recall_handle))


class BaseTransaction:
    receipt: SendReceipt
    """The receipt of the half message."""

    def __init__(self, _producer: BaseProducer, _sent: tuple[SendReceipt, Event], /) -> None:
        """Use `Producer.send_in_transaction`."""
        self._producer, (self.receipt, event) = _producer, _sent
        self._handle = event.span(event.view(abi.rmq_sent_event_t).transaction)
        self._ended = False

    async def _end(self, resolution: int) -> None:
        # Also if this fails: the block's end must not reverse what the server may have received.
        self._ended = True
        end = lib.rmq_client_end_transaction_async
        await self._producer._perform(end, text(self._handle), resolution)


async def commit(self: BaseTransaction) -> None:
    """Has the message delivered."""
    await self._end(abi.RMQ_ANSWER_COMMIT)


async def rollback(self: BaseTransaction) -> None:
    """Has the message discarded."""
    await self._end(abi.RMQ_ANSWER_ROLLBACK)


async def leave_transaction(self: BaseTransaction, kind: object, *exception: object) -> None:
    if self._ended:
        return
    if kind is None:
        await commit(self)
        return
    try:
        await rollback(self)
    except Error as cause:
        # The block's own exception is the one that its caller expects.
        self._producer._runtime.warn("a rollback failed, and is left to the checker", cause)
