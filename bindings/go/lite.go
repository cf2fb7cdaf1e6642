package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"context"
	"strings"
)

// SubscribeLite adds a lite topic to a push or simple consumer that has "lite" set.
func (s *Session) SubscribeLite(ctx context.Context, liteTopic string) error {
	return s.SubscribeLiteFrom(ctx, liteTopic, AtCommitted())
}

// SubscribeLiteFrom is SubscribeLite, and moves the whole group to a position other than [AtTime].
func (s *Session) SubscribeLiteFrom(ctx context.Context, liteTopic string, position Position) error {
	return s.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		return C.rmq_client_subscribe_lite_async(client, str(liteTopic), position.code(), position.value, queue, tag, &c.err)
	}, nil)
}

// UnsubscribeLite ends the subscription to a lite topic.
func (s *Session) UnsubscribeLite(ctx context.Context, liteTopic string) error {
	return s.await(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		return C.rmq_client_unsubscribe_lite_async(client, str(liteTopic), queue, tag, &c.err)
	}, nil)
}

// LiteTopics gives the lite topics that the consumer subscribes to now.
func (s *Session) LiteTopics() ([]string, error) {
	lines, err := s.read(func(c *call, buffer *C.char, capacity C.size_t) status {
		return C.rmq_client_get_lite_topics(s.client.handle, buffer, capacity, &c.length, &c.err)
	})
	return strings.Fields(string(lines)), err
}
