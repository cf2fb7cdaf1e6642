"""Spans and metrics by OpenTelemetry's messaging conventions. It needs `rmqcore[opentelemetry]`."""

import contextlib
import functools
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeVar

from . import __version__
from ._consumer import BasePushConsumer
from ._errors import Error
from ._hooks import ConsumeHook, SendHook
from ._messages import (
    ConsumeResult,
    ListenerResult,
    Message,
    ReceivedMessage,
    RetryAfter,
    SendReceipt,
)
from ._native import lib
from ._producer import BaseProducer
from ._session import Client

try:
    from opentelemetry import context, metrics, trace
    from opentelemetry.baggage.propagation import W3CBaggagePropagator
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
except ImportError as cause:
    raise ImportError(f"{cause}; install rmqcore[opentelemetry]", name=cause.name) from cause

__all__ = ["instrument", "process"]

_C = TypeVar("_C", bound=BaseProducer | BasePushConsumer)
_T = TypeVar("_T")

_BUCKETS = [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10]
# What a stock proxy allows. The tag and the keys count towards the bytes.
_MAX_PROPERTIES, _MAX_PROPERTY_BYTES = 128, 16 << 10
# Not the global propagator: consumers in other languages expect W3C, whatever is set up here.
# Older releases take `+` in baggage for a space. W3C does not, so it is escaped both ways.
_TRACE, _BAGGAGE = TraceContextTextMapPropagator(), W3CBaggagePropagator()


def instrument(
    client: _C,
    *,
    tracer_provider: trace.TracerProvider | None = None,
    meter_provider: metrics.MeterProvider | None = None,
) -> _C:
    """Traces and measures a producer or a push consumer, blocking or asyncio, and returns it.

    Call it once, before the start. The providers are the global ones unless given.
    """
    observer = _Observer(client, tracer_provider, meter_provider)
    if isinstance(client, BaseProducer):
        client.add_hook(_send_hook(observer, client.config.get("topics") or ""))
    elif isinstance(client, BasePushConsumer):
        client.add_hook(_consume_hook(observer))
    else:
        raise TypeError(f"a {type(client).__name__} has no hooks; use `process` for each message")
    return client


@contextlib.contextmanager
def process(
    consumer: Client,
    message: ReceivedMessage,
    *,
    tracer_provider: trace.TracerProvider | None = None,
    meter_provider: metrics.MeterProvider | None = None,
) -> Iterator[trace.Span]:
    """Runs a `with` block under the `process` span of a simple or pull consumer's message."""
    with _Observer(consumer, tracer_provider, meter_provider).processing(message) as operation:
        yield operation.span


class _Instruments:
    def __init__(
        self, tracers: trace.TracerProvider | None, meters: metrics.MeterProvider | None
    ) -> None:
        self.tracer = trace.get_tracer("rmqcore", __version__, tracers)
        meter = metrics.get_meter("rmqcore", __version__, meters)
        count = functools.partial(meter.create_counter, unit="{message}")
        seconds = functools.partial(
            meter.create_histogram, unit="s", explicit_bucket_boundaries_advisory=_BUCKETS
        )
        self.by_operation = {
            "send": (
                count("messaging.client.sent.messages", description="Messages given to send"),
                seconds("messaging.client.operation.duration", description="Time to send"),
            ),
            "process": (
                count("messaging.client.consumed.messages", description="Messages delivered"),
                seconds("messaging.process.duration", description="Time to process"),
            ),
        }


# `process` needs them for every message.
_instruments = functools.lru_cache(maxsize=8)(_Instruments)


class _Operation:
    """A span under way. `labels` are those of its attributes that its metrics get too."""

    def __init__(self, span: trace.Span, labels: dict[str, str]) -> None:
        self.span, self.labels = span, labels

    def fail(self, error_type: str, description: str | None = None) -> None:
        self.labels["error.type"] = error_type
        self.span.set_attribute("error.type", error_type)
        self.span.set_status(trace.StatusCode.ERROR, description)


