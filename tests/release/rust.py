"""The release's Rust examples, with this crate."""

import json
from pathlib import Path
from signal import SIGINT

from cluster import consumes, sends
from support import ROOT, build, release


def libraries():
    """The crates that `make stage` has built. A project of its own would build them all again."""
    command = ["cargo", "build", "--locked", "--lib", "--bins", "--examples"]
    messages = map(json.loads, build(*command, "--message-format=json", cwd=ROOT).splitlines())
    return {
        message["target"]["name"]: Path(file)
        for message in messages
        for file in message.get("filenames", [])
        if file.endswith(".rlib")
    }


def check(folder):
    built = libraries()
    crates = [f"--extern={name}={built[name]}" for name in ("rmqcore", "tokio")]
    flags = ["--edition=2024", f"-Ldependency={built['tokio'].parent}", "--out-dir", folder]
    for source in (release() / "examples/rust").glob("*.rs"):
        build("rustc", source, *crates, *flags, cwd=ROOT)
    play("rust:", folder)


def play(name, programs):
    paid = {"body": "order 1001 is paid", "keys": ["1001"]}
    sends(f"{name} producer", [programs / "producer"], "sent {id}\n", tag="paid", **paid)
    transaction = [programs / "transaction"]
    sends(f"{name} transaction", transaction, "stored {id}\n", kind="transaction", **paid)
    for program in ("simple_consumer", "push_consumer"):
        consumes(f"{name} {program}", [programs / program], "{id}: hello\n", signal=SIGINT)
