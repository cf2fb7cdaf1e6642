"""The release's Go examples, with this SDK and with the release's."""

import json
import shutil
from signal import SIGINT

from cluster import ORDERS, cluster, consumes, sends
from support import build, release, run, sdk_sources, toolchain


def check(folder):
    # An application's module. That of the OpenTelemetry example has all the dependencies.
    shutil.copytree(release() / "bindings/go/examples", folder, dirs_exist_ok=True)
    shutil.copy(release() / "bindings/go/example_test.go", folder)
    for file in ("go.mod", "go.sum"):
        shutil.move(folder / "opentelemetry" / file, folder)

    # With -trimpath, the build cache serves the next run's folder too.
    place = {"cwd": folder, "env": toolchain("go")}
    for sdk, root in sdk_sources().items():
        build("go", "mod", "edit", f"-replace=rmqcore.invalid/go={root}/bindings/go", **place)
        build("go", "build", "-trimpath", "-o", "bin/", "./...", **place)
        build("go", "test", "-trimpath", "-vet=off", "-c", "-o", "bin/example_test", ".", **place)
        play(f"go, {sdk}:", folder / "bin")


def play(name, programs):
    sends(f"{name} producer", [programs / "producer"], "sent {id}\n", body="hello")
    paid = {"kind": "transaction", "body": "paid", "properties": {"order": "1001"}}
    sends(f"{name} transaction", [programs / "transaction"], "committed {id}\n", **paid)
    for program in ("simple-consumer", "push-consumer"):
        consumes(f"{name} {program}", [programs / program], '{id} "hello"\n', signal=SIGINT)

    with cluster(f"{name} opentelemetry") as mock:
        output = run([programs / "opentelemetry"], mock.variables | ORDERS)
        spans = {span["Name"]: span for span in map(json.loads, output.splitlines())}
        [link] = spans["process orders"]["Links"]
        assert link["SpanContext"]["SpanID"] == spans["send orders"]["SpanContext"]["SpanID"]

    # Go compares what each of these prints with its `Output` comment.
    with cluster(f"{name} example_test.go") as mock:
        output = run([programs / "example_test", "-test.v"], mock.variables)
        assert "--- PASS: Example" in output, output