class _Observer:
    """It does not refer to its client, which must be free to close when it is dropped."""

    def __init__(
        self,
        client: Client,
        tracers: trace.TracerProvider | None,
        meters: metrics.MeterProvider | None,
    ) -> None:
        self._instruments, self._client_id = _instruments(tracers, meters), client.client_id
        self._labels, self._warn = {"messaging.system": "rocketmq"}, client._runtime.warn
        if group := client._runtime.group:
            self._labels["messaging.consumer.group.name"] = group

    def _guard(self, step: Callable[..., _T], *arguments: object) -> _T | None:
        """A sampler, processor or meter that raises fails neither the message nor later steps."""
        try:
            return step(*arguments)
        except Exception as cause:
            self._warn("OpenTelemetry raised an exception", cause)
            return None

    @contextlib.contextmanager
    def observing(
        self,
        name: str,
        topic: str,
        message: Message | ReceivedMessage,
        parent: context.Context | None = None,
    ) -> Iterator[_Operation]:
        labels = self._labels | {
            "messaging.operation.name": name,
            "messaging.operation.type": name,
            "messaging.destination.name": topic,
        }
        attributes = {**labels, "messaging.client.id": self._client_id, **_describe(message)}
        kind = trace.SpanKind.PRODUCER if name == "send" else trace.SpanKind.CONSUMER
        start = self._instruments.tracer.start_span
        span = self._guard(start, f"{name} {topic}", parent, kind, attributes)
        # Without a span of its own, the parent's trace still travels on.
        span = span or trace.NonRecordingSpan(trace.get_current_span(parent).get_span_context())
        operation, began = _Operation(span, labels), time.perf_counter()
        token = context.attach(trace.set_span_in_context(span, parent))
        try:
            yield operation
        except BaseException as cause:
            self._guard(span.record_exception, cause)
            self._guard(operation.fail, _error_type(cause), str(cause))
            raise
        finally:
            count, duration = self._instruments.by_operation[name]
            self._guard(count.add, 1, labels)
            self._guard(duration.record, time.perf_counter() - began, labels)
            context.detach(token)
            self._guard(span.end)

    def processing(self, message: ReceivedMessage) -> contextlib.AbstractContextManager[_Operation]:
        # A missing or invalid header leaves the context as it is, so the last valid one counts.
        parent = _TRACE.extract({"traceparent": message.trace_context or ""}, context.get_current())
        parent = _TRACE.extract(message.properties, parent)
        baggage = message.properties.get("baggage", "").replace("+", "%2B")
        parent = _BAGGAGE.extract({"baggage": baggage}, parent)
        return self.observing("process", message.topic, message, parent)


def _send_hook(observer: _Observer, topics: str) -> SendHook:
    only_topic = "" if "," in topics else topics

    def hook(message: Message) -> Generator[None, SendReceipt, None]:
        with observer.observing("send", message.topic or only_topic, message) as operation:
            _inject(message)
            receipt = yield
            operation.span.set_attribute("messaging.message.id", receipt.message_id)

    return hook


def _consume_hook(observer: _Observer) -> ConsumeHook:
    def hook(message: ReceivedMessage) -> Generator[None, ListenerResult, None]:
        with observer.processing(message) as operation:
            result = yield
            if isinstance(result, RetryAfter):
                operation.fail("retry_after")
            elif result is ConsumeResult.FAILURE or result is ConsumeResult.DEAD_LETTER:
                operation.fail(result.name.lower())

    return hook


def _error_type(cause: BaseException) -> str:
    if isinstance(cause, Error):
        return str(lib.rmq_error_name(cause.code).decode())
    kind = type(cause)
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")


def _keys(message: Message | ReceivedMessage) -> list[str]:
    return [message.keys] if isinstance(message.keys, str) else list(message.keys)


def _describe(message: Message | ReceivedMessage) -> dict[str, Any]:
    due = message.deliver_at
    fields = {
        "messaging.message.id": getattr(message, "message_id", None),
        "messaging.rocketmq.message.tag": message.tag,
        "messaging.rocketmq.message.keys": _keys(message),
        "messaging.rocketmq.message.group": message.message_group,
        "messaging.rocketmq.message.delivery_timestamp": due and round(due.timestamp() * 1000),
    }
    return {name: value for name, value in fields.items() if value}


def _inject(message: Message) -> None:
    """Leaves out any property for which the server would refuse the message."""
    headers: dict[str, str] = {}
    _TRACE.inject(headers)
    _BAGGAGE.inject(headers)
    headers["baggage"] = headers.get("baggage", "").replace("+", "%20")
    properties = message.properties
    if "traceparent" in headers:
        message.trace_context = headers["traceparent"]
        # A forwarded message may bring those of another trace.
        for name in ("traceparent", "tracestate"):
            properties.pop(name, None)
    texts = [*properties, *properties.values(), *_keys(message), message.tag]
    room = _MAX_PROPERTY_BYTES - sum(len(each.encode()) for each in texts if each)
    for name, value in headers.items():
        size = len(name) + len(value)
        if value and size <= room and len(properties) < _MAX_PROPERTIES:
            properties[name], room = value, room - size
