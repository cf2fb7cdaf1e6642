package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	rmqcore "rmqcore.invalid/go"
)

const hookPanic = "the runner's hook throws"

// clients is the state of the steps in behaviour.txt.
type clients struct {
	mock      *rmqcore.MockCluster
	producer  *rmqcore.Producer
	simple    *rmqcore.SimpleConsumer
	started   map[string]*rmqcore.Session // The "producer" and the "consumer".
	submitted []*rmqcore.PendingSend
	received  []*rmqcore.ReceivedMessage

	mu    sync.Mutex
	heard []*rmqcore.ReceivedMessage
}

func (c *clients) free() {
	for _, session := range c.started {
		session.Abort()
	}
	if c.mock != nil {
		c.mock.Close()
	}
}

func (r *runner) driveMock(step string, args []string) (_ []string, err error) {
	switch step {
	case "mock":
		r.mock, err = rmqcore.StartMockCluster(rmqcore.MockOptions{})
		return nil, err
	case "use-mock":
		return nil, r.builder.Set("endpoints", r.mock.Endpoints())
	case "mock-topic":
		return nil, r.mock.CreateTopic(args[0], rmqcore.MockTopic{MessageType: args[1]})
	case "mock-group":
		return nil, r.mock.CreateGroup(args[0], rmqcore.MockGroup{
			FIFO: args[1] == "fifo", MaxAttempts: uint32(number(args[2])), Backoff: duration(args[3]),
		})
	case "mock-fault":
		return nil, r.mock.Inject(rmqcore.MockFault{
			RPC: args[0], RocketMQCode: int32(number(args[1])), Delay: duration(args[2]), Times: uint32(number(args[3])),
		})
	case "mock-clear":
		return nil, r.mock.ClearFaults()
	case "mock-stop":
		return nil, r.mock.StopProxy()
	case "mock-resume":
		return nil, r.mock.ResumeProxy()
	case "mock-advance":
		return nil, r.mock.Advance(duration(args[0]))
	case "mock-messages":
		messages, err := r.mock.Messages(args[0])
		return describe(messages, body), err
	case "mock-backlog":
		messages, err := r.mock.Backlog(args[0], args[1])
		return describe(messages, body), err
	}
	return nil, fmt.Errorf("unknown step %q", step)
}

func (r *runner) driveClients(step string, args []string) (values []string, err error) {
	ctx := context.Background()
	if strings.HasSuffix(step, "-within") {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, duration(args[0]))
		defer cancel()
	}
	switch step {
	case "producer", "simple-consumer", "push-consumer":
		return nil, r.start(ctx, step, slices.Contains(args, "throwing-hook"))
	case "send":
		_, err = r.producer.Send(ctx, message(args))
	case "send-within":
		_, err = r.producer.Send(ctx, message(args[1:]))
	case "submit":
		var send *rmqcore.PendingSend
		if send, err = r.producer.SendAsync(ctx, message(args)); err == nil {
			r.submitted = append(r.submitted, send)
		}
	case "flush":
		err = r.producer.Flush(ctx)
	case "results":
		for _, send := range r.submitted {
			var code rmqcore.Code
			if _, err := send.Wait(ctx); errors.As(err, &code) {
				values = append(values, strconv.Itoa(int(code)))
			} else {
				values = append(values, "sent")
			}
		}
		r.submitted = nil
	case "receive":
		r.received, err = r.simple.Receive(ctx, number(args[0]), 0)
		values = describe(r.received, bodyAndAttempt)
	case "receive-within":
		r.received, err = r.simple.Receive(ctx, 1, 0)
		values = describe(r.received, bodyAndAttempt)
	case "ack":
		err = r.simple.Ack(ctx, r.received...)
	case "heard":
		r.mu.Lock()
		defer r.mu.Unlock()
		values = describe(r.heard, bodyAndAttempt)
	case "health":
		values = []string{r.started[args[0]].Health().Status.String()}
	case "close":
		err = r.started[args[0]].Close(ctx)
	default:
		err = r.configure(step, args)
	}
	return values, err
}

func (r *runner) start(ctx context.Context, kind string, throwingHook bool) error {
	config, err := r.builder.Build()
	if err != nil {
		return err
	}
	// The cases fail things on purpose, so their logs are only noise.
	options := []rmqcore.Option{rmqcore.WithConfig(config), rmqcore.WithLogger(slog.New(slog.NewTextHandler(io.Discard, nil)))}
	if throwingHook {
		options = append(options,
			rmqcore.WithSendHook(func(context.Context, *rmqcore.Message) func(rmqcore.SendReceipt, error) { panic(hookPanic) }),
			rmqcore.WithConsumeHook(func(context.Context, *rmqcore.ReceivedMessage, rmqcore.MessageListener) rmqcore.ConsumeResult {
				panic(hookPanic)
			}))
	}
	switch kind {
	case "producer":
		if r.producer, err = rmqcore.StartProducer(ctx, options...); err == nil {
			r.keep("producer", r.producer.Session)
		}
	case "simple-consumer":
		if r.simple, err = rmqcore.StartSimpleConsumer(ctx, options...); err == nil {
			r.keep("consumer", r.simple.Session)
		}
	default:
		var push *rmqcore.PushConsumer
		if push, err = rmqcore.StartPushConsumer(ctx, r.listen, options...); err == nil {
			r.keep("consumer", push.Session)
		}
	}
	return err
}

func (c *clients) keep(role string, session *rmqcore.Session) {
	if earlier := c.started[role]; earlier != nil {
		earlier.Abort()
	}
	c.started[role] = session
}

// listen does what the body says for this call.
func (c *clients) listen(ctx context.Context, message *rmqcore.ReceivedMessage) rmqcore.ConsumeResult {
	c.mu.Lock()
	earlier := 0
	for _, heard := range c.heard {
		if body(heard) == body(message) {
			earlier++
		}
	}
	c.heard = append(c.heard, message)
	c.mu.Unlock()

	actions := strings.Split(body(message), ",")
	switch actions[min(earlier, len(actions)-1)] {
	case "success":
		return rmqcore.ConsumeSuccess
	case "throw":
		panic("the runner's listener throws")
	case "dead-letter":
		return rmqcore.ConsumeDeadLetter
	case "retry":
		return rmqcore.ConsumeRetryAfter(time.Hour)
	case "suspend":
		return rmqcore.ConsumeSuspend(time.Hour)
	case "await-close":
		<-rmqcore.Closing(ctx)
		return rmqcore.ConsumeSuccess
	}
	return rmqcore.ConsumeFailure
}

func message(args []string) rmqcore.Message {
	message := rmqcore.Message{Topic: args[0], Body: []byte(args[1])}
	if len(args) > 2 {
		message.MessageGroup = args[2]
	}
	return message
}

func body(message *rmqcore.ReceivedMessage) string { return string(message.Body) }

func bodyAndAttempt(message *rmqcore.ReceivedMessage) string {
	return fmt.Sprintf("%s@%d", message.Body, message.DeliveryAttempt)
}

func describe(messages []*rmqcore.ReceivedMessage, show func(*rmqcore.ReceivedMessage) string) (values []string) {
	for _, message := range messages {
		values = append(values, show(message))
	}
	return values
}

func number(field string) int {
	value, err := strconv.Atoi(field)
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func duration(milliseconds string) time.Duration {
	return time.Duration(number(milliseconds)) * time.Millisecond
}
