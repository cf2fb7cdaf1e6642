"""The example applications get SIGTERM in the middle of their work, and must lose nothing."""

import asyncio
import contextlib
import http.client
import itertools
import json
import os
import socket
import subprocess
import sys
import uuid

import pytest
from support import PATIENCE, REPOSITORY, SDK, run, until

import rmqcore

ROCKETMQ = REPOSITORY / "scripts/rocketmq"
FASTAPI, FLASK = SDK / "examples/fastapi_orders", SDK / "examples/flask_shop"


@pytest.fixture
def topic(monkeypatch):
    """A new topic and a group of the same name, which the environment then names."""
    name = f"python-{uuid.uuid4().hex[:12]}"
    run(ROCKETMQ, "create", "--topic", name, "--group", name)
    variables = {"TOPIC": name, "GROUP": name, "ENDPOINTS": os.environ["RMQ_TEST_ENDPOINT"]}
    variables |= {"TLS_CA_FILE": os.environ["RMQ_TEST_CA_FILE"], "REQUEST_TIMEOUT": "20s"}
    variables |= {"STARTUP_TIMEOUT": "25s", "CLOSE_TIMEOUT": "25s"}
    for key, value in variables.items():
        monkeypatch.setenv(f"ROCKETMQ_{key}", value)
    return name


@contextlib.contextmanager
def running(folder, *arguments, **options):
    with subprocess.Popen([sys.executable, *arguments], cwd=folder, text=True, **options) as child:
        try:
            yield child
        finally:
            # Not a kill, which would leave Gunicorn's workers behind.
            child.terminate()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def order(name):
    return json.dumps({"id": name, "item": "book"})


def request(port, method, path, body=None):
    """The status, or None if the server has gone."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
        connection.request(method, path, body, {"Content-Type": "application/json"})
        return connection.getresponse().status
    return None


async def assert_sigterm_loses_no_request(server, port, paths, topic):
    accepted, numbers = [], itertools.count()

    def keep_posting(path):
        while (number := next(numbers)) < 20_000:
            if (status := request(port, "POST", path, order(str(number)))) != 202:
                return status
            accepted.append(str(number))
        return "the server did not stop"

    await until(lambda: request(port, "GET", "/ready") == 200)
    loop = asyncio.get_running_loop()
    callers = [loop.run_in_executor(None, keep_posting, path) for path in paths * 2]
    await until(lambda: len(accepted) >= 100)
    server.terminate()
    assert set(await asyncio.gather(*callers)) == {None}
    assert server.wait(PATIENCE) == 0
    dump = run(ROCKETMQ, "dump", topic).stdout.splitlines()
    assert set(accepted) <= {json.loads(json.loads(line)["body"])["id"] for line in dump}


async def test_the_fastapi_service_stores_every_order_that_it_accepts(topic):
    port = free_port()
    with running(FASTAPI, "orders_api.py", env=os.environ | {"PORT": str(port)}) as server:
        await assert_sigterm_loses_no_request(server, port, ["/orders"] * 2, topic)


@pytest.mark.parametrize("flags", ["--preload", "--worker-class=gevent", "--preload -k gevent"])
async def test_the_flask_shop_stores_every_request_that_it_accepts(topic, flags):
    port = free_port()
    gunicorn = "-m", "gunicorn", "--workers=2", f"--bind=127.0.0.1:{port}", *flags.split()
    with running(FLASK, *gunicorn, "shop:app", stderr=subprocess.PIPE) as server:
        await assert_sigterm_loses_no_request(server, port, ["/orders", "/clicks"], topic)
        log = server.stderr.read()
    # The master exits with 0 whatever its workers do, but logs any other status of theirs.
    assert (log.count("Worker exiting"), "ERROR" in log, "Traceback" in log) == (2, False, False), (
        log
    )


def test_the_worker_finishes_what_it_has_begun_and_leaves_the_rest(topic, monkeypatch):
    orders = {str(number) for number in range(40)}
    with rmqcore.Producer(load_external=True) as producer:
        producer.send_many(rmqcore.Message(topic, order(each)) for each in orders)
    monkeypatch.setenv("ROCKETMQ_CONSUMPTION_THREAD_COUNT", "2")
    with running(FASTAPI, "orders_worker.py", stdout=subprocess.PIPE) as worker:
        lines = [worker.stdout.readline()]
        worker.terminate()
        lines += worker.stdout
        assert worker.wait(PATIENCE) == 0
    begun, shipped = (
        {line.split()[1] for line in lines if line.startswith(word)}
        for word in ("shipping", "shipped")
    )
    assert set() < begun == shipped < orders

    left = set()
    with rmqcore.SimpleConsumer(load_external=True) as consumer:
        while left | shipped != orders:
            messages = consumer.receive(32)
            left |= {json.loads(each.body)["id"] for each in messages}
            consumer.ack_many(messages)
    assert not left & shipped
