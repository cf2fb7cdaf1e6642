package rmqcore_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	rmqcore "rmqcore.invalid/go"
	. "rmqcore.invalid/go/internal/testenv"
)

func TestListenersHearChangesInOrderUntilStopped(t *testing.T) {
	ctx, producer := startProducer(t)
	OK(t, producer.Register(ctx, "custom.rate", nil))
	Is(t, producer.Register(ctx, "custom.rate", nil), rmqcore.ErrAlreadyRegistered)
	_, err := producer.OnChange("custom.other", func(rmqcore.Change) {})
	Is(t, err, rmqcore.ErrNotDynamic)

	changes, later := make(chan rmqcore.Change, 200), make(chan rmqcore.Change, 1)
	stop := Must(producer.OnChange("custom.rate", func(change rmqcore.Change) { changes <- change }))
	OK(t, producer.Set(ctx, "custom.rate", ""))
	for i := range 100 {
		OK(t, producer.Set(ctx, "custom.rate", strconv.Itoa(i)))
	}
	Equal(t, Must(producer.Overrides()), map[string]string{"custom.rate": "99"})
	source := Must(Must(producer.Config()).Source("custom.rate"))
	OK(t, producer.Delete(ctx, "custom.rate"))

	Equal(t, Next(t, changes), rmqcore.Change{Key: "custom.rate", HasNew: true, Source: source})
	for i := range 100 {
		Equal(t, Next(t, changes).New, strconv.Itoa(i))
	}
	last := Next(t, changes)
	Equal(t, last, rmqcore.Change{Key: "custom.rate", Old: "99", HasOld: true, Source: last.Source})

	stop()
	stop()
	Must(producer.OnChange("custom.rate", func(change rmqcore.Change) { later <- change }))
	OK(t, producer.Set(ctx, "custom.rate", "unheard"))
	Next(t, later)
	Equal(t, len(changes), 0)
}

func TestAnUpdateIsAllOrNothing(t *testing.T) {
	ctx := Context(t)
	session := Must(rmqcore.StartSession(ctx, rmqcore.SimpleConsumerType, at(gateway.Listen,
		rmqcore.WithGroup("workers"), rmqcore.WithProperty("app", "a"), rmqcore.WithSubscription("orders", rmqcore.TagFilter("paid")))...))
	defer session.Abort()
	updates := []rmqcore.Update{
		rmqcore.UpdateRemoveProperty("app"),
		rmqcore.UpdateUnsubscribe("orders"),
		rmqcore.UpdateSubscribe("refunds", rmqcore.SQL92Filter("amount > 1")),
	}
	Is(t, session.Update(ctx, append(updates, rmqcore.UpdateSet("await-duration", "soon"))...), rmqcore.ErrPreconditionFailed)
	Equal(t, Must(session.Get("subscriptions.orders.expression")), "paid")

	OK(t, session.Update(ctx, updates...))
	Equal(t, Must(session.Get("subscriptions.refunds.type")), "sql92")
	for _, key := range []string{"properties.app", "subscriptions.orders.expression"} {
		_, err := Must(session.Config()).Get(key)
		Is(t, err, rmqcore.ErrNoValue)
	}
}

func TestReloadTellsWhatChanged(t *testing.T) {
	dir := t.TempDir()
	writeFile(t, dir, "client.properties", "max-attempts=4\nheartbeat-interval=5s\n")
	ctx, producer := startProducer(t, rmqcore.WithConfigDir(dir))
	writeFile(t, dir, "client.properties", "max-attempts=6\nheartbeat-interval=6s\n")
	Equal(t, Must(producer.Reload(ctx)), rmqcore.ReloadResult{Changed: []string{"max-attempts"}, NeedsRestart: []string{"heartbeat-interval"}})
	OK(t, producer.Register(ctx, "custom.rate", nil))
	custom := slices.DeleteFunc(Must(producer.DynamicKeys()), func(key rmqcore.DynamicKey) bool { return !key.Custom })
	Equal(t, custom, []rmqcore.DynamicKey{{Key: "custom.rate", Custom: true, OperatorSettable: true}})
}

func TestAValidatorMayFailPanicExitOrCallTheClient(t *testing.T) {
	var logs Logs
	ctx, producer := startProducer(t, rmqcore.WithLogger(logs.Logger()))
	OK(t, producer.Register(ctx, "custom.rate", func(ctx context.Context, value string) error {
		switch value {
		case "fail":
			return errors.New("not a rate")
		case "panic":
			panic("out of range")
		case "exit":
			runtime.Goexit()
		}
		_, err := producer.Route(ctx, "orders")
		return err
	}))
	for value, reason := range map[string]string{"fail": "not a rate", "panic": "out of range", "exit": "exited"} {
		err := producer.Set(ctx, "custom.rate", value)
		Is(t, err, rmqcore.ErrPreconditionFailed)
		Contains(t, err.Error(), reason)
	}
	logs.Await(t, "ERROR the validator panicked: out of range")
	OK(t, producer.Set(ctx, "custom.rate", "0.2"))
}

