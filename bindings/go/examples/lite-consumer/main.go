// Lite-consumer prints the messages of one lite topic until it is interrupted.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"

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
		fmt.Printf("%s %q\n", message.LiteTopic, message.Body)
		return rmqcore.ConsumeSuccess
	}
	consumer, err := rmqcore.StartPushConsumer(ctx, listener, rmqcore.WithExternalConfig(), rmqcore.WithValue("lite", "true"))
	if err != nil {
		return err
	}
	defer consumer.Close(context.Background())

	if err := consumer.SubscribeLite(ctx, "session-42"); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}
