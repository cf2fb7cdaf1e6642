"""The Python client of tests/fleet."""

import sys

import rmqcore


def check_rate(value):
    if float(value) >= 1:
        raise ValueError("a rate is below 1")
    return True


producer = rmqcore.Producer(load_external=True)
producer.register("custom.rate", check_rate)
producer.on_change("custom.rate", lambda change: print("now", change.new, flush=True))
with producer:
    print("ready", flush=True)
    sys.stdin.read()
