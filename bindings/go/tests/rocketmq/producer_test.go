package rocketmq

import (
	"bytes"
	"context"
	"errors"
	"math/rand"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	rmqcore "rmqcore.invalid/go"
	. "rmqcore.invalid/go/internal/testenv"
)

func TestEveryFieldArrives(t *testing.T) {
	f := setUp(t, "go-normal-1", "go-group-1")
	const trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	var seen rmqcore.SendReceipt
	producer := f.producer(rmqcore.WithSendHook(func(_ context.Context, message *rmqcore.Message) func(rmqcore.SendReceipt, error) {
		message.TraceContext = trace
		return func(receipt rmqcore.SendReceipt, _ error) { seen = receipt }
	}))
	message := f.message("\x00\xff binary")
	message.Tag, message.Keys, message.Properties["城市"] = "paid", []string{"a", "订单"}, "杭州"
	before := time.Now().Truncate(time.Millisecond)
	receipt := f.send(producer, message)
	Equal(t, seen, receipt)

	consumer := f.simpleConsumer()
	got := f.receive(consumer, 1)[0]
	slices.Sort(got.Keys)
	Equal(t, []any{got.MessageID, got.Topic, got.QueueOffset}, []any{receipt.MessageID, f.topic, receipt.Offset})
	Equal(t, []any{got.Body, got.Tag, got.Keys, got.Properties}, []any{message.Body, "paid", message.Keys, message.Properties})
	Equal(t, []any{got.TraceContext, got.DeliveryAttempt, got.HasPriority, got.DeliverAt}, []any{trace, 1, false, time.Time{}})
	Equal(t, got.BornHost != "" && !got.BornAt.Before(before) && !got.BornAt.After(time.Now()), true)

	OK(t, producer.Close(f.ctx))
	Equal(t, producer.Statistics().Sent, 1)
	Equal(t, consumer.Statistics().Acked, consumer.Statistics().Received)
}

func TestALargeBodyAndABlankOneArriveWhole(t *testing.T) {
	f := setUp(t, "go-single-1", "go-group-2")
	large := f.message("")
	large.Body = make([]byte, 4<<20)
	rand.New(rand.NewSource(1)).Read(large.Body[:1<<20])
	producer := f.producer()
	f.send(producer, large)
	f.send(producer, f.message(" "))
	got := f.receive(f.simpleConsumer(), 2)
	Equal(t, bytes.Equal(got[0].Body, large.Body), true)
	Equal(t, string(got[1].Body), " ")
}

func TestSendManyTellsWhichMessagesFailed(t *testing.T) {
	f := setUp(t, "go-normal-1", "go-group-3")
	producer := f.producer(rmqcore.WithValue("buffer.max-messages", "2"))
	receipts, err := producer.SendMany(f.ctx, []rmqcore.Message{f.message("a"), f.message(""), f.message("b"), f.message("c")})
	Is(t, err, rmqcore.ErrInvalidMessage)
	var batch *rmqcore.BatchError
	Equal(t, errors.As(err, &batch), true)
	Equal(t, batch.Errors, []error{nil, batch.Unwrap()[0], nil, nil})
	Equal(t, receipts[1], rmqcore.SendReceipt{})

	ids := map[string]string{}
	for _, message := range f.receive(f.simpleConsumer(), 3) {
		ids[string(message.Body)] = message.MessageID
	}
	Equal(t, ids, map[string]string{"a": receipts[0].MessageID, "b": receipts[2].MessageID, "c": receipts[3].MessageID})
}

func TestSendManyHoldsBackTheRestOfAFailedGroup(t *testing.T) {
	f := setUp(t, "go-fifo-1", "")
	var messages []rmqcore.Message
	for _, body := range []string{"first", "", "after the gap", "last"} {
		message := f.message(body)
		message.MessageGroup = f.mark
		messages = append(messages, message)
	}
	producer := f.producer()
	receipts, err := producer.SendMany(f.ctx, messages[:3])
	Is(t, err, rmqcore.ErrInvalidMessage)
	Equal(t, receipts[2], rmqcore.SendReceipt{})
	Equal(t, f.send(producer, messages[3]).Topic, receipts[0].Topic)
	Equal(t, producer.Statistics().Sent, 2)
}

func TestOrderHoldsThroughBackpressureAndFlushSettlesAll(t *testing.T) {
	f := setUp(t, "go-fifo-1", "go-fifo-group-1")
	producer := f.producer(rmqcore.WithValue("buffer.max-messages", "3"))
	var pending []*rmqcore.PendingSend
	var want []string
	// One body serves every message, as each send has copied it by the time it returns.
	message := f.message("")
	message.MessageGroup = f.mark
	for i := range 40 {
		message.Body = strconv.AppendInt(message.Body[:0], int64(i), 10)
		send, err := producer.SendAsync(f.ctx, message)
		OK(t, err)
		pending, want = append(pending, send), append(want, strconv.Itoa(i))
	}
	OK(t, producer.Flush(f.ctx))
	ended, cancel := context.WithCancel(f.ctx)
	cancel()
	for _, send := range pending {
		_, err := send.Wait(ended)
		OK(t, err)
	}
	got := f.receive(f.simpleConsumer(), len(want))
	Equal(t, bodies(got), want)
	Equal(t, got[0].MessageGroup, f.mark)
}

