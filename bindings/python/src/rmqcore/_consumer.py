"""Receiving."""

from collections.abc import Iterable
from datetime import timedelta

from . import _abi as abi
from ._config import ClientType, Config, Option, Path, positive_milliseconds
from ._errors import Error, raise_for_batch
from ._hooks import ConsumeHook
from ._messages import ReceivedMessage, decode_ack_results, decode_messages
from ._native import lib, text, texts, uint32
from ._queue import Event
from ._session import Client, CredentialProvider, Listener, consumer_of


class Receiver(Client):
    _client_type = ClientType.SIMPLE_CONSUMER

    async def _ack(self, messages: Iterable[ReceivedMessage]) -> list[Error | None]:
        receipts, count = texts(message._receipt for message in messages)
        event = await self._perform(lib.rmq_client_ack_async, receipts, count)
        return decode_ack_results(event, count)


async def receive(
    self: Receiver, max_messages: int, *, invisible_duration: timedelta | None = None
) -> list[ReceivedMessage]:
    """Waits up to `await-duration` for messages, and returns none if none come.

    Other consumers do not get them for `invisible_duration`, by default the option of that name.
    """
    count, hidden_ms = uint32("max_messages", max_messages), 0
    if invisible_duration is not None:
        hidden_ms = positive_milliseconds("invisible_duration", invisible_duration)
    return decode_messages(await self._perform(lib.rmq_client_receive_async, count, hidden_ms))


async def ack(self: Receiver, message: ReceivedMessage) -> None:
    """Tells the server that a message has been consumed."""
    if failure := (await self._ack([message]))[0]:
        raise failure


async def ack_many(self: Receiver, messages: Iterable[ReceivedMessage]) -> None:
    """`ack` in as few calls as possible. If any fails, a `BatchError` has the result of each."""
    raise_for_batch(await self._ack(messages))


async def change_invisible_duration(
    self: Receiver, message: ReceivedMessage, duration: timedelta
) -> None:
    """Hides a message for `duration` from now. The same object can then be acknowledged."""
    arguments = text(message._receipt), positive_milliseconds("duration", duration)
    event = await self._perform(lib.rmq_client_change_invisible_async, *arguments)
    message._receipt = event.data()


class Pusher(Client):
    _client_type = ClientType.PUSH_CONSUMER

    def __init__(
        self,
        config: Config | None = None,
        *,
        listener: Listener,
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
        consume = consumer_of(self._host, listener, tuple(hooks))

        # Holds the consumer, which like a thread runs on when nothing else refers to it.
        async def respond(event: Event, _consumer: Pusher = self) -> None:
            await consume(event)

        self._serve(abi.RMQ_EVENT_CONSUME, "message listener", respond)


async def wait_closed(self: Pusher) -> None:
    """Waits until something else closes the consumer: a listener, a signal handler, a thread."""
    self._host.check_process()
    if failure := await self._host.wait_closed():
        raise failure
