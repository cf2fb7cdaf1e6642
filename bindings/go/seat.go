package rmqcore

import (
	"context"
	"runtime"
)

// seat is a queue on which one caller waits inside the library. That costs it one wake-up, where
// the way through a socket, the network poller and another goroutine costs several.
type seat struct {
	mailbox
}

const maxSeats = 4

// A wait there holds a thread, and for up to 10 ms one of the scheduler's processors. So there are
// few seats in the process, and always a processor to spare.
var freeSeats = func() chan *seat {
	seats := make(chan *seat, min(maxSeats, runtime.GOMAXPROCS(0)-1))
	for range cap(seats) {
		seats <- new(seat)
	}
	return seats
}()

// takeSeat gives nil if none is free.
func takeSeat() *seat {
	select {
	case s := <-freeSeats:
		if s.handle != 0 || s.open() == nil {
			return s
		}
		s.leave()
	default:
	}
	return nil
}

func (s *seat) leave() {
	if s != nil {
		freeSeats <- s
	}
}

// wait gives the completion of the seat's one operation, which it cancels if ctx ends.
func (s *seat) wait(ctx context.Context, tag tag) record {
	if ctx.Done() != nil {
		stop := context.AfterFunc(ctx, func() { s.cancel(tag) })
		defer stop()
	}
	return s.poll(forever)
}
