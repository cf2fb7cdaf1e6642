#!/usr/bin/env python3
"""Measures what a message costs each client, and prints the tables. See docs/performance.md."""

import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from driver import options, report, stages, targets
from driver.process import RunFailed
from driver.programs import Programs
from driver.results import Results


def beside_new_rocketmq(programs: Programs, results: Results) -> None:
    """Runs this program again, in the private network of a new server."""
    saved = programs.scratch / "rocketmq.json"
    again = [sys.executable, __file__, *sys.argv[1:], "--server", "rocketmq", "--no-build"]
    command = [
        "env",
        "RMQ_SERVER_JAVA_OPTS=-Xmx2g",
        str(options.ROOT / "scripts/rocketmq"),
        "run",
        "--mode",
        "local",
        "--",
    ]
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
    if "rocketmq" in chosen.servers and set(chosen.works) & set(options.MESSAGE_WORKS):
        if chosen.rocketmq_endpoint:
            stages.against_rocketmq(programs, results, chosen.rocketmq_endpoint)
        else:
            beside_new_rocketmq(programs, results)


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
