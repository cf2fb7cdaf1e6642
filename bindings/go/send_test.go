package rmqcore_test

import (
	"context"
	"errors"
	"testing"
	"time"

	rmqcore "rmqcore.invalid/go"
	. "rmqcore.invalid/go/internal/testenv"
)

func TestWaitsOnAFullBufferEndWithTheirContextOrTheClient(t *testing.T) {
	ctx, producer := Context(t), stranded(t, rmqcore.WithValue("buffer.max-messages", "1"))
	pending := Must(producer.SendAsync(ctx, order))
	waiters := make(chan error, 3)
	for range cap(waiters) {
		go func() {
			_, err := producer.Send(ctx, order)
			waiters <- err
		}()
	}
	for _, wait := range []func(context.Context) error{
		func(ctx context.Context) error { _, err := producer.SendAsync(ctx, order); return err },
		func(ctx context.Context) error {
			_, err := producer.SendMany(ctx, []rmqcore.Message{order, order})
			return err
		},
		func(ctx context.Context) error { _, err := pending.Wait(ctx); return err },
		producer.Flush,
	} {
		brief, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
		Is(t, wait(brief), context.DeadlineExceeded)
		cancel()
	}
	producer.Abort()
	for range cap(waiters) {
		if err := Next(t, waiters); !errors.Is(err, rmqcore.ErrCancelled) {
			Is(t, err, rmqcore.ErrClosed)
		}
	}
}

func TestAPendingSendCanBeCancelled(t *testing.T) {
	ctx := Context(t)
	pending := Must(stranded(t).SendAsync(ctx, order))
	pending.Cancel()
	Next(t, pending.Done())
	_, err := pending.Wait(ctx)
	Is(t, err, rmqcore.ErrCancelled)
}

func TestABodyMayLieInsideAStructWithPointers(t *testing.T) {
	ctx, producer := startProducer(t)
	holder := &struct {
		next *int
		body [8]byte
	}{next: new(int)}
	_, err := producer.Send(ctx, rmqcore.Message{Topic: "orders", Body: holder.body[:]})
	Is(t, err, rmqcore.ErrUnsupported)
	_, err = producer.SendMany(ctx, []rmqcore.Message{{Topic: "orders", Body: holder.body[:]}})
	Is(t, err, rmqcore.ErrUnsupported)
}

func TestSendManyLeavesNoGapInAGroup(t *testing.T) {
	finished := make(chan error, 10)
	ctx, producer := startProducer(t, rmqcore.WithSendHook(func(context.Context, *rmqcore.Message) func(rmqcore.SendReceipt, error) {
		return func(_ rmqcore.SendReceipt, err error) { finished <- err }
	}), rmqcore.WithSendHook(func(_ context.Context, message *rmqcore.Message) func(rmqcore.SendReceipt, error) {
		if string(message.Body) == "secret" {
			panic("no key to encrypt with")
		}
		return nil
	}))
	var messages []rmqcore.Message
	for _, row := range [][2]string{{"a", ""}, {"a", "next"}, {"b", "secret"}, {"b", "next"}, {"", "apart"}} {
		messages = append(messages, rmqcore.Message{Topic: "orders", MessageGroup: row[0], Body: []byte(row[1]),
			Keys: []string{"key-" + row[1]}, Properties: map[string]string{"group": "group-" + row[0]}})
	}
	_, err := producer.SendMany(ctx, messages)
	var batch *rmqcore.BatchError
	Equal(t, errors.As(err, &batch), true)
	Contains(t, batch.Errors[2].Error(), "no key to encrypt with")
	for i, err := range batch.Errors {
		// Only the gateway gives this answer.
		Equal(t, errors.Is(err, rmqcore.ErrUnsupported), i == 4)
		Equal(t, Next(t, finished), err)
	}
	Equal(t, string(messages[2].Body), "secret")
	Equal(t, Must(producer.SendMany(ctx, nil)), []rmqcore.SendReceipt{})
}

