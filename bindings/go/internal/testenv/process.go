package testenv

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"strconv"
	"strings"
)

// statusField reads a number from a status file of /proc. A thread that has just ended gives 0.
func statusField(path, name string) int {
	status, _ := os.ReadFile(path)
	if match := regexp.MustCompile(`(?m)^` + name + `:\s+(\d+)`).FindSubmatch(status); match != nil {
		return Must(strconv.Atoi(string(match[1])))
	}
	return 0
}

// Threads counts this process's threads.
func Threads() int { return statusField("/proc/self/status", "Threads") }

// LibraryThreads counts those that the library has started.
func LibraryThreads() (count int) {
	for _, path := range Must(filepath.Glob("/proc/self/task/*/comm")) {
		if name, _ := os.ReadFile(path); strings.HasPrefix(string(name), "rmqcore") {
			count++
		}
	}
	return count
}

// Descriptors counts this process's open files and sockets.
func Descriptors() int { return len(Must(os.ReadDir("/proc/self/fd"))) }

// ResidentKiB is this process's memory, the library's included, after a collection.
func ResidentKiB() int {
	debug.FreeOSMemory()
	return statusField("/proc/self/status", "RssAnon")
}

// WakeUps counts how often this process's threads have slept so far.
func WakeUps() (count int) {
	for _, path := range Must(filepath.Glob("/proc/self/task/*/status")) {
		count += statusField(path, "voluntary_ctxt_switches")
	}
	return count
}
