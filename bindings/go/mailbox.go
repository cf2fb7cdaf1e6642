package rmqcore

// #include "rmqcore.h"
import "C"

import "unsafe"

const (
	initialPollBytes = 32 << 10
	// A buffer that had to grow beyond this serves one poll only.
	maxKeptPollBytes = 1 << 20
	forever          = -1
)

// mailbox is one of the library's queues, with the buffer that its only reader polls into.
type mailbox struct {
	handle C.rmq_queue_t
	buffer []uint64 // Events must be aligned to 8 bytes.
	length C.size_t
}

func (m *mailbox) open() error {
	m.buffer = make([]uint64, initialPollBytes/8)
	return invoke(func(c *call) status { return C.rmq_queue_new(0, &m.handle, &c.err) })
}

// poll gives the events that have come, or none once the time is up.
func (m *mailbox) poll(timeoutMilliseconds C.int64_t) record {
	for buffer := m.buffer; ; {
		first := &buffer[0]
		switch C.rmq_queue_poll(m.handle, timeoutMilliseconds, unsafe.Pointer(first), C.size_t(len(buffer)*8), &m.length, nil) {
		case C.RMQ_OK:
			return unsafe.Slice((*byte)(unsafe.Pointer(first)), m.length)
		case C.RMQ_ERR_BUFFER_TOO_SMALL:
			if buffer = make([]uint64, m.length/8); m.length <= maxKeptPollBytes {
				m.buffer = buffer
			}
		default:
			return nil
		}
	}
}

// cancel has an operation complete now, if it has not yet.
func (m *mailbox) cancel(tag tag) {
	// It fails only once the queue is released, and by then every operation has completed.
	_ = invoke(func(c *call) status { return C.rmq_queue_cancel(m.handle, tag, &c.err) })
}
