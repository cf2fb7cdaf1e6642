"""The project's targets, and which of them a run met."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from .options import FAR, MESSAGE_WORKS, OURS
from .programs import BATCHING
from .report import GROWTH_NAMES, JAVA, ROWS, SERVER_NAMES, WORK_NAMES, growth, number, table
from .results import Results, ratio

# With default settings, but for the work `batched`, which is `flight` with `batch.sends`.
NATIVE = {"send": 1.2, "flight": 0.8, "batched": 0.3, "receive": 0.55, "push": 0.6}
MANAGED = {"send": 1.5, "flight": 1.1, "batched": 0.45, "receive": 0.7, "push": 0.85}
TIMES_FLOOR = {
    "rust": NATIVE,
    "c": NATIVE,
    "cpp": NATIVE,
    "go": MANAGED,
    "csharp": MANAGED,
    "python": {"send": 1.6, "flight": 1.3, "batched": 0.7, "receive": 0.8, "push": 1.0},
    "rmqctl": {"batched": 0.35},
    "gateway": {"send": 2.0, "flight": 2.0},
}
TIMES_OFFICIAL_RATE = {
    **dict.fromkeys(("c", "cpp", "go", "csharp"), (JAVA, 3)),
    "python": ("official-python", 10),
}
PULL_TARGETS = (("CPU", "cpu_us", "at most", 0.5), ("rate", "rate", "at least", 1))
# "Does not grow", give or take the difference between two processes that do the same work.
GROWTH_ALLOWED = 1.1
COMPARISONS = {"at most": operator.le, "at least": operator.ge, "under": operator.lt}


@dataclass(frozen=True)
class Target:
    what: str
    measured: float | None
    comparison: str
    limit: float


def _targets(results: Results) -> Iterator[Target]:
    versus = results.versus
    for client, limits in TIMES_FLOOR.items():
        for name, limit in limits.items():
            row, work = (client + BATCHING, "flight") if name == "batched" else (client, name)
            what = f"{ROWS[row]}, {WORK_NAMES[work].lower()}: CPU over the floor's"
            yield Target(what, results.times_floor("null", row, work), "at most", limit)
    for server, client, work in product(("rocketmq", "secure", FAR), OURS, MESSAGE_WORKS):
        what = f"{ROWS[client]} on {SERVER_NAMES[server]}, {WORK_NAMES[work].lower()}"
        cpu, rate = (versus(server, client, JAVA, work, it) for it in ("cpu_us", "rate"))
        yield Target(f"{what}: CPU over Official Java's", cpu, "under", 1)
        yield Target(f"{what}: rate over Official Java's", rate, "at least", 1)
    for client, (rival, times) in TIMES_OFFICIAL_RATE.items():
        row = client + BATCHING
        what = f"{ROWS[row]}, on RocketMQ, 64 in flight: rate over {ROWS[rival]}'s"
        yield Target(what, versus("rocketmq", row, rival, "flight", "rate"), "at least", times)
    what = f"Rust on RocketMQ, {WORK_NAMES['fifo']}: rate over Official Java's"
    yield Target(what, versus("rocketmq", "rust", JAVA, "fifo", "rate"), "at least", 1)
    for name, measure, comparison, limit in PULL_TARGETS:
        what = f"C, pulling a backlog: {name} over Classic Java's, both through the proxy"
        pulled = versus("rocketmq", "c", "classic-java", "pull", measure)
        yield Target(what, pulled, comparison, limit)
    large, small = (results.median("rocketmq", "c", f"pull-{n}", "mib") for n in ("large", "small"))
    what = "C, pulling ten times the backlog: peak memory after over before"
    yield Target(what, ratio(large, small), "at most", GROWTH_ALLOWED)
    for client in OURS:
        what = f"{ROWS[client]} on RocketMQ, a lone send: p50 over Official Java's"
        latency = versus("rocketmq", client, JAVA, "send", "p50_us")
        yield Target(what, latency, "at most", 1)
    start_up = versus("null", "python", "official-python", "startup", "ms")
    yield Target("Python: start-up time over Official Python's", start_up, "at most", 1 / 3)
    threads, mib = (results.median("null", "c", "fifty", name) for name in ("threads", "mib"))
    yield Target("Fifty clients: core threads", threads, "at most", 4)
    yield Target("Fifty clients: MiB more than one", mib, "under", 15)
    for name, label in GROWTH_NAMES.items():
        yield Target(
            f"{label}: CPU after over before", growth(results, name), "at most", GROWTH_ALLOWED
        )


def section(results: Results) -> Iterator[str]:
    targets, rows, missed = list(_targets(results)), [], 0
    for target in targets:
        if target.measured is not None:
            met = COMPARISONS[target.comparison](target.measured, target.limit)
            missed += not met
            goal = f"{target.comparison} {round(target.limit, 2):g}"
            rows.append(
                [target.what, goal, number(target.measured), "met" if met else "**missed**"]
            )
    title = f"Targets: {len(rows) - missed} met, {missed} missed"
    if len(rows) < len(targets):
        title += f", {len(targets) - len(rows)} not measured"
    return table(title, ["Measure", "Target", "Measured", "Verdict"], rows)
