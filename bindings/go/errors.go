package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// Code is a kind of failure. Test for one with errors.Is(err, rmqcore.ErrTimeout).
type Code int32

// Error gives the code's name in the C header.
func (code Code) Error() string {
	return C.GoString(C.rmq_error_name(C.int32_t(code)))
}

// Error is a failure with its detail. One caused by a context also matches the context's error.
type Error struct {
	Code Code
	// RocketMQCode is the server's apache.rocketmq.v2.Code, or 0.
	RocketMQCode int
	// Retriable tells whether the same call may succeed later.
	Retriable bool
	// Message names the cause and the likely fix.
	Message string

	causes []error
}

func (e *Error) Error() string { return "rmqcore: " + e.Message }

// Unwrap gives the Code, and the context's error and cause if there are any.
func (e *Error) Unwrap() []error { return append([]error{e.Code}, e.causes...) }

// BatchError tells which messages of one call failed. The others succeeded.
type BatchError struct {
	_ growable
	// Errors has one element for each message of the call, nil for a success.
	Errors []error
}

func (e *BatchError) Error() string {
	failures := e.Unwrap()
	if len(failures) == 0 {
		return "rmqcore: no message failed"
	}
	return fmt.Sprintf("%v (%d of %d messages failed)", failures[0], len(failures), len(e.Errors))
}

// Unwrap gives the failures, in order.
func (e *BatchError) Unwrap() []error {
	return slices.DeleteFunc(slices.Clone(e.Errors), func(err error) bool { return err == nil })
}

func newError(code, rocketMQCode C.int32_t, flags C.uint32_t, message string) error {
	return &Error{
		Code:         Code(code),
		RocketMQCode: int(rocketMQCode),
		Retriable:    flags&C.RMQ_FLAG_RETRIABLE != 0,
		Message:      message,
	}
}

func errorf(code Code, format string, arguments ...any) error {
	return &Error{Code: code, Message: fmt.Sprintf(format, arguments...)}
}

func closedError() error { return errorf(ErrClosed, "the client is closed") }

// contextError is the failure of a wait that ctx has ended.
func contextError(ctx context.Context) error {
	err := &Error{Code: ErrCancelled, Message: context.Cause(ctx).Error(), causes: []error{ctx.Err(), context.Cause(ctx)}}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err.Code, err.Retriable = ErrTimeout, true
	}
	return err
}
