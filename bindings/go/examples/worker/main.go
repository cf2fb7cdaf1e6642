// Worker renders a report for each job that it consumes, and sends a result. It serves its health at
// /healthz, and on SIGTERM it leaves unfinished jobs to the next worker.
//
//	ROCKETMQ_ENDPOINTS=http://127.0.0.1:8081 ROCKETMQ_TOPIC=jobs ROCKETMQ_CONSUMER_GROUP=renderers worker -results reports
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	rmqcore "rmqcore.invalid/go"
)

func main() {
	results := flag.String("results", "reports", "the topic for results")
	address := flag.String("health", "127.0.0.1:8000", "the address for /healthz")
	flag.Parse()
	socket, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("health is at http://%s/healthz", socket.Addr())

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	if err := run(ctx, rmqcore.WithExternalConfig(), *results, socket); err != nil {
		log.Fatal(err)
	}
}

// run works until ctx ends.
func run(ctx context.Context, config rmqcore.Option, results string, socket net.Listener) error {
	producer, err := rmqcore.NewProducer(config, rmqcore.WithTopics(results))
	if err != nil {
		return err
	}
	w := worker{producer: producer}
	consumer, err := rmqcore.NewPushConsumer(w.handle, config)
	if err != nil {
		producer.Abort()
		return err
	}

	routes := http.NewServeMux()
	routes.Handle("GET /healthz", healthHandler(producer.Session, consumer.Session))
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 5 * time.Second}
	go server.Serve(socket)
	defer server.Close()

	if err = producer.Start(ctx); err == nil {
		err = consumer.Start(ctx)
	}
	if err == nil {
		<-ctx.Done()
	} else if ctx.Err() != nil {
		err = nil // A signal during the start is no failure.
	}
	// The consumer goes first, since its listeners still send.
	return errors.Join(err, consumer.Close(context.Background()), producer.Close(context.Background()))
}

// healthHandler answers 503 while any client is unhealthy. A degraded one can still work.
func healthHandler(clients ...*rmqcore.Session) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for _, client := range clients {
			if health := client.Health(); health.Status == rmqcore.HealthUnhealthy {
				http.Error(w, health.Reason, http.StatusServiceUnavailable)
				return
			}
		}
	}
}
