// Package soak has the slow tests.
package soak

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	rmqcore "rmqcore.invalid/go"
	. "rmqcore.invalid/go/internal/testenv"
)

func TestExitingWithoutCloseIsClean(t *testing.T) {
	gateway := StartGateway()
	defer gateway.Stop()
	dir := t.TempDir()
	program := filepath.Join(dir, "application")
	Output(t, exec.Command("go", "build", "-o", program, "../packaging/testdata"))
	config := "endpoints=http://" + gateway.Listen + "\nlog-level=warn\nstartup-timeout=1m\nclose-timeout=1h\n"
	OK(t, os.WriteFile(filepath.Join(dir, "client.properties"), []byte(config), 0o600))
	for range 200 {
		Contains(t, Output(t, exec.CommandContext(Context(t), program, dir)), "@")
	}
}

func TestOpeningAndClosingLeavesNothingBehind(t *testing.T) {
	gateway := StartGateway()
	defer gateway.Stop()
	ctx := Context(t)
	cycle := func() {
		producer, err := rmqcore.StartProducer(ctx, rmqcore.WithEndpoints("http://"+gateway.Listen), rmqcore.WithValue("log-level", "warn"))
		OK(t, err)
		Must(producer.OnEvent(func(rmqcore.SessionEvent) {}))
		OK(t, producer.Close(ctx))
	}
	descriptors := func() int { return len(Must(os.ReadDir("/proc/self/fd"))) }
	cycle()
	goroutines, open := runtime.NumGoroutine(), descriptors()
	for range 200 {
		cycle()
	}
	Eventually(t, "goroutines and descriptors are back at their baseline", func() bool {
		return runtime.NumGoroutine() <= goroutines && descriptors() <= open
	})
}
