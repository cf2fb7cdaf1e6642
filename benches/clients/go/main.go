// The works, through the Go SDK: client ENDPOINT TOPIC. ../README.md has the commands.
package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"sync/atomic"
	"time"

	rmqcore "rmqcore.invalid/go"
)

const batch, window = 32, 64

var (
	ctx  = context.Background()
	body = bytes.Repeat([]byte("x"), 1024)
)

type job struct {
	count        int
	topic, group string
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func options(topic string, more ...rmqcore.Option) []rmqcore.Option {
	return append(more, rmqcore.WithExternalConfig(), rmqcore.WithEndpoints(os.Args[1]),
		rmqcore.WithValue("topic", topic))
}

func send(producer *rmqcore.Producer, job job) []time.Duration {
	latencies := make([]time.Duration, job.count)
	for index := range latencies {
		began := time.Now()
		must(producer.Send(ctx, rmqcore.Message{Topic: job.topic, Body: body}))
		latencies[index] = time.Since(began)
	}
	return latencies
}

func flight(producer *rmqcore.Producer, job job) []time.Duration {
	latencies := make([]time.Duration, job.count)
	var pending [window]*rmqcore.PendingSend
	origin := time.Now()
	for index := range job.count + window {
		if oldest := index - window; oldest >= 0 {
			must(pending[index%window].Wait(ctx))
			latencies[oldest] = time.Since(origin) - latencies[oldest]
		}
		if index < job.count {
			latencies[index] = time.Since(origin)
			pending[index%window] = must(producer.SendAsync(ctx, rmqcore.Message{Topic: job.topic, Body: body}))
		}
	}
	return latencies
}

func receive(consumer *rmqcore.SimpleConsumer, job job) (latencies []time.Duration) {
	for left := job.count; left > 0; {
		began := time.Now()
		messages := must(consumer.Receive(ctx, min(left, batch), 0))
		check(consumer.Ack(ctx, messages...))
		left -= len(messages)
		latencies = append(latencies, time.Since(began))
	}
	return latencies
}

func push(job job) {
	var calls atomic.Int64
	listener := func(context.Context, *rmqcore.ReceivedMessage) rmqcore.ConsumeResult {
		switch calls.Add(1) {
		case 1:
			fmt.Println("first")
		case int64(job.count):
			fmt.Println("done")
		}
		return rmqcore.ConsumeSuccess
	}
	must(rmqcore.StartPushConsumer(ctx, listener, options(job.topic, rmqcore.WithGroup(job.group))...))
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: client ENDPOINT TOPIC")
	}
	producer := must(rmqcore.StartProducer(ctx, options(os.Args[2])...))
	var simple *rmqcore.SimpleConsumer
	var latencies []time.Duration
	fmt.Println("ready")

	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var work string
		var job job
		must(fmt.Sscan(lines.Text(), &work, &job.count, &job.topic, &job.group))
		switch work {
		case "send":
			latencies = send(producer, job)
		case "flight":
			latencies = flight(producer, job)
		case "receive":
			if simple == nil {
				simple = must(rmqcore.StartSimpleConsumer(ctx, options(job.topic, rmqcore.WithGroup(job.group))...))
			}
			latencies = receive(simple, job)
		case "push":
			push(job)
			continue
		case "latency":
			slices.Sort(latencies)
			fmt.Println(int64(latencies[len(latencies)/2]), int64(latencies[len(latencies)*99/100]))
			continue
		default:
			log.Fatalf("unknown work %q", work)
		}
		fmt.Println("done")
	}
}
