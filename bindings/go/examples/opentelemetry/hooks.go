package main

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	rmqcore "rmqcore.invalid/go"
)

const messageID = attribute.Key("messaging.message.id")

var system = attribute.String("messaging.system", "rocketmq")

// traceSends makes a span for each send, and puts its W3C context into the message.
func traceSends(tracer trace.Tracer) rmqcore.SendHook {
	return func(ctx context.Context, message *rmqcore.Message) func(rmqcore.SendReceipt, error) {
		ctx, span := tracer.Start(ctx, "send", trace.WithSpanKind(trace.SpanKindProducer), trace.WithAttributes(system))
		carrier := propagation.MapCarrier{}
		propagation.TraceContext{}.Inject(ctx, carrier)
		message.TraceContext = carrier["traceparent"]

		return func(receipt rmqcore.SendReceipt, err error) {
			defer span.End()
			if err != nil {
				span.SetStatus(codes.Error, err.Error())
				return
			}
			span.SetName("send " + receipt.Topic)
			span.SetAttributes(messageID.String(receipt.MessageID))
		}
	}
}

// traceConsumes makes a span for each message, also of a batch, with a link to the span of the send.
func traceConsumes(tracer trace.Tracer) rmqcore.ConsumeHook {
	return func(ctx context.Context, message *rmqcore.ReceivedMessage, next rmqcore.MessageListener) rmqcore.ConsumeResult {
		sender := propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": message.TraceContext})
		ctx, span := tracer.Start(ctx, "process "+message.Topic,
			trace.WithSpanKind(trace.SpanKindConsumer),
			trace.WithLinks(trace.LinkFromContext(sender)),
			trace.WithAttributes(system, messageID.String(message.MessageID)))
		defer span.End()

		result := next(ctx, message)
		if delay, suspended := result.SuspendDelay(); suspended {
			span.AddEvent("suspended for " + delay.String())
		} else if result == rmqcore.ConsumeDeadLetter {
			span.SetStatus(codes.Error, "the listener dead-lettered the message")
		} else if result != rmqcore.ConsumeSuccess {
			span.SetStatus(codes.Error, "the listener failed")
		}
		return result
	}
}
