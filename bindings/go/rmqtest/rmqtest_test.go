package rmqtest_test

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	rmqcore "rmqcore.invalid/go"
	. "rmqcore.invalid/go/internal/testenv"
	"rmqcore.invalid/go/rmqtest"
)

// spy is a test whose failure can be read.
type spy struct {
	testing.TB
	failure string
}

func (s *spy) Fatal(arguments ...any) { s.Fatalf("%s", fmt.Sprint(arguments...)) }

func (s *spy) Fatalf(format string, arguments ...any) {
	s.failure = fmt.Sprintf(format, arguments...)
	runtime.Goexit()
}

func TestAFailedCallOrWaitEndsTheTestAndSaysWhy(t *testing.T) {
	for want, call := range map[string]func(*rmqtest.Cluster){
		"topic orders has 1 messages, not 2":                        func(c *rmqtest.Cluster) { c.AwaitMessages("orders", 2) },
		"group billing has not consumed 1 messages of topic orders": func(c *rmqtest.Cluster) { c.AwaitConsumed("orders", "billing") },
		"SendMessage": func(c *rmqtest.Cluster) { c.Inject(rmqcore.MockFault{RPC: "Send"}) },
		"body":        func(c *rmqtest.Cluster) { c.Send(rmqcore.Message{Topic: "orders"}) },
	} {
		test, ended := &spy{TB: t}, make(chan struct{})
		go func() {
			defer close(ended)
			cluster := rmqtest.Start(test)
			cluster.Timeout = 10 * time.Millisecond
			cluster.Send(rmqcore.Message{Topic: "orders", Body: []byte("order")})
			call(cluster)
		}()
		Next(t, ended)
		Contains(t, test.failure, want)
	}
}

func TestTheClusterEndsWithItsTest(t *testing.T) {
	var mock *rmqcore.MockCluster
	t.Run("owner", func(t *testing.T) { mock = rmqtest.Start(t).Mock })
	Is(t, mock.ClearFaults(), rmqcore.ErrClosed)
}
