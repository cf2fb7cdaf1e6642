package rmqcore

/*
#include "rmqcore.h"

// The body goes apart from the message. cgo would otherwise refuse one that is an array inside a
// Go struct with pointers.
static int32_t send_with_body(rmq_client_t client, const rmq_message_t *message, const char *body,
                              size_t length, rmq_queue_t queue, uint64_t tag, rmq_error_t *error) {
    rmq_message_t whole = *message;
    whole.body.ptr = body;
    whole.body.len = length;
    return rmq_client_send_async(client, &whole, queue, tag, error);
}
*/
import "C"

import (
	"cmp"
	"context"
	"errors"
	"time"
)

// PendingSend is a message in a producer's buffer. It has its result within "send-timeout".
type PendingSend struct {
	producer   *Producer
	submission submission
	finishes   finishes
	// detached means that no caller waits in settle.
	detached bool

	done    chan struct{}
	receipt SendReceipt
	ticket  string
	err     error
}

// Done is closed when the result is known.
func (send *PendingSend) Done() <-chan struct{} { return send.done }

// Wait gives the result. If ctx ends first, the send goes on, and Wait may be called again.
func (send *PendingSend) Wait(ctx context.Context) (SendReceipt, error) {
	if err := awaitSignal(ctx, send.done); err != nil {
		return SendReceipt{}, err
	}
	return send.receipt, send.err
}

// Cancel makes the result [ErrCancelled], unless it is known already. The message is withdrawn,
// unless it has already left.
func (send *PendingSend) Cancel() { send.producer.client.main.cancel(send.submission.tag) }

func (p *Producer) newSend() *PendingSend {
	return &PendingSend{producer: p, done: make(chan struct{})}
}

// submit runs the hooks and puts the message in the buffer. If it cannot, that is the send's result.
func (p *Producer) submit(ctx context.Context, send *PendingSend, message Message, flags C.uint32_t) bool {
	var err error
	if len(p.hooks) > 0 {
		if send.detached {
			p.awaitFinishing(ctx)
		}
		message, send.finishes, err = p.runHooks(ctx, message)
	}
	if err == nil {
		err = p.admit(ctx, send, &message, flags)
	}
	if err != nil {
		send.err = err
		close(send.done)
	}
	return err == nil
}

// admit puts the message in the buffer, behind the senders that already wait for room.
func (p *Producer) admit(ctx context.Context, send *PendingSend, message *Message, flags C.uint32_t) error {
	if ctx.Err() != nil {
		return contextError(ctx)
	}
	if p.waiting.Load() == 0 {
		if err := p.offer(send, message, flags); !errors.Is(err, ErrBufferFull) {
			return err
		}
	}
	p.waiting.Add(1)
	defer p.waiting.Add(-1)
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return contextError(ctx)
	}
	for {
		if err := p.offer(send, message, flags); !errors.Is(err, ErrBufferFull) {
			return err
		}
		err := p.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
			return C.rmq_client_wait_for_room_async(client, queue, tag, &c.err)
		}, nil)
		if err != nil {
			return err
		}
	}
}

func (p *Producer) offer(send *PendingSend, message *Message, flags C.uint32_t) (err error) {
	send.submission, err = p.begin(func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		c.message = c.lend(message, flags)
		return C.send_with_body(client, &c.message, chars(message.Body), C.size_t(len(message.Body)), queue, tag, &c.err)
	}, send, !send.detached)
	return err
}

// lend lends all of a message but its body.
func (c *call) lend(message *Message, flags C.uint32_t) C.rmq_message_t {
	if message.HasPriority {
		flags |= C.RMQ_MESSAGE_HAS_PRIORITY
	}
	lent := C.rmq_message_t{
		size:          C.sizeof_rmq_message_t,
		flags:         flags,
		topic:         c.pin(message.Topic),
		tag:           c.pin(message.Tag),
		message_group: c.pin(message.MessageGroup),
		trace_context: c.pin(message.TraceContext),
		priority:      C.uint32_t(message.Priority),
	}
	if !message.DeliverAt.IsZero() {
		// Rounded up, so that it is never early. Zero would mean that it is not delayed.
		lent.deliver_at_ms = C.int64_t(cmp.Or(message.DeliverAt.Add(time.Millisecond-1).UnixMilli(), 1))
	}
	if first := len(c.texts); len(message.Keys) > 0 {
		for _, key := range message.Keys {
			c.addText(key)
		}
		lent.keys, lent.key_count = array(c, c.texts[first:])
	}
	if first := len(c.pairs); len(message.Properties) > 0 {
		for key, value := range message.Properties {
			c.addPair(key, value)
		}
		lent.properties, lent.property_count = array(c, c.pairs[first:])
	}
	return lent
}

func (send *PendingSend) complete(event record, err error) {
	if send.err = err; err == nil {
		send.receipt, send.ticket = event.sent()
	}
	if !send.detached || len(send.finishes) == 0 {
		close(send.done)
		return
	}
	send.producer.client.sendHooks.Add(1)
	send.producer.finishing.enter()
	go send.finishApart()
}

// settle waits for the result on the sender's goroutine, and tells the hooks there.
func (send *PendingSend) settle(ctx context.Context) {
	send.producer.client.wait(ctx, send.submission, send.done)
	send.err = blame(ctx, send.err)
	send.finishes.run(send.producer.client, send.receipt, send.err)
}
