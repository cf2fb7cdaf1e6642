package rmqcore_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	rmqcore "rmqcore.invalid/go"
	. "rmqcore.invalid/go/internal/testenv"
)

func TestTheServerSeesTheLanguageAndTheProperties(t *testing.T) {
	ctx, producer := startProducer(t, rmqcore.WithProperty("app", "订单"))
	want := Client{ID: producer.ClientID(), Language: "go", Version: rmqcore.Version, Properties: map[string]string{"app": "订单"}}
	Equal(t, gateway.Client(t, producer.ClientID()), want)
	Equal(t, rmqcore.LibraryVersion(), rmqcore.Version)

	want.Properties = map[string]string{"env": "prod"}
	OK(t, producer.ReplaceProperties(ctx, want.Properties))
	Equal(t, gateway.Client(t, producer.ClientID()), want)
	Contains(t, string(Must(producer.Settings())), "prod")
	OK(t, producer.ReplaceProperties(ctx, nil))
	Equal(t, len(gateway.Client(t, producer.ClientID()).Properties), 0)
}

func TestEventsTellTheLifeOfASession(t *testing.T) {
	ctx, producer := Context(t), newProducer(t, gateway.Listen)
	events := make(chan rmqcore.SessionEvent, 100)
	Must(producer.OnEvent(func(event rmqcore.SessionEvent) {
		if event.Kind != rmqcore.EventServerSettings {
			events <- event
		}
	}))
	OK(t, producer.Start(ctx))
	OK(t, producer.Close(ctx))
	Equal(t, Next(t, events), rmqcore.SessionEvent{Kind: rmqcore.EventConnected, Address: gateway.Listen})
	Equal(t, Next(t, events), rmqcore.SessionEvent{Kind: rmqcore.EventReady, ClientID: producer.ClientID()})
	Equal(t, Next(t, events), rmqcore.SessionEvent{Kind: rmqcore.EventClosed})
}

func TestARouteHasItsQueues(t *testing.T) {
	ctx, producer := startProducer(t)
	queue := Must(producer.Route(ctx, "orders")).Queues[0]
	Equal(t, queue.Endpoints, gateway.Listen)
	Equal(t, queue.Readable && queue.Broker != "" && slices.Contains(queue.MessageTypes, "normal"), true)
}

func TestHeadersAreSignedWithTheNewestCredentials(t *testing.T) {
	ctx, producer := startProducer(t, rmqcore.WithCredentials(rmqcore.NewCredentials("first", "s", "")))
	Contains(t, Must(producer.SignedHeaders())["authorization"], "first")
	OK(t, producer.SetCredentials(ctx, rmqcore.NewCredentials("second", "s", "token")))
	headers := Must(producer.SignedHeaders())
	Contains(t, headers["authorization"], "second")
	Equal(t, headers["x-mq-session-token"], "token")
	Equal(t, headers["x-mq-client-id"], producer.ClientID())
}

func TestAProviderIsAskedAgainEvenAfterAPanic(t *testing.T) {
	var calls atomic.Int32
	_, producer := startProducer(t, rmqcore.WithCredentialProvider(func(context.Context) (rmqcore.Credentials, error) {
		switch calls.Add(1) {
		case 1:
			first := rmqcore.NewCredentials("first", "s", "")
			first.Lifetime = 100 * time.Millisecond
			return first, nil
		case 2:
			panic("the vault is down")
		}
		return rmqcore.NewCredentials("renewed", "s", ""), nil
	}))
	Eventually(t, "the keys are renewed", func() bool { return strings.Contains(Must(producer.SignedHeaders())["authorization"], "renewed") })
}

func TestAProvidersErrorIsNamed(t *testing.T) {
	_, err := rmqcore.StartProducer(Context(t), at(gateway.Listen,
		rmqcore.WithCredentialProvider(func(context.Context) (rmqcore.Credentials, error) {
			return rmqcore.Credentials{}, errors.New("the vault is sealed \xff")
		}))...)
	Contains(t, fmt.Sprint(err), "the vault is sealed")
}

