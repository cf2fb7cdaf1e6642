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
// "await-duration". They stay hidden from other consumers for invisible, or if that is zero for
// "invisible-duration", and come again unless they are acknowledged by then. It may give fewer
// messages than exist.
func (consumer *SimpleConsumer) Receive(ctx context.Context, maxMessages int, invisible time.Duration) ([]*ReceivedMessage, error) {
	if maxMessages < 0 {
		return nil, errorf(ErrInvalidArgument, "maxMessages is negative: %d", maxMessages)
	}
	limit := C.uint32_t(min(uint64(maxMessages), math.MaxUint32))
	hidden, err := unsignedMilliseconds("invisible", invisible)
	if err != nil {
		return nil, err
	}
	var messages []*ReceivedMessage
	err = consumer.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		return C.rmq_client_receive_async(client, limit, hidden, queue, tag, &c.err)
	}, func(event record) {
		if event.head().kind == C.RMQ_EVENT_RECEIVED {
			messages = event.messages()
		}
	})
	return messages, err
}

// Ack acknowledges messages, in as few calls as possible. A [*BatchError] tells which of them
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

// ChangeInvisibleDuration hides a message for invisible from now. The message takes the new receipt that
// the server gives, and can be acknowledged as before. Zero has it delivered again at once.
func (consumer *SimpleConsumer) ChangeInvisibleDuration(ctx context.Context, message *ReceivedMessage, invisible time.Duration) error {
	hidden, err := unsignedMilliseconds("invisible", invisible)
	if err != nil {
		return err
	}
	receipt, err := consumer.awaitData(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		return C.rmq_client_change_invisible_async(client, str(message.getReceipt()), hidden, queue, tag, &c.err)
	})
	if err == nil {
		message.setReceipt(string(receipt))
	}
	return err
}

// Subscribe subscribes to a topic, or changes its filter.
func (consumer *SimpleConsumer) Subscribe(ctx context.Context, topic string, filter Filter) error {
	return consumer.Update(ctx, UpdateSubscribe(topic, filter))
}

// Unsubscribe ends the subscription to a topic.
func (consumer *SimpleConsumer) Unsubscribe(ctx context.Context, topic string) error {
	return consumer.Update(ctx, UpdateUnsubscribe(topic))
}
