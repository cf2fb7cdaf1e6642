import os
import uuid

import pytest
from support import PATIENCE, done

import rmqcore


class Suite:
    """One test's share of the server. Its tag tells its messages from those of other tests."""

    def __init__(self, api):
        self.api, self.tag = api, uuid.uuid4().hex
        self.prefix = "pyasync-" if api.is_async else "python-"
        self.options = {
            "endpoints": os.environ["RMQ_TEST_ENDPOINT"],
            "tls": {"ca_file": os.environ["RMQ_TEST_CA_FILE"]},
            "request_timeout": f"{PATIENCE // 2}s",
            "startup_timeout": f"{PATIENCE}s",
        }

    def message(self, topic, body, **fields):
        return rmqcore.Message(self.prefix + topic, body, tag=self.tag, **fields)

    def producer(self, **options):
        return self.api.using(self.api.Producer(**self.options, **options))

    def subscribed(self, topic, group):
        return self.options | {
            "topic": self.prefix + topic,
            "tag": self.tag,
            "group": self.prefix + group,
        }

    def consumer(self, topic, group):
        return self.api.using(self.api.SimpleConsumer(**self.subscribed(topic, group)))

    def push_consumer(self, topic, group, listener, **options):
        listener = self.api.callback(listener)
        return self.api.PushConsumer(**self.subscribed(topic, group), listener=listener, **options)

    async def take(self, consumer, count):
        """Receives and acknowledges until there are `count` messages."""
        messages = []
        while len(messages) < count:
            batch = await done(consumer.receive(32))
            await done(consumer.ack_many(batch))
            messages += batch
        return messages


@pytest.fixture
def suite(api):
    return Suite(api)
