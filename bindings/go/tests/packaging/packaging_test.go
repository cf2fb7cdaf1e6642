// Package packaging tests the module as a user gets it, away from the repository.
package packaging

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	. "rmqcore.invalid/go/internal/testenv"
)

func TestACleanModuleBuildsAndConnectsAlsoWhenVendored(t *testing.T) {
	gateway := StartGateway()
	defer gateway.Stop()
	sdk, app, config := t.TempDir(), t.TempDir(), t.TempDir()
	for _, entry := range Must(os.ReadDir("../..")) {
		if entry.Name() != "build" {
			Output(t, exec.Command("cp", "-R", "../../"+entry.Name(), sdk))
		}
	}
	write(t, app, "main.go", Must(os.ReadFile("testdata/main.go")))
	write(t, config, "client.properties", []byte("endpoints=http://"+gateway.Listen+"\nstartup-timeout=1m\nproperties.app=shop\n"))
	write(t, config, "producer.yaml", []byte("properties:\n  owner: payments\n"))

	goTool := func(arguments ...string) {
		command := exec.Command("go", arguments...)
		command.Dir, command.Env = app, append(os.Environ(), "GOPROXY=off")
		Output(t, command)
	}
	connects := func(program string) {
		command := exec.CommandContext(Context(t), program, config)
		command.Env = []string{}
		input, output := Must(command.StdinPipe()), bufio.NewReader(Must(command.StdoutPipe()))
		OK(t, command.Start())
		client := gateway.Client(t, strings.TrimSpace(Must(output.ReadString('\n'))))
		Equal(t, client.Language, "go")
		Equal(t, client.Properties, map[string]string{"app": "shop", "owner": "payments"})
		OK(t, input.Close())
		OK(t, command.Wait())
	}

	goTool("mod", "init", "shop")
	goTool("mod", "edit", "-require=rmqcore.invalid/go@v0.0.0", "-replace=rmqcore.invalid/go="+sdk)
	goTool("mod", "tidy")
	goTool("build")
	connects(filepath.Join(app, "shop"))

	goTool("mod", "vendor")
	OK(t, os.RemoveAll(sdk))
	for _, name := range []string{"rmqcore.h", "LICENSE"} {
		Must(os.Stat(filepath.Join(app, "vendor/rmqcore.invalid/go", name)))
	}
	// The tests on RocketMQ run this one too.
	installed := Must(filepath.Abs("../../build/installed"))
	goTool("build", "-mod=vendor", "-o", installed)
	connects(installed)
}

func TestAnOlderLibraryIsRefusedWithTheFix(t *testing.T) {
	dir := t.TempDir()
	program, library := filepath.Join(dir, "application"), filepath.Join(dir, "old.so")
	Output(t, exec.Command("go", "build", "-o", program, "./testdata"))
	write(t, dir, "old.c", []byte("unsigned rmq_abi_version(void) { return 0; }"))
	Output(t, exec.Command("cc", "-shared", "-fPIC", "-o", library, filepath.Join(dir, "old.c")))
	command := exec.CommandContext(Context(t), program, dir)
	command.Env = []string{"LD_PRELOAD=" + library}
	output, _ := command.CombinedOutput()
	Contains(t, string(output), "has ABI version 0, but this package needs")
	Contains(t, string(output), "; install rmqcore")
}

func TestABuildWithoutCgoGivesOneErrorThatSaysSo(t *testing.T) {
	command := exec.Command("go", "build", "../..")
	command.Env = append(os.Environ(), "CGO_ENABLED=0")
	output, _ := command.CombinedOutput()
	Contains(t, string(output), "rmqcore needs cgo: set CGO_ENABLED=1")
	Equal(t, strings.Count(string(output), ".go:"), 1)
}

func TestThePackageImportsOnlyTheStandardLibraryAndNotTesting(t *testing.T) {
	const unwanted = `{{if or (not .Standard) (eq .ImportPath "testing")}}{{.ImportPath}}{{end}}`
	Equal(t, strings.Fields(Output(t, exec.Command("go", "list", "-deps", "-f", unwanted, "../.."))), []string{"rmqcore.invalid/go"})
}

func TestTheManualsCodeIsFromExamplesThatAreRun(t *testing.T) {
	unindent := func(code []byte) string { return regexp.MustCompile(`(?m)^[ \t]+`).ReplaceAllString(string(code), "") }
	var examples string
	for _, path := range append(Must(filepath.Glob("../../examples/*/*.go")), "../../example_test.go", "../../rmqotel/example_test.go") {
		examples += unindent(Must(os.ReadFile(path)))
	}
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllSubmatch(Must(os.ReadFile("../../../../docs/go.md")), -1)
	if len(blocks) == 0 {
		t.Fatal("docs/go.md has no Go code")
	}
	for _, block := range blocks {
		if !strings.Contains(examples, unindent(block[1])) {
			t.Errorf("this is in no example:\n%s", block[1])
		}
	}
}

func write(t *testing.T, dir, name string, content []byte) {
	OK(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
}
