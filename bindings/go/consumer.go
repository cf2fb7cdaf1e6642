package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"context"
	"math"
	"time"
)

// SimpleConsumer receives and acknowledges messages when it is told to.
type SimpleConsumer struct {
	_ growable
	*Session
}

// NewSimpleConsumer makes a simple consumer. Nothing connects until it is started.
func NewSimpleConsumer(options ...Option) (*SimpleConsumer, error) {
	session, err := NewSession(SimpleConsumerType, options...)
	if err != nil {
		return nil, err
	}
	return &SimpleConsumer{Session: session}, nil
}

// StartSimpleConsumer makes a simple consumer and starts it.
func StartSimpleConsumer(ctx context.Context, options ...Option) (*SimpleConsumer, error) {
	consumer, err := NewSimpleConsumer(options...)
	return started(ctx, consumer, err)
}

// Receive gives up to maxMessages from whichever topic has some first, or none and no error after
// "await-duration". They stay invisible to other consumers for invisible, or if that is zero for
// "invisible-duration", and come again unless they are acknowledged by then. It may give fewer
// messages than exist.
func (consumer *SimpleConsumer) Receive(ctx context.Context, maxMessages int, invisible time.Duration) ([]*ReceivedMessage, error) {
	limit, err := messageLimit(maxMessages)
	if err != nil {
		return nil, err
	}
	invisibleMs, err := unsignedMilliseconds("invisible", invisible)
	if err != nil {
		return nil, err
	}
	var messages []*ReceivedMessage
	err = consumer.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		return C.rmq_client_receive_async(client, limit, invisibleMs, queue, tag, &c.err)
	}, func(event record) {
		if event.head().kind == C.RMQ_EVENT_RECEIVED {
			messages = event.messages()
		}
	})
	return messages, err
}

func messageLimit(maxMessages int) (C.uint32_t, error) {
	if maxMessages < 0 {
		return 0, errorf(ErrInvalidArgument, "maxMessages is negative: %d", maxMessages)
	}
	return C.uint32_t(min(uint64(maxMessages), math.MaxUint32)), nil
}

// Ack acknowledges messages, in as few RPCs as possible. A [*BatchError] tells which of them
// failed; after any other error, none is known to have been acknowledged.
func (consumer *SimpleConsumer) Ack(ctx context.Context, messages ...*ReceivedMessage) error {
	var failures *BatchError
	err := consumer.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		for _, message := range messages {
			c.addText(message.getReceipt())
		}
		receipts, count := array(c, c.texts)
		return C.rmq_client_ack_async(client, receipts, count, queue, tag, &c.err)
	}, func(event record) {
		if head := event.head(); head.kind == C.RMQ_EVENT_ACKED && head.code != C.RMQ_OK {
			failures = event.ackFailures(len(messages))
		}
	})
	if failures != nil {
		return failures
	}
	return err
}

// ChangeInvisibleDuration makes a message invisible for that long from now. The message takes the
// new receipt handle, and can be acknowledged as before. Zero nacks it: it is redelivered at once.
func (consumer *SimpleConsumer) ChangeInvisibleDuration(ctx context.Context, message *ReceivedMessage, invisible time.Duration) error {
	invisibleMs, err := unsignedMilliseconds("invisible", invisible)
	if err != nil {
		return err
	}
	receipt, err := consumer.awaitData(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		return C.rmq_client_change_invisible_async(client, str(message.getReceipt()), invisibleMs, queue, tag, &c.err)
	})
	if err == nil {
		message.setReceipt(string(receipt))
	}
	return err
}

// DeadLetter moves a message to the group's dead-letter queue, in place of an Ack.
func (consumer *SimpleConsumer) DeadLetter(ctx context.Context, message *ReceivedMessage) error {
	return consumer.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		return C.rmq_client_dead_letter_async(client, str(message.getReceipt()), queue, tag, &c.err)
	}, nil)
}

// Subscribe subscribes to a topic, or changes its filter.
func (consumer *SimpleConsumer) Subscribe(ctx context.Context, topic string, filter Filter) error {
	return consumer.Update(ctx, UpdateSubscribe(topic, filter))
}

// Unsubscribe ends the subscription to a topic.
func (consumer *SimpleConsumer) Unsubscribe(ctx context.Context, topic string) error {
	return consumer.Update(ctx, UpdateUnsubscribe(topic))
}

const listenerRole = "message listener"

// MessageListener consumes one message. Up to "consumption-thread-count" calls run at once, on as many
// goroutines. A panic fails only that message. It is logged, as a failure is, with the message's id.
// ctx ends when the client has stopped waiting for the answer: at an Abort, or when a Close runs out
// of time. [Closing] and [UntilClosing] tell earlier, when a close begins.
type MessageListener func(ctx context.Context, message *ReceivedMessage) ConsumeResult

