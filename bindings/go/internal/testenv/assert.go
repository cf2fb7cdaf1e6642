// Package testenv has what the tests share: assertions, servers and a logger to inspect.
package testenv

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"
)

// Patience bounds every wait. Timeouts that must not be what ends a wait are set far beyond it.
const Patience = 90 * time.Second

// Context ends after Patience, or with the test.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Brief is cancelled 50 ms after its Err is first read. Close ignores a context that has already ended,
// which one with a plain timeout may have on a busy machine.
func Brief(parent context.Context) context.Context {
	ctx, cancel := context.WithCancel(parent)
	return brief{ctx, sync.OnceFunc(func() { time.AfterFunc(50*time.Millisecond, cancel) })}
}

type brief struct {
	context.Context
	startTimer func()
}

func (b brief) Err() error {
	defer b.startTimer()
	return b.Context.Err()
}

// Must is for a call that the test needs, rather than tests.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// OK fails the test if there is an error.
func OK(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Is fails the test unless err matches every target.
func Is(t testing.TB, err error, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Fatalf("got the error %v, want %v", err, target)
		}
	}
}

// Equal fails the test unless the values are deeply equal.
func Equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

// Contains fails the test unless text has part in it.
func Contains(t testing.TB, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Fatalf("%q is not in %q", part, text)
	}
}

// Next takes a value from a channel.
func Next[T any](t testing.TB, values <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-values:
	case <-time.After(Patience):
		t.Fatal("nothing arrived")
	}
	return value
}

// Eventually waits for a condition that has no signal of its own.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// LogFunc is a log handler that takes every record, as "LEVEL message".
type LogFunc func(line string)

func (f LogFunc) Enabled(context.Context, slog.Level) bool { return true }
func (f LogFunc) WithAttrs([]slog.Attr) slog.Handler       { return f }
func (f LogFunc) WithGroup(string) slog.Handler            { return f }
func (f LogFunc) Handle(_ context.Context, record slog.Record) error {
	f(record.Level.String() + " " + record.Message)
	return nil
}

// Logs keeps what is logged.
type Logs struct {
	mu   sync.Mutex
	text strings.Builder
}

// Logger logs to l.
func (l *Logs) Logger() *slog.Logger {
	return slog.New(LogFunc(func(line string) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.text.WriteString(line + "\n")
	}))
}

func (l *Logs) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Await waits until part has been logged.
func (l *Logs) Await(t testing.TB, part string) {
	t.Helper()
	Eventually(t, part+" is logged", func() bool { return strings.Contains(l.String(), part) })
}
