"""Programs that never close their producer. The server must have the messages once they end."""

import json
import os
import socket
import subprocess
import sys
import textwrap
import uuid

import pytest
from support import PATIENCE, REPOSITORY, run

TOPIC, COUNT = "python-exit", 20
# One FIFO group is sent one message at a time, so most are unsent when `submit` has returned.
PRELUDE = """
import asyncio, atexit, concurrent.futures, gc, multiprocessing, threading
import rmqcore, rmqcore.aio

messages = [
    rmqcore.Message({topic!r}, f"{name} {{n}}", message_group={name!r}) for n in range({count})
]
made = []

def connect():
    made.append(rmqcore.Producer(**{options!r}))
    made[-1].start()

def submit():
    if not made:
        connect()
    return [made[0].submit(message) for message in messages][-1]

def work():
    submit()

async def submit_on_a_loop():
    producer = rmqcore.aio.Producer(**{options!r})
    await producer.start()
    for message in messages:
        await producer.submit(message)
    return producer

def work_after_the_main_thread():
    threading.Thread(target=lambda: (threading.main_thread().join(), submit())).start()

def work_in_an_exit_hook():
    connect()
    atexit.register(submit)

def in_a_process(method, target):
    process = multiprocessing.get_context(method).Process(target=target)
    process.start()
    process.join()
    assert process.exitcode == 0

def application(environ, start_response):
    submit()
    start_response("204 No Content", [])
    return []
"""


class Program:
    def __init__(self, folder):
        self.path, self.name = folder / "program.py", uuid.uuid4().hex
        options = {
            "endpoints": os.environ["RMQ_TEST_ENDPOINT"],
            "tls": {"ca_file": os.environ["RMQ_TEST_CA_FILE"]},
            **{f"{what}_timeout": "60s" for what in ("startup", "request", "send", "close")},
        }
        self.prelude = PRELUDE.format(topic=TOPIC, name=self.name, count=COUNT, options=options)
        self.path.write_text(self.prelude)

    def run(self, main, at_import=""):
        main = textwrap.indent(textwrap.dedent(main), "    ")
        self.path.write_text(f"{self.prelude}\n{at_import}\nif __name__ == '__main__':\n{main}\n")
        result = run(sys.executable, self.path)
        assert result.stderr == ""
        self.assert_all_are_stored()
        return result.stdout

    def assert_all_are_stored(self):
        dump = run(REPOSITORY / "scripts/rocketmq", "dump", TOPIC).stdout
        bodies = [json.loads(line)["body"] for line in dump.splitlines() if self.name in line]
        assert bodies == [f"{self.name} {n}" for n in range(COUNT)]


@pytest.fixture
def program(tmp_path):
    return Program(tmp_path)


@pytest.mark.parametrize(
    "main",
    [
        "submit(); made.clear(); gc.collect()",
        "submit(); raise SystemExit",
        "producer = asyncio.run(submit_on_a_loop())",
        "asyncio.run(submit_on_a_loop()); gc.collect()",
        "in_a_process('spawn', work_in_an_exit_hook)",
    ],
)
def test_an_exit_flushes(program, main):
    program.run(main)


def test_an_exit_waits_for_done_callbacks(program):
    main = """
        import time
        submit().add_done_callback(lambda done: (time.sleep(0.5), print(done.result().topic)))
    """
    assert program.run(main) == f"{TOPIC}\n"


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
@pytest.mark.parametrize(
    "main",
    [
        "in_a_process(method, work)",
        "in_a_process(method, work_after_the_main_thread)",
        "pool = context.Pool(1); pool.apply(work); pool.close(); pool.join()",
        "with concurrent.futures.ProcessPoolExecutor(1, context) as pool: pool.submit(work)",
    ],
)
def test_a_workers_exit_flushes(program, method, main):
    program.run(f"method = {method!r}; context = multiprocessing.get_context(method)\n{main}")


def test_a_worker_flushes_a_producer_that_it_made_on_import(program):
    main = "multiprocessing.set_forkserver_preload([]); in_a_process('forkserver', work)"
    program.run(main, at_import="connect()")


@pytest.mark.parametrize(
    "flags", [[], ["--preload"], ["--threads", "2"], ["--worker-class", "gevent"]]
)
def test_a_gunicorn_worker_flushes_at_sigterm(program, flags):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "gunicorn", "--bind", f"fd://{listener.fileno()}", *flags]
        with subprocess.Popen(
            [*command, "program:application"], cwd=program.path.parent, pass_fds=[listener.fileno()]
        ) as server:
            try:
                with socket.create_connection(listener.getsockname(), PATIENCE) as client:
                    client.sendall(b"GET / HTTP/1.0\r\n\r\n")
                    assert b" 204 " in client.recv(4096)
            finally:
                server.terminate()
    assert server.returncode == 0
    program.assert_all_are_stored()
