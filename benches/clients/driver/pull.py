"""Pulling a backlog from a RocketMQ cluster: C, and the classic Java pull consumer."""

import json
import os
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from .process import Process, RunFailed
from .programs import BATCHING, Programs
from .results import Results
from .runs import Case, Figures, interleave, progress
from .servers import Job, script

# The smaller is several times what a consumer may cache, so both fill the cache.
BACKLOGS = {"small": 20_000, "large": 200_000}
QUICK_BACKLOGS = {"small": 320, "large": 3200}
NAME_SERVER = "127.0.0.1:9876"


@dataclass
class Backlog:
    topic: str
    group: str
    count: int
    # The sum of its queue offsets, as the first reader found it.
    checksum: int | None = None

    def fill_with(self, filler: Process) -> None:
        self._command(filler, "flight", self.count)
        filler.expect("done")
        if (stored := sum(json.loads(script("stored", self.topic)).values())) != self.count:
            raise RunFailed(f"{self.topic} has {stored} messages, not {self.count}")

    def _command(self, client: Process, work: str, count: int) -> None:
        client.tell(str(Job(work, count, self.topic, self.group)))

    def _open(self, client: Process) -> None:
        self._command(client, "open", 1)
        client.expect("done")

    def _pull(self, client: Process, count: int) -> int:
        self._command(client, "pull", count)
        offsets = int(client.read())
        client.expect("done")
        return offsets

    def _check(self, client: Process, offsets: int) -> None:
        if self.checksum not in (None, offsets):
            raise client.failure(f"pulled offsets that add up to {offsets}, not {self.checksum}")
        self.checksum = offsets

    def time_pull(self, client: Process, count: int) -> Figures:
        self._open(client)
        # Closing the last consumer and starting this one must not count.
        client.await_quiet()
        cpu, began = client.cpu_seconds(), time.perf_counter()
        offsets = self._pull(client, count)
        seconds, cpu = time.perf_counter() - began, client.cpu_seconds() - cpu
        self._check(client, offsets)
        return {"cpu_us": cpu * 1e6 / count, "rate": count / seconds}

    def peak_mib(self, client: Process) -> float:
        """The reader pauses after one message, so a consumer with no bound would fetch them all."""
        self._open(client)
        offsets = self._pull(client, 1)
        client.await_quiet(seconds=30, still=0.5)
        self._check(client, offsets + self._pull(client, self.count - 1))
        return client.peak_mib()


def measure(programs: Programs, results: Results, endpoint: str) -> None:
    options, name = programs.options, f"bench-{os.getpid()}-pull"
    sizes = QUICK_BACKLOGS if options.quick else BACKLOGS
    backlogs = {size: Backlog(f"{name}-{size}", name, count) for size, count in sizes.items()}
    large = backlogs["large"]
    host, port = endpoint.rsplit(":", 1)
    remoting = f"{host}:{int(port) - 1}"
    # The classic client goes wherever its routes point, and a proxy's routes point to itself.
    entries = {"c": endpoint, "classic-java": remoting, "classic-java-direct": NAME_SERVER}

    def start(stack: ExitStack, client: str, entry: str) -> Process:
        process = stack.enter_context(programs.client(client, entry, large.topic))
        process.expect("ready")
        return process

    progress("rocketmq: filling the backlogs to pull")
    script("create", f"--group={name}", *(f"--topic={each.topic}" for each in backlogs.values()))
    with ExitStack() as stack:
        filler = start(stack, "c" + BATCHING, endpoint)
        for backlog in backlogs.values():
            backlog.fill_with(filler)

    with ExitStack() as stack:
        cases = []
        for client in options.pull_clients:
            run = partial(large.time_pull, start(stack, client, entries[client]))
            # Two passes leave Java's code compiled. C runs first, and its pass warms the servers.
            warm = large.count * (1 if client == "c" else 2)
            cases.append(Case(client, "pull", run, large.count, True, warm))
        interleave("rocketmq", cases, options, results)

    progress("rocketmq: pulling with a reader that pauses")
    for _ in range(options.rounds_on("rocketmq")):
        for size, backlog in backlogs.items():
            with ExitStack() as stack:
                peak = backlog.peak_mib(start(stack, "c", endpoint))
            results.add("rocketmq", "c", f"pull-{size}", {"mib": peak, "count": backlog.count})
