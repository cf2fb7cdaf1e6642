package main

import (
	"go/build"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "rmqcore.invalid/go/internal/testenv"
)

func TestEachBuildTakesOneLinkFile(t *testing.T) {
	folder := t.TempDir()
	for name, content := range Must(linkFiles("", nil)) {
		OK(t, os.WriteFile(filepath.Join(folder, name), content, 0o600))
	}
	for target, platform := range map[string]string{
		"linux amd64":        "linux-x86_64-gnu",
		"linux arm64":        "linux-aarch64-gnu",
		"linux amd64 musl":   "linux-x86_64-musl",
		"linux arm64 musl":   "linux-aarch64-musl",
		"windows amd64":      "windows-x86_64",
		"darwin amd64":       "macos-x86_64",
		"darwin arm64 musl":  "macos-aarch64",
		"linux riscv64 musl": "unsupported",
		"windows arm64":      "unsupported",
		"android arm64":      "unsupported",
		"ios arm64":          "unsupported",
	} {
		words := strings.Fields(target)
		context := build.Context{GOOS: words[0], GOARCH: words[1], BuildTags: words[2:], CgoEnabled: true, Compiler: "gc"}
		Equal(t, Must(context.ImportDir(folder, 0)).GoFiles, []string{"link-" + platform + ".go"})
	}
}

func TestAnUnknownPlatformIsNamed(t *testing.T) {
	_, err := linkFiles("", []string{"linux-arm64"})
	Contains(t, err.Error(), "there is no platform linux-arm64")
}
