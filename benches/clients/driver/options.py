"""The command line."""

import argparse
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

FLOORS = ("floor", "floor-32")
OURS = ("rust", "c", "cpp", "go", "csharp", "python")
OFFICIAL = ("official-java", "official-python")
# Those that have the option `batch.sends`.
BATCHERS = (*OURS, "rmqctl")
FIFO_CLIENTS = ("rust", "official-java")
CLIENTS = (*FLOORS, *OURS, *OFFICIAL, "rmqctl", "gateway")
# Through the proxy as ours goes, and straight to the brokers. `official-java` brings them along.
CLASSIC = ("classic-java", "classic-java-direct")
SEND_WORKS = ("send", "flight")
MESSAGE_WORKS = (*SEND_WORKS, "receive", "push")
WORKS = (*MESSAGE_WORKS, "fifo", "pull", "startup", "scale")
SERVERS = ("null", "rocketmq", "secure")
# The server `secure`, once its relay adds a round trip.
FAR = "secure-far"

ROOT = Path(__file__).resolve().parents[3]


@dataclass(frozen=True)
class Options:
    clients: tuple[str, ...]
    works: tuple[str, ...]
    servers: tuple[str, ...]
    batching: tuple[str, ...]
    rounds: int | None
    seconds: float
    quick: bool
    prefix: Path
    tools: Path
    cache: Path
    build: bool
    save: Path | None
    rocketmq_endpoint: str | None
    ca_file: str | None

    @property
    def fifo_clients(self) -> list[str]:
        return [name for name in FIFO_CLIENTS if name in self.clients and "fifo" in self.works]

    @property
    def pull_clients(self) -> list[str]:
        if "pull" not in self.works or "c" not in self.clients:
            return []
        return ["c", *(CLASSIC if "official-java" in self.clients else ())]

    def rounds_on(self, server: str) -> int:
        return self.rounds or (1 if self.quick else 5 if server == "null" else 3)


def _some_of(known: Sequence[str]) -> Callable[[str], tuple[str, ...]]:
    def choose(text: str) -> tuple[str, ...]:
        names = text.replace(",", " ").split()
        if not names or set(names) - set(known):
            raise argparse.ArgumentTypeError(f"{text!r} is not a list of: {', '.join(known)}")
        return tuple(name for name in known if name in names)

    return choose


def parse() -> Options:
    parser = argparse.ArgumentParser(description="Measures what a message costs each client.")
    add = parser.add_argument
    for flag, known in [("--only", CLIENTS), ("--work", WORKS), ("--batching", ("off", "on"))]:
        add(flag, type=_some_of(known), default=known, metavar="LIST", help=", ".join(known))
    add("--server", type=_some_of(SERVERS), metavar="LIST", help=", ".join(SERVERS))
    add("--rounds", type=int, help="timed runs of each case [5, and 3 on RocketMQ]")
    add("--seconds", type=float, help="the length of one run [0.3]")
    add("--quick", action="store_true", help="a smoke test: tiny runs, on the null server")
    add("--prefix", type=Path, required=True, help="a folder with the core's bin, include and lib")
    add("--tools", type=Path, help="the program bench_clients [in the prefix's bin]")
    add("--no-build", action="store_true", help="use the client programs as they were last built")
    add("--save", type=Path, metavar="FILE", help="also write every run's figures, as JSON")
    given = parser.parse_args()

    if given.rounds is not None and not 1 <= given.rounds <= 100:
        parser.error("--rounds takes 1 to 100")
    if given.seconds is not None and not 0 < given.seconds <= 30:
        parser.error("--seconds takes more than 0 and at most 30")
    prefix = given.prefix.resolve()
    tools = (given.tools or prefix / "bin/bench_clients").resolve()
    for needed in (tools, prefix / "lib/librmqcore.so.1"):
        if not needed.is_file():
            parser.error(f"{needed} is missing: run `make bench`, or check --prefix and --tools")
    return Options(
        # The floor is the unit of every table.
        clients=tuple(name for name in CLIENTS if name in given.only or name == "floor"),
        works=given.work,
        servers=given.server or (("null",) if given.quick else SERVERS),
        batching=given.batching,
        rounds=given.rounds,
        seconds=given.seconds or 0.3,
        quick=given.quick,
        prefix=prefix,
        tools=tools,
        cache=Path(os.environ.get("RMQCORE_CACHE") or ROOT / ".cache").resolve(),
        build=not given.no_build,
        save=given.save,
        rocketmq_endpoint=os.environ.get("RMQ_TEST_ENDPOINT"),
        ca_file=os.environ.get("RMQ_TEST_CA_FILE"),
    )
