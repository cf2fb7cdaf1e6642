"""Most tests are written once, as coroutines, and run with both kinds of client."""

import asyncio
import contextlib
import inspect
import json
import os
import re
import signal
import subprocess
import sys
import sysconfig
import textwrap
import time
from pathlib import Path

import rmqcore
import rmqcore.aio

SDK = Path(__file__).resolve().parents[1]
REPOSITORY = SDK.parents[1]
PREFIX = Path(os.environ["RMQCORE_PREFIX"])
RMQCTL = PREFIX / "bin/rmqctl"
MEASURES = (SDK / "tests/measures.py").read_text()
PATIENCE = 40
# So long that a wait which ends in a test did not end by its deadline.
NEVER = "30m"
CLUSTER_SECTIONS = ("## Pull and replay", "## Use lite topics", "## Do more in a listener")


async def done(result):
    """The result of a call to either kind of client."""
    return await result if inspect.iscoroutine(result) else result


async def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        await asyncio.sleep(0.02)
    return result


class Api:
    def __init__(self, name):
        self.is_async = name == "aio"
        self.clients = rmqcore.aio if self.is_async else rmqcore

    def __getattr__(self, name):
        return getattr(self.clients, name)

    def callback(self, function):
        """An `async` function in the form that this kind of client takes."""
        return function if self.is_async else lambda *given: asyncio.run(function(*given))

    def beside(self, function, *arguments):
        """Makes a call that waits, while the test goes on."""
        call = function(*arguments) if self.is_async else asyncio.to_thread(function, *arguments)
        return asyncio.ensure_future(call)

    @contextlib.asynccontextmanager
    async def using(self, manager):
        if self.is_async:
            async with manager as entered:
                yield entered
        else:
            with manager as entered:
                yield entered


class Gateway:
    def __init__(self, address="127.0.0.1:0"):
        ports = ["--listen", address, "--admin", "127.0.0.1:0"]
        command = [RMQCTL, "gateway", "--ephemeral", "--json", *ports]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        addresses = json.loads(self.process.stdout.readline())
        self.address, self.admin = addresses["listen"], addresses["admin"]
        self.options = {"endpoints": self.address, "ssl_enabled": False}

    def ask(self, *arguments):
        return run(RMQCTL, *arguments, "--admin", self.admin).stdout

    def client(self, client_id):
        clients = json.loads(self.ask("clients", "--json"))
        return next((each for each in clients if each["client_id"] == client_id), None)

    def restart(self):
        self.stop()
        self.__init__(self.address)

    def freeze(self):
        """Its connections stay open, and nothing is answered."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def stop(self):
        self.process.kill()
        self.process.communicate()


def run(*command, check=True, timeout=PATIENCE * 2, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def script(source, library="", **values):
    """The command that runs `source` in a new interpreter, with `values` as its globals."""
    preamble = "".join(f"{name} = {value!r}\n" for name, value in values.items())
    # All of `-X dev` but asyncio's debug mode, which complains on a busy machine.
    checked = ["env", "PYTHONMALLOC=debug", sys.executable, "-W", "default", "-X", "faulthandler"]
    return [*checked, "-c", library + preamble + textwrap.dedent(source)]


def manual_sections():
    return re.split(r"^(?=## )", (REPOSITORY / "docs/python.md").read_text(), flags=re.M)


def python_blocks(text):
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


def manual_code(replacements, cluster=False):
    """The blocks of docs/python.md as one program: those that need a cluster, or the others."""
    sections = manual_sections()
    text = "".join(each for each in sections if each.startswith(CLUSTER_SECTIONS) == cluster)
    source = "\n".join(python_blocks(text))
    for theirs, ours in replacements.items():
        assert theirs in source
        source = source.replace(theirs, ours)
    return source


def without_the_checkout():
    ours = ("PYTHONPATH", "RMQCORE_LIBRARY", "RMQCORE_PREFIX")
    return {name: value for name, value in os.environ.items() if name not in ours}


def build_package(folder, kind):
    build = [sys.executable, "-m", "build", "--no-isolation", f"--{kind}"]
    run(*build, "--outdir", folder, SDK, timeout=PATIENCE * 6)
    return next(folder.glob("*.whl" if kind == "wheel" else "*.tar.gz"))


def install(folder, *requirement, timeout=PATIENCE * 2):
    """Installs into a new environment, and returns its interpreter."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    python = folder / "bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python, "--disable-pip-version-check"]
    run(*pip, "install", *requirement, env=without_the_checkout(), timeout=timeout)
    return python


def lend_tools(python):
    """Lets an environment import pytest and the other tools, without installing them again."""
    [packages] = python.parents[1].glob("lib/*/site-packages")
    (packages / "tools.pth").write_text(sysconfig.get_path("purelib"))


def assert_installed_client_is_listed(python, gateway, folder):
    source = """
        import sys, rmqcore
        assert rmqcore.__file__.startswith(sys.prefix), rmqcore.__file__
        with rmqcore.Producer(config_dir=sys.argv[1]) as producer:
            print(producer.client_id, rmqcore.__version__, flush=True)
            sys.stdin.read()
    """
    with subprocess.Popen(
        [python, "-c", textwrap.dedent(source), REPOSITORY / "examples/config"],
        env=without_the_checkout() | {"RMQ_ENDPOINT": gateway.address},
        cwd=folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as child:
        client_id, version = child.stdout.readline().split()
        listed = gateway.client(client_id)
    assert child.returncode == 0
    assert (listed["language"].lower(), listed["version"]) == ("python", version)
    assert {"app": "order-service", "owner": "payments"}.items() <= listed["properties"].items()
