package rmqotel

import (
	"context"
	"errors"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	rmqcore "rmqcore.invalid/go"
)

const messageID = "messaging.message.id"

var buckets = metric.WithExplicitBucketBoundaries(0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)

// instruments records one kind of operation: "send" or "process".
type instruments struct {
	name     string
	kind     trace.SpanKind
	tracer   trace.Tracer
	messages metric.Int64Counter
	duration metric.Float64Histogram
}

func (p providers) sending() *instruments {
	return p.instruments("send", trace.SpanKindProducer, "messaging.client.sent.messages", "messaging.client.operation.duration")
}

func (p providers) processing() *instruments {
	return p.instruments("process", trace.SpanKindConsumer, "messaging.client.consumed.messages", "messaging.process.duration")
}

func (p providers) instruments(name string, kind trace.SpanKind, counter, histogram string) *instruments {
	meter := p.metrics.Meter(scope, metric.WithInstrumentationVersion(rmqcore.Version))
	messages, counterErr := meter.Int64Counter(counter, metric.WithUnit("{message}"))
	duration, histogramErr := meter.Float64Histogram(histogram, metric.WithUnit("s"), buckets)
	// A meter gives a usable instrument along with its error.
	if err := errors.Join(counterErr, histogramErr); err != nil {
		otel.Handle(err)
	}
	return &instruments{name, kind, p.traces.Tracer(scope, trace.WithInstrumentationVersion(rmqcore.Version)), messages, duration}
}

// operation is a span that has started.
type operation struct {
	*instruments
	span    trace.Span
	started time.Time
	// shared are the attributes of low cardinality, which the metrics have too.
	shared []attribute.KeyValue
}

func (in *instruments) begin(ctx context.Context, topic, group string, spanOnly []attribute.KeyValue) (context.Context, operation) {
	shared := []attribute.KeyValue{
		attribute.String("messaging.system", "rocketmq"),
		attribute.String("messaging.operation.name", in.name),
		attribute.String("messaging.operation.type", in.name),
	}
	shared = appendText(shared, "messaging.destination.name", topic)
	shared = appendText(shared, "messaging.consumer.group.name", group)
	ctx, span := in.tracer.Start(ctx, strings.TrimSpace(in.name+" "+topic),
		trace.WithSpanKind(in.kind), trace.WithAttributes(append(spanOnly, shared...)...))
	return ctx, operation{in, span, time.Now(), shared}
}

func (op operation) end(ctx context.Context, outcome failure) {
	if outcome.kind != "" {
		errorType := attribute.String("error.type", outcome.kind)
		op.shared = append(op.shared, errorType)
		op.span.SetAttributes(errorType)
		op.span.SetStatus(codes.Error, outcome.text)
	}
	attributes := metric.WithAttributes(op.shared...)
	op.messages.Add(ctx, 1, attributes)
	op.duration.Record(ctx, time.Since(op.started).Seconds(), attributes)
	op.span.End()
}

func messageAttributes(clientID, tag string, keys []string, messageGroup string, deliverAt time.Time) []attribute.KeyValue {
	attributes := appendText(nil, "messaging.client.id", clientID)
	attributes = appendText(attributes, "messaging.rocketmq.message.tag", tag)
	attributes = appendText(attributes, "messaging.rocketmq.message.group", messageGroup)
	if len(keys) > 0 {
		attributes = append(attributes, attribute.StringSlice("messaging.rocketmq.message.keys", keys))
	}
	if !deliverAt.IsZero() {
		attributes = append(attributes, attribute.Int64("messaging.rocketmq.message.delivery_timestamp", deliverAt.UnixMilli()))
	}
	return attributes
}

func appendText(attributes []attribute.KeyValue, key, value string) []attribute.KeyValue {
	if value == "" {
		return attributes
	}
	return append(attributes, attribute.String(key, value))
}
