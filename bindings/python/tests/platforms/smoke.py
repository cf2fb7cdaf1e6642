"""Uses the installed package against the mock cluster. It needs only the standard library."""

import _thread
import asyncio
import faulthandler
import os
import platform
import queue
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import rmqcore
from rmqcore import Change, Message, ReceivedMessage, aio
from rmqcore.testing import MockCluster

HUNG_SECONDS = 120
# Longer than a push consumer keeps a thread without work.
IDLE_SECONDS = 1.3


def blocking_clients(mock: MockCluster) -> None:
    pushed: queue.Queue[ReceivedMessage] = queue.Queue()
    with (
        rmqcore.Producer(load_external=True) as producer,
        rmqcore.PushConsumer(load_external=True, group="push", topic="a", listener=pushed.put),
        rmqcore.SimpleConsumer(load_external=True, group="simple", topic="a") as simple,
    ):
        receipt = producer.send(Message("a", "héllo", tag="paid", properties={"k": "v"}))
        [received] = simple.receive(1)
        simple.ack(received)
        for each in (received, pushed.get()):
            fields = each.message_id, each.body.decode(), each.tag, each.properties
            assert fields == (receipt.message_id, "héllo", "paid", {"k": "v"}), fields
        time.sleep(IDLE_SECONDS)
        assert producer.submit(Message("a", "later")).result().message_id == pushed.get().message_id
    assert [each.body for each in mock.backlog("a", "simple")] == [b"later"]
    assert not mock.backlog("a", "push")


async def asyncio_clients(mock: MockCluster) -> None:
    pushed: asyncio.Queue[ReceivedMessage] = asyncio.Queue()
    changes: asyncio.Queue[Change] = asyncio.Queue()
    async with (
        aio.Producer(load_external=True) as producer,
        aio.PushConsumer(load_external=True, group="push", topic="b", listener=pushed.put),
        aio.SimpleConsumer(load_external=True, group="simple", topic="b") as simple,
    ):
        receipts = await asyncio.gather(*(producer.send(Message("b", "x")) for _ in range(50)))
        sent = sorted(each.message_id for each in receipts)
        assert sorted([(await pushed.get()).message_id for _ in sent]) == sent
        [received] = await simple.receive(1)
        await simple.ack(received)
        producer.on_change("max-attempts", changes.put)
        await producer.set("max-attempts", 7)
        assert (await changes.get()).new == "7"
    assert (len(mock.backlog("b", "push")), len(mock.backlog("b", "simple"))) == (0, 49)


def the_end_of_a_loop(mock: MockCluster) -> None:
    """A task that `asyncio.run` cancels can still send, and a push consumer left open closes."""
    consumer = aio.PushConsumer(load_external=True, group="push", topic="d", listener=print)
    tasks = []

    async def send_when_cancelled(started: asyncio.Event) -> None:
        async with aio.Producer(load_external=True) as producer:
            try:
                started.set()
                await asyncio.Event().wait()
            finally:
                await producer.send(Message("c", "last"))

    async def main() -> None:
        await consumer.start()
        tasks.append(asyncio.create_task(send_when_cancelled(started := asyncio.Event())))
        await started.wait()

    asyncio.run(main())
    assert [each.body for each in mock.messages("c")] == [b"last"]
    assert consumer.is_closing


def ctrl_c_ends(wait: Callable[[], object]) -> None:
    # This leaves a flag and interrupts no system call, which is what Ctrl-C does on Windows.
    try:
        threading.Timer(0.2, _thread.interrupt_main).start()
        wait()
    except KeyboardInterrupt:
        return
    raise AssertionError("the wait ended by itself")


def ctrl_c(mock: MockCluster) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    mock.inject("SendMessage", topic="e", delay=timedelta(hours=1))
    with rmqcore.Producer(load_external=True, send_timeout="1h", request_timeout="1h") as producer:
        ctrl_c_ends(lambda: producer.send(Message("e", "x")))
        ctrl_c_ends(producer.wait_closed)
        future = producer.submit(Message("e", "x"))
        # On Linux this wait is the standard library's, which only a real signal ends.
        if not rmqcore._platform.SIGNALS_END_WAITS:
            ctrl_c_ends(future.result)
            ctrl_c_ends(future.exception)
        mock.clear_faults()
        assert future.result(HUNG_SECONDS).topic == "e"


def a_file_and_an_error() -> None:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "réglages.properties")
        file.write_text("max-attempts=5\n")
        builder = rmqcore.ConfigBuilder(rmqcore.ClientType.PRODUCER).load_env()
        assert builder.load_file(file).build().get("max-attempts") == "5"
    try:
        builder.load_file(file).build()
    except rmqcore.ConfigError as error:
        assert file.name in str(error), error
    else:
        raise AssertionError("a missing file was accepted")


def main() -> None:
    faulthandler.dump_traceback_later(HUNG_SECONDS, exit=True)
    with MockCluster() as mock:
        os.environ.update(mock.environ, ROCKETMQ_LOG_LEVEL="error")
        blocking_clients(mock)
        asyncio.run(asyncio_clients(mock))
        the_end_of_a_loop(mock)
        ctrl_c(mock)
        a_file_and_an_error()
    print(f"Python {platform.python_version()} on {rmqcore._platform.this_platform()}")


if __name__ == "__main__":
    main()
