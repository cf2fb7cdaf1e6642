package cluster

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	rmqcore "rmqcore.invalid/go"
	. "rmqcore.invalid/go/internal/testenv"
)

// fillQueue sends FIFO messages of one group, so that they share a queue, and reads them back.
func (f *fixture) fillQueue(consumer *rmqcore.PullConsumer, bodies ...string) []*rmqcore.ReceivedMessage {
	for _, body := range bodies {
		f.send(rmqcore.Message{Body: []byte(body), MessageGroup: "one"})
		// Gives each its own store time.
		time.Sleep(2 * time.Millisecond)
	}
	return f.poll(consumer, len(bodies))
}

func TestAPullGivesEveryFieldAndNeedsNoGroup(t *testing.T) {
	f := setUp(t, ":NORMAL:2", "")
	before := time.Now().Truncate(time.Millisecond)
	f.send(rmqcore.Message{Body: []byte("filtered out"), Tag: "other"})
	id := f.send(rmqcore.Message{Body: []byte("paid"), Tag: "paid", Keys: []string{"a", "b"}, Properties: map[string]string{"k": "é"}})
	consumer := f.pullConsumer()
	OK(t, consumer.Subscribe(f.ctx, f.topic, rmqcore.TagFilter("paid")))

	m := f.poll(consumer, 1)[0]
	Equal(t, []string{m.MessageID, m.Topic, string(m.Body), m.Tag, m.OriginalTopic}, []string{id, f.topic, "paid", "paid", ""})
	Equal(t, m.Keys, []string{"a", "b"})
	Equal(t, m.Properties, map[string]string{"k": "é"})
	Equal(t, m.StoredAt.Before(before) || m.StoredAt.After(time.Now()), false)
	queues := Must(consumer.Queues(f.ctx, f.topic))
	Equal(t, len(queues), 4)
	Equal(t, slices.Contains(queues, m.Queue()), true)
	Equal(t, Must(consumer.Assignment(f.ctx)), queues)

	OK(t, consumer.Unsubscribe(f.ctx, f.topic))
	Eventually(t, "it reads no queue", func() bool { return len(Must(consumer.Assignment(f.ctx))) == 0 })
	_, err := consumer.Queues(f.ctx, f.topic+"-missing")
	Is(t, err, rmqcore.ErrTopicNotFound)
}

func TestASeekGoesToEachKindOfPosition(t *testing.T) {
	f := setUp(t, ":FIFO:1", "")
	consumer := f.pullConsumer(rmqcore.WithGroup(f.group), rmqcore.WithValue("topic", f.topic))
	messages := f.fillQueue(consumer, "0", "1", "2", "3")
	queue := messages[0].Queue()
	beginning, end, err := consumer.Bounds(f.ctx, queue)
	OK(t, err)
	Equal(t, []int64{beginning, end, Must(consumer.Position(f.ctx, queue))}, []int64{0, 4, 4})
	Equal(t, Must(consumer.OffsetAt(f.ctx, queue, messages[2].StoredAt)), 2)
	OK(t, consumer.CommitOffsets(f.ctx, map[rmqcore.TopicQueue]int64{queue: 3}))

	for _, step := range []struct {
		position rmqcore.Position
		body     string
	}{
		{rmqcore.AtBeginning(), "0"},
		{rmqcore.AtOffset(1), "1"},
		{rmqcore.AtTime(messages[2].StoredAt), "2"},
		{rmqcore.AtCommitted(), "3"},
		{rmqcore.BeforeCommitted(2), "1"},
	} {
		OK(t, consumer.Seek(f.ctx, []rmqcore.TopicQueue{queue}, step.position))
		Equal(t, string(f.poll(consumer, 1)[0].Body), step.body)
	}
	Is(t, consumer.Seek(f.ctx, []rmqcore.TopicQueue{queue}, rmqcore.AtOffset(5)), rmqcore.ErrOffsetOutOfRange)
	OK(t, consumer.SeekAll(f.ctx, rmqcore.AtEnd()))
	Equal(t, string(f.fillQueue(consumer, "4")[0].Body), "4")
}