func TestHooksNestAndSeeFailuresToo(t *testing.T) {
	steps := make(chan string, 4)
	hook := func(name string) rmqcore.Option {
		return rmqcore.WithSendHook(func(_ context.Context, message *rmqcore.Message) func(rmqcore.SendReceipt, error) {
			message.Properties[name] = "seen"
			steps <- name
			return func(_ rmqcore.SendReceipt, err error) {
				var detail *rmqcore.Error
				errors.As(err, &detail)
				steps <- name + " " + detail.Code.Error()
				panic("only logged")
			}
		})
	}
	ctx, producer := startProducer(t, hook("outer"), hook("inner"))
	for _, send := range []sender{(*rmqcore.Producer).Send, sendAsync} {
		for body, code := range map[string]rmqcore.Code{"": rmqcore.ErrInvalidMessage, "order": rmqcore.ErrUnsupported} {
			message := rmqcore.Message{Topic: "orders", Body: []byte(body), Properties: map[string]string{}}
			_, err := send(producer, ctx, message)
			Is(t, err, code)
			Equal(t, len(steps), 4)
			Equal(t, []string{<-steps, <-steps, <-steps, <-steps}, []string{"outer", "inner", "inner " + code.Error(), "outer " + code.Error()})
			Equal(t, len(message.Properties), 0)
		}
	}
}

func TestAMessageThatIsDueAtTheEpochIsStillADelayedOne(t *testing.T) {
	ctx, producer := startProducer(t)
	message := order
	message.DeliverAt, message.MessageGroup = time.Unix(0, 0), "excludes a delay"
	_, err := producer.Send(ctx, message)
	Is(t, err, rmqcore.ErrInvalidMessage)
}

func TestAPanickingHookFailsTheSend(t *testing.T) {
	ctx, producer := startProducer(t, rmqcore.WithSendHook(func(context.Context, *rmqcore.Message) func(rmqcore.SendReceipt, error) {
		panic("no key to encrypt with")
	}))
	_, err := producer.Send(ctx, order)
	Is(t, err, rmqcore.ErrInvalidMessage)
	Contains(t, err.Error(), "no key to encrypt with")
}

func TestStuckFinishHooksHoldBackOtherSendersButMayResend(t *testing.T) {
	const stuck = 1024
	ctx := Context(t)
	var producer *rmqcore.Producer
	entered, resend, resent := make(chan bool, stuck), make(chan struct{}), make(chan error, stuck)
	producer = stranded(t, rmqcore.WithSendHook(func(_ context.Context, message *rmqcore.Message) func(rmqcore.SendReceipt, error) {
		if message.Tag == "again" {
			return func(rmqcore.SendReceipt, error) {}
		}
		return func(rmqcore.SendReceipt, error) {
			entered <- true
			<-resend
			pending, err := producer.SendAsync(ctx, rmqcore.Message{Tag: "again", Body: order.Body})
			if err == nil {
				pending.Cancel()
				_, err = pending.Wait(ctx)
			}
			resent <- err
		}
	}))
	for range stuck {
		Must(producer.SendAsync(ctx, order)).Cancel()
	}
	for range stuck {
		Next(t, entered)
	}
	brief, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
	defer cancel()
	_, err := producer.SendAsync(brief, rmqcore.Message{Tag: "again", Body: order.Body})
	Is(t, err, context.DeadlineExceeded)

	close(resend)
	for range stuck {
		Is(t, Next(t, resent), rmqcore.ErrCancelled)
	}
}

func TestAHookMayAddAPropertyToAMessageThatHasNone(t *testing.T) {
	ctx, producer := startProducer(t, rmqcore.WithSendHook(func(_ context.Context, message *rmqcore.Message) func(rmqcore.SendReceipt, error) {
		message.Properties["tenant"] = "shop"
		return nil
	}))
	_, err := producer.Send(ctx, order)
	Is(t, err, rmqcore.ErrUnsupported)
}

func TestATransactionWithoutACheckerIsRefused(t *testing.T) {
	ctx, producer := startProducer(t)
	_, err := producer.SendInTransaction(ctx, order)
	Is(t, err, rmqcore.ErrInvalidState)
	Contains(t, err.Error(), "checker")
}
