"""The official client, as tests/cluster/java/Pod.java is, but with a simple consumer.

Usage: pod.py ENDPOINT TOPIC send PAUSE_MS | pod.py ENDPOINT TOPIC consume GROUP
"""

import sys
import threading
import time

import rocketmq
from rocketmq.v5.util.misc import Misc

# The original learns the machine's address by dialling a public DNS server.
Misc.get_local_ip = staticmethod(lambda: "127.0.0.1")

endpoint, topic, work, detail = sys.argv[1:]
config = rocketmq.ClientConfiguration(endpoint, rocketmq.Credentials("", ""))


def send():
    producer = rocketmq.Producer(config, (topic,))
    producer.startup()
    stdin = threading.Thread(target=sys.stdin.read)
    stdin.start()
    while stdin.is_alive():
        message = rocketmq.Message()
        message.topic, message.body = topic, b"python"
        try:
            producer.send(message)
            print("sent", flush=True)
        except Exception as error:
            print("error", error, flush=True)
            time.sleep(0.1)
        time.sleep(int(detail) / 1000)
    threading.Event().wait()


def consume():
    subscription = {topic: rocketmq.FilterExpression()}
    consumer = rocketmq.SimpleConsumer(config, detail, subscription, await_duration=5)
    consumer.startup()
    while True:
        try:
            deliveries = consumer.receive(32, 30) or []
        except Exception as error:
            # It does not wait for the proxy to take its Settings, and a receive fails until then.
            if '"settings" is null' not in str(error):
                print("error", error, flush=True)
            time.sleep(0.1)
            continue
        for delivery in deliveries:
            consumer.ack(delivery)
            print("got", delivery.body.decode(), delivery.delivery_attempt, flush=True)


send() if work == "send" else consume()
