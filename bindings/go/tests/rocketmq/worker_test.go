package rocketmq

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	rmqcore "rmqcore.invalid/go"
	. "rmqcore.invalid/go/internal/testenv"
)

func TestTheWorkerExitsCleanlyOnSIGTERMAndLosesNoJob(t *testing.T) {
	f := setUp(t, "", "")
	// A worker takes every message of its topic, so each run has topics and groups of its own.
	jobs, reports := "go-jobs-"+f.mark, "go-reports-"+f.mark
	Output(t, exec.CommandContext(f.ctx, "../../../../scripts/rocketmq", "create",
		"--topic", jobs, "--group", jobs, "--topic", reports, "--group", reports))
	f.topic, f.group = jobs, jobs
	producer, unaccounted := f.producer(), map[string]bool{}
	send := func(id string, pages int) {
		f.send(producer, rmqcore.Message{Keys: []string{id}, Body: fmt.Appendf(nil, `{"id": %q, "pages": %d}`, id, pages)})
		unaccounted[id] = true
	}
	// It outlasts the test, so only a listener that learns of the close lets the worker exit with 0.
	send("endless", 1_000_000)

	worker := f.program("worker", "-results", reports, "-health", "127.0.0.1:0")
	worker.Env = append(worker.Env, "ROCKETMQ_CONSUMER_CONSUMPTION_THREAD_COUNT=4")
	output := Must(worker.StderrPipe())
	OK(t, worker.Start())
	lines := bufio.NewScanner(output)
	await := func(text string) (rest string) {
		for found := false; !found; _, rest, found = strings.Cut(lines.Text(), text) {
			Equal(t, lines.Scan(), true)
		}
		return rest
	}
	healthURL := await("health is at ")
	await(`rendering "endless"`)
	Eventually(t, "the worker is healthy", func() bool {
		response := Must(http.Get(healthURL))
		response.Body.Close()
		return response.StatusCode == http.StatusOK
	})
	for i := range 60 {
		send(fmt.Sprint("short-", i), 30)
	}
	// With four listeners, some of these have finished.
	for range 8 {
		await(`rendering "short-`)
	}
	OK(t, worker.Process.Signal(syscall.SIGTERM))
	last := Must(io.ReadAll(output))
	if err := worker.Wait(); err != nil {
		t.Fatalf("%v\n%s", err, last)
	}

	found, consumers := map[string]int{}, map[string]*rmqcore.SimpleConsumer{}
	for _, name := range []string{jobs, reports} {
		f.topic, f.group = name, name
		consumers[name] = f.simpleConsumer(rmqcore.WithDuration("await-duration", 200*time.Millisecond))
	}
	for len(unaccounted) > 0 {
		for name, consumer := range consumers {
			messages, err := consumer.Receive(f.ctx, 32, time.Hour)
			if err != nil {
				t.Fatalf("%v, with these jobs neither done nor left: %v", err, unaccounted)
			}
			for _, message := range messages {
				delete(unaccounted, message.Keys[0])
				found[name]++
			}
		}
	}
	t.Logf("%d jobs were done, and %d left", found[reports], found[jobs])
	Equal(t, found[reports] > 0 && found[jobs] > 0, true)
}
