#!/usr/bin/env python3
"""Runs the examples of the README and of the pages that have no test of their own.

They use RocketMQ's usual ports, so `make test-docs` gives this a network of its own.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PREFIX = os.environ["RMQCORE_PREFIX"]
START, STOP = "scripts/rocketmq start", "scripts/rocketmq stop"
PAGES = ("README", "c-abi", "pull", "lite-topics", "local-rocketmq", "migrating", "embedding")
PATIENCE = 600


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def run(command, folder, **variables):
    print(f"$ {command}", flush=True)
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", command],
        cwd=folder,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        text=True,
        timeout=PATIENCE,
        check=True,
    )
    return done.stdout


class Reader:
    """Someone who follows the pages, with one server for all of them."""

    def __init__(self, folder):
        self.folder = folder
        self.running = []
        self.output = ""

    def follow(self, language, code):
        if language == "properties":
            path = self.folder / code.splitlines()[0].removeprefix("# ")
            path.parent.mkdir(exist_ok=True)
            path.write_text(code)
        elif language == "python":
            (self.folder / "example.py").write_text(code)
            self.output += run(f"'{sys.executable}' example.py", self.folder)
        elif language == "sh":
            self.type_in(re.sub(r" +#.*", "", code.replace("\\\n", "")).splitlines())
        # tests/abi and tests/rocketmq find these in examples that are run.
        elif language not in ("c", "rust"):
            sys.exit(f"no test runs this {language} example:\n{code}")

    def type_in(self, lines):
        exports = ""
        for line in lines:
            if line.startswith("make "):
                # `make test-full` runs these, or their recipes; here they only have to exist.
                target = line.split()[1]
                assert f"\n{target}:" in (ROOT / "Makefile").read_text(), line
            elif line.startswith("export "):
                exports += f"{line}; "
            elif line.startswith("rmqctl gateway "):
                self.start_gateway(line)
            elif line not in (START, STOP):
                self.output += run(exports + line, self.folder)

    def start_gateway(self, line):
        """Also starts the client that the pages go on to change."""
        labels = "--set properties.app=order-service --set properties.env=canary"
        client = f"rmqctl connect --type producer --set endpoints=http://127.0.0.1:8091 {labels}"
        for command in (line, client):
            process = subprocess.Popen(
                ["bash", "-c", f"exec {command} --json"], cwd=self.folder, stdout=subprocess.PIPE
            )
            self.running.append(process)
            assert b"ready" in process.stdout.readline()


def prepare(folder):
    """A checkout, and a home folder in which the library is installed."""
    for name in ("scripts", "examples"):
        (folder / name).symlink_to(ROOT / name)
    (folder / ".local").symlink_to(PREFIX)
    (folder / "my-test").write_text('#!/bin/sh\necho "my test: $RMQ_TEST_ACCESS_KEY"\n')
    (folder / "my-test").chmod(0o755)
    os.environ.update(
        HOME=str(folder),
        XDG_STATE_HOME=str(folder),
        PATH=f"{PREFIX}/bin:{os.environ['PATH']}",
        PYTHONPATH=str(ROOT / "bindings/python/src"),
        RMQCORE_LIBRARY=f"{PREFIX}/lib/librmqcore.so.1",
        RMQ_SERVER_DIR=str(folder / "server"),
    )


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        prepare(folder)
        reader = Reader(folder)
        try:
            assert run(START, folder) == "127.0.0.1:8081\n"
            for page in PAGES:
                for block in blocks("README.md" if page == "README" else f"docs/{page}.md"):
                    reader.follow(*block)
            hello = run("./a.out examples/config", folder, RMQ_ENDPOINT="127.0.0.1:8081")
        finally:
            for process in reversed(reader.running):
                process.terminate()
                process.wait()
            run(STOP, folder)
        assert hello.startswith("sent "), hello
        for line in ("first order", "hello", "invoices", "my test: app"):
            assert line in reader.output.splitlines(), f"no {line!r} in:\n{reader.output}"


if __name__ == "__main__":
    main()
