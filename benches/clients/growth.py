#!/usr/bin/env python3
"""What tenfold growth adds to a message, in instructions. docs/performance.md has the method."""

from driver.callgrind import Callgrind, main
from driver.programs import Programs
from driver.report import GROWTH_NAMES
from driver.stages import GROWTH
from driver.targets import GROWTH_ALLOWED

# Callgrind is some fifty times slower, and a retry would be counted.
PATIENT = {"ROCKETMQ_REQUEST_TIMEOUT": "2m", "ROCKETMQ_SEND_TIMEOUT": "3m"}


def instructions(bench: Callgrind, work: str, settings: dict[str, int]) -> float:
    def run(count: int) -> None:
        with bench.programs.client(
            "c", bench.server, "bench", bench.callgrind, **PATIENT
        ) as client:
            client.expect("ready")
            for command, value in [*settings.items(), (work, count)]:
                client.tell(f"{command} {value} bench -")
                client.expect("done")
            client.terminate()

    least = settings.get("window", 500)
    return bench.per_message(run, (least, least + (12_800 if work == "flight" else 2_000)))[0]


def measure(programs: Programs) -> bool:
    programs.build()
    print(f"{'Instructions':44}{'before':>8}{'after':>8}{'ratio':>7}")
    ratios = []
    with programs.null_server() as server:
        bench = Callgrind(programs, server.read())
        for name, (work, *sides) in GROWTH.items():
            before, after = (instructions(bench, work, settings) for settings in sides)
            ratios.append(after / before)
            print(
                f"{GROWTH_NAMES[name]:44}{before:8,.0f}{after:8,.0f}{ratios[-1]:7.2f}", flush=True
            )
    return max(ratios) <= GROWTH_ALLOWED


if __name__ == "__main__":
    main(measure)
