package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"os"
	"syscall"
	"time"
)

// queue hands the events of one of the library's queues to a function, in order. Its goroutine
// sleeps on a socket, so it holds no thread.
type queue struct {
	mailbox
	wake  *os.File
	ended chan struct{}
}

func newQueue(handler func(record)) (*queue, error) {
	reader, writer, err := socketPair()
	if err != nil {
		return nil, &Error{Code: ErrInternal, Message: "cannot make a wake-up socket: " + err.Error(), causes: []error{err}}
	}
	defer syscall.Close(writer)
	q := &queue{wake: os.NewFile(uintptr(reader), "rmqcore queue"), ended: make(chan struct{})}
	if err = q.open(); err == nil {
		err = invoke(func(c *call) status { return C.rmq_queue_set_wake_socket(q.handle, C.int64_t(writer), &c.err) })
	}
	if err != nil {
		q.release()
		return nil, err
	}
	go q.run(handler)
	return q, nil
}

func socketPair() (reader, writer int, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return 0, 0, err
	}
	syscall.CloseOnExec(ends[0])
	syscall.CloseOnExec(ends[1])
	if err := syscall.SetNonblock(ends[0], true); err != nil {
		syscall.Close(ends[0])
		syscall.Close(ends[1])
		return 0, 0, err
	}
	return ends[0], ends[1], nil
}

func (q *queue) run(handler func(record)) {
	defer q.release()
	signals := make([]byte, 256)
	for {
		if _, err := q.wake.Read(signals); err != nil {
			break
		}
		q.dispatch(handler)
	}
	for q.dispatch(handler) {
	}
}

// dispatch polls once, and tells whether there were events.
func (q *queue) dispatch(handler func(record)) bool {
	events := q.poll(0)
	for rest := events; len(rest) > 0; {
		var event record
		event, rest = rest.split()
		handler(event)
	}
	return len(events) > 0
}

// finish has the goroutine hand over the events that remain, and end.
func (q *queue) finish() {
	_ = q.wake.SetReadDeadline(time.Unix(0, 1))
}

func (q *queue) release() {
	C.rmq_queue_release(q.handle, nil)
	q.wake.Close()
	close(q.ended)
}
