package cluster

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	rmqcore "rmqcore.invalid/go"
	. "rmqcore.invalid/go/internal/testenv"
)

// answering gives a listener that answers with results in turn and then succeeds, and what it was given.
func answering(results ...rmqcore.ConsumeResult) (rmqcore.MessageListener, <-chan *rmqcore.ReceivedMessage) {
	seen := make(chan *rmqcore.ReceivedMessage, 100)
	var calls atomic.Int64
	return func(_ context.Context, message *rmqcore.ReceivedMessage) rmqcore.ConsumeResult {
		call := int(calls.Add(1))
		seen <- message
		if call <= len(results) {
			return results[call-1]
		}
		return rmqcore.ConsumeSuccess
	}, seen
}

func TestARetryComesAfterTheListenersDelay(t *testing.T) {
	// Without the delay, this group's retry would come after about three seconds.
	const delay = 6 * time.Second
	f := setUp(t, ":NORMAL:1", ":retries")
	listener, seen := answering(rmqcore.ConsumeRetryAfter(delay))
	f.pushConsumer(listener)
	began := time.Now()
	id := f.sendBodies("later")[0]
	first, second := Next(t, seen), Next(t, seen)
	Equal(t, []any{first.DeliveryAttempt, second.DeliveryAttempt, second.MessageID}, []any{1, 2, id})
	Equal(t, time.Since(began) >= delay, true)
	Contains(t, first.Broker, "broker-")
	Equal(t, first.StoredAt.IsZero(), false)
}

func TestASuspensionUsesNoAttemptAndHoldsItsMessageGroup(t *testing.T) {
	f := setUp(t, ":FIFO:1", ":fifo:retries")
	// Three failures would make a dead letter.
	pause := rmqcore.ConsumeSuspend(200 * time.Millisecond)
	listener, seen := answering(pause, pause, pause, pause)
	for _, body := range []string{"first", "second"} {
		f.send(rmqcore.Message{Body: []byte(body), MessageGroup: "one"})
	}
	consumer := f.pushConsumer(listener)
	for _, body := range []string{"first", "first", "first", "first", "first", "second"} {
		Equal(t, string(Next(t, seen).Body), body)
	}
	Equal(t, consumer.Statistics().DeadLettered, 0)
}

func TestAListenerDeadLettersAtTheFirstAttempt(t *testing.T) {
	f := setUp(t, ":NORMAL:1", "")
	listener, seen := answering(rmqcore.ConsumeDeadLetter)
	f.pushConsumer(listener)
	f.expectDeadLetter("poison", f.sendBodies("poison")[0])
	Equal(t, len(seen), 1)
}

func TestASimpleConsumerDeadLetters(t *testing.T) {
	f := setUp(t, ":NORMAL:1", "")
	id := f.sendBodies("poison")[0]
	consumer := f.simpleConsumer()
	OK(t, consumer.DeadLetter(f.ctx, f.receive(consumer)))
	f.expectDeadLetter("poison", id)
	Is(t, consumer.DeadLetter(f.ctx, nil), rmqcore.ErrInvalidArgument)
}

// batchConsumer waits long enough for size messages to fill one batch.
func (f *fixture) batchConsumer(size string, listener rmqcore.BatchListener, options ...rmqcore.Option) {
	options = append(options, rmqcore.WithValue("listener.batch-size", size), rmqcore.WithDuration("listener.batch-wait", 10*time.Second))
	consumer, err := rmqcore.StartBatchPushConsumer(f.ctx, listener, f.consumerOptions(options...)...)
	OK(f.t, err)
	f.keep(consumer.Session)
}

func TestEachMessageOfABatchHasItsOwnResultAndHookCall(t *testing.T) {
	f := setUp(t, ":NORMAL:1", ":retries")
	ids := f.sendBodies("dead", "good", "retried")
	answers := map[string]rmqcore.ConsumeResult{
		"dead": rmqcore.ConsumeDeadLetter, "good": rmqcore.ConsumeSuccess, "retried": rmqcore.ConsumeRetryAfter(time.Second),
	}
	batches, hooked := make(chan []*rmqcore.ReceivedMessage, 100), make(chan bool, 100)
	f.batchConsumer("3", func(_ context.Context, messages []*rmqcore.ReceivedMessage) (results []rmqcore.ConsumeResult) {
		batches <- messages
		for _, message := range messages {
			results = append(results, answers[string(message.Body)])
		}
		return results
	}, rmqcore.WithConsumeHook(func(ctx context.Context, message *rmqcore.ReceivedMessage, next rmqcore.MessageListener) rmqcore.ConsumeResult {
		result := next(ctx, message)
		hooked <- result == answers[string(message.Body)]
		return result
	}))
	Equal(t, sortedBodies(Next(t, batches)), []string{"dead", "good", "retried"})
	Equal(t, []bool{Next(t, hooked), Next(t, hooked), Next(t, hooked)}, []bool{true, true, true})
	again := Next(t, batches)
	Equal(t, sortedBodies(again), []string{"retried"})
	Equal(t, again[0].DeliveryAttempt, 2)
	f.expectDeadLetter("dead", ids[0])
}

