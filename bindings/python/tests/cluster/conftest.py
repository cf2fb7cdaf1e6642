import os
import time
import uuid
from datetime import timedelta

import pytest
from support import PATIENCE, REPOSITORY, done, run

import rmqcore

BRIEFLY = timedelta(milliseconds=200)


class Cluster:
    """One test's share of the cluster: a topic and a group of its own."""

    def __init__(self, api):
        self.api, name = api, f"python-{uuid.uuid4().hex[:12]}"
        self.topic, self.group = name, f"{name}-group"
        self.options = {
            "endpoints": os.environ["RMQ_TEST_ENDPOINT"],
            "tls.ca_file": os.environ["RMQ_TEST_CA_FILE"],
            "access_key": os.environ["RMQ_TEST_ACCESS_KEY"],
            "secret_key": os.environ["RMQ_TEST_SECRET_KEY"],
            "request_timeout": f"{PATIENCE // 2}s",
            "startup_timeout": f"{PATIENCE}s",
        }

    def create(self, topic=":NORMAL:1", group="", *more):
        """`topic` and `group` are what follows their names. A queue count is for each broker."""
        names = "--topic", self.topic + topic, "--group", self.group + group
        run(REPOSITORY / "scripts/rocketmq", "create", *names, *more)

    def send(self, *bodies, **fields):
        with rmqcore.Producer(**self.options) as producer:
            return [producer.send(rmqcore.Message(self.topic, body, **fields)) for body in bodies]

    def pull_consumer(self, **options):
        return self.api.using(self.api.PullConsumer(**self.options | options))

    def simple_consumer(self, **options):
        names = {"topic": self.topic, "group": self.group, "await_duration": "5s"}
        return self.api.using(self.api.SimpleConsumer(**self.options, **names, **options))

    def push_consumer(self, listener, **options):
        names = {"topic": self.topic, "group": self.group}
        return self.api.PushConsumer(**self.options, **names, listener=listener, **options)

    async def take(self, consumer, count):
        """Polls, or receives, until there are `count` messages."""
        messages, deadline = [], time.monotonic() + PATIENCE
        fetch = getattr(consumer, "poll", None) or consumer.receive
        while len(messages) < count:
            assert time.monotonic() < deadline, f"only {messages} came"
            messages += await done(fetch(count - len(messages)))
        return messages

    async def is_quiet(self, consumer):
        return await done(consumer.poll(1, timeout=BRIEFLY)) == []

    async def dead_letters(self, count):
        async with self.pull_consumer(topic=f"%DLQ%{self.group}") as consumer:
            letters = await self.take(consumer, count)
            assert await self.is_quiet(consumer)
        return {(each.original_topic, each.original_message_id, each.body) for each in letters}


@pytest.fixture
def cluster(api):
    return Cluster(api)