// ConsumeHook wraps each call of a push consumer's listener, which it makes by calling next.
// What it returns is the result.
//
// With a [BatchListener] it is called for each message, and next gives that message's result once the
// batch has been consumed. A message for which next is not called is left out of the batch, and a
// second call consumes the message alone. The context passed to next reaches the inner hooks, but not
// the batch.
type ConsumeHook func(ctx context.Context, message *ReceivedMessage, next MessageListener) ConsumeResult

// PushConsumer fetches messages by itself, and gives them to a [MessageListener] or a
// [BatchListener]. Once started it runs until it is closed, even if the program keeps no pointer to it.
type PushConsumer struct {
	_ growable
	*Session
}

// NewPushConsumer makes a push consumer. Nothing connects until it is started.
func NewPushConsumer(listener MessageListener, options ...Option) (*PushConsumer, error) {
	if listener == nil {
		return nil, errorf(ErrInvalidArgument, "a push consumer needs a listener")
	}
	o := applyOptions(options)
	listener = listener.withHooks(o.consumeHooks)
	return newPushConsumer(o, C.RMQ_EVENT_CONSUME, func(cl *client, messages []*ReceivedMessage) callback {
		return func(ctx context.Context) (reply, error) {
			result := listener(ctx, messages[0])
			cl.logFailures(listenerRole, messages, result)
			return answerResult(result), nil
		}
	})
}

func newPushConsumer(o *options, kind C.uint32_t, bind func(*client, []*ReceivedMessage) callback) (*PushConsumer, error) {
	session, err := newSession(PushConsumerType, o)
	if err != nil {
		return nil, err
	}
	session.runsUntilClosed = true
	cl := session.client
	ctx := context.WithValue(cl.lifetime, listenerKey{}, cl)
	// A second Session, so that the first can still be finalized if it is never started.
	ctx = context.WithValue(ctx, sessionKey{}, &Session{client: cl})
	err = cl.serve(kind, func(event record) {
		messages := event.messages()
		next := delivery{event.head().request, messages, bind(cl, messages)}
		select {
		case cl.deliveries <- next:
		default:
			go cl.runWorker(ctx, next)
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

func (listener MessageListener) withHooks(hooks []ConsumeHook) MessageListener {
	for i := len(hooks) - 1; i >= 0; i-- {
		hook, next := hooks[i], listener
		listener = func(ctx context.Context, message *ReceivedMessage) ConsumeResult { return hook(ctx, message, next) }
	}
	return listener
}

func (listener MessageListener) bind(event record) callback {
	message := event.messages()[0]
	return func(ctx context.Context) (reply, error) { return answerResult(listener(ctx, message)), nil }
}

// delivery is one call of the listener that is to be made.
type delivery struct {
	request  C.rmq_request_t
	messages []*ReceivedMessage
	run      callback
}

// runWorker calls the listener until the client ends. Workers are reused because goroutineID is
// slow, and the library's limit on open requests bounds their number.
func (cl *client) runWorker(ctx context.Context, next delivery) {
	id := goroutineID()
	cl.workers.Store(id, nil)
	defer cl.workers.Delete(id)
	for open := true; open; next, open = <-cl.deliveries {
		cl.respond(ctx, listenerRole, next.request, next.run, next.messages)
	}
}

// listenerKey marks the context of a listener with its client.
type listenerKey struct{}

// Closing is [Session.Closing] of the push consumer whose listener or consume hook was given ctx. For
// any other context it gives nil, which is never ready.
func Closing(ctx context.Context) <-chan struct{} {
	if cl, found := ctx.Value(listenerKey{}).(*client); found {
		return cl.closing
	}
	return nil
}

// UntilClosing is [Closing] for work that takes a context. The result ends with ctx, or with the cause
// [ErrClosed] when a close begins. Call cancel once the work is done.
func UntilClosing(ctx context.Context) (_ context.Context, cancel context.CancelFunc) {
	work, end := context.WithCancelCause(ctx)
	if closing := Closing(ctx); closing != nil {
		go func() {
			select {
			case <-closing:
				end(closedError())
			case <-work.Done():
			}
		}()
	}
	return work, func() { end(nil) }
}

// isInListener tells whether the caller is a listener of this client, or works under the context of
// one. The context alone would not do, as Close is commonly given a fresh one.
func (cl *client) isInListener(ctx context.Context) bool {
	_, found := cl.workers.Load(goroutineID())
	return found || ctx.Value(listenerKey{}) == cl
}
