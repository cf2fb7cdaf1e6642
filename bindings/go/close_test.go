package rmqcore_test

import (
	"context"
	"errors"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"testing"
	"time"

	rmqcore "rmqcore.invalid/go"
	. "rmqcore.invalid/go/internal/testenv"
)

func TestAContextEndsAWaitOnASilentServer(t *testing.T) {
	producer := newProducer(t, SilentServer(t))
	ctx, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
	defer cancel()
	Is(t, producer.Start(ctx), context.DeadlineExceeded, rmqcore.ErrTimeout)

	cause := errors.New("shutting down")
	ctx, cancelWith := context.WithCancelCause(context.Background())
	time.AfterFunc(50*time.Millisecond, func() { cancelWith(cause) })
	Is(t, producer.Start(ctx), context.Canceled, cause, rmqcore.ErrCancelled)
	OK(t, producer.Close(Context(t)))
}

func TestWaitingGoroutinesHoldNoThreads(t *testing.T) {
	const waiters = 5000
	producer := stranded(t)
	threads := pprof.Lookup("threadcreate")
	before := threads.Count()
	ctx, cancel := context.WithCancel(Context(t))
	results := make(chan error, waiters)
	for range waiters {
		go func() {
			_, err := producer.Send(ctx, order)
			results <- err
		}()
	}
	Eventually(t, "all are waiting", func() bool { return producer.Statistics().BufferedMessages == waiters })
	cancel()
	for range waiters {
		Is(t, <-results, context.Canceled)
	}
	added := threads.Count() - before
	t.Logf("%d threads were added", added)
	if added > 8+2*runtime.NumCPU() {
		t.Fail()
	}
}

func TestCloseIsLegalInEveryState(t *testing.T) {
	ctx, running := startProducer(t)
	failed := newProducer(t, SilentServer(t), rmqcore.WithDuration("startup-timeout", 20*time.Millisecond))
	Is(t, failed.Start(ctx), rmqcore.ErrTimeout)
	aborted := newProducer(t, gateway.Listen)
	aborted.Abort()
	for _, producer := range []*rmqcore.Producer{newProducer(t, gateway.Listen), failed, running, aborted} {
		OK(t, producer.Close(ctx))
		OK(t, producer.Close(ctx))
		Is(t, producer.Start(ctx), rmqcore.ErrClosed)
		_, err := producer.Send(ctx, order)
		Is(t, err, rmqcore.ErrClosed)
		_, err = producer.Config()
		Is(t, err, rmqcore.ErrClosed)
		_, err = producer.OnEvent(func(rmqcore.SessionEvent) {})
		Is(t, err, rmqcore.ErrClosed)
	}
}

// expiring is a context whose deadline passes when done is closed.
type expiring struct {
	context.Context
	done <-chan struct{}
}

func (e expiring) Done() <-chan struct{} { return e.done }

func (e expiring) Err() error {
	select {
	case <-e.done:
		return context.DeadlineExceeded
	default:
		return nil
	}
}

func TestACloseWhoseContextEndsAsItBeginsGoesOnUntilAborted(t *testing.T) {
	var logs Logs
	ctx, producer := Context(t), stranded(t, rmqcore.WithLogger(logs.Logger()))
	pending := Must(producer.SendAsync(ctx, order))
	closed := make(chan error, 1)
	go func() { closed <- producer.Close(expiring{context.Background(), producer.Closing()}) }()
	Is(t, Next(t, closed), context.DeadlineExceeded)
	Equal(t, producer.Statistics().BufferedMessages, 1)

	producer.Abort()
	logs.Await(t, "1 unsent message")
	_, err := pending.Wait(ctx)
	Is(t, err, rmqcore.ErrCancelled)
}

func TestCloseFlushesEvenIfItsContextHasAlreadyEnded(t *testing.T) {
	producer := stranded(t, rmqcore.WithDuration("close-timeout", 100*time.Millisecond))
	ctx, cancel := context.WithCancel(Context(t))
	Must(producer.SendAsync(ctx, order))
	cancel()
	err := producer.Close(ctx)
	Is(t, err, rmqcore.ErrTimeout)
	Equal(t, errors.Is(err, context.Canceled), false)
}

func TestAbortWarnsOfBufferedAndWaitingMessages(t *testing.T) {
	var logs Logs
	producer, _ := full(t, rmqcore.WithLogger(logs.Logger()))
	waiter := startWaiter(Context(t), t, producer, sendAsync)
	producer.Abort()
	logs.Await(t, "2 unsent messages")
	Is(t, Next(t, waiter), rmqcore.ErrCancelled)
}

func TestEveryCloseReportsWhatTheFirstCouldNotSend(t *testing.T) {
	ctx, producer := Context(t), stranded(t, rmqcore.WithDuration("close-timeout", 100*time.Millisecond))
	pending := Must(producer.SendAsync(ctx, order))
	concurrent := make(chan error, 1)
	go func() { concurrent <- producer.Close(ctx) }()
	failure := producer.Close(ctx)
	Is(t, failure, rmqcore.ErrTimeout)
	Equal(t, []error{Next(t, concurrent), producer.Close(ctx)}, []error{failure, failure})
	_, err := pending.Wait(ctx)
	Is(t, err, rmqcore.ErrClosed)
}

