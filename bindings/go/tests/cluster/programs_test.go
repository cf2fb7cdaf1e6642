package cluster

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	rmqcore "rmqcore.invalid/go"
	. "rmqcore.invalid/go/internal/testenv"
)

func (f *fixture) program(name string) *exec.Cmd {
	command := exec.CommandContext(f.ctx, "../../build/"+name)
	command.Env = append(RocketMQVariables(f.t, f.topic, f.group),
		"ROCKETMQ_ACCESS_KEY="+os.Getenv("RMQ_TEST_ACCESS_KEY"), "ROCKETMQ_SECRET_KEY="+os.Getenv("RMQ_TEST_SECRET_KEY"))
	return command
}

// startExample gives the lines that an example prints, and interrupts it when the test ends.
func (f *fixture) startExample(name string) <-chan string {
	command := f.program(name)
	var complaints strings.Builder
	command.Stderr = &complaints
	scanner := bufio.NewScanner(Must(command.StdoutPipe()))
	OK(f.t, command.Start())
	lines := make(chan string, 100)
	go func() {
		defer close(lines)
		for scanner.Scan() {
			lines <- scanner.Text()
		}
	}()
	f.t.Cleanup(func() {
		_ = command.Process.Signal(os.Interrupt)
		for range lines {
		}
		if err := command.Wait(); err != nil {
			f.t.Errorf("%s: %v\n%s", name, err, &complaints)
		}
	})
	return lines
}

func TestTheReplayAndBatchExamplesPrintAnEarlierMessage(t *testing.T) {
	f := setUp(t, ":NORMAL:1", "")
	want := f.sendBodies("hello")[0] + ` "hello"`
	Equal(t, Next(t, f.startExample("replay")), want)
	Equal(t, Next(t, f.startExample("batch-consumer")), want)
}

func TestEveryCopyOfTheBroadcastExampleGetsOnlyNewMessages(t *testing.T) {
	f := setUp(t, ":NORMAL:1", "")
	f.sendBodies("old")
	one, other := f.startExample("broadcast"), f.startExample("broadcast")
	Eventually(t, "both have started", func() bool {
		f.sendBodies("new")
		return len(one) > 0 && len(other) > 0
	})
	last := f.sendBodies("last")[0] + ` "last"`
	for _, lines := range []<-chan string{one, other} {
		for line := Next(t, lines); line != last; line = Next(t, lines) {
			Contains(t, line, `"new"`)
		}
	}
}

func TestTheLiteExamplePrintsItsLiteTopic(t *testing.T) {
	f := setUp(t, ":LITE:1", ":lite=TOPIC")
	f.sendLite("session-42", "hello")
	Equal(t, Next(t, f.startExample("lite-consumer")), `session-42 "hello"`)
}

func TestTheResultsExampleDeadLettersWhatIsNotJSON(t *testing.T) {
	f := setUp(t, ":NORMAL:1", "")
	ids := f.sendBodies("{}", "{")
	Equal(t, Next(t, f.startExample("listener-results")), ids[0]+` "{}"`)
	f.expectDeadLetter("{", ids[1])
}

func TestTheReplayClientPrintsFromATimeToTheEnd(t *testing.T) {
	f := setUp(t, ":NORMAL:1", "")
	f.sendBodies("earlier")
	from := time.Now().Add(time.Millisecond).UnixMilli()
	Eventually(t, "the clock has moved on", func() bool { return time.Now().UnixMilli() >= from })
	id := f.send(rmqcore.Message{Body: []byte("hi"), Tag: "t", Keys: []string{"a", "b"}, Properties: map[string]string{"k1": "é", "k": "v"}})
	command := f.program("replayclient")
	command.Env = append(command.Env, fmt.Sprint("REPLAY_FROM_MS=", from))
	fields := strings.Split(Output(t, command), "\t")
	Equal(t, len(fields), 18)
	Equal(t, fields[4:11], []string{id, "t", "a b", "", "", "", ""})
	Equal(t, fields[14:], []string{"", "1", "k=v,k1=é", "6869\n"})
}
