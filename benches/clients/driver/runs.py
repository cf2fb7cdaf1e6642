"""One timed run, and many of them interleaved."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from tempfile import TemporaryFile

from .options import BATCHERS, Options
from .process import PATIENCE_SECONDS, Process, RunFailed
from .programs import Programs
from .results import Results
from .servers import Job, Server

Figures = dict[str, float]
WINDOW = 64
FIRST_COUNT = 2 * WINDOW
# A short run says little about the rate, so the next is at most this much longer.
MAX_GROWTH = 16
BODY_BYTES = 1024
LINE = b"x" * BODY_BYTES + b"\n"


@dataclass
class Case:
    client: str
    work: str
    run: Callable[[int], Figures]
    # Messages in a timed run. Unless it is fixed, warming up raises it by the clock.
    count: int = FIRST_COUNT
    fixed: bool = False
    warm_messages: int = 0


def _figures(server: Server, client: str, job: Job, cpu: float, seconds: float) -> Figures:
    figures = {"cpu_us": cpu * 1e6 / job.count, "rate": job.count / seconds}
    figures |= server.check(client, job)
    if client in BATCHERS and job.work == "flight" and figures.get("per_rpc", 1) != 1:
        raise RunFailed(f"{client} batches its sends by default")
    return figures


def run_client(server: Server, client: Process, charged: Process, work: str, count: int) -> Figures:
    """Has `client` do the work, and measures the CPU of `charged`."""
    job = server.prepare(client.name, work, count)
    cpu, began = charged.cpu_seconds(), time.perf_counter()
    client.tell(str(job))
    if work == "push":
        # The official clients idle for a second first. Two threads' lines may cross.
        client.expect("first", "done")
        began = time.perf_counter()
        client.expect("first", "done")
        acks_seen = server.await_acks(job)
        seconds = time.perf_counter() - began
        if not acks_seen:
            client.await_quiet()
        return _figures(server, client.name, job, charged.cpu_seconds() - cpu, seconds)
    client.expect("done")
    seconds = time.perf_counter() - began
    figures = _figures(server, client.name, job, charged.cpu_seconds() - cpu, seconds)
    p50, p99 = map(int, client.ask("latency 0 - -").split())
    return figures | {"p50_us": p50 / 1000, "p99_us": p99 / 1000}


def run_rmqctl(programs: Programs, server: Server, name: str, count: int) -> Figures:
    """Keeps the pipe of one `rmqctl send` full. Its CPU includes starting and closing."""
    job = server.prepare(name, "flight", count)
    command = [programs.rmqctl, "send", "--topic", job.topic]
    env = programs.env_of(name) | {"ROCKETMQ_ENDPOINTS": f"http://{server.endpoint}"}
    env["ROCKETMQ_LOG_LEVEL"] = "warn"
    with TemporaryFile() as output:
        began = time.perf_counter()
        child = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=output)
        watchdog = threading.Timer(PATIENCE_SECONDS, child.kill)
        watchdog.daemon = True
        watchdog.start()
        assert child.stdin
        with suppress(BrokenPipeError), child.stdin:
            lines = LINE * WINDOW
            for _ in range(count // WINDOW):
                child.stdin.write(lines)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - began
        child.returncode = os.waitstatus_to_exitcode(status)
        watchdog.cancel()
        output.seek(0)
        printed = sum(1 for _ in output)
    if child.returncode or printed != count:
        raise RunFailed(f"{name} printed {printed} of {count} ids, and exited {child.returncode}")
    return _figures(server, name, job, usage.ru_utime + usage.ru_stime, seconds)


def _warm_up(case: Case, options: Options) -> None:
    """Runs the case until it has had its messages and a full-length run, and sizes the next."""
    if case.fixed:
        for _ in range(0, case.warm_messages, case.count):
            case.run(case.count)
        return
    least, count = case.count, case.warm_messages or case.count
    while True:
        wanted = case.run(count)["rate"] * options.seconds
        size = min(wanted, count * MAX_GROWTH)
        case.count = max(least, int(size) // WINDOW * WINDOW)
        if wanted <= 2 * count:
            return
        count = case.count


def interleave(server: str, cases: Sequence[Case], options: Options, results: Results) -> None:
    for work in () if options.quick else dict.fromkeys(case.work for case in cases):
        progress(f"{server}: warming up for {work}")
        for case in cases:
            if case.work == work:
                _warm_up(case, options)
    rounds = options.rounds_on(server)
    for number in range(rounds):
        progress(f"{server}: round {number + 1} of {rounds}, of {len(cases)} cases")
        # Going back and forth spreads a drift in the machine's speed over all cases alike.
        for case in reversed(cases) if number % 2 else cases:
            results.add(server, case.client, case.work, case.run(case.count))


def progress(line: str) -> None:
    print(f"{time.strftime('%H:%M:%S')} {line}", file=sys.stderr, flush=True)
