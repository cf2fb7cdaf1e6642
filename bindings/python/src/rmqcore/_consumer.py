"""Receiving."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from ctypes import c_size_t
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _abi as abi
from ._config import ClientType, Config, milliseconds, positive_milliseconds
from ._errors import InvalidArgumentError, raise_for_batch
from ._hooks import ConsumeHook, enter_apart
from ._messages import (
    ListenerResult,
    Position,
    ReceivedMessage,
    decode_ack_results,
    decode_messages,
)
from ._native import lib, pack_texts, read, text, uint32, unchecked
from ._options import ConsumerOptions
from ._queue import Event
from ._runtime import ClientRuntime
from ._scheduler import Responder, perform
from ._session import (
    Client,
    CredentialProvider,
    MessageListener,
    answer_results,
    listener_responder,
    listener_result,
    update,
)
from ._values import Filter, Path, Unpack

_ack_async = unchecked("rmq_client_ack_async")


async def subscribe(self: Client, topic: str, filter: Filter | str = "*") -> None:
    """Subscribes a consumer to a topic, or changes its filter."""
    await update(self, subscribe={topic: filter})


async def unsubscribe(self: Client, topic: str) -> None:
    """Ends the subscription to a topic."""
    await update(self, unsubscribe=[topic])


class BaseConsumer(Client):
    """Only narrows the type of the keywords."""

    if TYPE_CHECKING:

        def __init__(
            self,
            config: Config | None = None,
            *,
            config_dir: Path | None = None,
            load_external: bool = False,
            credential_provider: CredentialProvider | None = None,
            **options: Unpack[ConsumerOptions],
        ) -> None: ...


class BaseLiteConsumer(BaseConsumer):
    """What simple and push consumers share when `lite` is on."""

    def lite_topics(self) -> list[str]:
        """The lite topics that the consumer is subscribed to now."""
        return read(lib.rmq_client_get_lite_topics, self._runtime.handle).decode().splitlines()


async def subscribe_lite(
    self: BaseLiteConsumer, lite_topic: str, start: Position | None = None
) -> None:
    """Subscribes to a lite topic of the consumer's `topic`. A `start` moves the whole group."""
    at = start or Position.COMMITTED
    await self._perform(lib.rmq_client_subscribe_lite_async, text(lite_topic), at._kind, at._value)


async def unsubscribe_lite(self: BaseLiteConsumer, lite_topic: str) -> None:
    """Ends the subscription to a lite topic."""
    await self._perform(lib.rmq_client_unsubscribe_lite_async, text(lite_topic))


class BaseSimpleConsumer(BaseLiteConsumer):
    _client_type = ClientType.SIMPLE_CONSUMER

    async def _ack(self, messages: Iterable[ReceivedMessage]) -> Event:
        receipts = [message._receipt for message in messages]
        array, count = pack_texts(receipts), c_size_t(len(receipts))
        return await perform(self._scheduler, _ack_async, (self._runtime.parameter, array, count))


async def receive(
    self: BaseSimpleConsumer, max_messages: int, *, invisible_duration: timedelta | None = None
) -> list[ReceivedMessage]:
    """Waits up to `await-duration` for messages, and returns none if none come.

    It may return fewer than exist. Other consumers do not get them for `invisible_duration`, by
    default the option of that name.
    """
    count, invisible_ms = uint32("max_messages", max_messages), 0
    if invisible_duration is not None:
        invisible_ms = positive_milliseconds("invisible_duration", invisible_duration)
    return decode_messages(await self._perform(lib.rmq_client_receive_async, count, invisible_ms))


async def ack(self: BaseSimpleConsumer, message: ReceivedMessage) -> None:
    """Tells the server that a message has been consumed."""
    event = await self._ack([message])
    if event.code and (failure := decode_ack_results(event, 1)[0]):
        raise failure


async def ack_many(self: BaseSimpleConsumer, messages: Iterable[ReceivedMessage]) -> None:
    """`ack` in as few RPCs as possible. If any fails, a `BatchError` has the result of each."""
    given = list(messages)
    event = await self._ack(given)
    if event.code:
        raise_for_batch(decode_ack_results(event, len(given)))