func TestTheLastRecordsAreLoggedBeforeCloseReturns(t *testing.T) {
	var logs Logs
	ctx, producer := startProducer(t, rmqcore.WithLogger(logs.Logger()))
	OK(t, producer.Close(ctx))
	Equal(t, logs.String(), fmt.Sprintf("INFO connected to %s\nINFO started as %s\nINFO closed\n", gateway.Listen, producer.ClientID()))
}

func TestLogsGoToTheDefaultLogger(t *testing.T) {
	var logs Logs
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(logs.Logger())
	_, producer := startProducer(t)
	logs.Await(t, "INFO started as "+producer.ClientID())
}

func TestAStuckOrPanickingLoggerBlocksNothing(t *testing.T) {
	unstick := make(chan struct{})
	defer close(unstick)
	for _, logger := range []LogFunc{func(string) { <-unstick }, func(string) { panic("no disk") }} {
		ctx, producer := startProducer(t, rmqcore.WithLogger(slog.New(logger)), rmqcore.WithDuration("callback-timeout", 50*time.Millisecond))
		heard := make(chan struct{}, 2)
		Must(producer.OnChange("max-attempts", func(rmqcore.Change) {
			heard <- struct{}{}
			panic("to be logged")
		}))
		for _, value := range []string{"7", "8"} {
			OK(t, producer.Set(ctx, "max-attempts", value))
			Next(t, heard)
		}
		OK(t, producer.Close(ctx))
	}
}

func TestAServersRefusalCarriesItsCode(t *testing.T) {
	ctx, producer := startProducer(t)
	_, err := producer.Send(ctx, order)
	var detail *rmqcore.Error
	Equal(t, errors.As(err, &detail), true)
	Equal(t, *detail, rmqcore.Error{Code: rmqcore.ErrUnsupported, RocketMQCode: 50100, Message: detail.Message})
}

func TestReceiveRefusesNegativeArguments(t *testing.T) {
	ctx := Context(t)
	consumer := Must(rmqcore.StartSimpleConsumer(ctx, at(gateway.Listen, rmqcore.WithGroup("workers"), rmqcore.WithSubscription("orders", rmqcore.Filter{}))...))
	defer consumer.Abort()
	_, err := consumer.Receive(ctx, -1, 0)
	Is(t, err, rmqcore.ErrInvalidArgument)
	_, err = consumer.Receive(ctx, 1, -time.Second)
	Is(t, err, rmqcore.ErrInvalidArgument)
	Is(t, consumer.Ack(ctx, nil), rmqcore.ErrInvalidArgument)
	Is(t, consumer.ChangeInvisibleDuration(ctx, new(rmqcore.ReceivedMessage), time.Minute), rmqcore.ErrInvalidArgument)
}

func TestAnOperatorGetsTheGoroutinesStacks(t *testing.T) {
	_, producer := startProducer(t)
	Contains(t, gateway.Ask(t, "client", "stack", producer.ClientID()), t.Name())
}

func TestASessionComesBackAfterTheServerRestarts(t *testing.T) {
	ctx, first := Context(t), StartGateway()
	defer first.Stop()
	producer := newProducer(t, first.Listen, rmqcore.WithProperty("app", "shop"))
	OK(t, producer.Start(ctx))
	kinds := make(chan rmqcore.SessionEventKind, 100)
	Must(producer.OnEvent(func(event rmqcore.SessionEvent) { kinds <- event.Kind }))
	first.Stop()
	for Next(t, kinds) != rmqcore.EventDisconnected {
	}
	second := StartGatewayAt(first.Listen)
	defer second.Stop()
	for Next(t, kinds) != rmqcore.EventConnected {
	}
	Equal(t, second.Client(t, producer.ClientID()).Properties, map[string]string{"app": "shop"})
	Must(producer.Route(ctx, "orders"))
}

func TestOneLiveEndpointIsEnough(t *testing.T) {
	stopped := StartGateway()
	stopped.Stop()
	for _, addresses := range [][]string{{stopped.Listen, gateway.Listen}, {gateway.Listen, stopped.Listen}} {
		_, producer := startProducer(t, rmqcore.WithEndpoints(addresses...), rmqcore.WithValue("ssl-enabled", "false"))
		Equal(t, gateway.Client(t, producer.ClientID()).ID, producer.ClientID())
	}
}

