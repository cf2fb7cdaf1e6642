"""Replays a topic from REPLAY_FROM_MS, and prints each message as a line of fields."""

import os
import sys
from datetime import datetime, timedelta, timezone

from rmqcore import Position, PullConsumer, ReceivedMessage

EPOCH, MILLISECOND = datetime.fromtimestamp(0, timezone.utc), timedelta(milliseconds=1)


def line(message: ReceivedMessage) -> str:
    times = message.born_at, message.stored_at, message.deliver_at
    fields = [
        message.topic,
        message.broker,
        message.queue_id,
        message.queue_offset,
        message.message_id,
        message.tag,
        " ".join(message.keys),
        message.message_group,
        message.lite_topic,
        message.priority,
        message.trace_context,
        message.born_host,
        *(time and (time - EPOCH) // MILLISECOND for time in times),
        message.delivery_attempt,
        ",".join(f"{key}={value}" for key, value in sorted(message.properties.items())),
        message.body.hex(),
    ]
    return "\t".join("" if field is None else str(field) for field in fields) + "\n"


with PullConsumer(load_external=True) as consumer:
    consumer.seek(Position.time(EPOCH + int(os.environ["REPLAY_FROM_MS"]) * MILLISECOND))
    ends = {queue: consumer.bounds(queue).stop for queue in consumer.assignment()}
    while any(consumer.position(queue) < end for queue, end in ends.items()):
        # A filter can move a position to its end with no message, which ends no wait.
        messages = consumer.poll(256, timeout=timedelta(seconds=1))
        sys.stdout.buffer.write("".join(map(line, messages)).encode())
