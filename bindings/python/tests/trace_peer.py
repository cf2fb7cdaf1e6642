"""Sends one traced message to ROCKETMQ_ENDPOINTS, and prints what OpenTelemetry's SDK recorded."""

import json

from opentelemetry import baggage, context, metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from rmqcore import Message, Producer
from rmqcore.opentelemetry import instrument


def describe(span: ReadableSpan) -> dict[str, object]:
    return {
        "name": span.name,
        "kind": span.kind.name.lower(),
        "trace_id": f"{span.context.trace_id:032x}",
        "span_id": f"{span.context.span_id:016x}",
        "parent_id": f"{span.parent.span_id:016x}" if span.parent else "",
        "attributes": dict(span.attributes or {}),
    }


def main() -> None:
    tracers, exporter, reader = TracerProvider(), InMemorySpanExporter(), InMemoryMetricReader()
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(tracers)
    metrics.set_meter_provider(MeterProvider([reader]))

    context.attach(baggage.set_baggage("tenant", "acme"))
    with (
        instrument(Producer(load_external=True)) as producer,
        trace.get_tracer("shop").start_as_current_span("checkout"),
    ):
        producer.send(Message("traced", "hello", tag="paid"))

    measured = reader.get_metrics_data()
    assert measured
    scopes = measured.resource_metrics[0].scope_metrics
    names = [each.name for scope in scopes for each in scope.metrics]
    spans = [describe(each) for each in exporter.get_finished_spans()]
    print(json.dumps({"spans": spans, "baggage": dict(baggage.get_all()), "metrics": names}))


if __name__ == "__main__":
    main()
