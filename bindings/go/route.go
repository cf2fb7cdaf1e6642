package rmqcore

// #include "rmqcore.h"
import "C"

import "context"

// Route is a topic's queues.
type Route struct {
	_      growable
	Topic  string         `json:"topic"`
	Queues []MessageQueue `json:"queues"`
}

// MessageQueue is one queue of a topic on one broker replica.
type MessageQueue struct {
	_      growable
	Broker string `json:"broker"`
	// BrokerID is 0 for the master.
	BrokerID int  `json:"broker_id"`
	ID       int  `json:"id"`
	Readable bool `json:"readable"`
	Writable bool `json:"writable"`
	// Endpoints names the proxies that serve it, as the server advertises them.
	Endpoints string `json:"endpoints"`
	// MessageTypes is what it accepts, such as "normal" or "fifo".
	MessageTypes []string `json:"message_types"`
}

// Route gives a topic's route, and fetches it if the client does not use that topic.
func (s *Session) Route(ctx context.Context, topic string) (Route, error) {
	return decode[Route](s.awaitData(ctx, func(c *call, client C.rmq_client_t, queue C.rmq_queue_t, tag tag) status {
		return C.rmq_client_get_route_async(client, str(topic), queue, tag, &c.err)
	}))
}
