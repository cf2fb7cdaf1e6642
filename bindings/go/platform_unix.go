//go:build unix

package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"os"
	"syscall"
	"time"
)

// This file and platform_windows.go have the same items, and all that depends on the system.

// wakeSocket is where a dispatcher sleeps: in Go's network poller, so that it holds no thread.
type wakeSocket struct {
	reader  *os.File
	signals [256]byte
}

// newWakeSocket takes over a pair whose writer a queue has duplicated, unless it fails.
func newWakeSocket(reader, writer C.int64_t) (*wakeSocket, error) {
	if err := syscall.SetNonblock(int(reader), true); err != nil {
		return nil, &Error{Code: ErrInternal, Message: "cannot use the wake-up socket: " + err.Error(), causes: []error{err}}
	}
	// rmq_wake_socket_close would shut the queue's duplicate down too.
	syscall.Close(int(writer))
	return &wakeSocket{reader: os.NewFile(uintptr(reader), "rmqcore queue")}, nil
}

// wait sleeps until the queue has events. It gives false after interrupt.
func (s *wakeSocket) wait() bool {
	_, err := s.reader.Read(s.signals[:])
	return err == nil
}

func (s *wakeSocket) interrupt() { _ = s.reader.SetReadDeadline(time.Unix(0, 1)) }

func (s *wakeSocket) close() { s.reader.Close() }
