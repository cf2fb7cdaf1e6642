"""What both Python clients do with their SDK's calls. ../README.md has the commands."""

import itertools
import os
import sys
from collections import deque
from collections.abc import Callable
from time import perf_counter_ns

BODY = b"x" * 1024
BATCH = 32
WINDOW = 64

# Gives a function that waits for the result.
Submit = Callable[[str], Callable[[], object]]
# Receives up to so many messages, acknowledges them, and says how many there were.
Receive = Callable[[int], int]


def say(line: str) -> None:
    os.write(sys.stdout.fileno(), f"{line}\n".encode())


def _send(send: Callable[[str], object], count: int, topic: str) -> list[int]:
    latencies = []
    for _ in range(count):
        began = perf_counter_ns()
        send(topic)
        latencies.append(perf_counter_ns() - began)
    return latencies


def _flight(submit: Submit, count: int, topic: str) -> list[int]:
    latencies = []
    window = deque((perf_counter_ns(), submit(topic)) for _ in range(min(count, WINDOW)))
    for unsent in range(count - WINDOW, -WINDOW, -1):
        began, result = window.popleft()
        result()
        now = perf_counter_ns()
        latencies.append(now - began)
        if unsent > 0:
            window.append((now, submit(topic)))
    return latencies


def _receive(receive: Receive, left: int) -> list[int]:
    latencies = []
    while left > 0:
        began = perf_counter_ns()
        left -= receive(min(left, BATCH))
        latencies.append(perf_counter_ns() - began)
    return latencies


def _counting_listener(count: int) -> Callable[[object], None]:
    calls = itertools.count(1)

    def listener(_message: object) -> None:
        call = next(calls)
        if call == 1 or call == count:
            say("first" if call == 1 else "done")

    return listener


def serve(
    send: Callable[[str], object],
    submit: Submit,
    start_simple: Callable[[str, str], Receive],
    start_push: Callable[[str, str, Callable[[object], None]], object],
) -> None:
    receive = None
    pushing = []
    latencies: list[int] = []
    say("ready")
    for line in sys.stdin:
        work, number, topic, group = line.split()
        count = int(number)
        if work == "latency":
            latencies.sort()
            say(f"{latencies[len(latencies) // 2]} {latencies[len(latencies) * 99 // 100]}")
            continue
        if work == "push":
            pushing.append(start_push(topic, group, _counting_listener(count)))
            continue
        if work == "send":
            latencies = _send(send, count, topic)
        elif work == "flight":
            latencies = _flight(submit, count, topic)
        elif work == "receive":
            receive = receive or start_simple(topic, group)
            latencies = _receive(receive, count)
        else:
            raise ValueError(f"unknown work {work!r}")
        say("done")
    os._exit(0)
