// Producer sends one message. It is configured by ROCKETMQ_* variables or ROCKETMQ_CONFIG_DIR.
package main

import (
	"context"
	"fmt"
	"log"

	rmqcore "rmqcore.invalid/go"
)

func main() {
	ctx := context.Background()
	producer, err := rmqcore.StartProducer(ctx, rmqcore.WithExternalConfig())
	if err != nil {
		log.Fatal(err)
	}
	defer producer.Close(context.Background())

	receipt, err := producer.Send(ctx, rmqcore.Message{Body: []byte("hello")})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("sent", receipt.MessageID)
}
