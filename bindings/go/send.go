package rmqcore

/*
#include <stdlib.h>
#include "rmqcore.h"

// The body is a separate argument, because cgo's pointer check would refuse a message whose body is
// an array inside a Go struct with pointers.
static int32_t enqueue_with_body(rmq_client_t client, const rmq_message_v2_t *message, const char *body,
                                 size_t length, uint64_t *place, rmq_queue_t queue, uint64_t tag,
                                 rmq_error_t *error) {
    rmq_message_v2_t whole = *message;
    whole.message.body.ptr = body;
    whole.message.body.len = length;
    return rmq_client_enqueue_async(client, &whole.message, place, queue, tag, error);
}
*/
import "C"

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"
)

// PendingSend is a message in a producer's buffer. It has its result within "send-timeout".
type PendingSend struct {
	producer    *Producer
	submission  submission
	finishHooks finishHooks
	// detached means that no caller waits in awaitResult.
	detached bool
	// place identifies the message in the library's admission queue. It is zero if there was room.
	place C.uint64_t
	// waitErr is why that wait was given up. It stands in for the ErrCancelled of the withdrawal.
	waitErr atomic.Pointer[error]

	done              chan struct{}
	receipt           SendReceipt
	transactionHandle string
	err               error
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
// unless its RPC has started.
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
		message, send.finishHooks, err = p.runHooks(ctx, message)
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

// lend converts all of a message but its body, and pins its strings until the call ends.
func (c *call) lend(message *Message, flags C.uint32_t) C.rmq_message_v2_t {
	if message.HasPriority {
		flags |= C.RMQ_MESSAGE_HAS_PRIORITY
	}
	lent := C.rmq_message_t{
		size:          C.sizeof_rmq_message_v2_t,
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
	return C.rmq_message_v2_t{message: lent, lite_topic: c.pin(message.LiteTopic)}
}

func (send *PendingSend) complete(event record, err error) {
	if cause := send.waitErr.Load(); cause != nil && errors.Is(err, ErrCancelled) {
		err = *cause
	}
	if send.err = err; err == nil {
		send.receipt, send.transactionHandle = event.sent()
	}
	if !send.detached || len(send.finishHooks) == 0 {
		close(send.done)
		return
	}
	send.producer.client.sendHooks.Add(1)
	send.producer.finishing.enter()
	go send.runFinishHooks()
}

// awaitResult waits for the result on the sender's goroutine, and runs the finish hooks there.
func (send *PendingSend) awaitResult(ctx context.Context) {
	send.producer.client.wait(ctx, send.submission, send.done)
	send.err = withContextCause(ctx, send.err)
	send.finishHooks.run(send.producer.client, send.receipt, send.err)
}

// SendMany sends messages, many at a time, and gives a receipt for each. After one has failed, the
// rest of its FIFO group are not sent. A [*BatchError] tells which failed, and their receipts are
// zero; after any other error, none is known to have been stored. If ctx ends first, the messages
// whose RPCs have not started are withdrawn.
func (p *Producer) SendMany(ctx context.Context, messages []Message) ([]SendReceipt, error) {
	receipts, failures := make([]SendReceipt, len(messages)), make([]error, len(messages))
	var hooked []finishHooks
	if len(p.hooks) > 0 {
		messages, hooked = slices.Clone(messages), make([]finishHooks, len(messages))
		for i := range messages {
			if messages[i], hooked[i], failures[i] = p.runHooks(ctx, messages[i]); failures[i] != nil {
				// The library fails a message with an empty body, and with it the rest of its FIFO group.
				messages[i].Body = nil
			}
		}
	}
	answered := false
	err := p.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		return c.sendMany(messages, client, queue, tag)
	}, func(event record) {
		if answered = event.head().kind == C.RMQ_EVENT_SENT_MANY; answered {
			for i, outcome := range elements[C.rmq_send_outcome_t](event, view[C.rmq_sent_many_event_t](event).outcomes) {
				receipt, err := event.outcome(outcome)
				receipts[i], failures[i] = receipt, cmp.Or(failures[i], err)
			}
		}
	})
	for i, finishHooks := range hooked {
		if !answered {
			failures[i] = err
		}
		finishHooks.run(p.client, receipts[i], failures[i])
	}
	if answered && err != nil {
		err = &BatchError{Errors: failures}
	}
	return receipts, err
}

