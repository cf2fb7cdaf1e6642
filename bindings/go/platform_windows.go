package rmqcore

// #include "rmqcore.h"
import "C"

import "sync"

// wakeSocket is where a dispatcher sleeps: inside the library, which holds a thread. Before Go 1.25,
// the network poller takes no socket that was made elsewhere.
type wakeSocket struct {
	reader    C.int64_t
	interrupt func()
}

// newWakeSocket takes over a pair whose writer a queue has duplicated.
func newWakeSocket(reader, writer C.int64_t) (*wakeSocket, error) {
	return &wakeSocket{reader, sync.OnceFunc(func() { C.rmq_wake_socket_close(writer, nil) })}, nil
}

// wait sleeps until the queue has events. It gives false after interrupt.
func (s *wakeSocket) wait() bool { return C.rmq_wake_socket_wait(s.reader, nil) == C.RMQ_OK }

func (s *wakeSocket) close() {
	s.interrupt()
	C.rmq_wake_socket_close(s.reader, nil)
}