func TestTheNextConsumerStartsAtTheCommit(t *testing.T) {
	f := setUp(t, ":FIFO:1", "")
	options := []rmqcore.Option{rmqcore.WithGroup(f.group), rmqcore.WithValue("topic", f.topic)}
	first := f.pullConsumer(options...)
	queue := f.fillQueue(first, "0", "1")[0].Queue()
	committed := func() []any {
		offset, found, err := first.Committed(f.ctx, queue)
		return []any{offset, found, err}
	}
	OK(t, first.CommitOffsets(f.ctx, nil))
	Is(t, first.CommitOffsets(f.ctx, map[rmqcore.TopicQueue]int64{queue: 3}), rmqcore.ErrOffsetOutOfRange)
	Equal(t, committed(), []any{int64(0), false, nil})
	OK(t, first.Commit(f.ctx))
	Equal(t, committed(), []any{int64(2), true, nil})
	Equal(t, string(f.fillQueue(f.pullConsumer(options...), "2")[0].Body), "2")
}

func TestAnEmptyListOfQueuesMeansNone(t *testing.T) {
	f := setUp(t, ":FIFO:1", "")
	consumer := f.pullConsumer(rmqcore.WithValue("topic", f.topic))
	queue := f.fillQueue(consumer, "0")[0].Queue()
	expectNothing := func() {
		t.Helper()
		Equal(t, len(Must(consumer.PollFor(f.ctx, 10, 500*time.Millisecond))), 0)
	}
	OK(t, consumer.Seek(f.ctx, nil, rmqcore.AtBeginning()))
	OK(t, consumer.Pause(nil))
	Equal(t, string(f.fillQueue(consumer, "1")[0].Body), "1")

	OK(t, consumer.PauseAll())
	OK(t, consumer.SeekAll(f.ctx, rmqcore.AtBeginning()))
	OK(t, consumer.Resume(nil))
	expectNothing()
	OK(t, consumer.Resume([]rmqcore.TopicQueue{queue}))
	Equal(t, string(f.poll(consumer, 1)[0].Body), "0")
	OK(t, consumer.Pause([]rmqcore.TopicQueue{queue}))
	expectNothing()
	OK(t, consumer.ResumeAll())
	Equal(t, string(f.poll(consumer, 1)[0].Body), "1")

	OK(t, consumer.Assign(f.ctx))
	Equal(t, len(Must(consumer.Assignment(f.ctx))), 0)
	expectNothing()
	OK(t, consumer.Assign(f.ctx, queue))
	Equal(t, Must(consumer.Assignment(f.ctx)), []rmqcore.TopicQueue{queue})
}

func TestCancelledPollsLeaveNoGap(t *testing.T) {
	const count = 100
	f := setUp(t, ":FIFO:1", "")
	consumer := f.pullConsumer(rmqcore.WithValue("topic", f.topic))
	// The sends begin only once a poll has been cancelled, and then race with the cancellations.
	cancelled := make(chan struct{})
	sent := make(chan error, 1)
	go func() {
		<-cancelled
		var err error
		for i := 0; i < count && err == nil; i++ {
			_, err = f.producer.Send(f.ctx, rmqcore.Message{Body: []byte(strconv.Itoa(i)), MessageGroup: "one"})
		}
		sent <- err
	}()
	for round, next := 0, 0; next < count; round++ {
		OK(t, f.ctx.Err())
		ctx, cancel := context.WithTimeout(f.ctx, time.Duration(round%8)*500*time.Microsecond)
		messages, err := consumer.Poll(ctx, 3)
		cancel()
		if round == 7 {
			Is(t, err, context.DeadlineExceeded)
			close(cancelled)
		} else if !errors.Is(err, context.DeadlineExceeded) {
			OK(t, err)
		}
		for _, message := range messages {
			Equal(t, string(message.Body), strconv.Itoa(next))
			next++
		}
	}
	OK(t, Next(t, sent))
}

func TestACloseEndsAPoll(t *testing.T) {
	f := setUp(t, ":NORMAL:1", "")
	consumer := f.pullConsumer(rmqcore.WithValue("topic", f.topic))
	polled := make(chan error)
	go func() {
		_, err := consumer.PollFor(f.ctx, 1, time.Hour)
		polled <- err
	}()
	Equal(t, len(Must(consumer.PollFor(f.ctx, 1, 100*time.Millisecond))), 0)
	OK(t, consumer.Close(f.ctx))
	Is(t, Next(t, polled), rmqcore.ErrClosed)
	_, err := consumer.Poll(f.ctx, 1)
	Is(t, err, rmqcore.ErrClosed)
	Is(t, consumer.PauseAll(), rmqcore.ErrClosed)
}
