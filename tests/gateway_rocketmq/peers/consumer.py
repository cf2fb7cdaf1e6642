"""The official client consumes for good, through any error, and prints each body.

Usage: consumer.py ENDPOINT TOPIC GROUP
"""

import sys
import time

import rocketmq
from rocketmq.v5.util.misc import Misc

# The original learns the machine's address by dialling a public DNS server.
Misc.get_local_ip = staticmethod(lambda: "127.0.0.1")

endpoint, topic, group = sys.argv[1:]
config = rocketmq.ClientConfiguration(endpoint, rocketmq.Credentials("", ""), request_timeout=30)
subscription = {topic: rocketmq.FilterExpression()}
consumer = rocketmq.SimpleConsumer(config, group, subscription, await_duration=5)
consumer.startup()
while True:
    try:
        for delivery in consumer.receive(32, 30) or []:
            consumer.ack(delivery)
            print(delivery.body.decode(), flush=True)
    except Exception:
        time.sleep(1)
