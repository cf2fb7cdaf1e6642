package rmqcore

// #include "rmqcore.h"
import "C"

import "context"

// ConsumeResult is a [MessageListener]'s answer.
type ConsumeResult int

const (
	// ConsumeFailure has the message delivered again, by the group's retry policy.
	ConsumeFailure ConsumeResult = iota
	// ConsumeSuccess acknowledges the message.
	ConsumeSuccess
)

// MessageListener consumes one message. Up to "consumption-thread-count" calls run at once, on as many
// goroutines. A panic is logged, and fails only that message. ctx ends when the client has
// stopped waiting for the answer: at an Abort, or when a Close runs out of time.
type MessageListener func(ctx context.Context, message *ReceivedMessage) ConsumeResult

// ConsumeHook wraps each call of a push consumer's listener, which it makes by calling next.
type ConsumeHook func(ctx context.Context, message *ReceivedMessage, next MessageListener) ConsumeResult

// PushConsumer fetches messages by itself, and gives each to a [MessageListener]. Once started it runs
// until it is closed, even if the program keeps no pointer to it.
type PushConsumer struct {
	_ growable
	*Session
}

// NewPushConsumer makes a push consumer. Nothing connects until it is started.
func NewPushConsumer(listener MessageListener, options ...Option) (*PushConsumer, error) {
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
		next := delivery{event.head().request, listener.bind(event)}
		select {
		case cl.deliveries <- next:
		default:
			go cl.work(ctx, next)
		}
	})
	if err != nil {
		session.Abort()
		return nil, err
	}
	return &PushConsumer{Session: session}, nil
}

// StartPushConsumer makes a push consumer and starts it.
func StartPushConsumer(ctx context.Context, listener MessageListener, options ...Option) (*PushConsumer, error) {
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

func (listener MessageListener) bind(event record) decision {
	message := event.messages()[0]
	return func(ctx context.Context) (reply, error) {
		if listener(ctx, message) == ConsumeSuccess {
			return answerOK, nil
		}
		return answerFailed, nil
	}
}

// delivery is one call of the listener that is to be made.
type delivery struct {
	request C.rmq_request_t
	decide  decision
}

// work calls the listener until the client ends. Workers are kept because it is dear to learn a
// goroutine's id, and the library's limit on open requests bounds their number.
func (cl *client) work(ctx context.Context, next delivery) {
	id := goroutineID()
	cl.workers.Store(id, nil)
	defer cl.workers.Delete(id)
	for open := true; open; next, open = <-cl.deliveries {
		cl.respond(ctx, "message listener", next.request, next.decide)
	}
}

// listenerKey marks the context of a listener with its client.
type listenerKey struct{}

// isInListener tells whether the caller is a listener of this client, or works under the context of
// one. The context alone would not do, as Close is commonly given a fresh one.
func (cl *client) isInListener(ctx context.Context) bool {
	_, found := cl.workers.Load(goroutineID())
	return found || ctx.Value(listenerKey{}) == cl
}
