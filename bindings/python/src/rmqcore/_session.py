"""What every client offers. The coroutines become the methods of both kinds of client."""

import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import ClassVar, TypeAlias, TypeVar

from . import _abi as abi
from . import _hooks
from ._config import (
    ClientType,
    Config,
    ConfigBuilder,
    Filter,
    FilterType,
    Option,
    Path,
    Value,
    as_filter,
    flatten,
    spell,
)
from ._errors import InvalidArgumentError
from ._host import Host, Watch
from ._messages import ConsumeResult, ReceivedMessage, TransactionResolution, decode_messages
from ._native import Function, Handle, call, lib, pairs, read, text
from ._queue import Event, answer
from ._records import (
    Change,
    Credentials,
    DynamicKey,
    ReloadResult,
    Route,
    SessionEvent,
    Statistics,
    decode_change,
    decode_session_event,
    encode_credentials,
)
from ._scheduler import Responder, Scheduler, perform

T = TypeVar("T")
_SUCCESS = ConsumeResult.SUCCESS
_SUBSCRIBE = {
    FilterType.TAG: abi.RMQ_UPDATE_SUBSCRIBE_TAG,
    FilterType.SQL92: abi.RMQ_UPDATE_SUBSCRIBE_SQL92,
}
# Only the clients of `rmqcore.aio` take callbacks that return an awaitable.
CredentialProvider: TypeAlias = Callable[[], Credentials | Awaitable[Credentials]]
Validator: TypeAlias = Callable[[str], bool | Awaitable[bool]]
TransactionChecker: TypeAlias = Callable[
    [ReceivedMessage], TransactionResolution | Awaitable[TransactionResolution]
]
MessageListener: TypeAlias = Callable[
    [ReceivedMessage], ConsumeResult | Awaitable[ConsumeResult | None] | None
]


def _expect(kind: type[T], result: object) -> T:
    if not isinstance(result, kind):
        raise TypeError(f"it must return a {kind.__name__}, not {type(result).__name__}")
    return result


def consumer_of(
    host: Host, listener: MessageListener, hooks: Sequence[_hooks.ConsumeHook], held: object = None
) -> Responder:
    async def consume(event: Event, _held: object = held) -> None:
        message = decode_messages(event)[0]
        entered = _hooks.enter(host, hooks, message) if hooks else []
        try:
            returned: object = listener(message)
            if returned is not None:
                returned = await host.scheduler.outcome(returned)
            result = _SUCCESS if returned is None else _expect(ConsumeResult, returned)
        except BaseException as cause:
            _hooks.leave(host, entered, cause)
            raise
        if entered:
            _hooks.leave(host, entered, result)
        answer(event, abi.RMQ_ANSWER_OK if result is _SUCCESS else abi.RMQ_ANSWER_FAILED)

    return consume


