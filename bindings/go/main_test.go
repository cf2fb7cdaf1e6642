package rmqcore_test

import (
	"context"
	"log/slog"
	"os"
	"testing"
	"time"

	rmqcore "rmqcore.invalid/go"
	. "rmqcore.invalid/go/internal/testenv"
)

var gateway *Gateway

func TestMain(m *testing.M) {
	gateway = StartGateway()
	defer gateway.Stop()
	slog.SetDefault(slog.New(LogFunc(func(string) {})))
	// The examples read these.
	os.Setenv("ROCKETMQ_ENDPOINTS", "http://"+gateway.Listen)
	m.Run()
}

// at gives the options for a server, with timeouts that no test outlasts.
func at(address string, more ...rmqcore.Option) []rmqcore.Option {
	return append([]rmqcore.Option{
		rmqcore.WithEndpoints("http://" + address),
		rmqcore.WithDuration("startup-timeout", time.Hour),
		rmqcore.WithDuration("request-timeout", time.Hour),
		rmqcore.WithDuration("close-timeout", time.Hour),
		rmqcore.WithDuration("callback-timeout", time.Hour),
	}, more...)
}

func newProducer(t *testing.T, address string, options ...rmqcore.Option) *rmqcore.Producer {
	t.Helper()
	producer, err := rmqcore.NewProducer(at(address, options...)...)
	OK(t, err)
	t.Cleanup(producer.Abort)
	return producer
}

// startProducer gives a producer that is connected to the gateway.
func startProducer(t *testing.T, options ...rmqcore.Option) (context.Context, *rmqcore.Producer) {
	t.Helper()
	ctx, producer := Context(t), newProducer(t, gateway.Listen, options...)
	OK(t, producer.Start(ctx))
	return ctx, producer
}

// stranded gives a started producer whose server has gone, so that its messages stay in the buffer.
func stranded(t *testing.T, options ...rmqcore.Option) *rmqcore.Producer {
	t.Helper()
	doomed := StartGateway()
	defer doomed.Stop()
	options = append(options, rmqcore.WithTopics("orders"), rmqcore.WithDuration("send-timeout", time.Hour))
	producer := newProducer(t, doomed.Listen, options...)
	OK(t, producer.Start(Context(t)))
	doomed.Stop()
	Eventually(t, "the connection is lost", func() bool { return producer.Statistics().Connections == 0 })
	return producer
}

var order = rmqcore.Message{Topic: "orders", Body: []byte("order")}
