"""The works, through the official Python client: official.py ENDPOINT TOPIC."""

import sys
from collections.abc import Callable

import rocketmq
from rocketmq.v5.util import MessagingResultChecker
from rocketmq.v5.util.misc import Misc

from works import BODY, Receive, serve

# The original learns the machine's address by dialling a public DNS server.
Misc.get_local_ip = staticmethod(lambda: "127.0.0.1")

config = rocketmq.ClientConfiguration(sys.argv[1], rocketmq.Credentials())


def new_message(topic: str) -> object:
    message = rocketmq.Message()
    message.topic = topic
    message.body = BODY
    return message


def start_simple(topic: str, group: str) -> Receive:
    consumer = rocketmq.SimpleConsumer(config, group, {topic: rocketmq.FilterExpression()})
    consumer.startup()

    def receive(most: int) -> int:
        messages = consumer.receive(most, 30) or []
        # `ack_async` returns nothing to wait for. This is the call inside it and inside `ack`.
        for ack in [consumer._Consumer__ack(message) for message in messages]:
            MessagingResultChecker.check(ack.result().status)
        return len(messages)

    return receive


def start_push(topic: str, group: str, listener: Callable[[object], None]) -> object:
    class Listener(rocketmq.MessageListener):  # type: ignore[misc]
        def consume(self, message: object) -> object:
            listener(message)
            return rocketmq.ConsumeResult.SUCCESS

    subscription = {topic: rocketmq.FilterExpression()}
    consumer = rocketmq.PushConsumer(config, group, Listener(), subscription)
    consumer.startup()
    return consumer


producer = rocketmq.Producer(config, (sys.argv[2],))
producer.startup()
serve(
    lambda topic: producer.send(new_message(topic)),
    lambda topic: producer.send_async(new_message(topic)).result,
    start_simple,
    start_push,
)