// startSendMany returns once a FIFO group that far exceeds the buffer is under way.
func (f *fixture) startSendMany(count int) (*rmqcore.Producer, rmqcore.Message, <-chan []rmqcore.SendReceipt) {
	producer, message := f.producer(rmqcore.WithValue("buffer.max-messages", "2")), f.message("x")
	message.MessageGroup = f.mark
	messages, result := make([]rmqcore.Message, count), make(chan []rmqcore.SendReceipt, 1)
	for i := range messages {
		messages[i] = message
	}
	go func() {
		// A failure leaves a receipt zero.
		receipts, _ := producer.SendMany(f.ctx, messages)
		result <- receipts
	}()
	Eventually(f.t, "it is under way", func() bool { return producer.Statistics().SendCalls > 0 })
	return producer, message, result
}

func TestFlushAndCloseCoverAFIFOSendMany(t *testing.T) {
	f := setUp(t, "go-fifo-1", "")
	for _, finish := range []func(*rmqcore.Producer, context.Context) error{(*rmqcore.Producer).Flush, (*rmqcore.Producer).Close} {
		producer, _, _ := f.startSendMany(50)
		OK(t, finish(producer, f.ctx))
		Equal(t, producer.Statistics().Sent, 50)
	}
}

func TestALaterSendDoesNotOvertakeASendMany(t *testing.T) {
	f := setUp(t, "go-fifo-1", "")
	producer, message, result := f.startSendMany(50)
	later := f.send(producer, message)
	last := Next(t, result)[49]
	Equal(t, last.Topic, f.topic)
	Equal(t, later.Offset > last.Offset, true)
}

func TestADelayedMessageIsNotEarlyAndARecalledOneNeverArrives(t *testing.T) {
	f := setUp(t, "go-delay-1", "go-group-4")
	producer, consumer := f.producer(), f.simpleConsumer()
	recalled, kept := f.message("recalled"), f.message("kept")
	recalled.DeliverAt = time.Now().Add(10 * time.Second).Truncate(time.Second)
	kept.DeliverAt = recalled.DeliverAt.Add(2 * time.Second)
	receipt := f.send(producer, recalled)
	OK(t, producer.Recall(f.ctx, receipt.Topic, receipt.RecallHandle))
	f.send(producer, kept)

	got := f.receive(consumer, 1)
	Equal(t, bodies(got), []string{"kept"})
	Equal(t, got[0].DeliverAt.Equal(kept.DeliverAt), true)
	// The broker's timer ticks once a second.
	Equal(t, time.Until(kept.DeliverAt) <= time.Second, true)
}

func TestAPriorityArrivesEvenIfItIsZero(t *testing.T) {
	f := setUp(t, "go-priority-1", "go-group-5")
	producer, low, high := f.producer(), f.message("0"), f.message("2")
	low.HasPriority, high.Priority = true, 2
	f.send(producer, low)
	f.send(producer, high)
	for _, got := range f.receive(f.simpleConsumer(), 2) {
		Equal(t, []any{got.HasPriority, strconv.Itoa(int(got.Priority))}, []any{true, string(got.Body)})
	}
}

func TestTransactionsEndByCommitRollbackOrTheChecker(t *testing.T) {
	f := setUp(t, "go-transaction-1", "go-group-6")
	firstCheck := make(chan struct{}, 1)
	firstCheck <- struct{}{}
	var ended atomic.Bool
	producer := f.producer(rmqcore.WithTransactionChecker(func(_ context.Context, message *rmqcore.ReceivedMessage) rmqcore.TransactionResolution {
		if !f.owns(message) || string(message.Body) == "disowned" {
			return rmqcore.TransactionRollback
		}
		if !ended.Load() {
			// On a busy machine the broker asks before the rollback has been made.
			return rmqcore.TransactionUnknown
		}
		select {
		case <-firstCheck:
			panic("the database is away")
		default:
			// So a rollback that did not happen would show as a delivery.
			return rmqcore.TransactionCommit
		}
	}))
	begin := func(body string) *rmqcore.Transaction {
		transaction, err := producer.SendInTransaction(f.ctx, f.message(body))
		OK(t, err)
		return transaction
	}
	OK(t, begin("rolled back").Rollback(f.ctx))
	begin("disowned")
	committed := begin("committed")
	OK(t, committed.Commit(f.ctx))
	ended.Store(true)
	abandoned := begin("abandoned")
	cancelled, cancel := context.WithCancel(f.ctx)
	cancel()
	Is(t, abandoned.Rollback(cancelled), context.Canceled)

	ids := map[string]string{}
	for consumer := f.simpleConsumer(); ids["abandoned"] == "" || ids["committed"] == ""; {
		for _, message := range f.receive(consumer, 1) {
			ids[string(message.Body)] = message.MessageID
		}
	}
	Equal(t, ids, map[string]string{"committed": committed.Receipt.MessageID, "abandoned": abandoned.Receipt.MessageID})
	f.logs.Await(t, "the transaction checker panicked: the database is away")
}
