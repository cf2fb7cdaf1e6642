//go:build cgo

package rmqcore

import (
	"sync/atomic"
	"time"
)

// Message is a message to send. It is copied by the call that takes it. MessageGroup, LiteTopic,
// DeliverAt, Priority and a transaction exclude each other, and must suit the topic's type.
type Message struct {
	_ growable
	// Topic may be left out if the producer's configuration names exactly one.
	Topic string
	// Body is any bytes, at least one.
	Body       []byte
	Tag        string
	Keys       []string
	Properties map[string]string
	// TraceContext is by convention a W3C traceparent.
	TraceContext string
	// MessageGroup makes it a FIFO message.
	MessageGroup string
	// LiteTopic makes it a lite message, of that lite topic under Topic.
	LiteTopic string
	// DeliverAt makes it a delayed message.
	DeliverAt time.Time
	// Priority makes it a priority message; higher comes first. Zero counts only with HasPriority.
	Priority    uint32
	HasPriority bool
}

// SendReceipt is the server's confirmation of a message.
type SendReceipt struct {
	_         growable
	MessageID string
	Topic     string
	// Offset is the message's position in its queue.
	Offset int64
	// RecallHandle is what [Producer.Recall] takes, for a delayed message.
	RecallHandle string
}

// ReceivedMessage is a message that has arrived. It is the program's to keep. A test may write one
// as a literal, and pass it to a listener.
type ReceivedMessage struct {
	MessageID string
	Topic     string
	// Body has been checked against its digest, and inflated.
	Body         []byte
	Tag          string
	Keys         []string
	Properties   map[string]string
	TraceContext string
	MessageGroup string
	LiteTopic    string
	// DeliverAt is when a delayed message was due.
	DeliverAt   time.Time
	Priority    uint32
	HasPriority bool
	// DeliveryAttempt is 1 on the first delivery.
	DeliveryAttempt int
	BornHost        string
	BornAt          time.Time
	StoredAt        time.Time
	Broker          string
	QueueID         int
	QueueOffset     int64
	// OriginalTopic and OriginalMessageID are set on a dead letter. A stock server tells OriginalTopic
	// only to a [PullConsumer].
	OriginalTopic     string
	OriginalMessageID string

	receipt atomic.Pointer[string]
}

// Queue gives the queue that the message was read from.
func (m *ReceivedMessage) Queue() TopicQueue {
	return TopicQueue{Topic: m.Topic, Broker: m.Broker, ID: m.QueueID}
}

func (m *ReceivedMessage) setReceipt(receipt string) { m.receipt.Store(&receipt) }

// getReceipt gives no text for a message without a receipt, which the library then refuses.
func (m *ReceivedMessage) getReceipt() string {
	if m != nil {
		if receipt := m.receipt.Load(); receipt != nil {
			return *receipt
		}
	}
	return ""
}

// Filter chooses the messages of a topic that a consumer gets. The zero value takes them all.
type Filter struct {
	_          growable
	given, sql bool
	expression string
}

// TagFilter takes messages with one of the tags in an expression such as "paid || shipped".
func TagFilter(expression string) Filter { return Filter{given: true, expression: expression} }

// SQL92Filter takes messages whose properties meet a condition such as "amount > 100".
func SQL92Filter(expression string) Filter {
	return Filter{given: true, sql: true, expression: expression}
}

func (f Filter) text() string {
	if !f.given {
		return "*"
	}
	return f.expression
}
