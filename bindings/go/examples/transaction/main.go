// Transaction sends a message that is delivered only if an order has been saved.
package main

import (
	"context"
	"fmt"
	"log"
	"sync"

	rmqcore "rmqcore.invalid/go"
)

// savedOrders stands for a database.
var savedOrders sync.Map

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	checker := func(ctx context.Context, message *rmqcore.ReceivedMessage) rmqcore.TransactionResolution {
		if _, saved := savedOrders.Load(message.Properties["order"]); saved {
			return rmqcore.TransactionCommit
		}
		// An order that is not saved yet may still be; the broker asks again.
		return rmqcore.TransactionUnknown
	}
	producer, err := rmqcore.StartProducer(ctx, rmqcore.WithExternalConfig(), rmqcore.WithTransactionChecker(checker))
	if err != nil {
		return err
	}
	defer producer.Close(context.Background())

	message := rmqcore.Message{Body: []byte("paid"), Properties: map[string]string{"order": "1001"}}
	transaction, err := producer.SendInTransaction(ctx, message)
	if err != nil {
		return err
	}
	savedOrders.Store("1001", true)
	if err := transaction.Commit(ctx); err != nil {
		return err
	}
	fmt.Println("committed", transaction.Receipt.MessageID)
	return nil
}
