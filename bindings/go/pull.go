package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"cmp"
	"context"
	"runtime"
	"time"
)

// TopicQueue names one queue of a topic. It is comparable, so it can be a map key.
type TopicQueue struct {
	_      struct{}
	Topic  string
	Broker string
	ID     int
}

// Position is a place in a queue or a lite topic. The zero value is [AtCommitted].
type Position struct {
	_     growable
	kind  C.uint32_t
	value C.int64_t
}

// AtCommitted is the group's committed offset.
func AtCommitted() Position { return Position{} }

// BeforeCommitted is count messages before the group's committed offset.
func BeforeCommitted(count int64) Position { return Position{value: C.int64_t(count)} }

// AtBeginning is the oldest message that is still stored.
func AtBeginning() Position { return Position{kind: C.RMQ_POSITION_BEGINNING} }

// AtEnd is the next message to be stored.
func AtEnd() Position { return Position{kind: C.RMQ_POSITION_END} }

// AtOffset is the message with that offset.
func AtOffset(offset int64) Position {
	return Position{kind: C.RMQ_POSITION_OFFSET, value: C.int64_t(offset)}
}

// AtTime is the first message stored at or after t, to the millisecond.
func AtTime(t time.Time) Position {
	return Position{kind: C.RMQ_POSITION_TIME, value: C.int64_t(t.UnixMilli())}
}

func (p Position) code() C.uint32_t { return cmp.Or(p.kind, C.RMQ_POSITION_COMMITTED) }

// PullConsumer reads queues by offset, and acknowledges nothing. It needs a group only to commit.
// It reads all queues of the topics that it subscribes to, until the first [PullConsumer.Assign].
type PullConsumer struct {
	_ growable
	*Session
}

// NewPullConsumer makes a pull consumer. Nothing connects until it is started.
func NewPullConsumer(options ...Option) (*PullConsumer, error) {
	session, err := NewSession(PullConsumerType, options...)
	if err != nil {
		return nil, err
	}
	return &PullConsumer{Session: session}, nil
}

// StartPullConsumer makes a pull consumer and starts it.
func StartPullConsumer(ctx context.Context, options ...Option) (*PullConsumer, error) {
	consumer, err := NewPullConsumer(options...)
	return started(ctx, consumer, err)
}

// Subscribe subscribes to a topic, or changes its filter. After an Assign it only gives the filter.
func (consumer *PullConsumer) Subscribe(ctx context.Context, topic string, filter Filter) error {
	return consumer.Update(ctx, UpdateSubscribe(topic, filter))
}

// Unsubscribe ends the subscription to a topic.
func (consumer *PullConsumer) Unsubscribe(ctx context.Context, topic string) error {
	return consumer.Update(ctx, UpdateUnsubscribe(topic))
}

// Queues gives a topic's readable queues. For an empty topic it is [PullConsumer.Assignment].
func (consumer *PullConsumer) Queues(ctx context.Context, topic string) (queues []TopicQueue, err error) {
	err = consumer.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		return C.rmq_client_get_queues_async(client, str(topic), queue, tag, &c.err)
	}, func(event record) {
		if event.head().kind == C.RMQ_EVENT_QUEUES {
			queues = event.queues()
		}
	})
	return queues, err
}

// Assignment gives the queues that the consumer reads now.
func (consumer *PullConsumer) Assignment(ctx context.Context) ([]TopicQueue, error) {
	return consumer.Queues(ctx, "")
}

// Assign makes the consumer read exactly these queues, which may be none.
func (consumer *PullConsumer) Assign(ctx context.Context, queues ...TopicQueue) error {
	return consumer.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		lent, count := c.lendQueues(queues)
		return C.rmq_client_assign_async(client, lent, count, queue, tag, &c.err)
	}, nil)
}

// Poll gives up to maxMessages and moves the positions past them, or gives none and no error after
// "await-duration". A poll that ctx ends has taken nothing. [ErrOffsetOutOfRange] reports, once, a
// position that has expired, and [ErrInvalidMessage] a corrupt message; the next poll goes on.
func (consumer *PullConsumer) Poll(ctx context.Context, maxMessages int) ([]*ReceivedMessage, error) {
	const awaitDuration = -1
	return consumer.poll(ctx, maxMessages, awaitDuration)
}

// PollFor is Poll with its own wait, which may be zero.
func (consumer *PullConsumer) PollFor(ctx context.Context, maxMessages int, wait time.Duration) ([]*ReceivedMessage, error) {
	waitMs, err := unsignedMilliseconds("wait", wait)
	if err != nil {
		return nil, err
	}
	return consumer.poll(ctx, maxMessages, C.int64_t(waitMs))
}

// poll waits and takes in separate calls. Only the wait can be cancelled, so that leaves no gap.
func (consumer *PullConsumer) poll(ctx context.Context, maxMessages int, waitMs C.int64_t) ([]*ReceivedMessage, error) {
	limit, err := messageLimit(maxMessages)
	if err != nil {
		return nil, err
	}
	if ctx.Err() != nil {
		return nil, contextError(ctx)
	}
	if messages, err := consumer.take(limit); len(messages) > 0 || err != nil {
		return messages, err
	}
	err = consumer.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		return C.rmq_client_wait_for_messages_async(client, waitMs, queue, tag, &c.err)
	}, nil)
	if err != nil {
		return nil, err
	}
	return consumer.take(limit)
}

// take gives the messages that have been fetched already.
func (consumer *PullConsumer) take(limit C.uint32_t) ([]*ReceivedMessage, error) {
	var (
		batch C.rmq_batch_t
		count C.size_t
	)
	err := consumer.invoke(func(c *call, client C.rmq_client_t) status {
		return C.rmq_client_poll(client, limit, 0, &batch, &count, &c.err)
	})
	if err != nil {
		return nil, err
	}
	return takeBatch(batch, count)
}

