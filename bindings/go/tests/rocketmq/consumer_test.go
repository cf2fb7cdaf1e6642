package rocketmq

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"time"

	rmqcore "rmqcore.invalid/go"
	. "rmqcore.invalid/go/internal/testenv"
)

func TestAZeroInvisibleDurationRedeliversAndTheMessageKeepsTheNewReceipt(t *testing.T) {
	f := setUp(t, "go-normal-2", "go-group-7")
	f.send(f.producer(), f.message("slow"))
	consumer := f.simpleConsumer()
	message := f.take(consumer)[0]
	OK(t, consumer.ChangeInvisibleDuration(f.ctx, message, 2*time.Hour))
	OK(t, consumer.ChangeInvisibleDuration(f.ctx, message, 0))
	again := f.take(consumer)[0]
	Equal(t, []any{again.MessageID, again.DeliveryAttempt}, []any{message.MessageID, 2})

	// The receipt from the receive lasts an hour. Only the one from the change can have expired.
	err := consumer.Ack(f.ctx, again, message)
	var batch *rmqcore.BatchError
	Equal(t, errors.As(err, &batch), true)
	OK(t, batch.Errors[0])
	Is(t, batch.Errors[1], rmqcore.ErrRejected)
}

func TestSubscriptionsChangeWhileRunning(t *testing.T) {
	f := setUp(t, "go-normal-2", "go-group-8")
	producer, consumer := f.producer(), f.simpleConsumer()
	OK(t, consumer.Subscribe(f.ctx, "go-normal-3", rmqcore.SQL92Filter("amount > 100")))
	OK(t, consumer.Unsubscribe(f.ctx, f.topic))
	f.send(producer, f.message("unsubscribed"))
	for _, amount := range []string{"5", "500"} {
		message := f.message(amount)
		message.Topic, message.Properties["amount"] = "go-normal-3", amount
		f.send(producer, message)
	}
	Equal(t, bodies(f.receive(consumer, 1)), []string{"500"})

	OK(t, consumer.Set(f.ctx, "await-duration", "0s"))
	messages, err := consumer.Receive(f.ctx, 32, 0)
	OK(t, err)
	Equal(t, bodies(messages), nil)

	OK(t, consumer.Set(f.ctx, "await-duration", "1h"))
	brief, cancel := context.WithTimeout(f.ctx, 50*time.Millisecond)
	defer cancel()
	_, err = consumer.Receive(brief, 32, 0)
	Is(t, err, context.DeadlineExceeded)
}

func TestAListenerThatPanicsFailsOnlyThatMessage(t *testing.T) {
	f := setUp(t, "go-fifo-2", "go-fifo-retry-group-1")
	type key struct{}
	calls, results := make(chan string, 10), make(chan rmqcore.ConsumeResult, 10)
	hook := func(ctx context.Context, message *rmqcore.ReceivedMessage, next rmqcore.MessageListener) rmqcore.ConsumeResult {
		result := next(context.WithValue(ctx, key{}, "hooked "), message)
		results <- result
		return result
	}
	consumer := f.pushConsumer(func(ctx context.Context, message *rmqcore.ReceivedMessage) rmqcore.ConsumeResult {
		calls <- ctx.Value(key{}).(string) + string(message.Body)
		if message.DeliveryAttempt == 1 {
			switch string(message.Body) {
			case "panic":
				panic("bad order")
			case "fail":
				return rmqcore.ConsumeFailure
			case "exit":
				runtime.Goexit()
			}
		}
		return rmqcore.ConsumeSuccess
	}, rmqcore.WithConsumeHook(hook))
	f.keep(consumer.Session)
	producer := f.producer()
	for _, body := range []string{"panic", "fail", "exit", "fine"} {
		message := f.message(body)
		message.MessageGroup = f.mark
		f.send(producer, message)
	}
	OK(t, consumer.Start(f.ctx))
	for _, want := range []string{"panic", "panic", "fail", "fail", "exit", "exit", "fine"} {
		Equal(t, Next(t, calls), "hooked "+want)
	}
	OK(t, consumer.Close(f.ctx))
	Equal(t, []rmqcore.ConsumeResult{<-results, <-results}, []rmqcore.ConsumeResult{rmqcore.ConsumeSuccess, rmqcore.ConsumeFailure})
	Equal(t, consumer.Statistics().ConsumeFailures, 3)
	Contains(t, f.logs.String(), "ERROR the message listener panicked: bad order")
}

func TestAListenerMayCallAndCloseItsClient(t *testing.T) {
	f := setUp(t, "go-normal-4", "go-group-9")
	var consumer *rmqcore.PushConsumer
	results, finish := make(chan error, 4), make(chan struct{})
	consumer = f.pushConsumer(func(ctx context.Context, _ *rmqcore.ReceivedMessage) rmqcore.ConsumeResult {
		results <- consumer.Subscribe(ctx, f.topic, rmqcore.TagFilter("*"))
		results <- consumer.Close(context.Background())
		go func() { results <- consumer.Close(ctx) }()
		<-finish
		results <- ctx.Err()
		return rmqcore.ConsumeSuccess
	})
	f.keep(consumer.Session)
	OK(t, consumer.Start(f.ctx))
	f.send(f.producer(), f.message("last"))
	for range 3 {
		OK(t, Next(t, results))
	}

	// From outside, Close does wait for the listener.
	Is(t, consumer.Close(Brief(f.ctx)), context.Canceled)
	close(finish)
	OK(t, Next(t, results))
	OK(t, consumer.Close(f.ctx))
	Equal(t, consumer.Statistics().Acked, consumer.Statistics().Consumed)
}

func TestAPushConsumerOutlivesItsLastPointer(t *testing.T) {
	f := setUp(t, "go-normal-4", "go-retry-group-1")
	arrived := make(chan string, 1)
	OK(t, f.pushConsumer(func(_ context.Context, message *rmqcore.ReceivedMessage) rmqcore.ConsumeResult {
		arrived <- string(message.Body)
		return rmqcore.ConsumeSuccess
	}).Start(f.ctx))
	runtime.GC()
	producer := f.producer()
	runtime.GC()
	f.send(producer, f.message("still here"))
	Equal(t, Next(t, arrived), "still here")
}