class Client:
    """The methods that never wait."""

    _scheduler: ClassVar[Scheduler]
    _client_type: ClassVar[ClientType | None] = None

    def __init__(
        self,
        config: Config | None = None,
        *,
        config_dir: Path | None = None,
        load_external: bool = False,
        credential_provider: CredentialProvider | None = None,
        **options: Option,
    ) -> None:
        """Makes a client from a `Config` or from keywords. Nothing connects until it is started.

        `config_dir` loads a directory, and `load_external` the ROCKETMQ_* variables and the
        directory that they name. Other keywords go to `ConfigBuilder.options`.
        """
        name, wanted = type(self).__name__, self._client_type
        if config is None:
            if wanted is None:
                raise TypeError(f"a {name} needs a Config, which says what type of client it is")
            builder = ConfigBuilder(wanted).options(**options)
            if config_dir is not None:
                builder.load_dir(config_dir)
            config = (builder.load_external() if load_external else builder).build()
        elif not isinstance(config, Config):
            raise TypeError(f"`config` must be a Config, not {type(config).__name__}")
        elif options or load_external or config_dir is not None:
            raise TypeError(f"give a {name} either a Config or options, not both")
        elif wanted not in (None, config.client_type):
            raise InvalidArgumentError(f"a {name} cannot use a Config for {config.client_type}")
        self._host = Host(config, self._scheduler)
        self._served_tags: dict[int, int] = {}
        # An asyncio client may be made before its loop runs, so callbacks wait for `start`.
        self._before_start: list[Callable[[], None]] | None = []
        if credential_provider:
            self.set_credential_provider(credential_provider)

    def __del__(self) -> None:
        if hasattr(self, "_host"):
            self._host.abandon()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.client_id}>"

    @property
    def client_id(self) -> str:
        """The id that the server knows the client by."""
        return self._host.client_id

    @property
    def config(self) -> Config:
        """A snapshot of the values in force, the server's `server.*` included."""
        return Config(Handle(lib.rmq_config_release, lib.rmq_client_get_config, self._host.handle))

    def settings(self) -> bytes:
        """The protobuf `Settings` that the client sends now."""
        return read(lib.rmq_client_get_settings, self._host.handle)

    def signed_headers(self) -> dict[str, str]:
        """The gRPC metadata for one call under this client's id. Treat it as a secret."""
        lines = read(lib.rmq_client_get_headers, self._host.handle).decode().splitlines()
        return dict(line.split(": ", 1) for line in lines)

    def statistics(self) -> Statistics:
        """Totals and current levels. They can still be read after `close`."""
        return Statistics(**json.loads(read(lib.rmq_client_get_statistics, self._host.handle)))

    def dynamic_keys(self) -> list[DynamicKey]:
        """The keys that can change while the client runs."""
        return list(json.loads(read(lib.rmq_client_get_dynamic_keys, self._host.handle)))

    def overrides(self) -> dict[str, str]:
        """The values set at run time and not deleted since. Secrets are masked."""
        return dict(json.loads(read(lib.rmq_client_get_overrides, self._host.handle)))

    def on_change(self, key: str, listener: Callable[[Change], object]) -> Watch:
        """Calls `listener` after each change of a dynamic, registered or `server.*` key."""
        self._scheduler.check_callback(listener)
        return self._host.subscribe(lib.rmq_client_listen, text(key), decode_change, listener)

    def on_event(self, listener: Callable[[SessionEvent], object]) -> Watch:
        """Calls `listener` with what happens to the session, in order."""
        self._scheduler.check_callback(listener)
        kind = abi.RMQ_EVENT_SESSION
        return self._host.subscribe(lib.rmq_client_watch, kind, decode_session_event, listener)

    def set_credential_provider(self, provider: CredentialProvider) -> None:
        """Asks `provider` at the start, before its keys expire, and when they are refused."""
        outcome = self._scheduler.outcome

        async def provide(event: Event) -> None:
            keys = encode_credentials(_expect(Credentials, await outcome(provider())))
            expired = abi.RMQ_ERR_INVALID_HANDLE
            call(lib.rmq_request_answer_credentials, event.request, keys, allow=expired)

        self._serve(abi.RMQ_EVENT_CREDENTIALS, "credential provider", provide)

    def set_transaction_checker(self, checker: TransactionChecker) -> None:
        """Asks `checker` about each transaction that was neither committed nor rolled back."""
        outcome = self._scheduler.outcome

        async def check(event: Event) -> None:
            returned = await outcome(checker(decode_messages(event)[0]))
            answer(event, _expect(TransactionResolution, returned).value)

        self._serve(abi.RMQ_EVENT_CHECK_TRANSACTION, "transaction checker", check)

    def set_message_verifier(self, verifier: MessageListener) -> None:
        """Has `verifier` consume the messages that an operator sends as a test."""
        respond = consumer_of(self._host, verifier, ())
        self._serve(abi.RMQ_EVENT_VERIFY_MESSAGE, "message verifier", respond)

    def abort(self) -> None:
        """Ends the client at once: the server is not told, and unsent messages are lost."""
        self._host.abort()

    def _serve(self, kind: int, role: str, respond: Responder) -> None:
        host, tags = self._host, self._served_tags

        def serve() -> None:
            queue, tag = host.serve(kind, role, respond)
            call(lib.rmq_client_serve, host.handle, kind, queue, tag)
            host.stop_serving(tags.get(kind, 0))
            tags[kind] = tag

        if self._before_start is None:
            serve()
        else:
            self._before_start.append(serve)

    async def _perform(self, function: Function, *arguments: object) -> Event:
        return await perform(self._scheduler, function, (self._host.handle, *arguments))

    async def _settle(self) -> None:
        """Waits for the callbacks of the sends that have completed."""


async def start(self: Client) -> None:
    """Connects and fetches the routes, within `startup-timeout`. A failed start may be retried."""
    waiting, self._before_start = self._before_start, None
    for serve in waiting or ():
        serve()
    await self._perform(lib.rmq_client_start_async)


