// Batch-consumer prints messages a batch at a time until it is interrupted.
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
	listener := func(ctx context.Context, messages []*rmqcore.ReceivedMessage) []rmqcore.ConsumeResult {
		results := make([]rmqcore.ConsumeResult, len(messages))
		for i, message := range messages {
			fmt.Printf("%s %q\n", message.MessageID, message.Body)
			results[i] = rmqcore.ConsumeSuccess
		}
		return results
	}
	consumer, err := rmqcore.StartBatchPushConsumer(ctx, listener, rmqcore.WithExternalConfig())
	if err != nil {
		return err
	}
	<-ctx.Done()
	return consumer.Close(context.Background())
}
