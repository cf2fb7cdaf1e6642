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

// tag ties an event to the operation, listener or request handler that it is for. newTag is unique
// in the process, because all clients share the direct queues.
type tag = C.uint64_t

var lastTag atomic.Uint64

func newTag() tag { return tag(lastTag.Add(1)) }

// client is the state of a Session. The package's goroutines refer only to this, so that a Session
// which the program has dropped can be finalized.
//
// It ends in four steps: closing (the library drains; an abort skips this), released (the handle is
// gone, and no operation can begin), closed (every operation has its result), and flushed (the
// logger, the listeners and the send hooks have finished too).
type client struct {
	handle          C.rmq_client_t
	id              string
	callbackTimeout time.Duration
	logger          *slog.Logger

	// dispatcher.go says what each dispatcher carries.
	main, logs   *dispatcher
	handlers     sync.Map      // A func(record) for each tag of requests.
	logSlots     chan struct{} // A semaphore for the goroutines that log this package's own records.
	lastLogLevel atomic.Uint32 // Stands in for "log-level" once the handle is released.
	// lifetime is the context of the user's callbacks. It ends when the handle is released.
	lifetime    context.Context
	endLifetime context.CancelFunc
	inFlight    sync.WaitGroup
	sendHooks   sync.WaitGroup
	workers     sync.Map      // Its keys are the ids of the goroutines that call the message listener.
	deliveries  chan delivery // For the workers that are idle.

	closeOnce     sync.Once
	closing       <-chan struct{} // Closed by signalClosing, or by the end of lifetime.
	signalClosing context.CancelFunc
	closeErr      error         // Set before closed is.
	closed        chan struct{} // Closed when every operation has completed after the release.
	flushed       chan struct{} // Closed when the last log records and hooks have been run too.

	mu         sync.Mutex
	operations map[tag]operation
	// sequentialOps counts the consecutive operations that began with no other in flight.
	sequentialOps uint64
	listeners     map[tag]watch
	notifications *dispatcher // For OnChange and OnEvent. Made on first use.
	released      bool
	aborted       bool
	statistics    Statistics // As of the release.
}

func newClient(config *Config, logger *slog.Logger) (*client, error) {
	defer runtime.KeepAlive(config)
	timeout, err := config.duration("callback-timeout")
	if err != nil {
		return nil, err
	}
	cl := &client{
		callbackTimeout: timeout,
		logger:          logger,
		deliveries:      make(chan delivery),
		logSlots:        make(chan struct{}, maxPendingLogs),
		closed:          make(chan struct{}),
		flushed:         make(chan struct{}),
		operations:      map[tag]operation{},
		listeners:       map[tag]watch{},
	}
	if cl.main, err = newDispatcher(cl.dispatch); err != nil {
		return nil, err
	}
	if cl.logs, err = newDispatcher(cl.forwardLog); err != nil {
		cl.main.finish()
		return nil, err
	}
	cl.lifetime, cl.endLifetime = context.WithCancel(context.Background())
	closing, signalClosing := context.WithCancel(cl.lifetime)
	cl.closing, cl.signalClosing = closing.Done(), signalClosing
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

// Close finishes a producer's sends, or lets a push consumer's listeners finish, then tells the
// server and disconnects, all within "close-timeout". An error reports unfinished work, and every
// later Close gives it again; the client is closed all the same. It may be called in any state.
//
// If ctx ends meanwhile, Close returns and the closing goes on: call Close again to wait for it, or
// [Session.Abort] to cut it short. A ctx that has already ended is ignored. Inside its own
// [MessageListener], closing a [PushConsumer] begins the close and returns nil, because the close waits
// for the listeners.
func (s *Session) Close(ctx context.Context) error {
	cl := s.client
	if ctx.Err() != nil {
		// Usually a signal has cancelled ctx. Returning now would let the program exit with messages unsent.
		ctx = context.WithoutCancel(ctx)
	}
	runtime.SetFinalizer(s, nil)
	cl.closeOnce.Do(s.beginClose)
	if cl.isInListener(ctx) {
		return nil
	}
	if err := s.WaitClosed(ctx); err != nil {
		return err
	}
	return cl.closeErr
}

func (s *Session) beginClose() {
	cl := s.client
	_, err := s.begin(func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		return C.rmq_client_close_async(client, queue, tag, &c.err)
	}, completerFunc(func(_ record, err error) {
		cl.closeErr = err
		cl.release(false)
	}), false)
	if err != nil {
		cl.release(true)
	}
	// Last, so that a listener which returns on the signal is not handed another message.
	cl.signalClosing()
}

// Closing gives a channel that is closed once a Close or an Abort has begun.
func (s *Session) Closing() <-chan struct{} { return s.client.closing }

// WaitClosed waits until something else has closed or aborted the client. It begins no close, and
// does not report the close's result: it fails only if ctx ends. Do not call it in a [MessageListener],
// for which the close waits.
func (s *Session) WaitClosed(ctx context.Context) error {
	defer runtime.KeepAlive(s)
	if err := awaitSignal(ctx, s.client.closed); err != nil {
		return err
	}
	s.client.awaitFlush(ctx)
	return nil
}

// Abort ends the client at once. The server is not told, unsent messages are lost, and calls under
// way fail with [ErrCancelled].
func (s *Session) Abort() { s.abort(context.Background()) }

func (s *Session) abort(ctx context.Context) {
	runtime.SetFinalizer(s, nil)
	s.client.abort()
	s.client.awaitFlush(ctx)
}

func (s *Session) finalize() {
	s.client.logAlways(slog.LevelWarn, "the client was dropped without Close, and is aborted")
	s.client.abort()
}

func (cl *client) abort() { cl.release(true) }

// release frees the handle, and stops the dispatchers once every operation has completed.
func (cl *client) release(aborted bool) {
	// This fails only if the handle has been released, and then the result is not used.
	statistics, _ := decode[Statistics](cl.statisticsJSON())
	cl.refreshLogLevel()
	cl.mu.Lock()
	if cl.released {
		cl.mu.Unlock()
		return
	}
	cl.released, cl.aborted, cl.statistics = true, aborted, statistics
	cl.mu.Unlock()
	C.rmq_client_release(cl.handle, nil)
	cl.endLifetime()

	go func() {
		cl.inFlight.Wait()
		cl.main.finish()
		cl.logs.finish()
		cl.finishNotifications()
		<-cl.main.ended
		close(cl.deliveries)
		close(cl.closed)
		<-cl.logs.ended
		if cl.notifications != nil {
			<-cl.notifications.ended
		}
		cl.sendHooks.Wait()
		cl.awaitPendingLogs()
		close(cl.flushed)
	}()
}

// awaitFlush waits for the logger, the listeners and the send hooks, unless they are stuck or are the caller.
func (cl *client) awaitFlush(ctx context.Context) {
	if isCalledFrom((*client).log) || isCalledFrom((*client).callListener) || isCalledFrom((*PendingSend).runFinishHooks) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, cl.callbackTimeout)
	defer cancel()
	_ = awaitSignal(ctx, cl.flushed)
}
