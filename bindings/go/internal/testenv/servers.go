package testenv

import (
	"encoding/json"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func rmqctl(arguments ...string) *exec.Cmd {
	prefix := os.Getenv("RMQCORE_PREFIX")
	if prefix == "" {
		panic(errors.New("RMQCORE_PREFIX is not set; run the tests with make"))
	}
	return exec.Command(filepath.Join(prefix, "bin", "rmqctl"), arguments...)
}

// Output runs a command to a successful end, and gives what it printed.
func Output(t testing.TB, command *exec.Cmd) string {
	t.Helper()
	var complaints strings.Builder
	command.Stderr = &complaints
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", command.Args, err, output, &complaints)
	}
	return string(output)
}

// Gateway is a standalone gateway: it accepts sessions, and refuses messages.
type Gateway struct {
	Listen, Admin string
	process       *exec.Cmd
}

// StartGateway starts one on free loopback ports.
func StartGateway() *Gateway { return StartGatewayAt("127.0.0.1:0") }

// StartGatewayAt starts one in the place of one that has been stopped.
func StartGatewayAt(address string) *Gateway {
	g := &Gateway{process: rmqctl("gateway", "--ephemeral", "--listen", address, "--admin", "127.0.0.1:0", "--json")}
	// A test that panics or times out runs no cleanup.
	g.process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output := Must(g.process.StdoutPipe())
	if err := g.process.Start(); err != nil {
		panic(err)
	}
	if err := json.NewDecoder(output).Decode(g); err != nil {
		g.Stop()
		panic(err)
	}
	return g
}

// Stop kills it.
func (g *Gateway) Stop() {
	_ = g.process.Process.Kill()
	_ = g.process.Wait()
}

// Signal freezes it with SIGSTOP, or thaws it with SIGCONT.
func (g *Gateway) Signal(signal os.Signal) error {
	err := g.process.Process.Signal(signal)
	// Its threads may go on answering until the stop has been reported.
	for err == nil && signal == syscall.SIGSTOP {
		if _, err = syscall.Wait4(g.process.Process.Pid, nil, syscall.WUNTRACED, nil); err != syscall.EINTR {
			break
		}
		err = nil
	}
	return err
}

// Ask runs an operator's command.
func (g *Gateway) Ask(t testing.TB, arguments ...string) string {
	t.Helper()
	return Output(t, rmqctl(append(arguments, "--admin", g.Admin)...))
}

// Client is a row of "rmqctl clients".
type Client struct {
	ID         string `json:"client_id"`
	Language   string
	Version    string
	Properties map[string]string
}

// Client gives the connected client with this id, or the zero value.
func (g *Gateway) Client(t testing.TB, id string) Client {
	t.Helper()
	var clients []Client
	OK(t, json.Unmarshal([]byte(g.Ask(t, "clients", "--json")), &clients))
	for _, client := range clients {
		if client.ID == id {
			return client
		}
	}
	return Client{}
}

// SilentServer gives the address of a socket that takes connections and never answers.
func SilentServer(t testing.TB) string {
	listener := Must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	return listener.Addr().String()
}

// RocketMQ gives the address and the CA file of the server that "scripts/rocketmq run --tls" runs.
func RocketMQ(t testing.TB) (endpoint, caFile string) {
	t.Helper()
	endpoint, caFile = os.Getenv("RMQ_TEST_ENDPOINT"), os.Getenv("RMQ_TEST_CA_FILE")
	if endpoint == "" || caFile == "" {
		t.Fatal("this test needs RocketMQ: scripts/rocketmq run --mode local --tls -- make -C bindings/go test-rocketmq")
	}
	return endpoint, caFile
}

// RocketMQVariables configures a program for that server.
func RocketMQVariables(t testing.TB, topic, group string) []string {
	endpoint, caFile := RocketMQ(t)
	return []string{
		"ROCKETMQ_ENDPOINTS=" + endpoint,
		"ROCKETMQ_TLS_CA_FILE=" + caFile,
		"ROCKETMQ_TOPIC=" + topic,
		"ROCKETMQ_CONSUMER_GROUP=" + group,
		"ROCKETMQ_REQUEST_TIMEOUT=30s",
		"ROCKETMQ_STARTUP_TIMEOUT=60s",
	}
}
