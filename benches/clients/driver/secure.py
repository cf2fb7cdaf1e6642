"""What production uses: two brokers, TLS and signing, nearby and then at a 40 ms round trip."""

from contextlib import ExitStack
from functools import partial

from .options import FAR, OURS
from .process import Process, RunFailed
from .programs import Programs
from .results import Results
from .runs import BODY_BYTES, Case, Figures, interleave, progress, run_client
from .servers import RocketMq
from .stages import PHASES, PUSH_BACKLOG, ROUND_TRIP_MS, WARM_MESSAGES, start

# The messages of a run over the long link. The programs are warm by then.
FAR_COUNTS = {"send": 16, "flight": 1280, "receive": 320, "push": 1280}


def measure(programs: Programs, results: Results, endpoint: str) -> None:
    options = programs.options
    names = [name for name in options.clients if name in (*OURS, "official-java")]
    works = [work for phase in PHASES for work in phase if work in options.works]
    progress("secure: creating topics and groups")
    groups = len(names) * (2 * options.rounds_on("secure") + 2)
    server = RocketMq(endpoint, {PUSH_BACKLOG, FAR_COUNTS["push"]}, groups)
    with ExitStack() as stack:
        server.fill_with(start(stack, programs, "rust-batching", endpoint, server.topic))
        relay = stack.enter_context(programs.relay(endpoint))
        address = relay.read()
        clients = [start(stack, programs, name, address, server.topic) for name in names]

        def run(client: Process, work: str, round_trip_ms: int, count: int) -> Figures:
            before = int(relay.ask(str(round_trip_ms)))
            figures = run_client(server, client, client, work, count)
            carried = int(relay.ask(str(round_trip_ms))) - before
            # An ack carries at least its message's id.
            if carried < count * (BODY_BYTES if work in PHASES[0] else 32):
                raise RunFailed(f"{client.name} bypassed the relay")
            return figures

        def near(client: Process, work: str) -> Case:
            warm = WARM_MESSAGES.get(("secure", client.name), {}).get(work, 0)
            case = Case(client.name, work, partial(run, client, work, 0), warm_messages=warm)
            if work == "push":
                case.count, case.fixed = PUSH_BACKLOG, True
            return case

        def far(client: Process, work: str) -> Case:
            over_link = partial(run, client, work, ROUND_TRIP_MS)
            return Case(client.name, work, over_link, FAR_COUNTS[work], fixed=True)

        # The last client, Java, warms the servers for the others.
        for name, case in (("secure", near), (FAR, far)):
            for work in works:
                interleave(name, [case(it, work) for it in reversed(clients)], options, results)
    results.add("rocketmq", "broker", "count", {"stored": server.check_stored()})
