package rmqcore_test

import (
	"context"
	"syscall"
	"testing"
	"time"

	rmqcore "rmqcore.invalid/go"
	. "rmqcore.invalid/go/internal/testenv"
)

type sender func(*rmqcore.Producer, context.Context, rmqcore.Message) (rmqcore.SendReceipt, error)

func sendAsync(producer *rmqcore.Producer, ctx context.Context, message rmqcore.Message) (rmqcore.SendReceipt, error) {
	pending, err := producer.SendAsync(ctx, message)
	if err != nil {
		return rmqcore.SendReceipt{}, err
	}
	return pending.Wait(ctx)
}

// full gives a producer whose buffer is full of one message until thaw, when the gateway refuses it.
func full(t *testing.T, options ...rmqcore.Option) (producer *rmqcore.Producer, thaw func()) {
	t.Helper()
	frozen := StartGateway()
	t.Cleanup(frozen.Stop)
	producer = newProducer(t, frozen.Listen, append(options, rmqcore.WithTopics("orders"),
		rmqcore.WithValue("buffer.max-messages", "1"), rmqcore.WithDuration("send-timeout", time.Hour))...)
	OK(t, producer.Start(Context(t)))
	OK(t, frozen.Signal(syscall.SIGSTOP))
	Must(producer.SendAsync(Context(t), order))
	return producer, func() { OK(t, frozen.Signal(syscall.SIGCONT)) }
}

// startWaiter returns once a new send waits for room, and gives where its result will come.
func startWaiter(ctx context.Context, t *testing.T, producer *rmqcore.Producer, send sender) <-chan error {
	t.Helper()
	before, result := producer.Statistics().WaitingMessages, make(chan error, 1)
	go func() {
		_, err := send(producer, ctx, order)
		result <- err
	}()
	Eventually(t, "the sender waits", func() bool { return producer.Statistics().WaitingMessages > before })
	return result
}

func reportTo(results chan<- error) rmqcore.Option {
	return rmqcore.WithSendHook(func(context.Context, *rmqcore.Message) func(rmqcore.SendReceipt, error) {
		return func(_ rmqcore.SendReceipt, err error) { results <- err }
	})
}

func TestFlushAndCloseCoverSendersThatWaitForRoom(t *testing.T) {
	for _, finish := range []func(*rmqcore.Producer, context.Context) error{(*rmqcore.Producer).Flush, (*rmqcore.Producer).Close} {
		ctx := Context(t)
		producer, thaw := full(t)
		waiters := []<-chan error{startWaiter(ctx, t, producer, (*rmqcore.Producer).Send), startWaiter(ctx, t, producer, sendAsync)}
		Is(t, finish(producer, Brief(ctx)), context.Canceled)
		thaw()
		// A close reports the gateway's refusals.
		_ = finish(producer, ctx)
		Equal(t, producer.Statistics().SendFailures, 3)
		for _, waiter := range waiters {
			Is(t, Next(t, waiter), rmqcore.ErrUnsupported)
		}
	}
}

func TestCancellingASenderThatWaitsForRoomWithdrawsItsMessage(t *testing.T) {
	for _, send := range []sender{(*rmqcore.Producer).Send, sendAsync} {
		told := make(chan error, 4)
		producer, thaw := full(t, reportTo(told))
		ctx, cancel := context.WithCancel(Context(t))
		waiter := startWaiter(ctx, t, producer, send)
		cancel()
		err := Next(t, waiter)
		Is(t, err, context.Canceled)
		Equal(t, len(told), 1)
		Equal(t, <-told, err)

		thaw()
		OK(t, producer.Flush(Context(t)))
		OK(t, producer.Close(Context(t)))
		Equal(t, producer.Statistics().SendCalls, 1)
		Equal(t, len(told), 1)
	}
}

func TestSendAsyncFailsIfNoRoomComesAndTellsTheHooksOnce(t *testing.T) {
	ctx, told := Context(t), make(chan error, 4)
	producer, _ := full(t, reportTo(told))
	OK(t, producer.Set(ctx, "send-timeout", "2s"))
	_, err := producer.SendAsync(ctx, order)
	Is(t, err, rmqcore.ErrBufferFull)
	Equal(t, len(told), 1)
	Equal(t, <-told, err)
	producer.Abort()
	Equal(t, len(told), 1)
}
