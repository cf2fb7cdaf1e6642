"""Links a message's send and consume spans with OpenTelemetry. Needs `opentelemetry-sdk`."""

import threading
import uuid
from collections.abc import Generator

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from rmqcore import (
    ConsumeResult,
    ListenerResult,
    Message,
    Producer,
    PushConsumer,
    ReceivedMessage,
    SendReceipt,
    Suspend,
)

tracer = trace.get_tracer("rmqcore-example")
w3c = TraceContextTextMapPropagator()


def trace_send(message: Message) -> Generator[None, SendReceipt, None]:
    with tracer.start_as_current_span("send", kind=trace.SpanKind.PRODUCER) as span:
        span.set_attribute("messaging.system", "rocketmq")
        carrier: dict[str, str] = {}
        w3c.inject(carrier)
        message.trace_context = carrier.get("traceparent")
        receipt = yield
        span.set_attribute("messaging.destination.name", receipt.topic)
        span.set_attribute("messaging.message.id", receipt.message_id)


def trace_consume(message: ReceivedMessage) -> Generator[None, ListenerResult, None]:
    sender = trace.get_current_span(w3c.extract({"traceparent": message.trace_context or ""}))
    links = [trace.Link(sender.get_span_context())]
    with tracer.start_as_current_span("process", kind=trace.SpanKind.CONSUMER, links=links) as span:
        span.set_attribute("messaging.system", "rocketmq")
        span.set_attribute("messaging.destination.name", message.topic)
        span.set_attribute("messaging.message.id", message.message_id)
        result = yield
        if result is not ConsumeResult.SUCCESS and not isinstance(result, Suspend):
            span.set_status(trace.StatusCode.ERROR)


def main() -> None:
    provider = TracerProvider()
    exporter = ConsoleSpanExporter(formatter=lambda span: span.to_json(indent=None) + "\n")
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    tag, consumed = uuid.uuid4().hex, threading.Event()

    def handle(message: ReceivedMessage) -> None:
        with tracer.start_as_current_span("ship the order"):
            consumed.set()

    with (
        PushConsumer(load_external=True, tag=tag, listener=handle, hooks=[trace_consume]),
        Producer(load_external=True, hooks=[trace_send]) as producer,
    ):
        producer.send(Message("", "hello", tag=tag))
        consumed.wait()


if __name__ == "__main__":
    main()
