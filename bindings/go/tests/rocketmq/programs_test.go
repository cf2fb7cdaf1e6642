package rocketmq

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"

	rmqcore "rmqcore.invalid/go"
	. "rmqcore.invalid/go/internal/testenv"
)

func (f *fixture) program(name string, arguments ...string) *exec.Cmd {
	command := exec.CommandContext(f.ctx, "../../build/"+name, arguments...)
	command.Env = RocketMQVariables(f.t, f.topic, f.group)
	return command
}

func TestTheExamplesSendAndConsume(t *testing.T) {
	t.Parallel()
	for _, pair := range []struct{ sender, consumer, topic, group, body string }{
		{"producer", "push-consumer", "go-normal-5", "go-group-10", `"hello"`},
		{"transaction", "simple-consumer", "go-transaction-2", "go-group-11", `"paid"`},
	} {
		t.Run(pair.sender+" to "+pair.consumer, func(t *testing.T) {
			f := setUp(t, pair.topic, pair.group)
			want := strings.Fields(Output(t, f.program(pair.sender)))[1] + " " + pair.body
			consumer := f.program(pair.consumer)
			lines := bufio.NewScanner(Must(consumer.StdoutPipe()))
			OK(t, consumer.Start())
			for lines.Scan() && lines.Text() != want {
			}
			Equal(t, lines.Text(), want)
			OK(t, consumer.Process.Signal(os.Interrupt))
			OK(t, consumer.Wait())
		})
	}
}

func TestTheInstalledPackageStarts(t *testing.T) {
	f := setUp(t, "", "")
	endpoint, caFile := RocketMQ(t)
	dir := t.TempDir()
	config := "endpoints=" + endpoint + "\ntls.ca-file=" + caFile + "\ntopic=go-normal-5\nstartup-timeout=1m\n"
	OK(t, os.WriteFile(dir+"/client.properties", []byte(config), 0o600))
	Contains(t, Output(t, f.program("installed", dir)), "@")
}

func TestAnOperatorsTestMessageGoesToTheVerifier(t *testing.T) {
	f := setUp(t, "go-normal-3", "go-fifo-group-2")
	receipt := f.send(f.producer(), f.message("verify"))
	verified := make(chan string, 1)
	consumer := f.simpleConsumer(rmqcore.WithMessageVerifier(func(_ context.Context, message *rmqcore.ReceivedMessage) rmqcore.ConsumeResult {
		verified <- string(message.Body)
		return rmqcore.ConsumeSuccess
	}))
	command := exec.CommandContext(f.ctx, "../../../../scripts/rocketmq", "verify-message", f.group, consumer.ClientID(), f.topic, receipt.MessageID)
	Contains(t, Output(t, command), "CR_SUCCESS")
	Equal(t, Next(t, verified), "verify")
}
