package rmqcore

import (
	"bytes"
	"reflect"
	"runtime"
)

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
