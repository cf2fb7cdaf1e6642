"""Prints and acknowledges messages until Ctrl-C."""

import contextlib

from rmqcore import SimpleConsumer

with contextlib.suppress(KeyboardInterrupt), SimpleConsumer(load_external=True) as consumer:
    while True:
        for message in consumer.receive(16):
            print(message.message_id, message.body, flush=True)
            consumer.ack(message)
