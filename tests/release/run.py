#!/usr/bin/env python3
"""The last release and this build, together: each one's client on the other's gateway, and the
state that the release has stored. It builds the release from this repository's history."""

import json
import os
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

RELEASE = "4e8c008"
ROOT = Path(__file__).resolve().parents[2]
NEW = Path(os.environ["RMQCORE_PREFIX"], "bin/rmqctl")


def build_release():
    source = Path(os.environ["RMQCORE_CACHE"], f"release-{RELEASE}")
    if not (source / "Cargo.lock").exists():
        archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE])
        source.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
    build = ["cargo", "build", "--locked", "--bin", "rmqctl", "--target-dir", "target"]
    subprocess.run(build, cwd=source, check=True)
    return source / "target/debug/rmqctl"


@contextmanager
def running(*command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, env={}) as process:
        try:
            yield process
        finally:
            process.terminate()
    assert process.returncode == 0, command


@contextmanager
def fleet(gateway, client, state):
    """A gateway with one client. It gives a way to run a command against them."""
    ports = ["--listen=127.0.0.1:0", "--admin=127.0.0.1:0"]
    with running(gateway, "gateway", "--json", "--state", state, *ports) as process:
        ready = json.loads(process.stdout.readline())

        def ask(rmqctl, line):
            command = [rmqctl, *line.split(), "--json", "--admin", ready["admin"]]
            return json.loads(subprocess.check_output(command, env={}, timeout=60))

        values = [f"--set=endpoints=http://{ready['listen']}", "--set=properties.app=orders"]
        with running(client, "connect", "--type", "producer", *values):
            eventually(lambda: ask(client, "clients"))
            yield ask


def eventually(holds):
    deadline = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def await_timeout(ask, rmqctl, expected):
    client = ask(rmqctl, "clients")[0]["client_id"]

    def in_force():
        return ask(rmqctl, f"client show {client}")["options"]["request-timeout"]

    eventually(lambda: in_force().get("value") == expected)


def set_timeout(ask, rmqctl, value):
    result = ask(rmqctl, f"dynamic set request-timeout {value} --where app=orders --wait 30s")
    assert [client["state"] for client in result["clients"]] == ["applied"], result


def main(old, state):
    with fleet(gateway=old, client=NEW, state=state) as ask:
        for rmqctl, value in [(NEW, "6s"), (old, "7s")]:
            set_timeout(ask, rmqctl, value)
            await_timeout(ask, rmqctl, value)

    with fleet(gateway=NEW, client=old, state=state) as ask:
        await_timeout(ask, old, "7s")
        set_timeout(ask, old, "8s")
        # An old client knows no TTL, so the gateway ends the override for it.
        ask(NEW, "dynamic set request-timeout 9s --where app=orders --where app!=x --ttl 4s")
        await_timeout(ask, NEW, "9s")
        await_timeout(ask, NEW, "8s")
        [row] = ask(NEW, "top --once --by app")
        assert row == {"by": {"app": "orders"}, "clients": 1}, row
    print("release: 2 passed, 0 failed")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(build_release(), folder)
