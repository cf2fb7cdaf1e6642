package rmqcore

/*
#include "rmqcore.h"

// The body goes apart from the message. cgo would otherwise refuse one that is an array inside a
// Go struct with pointers.
static int32_t enqueue_with_body(rmq_client_t client, const rmq_message_t *message, const char *body,
                                 size_t length, uint64_t *place, rmq_queue_t queue, uint64_t tag,
                                 rmq_error_t *error) {
    rmq_message_t whole = *message;
    whole.body.ptr = body;
    whole.body.len = length;
    return rmq_client_enqueue_async(client, &whole, place, queue, tag, error);
}
*/
import "C"

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// PendingSend is a message in a producer's buffer. It has its result within "send-timeout".
type PendingSend struct {
	producer   *Producer
	submission submission
	finishes   finishes
	// detached means that no caller waits in settle.
	detached bool
	// place is not zero if the message had to wait for room.
	place C.uint64_t
	// waitErr is why that wait was given up. It stands in for the ErrCancelled of the withdrawal.
	waitErr atomic.Pointer[error]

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

// submit runs the hooks and hands the message to the library. If it cannot, that is the send's result.
func (p *Producer) submit(ctx context.Context, send *PendingSend, message Message, flags C.uint32_t) bool {
	var err error
	if len(p.hooks) > 0 {
		if send.detached {
			p.awaitFinishing(ctx)
		}
		message, send.finishes, err = p.runHooks(ctx, message)
	}
	if err == nil {
		err = p.enqueue(ctx, send, &message, flags)
	}
	if err != nil {
		send.err = err
		close(send.done)
	}
	return err == nil
}

func (p *Producer) enqueue(ctx context.Context, send *PendingSend, message *Message, flags C.uint32_t) (err error) {
	if ctx.Err() != nil {
		return contextError(ctx)
	}
	send.submission, err = p.begin(func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		c.message = c.lend(message, flags)
		return C.enqueue_with_body(client, &c.message, chars(message.Body), C.size_t(len(message.Body)), &send.place, queue, tag, &c.err)
	}, send, !send.detached)
	return err
}

// awaitAdmitted waits until the message is in the buffer. If that fails it withdraws the message,
// and gives the result that the hooks got, which is nil if the server's answer won the race.
func (send *PendingSend) awaitAdmitted(ctx context.Context) error {
	err := send.producer.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		return C.rmq_client_wait_admitted_async(client, send.place, queue, tag, &c.err)
	}, nil)
	if err == nil {
		return nil
	}
	send.waitErr.Store(&err)
	send.Cancel()
	<-send.done
	return send.err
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
	if cause := send.waitErr.Load(); cause != nil && errors.Is(err, ErrCancelled) {
		err = *cause
	}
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
