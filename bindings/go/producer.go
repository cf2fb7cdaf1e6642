package rmqcore

// #include "rmqcore.h"
import "C"

import "context"

// Producer sends messages. When its buffer is full, each topic's messages wait for room in order.
type Producer struct {
	*Session
	hooks     []SendHook
	finishing finishGate
}

// NewProducer makes a producer. Nothing connects until it is started.
func NewProducer(options ...Option) (*Producer, error) {
	o := gather(options)
	session, err := newSession(ProducerType, o)
	if err != nil {
		return nil, err
	}
	return &Producer{Session: session, hooks: o.sendHooks}, nil
}

// StartProducer makes a producer and starts it.
func StartProducer(ctx context.Context, options ...Option) (*Producer, error) {
	producer, err := NewProducer(options...)
	return started(ctx, producer, err)
}

// Send sends a message and waits until the server has stored it. If ctx ends first, the message is
// withdrawn, unless it has already left.
func (p *Producer) Send(ctx context.Context, message Message) (SendReceipt, error) {
	send := p.newSend()
	p.submit(ctx, send, message, 0)
	send.settle(ctx)
	return send.receipt, send.err
}

// SendAsync puts a message in the buffer, waiting only if there is no room. ctx bounds only that
// wait: if ctx ends during it, the message is withdrawn. Messages of one FIFO group leave in the
// order of these calls.
func (p *Producer) SendAsync(ctx context.Context, message Message) (*PendingSend, error) {
	send := p.newSend()
	send.detached = true
	if !p.submit(ctx, send, message, 0) {
		send.settle(ctx)
		return nil, send.err
	}
	if send.place != 0 {
		if err := send.awaitAdmitted(ctx); err != nil {
			return nil, err
		}
	}
	return send, nil
}

// Flush waits until every earlier send has its result, also those that still wait for room.
func (p *Producer) Flush(ctx context.Context) error {
	return p.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		return C.rmq_client_flush_async(client, queue, tag, &c.err)
	}, nil)
}

// Recall takes back a delayed message before it is due, by the Topic and RecallHandle of its receipt.
func (p *Producer) Recall(ctx context.Context, topic, recallHandle string) error {
	return p.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		return C.rmq_client_recall_async(client, str(topic), str(recallHandle), queue, tag, &c.err)
	}, nil)
}
