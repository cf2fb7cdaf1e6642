#!/usr/bin/env python3
"""What the traffic figures add to a message, in instructions. docs/gateway.md has the method."""

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from driver import options
from driver.process import RunFailed
from driver.programs import Programs

# A message costs the difference between two runs, which leaves the start and the exit out.
COUNTS = (1_000, 9_000)
COUNTING = re.compile(r"<?rmqcore::metrics::")


def read_profile(path: Path) -> tuple[int, int]:
    """All instructions, and those spent in calls into the module `metrics`."""
    total = counting = 0
    caller = callee = ""
    lines = iter(path.read_text(encoding="utf-8").splitlines())
    for line in lines:
        if line.startswith("fn="):
            caller = line[3:]
        elif line.startswith("cfn="):
            callee = line[4:]
        elif line.startswith("calls="):
            inclusive = int(next(lines).split()[1])
            counting += inclusive if COUNTING.match(callee) and not COUNTING.match(caller) else 0
        elif line.startswith("totals:"):
            total = int(line.split()[1])
    return total, counting


class Bench:
    def __init__(self, programs: Programs, server: str) -> None:
        self.programs, self.server = programs, server
        self.profile = programs.scratch / "callgrind.out"
        self.callgrind = ["valgrind", "--tool=callgrind", "--compress-strings=no"]
        self.callgrind.append(f"--callgrind-out-file={self.profile}")
        self.runs = 0

    def per_message(self, run: Callable[[int], None]) -> tuple[float, float]:
        profiles = []
        for count in COUNTS:
            self.runs += 1
            run(count)
            profiles.append(read_profile(self.profile))
        (few, more), extra = profiles, COUNTS[1] - COUNTS[0]
        return (more[0] - few[0]) / extra, (more[1] - few[1]) / extra

    def gateway(self, work: str, group: str) -> float:
        def run(count: int) -> None:
            with self.programs.gateway(self.server, under=self.callgrind) as gateway:
                listen = json.loads(gateway.read())["listen"]
                with self.programs.client("floor", listen, "bench") as client:
                    client.expect("ready")
                    client.tell(f"{work} {count} bench {group}")
                    client.expect("done")
                gateway.terminate()

        return self.per_message(run)[0]

    def client(self, work: str, control: str) -> tuple[float, float]:
        def run(count: int) -> None:
            with self.programs.client(
                "rust", self.server, "bench", self.callgrind, ROCKETMQ_CONTROL_ENDPOINTS=control
            ) as client:
                client.expect("ready")
                topic = f"backlog-{count}" if work == "push" else "bench"
                client.tell(f"{work} {count} {topic} group-{self.runs}")
                if work == "push":
                    client.expect("first")
                client.expect("done")
                client.terminate()

        return self.per_message(run)


def report(name: str, without: float, counted: float, limit: float) -> bool:
    added = 100 * (counted / without - 1)
    print(f"{name:18}{without:10,.0f}{counted:10,.0f}{added:8.1f}%{limit:7}%", flush=True)
    return added <= limit


def measure(programs: Programs) -> bool:
    print(f"{'Instructions':18}{'without':>10}{'with':>10}{'added':>9}{'limit':>8}")
    with programs.null_server() as server:
        bench, results = Bench(programs, server.read()), []
        for work in ("send", "flight"):
            without, counted = bench.gateway(work, "no-settings"), bench.gateway(work, "-")
            results.append(report(f"gateway, {work}", without, counted, 15))
        with programs.gateway(bench.server) as gateway:
            control = f"http://{json.loads(gateway.read())['listen']}"
            for work in ("send", "flight", "push"):
                alone, counters = bench.client(work, "")
                if counters <= 0:
                    raise RunFailed("the profile names no function of `metrics`")
                reporting, _ = bench.client(work, control)
                results.append(report(f"client, {work}", alone - counters, reporting, 3))
    return all(results)


if __name__ == "__main__":
    with TemporaryDirectory(prefix="rmqcore-bench.") as scratch:
        try:
            sys.exit(not measure(Programs(options.parse(), Path(scratch))))
        except RunFailed as error:
            sys.exit(f"bench: {error}")
