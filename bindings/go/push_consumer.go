package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"context"
)

// ConsumeResult is a [Listener]'s answer.
type ConsumeResult int

const (
	// ConsumeFailure has the message delivered again, by the group's retry policy.
	ConsumeFailure ConsumeResult = iota
	// ConsumeSuccess acknowledges the message.
	ConsumeSuccess
)

// Listener consumes one message. Up to "consumption-thread-count" calls run at once, each on its
// own goroutine. A panic is logged, and fails only that message. ctx ends when the client has
// stopped waiting for the answer: at an Abort, or when a Close runs out of time.
type Listener func(ctx context.Context, message *ReceivedMessage) ConsumeResult

// ConsumeHook wraps each call of a push consumer's listener, which it makes by calling next.
type ConsumeHook func(ctx context.Context, message *ReceivedMessage, next Listener) ConsumeResult

// PushConsumer fetches messages by itself, and gives each to a [Listener]. Once started it runs
// until it is closed, even if the program keeps no pointer to it.
type PushConsumer struct {
	*Session
}

// NewPushConsumer makes a push consumer. Nothing connects until it is started.
func NewPushConsumer(listener Listener, options ...Option) (*PushConsumer, error) {
	if listener == nil {
		return nil, errorf(ErrInvalidArgument, "a push consumer needs a listener")
	}
	o := gather(options)
	for i := len(o.consumeHooks) - 1; i >= 0; i-- {
		hook, next := o.consumeHooks[i], listener
		listener = func(ctx context.Context, message *ReceivedMessage) ConsumeResult { return hook(ctx, message, next) }
	}
	session, err := newSession(PushConsumerType, o)
	if err != nil {
		return nil, err
	}
	session.runsUntilClosed = true
	cl := session.client
	ctx := context.WithValue(cl.lifetime, listenerKey{}, cl)
	err = cl.serve(C.RMQ_EVENT_CONSUME, func(event record) {
		go cl.consume(ctx, event.head().request, listener.bind(event))
	})
	if err != nil {
		session.Abort()
		return nil, err
	}
	return &PushConsumer{session}, nil
}

// StartPushConsumer makes a push consumer and starts it.
func StartPushConsumer(ctx context.Context, listener Listener, options ...Option) (*PushConsumer, error) {
	consumer, err := NewPushConsumer(listener, options...)
	return started(ctx, consumer, err)
}

// Subscribe subscribes to a topic, or changes its filter.
func (consumer *PushConsumer) Subscribe(ctx context.Context, topic string, filter Filter) error {
	return consumer.Update(ctx, UpdateSubscribe(topic, filter))
}

// Unsubscribe ends the subscription to a topic.
func (consumer *PushConsumer) Unsubscribe(ctx context.Context, topic string) error {
	return consumer.Update(ctx, UpdateUnsubscribe(topic))
}

func (listener Listener) bind(event record) decision {
	message := event.messages()[0]
	return func(ctx context.Context) (reply, error) {
		if listener(ctx, message) == ConsumeSuccess {
			return answerOK, nil
		}
		return answerFailed, nil
	}
}

func (cl *client) consume(ctx context.Context, request C.rmq_request_t, decide decision) {
	id := goroutineID()
	cl.consuming.Store(id, nil)
	defer cl.consuming.Delete(id)
	cl.respond(ctx, "message listener", request, decide)
}

// listenerKey marks the context of a listener with its client.
type listenerKey struct{}

// isInListener tells whether the caller is a listener of this client, or works under the context of
// one. The context alone would not do, as Close is commonly given a fresh one.
func (cl *client) isInListener(ctx context.Context) bool {
	_, found := cl.consuming.Load(goroutineID())
	return found || ctx.Value(listenerKey{}) == cl
}
