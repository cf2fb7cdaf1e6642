#!/usr/bin/env python3
"""Measures what a message costs each client, and prints the tables. See docs/performance.md."""

import signal
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from driver import options, pull, report, secure, stages, targets
from driver.process import RunFailed
from driver.programs import Programs
from driver.results import Results


def beside_new_rocketmq(
    programs: Programs, results: Results, server: str, flags: str, works: list[str]
) -> None:
    """Runs this program again for `works`, in the private network of a new server."""
    saved = programs.scratch / f"{server}-{works[0]}.json"
    again = [sys.executable, __file__, *sys.argv[1:], "--server", server, "--no-build"]
    again += ["--work", ",".join(works)]
    script = str(options.ROOT / "scripts/rocketmq")
    command = ["env", "RMQ_SERVER_JAVA_OPTS=-Xmx2g", script, "run", *flags.split(), "--"]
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
    works = [work for work in chosen.works if work in options.MESSAGE_WORKS]
    if endpoint := chosen.rocketmq_endpoint:
        if "secure" in chosen.servers and chosen.ca_file:
            secure.measure(programs, results, endpoint)
        elif "rocketmq" in chosen.servers:
            if works or chosen.fifo_clients:
                stages.against_rocketmq(programs, results, endpoint)
            if chosen.pull_clients:
                pull.measure(programs, results, endpoint)
        return
    beside = partial(beside_new_rocketmq, programs, results)
    if "rocketmq" in chosen.servers:
        if works:
            beside("rocketmq", "--mode local", works)
        # A local-mode proxy's routes name its own port, which would lead clients past the relay.
        if chosen.fifo_clients:
            beside("rocketmq", "--mode cluster", ["fifo"])
        # A local-mode proxy serves no pulls.
        if chosen.pull_clients:
            beside("rocketmq", "--mode cluster", ["pull"])
    if "secure" in chosen.servers and works:
        beside("secure", "--acl --tls", works)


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
