package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// tag ties an event to the operation, listener or request handler that it is for. Clients take
// turns at the seats, so no two of them use the same one.
type tag = C.uint64_t

var lastTag atomic.Uint64

func newTag() tag { return tag(lastTag.Add(1)) }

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
	workers     sync.Map      // Its keys are the ids of the goroutines that call the message listener.
	deliveries  chan delivery // For the workers that are idle.

	closeOnce sync.Once
	closeErr  error         // Set before closed is.
	closed    chan struct{} // Closed when every operation has completed after the release.
	flushed   chan struct{} // Closed when the last log records and hooks have been run too.

	mu         sync.Mutex
	operations map[tag]operation
	// alone counts the latest operations in a row that began with no other under way.
	alone      uint64
	servers    map[tag]func(record)
	listeners  map[tag]watch
	notices    *queue // Like logs, for the listeners. Made on first use.
	released   bool
	aborted    bool
	statistics Statistics // As of the release.
}

func newClient(config *Config, logger *slog.Logger) (*client, error) {
	defer runtime.KeepAlive(config)
	timeout, err := config.duration("callback-timeout")
	if err != nil {
		return nil, err
	}
	cl := &client{
		clientType:      config.ClientType(),
		callbackTimeout: timeout,
		logger:          logger,
		deliveries:      make(chan delivery),
		reporters:       make(chan struct{}, maxReporters),
		closed:          make(chan struct{}),
		flushed:         make(chan struct{}),
		operations:      map[tag]operation{},
		servers:         map[tag]func(record){},
		listeners:       map[tag]watch{},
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