func TestAValidatorMayCloseTheClient(t *testing.T) {
	ctx, producer := startProducer(t)
	closed := make(chan error, 1)
	OK(t, producer.Register(ctx, "custom.rate", func(context.Context, string) error {
		closed <- producer.Close(ctx)
		return nil
	}))
	Is(t, producer.Set(ctx, "custom.rate", "0.2"), rmqcore.ErrClosed)
	OK(t, Next(t, closed))
}

func TestAStuckValidatorBlocksNothingAndPilesUpNothing(t *testing.T) {
	var logs Logs
	ctx, producer := startProducer(t, rmqcore.WithLogger(logs.Logger()), rmqcore.WithDuration("callback-timeout", 2*time.Millisecond))
	var calls atomic.Int32
	expired, unstick := make(chan error, 1000), make(chan struct{})
	defer close(unstick)
	OK(t, producer.Register(ctx, "custom.rate", func(ctx context.Context, _ string) error {
		calls.Add(1)
		<-ctx.Done()
		expired <- ctx.Err()
		<-unstick
		return nil
	}))
	setUntilCapped := func(logLevel string) {
		OK(t, producer.Set(ctx, "log-level", logLevel))
		for refusal := ""; !strings.Contains(refusal, "256 earlier calls of this callback have not returned"); {
			err := producer.Set(ctx, "custom.rate", "0.2")
			Is(t, err, rmqcore.ErrPreconditionFailed)
			refusal = err.Error()
		}
	}
	setUntilCapped("error")
	Is(t, Next(t, expired), context.DeadlineExceeded)
	Eventually(t, "all have begun", func() bool { return calls.Load() == 256 })
	// The package's own warnings obey log-level. The panic, which is always logged, comes after one.
	Must(producer.OnChange("max-attempts", func(rmqcore.Change) { panic("later") }))
	OK(t, producer.Set(ctx, "max-attempts", "6"))
	logs.Await(t, "panicked: later")
	Equal(t, strings.Count(logs.String(), "the validator was not called"), 0)
	setUntilCapped("warn")
	logs.Await(t, "WARN the validator was not called")
	OK(t, producer.Set(ctx, "max-attempts", "7"))
	OK(t, producer.Close(ctx))
}

func TestAListenerMayPanicExitCallTheClientOrCloseIt(t *testing.T) {
	var logs Logs
	ctx, producer := startProducer(t, rmqcore.WithLogger(logs.Logger()))
	results := make(chan error, 2)
	Must(producer.OnChange("max-attempts", func(change rmqcore.Change) {
		switch change.New {
		case "4":
			panic("out of range")
		case "5":
			runtime.Goexit()
		case "6":
			results <- producer.Set(ctx, "max-attempts", "7")
		case "7":
			results <- producer.Close(ctx)
		}
	}))
	OK(t, producer.Set(ctx, "max-attempts", "4"))
	OK(t, producer.Set(ctx, "max-attempts", "5"))
	// The close that follows may overtake this call's own result.
	if err := producer.Set(ctx, "max-attempts", "6"); err != nil {
		Is(t, err, rmqcore.ErrClosed)
	}
	OK(t, Next(t, results))
	OK(t, Next(t, results))
	logs.Await(t, "ERROR the listener panicked: out of range")
}

func TestASlowListenerLosesTheNewestChangesAndIsReported(t *testing.T) {
	var logs Logs
	ctx, producer := startProducer(t, rmqcore.WithLogger(logs.Logger()))
	OK(t, producer.Register(ctx, "custom.blob", nil))
	unstick := make(chan struct{})
	Must(producer.OnChange("custom.blob", func(rmqcore.Change) { <-unstick }))
	for i := range 50 {
		OK(t, producer.Set(ctx, "custom.blob", strings.Repeat("v", 60_000+i)))
	}
	close(unstick)
	logs.Await(t, "WARN a listener is too slow")
}

func TestAnErrorThatCannotDescribeItselfOnlyRefuses(t *testing.T) {
	ctx, producer := startProducer(t)
	OK(t, producer.Register(ctx, "custom.rate", func(context.Context, string) error {
		// A nil pointer in an interface is an error, and its Error method panics.
		var none *strconv.NumError
		return none
	}))
	Is(t, producer.Set(ctx, "custom.rate", "0.2"), rmqcore.ErrPreconditionFailed)
}
