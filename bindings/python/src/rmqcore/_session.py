"""What every client offers. The coroutines become the methods of both kinds of client."""

import ctypes
import enum
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from types import SimpleNamespace
from typing import Any, ClassVar, TypeAlias, TypedDict, TypeVar

from . import _abi as abi
from . import _config, _hooks
from ._config import ClientType, Config, ConfigBuilder
from ._errors import AbortedError, InvalidArgumentError
from ._messages import (
    ConsumeResult,
    ListenerResult,
    ReceivedMessage,
    TransactionResolution,
    decode_messages,
    encode_result,
)
from ._native import Function, Handle, call, lib, pairs, read, text
from ._queue import EXPIRED, Event, answer
from ._runtime import ClientRuntime, Watch
from ._scheduler import Responder, Scheduler, perform
from ._values import Filter, FilterType, Option, Path, Value, as_filter

T = TypeVar("T")
_SUCCESS = ConsumeResult.SUCCESS
_SUBSCRIBE = {
    FilterType.TAG: abi.RMQ_UPDATE_SUBSCRIBE_TAG,
    FilterType.SQL92: abi.RMQ_UPDATE_SUBSCRIBE_SQL92,
}


@dataclass(frozen=True, slots=True)
class Credentials:
    """The keys that sign RPCs. The secrets are left out of its `repr`."""

    access_key: str
    secret_key: str = field(repr=False)
    security_token: str | None = field(default=None, repr=False)
    _: KW_ONLY
    lifetime: timedelta | None = None
    """From a provider, how long they hold; it is asked again before that."""


def encode_credentials(given: Credentials) -> abi.rmq_credentials_t:
    lifetime = given.lifetime
    return abi.rmq_credentials_t(
        size=ctypes.sizeof(abi.rmq_credentials_t),
        access_key=text(given.access_key),
        secret_key=text(given.secret_key),
        security_token=text(given.security_token or ""),
        lifetime_ms=0 if lifetime is None else _config.positive_milliseconds("lifetime", lifetime),
    )


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    """The value in force of a key has changed. None means no value."""

    key: str
    old: str | None
    new: str | None
    source: str | None


def decode_change(event: Event) -> Change:
    change = event.view(abi.rmq_key_event_t)
    old, new, source = map(event.optional_text, (change.old_value, change.new_value, change.source))
    return Change(key=event.span(change.key).decode(), old=old, new=new, source=source)


