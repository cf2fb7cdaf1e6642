// Package rmqotel gives rmqcore's clients OpenTelemetry spans and metrics, named by the messaging
// semantic conventions. W3C trace context and baggage travel in each message, whatever the global
// propagator is.
package rmqotel

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	rmqcore "rmqcore.invalid/go"
)

const scope = "rmqcore.invalid/go/rmqotel"

// Option chooses where telemetry goes.
type Option func(*providers)

type providers struct {
	traces  trace.TracerProvider
	metrics metric.MeterProvider
}

// WithTracerProvider replaces the global tracer provider.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return func(p *providers) { p.traces = provider }
}

// WithMeterProvider replaces the global meter provider.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(p *providers) { p.metrics = provider }
}

// Instrument is the option for a producer or a push consumer. Each send gets the span "send TOPIC",
// and each message that a listener is given the span "process TOPIC", a child of its send's.
func Instrument(options ...Option) rmqcore.Option {
	p := choose(options)
	return rmqcore.WithOptions(rmqcore.WithSendHook(p.sending().sendHook), rmqcore.WithConsumeHook(p.processing().consumeHook))
}

// Consumer is the client that received a message.
type Consumer interface {
	ClientID() string
	Get(key string) (string, error)
}

// Process calls handle under the span "process TOPIC" and the baggage of a message that a simple or
// pull consumer has received, and gives its error. It does not acknowledge the message.
func Process(ctx context.Context, consumer Consumer, message *rmqcore.ReceivedMessage, handle func(context.Context) error, options ...Option) (err error) {
	choose(options).processing().process(ctx, consumer, message, func(ctx context.Context) failure {
		err = handle(ctx)
		return failureOf(err)
	})
	return err
}

func choose(options []Option) providers {
	p := providers{otel.GetTracerProvider(), otel.GetMeterProvider()}
	for _, option := range options {
		option(&p)
	}
	return p
}

func (in *instruments) sendHook(ctx context.Context, message *rmqcore.Message) (finish func(rmqcore.SendReceipt, error)) {
	// A panic in a hook fails its send, which a faulty sampler or span processor must not do.
	defer func() {
		if cause := recover(); cause != nil {
			otel.Handle(fmt.Errorf("rmqotel: a send is not traced, after a panic: %v", cause))
		}
	}()
	producer, topic := rmqcore.SessionFromContext(ctx), message.Topic
	if topic == "" {
		// The send goes to the only topic that is configured, or else fails.
		if topics, _ := producer.Get("topics"); !strings.Contains(topics, ",") {
			topic = topics
		}
	}
	ctx, op := in.begin(ctx, topic, "", messageAttributes(producer.ClientID(), message.Tag, message.Keys, message.MessageGroup, message.DeliverAt))
	inject(ctx, message)
	return func(receipt rmqcore.SendReceipt, err error) {
		op.span.SetAttributes(appendText(nil, messageID, receipt.MessageID)...)
		op.end(ctx, failureOf(err))
	}
}

func (in *instruments) consumeHook(ctx context.Context, message *rmqcore.ReceivedMessage, next rmqcore.MessageListener) (result rmqcore.ConsumeResult) {
	in.process(ctx, rmqcore.SessionFromContext(ctx), message, func(ctx context.Context) failure {
		result = next(ctx, message)
		if _, suspended := result.SuspendDelay(); suspended || result == rmqcore.ConsumeSuccess {
			return failure{}
		}
		if result == rmqcore.ConsumeDeadLetter {
			return failure{"dead_letter", "the listener dead-lettered the message"}
		}
		if _, delayed := result.RetryDelay(); delayed {
			return failure{"retry_after", "the listener asked for a later retry"}
		}
		return failure{"failure", "the listener failed"}
	})
	return result
}

func (in *instruments) process(ctx context.Context, consumer Consumer, message *rmqcore.ReceivedMessage, handle func(context.Context) failure) {
	group, _ := consumer.Get("group") // A pull consumer may have none.
	attributes := messageAttributes(consumer.ClientID(), message.Tag, message.Keys, message.MessageGroup, message.DeliverAt)
	ctx, op := in.begin(extract(ctx, message), message.Topic, group, appendText(attributes, messageID, message.MessageID))
	// A panic is not recovered here, so that it keeps its stack.
	outcome := failure{"panic", "the handler panicked"}
	defer func() { op.end(ctx, outcome) }()
	outcome = handle(ctx)
}

// failure is an operation's "error.type" and the text of its status. The zero value is a success.
type failure struct{ kind, text string }

func failureOf(err error) failure {
	var code rmqcore.Code
	switch {
	case err == nil:
		return failure{}
	case errors.As(err, &code):
		return failure{code.Error(), err.Error()}
	}
	return failure{fmt.Sprintf("%T", err), err.Error()}
}
