package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
)

const batchRole = "batch listener"

// BatchListener consumes up to "listener.batch-size" messages, and gives one result for each, in
// order. A panic or a wrong number of results is logged, and fails them all. It is otherwise called
// as a [MessageListener] is.
type BatchListener func(ctx context.Context, messages []*ReceivedMessage) []ConsumeResult

// NewBatchPushConsumer makes a push consumer with a batch listener. Nothing connects until it is started.
func NewBatchPushConsumer(listener BatchListener, options ...Option) (*PushConsumer, error) {
	if listener == nil {
		return nil, errorf(ErrInvalidArgument, "a push consumer needs a listener")
	}
	o := applyOptions(options)
	return newPushConsumer(o, C.RMQ_EVENT_CONSUME_BATCH, func(cl *client, messages []*ReceivedMessage) callback {
		return func(ctx context.Context) (reply, error) {
			var results []ConsumeResult
			if len(o.consumeHooks) == 0 {
				// The listener may reorder or clear its slice, and the log needs the original.
				results = listener(ctx, slices.Clone(messages))
			} else {
				results = make([]ConsumeResult, len(messages))
				batch := hookedBatch{cl, listener, o.consumeHooks, messages, results}
				batch.enter(ctx, 0, nil)
			}
			cl.logFailures(batchRole, messages, results...)
			return answerResults(results...), nil
		}
	})
}

// StartBatchPushConsumer makes a push consumer with a batch listener, and starts it.
func StartBatchPushConsumer(ctx context.Context, listener BatchListener, options ...Option) (*PushConsumer, error) {
	consumer, err := NewBatchPushConsumer(listener, options...)
	return started(ctx, consumer, err)
}

// hookedBatch runs the consume hooks once for each message, around one call of a batch listener.
// The calls nest: a message's next runs the hooks of the following message, and the last one's
// runs the listener.
type hookedBatch struct {
	client   *client
	listener BatchListener
	hooks    []ConsumeHook
	messages []*ReceivedMessage
	results  []ConsumeResult // What the hooks returned for each message.
}

// enter runs the hooks from messages[i] on. passed is the messages that earlier hooks have passed to
// next. It gives the listener's results, which start with theirs.
func (b *hookedBatch) enter(ctx context.Context, i int, passed []*ReceivedMessage) []ConsumeResult {
	if i == len(b.messages) {
		return b.call(ctx, passed)
	}
	// A hook may call next never, twice or on another goroutine. The rest of the batch still runs once.
	var join sync.Once
	rest := sync.OnceValue(func() []ConsumeResult { return b.enter(ctx, i+1, passed) })
	next := MessageListener(func(ctx context.Context, message *ReceivedMessage) ConsumeResult {
		joined := false
		join.Do(func() { passed, joined = append(passed, message), true })
		if !joined {
			return b.call(ctx, []*ReceivedMessage{message})[0]
		}
		return rest()[len(passed)-1]
	})
	b.results[i] = next.withHooks(b.hooks)(ctx, b.messages[i])
	join.Do(func() {})
	return rest()
}

// call gives exactly one result for each message, whatever the listener does, as each hook needs one.
func (b *hookedBatch) call(ctx context.Context, messages []*ReceivedMessage) (results []ConsumeResult) {
	if len(messages) > 0 && b.client.guard(batchRole, func() { results = b.listener(ctx, slices.Clone(messages)) }, messages...) == nil {
		if len(results) == len(messages) {
			return results
		}
		b.client.logAlways(slog.LevelError, fmt.Sprintf("the %s gave %d results for %d messages", batchRole, len(results), len(messages)))
	}
	return make([]ConsumeResult, len(messages))
}
