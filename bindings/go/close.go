package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"context"
	"log/slog"
	"runtime"
)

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
	runtime.SetFinalizer(s, nil)
	cl.closeOnce.Do(s.beginClose)
	if cl.isInListener(ctx) {
		return nil
	}
	if ctx.Err() != nil {
		// Its end is usually why the program stops. Returning now would let it exit with messages unsent.
		ctx = context.WithoutCancel(ctx)
	}
	if err := awaitSignal(ctx, cl.closed); err != nil {
		return err
	}
	cl.awaitFlush(ctx)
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
	s.client.report(slog.LevelWarn, "the client was dropped without Close, and is aborted")
	s.client.abort()
}

func (cl *client) abort() { cl.release(true) }

// release gives the handle back, and winds the queues down once they have nothing more to tell.
func (cl *client) release(aborted bool) {
	// This fails only if the handle has been released, and then the result is not used.
	statistics, _ := cl.readStatistics()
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
		cl.underWay.Wait()
		cl.main.finish()
		cl.logs.finish()
		cl.finishNotices()
		<-cl.main.ended
		close(cl.deliveries)
		close(cl.closed)
		<-cl.logs.ended
		if cl.notices != nil {
			<-cl.notices.ended
		}
		cl.sendHooks.Wait()
		cl.awaitReports()
		close(cl.flushed)
	}()
}

// awaitFlush waits for the logger, the listeners and the send hooks, unless they are stuck or are the caller.
func (cl *client) awaitFlush(ctx context.Context) {
	if isCalledFrom((*client).log) || isCalledFrom((*client).tell) || isCalledFrom((*PendingSend).finishApart) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, cl.callbackTimeout)
	defer cancel()
	_ = awaitSignal(ctx, cl.flushed)
}
