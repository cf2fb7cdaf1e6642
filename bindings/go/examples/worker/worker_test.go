package main

import (
	"context"
	"net"
	"net/http"
	"sync"
	"testing"
	"time"

	rmqcore "rmqcore.invalid/go"
	"rmqcore.invalid/go/rmqtest"
)

// startWorker runs the application until stop is called or the test ends.
func startWorker(t *testing.T, cluster *rmqtest.Cluster, options ...rmqcore.Option) (healthURL string, stop func()) {
	socket, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	options = append(options, cluster.Option(), rmqcore.WithGroup("renderers"), rmqcore.WithSubscription("jobs", rmqcore.Filter{}))
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error)
	go func() { ended <- run(ctx, rmqcore.WithOptions(options...), "reports", socket) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(stop)
	return "http://" + socket.Addr().String() + "/healthz", stop
}

func TestAFailedSendIsRetried(t *testing.T) {
	t.Parallel()
	cluster := rmqtest.Start(t)
	cluster.CreateGroup("renderers", rmqcore.MockGroup{Backoff: 10 * time.Millisecond})
	cluster.Inject(rmqcore.MockFault{RPC: "SendMessage", Topic: "reports", RocketMQCode: 40300, Times: 1})
	cluster.Send(rmqcore.Message{Topic: "jobs", Body: []byte(`{"id": "q3", "pages": 2}`)})

	startWorker(t, cluster) // Passes cluster.Option() to its clients.
	cluster.AwaitConsumed("jobs", "renderers")

	reports := cluster.Messages("reports")
	if len(reports) != 1 || string(reports[0].Body) != "report q3, 2 pages" {
		t.Errorf("got the reports %v", reports)
	}
}

func TestAMalformedJobIsDeadLettered(t *testing.T) {
	message := &rmqcore.ReceivedMessage{Topic: "jobs", Body: []byte("not JSON")}
	if result := (worker{}).handle(context.Background(), message); result != rmqcore.ConsumeDeadLetter {
		t.Errorf("got the result %v", result)
	}
}

func TestAStopLeavesALongJobToTheNextWorker(t *testing.T) {
	t.Parallel()
	cluster := rmqtest.Start(t)
	cluster.Send(rmqcore.Message{Topic: "jobs", Body: []byte(`{"id": "annual", "pages": 100000}`)})
	attempts := make(chan int, 1)
	watch := rmqcore.WithConsumeHook(func(ctx context.Context, message *rmqcore.ReceivedMessage, next rmqcore.MessageListener) rmqcore.ConsumeResult {
		attempts <- message.DeliveryAttempt
		return next(ctx, message)
	})
	for range 2 {
		_, stop := startWorker(t, cluster, watch)
		select {
		case attempt := <-attempts:
			if attempt != 1 {
				t.Errorf("the job came at attempt %d", attempt)
			}
		case <-time.After(cluster.Timeout):
			t.Fatal("the job did not come")
		}
		stop()
	}
}

func TestHealthFollowsTheProxy(t *testing.T) {
	t.Parallel()
	cluster := rmqtest.Start(t)
	url, _ := startWorker(t, cluster)
	await := func(status int) {
		t.Helper()
		for deadline := time.Now().Add(cluster.Timeout); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
			response, err := http.Get(url)
			if err != nil {
				t.Fatal(err)
			}
			if response.Body.Close(); response.StatusCode == status {
				return
			}
		}
		t.Fatalf("the status never became %d", status)
	}
	await(http.StatusOK)
	cluster.StopProxy()
	await(http.StatusServiceUnavailable)
	cluster.ResumeProxy()
	await(http.StatusOK)
}
