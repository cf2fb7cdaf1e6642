// Package rocketmq tests the package against a real server. Each test has a group of its own, and
// tells its messages from those of other tests and earlier runs by a property.
package rocketmq

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"testing"
	"time"

	rmqcore "rmqcore.invalid/go"
	. "rmqcore.invalid/go/internal/testenv"
)

type fixture struct {
	t                  *testing.T
	ctx                context.Context
	topic, group, mark string
	logs               Logs
}

func setUp(t *testing.T, topic, group string) *fixture {
	t.Parallel()
	f := &fixture{t: t, ctx: Context(t), topic: topic, group: group, mark: fmt.Sprintf("%x", rand.Uint64())}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(f.logs.String())
		}
	})
	return f
}

func (f *fixture) logger() *slog.Logger { return f.logs.Logger() }

func (f *fixture) options(more []rmqcore.Option, own ...rmqcore.Option) []rmqcore.Option {
	endpoint, caFile := RocketMQ(f.t)
	return append(append(own,
		rmqcore.WithEndpoints(endpoint),
		rmqcore.WithValue("tls.ca-file", caFile),
		rmqcore.WithLogger(f.logger()),
		rmqcore.WithDuration("request-timeout", 30*time.Second),
		rmqcore.WithDuration("startup-timeout", time.Hour),
		rmqcore.WithDuration("close-timeout", time.Hour),
	), more...)
}

func (f *fixture) consumerOptions(more []rmqcore.Option) []rmqcore.Option {
	return f.options(more, rmqcore.WithGroup(f.group), rmqcore.WithSubscription(f.topic, rmqcore.Filter{}))
}

func (f *fixture) keep(session *rmqcore.Session) {
	f.t.Cleanup(func() { OK(f.t, session.Close(Context(f.t))) })
}

func (f *fixture) producer(options ...rmqcore.Option) *rmqcore.Producer {
	producer, err := rmqcore.StartProducer(f.ctx, f.options(options, rmqcore.WithTopics(f.topic))...)
	OK(f.t, err)
	f.keep(producer.Session)
	return producer
}

func (f *fixture) simpleConsumer(options ...rmqcore.Option) *rmqcore.SimpleConsumer {
	consumer, err := rmqcore.StartSimpleConsumer(f.ctx, f.consumerOptions(options)...)
	OK(f.t, err)
	f.keep(consumer.Session)
	return consumer
}

// pushConsumer gives one that has not been started, whose listener sees only the test's messages.
func (f *fixture) pushConsumer(listener rmqcore.MessageListener, options ...rmqcore.Option) *rmqcore.PushConsumer {
	options = append([]rmqcore.Option{rmqcore.WithConsumeHook(f.skipStrangers)}, options...)
	consumer, err := rmqcore.NewPushConsumer(listener, f.consumerOptions(options)...)
	OK(f.t, err)
	return consumer
}

func (f *fixture) skipStrangers(ctx context.Context, message *rmqcore.ReceivedMessage, next rmqcore.MessageListener) rmqcore.ConsumeResult {
	if !f.owns(message) {
		return rmqcore.ConsumeSuccess
	}
	return next(ctx, message)
}

func (f *fixture) message(body string) rmqcore.Message {
	return rmqcore.Message{Body: []byte(body), Properties: map[string]string{"test": f.mark}}
}

func (f *fixture) owns(message *rmqcore.ReceivedMessage) bool {
	return message.Properties["test"] == f.mark
}

func (f *fixture) send(producer *rmqcore.Producer, message rmqcore.Message) rmqcore.SendReceipt {
	f.t.Helper()
	receipt, err := producer.Send(f.ctx, message)
	OK(f.t, err)
	return receipt
}

// receive gives at least count of the test's messages, and acknowledges all that arrive.
func (f *fixture) receive(consumer *rmqcore.SimpleConsumer, count int) (own []*rmqcore.ReceivedMessage) {
	f.t.Helper()
	for len(own) < count {
		messages := f.take(consumer)
		OK(f.t, consumer.Ack(f.ctx, messages...))
		own = append(own, messages...)
	}
	return own
}

// take gives some of the test's messages, and acknowledges only the others.
func (f *fixture) take(consumer *rmqcore.SimpleConsumer) (own []*rmqcore.ReceivedMessage) {
	f.t.Helper()
	for len(own) == 0 {
		messages, err := consumer.Receive(f.ctx, 32, time.Hour)
		OK(f.t, err)
		var strangers []*rmqcore.ReceivedMessage
		for _, message := range messages {
			if f.owns(message) {
				own = append(own, message)
			} else {
				strangers = append(strangers, message)
			}
		}
		OK(f.t, consumer.Ack(f.ctx, strangers...))
	}
	return own
}

func bodies(messages []*rmqcore.ReceivedMessage) (texts []string) {
	for _, message := range messages {
		texts = append(texts, string(message.Body))
	}
	return texts
}
