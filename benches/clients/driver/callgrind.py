"""Counting a program's instructions for each message."""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from . import options
from .process import RunFailed
from .programs import Programs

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


class Callgrind:
    def __init__(self, programs: Programs, server: str) -> None:
        self.programs, self.server = programs, server
        self.profile = programs.scratch / "callgrind.out"
        self.callgrind = ["valgrind", "--tool=callgrind", "--compress-strings=no"]
        self.callgrind.append(f"--callgrind-out-file={self.profile}")
        self.runs = 0

    def per_message(
        self, run: Callable[[int], None], counts: tuple[int, int] = (1_000, 9_000)
    ) -> tuple[float, float]:
        """The difference between two runs, which leaves the start and the exit out."""
        profiles = []
        for count in counts:
            self.runs += 1
            run(count)
            profiles.append(read_profile(self.profile))
        (few, more), extra = profiles, counts[1] - counts[0]
        return (more[0] - few[0]) / extra, (more[1] - few[1]) / extra


def main(measure: Callable[[Programs], bool]) -> None:
    """Exits with a failure unless `measure` finds its limits kept."""
    with TemporaryDirectory(prefix="rmqcore-bench.") as scratch:
        try:
            sys.exit(not measure(Programs(options.parse(), Path(scratch))))
        except RunFailed as error:
            sys.exit(f"bench: {error}")