func TestTLSIsTheDefaultAndAMismatchNamesTheAddressAndTheFix(t *testing.T) {
	_, err := rmqcore.StartProducer(Context(t), rmqcore.WithEndpoints(gateway.Listen), rmqcore.WithDuration("startup-timeout", time.Hour))
	Is(t, err, rmqcore.ErrTLS)
	Contains(t, err.Error(), gateway.Listen)
	Contains(t, err.Error(), "ssl-enabled")
}

func TestClientsOfOneConfigHaveTheirOwnIDs(t *testing.T) {
	config := Must(newProducer(t, gateway.Listen).Config())
	ids := map[string]bool{}
	for range 10 {
		session := Must(rmqcore.NewSession(rmqcore.ProducerType, rmqcore.WithConfig(config)))
		ids[session.ClientID()] = true
		session.Abort()
	}
	Equal(t, len(ids), 10)
}

func TestALoggerMayCloseTheClient(t *testing.T) {
	var producer *rmqcore.Producer
	ctx, closed := Context(t), make(chan error, 1)
	producer = newProducer(t, gateway.Listen, rmqcore.WithLogger(slog.New(LogFunc(func(line string) {
		if strings.HasPrefix(line, "INFO started") {
			closed <- producer.Close(context.Background())
		}
	}))))
	// The close may overtake this call's own result.
	if err := producer.Start(ctx); err != nil {
		Is(t, err, rmqcore.ErrClosed)
	}
	OK(t, Next(t, closed))
}

func TestTheStackTraceProviderCanBeReplacedAndRestored(t *testing.T) {
	_, producer := startProducer(t)
	OK(t, producer.SetStackTraceProvider(func(context.Context) (string, error) { return "custom stacks", nil }))
	Contains(t, gateway.Ask(t, "client", "stack", producer.ClientID()), "custom stacks")
	OK(t, producer.SetStackTraceProvider(nil))
	Contains(t, gateway.Ask(t, "client", "stack", producer.ClientID()), t.Name())
}

func TestACredentialProviderCanBeSetAndReplacedAfterConstruction(t *testing.T) {
	ctx, producer := Context(t), newProducer(t, gateway.Listen)
	provide := func(accessKey string) rmqcore.CredentialProvider {
		return func(context.Context) (rmqcore.Credentials, error) {
			credentials := rmqcore.NewCredentials(accessKey, "s", "")
			credentials.Lifetime = 100 * time.Millisecond
			return credentials, nil
		}
	}
	Is(t, producer.SetCredentialProvider(nil), rmqcore.ErrInvalidArgument)
	OK(t, producer.SetCredentialProvider(provide("first")))
	OK(t, producer.Start(ctx))
	Contains(t, Must(producer.SignedHeaders())["authorization"], "first")
	OK(t, producer.SetCredentialProvider(provide("second")))
	Eventually(t, "the new provider is used", func() bool { return strings.Contains(Must(producer.SignedHeaders())["authorization"], "second") })
	OK(t, producer.Close(ctx))
	Is(t, producer.SetCredentialProvider(provide("late")), rmqcore.ErrClosed)
}

func TestAPanicIsLoggedAtAnyLogLevel(t *testing.T) {
	var logs Logs
	ctx, producer := startProducer(t, rmqcore.WithLogger(logs.Logger()))
	OK(t, producer.Register(ctx, "custom.rate", func(_ context.Context, value string) error { panic("at " + value) }))
	for _, level := range []string{"off", "error"} {
		OK(t, producer.Set(ctx, "log-level", level))
		Is(t, producer.Set(ctx, "custom.rate", level), rmqcore.ErrPreconditionFailed)
	}
	// This listener panics after the handle is released.
	Must(producer.OnEvent(func(event rmqcore.SessionEvent) {
		if event.Kind == rmqcore.EventClosed {
			_ = producer.WaitClosed(ctx)
			panic("after the close")
		}
	}))
	OK(t, producer.Close(ctx))
	Contains(t, logs.String(), "ERROR the validator panicked: at error")
	Contains(t, logs.String(), "ERROR the listener panicked: after the close")
	Contains(t, logs.String(), "ERROR the validator panicked: at off")
}
