"""The two servers: where a run finds its messages, and how its count is checked."""

import itertools
import json
import os
import subprocess
import time
from collections import Counter
from dataclasses import dataclass
from typing import Protocol

from .options import ROOT, SEND_WORKS
from .process import PATIENCE_SECONDS, Process, RunFailed

ACK_PATIENCE_SECONDS = 30


@dataclass(frozen=True)
class Job:
    work: str
    count: int
    topic: str
    group: str

    def __str__(self) -> str:
        return f"{self.work} {self.count} {self.topic} {self.group}"


class Server(Protocol):
    name: str
    endpoint: str
    topic: str
    fifo_topic: str

    def prepare(self, client: str, work: str, count: int) -> Job: ...

    def await_acks(self, job: Job) -> bool:
        """Waits for a push consumer's last acks, and says whether it could see them."""

    def check(self, client: str, job: Job) -> dict[str, float]:
        """Fails on a wrong count, and gives the server's own figures for the run."""


class NullServer:
    name = "null"
    topic = "bench"
    fifo_topic = "bench-fifo"

    def __init__(self, process: Process) -> None:
        self._process = process
        self.endpoint = process.read()
        self._groups = itertools.count()
        self._checked: Counter[str] = Counter()

    def _unchecked(self) -> Counter[str]:
        return Counter[str](json.loads(self._process.ask("counts"))) - self._checked

    def prepare(self, client: str, work: str, count: int) -> Job:
        topic = {"push": f"backlog-{count}", "fifo": self.fifo_topic}.get(work, self.topic)
        return Job(work, count, topic, f"bench-{next(self._groups)}")

    def await_acks(self, job: Job) -> bool:
        deadline = time.monotonic() + ACK_PATIENCE_SECONDS
        while self._unchecked()["acked"] < job.count and time.monotonic() < deadline:
            time.sleep(0.002)
        return True

    def check(self, client: str, job: Job) -> dict[str, float]:
        # Whatever comes late is still unchecked, so it fails the next run.
        seen = self._unchecked()
        self._checked += seen
        sends = job.work in (*SEND_WORKS, "fifo")
        expected = (job.count, 0, 0) if sends else (0, job.count, job.count)
        if (seen["sent"], seen["delivered"], seen["acked"]) != expected:
            problem = f"counted {dict(seen)} for `{job}` from {client}"
            raise self._process.failure(problem)
        return {"per_rpc": job.count / seen["send_rpcs" if sends else "ack_rpcs"]}


def script(*arguments: str) -> str:
    command = [str(ROOT / "scripts/rocketmq"), *arguments]
    try:
        return subprocess.check_output(command, text=True, timeout=PATIENCE_SECONDS)
    except subprocess.SubprocessError as error:
        raise RunFailed(f"scripts/rocketmq {arguments[0]} failed") from error


class RocketMq:
    """Every group starts at a topic's first message, so all read the same ones."""

    name = "rocketmq"

    def __init__(self, endpoint: str, backlogs: set[int], groups: int) -> None:
        self.endpoint = endpoint
        self.topic = f"bench-{os.getpid()}"
        self.fifo_topic = f"{self.topic}-fifo"
        self._sent = self._sent_fifo = 0
        self._received: Counter[str] = Counter()
        self._backlogs = backlogs
        self._free_groups = [f"{self.topic}-{number}" for number in range(groups)]
        self._simple_groups: dict[str, str] = {}
        topics = [self.topic, f"{self.fifo_topic}:FIFO", *map(self._backlog_topic, backlogs)]
        names = [("--topic", name) for name in topics]
        names += [("--group", name) for name in self._free_groups]
        script("create", *itertools.chain.from_iterable(names))

    def _backlog_topic(self, size: int) -> str:
        return f"{self.topic}-backlog-{size}"

    def fill_with(self, filler: Process) -> None:
        """Fills the push consumers' topics, and keeps `filler` for the simple consumers' topic."""
        self._filler = filler
        for size in self._backlogs:
            self._fill(self._backlog_topic(size), size)

    def _fill(self, topic: str, count: int) -> None:
        self._filler.tell(str(Job("flight", count, topic, "-")))
        self._filler.expect("done")

    def prepare(self, client: str, work: str, count: int) -> Job:
        if work == "push":
            return Job(work, count, self._backlog_topic(count), self._free_groups.pop())
        if work != "receive":
            return Job(work, count, self.fifo_topic if work == "fifo" else self.topic, "-")
        self._received[client] += count
        if (lacking := self._received[client] - self._sent) > 0:
            self._fill(self.topic, lacking)
            self._sent += lacking
        if client not in self._simple_groups:
            self._simple_groups[client] = self._free_groups.pop()
        return Job(work, count, self.topic, self._simple_groups[client])

    def await_acks(self, job: Job) -> bool:
        return False

    def check(self, client: str, job: Job) -> dict[str, float]:
        # `check_stored` asks the brokers once for all runs.
        if job.work in SEND_WORKS:
            self._sent += job.count
        elif job.work == "fifo":
            self._sent_fifo += job.count
        return {}

    def check_stored(self) -> int:
        for topic, sent in ((self.topic, self._sent), (self.fifo_topic, self._sent_fifo)):
            if (stored := sum(json.loads(script("stored", topic)).values())) != sent:
                raise RunFailed(f"{topic} has {stored} messages, not {sent}")
        return self._sent + self._sent_fifo
