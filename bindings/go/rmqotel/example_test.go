package rmqotel_test

import (
	"context"
	"fmt"
	"log"

	"go.opentelemetry.io/otel/baggage"

	rmqcore "rmqcore.invalid/go"
	"rmqcore.invalid/go/rmqotel"
)

func Example() {
	mock, err := rmqcore.StartMockCluster(rmqcore.MockOptions{})
	check(err)
	defer mock.Close()
	ctx, config := context.Background(), mock.Option()

	producer, err := rmqcore.StartProducer(ctx, config, rmqotel.Instrument())
	check(err)
	defer producer.Close(ctx)
	tenant, err := baggage.Parse("tenant=acme")
	check(err)
	_, err = producer.Send(baggage.ContextWithBaggage(ctx, tenant), rmqcore.Message{Topic: "orders", Body: []byte("hello")})
	check(err)

	consumer, err := rmqcore.StartSimpleConsumer(ctx, config, rmqcore.WithGroup("billing"), rmqcore.WithSubscription("orders", rmqcore.Filter{}))
	check(err)
	defer consumer.Close(ctx)
	messages, err := consumer.Receive(ctx, 16, 0)
	check(err)
	for _, message := range messages {
		err = rmqotel.Process(ctx, consumer, message, func(ctx context.Context) error {
			fmt.Println(baggage.FromContext(ctx).Member("tenant").Value())
			return consumer.Ack(ctx, message)
		})
		check(err)
	}
	// Output: acme
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