func TestCloseMayRaceWithCallsUnderForcedCollection(t *testing.T) {
	ctx := Context(t)
	collecting, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		for collecting.Err() == nil {
			runtime.GC()
		}
	}()
	for round := range 10 {
		_, producer := startProducer(t)
		OK(t, producer.Register(ctx, "custom.rate", func(context.Context, string) error { return nil }))
		calls := []func() error{
			func() error { return producer.Set(ctx, "custom.rate", time.Now().String()) },
			func() error { _, err := producer.SignedHeaders(); return err },
			func() error { _, err := producer.Config(); return err },
			func() error {
				brief, cancel := context.WithTimeout(ctx, time.Millisecond)
				defer cancel()
				_, err := producer.Route(brief, "refunds")
				return err
			},
			func() error {
				text := time.Now().Format(time.RFC3339Nano)
				_, err := producer.Send(ctx, rmqcore.Message{Topic: "orders", Body: []byte(text), Keys: []string{text}, Properties: map[string]string{"at": text}})
				return err
			},
			func() error {
				stop, err := producer.OnChange("custom.rate", func(rmqcore.Change) {})
				if err == nil {
					stop()
				}
				return err
			},
		}
		var begun, ended sync.WaitGroup
		for _, call := range calls {
			begun.Add(1)
			ended.Add(1)
			go func() {
				defer ended.Done()
				err := call()
				for begun.Done(); !errors.Is(err, rmqcore.ErrClosed); err = call() {
					if err != nil && !errors.Is(err, rmqcore.ErrUnsupported) && !errors.Is(err, rmqcore.ErrCancelled) && !errors.Is(err, rmqcore.ErrTimeout) {
						t.Error(err)
						return
					}
				}
			}()
		}
		begun.Wait()
		if round%2 == 0 {
			go producer.Abort()
		}
		// It may report a send that the gateway refused meanwhile, or the abort.
		_ = producer.Close(ctx)
		OK(t, ctx.Err())
		ended.Wait()
	}
}

func TestALeakedClientIsReleasedByAFinalizer(t *testing.T) {
	var logs Logs
	id := Must(rmqcore.StartProducer(Context(t), at(gateway.Listen, rmqcore.WithLogger(logs.Logger()))...)).ClientID()
	Eventually(t, "the finalizer has run", func() bool {
		runtime.GC()
		return strings.Contains(logs.String(), "WARN the client was dropped without Close")
	})
	Eventually(t, "the server has lost it", func() bool { return gateway.Client(t, id).ID == "" })
}

func TestAClientWithACallUnderWayIsNotGarbage(t *testing.T) {
	var logs Logs
	ctx, cancel := context.WithCancel(Context(t))
	defer cancel()
	options, result := at(SilentServer(t), rmqcore.WithLogger(logs.Logger())), make(chan error)
	entered := make(chan struct{})
	go func() {
		producer := Must(rmqcore.NewProducer(options...))
		_ = producer.Register(ctx, "custom.rate", func(ctx context.Context, _ string) error {
			close(entered)
			<-ctx.Done()
			return nil
		})
		result <- producer.Set(ctx, "custom.rate", "0.2")
	}()
	Next(t, entered)
	// Finalizers run one at a time, so the second of these follows all that the first collection found.
	for range 2 {
		finalized := make(chan bool, 1)
		runtime.SetFinalizer(new(*int), func(**int) { finalized <- true })
		Eventually(t, "a finalizer has run", func() bool {
			runtime.GC()
			return len(finalized) > 0
		})
	}
	Equal(t, strings.Contains(logs.String(), "dropped without Close"), false)
	cancel()
	Is(t, Next(t, result), context.Canceled)
}

func TestCloseWaitsForAListenerToHearOfItUnlessThatIsTheCaller(t *testing.T) {
	ctx, producer := startProducer(t)
	heard := make(chan error, 1)
	Must(producer.OnEvent(func(event rmqcore.SessionEvent) {
		if event.Kind == rmqcore.EventClosed {
			time.Sleep(50 * time.Millisecond)
			heard <- producer.Close(context.Background())
		}
	}))
	OK(t, producer.Close(ctx))
	Equal(t, len(heard), 1)
	OK(t, <-heard)
}

func TestWaitClosedBeginsNoCloseAndDoesNotReportItsResult(t *testing.T) {
	ctx, producer := Context(t), stranded(t, rmqcore.WithDuration("close-timeout", 100*time.Millisecond))
	brief, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
	defer cancel()
	Is(t, producer.WaitClosed(brief), context.DeadlineExceeded)
	Must(producer.SendAsync(ctx, order))

	waited := make(chan error, 1)
	go func() { waited <- producer.WaitClosed(ctx) }()
	Is(t, producer.Close(ctx), rmqcore.ErrTimeout)
	OK(t, Next(t, waited))

	aborted := newProducer(t, gateway.Listen)
	aborted.Abort()
	OK(t, aborted.WaitClosed(ctx))
}

func TestClosingIsSignalledByACloseOrAnAbort(t *testing.T) {
	closed, aborted := newProducer(t, gateway.Listen), newProducer(t, gateway.Listen)
	select {
	case <-closed.Closing():
		t.Fatal("signalled before any close")
	case <-rmqcore.Closing(context.Background()):
		t.Fatal("signalled outside a listener")
	default:
	}
	OK(t, closed.Close(Context(t)))
	Next(t, closed.Closing())
	aborted.Abort()
	Next(t, aborted.Closing())
}
