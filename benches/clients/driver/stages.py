"""What is measured against each server."""

import json
import time
from contextlib import ExitStack
from functools import partial

from .options import BATCHERS, FLOORS, OFFICIAL, OURS, SEND_WORKS, Options
from .process import Process, RunFailed
from .programs import BATCHING, Programs
from .results import Results
from .runs import BODY_BYTES, WINDOW, Case, Figures, interleave, progress, run_client, run_rmqctl
from .servers import NullServer, RocketMq, Server

# Cases that are compared with each other share a phase, so that their runs are close in time.
PHASES = (("flight", "send"), ("receive", "push"))
PUSH_BACKLOG = 6400
MESSAGE_GROUPS = 500
ROUND_TRIP_MS = 40
# The messages of each group in a timed FIFO run, and in a client's warm-up.
FIFO_DEPTH, FIFO_WARM_DEPTH = 40, 200
# Messages before the first timed run. A later work finds most of its code compiled already.
WARM_MESSAGES = {
    ("null", "official-java"): {
        "flight": 150_000,
        "send": 30_000,
        "receive": 150_000,
        "push": 20_000,
    },
    ("null", "csharp"): {"flight": 50_000, "send": 10_000, "receive": 50_000, "push": 50_000},
    ("rocketmq", "official-java"): {
        "flight": 150_000,
        "send": 5_000,
        "receive": 50_000,
        "push": PUSH_BACKLOG,
    },
    ("rocketmq", "csharp"): {"flight": 20_000, "receive": 10_000, "push": PUSH_BACKLOG},
    ("secure", "official-java"): {
        "flight": 60_000,
        "send": 3_000,
        "receive": 30_000,
        "push": PUSH_BACKLOG,
    },
    ("secure", "csharp"): {"flight": 10_000, "receive": 10_000, "push": PUSH_BACKLOG},
    # These run first, and warm the broker.
    ("rocketmq", "floor"): {"flight": 30_000, "send": 5_000, "receive": 20_000},
    ("rocketmq", "floor-32"): {"flight": 100_000, "receive": 20_000},
}
# What grows, the work, and the C client's settings before and after.
GROWTH: dict[str, tuple[str, dict[str, int], dict[str, int]]] = {
    "backlog": ("flight", {"window": 640}, {"window": 6400}),
    "topics-send": ("send", {"topics": 10}, {"topics": 100}),
    "topics-flight": ("flight", {"topics": 10, "window": 640}, {"topics": 100, "window": 6400}),
    "topics-thinned": ("flight", {"topics": 1}, {"topics": 10}),
    "clients-send": ("send", {"clients": 5}, {"clients": 50}),
    "clients-flight": ("flight", {"clients": 5, "window": 320}, {"clients": 50, "window": 3200}),
}


def _does(server: str, client: str, work: str) -> bool:
    if client.removesuffix(BATCHING) == "rmqctl":
        return work == "flight"
    if client == "gateway":
        return server == "null" and work in SEND_WORKS
    if client in FLOORS:
        return work != "push" and (client, work) != ("floor-32", "send")
    if client.endswith(BATCHING):
        # Runs on RocketMQ are slow, and a lone send has nothing to be batched with.
        return work in (SEND_WORKS if server == "null" else ("flight",))
    return True


def _plan(options: Options, server: str) -> list[tuple[str, str]]:
    """The clients and works to run, in order."""
    clients = []
    for name in options.clients:
        modes = options.batching if name in BATCHERS else ("off",)
        clients += [name + BATCHING if mode == "on" else name for mode in modes]
    chosen = {(client, work) for client in clients for work in options.works}
    if "push" in options.works:
        chosen.add(("floor", "receive"))
    ordered = [(client, work) for phase in PHASES for work in phase for client in clients]
    return [case for case in ordered if case in chosen and _does(server, *case)]


def _push_backlog(options: Options, client: str) -> int:
    """The least that makes a consumer's start a small part of its run."""
    if options.quick:
        return WINDOW
    return 1280 if client == "official-python" else PUSH_BACKLOG


def start(stack: ExitStack, programs: Programs, name: str, endpoint: str, topic: str) -> Process:
    client = stack.enter_context(programs.client(name, endpoint, topic))
    client.expect("ready")
    return client


def _move_messages(programs: Programs, server: Server, results: Results) -> None:
    options, plan = programs.options, _plan(programs.options, server.name)
    with ExitStack() as stack:
        # For each name, the process that takes commands and the one whose CPU counts.
        running: dict[str, tuple[Process, Process]] = {}
        for name in dict.fromkeys(client for client, _ in plan):
            if name == "gateway":
                gateway = stack.enter_context(programs.gateway(server.endpoint))
                listen = json.loads(gateway.read())["listen"]
                running[name] = start(stack, programs, "floor", listen, server.topic), gateway
            elif not name.startswith("rmqctl"):
                client = start(stack, programs, name, server.endpoint, server.topic)
                running[name] = client, client

        def case(name: str, work: str) -> Case:
            if name not in running:
                return Case(name, work, partial(run_rmqctl, programs, server, name))
            run = partial(run_client, server, *running[name], work)
            warm = WARM_MESSAGES.get((server.name, name.removesuffix(BATCHING)), {}).get(work, 0)
            if work != "push":
                return Case(name, work, run, warm_messages=warm)
            backlog, fixed = _push_backlog(options, name), server.name == "rocketmq"
            return Case(name, work, run, backlog, fixed, warm)

        for phase in PHASES:
            if cases := [case(name, work) for name, work in plan if work in phase]:
                interleave(server.name, cases, options, results)
            for name in {each.client for each in cases if each.work == "flight"} & running.keys():
                results.add(server.name, name, "flight", running[name][1].footprint())