func TestAPanicOrAWrongCountFailsTheWholeBatch(t *testing.T) {
	f := setUp(t, ":NORMAL:1", ":retries")
	f.sendBodies("a", "b")
	third := make(chan *rmqcore.ReceivedMessage, 100)
	f.batchConsumer("2", func(_ context.Context, messages []*rmqcore.ReceivedMessage) (results []rmqcore.ConsumeResult) {
		for _, message := range messages {
			results = append(results, rmqcore.ConsumeSuccess)
			switch message.DeliveryAttempt {
			case 1:
				panic("out of ink")
			case 2:
				results = append(results, rmqcore.ConsumeSuccess)
			default:
				third <- message
			}
		}
		return results
	})
	Equal(t, sortedBodies([]*rmqcore.ReceivedMessage{Next(t, third), Next(t, third)}), []string{"a", "b"})
	f.logs.Await(t, "out of ink")
}

func TestAListenerLearnsOfACloseAndStillAnswers(t *testing.T) {
	f := setUp(t, ":NORMAL:1", "")
	states := make(chan error, 2)
	consumer := f.pushConsumer(func(ctx context.Context, _ *rmqcore.ReceivedMessage) rmqcore.ConsumeResult {
		states <- ctx.Err()
		<-rmqcore.Closing(ctx)
		states <- ctx.Err()
		return rmqcore.ConsumeSuccess
	})
	f.sendBodies("slow")
	OK(t, Next(t, states))
	Equal(t, len(states), 0)
	OK(t, consumer.Close(f.ctx))
	OK(t, Next(t, states))
	Equal(t, consumer.Statistics().Acked, 1)
}

var lite = rmqcore.WithValue("lite", "true")

func (f *fixture) sendLite(liteTopic, body string) {
	f.send(rmqcore.Message{LiteTopic: liteTopic, Body: []byte(body)})
}

func TestLiteSubscriptionsChangeWhileAPushConsumerRuns(t *testing.T) {
	f := setUp(t, ":LITE:1", ":lite=TOPIC")
	listener, seen := answering()
	consumer := f.pushConsumer(listener, lite, rmqcore.WithValue("lite-topics", "a"))
	OK(t, consumer.SubscribeLite(f.ctx, "b"))
	names := Must(consumer.LiteTopics())
	slices.Sort(names)
	Equal(t, names, []string{"a", "b"})
	expect := func(liteTopic, body string) {
		t.Helper()
		f.sendLite(liteTopic, body)
		message := Next(t, seen)
		Equal(t, []string{message.Topic, message.LiteTopic, string(message.Body)}, []string{f.topic, liteTopic, body})
	}
	expect("a", "1")
	expect("b", "2")

	OK(t, consumer.UnsubscribeLite(f.ctx, "a"))
	Equal(t, Must(consumer.LiteTopics()), []string{"b"})
	f.sendLite("a", "unwanted")
	expect("b", "3")
	expect("b", "4")
	Is(t, consumer.SubscribeLiteFrom(f.ctx, "c", rmqcore.AtTime(time.Now())), rmqcore.ErrInvalidArgument)
}

func TestALiteSimpleConsumerStartsAtAnOffset(t *testing.T) {
	f := setUp(t, ":LITE:1", ":lite=TOPIC")
	f.sendLite("a", "0")
	f.sendLite("a", "1")
	consumer := f.simpleConsumer(lite)
	OK(t, consumer.SubscribeLiteFrom(f.ctx, "a", rmqcore.AtOffset(1)))
	message := f.receive(consumer)
	Equal(t, []string{message.LiteTopic, string(message.Body)}, []string{"a", "1"})
	OK(t, consumer.Ack(f.ctx, message))
}

func TestANewerSubscriberEvictsTheLastFromAnExclusiveGroup(t *testing.T) {
	f := setUp(t, ":LITE:1", ":lite=TOPIC:exclusive")
	listener, seenByOlder := answering()
	older := f.pushConsumer(listener, lite)
	evicted := make(chan string, 10)
	Must(older.OnEvent(func(event rmqcore.SessionEvent) {
		if event.Kind == rmqcore.EventLiteTopicEvicted {
			evicted <- event.LiteTopic
		}
	}))
	OK(t, older.SubscribeLite(f.ctx, "a"))
	listener, seen := answering()
	OK(t, f.pushConsumer(listener, lite).SubscribeLite(f.ctx, "a"))
	Equal(t, Next(t, evicted), "a")
	Equal(t, len(Must(older.LiteTopics())), 0)
	f.sendLite("a", "for the newer")
	// A message sent in the moment of an eviction may be delivered only with the next one.
	Eventually(t, "the newer has the message", func() bool {
		f.sendLite("a", "next")
		for len(seen) > 0 {
			if string((<-seen).Body) == "for the newer" {
				return true
			}
		}
		return false
	})
	Equal(t, len(seenByOlder), 0)
}
