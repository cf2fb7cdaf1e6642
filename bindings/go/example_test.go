package rmqcore_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strconv"
	"time"

	rmqcore "rmqcore.invalid/go"
	. "rmqcore.invalid/go/internal/testenv"
)

func ExampleConfigBuilder() {
	builder, err := rmqcore.NewConfigBuilder(rmqcore.ProducerType)
	if err != nil {
		log.Fatal(err)
	}
	err = errors.Join(
		builder.SetDefault("endpoints", "localhost:8081"),
		builder.SetDuration("request-timeout", 500*time.Millisecond),
		builder.SetProperty("app", "order-service"),
	)
	if err != nil {
		log.Fatal(err)
	}
	config, err := builder.Build()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(config.Get("request-timeout"))
	// Output: 500ms <nil>
}

func ExampleError() {
	_, err := rmqcore.NewProducer(rmqcore.WithProperty("rocketmq.owner", "payments"))
	fmt.Println(errors.Is(err, rmqcore.ErrInvalidProperties))

	var detail *rmqcore.Error
	if errors.As(err, &detail) {
		fmt.Println(detail.RocketMQCode, detail.Retriable)
	}
	// Output:
	// true
	// 40021 false
}

func ExampleStartSession() {
	ctx := context.Background()
	session, err := rmqcore.StartSession(ctx, rmqcore.ProducerType, rmqcore.WithExternalConfig())
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close(context.Background())

	route, err := session.Route(ctx, "orders")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(route.Topic, route.Queues[0].Writable)
	// Output: orders true
}

func ExampleSession_Register() {
	ctx := context.Background()
	producer, err := rmqcore.StartProducer(ctx, rmqcore.WithExternalConfig())
	if err != nil {
		log.Fatal(err)
	}
	defer producer.Close(context.Background())

	err = producer.Register(ctx, "custom.discount-rate", func(ctx context.Context, value string) error {
		_, err := strconv.ParseFloat(value, 64)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	rates := make(chan string, 1)
	stop, err := producer.OnChange("custom.discount-rate", func(change rmqcore.Change) { rates <- change.New })
	if err != nil {
		log.Fatal(err)
	}
	defer stop()

	err = producer.Set(ctx, "custom.discount-rate", "a lot")
	fmt.Println("refused:", errors.Is(err, rmqcore.ErrPreconditionFailed))
	if err := producer.Set(ctx, "custom.discount-rate", "0.2"); err != nil {
		log.Fatal(err)
	}
	fmt.Println("now", <-rates)
	// Output:
	// refused: true
	// now 0.2
}

func ExamplePullConsumer_deadLetters() {
	mock, err := rmqcore.StartMockCluster(rmqcore.MockOptions{})
	if err != nil {
		log.Fatal(err)
	}
	defer mock.Close()
	ctx, config := context.Background(), mock.Option()
	deadLetterAnOrder(ctx, config)

	reader, err := rmqcore.StartPullConsumer(ctx, config,
		rmqcore.WithSubscription("%DLQ%billing", rmqcore.Filter{}), rmqcore.WithValue("pull.start", "beginning"))
	if err != nil {
		log.Fatal(err)
	}
	defer reader.Close(context.Background())
	letters, err := reader.Poll(ctx, 100)
	if err != nil {
		log.Fatal(err)
	}
	for _, letter := range letters {
		fmt.Printf("%q from %s\n", letter.Body, letter.OriginalTopic)
	}
	// Output: "not JSON" from orders
}

func deadLetterAnOrder(ctx context.Context, config rmqcore.Option) {
	producer := Must(rmqcore.StartProducer(ctx, config))
	defer producer.Close(ctx)
	Must(producer.Send(ctx, rmqcore.Message{Topic: "orders", Body: []byte("not JSON")}))
	consumer := Must(rmqcore.StartSimpleConsumer(ctx, config, rmqcore.WithGroup("billing"), rmqcore.WithSubscription("orders", rmqcore.Filter{})))
	defer consumer.Close(ctx)
	if err := consumer.DeadLetter(ctx, Must(consumer.Receive(ctx, 1, 0))[0]); err != nil {
		log.Fatal(err)
	}
}
