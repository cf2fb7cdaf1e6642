package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"unicode"
)

// The most of this package's own records that wait for a slow logger. Later ones are dropped.
const maxPendingLogs = 64

// slogLevels maps the library's levels. Level 0, "off", is above every record.
var slogLevels = [...]slog.Level{
	0:               slog.LevelError + 1,
	C.RMQ_LOG_ERROR: slog.LevelError,
	C.RMQ_LOG_WARN:  slog.LevelWarn,
	C.RMQ_LOG_INFO:  slog.LevelInfo,
	C.RMQ_LOG_DEBUG: slog.LevelDebug,
	C.RMQ_LOG_TRACE: slog.LevelDebug - 4,
}

func slogLevel(level uint32) slog.Level { return slogLevels[min(level, C.RMQ_LOG_TRACE)] }

// forwardLog handles one event of the logs dispatcher.
func (cl *client) forwardLog(event record) {
	level := slog.LevelWarn
	switch event.head().kind {
	case C.RMQ_EVENT_OVERFLOW:
	case C.RMQ_EVENT_LOG:
		level = slogLevel(uint32(view[C.rmq_log_event_t](event).level))
	default:
		return
	}
	message := event.data()
	runIsolated(func() { cl.log(level, message) })
}

func (cl *client) refreshLogLevel() {
	var level C.uint32_t
	if C.rmq_client_get_log_level(cl.handle, &level, nil) == C.RMQ_OK {
		cl.lastLogLevel.Store(uint32(level))
	}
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

// logAsync logs a record of this package's own if "log-level" allows, without waiting for the logger.
func (cl *client) logAsync(level slog.Level, message string) {
	cl.refreshLogLevel()
	if level >= slogLevel(cl.lastLogLevel.Load()) {
		cl.logAlways(level, message)
	}
}

// logAlways is logAsync for a panic or a leak in the program, which [WithLogger] promises to log.
func (cl *client) logAlways(level slog.Level, message string, attributes ...slog.Attr) {
	select {
	case cl.logSlots <- struct{}{}:
		go func() {
			defer func() { <-cl.logSlots }()
			cl.log(level, message, attributes...)
		}()
	default:
	}
}

// awaitPendingLogs returns once the records reported so far have been logged.
func (cl *client) awaitPendingLogs() {
	for range maxPendingLogs {
		cl.logSlots <- struct{}{}
	}
	for range maxPendingLogs {
		<-cl.logSlots
	}
}

// logFailures warns of the messages that a listener wants retried. The library itself logs a dead
// letter, and a wrong number of results.
func (cl *client) logFailures(role string, messages []*ReceivedMessage, results ...ConsumeResult) {
	if len(results) != len(messages) {
		return
	}
	var failed []*ReceivedMessage
	for i, result := range results {
		if _, suspended := result.SuspendDelay(); !suspended && result != ConsumeSuccess && result != ConsumeDeadLetter {
			failed = append(failed, messages[i])
		}
	}
	// Failures come in floods, which must leave room for a panic's record.
	if len(failed) > 0 && len(cl.logSlots) < maxPendingLogs/2 {
		cl.logAsync(slog.LevelWarn, "the "+role+" failed"+nameMessages(failed))
	}
}

// A record about a batch names this many of its messages.
const maxNamedMessages = 32

// nameMessages gives the end of a log record about these messages, or nothing if there are none.
func nameMessages(messages []*ReceivedMessage) string {
	if len(messages) == 0 {
		return ""
	}
	var names []string
	for _, m := range messages[:min(len(messages), maxNamedMessages)] {
		names = append(names, fmt.Sprintf("message %s of topic %s, attempt %d", m.MessageID, m.Topic, m.DeliveryAttempt))
	}
	if more := len(messages) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	// A sender chooses its message's id, which must not be able to forge a line of the log.
	return " (" + strings.Map(printable, strings.Join(names, "; ")) + ")"
}

func printable(r rune) rune {
	if unicode.IsPrint(r) {
		return r
	}
	return unicode.ReplacementChar
}
