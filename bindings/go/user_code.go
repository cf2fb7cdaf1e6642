package rmqcore

import (
	"bytes"
	"fmt"
	"log/slog"
	"reflect"
	"runtime"
	"runtime/debug"
)

// guard runs the user's code, and turns a panic into an error and a log record.
func (cl *client) guard(role string, code func()) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the %s panicked: %v", role, cause)
			cl.report(slog.LevelError, err.Error(), slog.String("stack", string(debug.Stack())))
		}
	}()
	code()
	return nil
}

// runApart runs the user's code and waits for it, so that runtime.Goexit ends only that code.
func runApart(code func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		code()
	}()
	<-done
}

// isCalledFrom tells whether function is on the caller's stack.
func isCalledFrom(function any) bool {
	stack := make([]uintptr, 64)
	for runtime.Callers(0, stack) == len(stack) {
		stack = make([]uintptr, 2*len(stack))
	}
	name := runtime.FuncForPC(reflect.ValueOf(function).Pointer()).Name()
	for frames := runtime.CallersFrames(stack[:runtime.Callers(0, stack)]); ; {
		frame, more := frames.Next()
		if frame.Function == name {
			return true
		}
		if !more {
			return false
		}
	}
}

// goroutineID gives the caller's number, which Go shows only in "goroutine 7 [running]:".
func goroutineID() string {
	var trace [32]byte
	id, _, _ := bytes.Cut(trace[len("goroutine "):runtime.Stack(trace[:], false)], []byte(" "))
	return string(id)
}
