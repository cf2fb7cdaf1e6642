import copy
import json
import sys
import weakref
from datetime import datetime, timedelta, timezone

import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.metrics import Counter, Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SynchronousMultiSpanProcessor, TracerProvider, sampling
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from support import SDK, done, run, until

import rmqcore
from rmqcore import ConsumeResult, Message
from rmqcore.opentelemetry import instrument, process

CONSUMER = {"load_external": True, "topic": "orders", "group": "billing"}
HOUR = timedelta(hours=1)


class Recorder:
    def __init__(self):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        tracers = TracerProvider(shutdown_on_exit=False)
        tracers.add_span_processor(SimpleSpanProcessor(self.exporter))
        meters = MeterProvider([self.reader], shutdown_on_exit=False)
        self.tracer = tracers.get_tracer("test")
        self.providers = {"tracer_provider": tracers, "meter_provider": meters}

    def instrument(self, client):
        return instrument(client, **self.providers)

    def spans(self, name):
        return [each for each in self.exporter.get_finished_spans() if each.name == name]

    def metrics(self):
        [scope] = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        return {each.name: each for each in scope.metrics}


@pytest.fixture
def otel(mock_cluster):
    return Recorder()


@pytest.fixture
def tenant():
    token = context.attach(baggage.set_baggage("tenant", "acme + co"))
    yield
    context.detach(token)


def labels(operation):
    return {
        "messaging.system": "rocketmq",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": "orders",
    } | ({"messaging.consumer.group.name": "billing"} if operation == "process" else {})


def traceparent(digit):
    return f"00-{digit * 32}-{digit * 16}-01"


def send(*messages):
    with rmqcore.Producer(load_external=True) as producer:
        producer.send_many(messages)


async def test_a_trace_and_its_baggage_reach_the_listener(api, otel, mock_cluster, tenant):
    seen = []

    async def listener(message):
        seen.append((trace.get_current_span().get_span_context(), dict(baggage.get_all())))

    message = Message("", "hello", tag="paid", keys="order-7", message_group="account-7")
    original = copy.deepcopy(message)
    producer = otel.instrument(api.Producer(load_external=True, topic="orders"))
    consumer = otel.instrument(api.PushConsumer(**CONSUMER, listener=api.callback(listener)))
    async with api.using(producer), api.using(consumer):
        with otel.tracer.start_as_current_span("checkout") as root:
            receipt = await done(producer.send(message))
        await until(lambda: otel.spans("process orders"))

    [sent], [processed] = otel.spans("send orders"), otel.spans("process orders")
    assert (sent.kind, processed.kind) == (trace.SpanKind.PRODUCER, trace.SpanKind.CONSUMER)
    assert (sent.parent, processed.parent.span_id) == (root.context, sent.context.span_id)
    assert seen == [(processed.context, {"tenant": "acme + co"})]
    assert message == original
    fields = {
        "messaging.message.id": receipt.message_id,
        "messaging.rocketmq.message.tag": "paid",
        "messaging.rocketmq.message.keys": ("order-7",),
        "messaging.rocketmq.message.group": "account-7",
    }
    for span, operation, client in [(sent, "send", producer), (processed, "process", consumer)]:
        own = {"messaging.client.id": client.client_id}
        assert (dict(span.attributes), span.status.is_ok) == (
            labels(operation) | fields | own,
            True,
        )

    [stored] = mock_cluster.messages("orders")
    assert stored.trace_context.startswith(f"00-{root.context.trace_id:032x}-")
    encoded = "tenant=acme%20%2B%20co"
    assert stored.properties == {"traceparent": stored.trace_context, "baggage": encoded}

    measured = otel.metrics()
    for operation, counter, histogram in [
        ("send", "messaging.client.sent.messages", "messaging.client.operation.duration"),
        ("process", "messaging.client.consumed.messages", "messaging.process.duration"),
    ]:
        [count], [times] = (measured[each].data.data_points for each in (counter, histogram))
        assert (count.value, times.count, measured[histogram].unit) == (1, 1, "s")
        assert count.attributes == times.attributes == labels(operation)
        assert (times.explicit_bounds[0], times.explicit_bounds[-1]) == (0.005, 10)


async def test_each_way_to_send_has_sibling_spans_that_record_failures(api, otel, mock_cluster):
    due = datetime.now(timezone.utc).replace(microsecond=0) + HOUR
    later = Message("orders", "hello", deliver_at=due)
    async with api.using(otel.instrument(api.Producer(load_external=True))) as producer:
        with otel.tracer.start_as_current_span("checkout") as root:
            await done(producer.send_many([later, later]))
            await done(producer.submit(later))
            await done(producer.flush())
            mock_cluster.inject("SendMessage", rocketmq_code=40300)
            with pytest.raises(rmqcore.UnauthorizedError):
                await done(producer.send(later))
    spans = otel.spans("send orders")
    assert [each.parent for each in spans] == [root.context] * 4
    assert [each.status.is_ok for each in spans] == [True, True, True, False]
    failed = spans[-1].attributes
    assert failed["error.type"] == "RMQ_ERR_UNAUTHORIZED"
    assert failed["messaging.rocketmq.message.delivery_timestamp"] == due.timestamp() * 1000
    points = otel.metrics()["messaging.client.sent.messages"].data.data_points
    counts = {each.attributes.get("error.type"): each.value for each in points}
    assert counts == {None: 3, "RMQ_ERR_UNAUTHORIZED": 1}


