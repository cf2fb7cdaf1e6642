package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"sync"
	"time"
)

// tag ties an event to the operation, listener or request handler that it is for.
type tag = C.uint64_t

// client is what stands behind a Session. The package's goroutines refer only to this, so that a
// Session which the program has dropped can be finalized.
type client struct {
	handle          C.rmq_client_t
	id              string
	clientType      ClientType
	callbackTimeout time.Duration
	logger          *slog.Logger

	// main carries completions and requests, and never waits for the user's code. logs does, so
	// that a slow logger leaves its records in the library's bounded queue.
	main, logs *queue
	reporters  chan struct{}
	// lifetime is the context of the user's callbacks. It ends when the handle is released.
	lifetime    context.Context
	endLifetime context.CancelFunc
	underWay    sync.WaitGroup
	sendHooks   sync.WaitGroup
	consuming   sync.Map // Its keys are the ids of the goroutines that are in the message listener.

	closeOnce sync.Once
	closeErr  error         // Set before closed is.
	closed    chan struct{} // Closed when every operation has completed after the release.
	flushed   chan struct{} // Closed when the last log records and hooks have been run too.

	mu         sync.Mutex
	lastTag    tag
	operations map[tag]operation
	servers    map[tag]func(record)
	listeners  map[tag]subscription
	notices    *queue // Like logs, for the listeners. Made on first use.
	released   bool
	aborted    bool
	statistics Statistics // As of the release.
}

// operation is an asynchronous call under way.
type operation struct {
	// A client with work under way is not garbage.
	owner *Session
	completer
}

// completer takes an operation's one completion. It runs on the main queue's goroutine.
type completer interface {
	complete(event record, err error)
}

type completerFunc func(event record, err error)

func (f completerFunc) complete(event record, err error) { f(event, err) }

// starter is a call that begins an operation.
type starter func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status

func newClient(config *Config, logger *slog.Logger) (*client, error) {
	defer runtime.KeepAlive(config)
	timeout, err := config.Get("callback-timeout")
	if err != nil {
		return nil, err
	}
	cl := &client{
		clientType: config.ClientType(),
		logger:     logger,
		reporters:  make(chan struct{}, maxReporters),
		closed:     make(chan struct{}),
		flushed:    make(chan struct{}),
		operations: map[tag]operation{},
		servers:    map[tag]func(record){},
		listeners:  map[tag]subscription{},
	}
	if cl.callbackTimeout, err = time.ParseDuration(timeout); err != nil {
		return nil, err
	}
	if cl.main, err = newQueue(cl.dispatch); err != nil {
		return nil, err
	}
	if cl.logs, err = newQueue(cl.forwardLog); err != nil {
		cl.main.finish()
		return nil, err
	}
	cl.lifetime, cl.endLifetime = context.WithCancel(context.Background())
	if err := cl.open(config); err != nil {
		cl.abort()
		return nil, err
	}
	return cl, nil
}

func (cl *client) open(config *Config) error {
	err := invoke(func(c *call) status { return C.rmq_client_new(config.handle, c.userAgent(), &cl.handle, &c.err) })
	if err != nil {
		return err
	}
	id, err := read(invoke, func(c *call, buffer *C.char, capacity C.size_t) status {
		return C.rmq_client_get_id(cl.handle, buffer, capacity, &c.length, &c.err)
	})
	if err != nil {
		return err
	}
	cl.id = string(id)
	return invoke(func(c *call) status {
		return C.rmq_client_watch(cl.handle, C.RMQ_EVENT_LOG, cl.logs.handle, 0, nil, &c.err)
	})
}

// invoke makes a call on the client's handle, which is invalid only once the client is closed.
func (cl *client) invoke(function func(*call) status) error {
	err := invoke(function)
	if errors.Is(err, ErrInvalidHandle) {
		return closedError()
	}
	return err
}

// dispatch takes one event of the main queue.
func (cl *client) dispatch(event record) {
	switch head := event.head(); {
	case head.request != 0:
		cl.mu.Lock()
		serve := cl.servers[head.tag]
		cl.mu.Unlock()
		if serve != nil {
			serve(event)
		}
	case head.kind < C.RMQ_EVENT_LOG:
		cl.complete(event)
	}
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
	cl.underWay.Done()
}

// begin starts an operation. Unless that fails, done gets exactly one completion.
func (s *Session) begin(start starter, done completer) (tag, error) {
	cl := s.client
	cl.mu.Lock()
	if cl.released {
		cl.mu.Unlock()
		return 0, closedError()
	}
	cl.lastTag++
	tag := cl.lastTag
	cl.operations[tag] = operation{s, done}
	cl.underWay.Add(1)
	cl.mu.Unlock()

	err := cl.invoke(func(c *call) status { return start(c, cl.handle, cl.main.handle, tag) })
	if err != nil {
		cl.mu.Lock()
		delete(cl.operations, tag)
		cl.mu.Unlock()
		cl.underWay.Done()
	}
	return tag, err
}

// await runs an operation to its end. inspect, unless nil, sees the completion, whatever its result.
func (s *Session) await(ctx context.Context, start starter, inspect func(record)) error {
	if ctx.Err() != nil {
		return contextError(ctx)
	}
	var result error
	done := make(chan struct{})
	tag, err := s.begin(start, completerFunc(func(event record, err error) {
		if inspect != nil {
			inspect(event)
		}
		result = err
		close(done)
	}))
	if err != nil {
		return err
	}
	s.client.wait(ctx, tag, done)
	return blame(ctx, result)
}

// awaitData is await for an operation whose result is its completion's data.
func (s *Session) awaitData(ctx context.Context, start starter) (data []byte, err error) {
	err = s.await(ctx, start, func(event record) { data = event.bytes(event.head().data) })
	return data, err
}

// wait returns when done is closed, and hurries that by a cancel when ctx ends. So a result that
// wins the race, such as received messages, is not lost.
func (cl *client) wait(ctx context.Context, tag tag, done <-chan struct{}) {
	select {
	case <-done:
	case <-ctx.Done():
		cl.main.cancel(tag)
		<-done
	}
}

// blame names the context as the cause of the cancel that it brought about.
func blame(ctx context.Context, err error) error {
	if errors.Is(err, ErrCancelled) && ctx.Err() != nil {
		return contextError(ctx)
	}
	return err
}
