package rmqcore_test

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"time"

	rmqcore "rmqcore.invalid/go"
	. "rmqcore.invalid/go/internal/testenv"
	"rmqcore.invalid/go/rmqtest"
)

func TestTheLogOfAFailedListenerNamesTheMessage(t *testing.T) {
	t.Parallel()
	cluster := rmqtest.Start(t)
	cluster.CreateGroup("billing", rmqcore.MockGroup{Backoff: 10 * time.Millisecond})
	id := cluster.Send(order)[0].MessageID
	var logs Logs
	consumer := Must(rmqcore.StartPushConsumer(Context(t), func(_ context.Context, message *rmqcore.ReceivedMessage) rmqcore.ConsumeResult {
		switch message.DeliveryAttempt {
		case 1:
			return rmqcore.ConsumeFailure
		case 2:
			return rmqcore.ConsumeRetryAfter(time.Millisecond)
		case 3:
			panic("out of ink")
		case 4:
			runtime.Goexit()
		}
		return rmqcore.ConsumeSuccess
	}, billing(cluster), rmqcore.WithLogger(logs.Logger())))
	cluster.AwaitConsumed("orders", "billing")
	OK(t, consumer.Close(Context(t)))
	for i, what := range []string{
		"WARN the message listener failed",
		"WARN the message listener failed",
		"ERROR the message listener panicked: out of ink",
		"ERROR the message listener called runtime.Goexit",
	} {
		Contains(t, logs.String(), fmt.Sprintf("%s (message %s of topic orders, attempt %d)\n", what, id, i+1))
	}
	Equal(t, strings.Count(logs.String(), id), 4)
}

// heldHandler takes no record until released is closed.
type heldHandler struct {
	slog.Handler
	released <-chan struct{}
}

func (h heldHandler) Handle(ctx context.Context, record slog.Record) error {
	<-h.released
	return h.Handler.Handle(ctx, record)
}

func TestFailuresThatWaitForASlowLoggerLeaveRoomForAPanic(t *testing.T) {
	t.Parallel()
	const failures = 70
	cluster := rmqtest.Start(t)
	cluster.CreateGroup("billing", rmqcore.MockGroup{Backoff: 10 * time.Millisecond, MaxAttempts: 100})
	cluster.Send(order)
	var logs Logs
	released := make(chan struct{})
	consumer := Must(rmqcore.StartPushConsumer(Context(t), func(_ context.Context, message *rmqcore.ReceivedMessage) rmqcore.ConsumeResult {
		if message.DeliveryAttempt <= failures {
			return rmqcore.ConsumeFailure
		} else if message.DeliveryAttempt == failures+1 {
			panic("out of ink")
		}
		return rmqcore.ConsumeSuccess
	}, billing(cluster), rmqcore.WithLogger(slog.New(heldHandler{logs.Logger().Handler(), released}))))
	cluster.AwaitConsumed("orders", "billing")
	close(released)
	OK(t, consumer.Close(Context(t)))
	Contains(t, logs.String(), "panicked: out of ink")
}

func TestTheLogOfABatchNamesTheMessagesThatFailed(t *testing.T) {
	t.Parallel()
	cluster := rmqtest.Start(t)
	cluster.CreateGroup("billing", rmqcore.MockGroup{Backoff: 10 * time.Millisecond})
	receipts := cluster.Send(order, order)
	listener := func(_ context.Context, messages []*rmqcore.ReceivedMessage) (results []rmqcore.ConsumeResult) {
		defer clear(messages)
		for _, message := range messages {
			result := rmqcore.ConsumeSuccess
			if message.DeliveryAttempt == 1 {
				panic("out of ink")
			} else if message.DeliveryAttempt == 2 && message.MessageID == receipts[1].MessageID {
				result = rmqcore.ConsumeFailure
			}
			results = append(results, result)
		}
		return results
	}
	var logs Logs
	consumer := Must(rmqcore.StartBatchPushConsumer(Context(t), listener, billing(cluster), rmqcore.WithLogger(logs.Logger())))
	cluster.AwaitConsumed("orders", "billing")
	OK(t, consumer.Close(Context(t)))
	Contains(t, logs.String(), "listener panicked: out of ink (message ")
	for _, receipt := range receipts {
		Contains(t, logs.String(), receipt.MessageID+" of topic orders, attempt 1")
	}
	Contains(t, logs.String(), "WARN the batch listener failed (message "+receipts[1].MessageID+" of topic orders, attempt 2)\n")
}

func TestTheLogOfAPanickingCheckerNamesTheMessage(t *testing.T) {
	t.Parallel()
	cluster := rmqtest.Start(t)
	var logs Logs
	producer := producerOn(t, cluster, rmqcore.WithLogger(logs.Logger()), rmqcore.WithTopics("orders"),
		rmqcore.WithTransactionChecker(func(context.Context, *rmqcore.ReceivedMessage) rmqcore.TransactionResolution { panic("no database") }))
	transaction := Must(producer.SendInTransaction(Context(t), order))
	cluster.Advance(2 * time.Minute)
	logs.Await(t, "panicked: no database (message "+transaction.Receipt.MessageID+" of topic orders")
}

func TestSlowWorkEndsAsACloseBeginsAndItsListenerStillAnswers(t *testing.T) {
	t.Parallel()
	cluster := rmqtest.Start(t)
	cluster.Send(order)
	working, ends := make(chan struct{}), make(chan error, 2)
	consumer := Must(rmqcore.StartPushConsumer(Context(t), func(ctx context.Context, _ *rmqcore.ReceivedMessage) rmqcore.ConsumeResult {
		work, cancel := rmqcore.UntilClosing(ctx)
		defer cancel()
		close(working)
		<-work.Done()
		ends <- context.Cause(work)
		ends <- ctx.Err()
		return rmqcore.ConsumeSuccess
	}, billing(cluster), rmqcore.WithDuration("close-timeout", time.Hour)))
	Next(t, working)
	OK(t, consumer.Close(Context(t)))
	Is(t, Next(t, ends), rmqcore.ErrClosed)
	OK(t, Next(t, ends))
	Equal(t, len(cluster.Backlog("orders", "billing")), 0)
}

func TestOutsideAListenerUntilClosingEndsOnlyWhenCancelled(t *testing.T) {
	work, cancel := rmqcore.UntilClosing(context.Background())
	OK(t, work.Err())
	cancel()
	Is(t, context.Cause(work), context.Canceled)
}

func TestAHookAndAListenerEachFindTheirOwnClient(t *testing.T) {
	t.Parallel()
	cluster := rmqtest.Start(t)
	cluster.Send(order)
	ids := make(chan string, 2)
	producer := producerOn(t, cluster, rmqcore.WithSendHook(func(ctx context.Context, _ *rmqcore.Message) func(rmqcore.SendReceipt, error) {
		ids <- rmqcore.SessionFromContext(ctx).ClientID()
		return nil
	}))
	consumer := Must(rmqcore.StartPushConsumer(Context(t), func(ctx context.Context, message *rmqcore.ReceivedMessage) rmqcore.ConsumeResult {
		ids <- rmqcore.SessionFromContext(ctx).ClientID()
		Must(producer.Send(ctx, rmqcore.Message{Topic: "invoices", Body: message.Body}))
		return rmqcore.ConsumeSuccess
	}, billing(cluster)))
	defer consumer.Close(Context(t))
	Equal(t, []string{Next(t, ids), Next(t, ids)}, []string{consumer.ClientID(), producer.ClientID()})
	Equal(t, rmqcore.SessionFromContext(Context(t)), nil)
}
