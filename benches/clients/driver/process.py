"""A child process that talks in lines, and what Linux knows about it."""

import os
import select
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

PATIENCE_SECONDS = 180
LOG_TAIL_BYTES = 4000


class RunFailed(Exception):
    """A wrong count, or a program that failed."""


class Process:
    def __init__(self, name: str, command: Sequence[str], env: Mapping[str, str]) -> None:
        self.name = name
        self._log = TemporaryFile()  # noqa: SIM115 - __exit__ closes it.
        self._unread = b""
        self.started = time.perf_counter()
        pipe = subprocess.PIPE
        try:
            self._child = subprocess.Popen(
                command, env=env, stdin=pipe, stdout=pipe, stderr=self._log, bufsize=0
            )
        except OSError as error:
            raise RunFailed(f"cannot start {name}: {error}") from error
        assert self._child.stdin and self._child.stdout
        self._stdin, self._stdout = self._child.stdin.fileno(), self._child.stdout.fileno()

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        with self._child, self._log:
            self._child.kill()

    def terminate(self) -> None:
        """Ends it in good order, so that a profiler can write its file."""
        self._child.terminate()
        self._child.wait(PATIENCE_SECONDS)

    def failure(self, problem: str) -> RunFailed:
        log = self._log.fileno()
        tail = os.pread(log, LOG_TAIL_BYTES, max(0, os.fstat(log).st_size - LOG_TAIL_BYTES))
        return RunFailed(f"{self.name} {problem}\n{tail.decode(errors='replace')}".rstrip())

    def tell(self, line: str) -> None:
        # The next `read` reports a process that has ended.
        with suppress(BrokenPipeError):
            os.write(self._stdin, f"{line}\n".encode())

    def read(self) -> str:
        while b"\n" not in self._unread:
            if not select.select([self._stdout], [], [], PATIENCE_SECONDS)[0]:
                raise self.failure(f"said nothing for {PATIENCE_SECONDS} s")
            chunk = os.read(self._stdout, 65536)
            if not chunk:
                raise self.failure("ended early")
            self._unread += chunk
        line, self._unread = self._unread.split(b"\n", 1)
        return line.decode(errors="replace")

    def ask(self, line: str) -> str:
        self.tell(line)
        return self.read()

    def expect(self, *allowed: str) -> None:
        if (line := self.read()) not in allowed:
            raise self.failure(f"said {line!r}, not {' or '.join(allowed)}")

    def cpu_seconds(self) -> float:
        """User and system time of all threads, those that have ended included."""
        # The clock that clock_getcpuclockid(3) gives, which Python does not wrap.
        return time.clock_gettime(~self._child.pid << 3 | 2)

    def await_quiet(self, seconds: float = 2, still: float = 0.05) -> None:
        """Waits, for `seconds` at most, until it has used almost no CPU for `still` seconds."""
        for _ in range(round(seconds / still)):
            before = self.cpu_seconds()
            time.sleep(still)
            if self.cpu_seconds() - before < 0.001:
                return

    def _status(self, key: str) -> int:
        status = Path(f"/proc/{self._child.pid}/status").read_text(encoding="utf-8")
        fields = {name: value for name, *value in map(str.split, status.splitlines())}
        if "VmRSS:" not in fields:
            raise self.failure("ended early")
        return int(fields[f"{key}:"][0])

    def footprint(self) -> dict[str, float]:
        return {"mib": self._status("VmRSS") / 1024, "threads": self._status("Threads")}

    def peak_mib(self) -> float:
        return self._status("VmHWM") / 1024
