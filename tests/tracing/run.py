#!/usr/bin/env python3
"""One trace, from a Python producer to a Go and a C# consumer, on `rmqctl mock`: run.py [SDK]...

Each SDK's `run-trace-peer` prints one line of JSON, with its spans, the baggage that its listener
saw, and the names of its metrics.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

BINDINGS = Path(__file__).resolve().parents[2] / "bindings"
RMQCTL = Path(os.environ["RMQCORE_PREFIX"], "bin/rmqctl")


def run_peer(sdk, listen):
    command = ["make", "-s", "--no-print-directory", "-C", BINDINGS / sdk, "run-trace-peer"]
    variables = os.environ | {"ROCKETMQ_ENDPOINTS": f"http://{listen}"}
    # A build may print before it.
    *_, line = subprocess.check_output(command, env=variables, timeout=300).splitlines()
    report = json.loads(line)
    return {span["name"]: span for span in report["spans"]}, report


def assert_span(span, kind, parent, attributes):
    assert (span["kind"], span["trace_id"]) == (kind, parent["trace_id"]), (span, parent)
    assert span["parent_id"] == parent["span_id"], (span, parent)
    expected = {f"messaging.{key}": value for key, value in attributes.items()}
    assert expected.items() <= span["attributes"].items(), span


def main(consumers, listen):
    spans, report = run_peer("python", listen)
    send = spans["send traced"]
    common = {"system": "rocketmq", "destination.name": "traced", "rocketmq.message.tag": "paid"}
    assert_span(send, "producer", spans["checkout"], common | {"operation.type": "send"})
    wanted = {"messaging.client.sent.messages", "messaging.client.operation.duration"}
    assert wanted <= set(report["metrics"]), report

    common["message.id"] = send["attributes"]["messaging.message.id"]
    for sdk in consumers:
        spans, report = run_peer(sdk, listen)
        own = {"operation.type": "process", "consumer.group.name": f"traced-{sdk}"}
        assert_span(spans["process traced"], "consumer", send, common | own)
        assert report["baggage"] == {"tenant": "acme"}, report
        wanted = {"messaging.client.consumed.messages", "messaging.process.duration"}
        assert wanted <= set(report["metrics"]), report
    print(f"tracing: {1 + len(consumers)} passed, 0 failed")


if __name__ == "__main__":
    start = [RMQCTL, "mock", "--json", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(start, stdout=subprocess.PIPE) as mock:
        try:
            consumers = [sdk for sdk in sys.argv[1:] if sdk in ("csharp", "go")]
            main(consumers, json.loads(mock.stdout.readline())["listen"])
        finally:
            mock.terminate()
