package rmqotel

import (
	"context"
	"strings"

	"go.opentelemetry.io/otel/propagation"

	rmqcore "rmqcore.invalid/go"
)

const traceparent, tracestate, baggageKey = "traceparent", "tracestate", "baggage"

// A stock server refuses a message with more properties, or more bytes of them, its tag and its keys.
const maxProperties, maxPropertyBytes = 128, 16 << 10

var w3c = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})

// inject leaves out any property for which the message has no room, so that it cannot fail the send.
func inject(ctx context.Context, message *rmqcore.Message) {
	carrier := propagation.MapCarrier{}
	w3c.Inject(ctx, carrier)
	if parent := carrier[traceparent]; parent != "" {
		message.TraceContext = parent
		// A forwarded message still has those of its earlier trace.
		delete(message.Properties, traceparent)
		delete(message.Properties, tracestate)
	}
	if carrier[baggageKey] != "" {
		delete(message.Properties, baggageKey)
	}
	size := propertyBytes(message)
	for _, key := range []string{traceparent, tracestate, baggageKey} {
		value := carrier[key]
		if grown := size + len(key) + len(value); value != "" && grown <= maxPropertyBytes && len(message.Properties) < maxProperties {
			message.Properties[key], size = value, grown
		}
	}
}

func propertyBytes(message *rmqcore.Message) int {
	size := len(message.Tag)
	for _, key := range message.Keys {
		size += len(key)
	}
	for key, value := range message.Properties {
		size += len(key) + len(value)
	}
	return size
}

// extract prefers a valid traceparent property to the message's trace context field.
func extract(ctx context.Context, message *rmqcore.ReceivedMessage) context.Context {
	ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{traceparent: withoutRandomFlag(message.TraceContext)})
	return w3c.Extract(ctx, propagation.MapCarrier{
		traceparent: withoutRandomFlag(message.Properties[traceparent]),
		tracestate:  message.Properties[tracestate],
		baggageKey:  message.Properties[baggageKey],
	})
}

// Python's OpenTelemetry sets W3C's flag for a random trace id. Older releases of Go's then take a
// sampled trace's header for invalid.
func withoutRandomFlag(header string) string {
	if start, found := strings.CutSuffix(header, "-03"); found {
		return start + "-01"
	}
	return header
}
