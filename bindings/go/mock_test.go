package rmqcore_test

import (
	"crypto/rand"
	"net/url"
	"strconv"
	"testing"
	"time"

	rmqcore "rmqcore.invalid/go"
	. "rmqcore.invalid/go/internal/testenv"
	"rmqcore.invalid/go/rmqtest"
)

func producerOn(t *testing.T, cluster *rmqtest.Cluster, options ...rmqcore.Option) *rmqcore.Producer {
	producer := Must(rmqcore.StartProducer(Context(t), append(options, cluster.Option())...))
	t.Cleanup(producer.Abort)
	return producer
}

// billing makes a consumer of the group "billing" on the topic "orders".
func billing(cluster *rmqtest.Cluster) rmqcore.Option {
	return rmqcore.WithOptions(cluster.Option(), rmqcore.WithGroup("billing"), rmqcore.WithSubscription("orders", rmqcore.Filter{}))
}

func TestAMockHasTheBrokersAndOnlyTheTopicsThatItWasGiven(t *testing.T) {
	t.Parallel()
	cluster := rmqtest.StartWith(t, rmqcore.MockOptions{Brokers: 3, NoAutoCreate: true})
	cluster.CreateTopic("payments", rmqcore.MockTopic{MessageType: "fifo", Queues: 2})
	producer := producerOn(t, cluster)
	queues := Must(producer.Route(Context(t), "payments")).Queues
	Equal(t, len(queues), 6)
	Equal(t, queues[0].MessageTypes, []string{"fifo"})
	_, err := producer.Send(Context(t), order)
	Is(t, err, rmqcore.ErrTopicNotFound)
}

func TestAMocksOldestMessagesExpirePastItsMemory(t *testing.T) {
	t.Parallel()
	cluster := rmqtest.StartWith(t, rmqcore.MockOptions{MaxBytes: 1 << 20})
	large := rmqcore.Message{Topic: "orders", Body: make([]byte, 700<<10)}
	Must(rand.Read(large.Body))
	receipts := cluster.Send(large, large)
	held := cluster.Messages("orders")
	Equal(t, len(held), 1)
	Equal(t, held[0].MessageID, receipts[1].MessageID)
}

func TestAMockHoldsItsPortUntilItIsClosed(t *testing.T) {
	first := Must(rmqcore.StartMockCluster(rmqcore.MockOptions{}))
	options := rmqcore.MockOptions{Port: uint16(Must(strconv.Atoi(Must(url.Parse(first.Endpoints())).Port())))}
	_, err := rmqcore.StartMockCluster(options)
	Equal(t, err != nil, true)
	first.Close()
	first.Close()
	Is(t, first.RestartProxy(), rmqcore.ErrClosed)
	Equal(t, rmqtest.StartWith(t, options).Endpoints(), first.Endpoints())
}

func TestAMockRefusesBadArguments(t *testing.T) {
	t.Parallel()
	mock := rmqtest.Start(t).Mock
	_, tooMany := rmqcore.StartMockCluster(rmqcore.MockOptions{Brokers: 27})
	for _, err := range []error{
		tooMany,
		mock.CreateTopic("orders", rmqcore.MockTopic{MessageType: "urgent"}),
		mock.CreateGroup("billing", rmqcore.MockGroup{Backoff: -1}),
		mock.Inject(rmqcore.MockFault{RPC: "Send"}),
		mock.Inject(rmqcore.MockFault{RPC: "SendMessage", Delay: -1}),
		mock.Advance(-1),
	} {
		Is(t, err, rmqcore.ErrInvalidArgument)
	}
}

func TestAFaultMeetsOnlyItsTopicAndMayLoseAReply(t *testing.T) {
	t.Parallel()
	cluster := rmqtest.Start(t)
	ctx, producer := Context(t), producerOn(t, cluster)
	cluster.Inject(rmqcore.MockFault{RPC: "SendMessage", Topic: "refunds", RocketMQCode: 40300})
	cluster.Inject(rmqcore.MockFault{RPC: "SendMessage", Topic: "orders", LoseReply: true, Times: 1})
	Must(producer.Send(ctx, order))
	Equal(t, len(cluster.Messages("orders")), 2)

	refund := rmqcore.Message{Topic: "refunds", Body: []byte("refund")}
	_, err := producer.Send(ctx, refund)
	Is(t, err, rmqcore.ErrUnauthorized)
	cluster.ClearFaults()
	Must(producer.Send(ctx, refund))
}

func TestAdvancingTheClockDeliversADelayedMessageAfterARestart(t *testing.T) {
	t.Parallel()
	cluster := rmqtest.Start(t)
	cluster.Send(rmqcore.Message{Topic: "orders", Body: []byte("later"), DeliverAt: time.Now().Add(time.Hour)})
	ctx, consumer := Context(t), Must(rmqcore.StartSimpleConsumer(Context(t), billing(cluster)))
	defer consumer.Abort()
	cluster.RestartProxy()
	Eventually(t, "it has reconnected", func() bool {
		return consumer.Statistics().Disconnects > 0 && consumer.Health().Status == rmqcore.HealthHealthy
	})
	cluster.Advance(time.Hour + time.Second)
	messages := Must(consumer.Receive(ctx, 1, 0))
	Equal(t, string(messages[0].Body), "later")
	Equal(t, len(cluster.Backlog("orders", "billing")), 1)
	OK(t, consumer.Ack(ctx, messages...))
	Equal(t, len(cluster.Backlog("orders", "billing")), 0)
}

func TestAnExclusiveMockGroupEvictsTheEarlierSubscriber(t *testing.T) {
	t.Parallel()
	cluster := rmqtest.Start(t)
	cluster.CreateTopic("chats", rmqcore.MockTopic{MessageType: "lite"})
	cluster.CreateGroup("agents", rmqcore.MockGroup{Exclusive: true})
	subscribe := func() *rmqcore.SimpleConsumer {
		consumer := Must(rmqcore.StartSimpleConsumer(Context(t), cluster.Option(),
			rmqcore.WithGroup("agents"), rmqcore.WithValue("topic", "chats"), rmqcore.WithValue("lite", "true")))
		t.Cleanup(consumer.Abort)
		OK(t, consumer.SubscribeLite(Context(t), "session-42"))
		return consumer
	}
	earlier := subscribe()
	subscribe()
	Eventually(t, "the earlier is evicted", func() bool { return len(Must(earlier.LiteTopics())) == 0 })
}

func TestHealthFollowsAClientsLife(t *testing.T) {
	t.Parallel()
	cluster := rmqtest.Start(t)
	ctx, producer := Context(t), Must(rmqcore.NewProducer(cluster.Option()))
	defer producer.Abort()
	expect := func(status, reason string) {
		t.Helper()
		health := producer.Health()
		Equal(t, health.Status.String(), status)
		Contains(t, health.Reason, reason)
		Equal(t, health.Reason == "", status == "healthy")
	}
	expect("unhealthy", "start")
	OK(t, producer.Start(ctx))
	expect("healthy", "")

	cluster.StopProxy()
	Eventually(t, "it is unhealthy", func() bool { return producer.Health().Status == rmqcore.HealthUnhealthy })
	cluster.ResumeProxy()
	Eventually(t, "it is healthy", func() bool { return producer.Health().Status == rmqcore.HealthHealthy })

	cluster.Inject(rmqcore.MockFault{RPC: "SendMessage", RocketMQCode: 40300})
	_, err := producer.Send(ctx, order)
	expect("degraded", err.(*rmqcore.Error).Message)
	OK(t, producer.Close(ctx))
	expect("unhealthy", "closed")
}
