package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"time"
	"unsafe"
)

// record is an event, or a delivery within one. It is valid only until its queue is polled again.
type record []byte

// view reads the struct that a record starts with.
func view[T any](r record) *T {
	return (*T)(unsafe.Pointer(&r[0]))
}

// elements reads a span that holds an array.
func elements[T any](r record, span C.rmq_span_t) []T {
	if span.len == 0 {
		return nil
	}
	return unsafe.Slice(view[T](r[span.offset:]), span.len)
}

// split cuts off the first of several records, each of which starts with its size.
func (r record) split() (first, rest record) {
	size := *view[uint32](r)
	return r[:size], r[size:]
}

func (r record) head() *C.rmq_event_t { return view[C.rmq_event_t](r) }

func (r record) slice(span C.rmq_span_t) []byte { return r[span.offset:][:span.len] }

func (r record) text(span C.rmq_span_t) string { return string(r.slice(span)) }

func (r record) bytes(span C.rmq_span_t) []byte { return append([]byte(nil), r.slice(span)...) }

func (r record) data() string { return r.text(r.head().data) }

func (r record) err() error {
	head := r.head()
	if head.code == C.RMQ_OK {
		return nil
	}
	return newError(head.code, head.rocketmq_code, head.flags, r.data())
}

func (r record) change() Change {
	event := view[C.rmq_key_event_t](r)
	return Change{
		Key:    r.text(event.key),
		Old:    r.text(event.old_value),
		New:    r.text(event.new_value),
		HasOld: event.old_value.offset != 0,
		HasNew: event.new_value.offset != 0,
		Source: r.text(event.source),
	}
}

func (r record) sent() (receipt SendReceipt, transaction string) {
	event := view[C.rmq_sent_event_t](r)
	return r.receipt(event.message_id, event.topic, event.recall_handle, event.offset), r.text(event.transaction)
}

func (r record) outcome(outcome C.rmq_send_outcome_t) (SendReceipt, error) {
	if outcome.code != C.RMQ_OK {
		return SendReceipt{}, newError(outcome.code, outcome.rocketmq_code, outcome.flags, r.text(outcome.message))
	}
	return r.receipt(outcome.message_id, outcome.topic, outcome.recall_handle, outcome.offset), nil
}

func (r record) receipt(id, topic, recallHandle C.rmq_span_t, offset C.int64_t) SendReceipt {
	return SendReceipt{MessageID: r.text(id), Topic: r.text(topic), Offset: int64(offset), RecallHandle: r.text(recallHandle)}
}

func (r record) ackFailures(count int) *BatchError {
	batch := &BatchError{Errors: make([]error, count)}
	for _, failure := range elements[C.rmq_failure_t](r, view[C.rmq_acked_event_t](r).failures) {
		batch.Errors[failure.index] = newError(failure.code, failure.rocketmq_code, failure.flags, r.text(failure.message))
	}
	return batch
}

func (r record) queues() (queues []TopicQueue) {
	for _, queue := range elements[C.rmq_listed_queue_t](r, view[C.rmq_queues_event_t](r).queues) {
		queues = append(queues, TopicQueue{Topic: r.text(queue.topic), Broker: r.text(queue.broker), ID: int(queue.id)})
	}
	return queues
}

func (r record) messages() []*ReceivedMessage {
	deliveries := view[C.rmq_messages_event_t](r).deliveries
	messages, rest := make([]*ReceivedMessage, deliveries.len), r[deliveries.offset:]
	for i := range messages {
		var delivery record
		delivery, rest = rest.split()
		messages[i] = delivery.message()
	}
	return messages
}

// takeBatch copies the messages out of a batch, and releases it.
func takeBatch(batch C.rmq_batch_t, count C.size_t) ([]*ReceivedMessage, error) {
	defer C.rmq_batch_release(batch, nil)
	if count == 0 {
		return nil, nil
	}
	var next *C.rmq_delivery_t
	if err := invoke(func(c *call) status { return C.rmq_batch_get(batch, 0, &next, &c.err) }); err != nil {
		return nil, err
	}
	messages := make([]*ReceivedMessage, count)
	for i := range messages {
		messages[i] = record(unsafe.Slice((*byte)(unsafe.Pointer(next)), next.size)).message()
		if i+1 < len(messages) {
			next = (*C.rmq_delivery_t)(unsafe.Add(unsafe.Pointer(next), next.size))
		}
	}
	return messages, nil
}

func (r record) message() *ReceivedMessage {
	delivery := view[C.rmq_delivery_t](r)
	// Every message has both, so they share one allocation.
	topicAndBroker := string(r.slice(delivery.topic)) + string(r.slice(delivery.broker))
	message := &ReceivedMessage{
		MessageID:         r.text(delivery.message_id),
		Topic:             topicAndBroker[:delivery.topic.len],
		Broker:            topicAndBroker[delivery.topic.len:],
		Body:              r.bytes(delivery.body),
		Tag:               r.text(delivery.tag),
		MessageGroup:      r.text(delivery.message_group),
		LiteTopic:         r.text(delivery.lite_topic),
		TraceContext:      r.text(delivery.trace_context),
		DeliverAt:         fromUnixMilli(delivery.deliver_at_ms),
		Priority:          uint32(max(delivery.priority, 0)),
		HasPriority:       delivery.priority >= 0,
		DeliveryAttempt:   int(delivery.delivery_attempt),
		BornHost:          r.text(delivery.born_host),
		BornAt:            fromUnixMilli(delivery.born_at_ms),
		StoredAt:          fromUnixMilli(delivery.stored_at_ms),
		QueueID:           int(delivery.queue_id),
		QueueOffset:       int64(delivery.queue_offset),
		OriginalTopic:     r.text(delivery.original_topic),
		OriginalMessageID: r.text(delivery.original_message_id),
	}
	for _, key := range elements[C.rmq_span_t](r, delivery.keys) {
		message.Keys = append(message.Keys, r.text(key))
	}
	if spans := elements[C.rmq_span_t](r, delivery.properties); len(spans) > 0 {
		message.Properties = make(map[string]string, len(spans)/2)
		for i := 0; i < len(spans); i += 2 {
			message.Properties[r.text(spans[i])] = r.text(spans[i+1])
		}
	}
	if delivery.receipt.len > 0 {
		message.setReceipt(r.text(delivery.receipt))
	}
	return message
}

func fromUnixMilli(unixMilliseconds C.int64_t) time.Time {
	if unixMilliseconds == 0 {
		return time.Time{}
	}
	return time.UnixMilli(int64(unixMilliseconds))
}
