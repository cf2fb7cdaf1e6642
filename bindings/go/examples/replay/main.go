// Replay prints the last hour of a topic, and follows it until it is interrupted.
package main

import (
	"context"
	"errors"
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
	consumer, err := rmqcore.StartPullConsumer(ctx, rmqcore.WithExternalConfig())
	if err != nil {
		return err
	}
	defer consumer.Close(context.Background())

	if err := consumer.SeekAll(ctx, rmqcore.AtTime(time.Now().Add(-time.Hour))); err != nil {
		return err
	}
	for {
		messages, err := consumer.Poll(ctx, 100)
		if errors.Is(err, rmqcore.ErrOffsetOutOfRange) {
			log.Print(err) // Messages expired before they were read. The next poll goes on.
		} else if err != nil {
			return err
		}
		for _, message := range messages {
			fmt.Printf("%s %q\n", message.MessageID, message.Body)
		}
	}
}