async def test_a_listeners_result_decides_the_error_type(otel, mock_cluster):
    results = {
        "failure": ConsumeResult.FAILURE,
        "dead_letter": ConsumeResult.DEAD_LETTER,
        "retry_after": rmqcore.RetryAfter(HOUR),
        "none": rmqcore.Suspend(HOUR),
    }
    mock_cluster.create_group("billing", backoff=HOUR)
    send(*(Message("orders", "hello", tag=name) for name in [*results, "KeyError"]))
    with otel.instrument(rmqcore.PushConsumer(**CONSUMER, listener=lambda it: results[it.tag])):
        await until(lambda: len(otel.spans("process orders")) == 5)
    for span in otel.spans("process orders"):
        expected = span.attributes["messaging.rocketmq.message.tag"]
        assert span.attributes.get("error.type", "none") == expected
        assert span.status.is_ok == (expected == "none")


@pytest.mark.parametrize(
    ("properties", "digit"),
    [({"traceparent": traceparent("1")}, "1"), ({"traceparent": "garbled"}, "2"), ({}, "2")],
)
def test_process_reads_the_property_and_then_the_field(otel, properties, digit):
    properties = properties | {"baggage": "sum=1+1"}
    send(Message("orders", "hello", properties=properties, trace_context=traceparent("2")))
    with rmqcore.SimpleConsumer(**CONSUMER) as consumer:
        [message] = consumer.receive(1)
        with pytest.raises(KeyError), process(consumer, message, **otel.providers) as span:
            assert (trace.get_current_span(), baggage.get_baggage("sum")) == (span, "1+1")
            raise KeyError
        with pytest.raises(TypeError, match="use `process`"):
            instrument(consumer)
    assert not trace.get_current_span().is_recording()
    assert (span.parent.span_id, span.attributes["error.type"]) == (int(digit * 16, 16), "KeyError")


@pytest.mark.parametrize(
    ("own", "added"),
    [
        ({str(number): "x" for number in range(128)}, set()),
        ({"large": "x" * (16384 - 80)}, {"traceparent"}),
        ({"traceparent": traceparent("1"), "tracestate": "old=1"}, {"traceparent", "baggage"}),
    ],
    ids=["many", "large", "forwarded"],
)
def test_context_is_added_only_where_it_fits(otel, mock_cluster, tenant, own, added):
    with otel.instrument(rmqcore.Producer(load_external=True)) as producer:
        producer.send(Message("orders", "hello", properties=own))
    [stored], [span] = mock_cluster.messages("orders"), otel.spans("send orders")
    assert set(stored.properties) == set(own) - {"tracestate"} | added
    assert f"{span.context.span_id:016x}" in stored.trace_context
    assert stored.properties.get("traceparent") in (None, stored.trace_context)


@pytest.mark.parametrize(
    ("kind", "method", "spans", "metrics"),
    [
        (sampling.ParentBased, "should_sample", 0, 4),
        (SynchronousMultiSpanProcessor, "on_start", 0, 4),
        (SynchronousMultiSpanProcessor, "on_end", 0, 4),
        (Counter, "add", 2, 2),
        (Histogram, "record", 2, 2),
    ],
)
async def test_telemetry_that_raises_is_logged_and_fails_no_message(
    otel, mock_cluster, monkeypatch, caplog, kind, method, spans, metrics
):
    root = otel.tracer.start_span("checkout")
    monkeypatch.setattr(kind, method, lambda *_, **__: 1 / 0)
    with trace.use_span(root), otel.instrument(rmqcore.Producer(load_external=True)) as producer:
        producer.send(Message("orders", "hello"))
    with rmqcore.SimpleConsumer(**CONSUMER) as consumer:
        [message] = consumer.receive(1)
        with process(consumer, message, **otel.providers) as span:
            consumer.ack(message)
        assert span.get_span_context().trace_id == root.context.trace_id
        assert trace.get_current_span() is trace.INVALID_SPAN
        assert (len(otel.exporter.get_finished_spans()), len(otel.metrics())) == (spans, metrics)
        with pytest.raises(KeyError), process(consumer, message, **otel.providers):
            raise KeyError

    heard, options = [], CONSUMER | {"group": "audit"}
    with otel.instrument(rmqcore.PushConsumer(**options, listener=heard.append)):
        await until(lambda: not mock_cluster.backlog("orders", "audit"))
    assert [each.delivery_attempt for each in heard] == [1]
    assert caplog.messages == ["OpenTelemetry raised an exception"] * 4


def test_without_an_sdk_nothing_is_added_and_a_dropped_producer_still_closes(mock_cluster):
    producer = instrument(rmqcore.Producer(load_external=True))
    producer.start()
    producer.send(Message("orders", "hello"))
    [stored] = mock_cluster.messages("orders")
    assert (stored.properties, stored.trace_context) == ({}, None)
    dropped = weakref.ref(producer)
    del producer
    assert dropped() is None


def test_the_trace_peer_uses_the_global_providers(mock_cluster):
    report = json.loads(run(sys.executable, SDK / "tests/trace_peer.py").stdout)
    sent, root = report["spans"]
    assert (sent["name"], sent["parent_id"]) == ("send traced", root["span_id"])
    assert "messaging.client.sent.messages" in report["metrics"]
    assert mock_cluster.messages("traced")[0].properties["baggage"] == "tenant=acme"
