// Command replayclient prints a topic from the time in REPLAY_FROM_MS to its present end, one message
// a line, for comparison with the classic Java pull consumer.
package main

import (
	"bufio"
	"context"
	"encoding/hex"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	rmqcore "rmqcore.invalid/go"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	ctx := context.Background()
	from, err := strconv.ParseInt(os.Getenv("REPLAY_FROM_MS"), 10, 64)
	check(err)
	consumer, err := rmqcore.StartPullConsumer(ctx, rmqcore.WithExternalConfig())
	check(err)
	check(consumer.SeekAll(ctx, rmqcore.AtTime(time.UnixMilli(from))))
	queues, err := consumer.Assignment(ctx)
	check(err)
	ends := map[rmqcore.TopicQueue]int64{}
	for _, queue := range queues {
		_, ends[queue], err = consumer.Bounds(ctx, queue)
		check(err)
	}

	out := bufio.NewWriter(os.Stdout)
	for queue, end := range ends {
		for {
			position, err := consumer.Position(ctx, queue)
			check(err)
			if position >= end {
				break
			}
			// A filter can move a position to the end with no message to end the wait.
			messages, err := consumer.PollFor(ctx, 256, 200*time.Millisecond)
			check(err)
			for _, message := range messages {
				fmt.Fprintln(out, line(message))
			}
		}
	}
	check(out.Flush())
	check(consumer.Close(ctx))
}

func line(m *rmqcore.ReceivedMessage) string {
	priority := ""
	if m.HasPriority {
		priority = fmt.Sprint(m.Priority)
	}
	var properties []string
	for key := range m.Properties {
		properties = append(properties, key)
	}
	slices.Sort(properties)
	for i, key := range properties {
		properties[i] = key + "=" + m.Properties[key]
	}
	return strings.Join([]string{
		m.Topic, m.Broker, fmt.Sprint(m.QueueID), fmt.Sprint(m.QueueOffset), m.MessageID, m.Tag, strings.Join(m.Keys, " "),
		m.MessageGroup, m.LiteTopic, priority, m.TraceContext, m.BornHost, unixMilli(m.BornAt), unixMilli(m.StoredAt),
		unixMilli(m.DeliverAt), fmt.Sprint(m.DeliveryAttempt), strings.Join(properties, ","), hex.EncodeToString(m.Body),
	}, "\t")
}

func unixMilli(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return fmt.Sprint(t.UnixMilli())
}
