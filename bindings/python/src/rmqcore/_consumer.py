"""Receiving."""

from collections.abc import Iterable
from ctypes import c_size_t
from datetime import timedelta

from . import _abi as abi
from ._config import ClientType, Config, Filter, Option, Path, milliseconds, positive_milliseconds
from ._errors import InvalidArgumentError, raise_for_batch
from ._hooks import ConsumeHook
from ._messages import ReceivedMessage, decode_ack_results, decode_messages
from ._native import lib, pack_texts, text, uint32, unchecked
from ._queue import Event
from ._scheduler import perform
from ._session import Client, CredentialProvider, MessageListener, listener_responder, update

_ack_async = unchecked("rmq_client_ack_async")


async def subscribe(self: Client, topic: str, filter: Filter | str = "*") -> None:
    """Subscribes a consumer to a topic, or changes its filter."""
    await update(self, subscribe={topic: filter})


async def unsubscribe(self: Client, topic: str) -> None:
    """Ends the subscription to a topic."""
    await update(self, unsubscribe=[topic])


class BaseSimpleConsumer(Client):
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


class BasePushConsumer(Client):
    _client_type = ClientType.PUSH_CONSUMER

    def __init__(
        self,
        config: Config | None = None,
        *,
        listener: MessageListener,
        hooks: Iterable[ConsumeHook] = (),
        config_dir: Path | None = None,
        load_external: bool = False,
        credential_provider: CredentialProvider | None = None,
        **options: Option,
    ) -> None:
        """As for `Session`. `listener` consumes each message; `hooks` wrap each such call."""
        self._scheduler.check_callback(listener)
        super().__init__(
            config,
            config_dir=config_dir,
            load_external=load_external,
            credential_provider=credential_provider,
            **options,
        )
        # The responder holds the consumer, so it keeps running when nothing else refers to it.
        consume = listener_responder(self._runtime, listener, tuple(hooks), self)
        self._serve(abi.RMQ_EVENT_CONSUME, "message listener", consume)


async def wait_closed(self: Client) -> None:
    """Waits until something else closes the consumer, and raises that close's error."""
    if failure := await self._runtime.wait_closed():
        raise failure
