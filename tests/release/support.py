"""The release, the tools and the processes that the steps have in common."""

import os
import subprocess
import tempfile
import time
import traceback
from contextlib import contextmanager
from functools import cache
from pathlib import Path

RELEASE = "4e8c008"
HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PREFIX = Path(os.environ["RMQCORE_PREFIX"]).resolve()
NEW = PREFIX / "bin/rmqctl"
PATIENCE = 120

results = []


@contextmanager
def case(name):
    """Records a failure and goes on, so that one run names all that an upgrade breaks."""
    try:
        yield
    except Exception:
        traceback.print_exc()
        results.append(False)
    else:
        results.append(True)
    print("ok    " if results[-1] else "FAILED", name, flush=True)


@cache
def release():
    """The folder with the release's source."""
    source = Path(os.environ["RMQCORE_CACHE"], f"release-{RELEASE}").resolve()
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE])
    source.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
    return source


def old_rmqctl():
    program = release() / "target/debug/rmqctl"
    if not program.exists():
        build("cargo", "build", "--locked", "--bin=rmqctl", "--target-dir=target", cwd=release())
    return program


def sdk_sources():
    """An application may upgrade its SDK, or only the library under it."""
    return {"new SDK": ROOT, "old SDK": release()}


def toolchain(sdk):
    """The variables with which an SDK's Makefile runs its tools, once it has fetched them."""
    with tempfile.NamedTemporaryFile("r") as file:
        makefiles = ["-f", "Makefile", "-f", HERE / "toolchain.mk"]
        build("make", *makefiles, f"{sdk}-tools", f"OUT={file.name}", cwd=ROOT / "bindings" / sdk)
        return dict(pair.split("=", 1) for pair in file.read().split("\0")[:-1])


def build(*command, **place):
    done = subprocess.run(command, capture_output=True, text=True, **place)
    assert done.returncode == 0, f"{command}:\n{done.stdout}{done.stderr}"
    return done.stdout


def eventually(holds):
    deadline = time.monotonic() + PATIENCE
    while not holds():
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.05)


class Program:
    def __init__(self, process, stdout):
        self.process = process
        self.stdout = stdout

    def output(self):
        return self.stdout.read_text()

    def wait_for(self, text):
        """Returns the output, once it has the text and ends a line."""

        def is_there():
            ended, output = self.process.poll() is not None, self.output()
            found = text in output and output.endswith("\n")
            assert found or not ended, f"it ended without printing {text!r}"
            return found

        eventually(is_there)
        return self.output()

    def type_in(self, text):
        self.process.stdin.write(text)
        self.process.stdin.flush()

    def finish(self, signal=None):
        """Sends the signal or else ends the input, and returns the output of a clean exit."""
        if signal:
            self.process.send_signal(signal)
        else:
            self.process.stdin.close()
        status = self.process.wait(PATIENCE)
        assert status == 0, f"it exited with {status}"
        return self.output()


@contextmanager
def running(command, variables=None, cwd=None):
    """Runs a program with no variables but these, and shows what it printed if anything fails."""
    with tempfile.TemporaryDirectory() as folder:
        stdout, stderr = Path(folder, "stdout"), Path(folder, "stderr")
        with stdout.open("w") as out, stderr.open("w") as err:
            streams = {"stdin": subprocess.PIPE, "stdout": out, "stderr": err}
            process = subprocess.Popen(command, env=variables or {}, cwd=cwd, text=True, **streams)
        with process:
            try:
                yield Program(process, stdout)
            except Exception:
                print(f"$ {' '.join(map(str, command))[:300]}")
                print(stdout.read_text() + stderr.read_text(), flush=True)
                raise
            finally:
                process.kill()


def run(command, variables=None, cwd=None, stdin=""):
    with running(command, variables, cwd) as program:
        program.type_in(stdin)
        return program.finish()
