#!/usr/bin/env python3
"""What the traffic figures add to a message, in instructions. docs/gateway.md has the method."""

import json

from driver.callgrind import Callgrind, main
from driver.process import RunFailed
from driver.programs import Programs


class Bench(Callgrind):
    def gateway(self, work: str, group: str) -> float:
        def run(count: int) -> None:
            with self.programs.gateway(self.server, under=self.callgrind) as gateway:
                listen = json.loads(gateway.read())["listen"]
                with self.programs.client("floor", listen, "bench") as client:
                    client.expect("ready")
                    client.tell(f"{work} {count} bench {group}")
                    client.expect("done")
                gateway.terminate()

        return self.per_message(run)[0]

    def client(self, work: str, control: str) -> tuple[float, float]:
        def run(count: int) -> None:
            with self.programs.client(
                "rust", self.server, "bench", self.callgrind, ROCKETMQ_CONTROL_ENDPOINTS=control
            ) as client:
                client.expect("ready")
                topic = f"backlog-{count}" if work == "push" else "bench"
                client.tell(f"{work} {count} {topic} group-{self.runs}")
                if work == "push":
                    client.expect("first")
                client.expect("done")
                client.terminate()

        return self.per_message(run)


def report(name: str, without: float, counted: float, limit: float) -> bool:
    added = 100 * (counted / without - 1)
    print(f"{name:18}{without:10,.0f}{counted:10,.0f}{added:8.1f}%{limit:7}%", flush=True)
    return added <= limit


def measure(programs: Programs) -> bool:
    print(f"{'Instructions':18}{'without':>10}{'with':>10}{'added':>9}{'limit':>8}")
    with programs.null_server() as server:
        bench, results = Bench(programs, server.read()), []
        for work in ("send", "flight"):
            without, counted = bench.gateway(work, "no-settings"), bench.gateway(work, "-")
            results.append(report(f"gateway, {work}", without, counted, 15))
        with programs.gateway(bench.server) as gateway:
            control = f"http://{json.loads(gateway.read())['listen']}"
            for work in ("send", "flight", "push"):
                alone, counters = bench.client(work, "")
                if counters <= 0:
                    raise RunFailed("the profile names no function of `metrics`")
                reporting, _ = bench.client(work, control)
                results.append(report(f"client, {work}", alone - counters, reporting, 3))
    return all(results)


if __name__ == "__main__":
    main(measure)
