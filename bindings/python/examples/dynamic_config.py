"""Loads the directory given as the argument, and changes a key of its own while running."""

import queue
import sys

from rmqcore import Change, PreconditionFailedError, Producer

with Producer(config_dir=sys.argv[1]) as producer:
    changes: queue.Queue[Change] = queue.Queue()
    producer.register("custom.discount-rate", lambda value: 0 <= float(value) <= 1)
    producer.on_change("custom.discount-rate", changes.put)
    try:
        producer.set("custom.discount-rate", 7)
    except PreconditionFailedError as refusal:
        print("refused:", refusal)
    producer.set("custom.discount-rate", 0.2)
    change = changes.get()
    print(change.key, "went from", change.old, "to", change.new)
