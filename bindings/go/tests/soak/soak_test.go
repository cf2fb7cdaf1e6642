// Package soak has the slow tests.
package soak

import (
	"context"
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

func TestAThousandClientsLeaveNothingBehind(t *testing.T) {
	gateway := StartGateway()
	defer gateway.Stop()
	cycles := func(count int) {
		for range count {
			ctx, cancel := context.WithTimeout(context.Background(), Patience)
			producer, err := rmqcore.StartProducer(ctx, rmqcore.WithEndpoints("http://"+gateway.Listen),
				rmqcore.WithValue("log-level", "warn"), rmqcore.WithDuration("request-timeout", Patience))
			OK(t, err)
			OK(t, producer.Register(ctx, "custom.rate", func(context.Context, string) error { return nil }))
			Must(producer.OnChange("custom.rate", func(rmqcore.Change) {}))
			OK(t, producer.Set(ctx, "custom.rate", "1"))
			OK(t, producer.Close(ctx))
			cancel()
		}
	}
	// What all clients share is made by the first ones, and stays.
	cycles(100)
	goroutines, threads, descriptors, memory := runtime.NumGoroutine(), Threads(), Descriptors(), ResidentKiB()
	cycles(1000)
	defer func() {
		t.Logf("added: %d goroutines, %d threads, %d descriptors, %d KiB",
			runtime.NumGoroutine()-goroutines, Threads()-threads, Descriptors()-descriptors, ResidentKiB()-memory)
	}()
	// Go keeps the threads that a busy moment has made it start.
	Eventually(t, "all is back at its baseline", func() bool {
		return runtime.NumGoroutine() <= goroutines && Threads() <= threads+4+runtime.NumCPU() &&
			Descriptors() <= descriptors && ResidentKiB() <= memory+2048
	})
}