// Seek sets where the next poll reads these queues. With no queues it does nothing.
func (consumer *PullConsumer) Seek(ctx context.Context, queues []TopicQueue, position Position) error {
	return consumer.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		lent, count := c.lendQueues(queues)
		return C.rmq_client_seek_async(client, lent, count, position.code(), position.value, queue, tag, &c.err)
	}, nil)
}

// SeekAll is Seek for every queue that the consumer reads.
func (consumer *PullConsumer) SeekAll(ctx context.Context, position Position) error {
	return consumer.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		return C.rmq_client_seek_async(client, nil, C.RMQ_ALL_QUEUES, position.code(), position.value, queue, tag, &c.err)
	}, nil)
}

// Pause makes polls leave these queues out until they are resumed. With no queues it does nothing.
func (consumer *PullConsumer) Pause(queues []TopicQueue) error {
	return consumer.invoke(func(c *call, client C.rmq_client_t) status {
		lent, count := c.lendQueues(queues)
		return C.rmq_client_pause(client, lent, count, &c.err)
	})
}

// PauseAll is Pause for every queue that the consumer reads.
func (consumer *PullConsumer) PauseAll() error {
	return consumer.invoke(func(c *call, client C.rmq_client_t) status {
		return C.rmq_client_pause(client, nil, C.RMQ_ALL_QUEUES, &c.err)
	})
}

// Resume undoes a pause of these queues. With no queues it does nothing.
func (consumer *PullConsumer) Resume(queues []TopicQueue) error {
	return consumer.invoke(func(c *call, client C.rmq_client_t) status {
		lent, count := c.lendQueues(queues)
		return C.rmq_client_resume(client, lent, count, &c.err)
	})
}

// ResumeAll is Resume for every queue that the consumer reads.
func (consumer *PullConsumer) ResumeAll() error {
	return consumer.invoke(func(c *call, client C.rmq_client_t) status {
		return C.rmq_client_resume(client, nil, C.RMQ_ALL_QUEUES, &c.err)
	})
}

// Commit stores the position of every queue that the consumer reads as the group's offset.
func (consumer *PullConsumer) Commit(ctx context.Context) error {
	return consumer.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		return C.rmq_client_commit_async(client, nil, C.RMQ_ALL_QUEUES, queue, tag, &c.err)
	}, nil)
}

// CommitOffsets stores these offsets for the group. Each is that of the next message to read.
func (consumer *PullConsumer) CommitOffsets(ctx context.Context, offsets map[TopicQueue]int64) error {
	return consumer.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		list := make([]C.rmq_topic_queue_t, 0, len(offsets))
		for topicQueue, offset := range offsets {
			list = append(list, c.lendQueue(topicQueue, offset))
		}
		lent, count := array(c, list)
		return C.rmq_client_commit_async(client, lent, count, queue, tag, &c.err)
	}, nil)
}

// Position gives the offset from which the next poll reads a queue.
func (consumer *PullConsumer) Position(ctx context.Context, queue TopicQueue) (int64, error) {
	return consumer.offset(ctx, queue, Position{kind: C.RMQ_POSITION_CURRENT})
}

// Committed gives the group's offset for a queue. If it has none, found is false.
func (consumer *PullConsumer) Committed(ctx context.Context, queue TopicQueue) (offset int64, found bool, err error) {
	if offset, err = consumer.offset(ctx, queue, AtCommitted()); err != nil || offset < 0 {
		return 0, false, err
	}
	return offset, true, nil
}

// Bounds gives the offset of a queue's oldest message, and the offset that its next one will get.
func (consumer *PullConsumer) Bounds(ctx context.Context, queue TopicQueue) (beginning, end int64, err error) {
	if beginning, err = consumer.offset(ctx, queue, AtBeginning()); err == nil {
		end, err = consumer.offset(ctx, queue, AtEnd())
	}
	return beginning, end, err
}

// OffsetAt gives the offset of a queue's first message stored at or after t.
func (consumer *PullConsumer) OffsetAt(ctx context.Context, queue TopicQueue, t time.Time) (int64, error) {
	return consumer.offset(ctx, queue, AtTime(t))
}

func (consumer *PullConsumer) offset(ctx context.Context, topicQueue TopicQueue, position Position) (offset int64, err error) {
	err = consumer.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		lent := c.lendQueue(topicQueue, 0)
		return C.rmq_client_get_offset_async(client, &lent, position.code(), position.value, queue, tag, &c.err)
	}, func(event record) {
		if event.head().kind == C.RMQ_EVENT_OFFSET {
			offset = int64(view[C.rmq_offset_event_t](event).offset)
		}
	})
	return offset, err
}

// invoke makes a call that does not block.
func (consumer *PullConsumer) invoke(function func(*call, C.rmq_client_t) status) error {
	defer runtime.KeepAlive(consumer.Session)
	return consumer.client.invoke(func(c *call) status { return function(c, consumer.client.handle) })
}

func (c *call) lendQueue(queue TopicQueue, offset int64) C.rmq_topic_queue_t {
	id := C.int32_t(queue.ID)
	if int(id) != queue.ID {
		id = -1 // Truncated, it could name another queue.
	}
	return C.rmq_topic_queue_t{topic: c.pin(queue.Topic), broker: c.pin(queue.Broker), id: id, offset: C.int64_t(offset)}
}

func (c *call) lendQueues(queues []TopicQueue) (*C.rmq_topic_queue_t, C.size_t) {
	list := make([]C.rmq_topic_queue_t, len(queues))
	for i, queue := range queues {
		list[i] = c.lendQueue(queue, 0)
	}
	return array(c, list)
}
