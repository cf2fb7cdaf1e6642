package rmqcore

import (
	"context"
	"math"
	"testing"
	"time"

	. "rmqcore.invalid/go/internal/testenv"
)

func TestAResultKeepsItsDelay(t *testing.T) {
	longest := time.Duration(math.MaxInt64)
	for given, want := range map[time.Duration]time.Duration{
		-time.Second: 0, 0: 0, time.Nanosecond: time.Millisecond, time.Hour: time.Hour, longest: longest.Truncate(time.Millisecond),
	} {
		delay, ok := ConsumeRetryAfter(given).RetryDelay()
		Equal(t, []any{delay, ok}, []any{want, true})
		delay, ok = ConsumeSuspend(given).SuspendDelay()
		Equal(t, []any{delay, ok}, []any{want, true})
		_, ok = ConsumeSuspend(given).RetryDelay()
		Equal(t, ok, false)
	}
	for _, unknown := range []ConsumeResult{-5, -1, 7, 9, 10} {
		Equal(t, unknown.convert(), ConsumeFailure.convert())
	}
}

// consumeBatch runs a listener and a hook on messages with these tags.
func consumeBatch(t *testing.T, logs *Logs, listener BatchListener, hook ConsumeHook, tags ...string) []ConsumeResult {
	session := idleSession(t, WithLogger(logs.Logger()))
	batch := hookedBatch{client: session.client, listener: listener, hooks: []ConsumeHook{hook}, results: make([]ConsumeResult, len(tags))}
	for _, tag := range tags {
		batch.messages = append(batch.messages, &ReceivedMessage{Tag: tag})
	}
	batch.enter(Context(t), 0, nil)
	return batch.results
}

func TestAHookMaySkipRepeatOrMoveAMessageOfABatch(t *testing.T) {
	var calls [][]string
	listener := func(_ context.Context, messages []*ReceivedMessage) (results []ConsumeResult) {
		var tags []string
		for i, message := range messages {
			tags, results = append(tags, message.Tag), append(results, ConsumeSuspend(time.Duration(i)*time.Second))
		}
		calls = append(calls, tags)
		return results
	}
	hook := func(ctx context.Context, message *ReceivedMessage, next MessageListener) ConsumeResult {
		switch message.Tag {
		case "skip":
			return ConsumeDeadLetter
		case "repeat":
			next(ctx, message)
		case "move":
			result := make(chan ConsumeResult)
			go func() { result <- next(ctx, message) }()
			return <-result
		}
		return next(ctx, message)
	}
	Equal(t, consumeBatch(t, new(Logs), listener, hook, "plain", "skip", "repeat", "move"),
		[]ConsumeResult{ConsumeSuspend(0), ConsumeDeadLetter, ConsumeSuspend(0), ConsumeSuspend(2 * time.Second)})
	Equal(t, consumeBatch(t, new(Logs), listener, hook, "skip"), []ConsumeResult{ConsumeDeadLetter})
	Equal(t, calls, [][]string{{"plain", "repeat", "move"}, {"repeat"}})
}

func TestHooksSeeAPanicOrAWrongCountAsAFailureOfEachMessage(t *testing.T) {
	for complaint, listener := range map[string]BatchListener{
		"panicked: out of ink":     func(context.Context, []*ReceivedMessage) []ConsumeResult { panic("out of ink") },
		"1 results for 2 messages": func(context.Context, []*ReceivedMessage) []ConsumeResult { return []ConsumeResult{ConsumeSuccess} },
	} {
		var logs Logs
		hook := func(ctx context.Context, message *ReceivedMessage, next MessageListener) ConsumeResult {
			return next(ctx, message)
		}
		Equal(t, consumeBatch(t, &logs, listener, hook, "a", "b"), []ConsumeResult{ConsumeFailure, ConsumeFailure})
		logs.Await(t, complaint)
	}
}
