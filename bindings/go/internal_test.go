package rmqcore

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"runtime"
	"strings"
	"testing"
	"time"

	. "rmqcore.invalid/go/internal/testenv"
)

func idleSession(t *testing.T, options ...Option) *Session {
	session := Must(NewSession(ProducerType, append(options, WithEndpoints(SilentServer(t)))...))
	t.Cleanup(session.Abort)
	return session
}

func TestDurationsNeverRoundToZero(t *testing.T) {
	Equal(t, FormatDuration(time.Nanosecond), "1ms")
	Equal(t, FormatDuration(-time.Nanosecond), "-1ms")
	Equal(t, FormatDuration(0), "0ms")
	Equal(t, FormatDuration(2*time.Second), "2000ms")
}

func TestStatisticsHasExactlyTheLibrarysFields(t *testing.T) {
	ours := Must(decode[map[string]uint64](json.Marshal(Statistics{})))
	Equal(t, ours, Must(decode[map[string]uint64](idleSession(t).client.statisticsJSON())))
}

func TestEventsOfUnknownKindsAreSkippedBySize(t *testing.T) {
	var logs Logs
	session := idleSession(t, WithLogger(logs.Logger()))
	var events record
	for _, kind := range []uint32{99, 199, 299} {
		events = binary.NativeEndian.AppendUint32(events, 4096)
		events = binary.NativeEndian.AppendUint32(events, kind)
		events = append(events, bytes.Repeat([]byte{0xff}, 4096-8)...)
	}
	for range 3 {
		var event record
		event, events = events.split()
		session.client.dispatch(event)
		session.client.forwardLog(event)
		session.client.notify(event)
	}
	Equal(t, len(events), 0)
	Equal(t, logs.String(), "")
}

func TestAListenerWaitsForTheCloseOfAnotherConsumerButNotOfItsOwn(t *testing.T) {
	// A standalone gateway delivers nothing, so the test calls the listener and holds the closes open.
	closing := func() *PushConsumer {
		consumer := Must(NewPushConsumer(func(context.Context, *ReceivedMessage) ConsumeResult { return ConsumeSuccess },
			WithEndpoints(SilentServer(t)), WithGroup("group"), WithSubscription("orders", TagFilter("*"))))
		t.Cleanup(consumer.Abort)
		consumer.client.closeOnce.Do(func() {})
		return consumer
	}
	own, other := closing(), closing()
	plain := context.Background()
	own.client.runWorker(context.WithValue(plain, listenerKey{}, own.client), delivery{run: func(ctx context.Context) (reply, error) {
		defer func() { go own.Abort() }()
		OK(t, own.Close(Brief(plain)))
		Is(t, other.Close(Brief(plain)), context.Canceled)
		Is(t, other.Close(Brief(ctx)), context.Canceled)
		apart := make(chan error)
		go func() {
			apart <- own.Close(Brief(ctx))
			apart <- own.Close(Brief(plain))
		}()
		OK(t, Next(t, apart))
		Is(t, Next(t, apart), context.Canceled)
		return answerOK, nil
	}})
}

func TestALoneCallerWaitsOnADirectQueueUntilItsContextOrTheClientEnds(t *testing.T) {
	free := freeDirectQueues
	defer func() { freeDirectQueues = free }()
	freeDirectQueues = make(chan *directQueue, 1)
	freeDirectQueues <- new(directQueue)
	for _, aborts := range []bool{false, true} {
		ctx, cancel := context.WithCancel(Context(t))
		session, result := idleSession(t, WithDuration("startup-timeout", time.Hour)), make(chan error)
		OK(t, session.Set(ctx, "request-timeout", "1h"))
		go func() { result <- session.Start(ctx) }()
		Eventually(t, "the direct queue is taken", func() bool { return len(freeDirectQueues) == 0 })
		// Others go on meanwhile.
		OK(t, idleSession(t).Set(ctx, "max-attempts", "7"))
		if aborts {
			session.Abort()
		} else {
			cancel()
		}
		// An abort that overtakes the call finds it closed.
		if err := Next(t, result); !errors.Is(err, ErrClosed) {
			Is(t, err, ErrCancelled)
		}
		Equal(t, len(freeDirectQueues), 1)
		cancel()
	}
}

func TestADroppedConfigIsReleasedWhateverLiesBesideIt(t *testing.T) {
	session := idleSession(t)
	var kept, copies []*Config
	for range 8 {
		kept = append(kept, Must(session.Config()))
		copies = append(copies, &Config{handle: Must(session.Config()).handle})
	}
	for _, unowned := range copies {
		Eventually(t, "the handle is released", func() bool {
			runtime.GC()
			_, err := unowned.Get("endpoints")
			return errors.Is(err, ErrInvalidHandle)
		})
	}
	runtime.KeepAlive(kept)
}

func TestARecordAboutMessagesIsOneBoundedLine(t *testing.T) {
	messages := make([]*ReceivedMessage, maxNamedMessages+5)
	for i := range messages {
		messages[i] = &ReceivedMessage{MessageID: "a\nb"}
	}
	names := nameMessages(messages)
	Equal(t, strings.Count(names, "message a\uFFFDb"), maxNamedMessages)
	Contains(t, names, "; and 5 more)")
}
