package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/pprof"
	"strings"
)

// The most calls of one validator, provider or checker at a time. The library gives up on a call
// that is stuck and may ask again, but its goroutine cannot be taken back.
const maxOpenQuestions = 256

// reply answers a request.
type reply func(c *call, request C.rmq_request_t) status

// decision is the user's code, with its question, copied out of the event, bound to it.
type decision func(context.Context) (reply, error)

func answer(verdict C.uint32_t, detail string) reply {
	return func(c *call, request C.rmq_request_t) status {
		return C.rmq_request_answer(request, verdict, str(detail), &c.err)
	}
}

var (
	answerOK     = answer(C.RMQ_ANSWER_OK, "")
	answerFailed = answer(C.RMQ_ANSWER_FAILED, "")
	errGoexit    = errors.New("the application's goroutine exited without an answer")
)

func (cl *client) addServer(server func(record)) tag {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	tag := newTag()
	cl.servers[tag] = server
	return tag
}

func (cl *client) removeServer(tag tag) {
	cl.mu.Lock()
	defer cl.mu.Unlock()
	delete(cl.servers, tag)
}

func (cl *client) serve(kind C.uint32_t, server func(record)) error {
	tag := cl.addServer(server)
	return cl.invoke(func(c *call) status { return C.rmq_client_serve(cl.handle, kind, cl.main.handle, tag, &c.err) })
}

// questions serves requests that must be answered within "callback-timeout", each on a goroutine.
func (cl *client) questions(role string, bind func(record) decision) func(record) {
	open := make(chan struct{}, maxOpenQuestions)
	return func(event record) {
		request := event.head().request
		select {
		case open <- struct{}{}:
		default:
			cl.send(request, answer(C.RMQ_ANSWER_FAILED, fmt.Sprintf("the %s has not returned from %d earlier calls", role, cap(open))))
			return
		}
		decide := bind(event)
		go func() {
			defer func() { <-open }()
			ctx, cancel := context.WithTimeout(cl.lifetime, cl.callbackTimeout)
			defer cancel()
			cl.respond(ctx, role, request, decide)
		}()
	}
}

// respond answers a request, however the user's code ends.
func (cl *client) respond(ctx context.Context, role string, request C.rmq_request_t, decide decision) {
	var verdict reply
	err := errGoexit
	defer func() {
		if err != nil {
			// The Error method is the user's code too, and fmt survives its panic.
			verdict = answer(C.RMQ_ANSWER_FAILED, fmt.Sprint(err))
		}
		cl.send(request, verdict)
	}()
	if panicked := cl.guard(role, func() { verdict, err = decide(ctx) }); panicked != nil {
		err = panicked
	}
}

func (cl *client) send(request C.rmq_request_t, verdict reply) {
	err := invoke(func(c *call) status { return verdict(c, request) })
	// An invalid handle is a request that has expired, which the library has dealt with.
	if err != nil && !errors.Is(err, ErrInvalidHandle) {
		cl.report(slog.LevelError, "the application's answer was refused: "+err.Error())
		C.rmq_request_answer(request, C.RMQ_ANSWER_FAILED, str(err.Error()), nil)
	}
}

func (cl *client) serveOptions(o *options) error {
	err := cl.serve(C.RMQ_EVENT_STACK_TRACE, cl.questions("stack trace", func(record) decision { return stackTrace }))
	if err == nil && o.provider != nil {
		err = cl.serve(C.RMQ_EVENT_CREDENTIALS, cl.questions("credential provider", o.provider.bind))
	}
	if err == nil && o.checker != nil {
		err = cl.serve(C.RMQ_EVENT_CHECK_TRANSACTION, cl.questions("transaction checker", o.checker.bind))
	}
	if err == nil && o.verifier != nil {
		err = cl.serve(C.RMQ_EVENT_VERIFY_MESSAGE, cl.questions("message verifier", o.verifier.bind))
	}
	return err
}

func stackTrace(context.Context) (reply, error) {
	var stacks strings.Builder
	// This form counts equal stacks rather than repeating them, and shows no arguments.
	err := pprof.Lookup("goroutine").WriteTo(&stacks, 1)
	return answer(C.RMQ_ANSWER_OK, stacks.String()), err
}
