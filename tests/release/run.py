#!/usr/bin/env -S python3 -B
"""The last release's examples, its C and C++ headers and its stored state work with this build.

    run.py [STEP]...

Each step is the file of its name, and without one they all run. The release comes from this
repository's history. `rust` runs cargo, and so do `config` and `gateway` until the release's rmqctl
is in the cache.
"""

import importlib
import signal
import sys
import tempfile
from pathlib import Path

from support import results

STEPS = ("c", "cpp", "csharp", "go", "python", "rust", "config", "gateway")


def main(steps):
    if not set(steps) <= set(STEPS):
        sys.exit(f"the steps are: {' '.join(STEPS)}")
    # A background job ignores Ctrl-C, and the examples would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for step in steps:
        with tempfile.TemporaryDirectory() as folder:
            importlib.import_module(step).check(Path(folder))
    print(f"release: {results.count(True)} passed, {results.count(False)} failed")
    sys.exit(not all(results))


if __name__ == "__main__":
    main(sys.argv[1:] or STEPS)
