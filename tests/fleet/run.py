#!/usr/bin/env python3
"""One client in each language, and an operator who changes them with rmqctl.

Run it inside `scripts/rocketmq run`. Each client loads the environment, registers `custom.rate`,
prints `ready` and then `now VALUE` for each change, and closes when its stdin ends.
"""

import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PREFIX = os.environ["RMQCORE_PREFIX"]
RMQCTL = f"{PREFIX}/bin/rmqctl"
PROXY = f"http://{os.environ['RMQ_TEST_ENDPOINT']}"
PATIENCE = 120
ENVIRONMENTS = {"c": "prod", "cpp": "canary", "csharp": "canary", "go": "prod", "python": "canary"}


class Client:
    def __init__(self, command, variables):
        self.process = subprocess.Popen(
            command,
            env=os.environ | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.lines = queue.SimpleQueue()
        threading.Thread(target=self.read, daemon=True).start()

    def read(self):
        for line in self.process.stdout:
            self.lines.put(line.strip())
        self.lines.put("ended")

    def expect(self, expected):
        line = self.lines.get(timeout=PATIENCE)
        assert line == expected, f"{self.process.args} said {line!r}, not {expected!r}"

    def close(self):
        self.process.stdin.close()
        assert self.process.wait(PATIENCE) == 0


@contextmanager
def gateway(*flags):
    command = [RMQCTL, "gateway", "--listen=127.0.0.1:0", "--admin=127.0.0.1:0", "--json", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())
        finally:
            process.terminate()


def command_of(language, folder):
    if language != "c":
        sdk = ROOT / "bindings" / language
        return ["make", "-s", "--no-print-directory", "-C", sdk, "run-fleet-client"]
    program = f"{folder}/client"
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pthread", f"-I{PREFIX}/include"]
    linking = [f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib", "-lrmqcore"]
    source = ROOT / "tests/fleet/client.c"
    subprocess.run(["cc", *flags, source, *linking, "-o", program], check=True)
    return [program]


def operate(clients, admin):
    def rmqctl(arguments, status=0):
        command = [RMQCTL, *arguments.split(), "--admin", admin, "--json"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == status, done
        return json.loads(done.stdout), done.stderr

    listed = {client["client_id"]: client["properties"]["sdk"] for client in rmqctl("clients")[0]}
    assert sorted(listed.values()) == sorted(clients), listed

    def change(arguments, value, reached):
        result, _ = rmqctl(f"dynamic {arguments} --wait 30s")
        states = {listed[client["client_id"]]: client["state"] for client in result["clients"]}
        assert states == dict.fromkeys(reached, "applied"), result
        for language in reached:
            clients[language].expect(f"now {value}")

    def members(environment):
        return [language for language in clients if ENVIRONMENTS[language] == environment]

    # A client's next line shows any change that it should not have heard, or heard twice.
    change("set custom.rate 0.2 --where app=orders --where env=canary", "0.2", members("canary"))
    change("set custom.rate 0.3 --where env=prod", "0.3", members("prod"))
    change("delete custom.rate --where app=orders --where env=canary", "0.1", members("canary"))
    change("delete custom.rate --where env=prod", "0.1", members("prod"))

    if "python" in clients:
        result, errors = rmqctl("dynamic set custom.rate 7 --all --wait 30s", status=1)
        assert result["result"] == "vetoed" and "a rate is below 1" in errors, errors
        assert rmqctl("dynamic get-all")[0] == []

    change("set custom.rate 0.4 --all", "0.4", list(clients))
    for client_id in listed:
        shown = rmqctl(f"client show {client_id}")[0]["sources"]["custom.rate"]
        assert (shown["value"], shown["source"]) == ("0.4", "operator"), shown

    for restriction in ["limit --send-rate 100", "block", "unblock"]:
        result, _ = rmqctl(f"{restriction} --all --wait 30s")
        assert [client["state"] for client in result["clients"]] == ["applied"] * len(clients)
    assert sorted(row["by"]["sdk"] for row in rmqctl("top --once --by sdk")[0]) == sorted(clients)


def run(languages, inline):
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        Path(folder, "client.properties").write_text(
            "topics=orders\ncustom.rate=0.1\nlog-level=warn\nrequest-timeout=20s\n"
            "startup-timeout=60s\ncallback-timeout=20s\ncontrol.startup-wait=30s\n"
        )
        upstream = ["--upstream", PROXY] if inline else []
        ready = stack.enter_context(gateway("--state", f"{folder}/state", *upstream))
        address = f"http://{ready['listen']}"
        clients = {}
        for language in languages:
            labels = f"app=orders,env={ENVIRONMENTS[language]},sdk={language}"
            variables = {
                "ROCKETMQ_CONFIG_DIR": folder,
                "ROCKETMQ_ENDPOINTS": address if inline else PROXY,
                "ROCKETMQ_CONTROL_ENDPOINTS": "" if inline else address,
                "ROCKETMQ_CLIENT_PROPERTIES": labels,
            }
            clients[language] = Client(command_of(language, folder), variables)
            stack.callback(clients[language].process.stdin.close)
        for client in clients.values():
            client.expect("ready")
        operate(clients, ready["admin"])
        for client in clients.values():
            client.close()
            client.expect("ended")


if __name__ == "__main__":
    modes = [True, False]
    for inline in modes:
        run(["c", *sys.argv[1:]], inline)
    print(f"fleet: {len(modes)} passed, 0 failed")
