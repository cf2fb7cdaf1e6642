// Package guest tests what the package does to the process around it. The tests measure the whole
// process, so they run one at a time and without the race detector.
package guest

import (
	"context"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"runtime/debug"
	"strings"
	"syscall"
	"testing"
	"time"

	rmqcore "rmqcore.invalid/go"
	. "rmqcore.invalid/go/internal/testenv"
)

var threadsAfterLoading = LibraryThreads()

func start(t *testing.T, options ...rmqcore.Option) (context.Context, *Gateway, *rmqcore.Producer) {
	ctx, gateway := Context(t), StartGateway()
	t.Cleanup(gateway.Stop)
	producer, err := rmqcore.StartProducer(ctx, append([]rmqcore.Option{
		rmqcore.WithEndpoints("http://" + gateway.Listen),
		rmqcore.WithLogger(slog.New(LogFunc(func(string) {}))),
		rmqcore.WithDuration("startup-timeout", time.Hour),
		rmqcore.WithDuration("request-timeout", time.Hour),
	}, options...)...)
	OK(t, err)
	t.Cleanup(producer.Abort)
	return ctx, gateway, producer
}

func TestLoadingStartsNoThread(t *testing.T) {
	Equal(t, threadsAfterLoading, 0)
	start(t)
	Equal(t, LibraryThreads() > 0, true)
}

func TestNoFileIsWritten(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("TMPDIR", home)
	defer os.Chdir(Must(os.Getwd()))
	OK(t, os.Chdir(home))
	ctx, _, producer := start(t, rmqcore.WithLogger(nil), rmqcore.WithValue("log-level", "debug"))
	OK(t, producer.Close(ctx))
	Equal(t, len(Must(os.ReadDir(home))), 0)
}

func TestAChildProcessInheritsNoDescriptor(t *testing.T) {
	inherited := func() string { return Output(t, exec.Command("ls", "/proc/self/fd")) }
	before := inherited()
	ctx, _, producer := start(t)
	Must(producer.OnEvent(func(rmqcore.SessionEvent) {}))
	Equal(t, inherited(), before)
	Must(producer.Route(ctx, "orders"))
}

func TestAnEndedClientLeavesNoGoroutineOrDescriptor(t *testing.T) {
	ctx, gateway, _ := start(t)
	goroutines, descriptors := runtime.NumGoroutine(), Descriptors()
	// A collection would close a forgotten file, and so hide it.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	for round := range 10 {
		producer := Must(rmqcore.StartProducer(ctx, rmqcore.WithEndpoints("http://"+gateway.Listen), rmqcore.WithValue("log-level", "off"),
			rmqcore.WithDuration("startup-timeout", time.Hour), rmqcore.WithDuration("request-timeout", time.Hour)))
		Must(producer.OnEvent(func(rmqcore.SessionEvent) {}))
		if round%2 == 0 {
			producer.Abort()
		} else {
			OK(t, producer.Close(ctx))
		}
	}
	Eventually(t, "all is back at its baseline", func() bool { return runtime.NumGoroutine() <= goroutines && Descriptors() <= descriptors })
}

func TestAnInterruptReachesTheProgramAndEndsItsCall(t *testing.T) {
	ctx, gateway, producer := start(t, rmqcore.WithTopics("orders"), rmqcore.WithDuration("send-timeout", time.Hour))
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt)
	defer stop()
	OK(t, gateway.Signal(syscall.SIGSTOP))
	result := make(chan error)
	go func() {
		_, err := producer.Send(ctx, rmqcore.Message{Body: []byte("order")})
		result <- err
	}()
	Eventually(t, "the send waits", func() bool { return producer.Statistics().BufferedMessages == 1 })
	OK(t, syscall.Kill(os.Getpid(), syscall.SIGINT))
	Is(t, Next(t, result), context.Canceled)
}

func TestIdleAndDisconnectedClientsRarelyWake(t *testing.T) {
	// A loaded machine can only lower the count. Polling every 50 ms would pass the limit.
	expectQuiet := func(state string, limit int) {
		Eventually(t, "the process is quiet while "+state, func() bool {
			before := WakeUps()
			time.Sleep(time.Second)
			count := WakeUps() - before
			t.Logf("%d wake-ups in a second while %s", count, state)
			return count < limit
		})
	}
	_, gateway, producer := start(t)
	Must(producer.OnEvent(func(rmqcore.SessionEvent) {}))
	expectQuiet("idle", 20)
	gateway.Stop()
	expectQuiet("disconnected", 20)
}

func TestAStuckLoggerAndListenerDoNotGrowTheProcess(t *testing.T) {
	unstick := make(chan struct{})
	defer close(unstick)
	ctx, _, producer := start(t, rmqcore.WithLogger(slog.New(LogFunc(func(string) { <-unstick }))))
	Must(producer.OnChange("max-attempts", func(rmqcore.Change) { <-unstick }))
	OK(t, producer.Set(ctx, "max-attempts", "7"))
	OK(t, producer.Register(ctx, "custom.heard", nil))
	Must(producer.OnChange("custom.heard", func(rmqcore.Change) {}))
	OK(t, producer.Register(ctx, "custom.logged", func(_ context.Context, value string) error { panic(value) }))
	// Each round makes 120 KB for the listeners and 60 KB for the logger.
	flood := func(rounds int) int {
		for round := range rounds {
			value := strings.Repeat("v", 60_000+round%2)
			OK(t, producer.Set(ctx, "custom.heard", value))
			Is(t, producer.Set(ctx, "custom.logged", value), rmqcore.ErrPreconditionFailed)
		}
		return ResidentKiB()
	}
	full := flood(70)
	if growth := flood(120) - full; growth > 4<<10 {
		t.Fatalf("the process grew by %d KiB", growth)
	}
}
