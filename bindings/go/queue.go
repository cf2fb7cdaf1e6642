package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"os"
	"syscall"
	"time"
	"unsafe"
)

const (
	initialPollBytes = 32 << 10
	// A buffer that had to grow beyond this serves one poll only.
	maxKeptPollBytes = 1 << 20
)

// queue hands the events of one of the library's queues to a function, in order. Its goroutine
// sleeps on a socket, so it holds no thread.
type queue struct {
	handle C.rmq_queue_t
	wake   *os.File
	buffer []uint64 // Events must be aligned to 8 bytes.
	length C.size_t
	ended  chan struct{}
}

func newQueue(handler func(record)) (*queue, error) {
	reader, writer, err := socketPair()
	if err != nil {
		return nil, &Error{Code: ErrInternal, Message: "cannot make a wake-up socket: " + err.Error(), causes: []error{err}}
	}
	defer syscall.Close(writer)
	q := &queue{
		wake:   os.NewFile(uintptr(reader), "rmqcore queue"),
		buffer: make([]uint64, initialPollBytes/8),
		ended:  make(chan struct{}),
	}
	err = invoke(func(c *call) status {
		if code := C.rmq_queue_new(0, &q.handle, &c.err); code != C.RMQ_OK {
			return code
		}
		return C.rmq_queue_set_wake_socket(q.handle, C.int64_t(writer), &c.err)
	})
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
	events := q.poll()
	for rest := events; len(rest) > 0; {
		var event record
		event, rest = rest.split()
		handler(event)
	}
	return len(events) > 0
}

func (q *queue) poll() record {
	for buffer := q.buffer; ; {
		first := &buffer[0]
		switch C.rmq_queue_poll(q.handle, 0, unsafe.Pointer(first), C.size_t(len(buffer)*8), &q.length, nil) {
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

// cancel has an operation complete now, if it has not yet.
func (q *queue) cancel(tag tag) {
	// It fails only once the queue is released, and by then every operation has completed.
	_ = invoke(func(c *call) status { return C.rmq_queue_cancel(q.handle, tag, &c.err) })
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