// sendMany puts the array in C's memory, for cgo would refuse one in Go's if a body were part of a
// struct with pointers. That memory must be zeroed before Go stores a pointer there.
func (c *call) sendMany(messages []Message, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
	first := (*C.rmq_message_v2_t)(C.malloc(C.size_t(len(messages)) * C.sizeof_rmq_message_v2_t))
	defer C.free(unsafe.Pointer(first))
	clear(unsafe.Slice((*byte)(unsafe.Pointer(first)), len(messages)*C.sizeof_rmq_message_v2_t))
	lent := unsafe.Slice(first, len(messages))
	for i := range messages {
		lent[i] = c.lend(&messages[i], 0)
		lent[i].message.body = c.pin(unsafe.String(unsafe.SliceData(messages[i].Body), len(messages[i].Body)))
	}
	return C.rmq_client_send_many_async(client, &first.message, C.size_t(len(messages)), queue, tag, &c.err)
}

// SendHook is called before each send, on the sender's goroutine. It may change message, which is a
// copy but for the bytes of its Body, and whose Properties is never nil. Unless finish is nil, it is
// then called once with the result, before the sender gets that. A panic in the hook fails the send;
// one in finish is only logged.
type SendHook func(ctx context.Context, message *Message) (finish func(SendReceipt, error))

// finishHooks is what the hooks of one message have returned, outermost first.
type finishHooks []func(SendReceipt, error)

func (p *Producer) runHooks(ctx context.Context, message Message) (Message, finishHooks, error) {
	var returned finishHooks
	ctx = context.WithValue(ctx, sessionKey{}, p.Session)
	properties := make(map[string]string, len(message.Properties))
	maps.Copy(properties, message.Properties)
	message.Keys, message.Properties = slices.Clone(message.Keys), properties
	err := p.client.guard("send hook", func() {
		for _, hook := range p.hooks {
			if finish := hook(ctx, &message); finish != nil {
				returned = append(returned, finish)
			}
		}
	})
	if err != nil {
		err = errorf(ErrInvalidMessage, "%v", err)
	}
	return message, returned, err
}

func (f finishHooks) run(cl *client, receipt SendReceipt, err error) {
	for i := len(f) - 1; i >= 0; i-- {
		_ = cl.guard("send hook", func() { f[i](receipt, err) })
	}
}

// runFinishHooks runs the finish hooks of an asynchronous send. isCalledFrom looks for it on the stack.
func (send *PendingSend) runFinishHooks() {
	defer send.producer.client.sendHooks.Done()
	defer close(send.done)
	defer send.producer.finishing.leave()
	send.finishHooks.run(send.producer.client, send.receipt, send.err)
}

// SendAsync waits while the finish hooks of this many asynchronous sends are running.
const maxFinishing = 1024

// finishLimiter counts those sends. It never delays a hook, for which another hook may be waiting.
type finishLimiter struct {
	mu      sync.Mutex
	running int
	opened  chan struct{} // Nil below the limit. Closed when the count drops below it again.
}

func (g *finishLimiter) enter() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.running++; g.running == maxFinishing {
		g.opened = make(chan struct{})
	}
}

func (g *finishLimiter) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.running == maxFinishing {
		close(g.opened)
		g.opened = nil
	}
	g.running--
}

// awaitFinishing is back-pressure: stuck finish hooks block senders instead of piling up goroutines.
// A finish hook that sends is exempt, since it would wait for itself.
func (p *Producer) awaitFinishing(ctx context.Context) {
	p.finishing.mu.Lock()
	opened := p.finishing.opened
	p.finishing.mu.Unlock()
	if opened == nil || isCalledFrom((*PendingSend).runFinishHooks) {
		return
	}
	select {
	case <-opened:
	case <-ctx.Done():
	case <-p.client.lifetime.Done():
	}
}
