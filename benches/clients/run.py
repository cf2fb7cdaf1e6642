#!/usr/bin/env python3
"""Measures what a message costs each client, and prints the tables. See docs/performance.md."""

import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from driver import options, pull, report, stages, targets
from driver.process import RunFailed
from driver.programs import Programs
from driver.results import Results


def beside_new_rocketmq(programs: Programs, results: Results, mode: str, works: list[str]) -> None:
    """Runs this program again for `works`, in the private network of a new server."""
    saved = programs.scratch / f"rocketmq-{works[0]}.json"
    again = [sys.executable, __file__, *sys.argv[1:], "--server", "rocketmq", "--no-build"]
    again += ["--work", ",".join(works)]
    script = str(options.ROOT / "scripts/rocketmq")
    command = ["env", "RMQ_SERVER_JAVA_OPTS=-Xmx2g", script, "run", "--mode", mode, "--"]
    finished = subprocess.run([*command, *again, "--save", str(saved)], stdout=subprocess.DEVNULL)
    if saved.exists():
        results.load(saved)
    if finished.returncode:
        raise RunFailed("the runs against RocketMQ failed; the reason is above")


def measure(programs: Programs, results: Results) -> None:
    chosen = programs.options
    if chosen.build:
        programs.build()
    if "null" in chosen.servers:
        stages.against_null_server(programs, results)
    if "rocketmq" not in chosen.servers:
        return
    works = [work for work in chosen.works if work in options.MESSAGE_WORKS]
    if chosen.rocketmq_endpoint:
        if works or chosen.fifo_clients:
            stages.against_rocketmq(programs, results, chosen.rocketmq_endpoint)
        if chosen.pull_clients:
            pull.measure(programs, results, chosen.rocketmq_endpoint)
        return
    if works:
        beside_new_rocketmq(programs, results, "local", works)
    # A local-mode proxy's routes name its own port, which would lead clients past the relay.
    if chosen.fifo_clients:
        beside_new_rocketmq(programs, results, "cluster", ["fifo"])
    # A local-mode proxy serves no pulls.
    if chosen.pull_clients:
        beside_new_rocketmq(programs, results, "cluster", ["pull"])


def main() -> int:
    chosen = options.parse()
    results = Results()
    failure = None
    # Unwinding ends the processes that have been started.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    with TemporaryDirectory(prefix="rmqcore-bench.") as scratch:
        try:
            measure(Programs(chosen, Path(scratch)), results)
        except RunFailed as error:
            failure = error
    if chosen.save:
        results.save(chosen.save)
    if results:
        print("\n\n".join([*report.sections(chosen, results), *targets.section(results)]))
    if failure:
        print(f"bench: {failure}", file=sys.stderr)
    return 1 if failure else 0


if __name__ == "__main__":
    sys.exit(main())
