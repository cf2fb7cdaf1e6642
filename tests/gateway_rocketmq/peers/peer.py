"""The official client sends one message and receives it, then runs until stdin ends.

Usage: peer.py ENDPOINT ACCESS_KEY SECRET_KEY TOPIC GROUP
"""

import os
import sys
import uuid

import rocketmq
from rocketmq.v5.util.misc import Misc

# The original learns the machine's address by dialling a public DNS server.
Misc.get_local_ip = staticmethod(lambda: "127.0.0.1")

endpoint, access_key, secret_key, topic, group = sys.argv[1:]
credentials = rocketmq.Credentials(access_key, secret_key)
config = rocketmq.ClientConfiguration(endpoint, credentials, request_timeout=30)
producer = rocketmq.Producer(config, (topic,))
producer.startup()
subscription = {topic: rocketmq.FilterExpression()}
consumer = rocketmq.SimpleConsumer(config, group, subscription, await_duration=5)
consumer.startup()

message = rocketmq.Message()
message.topic = topic
message.body = uuid.uuid4().bytes
producer.send(message)
bodies = []
while message.body not in bodies:
    for delivery in consumer.receive(32, 30) or []:
        consumer.ack(delivery)
        bodies.append(delivery.body)
print("received", flush=True)

sys.stdin.read()
os._exit(0)
