"""The results, as Markdown tables."""

import os
import platform
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from .options import BATCHERS, CLIENTS, FAR, MESSAGE_WORKS, OURS, Options
from .programs import BATCHING
from .results import Results, ratio

JAVA = "official-java"
CLIENT_NAMES = {
    "floor": "Floor",
    "floor-32": "Floor, 32 per RPC",
    "rust": "Rust",
    "c": "C",
    "cpp": "C++",
    "go": "Go",
    "csharp": "C#",
    "python": "Python",
    "official-java": "Official Java",
    "official-python": "Official Python",
    "rmqctl": "`rmqctl send`",
    "gateway": "Inline gateway",
}
WORK_NAMES = {
    "send": "One blocking send at a time",
    "flight": "64 sends in flight",
    "receive": "Receive 32 and ack them together",
    "push": "Push consumer",
    "fifo": "FIFO sends over 500 message groups, at a 40 ms round trip",
    "pull": "Pull a backlog",
}
SERVER_NAMES = {
    "null": "Null server",
    "rocketmq": "RocketMQ",
    "secure": "RocketMQ with TLS and signing",
    FAR: "RocketMQ with TLS and signing, at a 40 ms round trip",
}
GROWTH_NAMES = {
    "backlog": "Backlog, 640 to 6,400 sends in flight",
    "topics-send": "Topics, 10 to 100, one send at a time",
    "topics-flight": "Topics, 10 to 100, 64 in flight for each",
    "topics-thinned": "Topics, 1 to 10, 64 in flight in all",
    "clients-send": "Clients, 5 to 50, one send at a time",
    "clients-flight": "Clients, 5 to 50, 64 in flight for each",
}
ROWS = {name: CLIENT_NAMES[name] for name in CLIENTS}
ROWS |= {name + BATCHING: f"{CLIENT_NAMES[name]}, batching" for name in BATCHERS}
ROWS["classic-java"] = "Classic Java, through the proxy"
ROWS["classic-java-direct"] = "Classic Java, straight to the brokers"


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"


def table(title: str, head: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Leaves out the rows and columns in which nothing was measured."""
    rows = [row for row in rows if any(row[1:])]
    kept = [index for index in range(len(head)) if any(row[index] for row in rows)]
    rule = ["---"] + ["--:"] * len(head)
    if rows:
        lines = (" | ".join(row[index] for index in kept) for row in (head, rule, *rows))
        yield f"### {title}\n\n" + "\n".join(f"| {line} |" for line in lines)


def _machine(options: Options, results: Results) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text(encoding="utf-8"))
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    rounds = " and ".join(
        f"{options.rounds_on(server)} ({SERVER_NAMES[server]})" for server in options.servers
    )
    text = (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{memory:.0f} GiB, Linux {platform.release()}, Python {platform.python_version()}. "
        f"Messages of 1 KiB. Medians of {rounds} runs; ± is half their range."
    )
    if stored := results.total("rocketmq", "broker", "count", "stored"):
        text += f" The brokers held exactly the {stored:,.0f} messages sent."
    return text + (" **A smoke test: these figures mean nothing.**" if options.quick else "")


def _with_spread(results: Results, server: str, client: str, work: str, measure: str) -> str:
    key = server, client, work, measure
    median = results.median(*key)
    return "" if median is None else f"{number(median)} ±{results.spread(*key):.0%}"


def _summary(results: Results) -> Iterator[str]:
    rows = [
        [label, *(number(results.times_floor("null", client, work)) for work in MESSAGE_WORKS)]
        for client, label in ROWS.items()
        if client != "floor"
    ]
    title = "Client CPU per message on the null server, as a multiple of the floor"
    return table(title, ["Client", *(WORK_NAMES[work] for work in MESSAGE_WORKS)], rows)


def _versus_java(results: Results, server: str) -> Iterator[str]:
    def cell(client: str, work: str) -> str:
        cpu, rate = (results.versus(server, client, JAVA, work, it) for it in ("cpu_us", "rate"))
        return "" if cpu is None else f"{number(cpu)}, {number(rate)}"

    rows = [[ROWS[client], *(cell(client, work) for work in MESSAGE_WORKS)] for client in OURS]
    title = f"{SERVER_NAMES[server]}: CPU per message, and rate, as multiples of official Java's"
    return table(title, ["Client", *(WORK_NAMES[work] for work in MESSAGE_WORKS)], rows)


def _detail(results: Results, server: str, work: str) -> Iterator[str]:
    per_rpc = "Acks per RPC" if work in ("receive", "push") else "Messages per RPC"
    head = ["Client", "CPU, µs", "Times the floor", "Messages a second", "p50, µs", "p99, µs"]
    rows = [
        [
            label,
            _with_spread(results, server, client, work, "cpu_us"),
            number(results.times_floor(server, client, work)),
            _with_spread(results, server, client, work, "rate"),
            *(
                number(results.median(server, client, work, measure))
                for measure in ("p50_us", "p99_us", "per_rpc")
            ),
        ]
        for client, label in ROWS.items()
    ]
    return table(f"{SERVER_NAMES[server]}. {WORK_NAMES[work]}", [*head, per_rpc], rows)


def _pull_memory(results: Results) -> Iterator[str]:
    rows = [
        [
            number(results.median("rocketmq", "c", work, "count")),
            _with_spread(results, "rocketmq", "c", work, "mib"),
        ]
        for work in ("pull-small", "pull-large")
    ]
    return table("Pulling in C, with a reader that pauses", ["Backlog", "Peak MiB"], rows)


def _footprints(results: Results) -> Iterator[str]:
    def held(client: str, work: str) -> list[str]:
        threads = results.median("null", client, work, "threads")
        mib = number(results.median("null", client, work, "mib"))
        return [mib, "" if threads is None else f"{threads:.0f}"]

    head = ["Client", "Start-up, ms", "MiB when ready", "Threads", "MiB after sending", "Threads"]
    rows = [
        [
            label,
            _with_spread(results, "null", client, "startup", "ms"),
            *held(client, "startup"),
            *held(client, "flight"),
        ]
        for client, label in CLIENT_NAMES.items()
    ]
    return table("Start-up, memory and threads", head, rows)


def growth(results: Results, name: str) -> float | None:
    before = results.median("null", f"{name}-before", "scale", "cpu_us")
    return ratio(results.median("null", f"{name}-after", "scale", "cpu_us"), before)


def _growth(results: Results) -> Iterator[str]:
    rows = [
        [
            label,
            _with_spread(results, "null", f"{name}-before", "scale", "cpu_us"),
            _with_spread(results, "null", f"{name}-after", "scale", "cpu_us"),
            number(growth(results, name)),
        ]
        for name, label in GROWTH_NAMES.items()
    ]
    head = ["What grows", "CPU before, µs", "CPU after, µs", "Ratio"]
    return table("Tenfold growth, in the C client", head, rows)


def sections(options: Options, results: Results) -> Iterator[str]:
    yield _machine(options, results)
    yield from _summary(results)
    for server in SERVER_NAMES:
        yield from _versus_java(results, server)
    for server in SERVER_NAMES:
        for work in WORK_NAMES:
            yield from _detail(results, server, work)
    yield from _pull_memory(results)
    yield from _footprints(results)
    yield from _growth(results)
