// An application that sends and receives through the mock cluster, on any platform. It reaches the
// cluster by the name localhost, or by the host in its argument.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"runtime"
	"strings"
	"time"

	rmqcore "rmqcore.invalid/go"
)

// Enough at once that completions pass through the wake-up socket.
const count = 50

func main() {
	time.AfterFunc(time.Minute, func() { panic("not done after a minute") })
	ctx, host := context.Background(), "localhost"
	if len(os.Args) > 1 {
		host = os.Args[1]
	}
	mock := must(rmqcore.StartMockCluster(rmqcore.MockOptions{}))
	defer mock.Close()
	config := rmqcore.WithOptions(
		rmqcore.WithEndpoints(strings.Replace(mock.Endpoints(), "127.0.0.1", host, 1)),
		rmqcore.WithValue("log-level", "warn"))
	orders := rmqcore.WithSubscription("orders", rmqcore.Filter{})

	pushed := make(chan *rmqcore.ReceivedMessage, count)
	listener := func(_ context.Context, message *rmqcore.ReceivedMessage) rmqcore.ConsumeResult {
		pushed <- message
		return rmqcore.ConsumeSuccess
	}
	producer := must(rmqcore.StartProducer(ctx, config))
	push := must(rmqcore.StartPushConsumer(ctx, listener, config, orders, rmqcore.WithGroup("push")))
	simple := must(rmqcore.StartSimpleConsumer(ctx, config, orders, rmqcore.WithGroup("simple")))

	messages := make([]rmqcore.Message, count)
	for i := range messages {
		messages[i] = rmqcore.Message{Topic: "orders", Body: fmt.Append(nil, "order ", i)}
	}
	must(producer.Send(ctx, messages[0]))
	must(producer.SendMany(ctx, messages[1:]))

	expect(messages, func() []*rmqcore.ReceivedMessage { return []*rmqcore.ReceivedMessage{<-pushed} })
	expect(messages, func() []*rmqcore.ReceivedMessage {
		received := must(simple.Receive(ctx, 16, 0))
		check(simple.Ack(ctx, received...))
		return received
	})
	check(push.Close(ctx))
	check(simple.Close(ctx))
	check(producer.Close(ctx))
	for _, group := range []string{"push", "simple"} {
		if left := must(mock.Backlog("orders", group)); len(left) > 0 {
			log.Fatalf("the %s consumer left %d messages unacked", group, len(left))
		}
	}
	fmt.Printf("rmqcore %s sent and received on %s/%s\n", rmqcore.LibraryVersion(), runtime.GOOS, runtime.GOARCH)
}

// expect calls receive until it has given each message once.
func expect(messages []rmqcore.Message, receive func() []*rmqcore.ReceivedMessage) {
	awaited := map[string]bool{}
	for _, message := range messages {
		awaited[string(message.Body)] = true
	}
	for len(awaited) > 0 {
		for _, message := range receive() {
			if !awaited[string(message.Body)] {
				log.Fatalf("%q came twice, or was never sent", message.Body)
			}
			delete(awaited, string(message.Body))
		}
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
