package rmqcore

// #include "rmqcore.h"
import "C"

import (
	"errors"
	"math"
	"time"
)

// MockOptions says how to start a [MockCluster]. Zero is each field's default.
type MockOptions struct {
	_ growable
	// Brokers is up to 26; the default is 1.
	Brokers uint32
	// NoAutoCreate makes a topic that was not declared give [ErrTopicNotFound].
	NoAutoCreate bool
	// Port is on 127.0.0.1; the default is a free one.
	Port uint16
	// MaxBytes is the memory for messages, past which the oldest expire. The default is 64 MiB.
	MaxBytes uint64
}

// MockTopic is a topic of a [MockCluster]. Zero is each field's default.
type MockTopic struct {
	_ growable
	// MessageType is "normal" (the default), "fifo", "delay", "transaction", "lite" or "priority".
	MessageType string
	// Queues is the number on each broker; the default is 4.
	Queues uint32
}

// MockGroup is a consumer group of a [MockCluster]. Zero is a stock broker's value.
type MockGroup struct {
	_ growable
	// FIFO has each queue handed out in order.
	FIFO bool
	// Exclusive has a lite topic's newest subscriber evict the last.
	Exclusive bool
	// MaxAttempts is how often a message is delivered before it becomes a dead letter; the default is 17.
	MaxAttempts uint32
	// Backoff is one wait of at least 10 ms before every retry, in place of the steps from a second to
	// two hours.
	Backoff time.Duration
}

// MockFault is what a [MockCluster] does to an RPC: a delay, and then an error or a lost reply.
type MockFault struct {
	_ growable
	// RPC is its name in RocketMQ's protocol, such as "SendMessage", "ReceiveMessage" or "AckMessage".
	RPC string
	// Topic, if given, limits the fault to that topic.
	Topic string
	// Delay is real time, which [MockCluster.ClearFaults] cuts short.
	Delay time.Duration
	// RocketMQCode, if given, is the error, such as 42900 (throttled), 50001 or 40300 (forbidden).
	RocketMQCode int32
	// LoseReply has the RPC carried out, and then fail as on a broken connection.
	LoseReply bool
	// Times is how many RPCs it applies to. Zero is all, until the faults are cleared.
	Times uint32
}

// MockCluster is a RocketMQ cluster in memory, on a loopback port. Topics and groups appear when they
// are first used. It is safe for use by several goroutines, and runs until it is closed. In a test,
// the package rmqtest starts and closes one for you.
type MockCluster struct {
	_         growable
	handle    C.rmq_mock_t
	endpoints string
}

// StartMockCluster starts an empty cluster.
func StartMockCluster(options MockOptions) (*MockCluster, error) {
	if err := checkABI(); err != nil {
		return nil, err
	}
	lent := C.rmq_mock_options_t{
		size:      C.sizeof_rmq_mock_options_t,
		flags:     flagIf(options.NoAutoCreate, C.RMQ_MOCK_NO_AUTO_CREATE),
		brokers:   C.uint32_t(options.Brokers),
		port:      C.uint32_t(options.Port),
		max_bytes: C.uint64_t(options.MaxBytes),
	}
	var handle C.rmq_mock_t
	if err := invokeBlocking(func(c *call) status { return C.rmq_mock_start(&lent, &handle, &c.err) }); err != nil {
		return nil, err
	}
	endpoints, err := read(invoke, func(c *call, buffer *C.char, capacity C.size_t) status {
		return C.rmq_mock_get_endpoints(handle, buffer, capacity, &c.length, &c.err)
	})
	mock := &MockCluster{handle: handle, endpoints: string(endpoints)}
	if err != nil {
		mock.Close()
		return nil, err
	}
	return mock, nil
}

func flagIf(set bool, flag C.uint32_t) C.uint32_t {
	if set {
		return flag
	}
	return 0
}

// Close ends the cluster and frees its port. Close its clients first. A second Close does nothing.
func (mock *MockCluster) Close() { C.rmq_mock_release(mock.handle, nil) }

func (mock *MockCluster) invoke(function func(*call) status) error {
	err := invokeBlocking(function)
	if errors.Is(err, ErrInvalidHandle) {
		return errorf(ErrClosed, "the mock cluster is closed")
	}
	return err
}

// Endpoints is the value for a client's "endpoints", and for a pull consumer's "pull.endpoints" too.
func (mock *MockCluster) Endpoints() string { return mock.endpoints }

// Option points a client of any kind at the cluster.
func (mock *MockCluster) Option() Option {
	return WithOptions(WithEndpoints(mock.endpoints), WithValue("pull.endpoints", mock.endpoints))
}

