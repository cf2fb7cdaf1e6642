// Broadcast prints every new message of a topic, however many copies of it run.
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
	consumer, err := rmqcore.StartPullConsumer(ctx, rmqcore.WithExternalConfig(), rmqcore.WithValue("pull.start", "end"))
	if err != nil {
		return err
	}
	defer consumer.Close(context.Background())

	for {
		messages, err := consumer.Poll(ctx, 100)
		if err != nil {
			return err
		}
		for _, message := range messages {
			fmt.Printf("%s %q\n", message.MessageID, message.Body)
		}
	}
}