class SessionEventDetails(TypedDict, total=False):
    """The fields of a `SessionEvent`. Its `kind` decides which are present."""

    client_id: str
    address: str
    reason: str
    values: dict[str, str]
    topic: str
    lite_topic: str
    command: str
    changed: list[str]
    needs_restart: list[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionEvent:
    """Something that happened to a session, such as `ready`, `disconnected` or `closed`."""

    kind: str
    details: SessionEventDetails


def decode_session_event(event: Event) -> SessionEvent:
    details = json.loads(event.data())
    return SessionEvent(kind=details.pop("event"), details=details)


class Statistics(SimpleNamespace):
    """A client's totals and current levels. `vars` gives them as a dict."""

    connections: int
    disconnects: int
    sent: int
    send_failures: int
    send_retries: int
    send_calls: int
    buffered_messages: int
    buffered_bytes: int
    waiting_messages: int
    received: int
    corrupt: int
    acked: int
    consumed: int
    consume_failures: int
    dead_lettered: int
    cached_messages: int
    cached_bytes: int


class HealthStatus(enum.Enum):
    """Whether a client can do its work now."""

    HEALTHY = abi.RMQ_HEALTH_HEALTHY
    """It is connected, and nothing has failed lately."""
    DEGRADED = abi.RMQ_HEALTH_DEGRADED
    """It reaches only some proxies, or a send, poll or pull has failed in the last ten seconds."""
    UNHEALTHY = abi.RMQ_HEALTH_UNHEALTHY
    """It has not started, is closing or closed, or reaches no proxy."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Health:
    """What `health` gives."""

    status: HealthStatus
    reason: str
    """Why, unless it is healthy."""


class MessageQueue(TypedDict):
    """One queue of a topic."""

    broker: str
    broker_id: int
    id: int
    readable: bool
    writable: bool
    endpoints: str
    message_types: list[str]


class Route(TypedDict):
    """Where a topic's queues are."""

    topic: str
    queues: list[MessageQueue]


class DynamicKey(TypedDict):
    """A key that can change while the client runs."""

    key: str
    custom: bool
    operator_settable: bool


class ReloadResult(TypedDict):
    """The keys that a reload found changed."""

    changed: list[str]
    needs_restart: list[str]


# Only the clients of `rmqcore.aio` take callbacks that return an awaitable.
CredentialProvider: TypeAlias = Callable[[], Credentials | Awaitable[Credentials]]
StackTraceProvider: TypeAlias = Callable[[], str | Awaitable[str]]
Validator: TypeAlias = Callable[[str], bool | Awaitable[bool]]
TransactionChecker: TypeAlias = Callable[
    [ReceivedMessage], TransactionResolution | Awaitable[TransactionResolution]
]
MessageListener: TypeAlias = Callable[
    [ReceivedMessage], ListenerResult | Awaitable[ListenerResult | None] | None
]


def _expect(kind: type[T], result: object) -> T:
    if not isinstance(result, kind):
        raise TypeError(f"it must return a {kind.__name__}, not {type(result).__name__}")
    return result


def listener_result(returned: object) -> ListenerResult:
    if returned is None or isinstance(returned, ListenerResult):
        return returned or _SUCCESS
    kinds = "None, a ConsumeResult, a RetryAfter or a Suspend"
    raise TypeError(f"a result must be {kinds}, not {type(returned).__name__}")


def answer_results(event: Event, outcomes: Sequence[object]) -> None:
    array = (abi.rmq_consume_result_t * len(outcomes))(*map(encode_result, outcomes))
    call(lib.rmq_request_answer_results, event.request, array, len(array), allow=EXPIRED)


def listener_responder(
    runtime: ClientRuntime,
    listener: MessageListener,
    hooks: Sequence[_hooks.ConsumeHook],
    held: object = None,
) -> Responder:
    """Answers each request with the listener's result. It keeps `held` alive."""

    async def consume(event: Event, _held: object = held) -> None:
        message = decode_messages(event)[0]
        entered = _hooks.enter(runtime, hooks, message) if hooks else []
        try:
            returned: object = listener(message)
            if returned is not None:
                returned = await runtime.scheduler.outcome(returned)
            result: object = _SUCCESS if returned is None else listener_result(returned)
        except BaseException as cause:
            result = _hooks.leave(runtime, entered, cause)
            # A hook may turn an exception into a result, but not a cancellation or an interrupt.
            if result is cause or not isinstance(cause, Exception):
                raise
        else:
            if entered:
                result = _hooks.leave(runtime, entered, result)
        if result is _SUCCESS:
            answer(event, abi.RMQ_ANSWER_OK)
        else:
            answer_results(event, [result])

    return consume


class Client:
    """The methods that never wait."""

    _client_type: ClassVar[ClientType | None] = None

    def __init__(
        self,
        config: Config | None = None,
        *,
        config_dir: Path | None = None,
        load_external: bool = False,
        credential_provider: CredentialProvider | None = None,
        **options: Any,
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
        self._runtime = ClientRuntime(config, self._scheduler)
        self._served_tags: dict[int, int] = {}
        # An asyncio client may be made before its loop runs, so callbacks wait for `start`.
        self._before_start: list[Callable[[], None]] | None = []
        if credential_provider:
            self.set_credential_provider(credential_provider)

    def __del__(self) -> None:
        if hasattr(self, "_runtime"):
            self._runtime.abandon()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.client_id}>"

    @property
    def _scheduler(self) -> Scheduler:
        raise NotImplementedError

    @property
    def client_id(self) -> str:
        """The id that the server knows the client by."""
        return self._runtime.client_id

    @property
    def config(self) -> Config:
        """A snapshot of the values in force, the server's `server.*` included."""
        client = self._runtime.handle
        return Config(Handle(lib.rmq_config_release, lib.rmq_client_get_config, client))

    @property
    def is_closing(self) -> bool:
        """Whether a close or an abort has begun. It stays true once the client is closed."""
        return self._runtime.closing.done

    def settings(self) -> bytes:
        """The protobuf `Settings` that the client sends now."""
        return read(lib.rmq_client_get_settings, self._runtime.handle)

    def signed_headers(self) -> dict[str, str]:
        """The gRPC metadata for one RPC under this client's id. Treat it as a secret."""
        lines = read(lib.rmq_client_get_headers, self._runtime.handle).decode().splitlines()
        return dict(line.split(": ", 1) for line in lines)

    def statistics(self) -> Statistics:
        """Totals and current levels. They can still be read after `close`."""
        return Statistics(**json.loads(read(lib.rmq_client_get_statistics, self._runtime.handle)))

    def health(self) -> Health:
        """Whether the client can do its work now. It makes no RPC, so a probe may call it often."""
        status = ctypes.c_uint32()
        try:
            reason = read(lib.rmq_client_get_health, self._runtime.handle, status).decode()
        except AbortedError:
            # An abort releases the handle, so the core cannot be asked.
            return Health(status=HealthStatus.UNHEALTHY, reason="the client was aborted")
        return Health(status=HealthStatus(status.value), reason=reason)

    def dynamic_keys(self) -> list[DynamicKey]:
        """The keys that can change while the client runs."""
        return list(json.loads(read(lib.rmq_client_get_dynamic_keys, self._runtime.handle)))

    def overrides(self) -> dict[str, str]:
        """The values set at run time and not deleted since. Secrets are masked."""
        return dict(json.loads(read(lib.rmq_client_get_overrides, self._runtime.handle)))

    def on_change(self, key: str, listener: Callable[[Change], object]) -> Watch:
        """Calls `listener` after each change of a dynamic, registered or `server.*` key."""
        return self._runtime.subscribe(lib.rmq_client_listen, text(key), decode_change, listener)

    def on_event(self, listener: Callable[[SessionEvent], object]) -> Watch:
        """Calls `listener` with what happens to the session, in order."""
        kind = abi.RMQ_EVENT_SESSION
        return self._runtime.subscribe(lib.rmq_client_watch, kind, decode_session_event, listener)

    def set_credential_provider(self, provider: CredentialProvider) -> None:
        """Asks `provider` at the start, before its keys expire, and when they are refused."""
        outcome = self._scheduler.outcome

        async def provide(event: Event) -> None:
            keys = encode_credentials(_expect(Credentials, await outcome(provider())))
            call(lib.rmq_request_answer_credentials, event.request, keys, allow=EXPIRED)

        self._serve(abi.RMQ_EVENT_CREDENTIALS, "credential provider", provide)

    def set_transaction_checker(self, checker: TransactionChecker) -> None:
        """Asks `checker` about each transaction that was neither committed nor rolled back."""
        outcome = self._scheduler.outcome

        async def check(event: Event) -> None:
            returned = await outcome(checker(decode_messages(event)[0]))
            answer(event, _expect(TransactionResolution, returned).value)

        self._serve(abi.RMQ_EVENT_CHECK_TRANSACTION, "transaction checker", check)

    def set_message_verifier(self, verifier: MessageListener) -> None:
        """Gives `verifier` the test messages that an operator sends."""
        respond = listener_responder(self._runtime, verifier, ())
        self._serve(abi.RMQ_EVENT_VERIFY_MESSAGE, "message verifier", respond)

    def set_stack_trace_provider(self, provider: StackTraceProvider) -> None:
        """Replaces the stacks of all threads and tasks that an operator gets by default."""
        outcome = self._scheduler.outcome

        async def provide(event: Event) -> None:
            answer(event, abi.RMQ_ANSWER_OK, _expect(str, await outcome(provider())))

        self._serve(abi.RMQ_EVENT_STACK_TRACE, "stack trace provider", provide)

    def abort(self) -> None:
        """Ends the client at once: the server is not told, and unsent messages are lost."""
        self._runtime.abort()

    def _serve(self, kind: int, role: str, respond: Responder) -> None:
        runtime, tags = self._runtime, self._served_tags

        def serve() -> None:
            queue, tag = runtime.serve(kind, role, respond)
            call(lib.rmq_client_serve, runtime.handle, kind, queue, tag)
            runtime.stop_serving(tags.get(kind, 0))
            tags[kind] = tag

        if self._before_start is None:
            serve()
        else:
            self._before_start.append(serve)

    async def _perform(self, function: Function, *arguments: object) -> Event:
        return await perform(self._scheduler, function, (self._runtime.handle, *arguments))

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
    self._runtime.begin_close()
    if not self._runtime.would_deadlock():
        failure = await self._runtime.wait_closed()
        await self._settle()
        if failure:
            raise failure


async def wait_closed(self: Client) -> None:
    """Waits until something else closes or aborts the client. It does not raise a close's error."""
    await self._runtime.wait_closed()


async def wait_closing(self: Client, timeout: timedelta | None = None) -> bool:
    """Waits until a close or an abort begins, and returns `is_closing`. A listener may call it."""
    self._runtime.check_process()
    seconds = None if timeout is None else timeout.total_seconds()
    await self._scheduler.wait(self._runtime.closing, seconds)
    return self.is_closing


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
            accepted = await outcome(validator(decode_change(event).new or ""))
            if not isinstance(accepted, bool):
                raise TypeError(
                    f"a validator must return True or False, not {type(accepted).__name__}; "
                    "end it with `return True`, or return bool(...) of a match"
                )
            code = abi.RMQ_ANSWER_OK if accepted else abi.RMQ_ANSWER_FAILED
            answer(event, code, "" if accepted else "the validator returned False")

        queue, tag = self._runtime.serve(abi.RMQ_EVENT_VALIDATE, f"validator of {key}", validate)
    try:
        await self._perform(lib.rmq_client_register_async, text(key), queue, tag)
    except Exception:
        self._runtime.stop_serving(tag)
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
    changes += [(abi.RMQ_UPDATE_SET, key, value) for key, value in _config.flatten(values or {})]
    for topic, given in (subscribe or {}).items():
        chosen = as_filter(given)
        changes.append((_SUBSCRIBE[chosen.type], topic, chosen.expression))
    items = [abi.rmq_update_t(kind, 0, text(key), text(value)) for kind, key, value in changes]
    array = (abi.rmq_update_t * len(items))(*items)
    await self._perform(lib.rmq_client_update_async, array, len(items))


async def set(self: Client, key: str, value: Value) -> None:
    """Overrides a dynamic key."""
    await update(self, {key: _config.format_value(value)})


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
