package rmqcore

// #include <stdlib.h>
// #include "rmqcore.h"
import "C"

import (
	"cmp"
	"context"
	"slices"
	"unsafe"
)

// SendMany sends messages, many at a time, and gives a receipt for each. After one has failed, the
// rest of its FIFO group are not sent. A [*BatchError] tells which failed, and their receipts are
// zero; after any other error, none is known to have been stored. If ctx ends first, the messages
// that have not left are withdrawn.
func (p *Producer) SendMany(ctx context.Context, messages []Message) ([]SendReceipt, error) {
	receipts, failures := make([]SendReceipt, len(messages)), make([]error, len(messages))
	var hooked []finishes
	if len(p.hooks) > 0 {
		messages, hooked = slices.Clone(messages), make([]finishes, len(messages))
		for i := range messages {
			if messages[i], hooked[i], failures[i] = p.runHooks(ctx, messages[i]); failures[i] != nil {
				// The library refuses an empty body, and so holds back the rest of the group.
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
	for i, finishes := range hooked {
		if !answered {
			failures[i] = err
		}
		finishes.run(p.client, receipts[i], failures[i])
	}
	if answered && err != nil {
		err = &BatchError{Errors: failures}
	}
	return receipts, err
}

// sendMany puts the array in C's memory, for cgo would refuse one in Go's if a body were part of a
// struct with pointers. That memory must be zeroed before Go stores a pointer there.
func (c *call) sendMany(messages []Message, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
	first := (*C.rmq_message_t)(C.malloc(C.size_t(len(messages)) * C.sizeof_rmq_message_t))
	defer C.free(unsafe.Pointer(first))
	clear(unsafe.Slice((*byte)(unsafe.Pointer(first)), len(messages)*C.sizeof_rmq_message_t))
	lent := unsafe.Slice(first, len(messages))
	for i := range messages {
		lent[i] = c.lend(&messages[i], 0)
		lent[i].body = c.pin(unsafe.String(unsafe.SliceData(messages[i].Body), len(messages[i].Body)))
	}
	return C.rmq_client_send_many_async(client, first, C.size_t(len(messages)), queue, tag, &c.err)
}
