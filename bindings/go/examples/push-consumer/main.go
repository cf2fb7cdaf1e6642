// Push-consumer prints messages until it is interrupted.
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

	listener := func(ctx context.Context, message *rmqcore.ReceivedMessage) rmqcore.ConsumeResult {
		fmt.Printf("%s %q\n", message.MessageID, message.Body)
		return rmqcore.ConsumeSuccess
	}
	consumer, err := rmqcore.StartPushConsumer(ctx, listener, rmqcore.WithExternalConfig())
	if err != nil {
		log.Fatal(err)
	}
	<-ctx.Done()
	if err := consumer.Close(context.Background()); err != nil {
		log.Fatal(err)
	}
}
