"""Sends a message. ROCKETMQ_* variables say where: see docs/python.md."""

from rmqcore import Message, Producer

with Producer(load_external=True) as producer:
    receipt = producer.send(Message("", "hello", tag="greeting"))
    print("sent", receipt.message_id)
