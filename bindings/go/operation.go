package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"context"
	"errors"
)

// operation is an asynchronous call in flight.
type operation struct {
	// Keeps the Session from being finalized meanwhile.
	owner *Session
	completer
}

// completer takes an operation's one completion. It must not run the user's code.
type completer interface {
	complete(event record, err error)
}

type completerFunc func(event record, err error)

func (f completerFunc) complete(event record, err error) { f(event, err) }

// starter is a call that begins an operation.
type starter func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status

// submission says where an operation's completion will come.
type submission struct {
	tag tag
	// direct is the caller's until its wait ends. Nil means the main dispatcher.
	direct *directQueue
}

// begin starts an operation. Unless that fails, done gets exactly one completion. awaited promises
// that the caller goes straight on to wait.
func (s *Session) begin(start starter, done completer, awaited bool) (submission, error) {
	cl, begun := s.client, submission{tag: newTag()}
	cl.mu.Lock()
	if cl.released {
		cl.mu.Unlock()
		return submission{}, closedError()
	}
	if cl.sequentialOps++; len(cl.operations) > 0 {
		cl.sequentialOps = 0
	}
	// Only a sequential caller gains from a direct queue. One lone operation proves nothing, since
	// the first of each concurrent burst is alone too, so this takes two in a row.
	sequential := cl.sequentialOps > 1
	cl.operations[begun.tag] = operation{s, done}
	cl.inFlight.Add(1)
	cl.mu.Unlock()

	queue := cl.main.handle
	if awaited && sequential {
		if begun.direct = takeDirectQueue(); begun.direct != nil {
			queue = begun.direct.handle
		}
	}
	err := cl.invoke(func(c *call) status { return start(c, cl.handle, queue, begun.tag) })
	if err != nil {
		begun.direct.putBack()
		cl.mu.Lock()
		delete(cl.operations, begun.tag)
		cl.mu.Unlock()
		cl.inFlight.Done()
		return submission{}, err
	}
	return begun, nil
}

func (cl *client) complete(event record) {
	cl.mu.Lock()
	operation, found := cl.operations[event.head().tag]
	delete(cl.operations, event.head().tag)
	closed := cl.released && !cl.aborted
	cl.mu.Unlock()
	if !found {
		return
	}
	err := event.err()
	if closed && errors.Is(err, ErrCancelled) {
		// It was the release at the end of a close that cancelled it.
		err = closedError()
	}
	operation.complete(event, err)
	cl.inFlight.Done()
}

// await runs an operation to its end. inspect, unless nil, sees the completion, whatever its result.
func (s *Session) await(ctx context.Context, start starter, inspect func(record)) error {
	if ctx.Err() != nil {
		return contextError(ctx)
	}
	var result error
	done := make(chan struct{})
	begun, err := s.begin(start, completerFunc(func(event record, err error) {
		if inspect != nil {
			inspect(event)
		}
		result = err
		close(done)
	}), true)
	if err != nil {
		return err
	}
	s.client.wait(ctx, begun, done)
	return withContextCause(ctx, result)
}

// awaitData is await for an operation whose result is its completion's data.
func (s *Session) awaitData(ctx context.Context, start starter) (data []byte, err error) {
	err = s.await(ctx, start, func(event record) { data = event.bytes(event.head().data) })
	return data, err
}

// wait returns when done is closed. If ctx ends it cancels the operation, but still waits for the
// completion, so that a result which wins the race, such as received messages, is not lost.
func (cl *client) wait(ctx context.Context, begun submission, done <-chan struct{}) {
	if begun.direct != nil {
		defer begun.direct.putBack()
		cl.complete(begun.direct.wait(ctx, begun.tag))
		return
	}
	select {
	case <-done:
	case <-ctx.Done():
		cl.main.cancel(begun.tag)
		<-done
	}
}

// awaitSignal waits until done is closed, which wins over a ctx that has ended too.
func awaitSignal(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
	case <-ctx.Done():
	}
	select {
	case <-done:
		return nil
	default:
		return contextError(ctx)
	}
}

// withContextCause replaces ErrCancelled with the context's error, if the context has ended.
func withContextCause(ctx context.Context, err error) error {
	if errors.Is(err, ErrCancelled) && ctx.Err() != nil {
		return contextError(ctx)
	}
	return err
}
