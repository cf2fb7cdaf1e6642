#!/usr/bin/env python3
"""An operator limits, pauses and blocks a busy client in each language, and `top` counts for it.

Run it inside `scripts/rocketmq run`. The clients, and the options, are the benchmark's.
"""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "benches/clients"))

from driver import options
from driver.process import RunFailed
from driver.programs import Programs
from driver.servers import script

PROXY = os.environ["RMQ_TEST_ENDPOINT"]
RATE, BURST = 100, 20
WARM_UP, LIMITED = 200, 400
TOTAL = WARM_UP + LIMITED


def steer(programs, language, ready, inline):
    name = f"traffic-{language}-{'inline' if inline else 'beside'}"

    def rmqctl(line):
        command = [programs.rmqctl, *line.split(), "--where", f"app={name}", "--json"]
        done = subprocess.run([*command, "--admin", ready["admin"]], capture_output=True)
        assert done.returncode == 0, done
        return json.loads(done.stdout)

    def change(line):
        states = {client["state"] for client in rmqctl(f"{line} --wait 30s")["clients"]}
        assert states == {"applied"}, (name, line, states)

    def await_top(**expected):
        deadline = time.monotonic() + 30
        while True:
            [row] = rmqctl("top --once --by app")
            if all(row.get(figure, 0) == value for figure, value in expected.items()):
                return
            assert time.monotonic() < deadline, (name, expected, row)
            time.sleep(0.3)

    def seconds_for(work, count):
        started = time.monotonic()
        client.tell(f"{work} {count} {name} -")
        client.expect("done")
        return time.monotonic() - started

    variables = {
        "ROCKETMQ_CLIENT_PROPERTIES": f"app={name}",
        "ROCKETMQ_CONTROL_ENDPOINTS": "" if inline else f"http://{ready['listen']}",
        "ROCKETMQ_CONTROL_STARTUP_WAIT": "30s",
        "ROCKETMQ_REQUEST_TIMEOUT": "20s",
    }
    endpoint = ready["listen"] if inline else PROXY
    with programs.client(language, endpoint, name, **variables) as client:
        client.expect("ready")
        seconds_for("flight", WARM_UP)
        change(f"limit --send-rate {RATE}")
        # A busy machine can slow a blocking sender further, so only the upper bound is checked.
        rate = (LIMITED - BURST) / seconds_for("send", LIMITED)
        assert rate <= RATE * 1.1, (name, rate)
        await_top(sent=TOTAL, failures=0)

        rmqctl("pause")
        client.tell(f"push {TOTAL} {name} {name}")
        await_top(clients=2, received=0)
        time.sleep(2)
        await_top(received=0)
        rmqctl("resume")
        client.expect("first")
        client.expect("done")
        await_top(received=TOTAL, consumed=TOTAL, retries=0)

        rmqctl("block --reason INC-42 --wait 30s")
        try:
            seconds_for("send", 1)
        except RunFailed as failure:
            assert "INC-42" in str(failure), failure
        else:
            raise AssertionError(f"{name} sent while it was blocked")
    return f"{name}: {rate:.1f} a second"


def main(programs):
    languages = [name for name in programs.options.clients if name in options.OURS]
    names = [f"traffic-{it}-{mode}" for it in languages for mode in ("inline", "beside")]
    script("create", *[word for name in names for word in ("--topic", name, "--group", name)])
    with ExitStack() as stack:
        ready = json.loads(stack.enter_context(programs.gateway(PROXY)).read())
        pool = stack.enter_context(ThreadPoolExecutor(len(languages)))
        for inline in (True, False):
            runs = [pool.submit(steer, programs, it, ready, inline) for it in languages]
            print(*(run.result() for run in runs), sep="\n")
    print(f"traffic: {len(names)} passed, 0 failed")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Programs(options.parse(), Path(scratch)))
