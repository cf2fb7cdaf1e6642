// Listener-results takes a second over each JSON message, and dead-letters any other.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/signal"
	"time"

	rmqcore "rmqcore.invalid/go"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := run(ctx); err != nil && ctx.Err() == nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	listener := func(ctx context.Context, message *rmqcore.ReceivedMessage) rmqcore.ConsumeResult {
		if !json.Valid(message.Body) {
			return rmqcore.ConsumeDeadLetter
		}
		select {
		case <-time.After(time.Second): // Stands for slow work.
			fmt.Printf("%s %q\n", message.MessageID, message.Body)
			return rmqcore.ConsumeSuccess
		case <-rmqcore.Closing(ctx):
			return rmqcore.ConsumeRetryAfter(5 * time.Second)
		}
	}
	consumer, err := rmqcore.StartPushConsumer(ctx, listener, rmqcore.WithExternalConfig())
	if err != nil {
		return err
	}
	<-ctx.Done()
	return consumer.Close(context.Background())
}
