"""The works, through the Python SDK: ours.py ENDPOINT TOPIC."""

import sys
from collections.abc import Callable

from rmqcore import Message, Producer, PushConsumer, SimpleConsumer

from works import BODY, Receive, serve

endpoints = sys.argv[1]


def start_simple(topic: str, group: str) -> Receive:
    consumer = SimpleConsumer(load_external=True, endpoints=endpoints, topic=topic, group=group)
    consumer.start()

    def receive(most: int) -> int:
        messages = consumer.receive(most)
        consumer.ack_many(messages)
        return len(messages)

    return receive


def start_push(topic: str, group: str, listener: Callable[[object], None]) -> PushConsumer:
    consumer = PushConsumer(
        load_external=True, endpoints=endpoints, topic=topic, group=group, listener=listener
    )
    consumer.start()
    return consumer


producer = Producer(load_external=True, endpoints=endpoints, topic=sys.argv[2])
producer.start()
serve(
    lambda topic: producer.send(Message(topic, BODY)),
    lambda topic: producer.submit(Message(topic, BODY)).result,
    start_simple,
    start_push,
)