def _send_fifo(programs: Programs, server: Server, results: Results) -> None:
    options = programs.options
    if not options.fifo_clients:
        return
    with ExitStack() as stack:
        relay = stack.enter_context(programs.relay(server.endpoint))
        endpoint, topic = relay.read(), server.fifo_topic

        def run(client: Process, count: int) -> Figures:
            before = int(relay.ask(str(ROUND_TRIP_MS)))
            figures = run_client(server, client, client, "fifo", count)
            if int(relay.ask(str(ROUND_TRIP_MS))) - before < count * BODY_BYTES:
                raise RunFailed(f"{client.name} bypassed the relay: `fifo` needs --mode cluster")
            return figures

        count = MESSAGE_GROUPS * (2 if options.quick else FIFO_DEPTH)
        cases = []
        for name in options.fifo_clients:
            # 500 sends to a cold JVM can outlast the default 3 s, and a retry would be counted.
            client = programs.client(name, endpoint, topic, ROCKETMQ_REQUEST_TIMEOUT="30")
            stack.enter_context(client).expect("ready")
            warm = MESSAGE_GROUPS * FIFO_WARM_DEPTH
            cases.append(Case(name, "fifo", partial(run, client), count, True, warm))
        interleave(server.name, cases, options, results)


def _start_up(programs: Programs, server: Server, results: Results) -> None:
    options = programs.options
    progress("null: starting each client")
    names = [name for name in options.clients if name in ("floor", *OURS, *OFFICIAL)]
    # An untimed round fills the page cache, and has Python compile its modules.
    for timed in [False] * (not options.quick) + [True] * options.rounds_on(server.name):
        for name in names:
            with programs.client(name, server.endpoint, server.topic) as client:
                client.expect("ready")
                figures = {"ms": (time.perf_counter() - client.started) * 1000}
                if timed:
                    results.add(server.name, name, "startup", figures | client.footprint())


def _configure(client: Process, server: Server, settings: dict[str, int]) -> None:
    for key, value in settings.items():
        client.tell(f"{key} {value} {server.topic} -")
        client.expect("done")


def _scale(programs: Programs, server: Server, results: Results) -> None:
    with ExitStack() as stack:
        start_c = partial(start, stack, programs, endpoint=server.endpoint, topic=server.topic)
        crowd = start_c("c")
        alone = crowd.footprint()
        _configure(crowd, server, {"clients": 50})
        run_client(server, crowd, crowd, "send", 4 * 50)
        fifty = crowd.footprint()
        # The C program has one thread of its own.
        added = {"threads": fifty["threads"] - 1, "mib": fifty["mib"] - alone["mib"]}
        results.add(server.name, "c", "fifty", added)

        cases = []
        for name, (work, before, after) in GROWTH.items():
            # Enough messages that even the wider window is full for most of a run.
            least = 2 * WINDOW if programs.options.quick else 4 * after.get("window", WINDOW)
            for side, settings in (("before", before), ("after", after)):
                client = start_c("c")
                _configure(client, server, settings)
                run = partial(run_client, server, client, client, work)
                cases.append(Case(f"{name}-{side}", "scale", run, least))
        interleave(server.name, cases, programs.options, results)


def against_null_server(programs: Programs, results: Results) -> None:
    with programs.null_server() as process:
        server = NullServer(process)
        _move_messages(programs, server, results)
        _send_fifo(programs, server, results)
        if "startup" in programs.options.works:
            _start_up(programs, server, results)
        if "scale" in programs.options.works and "c" in programs.options.clients:
            _scale(programs, server, results)


def against_rocketmq(programs: Programs, results: Results, endpoint: str) -> None:
    options, plan = programs.options, _plan(programs.options, "rocketmq")
    pushers = [client for client, work in plan if work == "push"]
    groups = sum(work == "receive" for _, work in plan)
    groups += len(pushers) * (options.rounds_on("rocketmq") + 1)
    progress("rocketmq: creating topics and groups")
    server = RocketMq(endpoint, {_push_backlog(options, name) for name in pushers}, groups)
    with ExitStack() as stack:
        server.fill_with(start(stack, programs, "floor-32", endpoint, server.topic))
        _move_messages(programs, server, results)
    _send_fifo(programs, server, results)
    results.add(server.name, "broker", "count", {"stored": server.check_stored()})
