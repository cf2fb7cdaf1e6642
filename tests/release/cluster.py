"""A mock cluster for each example, and what a sender and a consumer must do on it."""

import json
from contextlib import contextmanager

from support import NEW, PREFIX, case, eventually, run, running

ORDERS = {"ROCKETMQ_TOPIC": "orders", "ROCKETMQ_GROUP": "order-workers"}


class Cluster:
    def __init__(self, address):
        self.address = address
        self.variables = {
            "LD_LIBRARY_PATH": str(PREFIX / "lib"),
            # The release's examples/config reads this one.
            "RMQ_ENDPOINT": address,
            "ROCKETMQ_ENDPOINTS": address,
            "ROCKETMQ_SSL_ENABLED": "false",
            "ROCKETMQ_CALLBACK_TIMEOUT": "60s",
            "ROCKETMQ_REQUEST_TIMEOUT": "60s",
            "ROCKETMQ_STARTUP_TIMEOUT": "60s",
        }

    def rmqctl(self, *words, stdin=""):
        variables = self.variables | {"ROCKETMQ_PULL_ENDPOINTS": self.address}
        output = run([NEW, *words, "--json"], variables, stdin=stdin)
        return [json.loads(line) for line in output.splitlines()]

    def messages(self, topic="orders"):
        return self.rmqctl("peek", "--topic", topic)


@contextmanager
def cluster(name, *flags):
    """A case, with a new cluster."""
    with running([NEW, "mock", "--json", "--listen=127.0.0.1:0", *flags]) as mock:
        address = json.loads(mock.wait_for("ready"))["listen"]
        with case(name):
            yield Cluster(address)


def prints(name, command, expected, variables=None):
    with cluster(name) as mock:
        output = run(command, mock.variables | (variables or {}))
        assert output == expected, output


def sends(name, command, expected, variables=ORDERS, stdin="", kind="normal", **fields):
    """The example stores one message with these fields. `{id}` in its output is that message's."""
    with cluster(name, f"--topic=orders:{kind}") as mock:
        output = run(command, mock.variables | variables, stdin=stdin)
        [message] = mock.messages()
        assert output == expected.format(id=message["message_id"]), output
        assert fields.items() <= message.items(), message


def consumes(name, command, expected, variables=ORDERS, signal=None):
    """The example prints the message `hello` and acknowledges it, and then stops when told to."""
    # Only a FIFO group's lag counts a message until it is acknowledged.
    with cluster(name, "--group=order-workers:fifo") as mock:
        [sent] = mock.rmqctl("send", "--topic=orders", stdin="hello\n")
        expected = expected.format(id=sent["message_id"])
        lag = ["lag", "--topic=orders", "--group=order-workers"]
        with running(command, mock.variables | variables) as example:
            example.wait_for(expected)
            eventually(lambda: mock.rmqctl(*lag)[0]["ready"] == 0)
            assert example.finish(signal) == expected
