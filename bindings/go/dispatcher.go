package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"context"
	"runtime"
	"syscall"
	"unsafe"
)

// The library never calls into Go. It puts events on completion queues, and a dispatcher is the
// goroutine that drains one. A client has up to three: main (completions and requests), logs, and
// notifications (OnChange and OnEvent).
//
// A dispatcher is asleep (on a socket that the library writes to), draining (it polls, and handles
// each event in order), finishing (after finish: it drains until the queue is empty), or ended (the
// queue is released).
//
// Invariant: main never runs or waits for the application's code, so every operation completes,
// exactly once, however stuck that code is. The other two do wait for it, which leaves the backlog of
// a slow logger or listener in the library's bounded queue.

const (
	initialPollBytes = 32 << 10
	// A buffer that had to grow beyond this serves one poll only.
	maxKeptPollBytes = 1 << 20
	forever          = -1
)

// completionQueue is one of the library's queues, with the buffer that its only reader polls into.
type completionQueue struct {
	handle C.rmq_queue_t
	buffer []uint64 // Events must be aligned to 8 bytes.
	length C.size_t
}

func (q *completionQueue) open() error {
	q.buffer = make([]uint64, initialPollBytes/8)
	return invoke(func(c *call) status { return C.rmq_queue_new(0, &q.handle, &c.err) })
}

// poll gives the queued events, or none after the timeout. They are valid until the next poll.
func (q *completionQueue) poll(timeoutMilliseconds C.int64_t) record {
	for buffer := q.buffer; ; {
		first := &buffer[0]
		switch C.rmq_queue_poll(q.handle, timeoutMilliseconds, unsafe.Pointer(first), C.size_t(len(buffer)*8), &q.length, nil) {
		case C.RMQ_OK:
			return unsafe.Slice((*byte)(unsafe.Pointer(first)), q.length)
		case C.RMQ_ERR_BUFFER_TOO_SMALL:
			if buffer = make([]uint64, q.length/8); q.length <= maxKeptPollBytes {
				q.buffer = buffer
			}
		default:
			return nil
		}
	}
}

// cancel makes an operation complete as cancelled, unless it already has a result.
func (q *completionQueue) cancel(tag tag) {
	// It fails only once the queue is released, and by then every operation has completed.
	_ = invoke(func(c *call) status { return C.rmq_queue_cancel(q.handle, tag, &c.err) })
}

// dispatcher hands the events of one queue to a function, in order.
type dispatcher struct {
	completionQueue
	wake  *wakeSocket
	ended chan struct{}
}

func newDispatcher(handler func(record)) (*dispatcher, error) {
	d := &dispatcher{ended: make(chan struct{})}
	if err := d.open(); err != nil {
		return nil, err
	}
	var reader, writer C.int64_t
	// macOS makes a socket close-on-exec only in a second step.
	syscall.ForkLock.RLock()
	err := invoke(func(c *call) status { return C.rmq_wake_socket_pair(&reader, &writer, &c.err) })
	syscall.ForkLock.RUnlock()
	if err == nil {
		err = invoke(func(c *call) status { return C.rmq_queue_set_wake_socket(d.handle, writer, &c.err) })
		if err == nil {
			d.wake, err = newWakeSocket(reader, writer)
		}
		if err != nil {
			C.rmq_wake_socket_close(reader, nil)
			C.rmq_wake_socket_close(writer, nil)
		}
	}
	if err != nil {
		C.rmq_queue_release(d.handle, nil)
		return nil, err
	}
	go d.run(handler)
	return d, nil
}

func (d *dispatcher) run(handler func(record)) {
	defer d.release()
	for d.wake.wait() {
		d.dispatch(handler)
	}
	for d.dispatch(handler) {
	}
}

// dispatch polls once, and tells whether there were events.
func (d *dispatcher) dispatch(handler func(record)) bool {
	events := d.poll(0)
	for rest := events; len(rest) > 0; {
		var event record
		event, rest = rest.split()
		handler(event)
	}
	return len(events) > 0
}

// finish makes the goroutine handle the remaining events, and end.
func (d *dispatcher) finish() { d.wake.interrupt() }

func (d *dispatcher) release() {
	C.rmq_queue_release(d.handle, nil)
	d.wake.close()
	close(d.ended)
}

// dispatch handles one event of the main dispatcher.
func (cl *client) dispatch(event record) {
	switch head := event.head(); {
	case head.request != 0:
		if handler, found := cl.handlers.Load(head.tag); found {
			handler.(func(record))(event)
		}
	case head.kind < C.RMQ_EVENT_LOG:
		cl.complete(event)
	}
}

// directQueue is a queue that one caller polls itself, blocking inside the library. That costs one
// wake-up, where the path through the socket, the network poller and a dispatcher costs several.
type directQueue struct{ completionQueue }

const maxDirectQueues = 4

// A blocking poll holds a thread, and for up to 10 ms one of the scheduler's processors. So the
// process has few direct queues, and always a processor to spare.
var freeDirectQueues = func() chan *directQueue {
	free := make(chan *directQueue, min(maxDirectQueues, runtime.GOMAXPROCS(0)-1))
	for range cap(free) {
		free <- new(directQueue)
	}
	return free
}()

// takeDirectQueue gives nil if none is free.
func takeDirectQueue() *directQueue {
	select {
	case q := <-freeDirectQueues:
		if q.handle != 0 || q.open() == nil {
			return q
		}
		q.putBack()
	default:
	}
	return nil
}

func (q *directQueue) putBack() {
	if q != nil {
		freeDirectQueues <- q
	}
}

// wait gives the completion of the queue's one operation, which it cancels if ctx ends.
func (q *directQueue) wait(ctx context.Context, tag tag) record {
	if ctx.Done() != nil {
		stop := context.AfterFunc(ctx, func() { q.cancel(tag) })
		defer stop()
	}
	return q.poll(forever)
}
