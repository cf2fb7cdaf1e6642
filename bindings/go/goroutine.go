package rmqcore

import (
	"bytes"
	"reflect"
	"runtime"
)

// Close waits for the application's callbacks, so a callback that calls Close would wait for itself.
// The package promises that it does not, even if it passes context.Background(). Go has no
// goroutine-local state, which leaves the caller's stack and goroutine id as the only ways to recognise
// such a call. Only this file reads them, and only to skip a wait that would deadlock.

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
