package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"strings"
)

// reply answers a request.
type reply func(c *call, request C.rmq_request_t) status

// callback is a call of the application's code, bound to arguments that were copied out of the event.
type callback func(context.Context) (reply, error)

func answer(code C.uint32_t, detail string) reply {
	return func(c *call, request C.rmq_request_t) status {
		return C.rmq_request_answer(request, code, str(detail), &c.err)
	}
}

var (
	answerOK     = answer(C.RMQ_ANSWER_OK, "")
	answerFailed = answer(C.RMQ_ANSWER_FAILED, "")
	errGoexit    = errors.New("the application's goroutine exited without an answer")
)

// serve sends the requests of one kind to handler, in place of any earlier one.
func (cl *client) serve(kind C.uint32_t, handler func(record)) error {
	// One fixed tag for each kind, from the end of the range that newTag never reaches.
	tag := ^tag(kind)
	cl.handlers.Store(tag, handler)
	return cl.invoke(func(c *call) status { return C.rmq_client_serve(cl.handle, kind, cl.main.handle, tag, &c.err) })
}

// callbackHandler runs each request on a goroutine of its own, with "callback-timeout" as the deadline.
// A goroutine that is stuck cannot be stopped, so each request is claimed first: the library caps the
// claims that are unanswered.
func (cl *client) callbackHandler(role string, bind func(record) callback) func(record) {
	return func(event record) {
		request := event.head().request
		if err := invoke(func(c *call) status { return C.rmq_request_claim(request, &c.err) }); err != nil {
			if errors.Is(err, ErrQueueFull) {
				cl.logAsync(slog.LevelWarn, fmt.Sprintf("the %s was not called: %v", role, err))
			}
			return
		}
		run := bind(event)
		var about []*ReceivedMessage
		if kind := event.head().kind; kind == C.RMQ_EVENT_CHECK_TRANSACTION || kind == C.RMQ_EVENT_VERIFY_MESSAGE {
			about = event.messages()
		}
		go func() {
			ctx, cancel := context.WithTimeout(cl.lifetime, cl.callbackTimeout)
			defer cancel()
			cl.respond(ctx, role, request, run, about)
		}()
	}
}

// respond runs a callback and answers its request, also after a panic or runtime.Goexit.
func (cl *client) respond(ctx context.Context, role string, request C.rmq_request_t, run callback, about []*ReceivedMessage) {
	var response reply
	err := errGoexit
	defer func() {
		if err == errGoexit {
			cl.logAlways(slog.LevelError, "the "+role+" called runtime.Goexit"+nameMessages(about))
		}
		if err != nil {
			// The Error method is the user's code too, and fmt survives its panic.
			response = answer(C.RMQ_ANSWER_FAILED, fmt.Sprint(err))
		}
		cl.sendReply(request, response)
	}()
	if panicked := cl.guard(role, func() { response, err = run(ctx) }, about...); panicked != nil {
		err = panicked
	}
}

func (cl *client) sendReply(request C.rmq_request_t, response reply) {
	err := invoke(func(c *call) status { return response(c, request) })
	// An invalid handle is a request that has expired, which the library has dealt with.
	if err != nil && !errors.Is(err, ErrInvalidHandle) {
		cl.logAsync(slog.LevelError, "the application's answer was refused: "+err.Error())
		C.rmq_request_answer(request, C.RMQ_ANSWER_FAILED, str(err.Error()), nil)
	}
}

// serveOptions installs the callbacks that a new client starts with.
func (s *Session) serveOptions(o *options) error {
	cl, err := s.client, s.SetStackTraceProvider(nil)
	if err == nil && o.provider != nil {
		err = s.SetCredentialProvider(o.provider)
	}
	if err == nil && o.checker != nil {
		err = cl.serve(C.RMQ_EVENT_CHECK_TRANSACTION, cl.callbackHandler("transaction checker", o.checker.bind))
	}
	if err == nil && o.verifier != nil {
		err = cl.serve(C.RMQ_EVENT_VERIFY_MESSAGE, cl.callbackHandler("message verifier", o.verifier.bind))
	}
	return err
}

// StackTraceProvider gives the text that an operator gets on asking for the client's stack trace.
type StackTraceProvider func(ctx context.Context) (string, error)

func (provider StackTraceProvider) bind(record) callback {
	return func(ctx context.Context) (reply, error) {
		stacks, err := provider(ctx)
		return answer(C.RMQ_ANSWER_OK, stacks), err
	}
}

// SetStackTraceProvider replaces the default, which gives the stacks of all goroutines. Nil restores it.
func (s *Session) SetStackTraceProvider(provider StackTraceProvider) error {
	defer runtime.KeepAlive(s)
	if provider == nil {
		provider = goroutineStacks
	}
	return s.client.serve(C.RMQ_EVENT_STACK_TRACE, s.client.callbackHandler("stack trace provider", provider.bind))
}

func goroutineStacks(context.Context) (string, error) {
	var stacks strings.Builder
	// This form counts equal stacks rather than repeating them, and shows no arguments.
	err := pprof.Lookup("goroutine").WriteTo(&stacks, 1)
	return stacks.String(), err
}

// guard runs the user's code, and turns a panic into an error and a log record. The record names
// the messages that the code was called about.
func (cl *client) guard(role string, code func(), about ...*ReceivedMessage) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the %s panicked: %v", role, cause)
			cl.logAlways(slog.LevelError, err.Error()+nameMessages(about), slog.String("stack", string(debug.Stack())))
		}
	}()
	code()
	return nil
}

// runIsolated runs the user's code on a new goroutine and waits for it, so that runtime.Goexit cannot
// end a dispatcher.
func runIsolated(code func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		code()
	}()
	<-done
}
