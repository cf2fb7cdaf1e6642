// Command tracepeer consumes one message of the topic "traced", and prints its telemetry as JSON for
// the test that follows a trace across the SDKs.
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/baggage"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	rmqcore "rmqcore.invalid/go"
	"rmqcore.invalid/go/rmqotel"
)

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), 90*time.Second)
	defer cancel()
	spans, metrics := tracetest.NewSpanRecorder(), sdkmetric.NewManualReader()
	otel.SetTracerProvider(sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)))
	otel.SetMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(metrics)))

	seen, err := consumeOne(ctx)
	if err != nil {
		log.Fatal(err)
	}
	var collected metricdata.ResourceMetrics
	if err := metrics.Collect(ctx, &collected); err != nil {
		log.Fatal(err)
	}
	if err := json.NewEncoder(os.Stdout).Encode(report(spans.Ended(), seen, collected)); err != nil {
		log.Fatal(err)
	}
}

func consumeOne(ctx context.Context) (baggage.Baggage, error) {
	heard := make(chan baggage.Baggage, 1)
	listener := func(ctx context.Context, _ *rmqcore.ReceivedMessage) rmqcore.ConsumeResult {
		select {
		case heard <- baggage.FromContext(ctx):
		default:
		}
		return rmqcore.ConsumeSuccess
	}
	consumer, err := rmqcore.StartPushConsumer(ctx, listener, rmqcore.WithExternalConfig(), rmqotel.Instrument(),
		rmqcore.WithGroup("traced-go"), rmqcore.WithSubscription("traced", rmqcore.Filter{}))
	if err != nil {
		return baggage.Baggage{}, err
	}
	select {
	case seen := <-heard:
		return seen, consumer.Close(ctx)
	case <-ctx.Done():
		return baggage.Baggage{}, ctx.Err()
	}
}

func report(ended []sdktrace.ReadOnlySpan, seen baggage.Baggage, collected metricdata.ResourceMetrics) map[string]any {
	var spans []map[string]any
	for _, span := range ended {
		attributes := map[string]any{}
		for _, attribute := range span.Attributes() {
			attributes[string(attribute.Key)] = attribute.Value.AsInterface()
		}
		spans = append(spans, map[string]any{
			"name":       span.Name(),
			"kind":       span.SpanKind().String(),
			"trace_id":   span.SpanContext().TraceID().String(),
			"span_id":    span.SpanContext().SpanID().String(),
			"parent_id":  span.Parent().SpanID().String(),
			"attributes": attributes,
		})
	}
	members := map[string]string{}
	for _, member := range seen.Members() {
		members[member.Key()] = member.Value()
	}
	var names []string
	for _, scope := range collected.ScopeMetrics {
		for _, metric := range scope.Metrics {
			names = append(names, metric.Name)
		}
	}
	return map[string]any{"spans": spans, "baggage": members, "metrics": names}
}