// CreateTopic declares a topic that takes one type of message. Any other topic takes every type.
func (mock *MockCluster) CreateTopic(name string, topic MockTopic) error {
	return mock.invoke(func(c *call) status {
		return C.rmq_mock_create_topic(mock.handle, str(name), &C.rmq_mock_topic_t{
			size:         C.sizeof_rmq_mock_topic_t,
			queues:       C.uint32_t(topic.Queues),
			message_type: c.pin(topic.MessageType),
		}, &c.err)
	})
}

// CreateGroup declares a consumer group, or changes it. Clients learn of it when they connect.
func (mock *MockCluster) CreateGroup(name string, group MockGroup) error {
	backoffMs, err := unsignedMilliseconds("Backoff", group.Backoff)
	if err != nil {
		return err
	}
	lent := C.rmq_mock_group_t{
		size:         C.sizeof_rmq_mock_group_t,
		flags:        flagIf(group.FIFO, C.RMQ_MOCK_GROUP_FIFO) | flagIf(group.Exclusive, C.RMQ_MOCK_GROUP_EXCLUSIVE),
		max_attempts: C.uint32_t(group.MaxAttempts),
		backoff_ms:   C.uint32_t(min(backoffMs, math.MaxUint32)),
	}
	return mock.invoke(func(c *call) status { return C.rmq_mock_create_group(mock.handle, str(name), &lent, &c.err) })
}

// Messages gives what a topic holds, in the order stored, and then the delayed messages that are not
// yet due. Dead letters are in the topic "%DLQ%GROUP".
func (mock *MockCluster) Messages(topic string) ([]*ReceivedMessage, error) {
	return mock.Backlog(topic, "")
}

// Backlog gives those of a topic's messages that a group has not acked, dead-lettered, committed or
// filtered out.
func (mock *MockCluster) Backlog(topic, group string) ([]*ReceivedMessage, error) {
	var (
		batch C.rmq_batch_t
		count C.size_t
	)
	err := mock.invoke(func(c *call) status {
		return C.rmq_mock_get_messages(mock.handle, str(topic), str(group), &batch, &count, &c.err)
	})
	if err != nil {
		return nil, err
	}
	return takeBatch(batch, count)
}

// Advance moves the cluster's clock on: delayed messages come due, retries and expired deliveries
// become visible, and open transactions are checked. Clients' own timers are not affected.
func (mock *MockCluster) Advance(by time.Duration) error {
	ms, err := unsignedMilliseconds("the duration", by)
	if err != nil {
		return err
	}
	return mock.invoke(func(c *call) status { return C.rmq_mock_advance(mock.handle, ms, &c.err) })
}

// Inject has RPCs fail or wait. Of several faults that match an RPC, the oldest applies.
func (mock *MockCluster) Inject(fault MockFault) error {
	delayMs, err := unsignedMilliseconds("Delay", fault.Delay)
	if err != nil {
		return err
	}
	return mock.invoke(func(c *call) status {
		return C.rmq_mock_inject(mock.handle, &C.rmq_mock_fault_t{
			size:          C.sizeof_rmq_mock_fault_t,
			flags:         flagIf(fault.LoseReply, C.RMQ_MOCK_FAULT_LOSE_REPLY),
			rpc:           c.pin(fault.RPC),
			topic:         c.pin(fault.Topic),
			rocketmq_code: C.int32_t(fault.RocketMQCode),
			times:         C.uint32_t(fault.Times),
			delay_ms:      delayMs,
		}, &c.err)
	})
}

// ClearFaults removes all faults, and lets the RPCs that they delay go on.
func (mock *MockCluster) ClearFaults() error {
	return mock.invoke(func(c *call) status { return C.rmq_mock_clear_faults(mock.handle, &c.err) })
}

// StopProxy takes the proxy down: connections break, and new ones are closed. Messages and the
// groups' progress stay.
func (mock *MockCluster) StopProxy() error {
	return mock.invoke(func(c *call) status { return C.rmq_mock_stop_proxy(mock.handle, &c.err) })
}

// ResumeProxy brings the proxy back, on the same port.
func (mock *MockCluster) ResumeProxy() error {
	return mock.invoke(func(c *call) status { return C.rmq_mock_resume_proxy(mock.handle, &c.err) })
}

// RestartProxy is StopProxy and then ResumeProxy.
func (mock *MockCluster) RestartProxy() error {
	if err := mock.StopProxy(); err != nil {
		return err
	}
	return mock.ResumeProxy()
}
