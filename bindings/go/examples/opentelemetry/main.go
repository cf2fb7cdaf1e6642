// Opentelemetry sends a message, consumes it, and prints the two linked spans. The producer and
// the consumer are configured by ROCKETMQ_* variables or ROCKETMQ_CONFIG_DIR, for the same topic.
package main

import (
	"context"
	"crypto/rand"
	"io"
	"log"
	"os"
	"sync"

	"go.opentelemetry.io/otel/exporters/stdout/stdouttrace"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	rmqcore "rmqcore.invalid/go"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	exporter, err := stdouttrace.New(stdouttrace.WithWriter(out))
	if err != nil {
		return err
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter))
	defer provider.Shutdown(ctx)
	tracer := provider.Tracer("order-service")

	body, arrived := rand.Text(), make(chan struct{})
	announce := sync.OnceFunc(func() { close(arrived) })
	listener := func(_ context.Context, message *rmqcore.ReceivedMessage) rmqcore.ConsumeResult {
		if string(message.Body) == body {
			announce()
		}
		return rmqcore.ConsumeSuccess
	}
	consumer, err := rmqcore.StartPushConsumer(ctx, listener, rmqcore.WithExternalConfig(), rmqcore.WithConsumeHook(traceConsumes(tracer)))
	if err != nil {
		return err
	}
	defer consumer.Close(context.Background())

	producer, err := rmqcore.StartProducer(ctx, rmqcore.WithExternalConfig(), rmqcore.WithSendHook(traceSends(tracer)))
	if err != nil {
		return err
	}
	defer producer.Close(context.Background())
	if _, err := producer.Send(ctx, rmqcore.Message{Body: []byte(body)}); err != nil {
		return err
	}

	select {
	case <-arrived:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