async def enter(self: Client) -> None:
    try:
        await start(self)
    except BaseException:
        # No `with` block follows that would close it.
        self.abort()
        raise


async def close(self: Client) -> None:
    """Flushes or drains, tells the server and disconnects, within `close-timeout`.

    It is legal in any state. An error reports unfinished work, and every later close raises it
    again; the client is closed all the same. If the wait is interrupted, the close goes on. In a
    callback that the client is waiting for, such as a push listener, it begins the close and
    returns.
    """
    self._host.begin_close()
    if not self._host.holds_up_close():
        failure = await self._host.wait_closed()
        await self._settle()
        if failure:
            raise failure


async def route(self: Client, topic: str) -> Route:
    """A topic's queues, fetched if they are not known yet."""
    event = await self._perform(lib.rmq_client_get_route_async, text(topic))
    found: Route = json.loads(event.data())
    return found


async def register(self: Client, key: str, validator: Validator | None = None) -> None:
    """Makes `custom.<name>` dynamic.

    `validator` sees each value, the one already loaded too. It accepts by returning True, and
    refuses by returning False or by raising the reason. Any other result refuses too.
    """
    outcome, queue, tag = self._scheduler.outcome, 0, 0
    if validator:

        async def validate(event: Event) -> None:
            verdict = await outcome(validator(decode_change(event).new or ""))
            if not isinstance(verdict, bool):
                raise TypeError(
                    f"a validator must return True or False, not {type(verdict).__name__}; "
                    "end it with `return True`, or return bool(...) of a match"
                )
            if verdict:
                answer(event, abi.RMQ_ANSWER_OK)
            else:
                answer(event, abi.RMQ_ANSWER_FAILED, "the validator returned False")

        queue, tag = self._host.serve(abi.RMQ_EVENT_VALIDATE, f"validator of {key}", validate)
    try:
        await self._perform(lib.rmq_client_register_async, text(key), queue, tag)
    except Exception:
        self._host.stop_serving(tag)
        raise


def _names(given: Iterable[str]) -> Iterable[str]:
    return [given] if isinstance(given, str) else given


async def update(
    self: Client,
    values: Mapping[str, Option] | None = None,
    *,
    delete: Iterable[str] = (),
    remove_properties: Iterable[str] = (),
    subscribe: Mapping[str, Filter | str] | None = None,
    unsubscribe: Iterable[str] = (),
) -> None:
    """Makes all of the changes or, if a rule, a validator or the server refuses one, none."""
    changes = [(abi.RMQ_UPDATE_DELETE, key, "") for key in _names(delete)]
    changes += [(abi.RMQ_UPDATE_REMOVE_PROPERTY, key, "") for key in _names(remove_properties)]
    changes += [(abi.RMQ_UPDATE_UNSUBSCRIBE, topic, "") for topic in _names(unsubscribe)]
    changes += [(abi.RMQ_UPDATE_SET, key, value) for key, value in flatten(values or {})]
    for topic, given in (subscribe or {}).items():
        chosen = as_filter(given)
        changes.append((_SUBSCRIBE[chosen.type], topic, chosen.expression))
    items = [abi.rmq_update_t(kind, 0, text(key), text(value)) for kind, key, value in changes]
    array = (abi.rmq_update_t * len(items))(*items)
    await self._perform(lib.rmq_client_update_async, array, len(items))


async def set(self: Client, key: str, value: Value) -> None:
    """Overrides a dynamic key."""
    await update(self, {key: spell(value)})


async def delete(self: Client, key: str) -> None:
    """Drops an override, so that the next layer's value is in force again."""
    await update(self, delete=[key])


async def replace_properties(self: Client, properties: Mapping[str, str]) -> None:
    """Makes the client properties exactly these, and tells the server."""
    await self._perform(lib.rmq_client_replace_properties_async, *pairs(properties))


async def set_credentials(self: Client, credentials: Credentials) -> None:
    """Swaps the keys together. If the server refuses them, the old ones stay."""
    await self._perform(lib.rmq_client_set_credentials_async, encode_credentials(credentials))


async def reload(self: Client) -> ReloadResult:
    """Reads the files again and applies what is dynamic, all or nothing."""
    report: ReloadResult = json.loads((await self._perform(lib.rmq_client_reload_async)).data())
    return report