async def change_invisible_duration(
    self: BaseSimpleConsumer, message: ReceivedMessage, duration: timedelta
) -> None:
    """Makes a message invisible for `duration` from now. The same object can then be acked.

    Zero nacks it: it is redelivered at once.
    """
    if duration < timedelta(0):
        raise InvalidArgumentError("`duration` must not be negative")
    arguments = text(message._receipt), milliseconds(duration)
    event = await self._perform(lib.rmq_client_change_invisible_async, *arguments)
    message._receipt = event.data()


async def dead_letter(self: BaseSimpleConsumer, message: ReceivedMessage) -> None:
    """Moves a message to the group's dead-letter queue, in place of an ack."""
    await self._perform(lib.rmq_client_dead_letter_async, text(message._receipt))


_BatchResults: TypeAlias = Sequence[ListenerResult | None] | None


@dataclass(frozen=True, slots=True)
class BatchListener:
    """A push consumer's `listener` that takes a list of messages.

    `function` returns a result for each message, in order, or None if all succeeded.
    """

    function: Callable[[list[ReceivedMessage]], _BatchResults | Awaitable[_BatchResults]]
    _: KW_ONLY
    size: int | None = None
    """Sets the option `listener.batch-size`."""
    wait: timedelta | None = None
    """Sets the option `listener.batch-wait`."""


def _batch_results(returned: object, count: int) -> list[object]:
    if returned is None:
        returned = [None] * count
    if not isinstance(returned, Sequence) or len(returned) != count:
        raise TypeError(f"it must return None, or a list of {count}: one result for each message")
    return [listener_result(each) for each in returned]


def _batch_responder(
    runtime: ClientRuntime, listener: BatchListener, hooks: Sequence[ConsumeHook], held: object
) -> Responder:
    """As `listener_responder`. The hooks run once for each message, all around the one call."""

    async def consume(event: Event, _held: object = held) -> None:
        messages = decode_messages(event)
        # Apart, or each message's span would become the parent of the next one's.
        reports = [enter_apart(runtime, hooks, message) for message in messages] if hooks else []
        count = len(messages)
        try:
            returned = await runtime.scheduler.outcome(listener.function(messages))
            results = _batch_results(returned, count)
        except BaseException as cause:
            results = [report(cause) for report in reports]
            if not reports or not isinstance(cause, Exception):
                raise
            answer_results(event, results)
            if cause in results:
                # For the log. The core ignores the second answer.
                raise
        else:
            if reports:
                results = [report(each) for report, each in zip(reports, results, strict=True)]
            answer_results(event, results)

    return consume


class BasePushConsumer(BaseLiteConsumer):
    _client_type = ClientType.PUSH_CONSUMER

    def __init__(
        self,
        config: Config | None = None,
        *,
        listener: MessageListener | BatchListener,
        hooks: Iterable[ConsumeHook] = (),
        config_dir: Path | None = None,
        load_external: bool = False,
        credential_provider: CredentialProvider | None = None,
        **options: Unpack[ConsumerOptions],
    ) -> None:
        """As for `Session`. `listener` consumes each message; `hooks` wrap each such call."""
        given: dict[str, Any] = dict(options)
        if isinstance(listener, BatchListener):
            self._scheduler.check_callback(listener.function)
            # The keyword `listener` is taken, so these cannot be given as other options are.
            limits = {"listener.batch-size": listener.size, "listener.batch-wait": listener.wait}
            given |= {key: value for key, value in limits.items() if value is not None}
        else:
            self._scheduler.check_callback(listener)
        super().__init__(
            config,
            config_dir=config_dir,
            load_external=load_external,
            credential_provider=credential_provider,
            **given,
        )
        self._hooks = list(hooks)
        # The responder holds the consumer, so it keeps running when nothing else refers to it.
        if isinstance(listener, BatchListener):
            consume = _batch_responder(self._runtime, listener, self._hooks, self)
            self._serve(abi.RMQ_EVENT_CONSUME_BATCH, "batch listener", consume)
        else:
            consume = listener_responder(self._runtime, listener, self._hooks, self)
            self._serve(abi.RMQ_EVENT_CONSUME, "message listener", consume)

    def add_hook(self, hook: ConsumeHook) -> None:
        """Wraps each later call of the listener in `hook`, inside the hooks that are there."""
        self._hooks.append(hook)


async def wait_closed(self: Client) -> None:
    """Waits until something else closes the consumer, and raises that close's error."""
    if failure := await self._runtime.wait_closed():
        raise failure
