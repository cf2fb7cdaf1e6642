"""Values that describe a session."""

import ctypes
import json
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from types import SimpleNamespace
from typing import Any, TypedDict

from . import _abi as abi
from ._config import positive_milliseconds
from ._native import text
from ._queue import Event


@dataclass(frozen=True, slots=True)
class Credentials:
    """The keys that sign calls. The secrets are left out of its `repr`."""

    access_key: str
    secret_key: str = field(repr=False)
    security_token: str | None = field(default=None, repr=False)
    _: KW_ONLY
    lifetime: timedelta | None = None
    """From a provider, how long they hold; it is asked again before that."""


def encode_credentials(given: Credentials) -> abi.rmq_credentials_t:
    return abi.rmq_credentials_t(
        size=ctypes.sizeof(abi.rmq_credentials_t),
        access_key=text(given.access_key),
        secret_key=text(given.secret_key),
        security_token=text(given.security_token or ""),
        lifetime_ms=0
        if given.lifetime is None
        else positive_milliseconds("lifetime", given.lifetime),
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


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionEvent:
    """Something that happened to a session, such as `ready`, `disconnected` or `closed`."""

    kind: str
    details: Mapping[str, Any]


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
