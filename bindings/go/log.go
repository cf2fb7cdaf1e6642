package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"context"
	"log/slog"
)

const (
	// The most of this package's own records that wait for a slow logger. Later ones are dropped.
	maxReporters = 64
	levelTrace   = slog.LevelDebug - 4
)

// forwardLog takes one event of the queue of logs.
func (cl *client) forwardLog(event record) {
	level := slog.LevelWarn
	switch event.head().kind {
	case C.RMQ_EVENT_OVERFLOW:
	case C.RMQ_EVENT_LOG:
		level = logLevel(view[C.rmq_log_event_t](event).level)
	default:
		return
	}
	message := event.data()
	runApart(func() { cl.log(level, message) })
}

func logLevel(level C.uint32_t) slog.Level {
	switch level {
	case C.RMQ_LOG_ERROR:
		return slog.LevelError
	case C.RMQ_LOG_WARN:
		return slog.LevelWarn
	case C.RMQ_LOG_INFO:
		return slog.LevelInfo
	case C.RMQ_LOG_DEBUG:
		return slog.LevelDebug
	}
	return levelTrace
}

func (cl *client) log(level slog.Level, message string, attributes ...slog.Attr) {
	// A logger that panics loses that record, as there is nowhere else to say so.
	defer func() { _ = recover() }()
	logger := cl.logger
	if logger == nil {
		logger = slog.Default()
	}
	logger.LogAttrs(context.Background(), level, message, append(attributes, slog.String("rmqcore.client_id", cl.id))...)
}

// report logs a record of this package's own, without waiting for the logger.
func (cl *client) report(level slog.Level, message string, attributes ...slog.Attr) {
	select {
	case cl.reporters <- struct{}{}:
		go func() {
			defer func() { <-cl.reporters }()
			cl.log(level, message, attributes...)
		}()
	default:
	}
}

// awaitReports returns once the records reported so far have been logged.
func (cl *client) awaitReports() {
	for range maxReporters {
		cl.reporters <- struct{}{}
	}
	for range maxReporters {
		<-cl.reporters
	}
}
