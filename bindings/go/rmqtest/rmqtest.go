// Package rmqtest gives a test a RocketMQ cluster of its own, in memory. The code under test uses its
// real clients, started with the cluster's [Cluster.Option].
package rmqtest

import (
	"context"
	"testing"
	"time"

	rmqcore "rmqcore.invalid/go"
)

// Cluster is a [rmqcore.MockCluster] that belongs to a test. A call that fails ends the test, so make
// it on the test's goroutine. Elsewhere use Mock, whose calls return their errors.
type Cluster struct {
	_    [0]func()
	Mock *rmqcore.MockCluster
	// Timeout bounds the Await methods. It starts as 30 seconds.
	Timeout time.Duration

	t testing.TB
}

// Start starts a cluster, which is closed after the test and the cleanups that it registers later.
func Start(t testing.TB) *Cluster {
	t.Helper()
	return StartWith(t, rmqcore.MockOptions{})
}

// StartWith is Start with options.
func StartWith(t testing.TB, options rmqcore.MockOptions) *Cluster {
	t.Helper()
	mock, err := rmqcore.StartMockCluster(options)
	c := &Cluster{Mock: mock, Timeout: 30 * time.Second, t: t}
	c.check(err)
	t.Cleanup(mock.Close)
	return c
}

func (c *Cluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// Option points a client of any kind at the cluster.
func (c *Cluster) Option() rmqcore.Option { return c.Mock.Option() }

// Endpoints is [rmqcore.MockCluster.Endpoints].
func (c *Cluster) Endpoints() string { return c.Mock.Endpoints() }

// Send stores messages through a producer of its own. Faults apply to that producer too.
func (c *Cluster) Send(messages ...rmqcore.Message) []rmqcore.SendReceipt {
	c.t.Helper()
	ctx := context.Background()
	producer, err := rmqcore.StartProducer(ctx, c.Option(), rmqcore.WithValue("log-level", "off"))
	c.check(err)
	defer producer.Close(ctx)
	// One at a time, so that they are stored in this order.
	receipts := make([]rmqcore.SendReceipt, len(messages))
	for i, message := range messages {
		receipts[i], err = producer.Send(ctx, message)
		c.check(err)
	}
	return receipts
}

// AwaitMessages waits until a topic holds at least count messages, and gives them all.
func (c *Cluster) AwaitMessages(topic string, count int) (messages []*rmqcore.ReceivedMessage) {
	c.t.Helper()
	if !c.await(func() bool { messages = c.Messages(topic); return len(messages) >= count }) {
		c.t.Fatalf("after %v, topic %s has %d messages, not %d", c.Timeout, topic, len(messages), count)
	}
	return messages
}

// AwaitConsumed waits until a group has no backlog on a topic.
func (c *Cluster) AwaitConsumed(topic, group string) {
	c.t.Helper()
	var backlog []*rmqcore.ReceivedMessage
	if !c.await(func() bool { backlog = c.Backlog(topic, group); return len(backlog) == 0 }) {
		c.t.Fatalf("after %v, group %s has not consumed %d messages of topic %s; the first is %s",
			c.Timeout, group, len(backlog), topic, backlog[0].MessageID)
	}
}

func (c *Cluster) await(holds func() bool) bool {
	for deadline := time.Now().Add(c.Timeout); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// Messages is [rmqcore.MockCluster.Messages].
func (c *Cluster) Messages(topic string) []*rmqcore.ReceivedMessage {
	c.t.Helper()
	messages, err := c.Mock.Messages(topic)
	c.check(err)
	return messages
}

// Backlog is [rmqcore.MockCluster.Backlog].
func (c *Cluster) Backlog(topic, group string) []*rmqcore.ReceivedMessage {
	c.t.Helper()
	messages, err := c.Mock.Backlog(topic, group)
	c.check(err)
	return messages
}

// CreateTopic is [rmqcore.MockCluster.CreateTopic].
func (c *Cluster) CreateTopic(name string, topic rmqcore.MockTopic) {
	c.t.Helper()
	c.check(c.Mock.CreateTopic(name, topic))
}

// CreateGroup is [rmqcore.MockCluster.CreateGroup].
func (c *Cluster) CreateGroup(name string, group rmqcore.MockGroup) {
	c.t.Helper()
	c.check(c.Mock.CreateGroup(name, group))
}

// Advance is [rmqcore.MockCluster.Advance].
func (c *Cluster) Advance(by time.Duration) {
	c.t.Helper()
	c.check(c.Mock.Advance(by))
}

// Inject is [rmqcore.MockCluster.Inject].
func (c *Cluster) Inject(fault rmqcore.MockFault) {
	c.t.Helper()
	c.check(c.Mock.Inject(fault))
}

// ClearFaults is [rmqcore.MockCluster.ClearFaults].
func (c *Cluster) ClearFaults() {
	c.t.Helper()
	c.check(c.Mock.ClearFaults())
}

// StopProxy is [rmqcore.MockCluster.StopProxy].
func (c *Cluster) StopProxy() {
	c.t.Helper()
	c.check(c.Mock.StopProxy())
}

// ResumeProxy is [rmqcore.MockCluster.ResumeProxy].
func (c *Cluster) ResumeProxy() {
	c.t.Helper()
	c.check(c.Mock.ResumeProxy())
}

// RestartProxy is [rmqcore.MockCluster.RestartProxy].
func (c *Cluster) RestartProxy() {
	c.t.Helper()
	c.check(c.Mock.RestartProxy())
}
