// Package cluster tests what needs a cluster-mode server: pulls, lite topics, and the listener results,
// whose dead letters only a pull can read. Each test makes a topic and a group of its own.
package cluster

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	rmqcore "rmqcore.invalid/go"
	. "rmqcore.invalid/go/internal/testenv"
)

type fixture struct {
	t            *testing.T
	ctx          context.Context
	topic, group string
	logs         Logs
	producer     *rmqcore.Producer
}

// setUp takes what follows the names in "scripts/rocketmq create". TOPIC stands for the topic's name.
func setUp(t *testing.T, topicSuffix, groupSuffix string) *fixture {
	if os.Getenv("RMQ_TEST_MODE") != "cluster" || os.Getenv("RMQ_TEST_ACCESS_KEY") == "" || os.Getenv("RMQ_TEST_CA_FILE") == "" {
		t.Fatal("this test needs a cluster: scripts/rocketmq run --acl --tls -- make -C bindings/go test-cluster")
	}
	t.Parallel()
	name := fmt.Sprintf("go-%x", rand.Uint64())
	f := &fixture{t: t, ctx: Context(t), topic: name, group: name + "-group"}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(f.logs.String())
		}
	})
	Output(t, exec.CommandContext(f.ctx, "../../../../scripts/rocketmq", "create",
		"--topic", f.topic+topicSuffix, "--group", f.group+strings.ReplaceAll(groupSuffix, "TOPIC", f.topic)))
	f.producer = Must(rmqcore.StartProducer(f.ctx, f.options(rmqcore.WithTopics(f.topic))...))
	f.keep(f.producer.Session)
	return f
}

func (f *fixture) options(more ...rmqcore.Option) []rmqcore.Option {
	endpoint, caFile := RocketMQ(f.t)
	return append([]rmqcore.Option{
		rmqcore.WithEndpoints(endpoint),
		rmqcore.WithValue("tls.ca-file", caFile),
		rmqcore.WithValue("access-key", os.Getenv("RMQ_TEST_ACCESS_KEY")),
		rmqcore.WithValue("secret-key", os.Getenv("RMQ_TEST_SECRET_KEY")),
		rmqcore.WithLogger(f.logs.Logger()),
		rmqcore.WithDuration("request-timeout", 30*time.Second),
		rmqcore.WithDuration("startup-timeout", time.Hour),
		rmqcore.WithDuration("close-timeout", time.Hour),
	}, more...)
}

func (f *fixture) consumerOptions(more ...rmqcore.Option) []rmqcore.Option {
	return append(f.options(rmqcore.WithGroup(f.group), rmqcore.WithValue("topic", f.topic)), more...)
}

// keep aborts a client when the test ends, since a close would wait for its long polls.
func (f *fixture) keep(session *rmqcore.Session) { f.t.Cleanup(session.Abort) }

func (f *fixture) pullConsumer(options ...rmqcore.Option) *rmqcore.PullConsumer {
	consumer, err := rmqcore.StartPullConsumer(f.ctx, f.options(options...)...)
	OK(f.t, err)
	f.keep(consumer.Session)
	return consumer
}

func (f *fixture) simpleConsumer(options ...rmqcore.Option) *rmqcore.SimpleConsumer {
	consumer, err := rmqcore.StartSimpleConsumer(f.ctx, f.consumerOptions(options...)...)
	OK(f.t, err)
	f.keep(consumer.Session)
	return consumer
}

func (f *fixture) pushConsumer(listener rmqcore.MessageListener, options ...rmqcore.Option) *rmqcore.PushConsumer {
	consumer, err := rmqcore.StartPushConsumer(f.ctx, listener, f.consumerOptions(options...)...)
	OK(f.t, err)
	f.keep(consumer.Session)
	return consumer
}

func (f *fixture) send(message rmqcore.Message) string {
	f.t.Helper()
	receipt, err := f.producer.Send(f.ctx, message)
	OK(f.t, err)
	return receipt.MessageID
}

// sendBodies gives the ids of the messages.
func (f *fixture) sendBodies(bodies ...string) (ids []string) {
	f.t.Helper()
	for _, body := range bodies {
		ids = append(ids, f.send(rmqcore.Message{Body: []byte(body)}))
	}
	return ids
}

// poll gives the next count messages.
func (f *fixture) poll(consumer *rmqcore.PullConsumer, count int) (all []*rmqcore.ReceivedMessage) {
	f.t.Helper()
	for len(all) < count {
		messages, err := consumer.Poll(f.ctx, count-len(all))
		OK(f.t, err)
		all = append(all, messages...)
	}
	return all
}

func (f *fixture) receive(consumer *rmqcore.SimpleConsumer) *rmqcore.ReceivedMessage {
	f.t.Helper()
	for {
		messages, err := consumer.Receive(f.ctx, 1, time.Minute)
		OK(f.t, err)
		if len(messages) > 0 {
			return messages[0]
		}
	}
}

// expectDeadLetter waits for the group's first dead letter, which must be this message.
func (f *fixture) expectDeadLetter(body, id string) {
	f.t.Helper()
	consumer := f.pullConsumer()
	var queues []rmqcore.TopicQueue
	Eventually(f.t, "the dead-letter topic has a message", func() bool {
		queues, _ = consumer.Queues(f.ctx, "%DLQ%"+f.group)
		return slices.ContainsFunc(queues, func(queue rmqcore.TopicQueue) bool {
			_, end, _ := consumer.Bounds(f.ctx, queue)
			return end > 0
		})
	})
	OK(f.t, consumer.Assign(f.ctx, queues...))
	letter := f.poll(consumer, 1)[0]
	Equal(f.t, []string{string(letter.Body), letter.OriginalTopic, letter.OriginalMessageID}, []string{body, f.topic, id})
}

func sortedBodies(messages []*rmqcore.ReceivedMessage) (texts []string) {
	for _, message := range messages {
		texts = append(texts, string(message.Body))
	}
	slices.Sort(texts)
	return texts
}
