// Simple-consumer prints and acknowledges messages until it is interrupted.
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
	consumer, err := rmqcore.StartSimpleConsumer(ctx, rmqcore.WithExternalConfig())
	if err != nil {
		return err
	}
	defer consumer.Close(context.Background())

	for {
		messages, err := consumer.Receive(ctx, 16, 0)
		if err != nil {
			return err
		}
		for _, message := range messages {
			fmt.Printf("%s %q\n", message.MessageID, message.Body)
		}
		// What has been handled is acknowledged even after an interrupt.
		if err := consumer.Ack(context.WithoutCancel(ctx), messages...); err != nil {
			return err
		}
	}
}
