package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"strconv"
	"time"
)

// FormatDuration writes a duration as the configuration takes it, rounded up to milliseconds.
func FormatDuration(d time.Duration) string {
	return strconv.FormatInt(milliseconds(d), 10) + "ms"
}

// milliseconds rounds away from zero, since zero often has a meaning of its own.
func milliseconds(d time.Duration) int64 {
	whole := d.Milliseconds()
	switch rest := d % time.Millisecond; {
	case rest > 0:
		return whole + 1
	case rest < 0:
		return whole - 1
	}
	return whole
}

func unsignedMilliseconds(name string, d time.Duration) (C.uint64_t, error) {
	if d < 0 {
		return 0, errorf(ErrInvalidArgument, "%s is negative: %v", name, d)
	}
	return C.uint64_t(milliseconds(d)), nil
}
