"""The threads of a push consumer, fed with changes of a key in place of messages."""

import contextlib
import itertools
import threading

import pytest
from support import PATIENCE, until

import rmqcore
from rmqcore import _native, _pool


@pytest.fixture
def feed(offline, monkeypatch):
    """Gives a function that runs `handle` for bursts of `width` events."""
    # So that every call counts as quick, however busy the machine is.
    monkeypatch.setattr(_pool, "_QUICK_SECONDS", PATIENCE)
    client, numbers = rmqcore.Producer(**offline), itertools.count()
    client.register("custom.n")

    def start(handle, width):
        listeners = _pool.ListenerPool(handle)
        pools.callback(listeners.stop)
        for _ in range(width):
            arguments = (
                client._runtime.handle,
                _native.text("custom.n"),
                listeners.queue.handle,
                1,
                None,
            )
            _native.call(_native.lib.rmq_client_listen, *arguments)
        return lambda: client.set("custom.n", next(numbers))

    with contextlib.ExitStack() as pools:
        yield start


@pytest.mark.parametrize("quick_calls", [0, 100])
@pytest.mark.parametrize("width", [1, 10])
async def test_calls_that_block_hold_up_no_others(feed, quick_calls, width):
    calls, together, passed = itertools.count(), threading.Barrier(10), []

    def handle(_):
        if next(calls) >= quick_calls:
            together.wait(PATIENCE)
        passed.append(True)

    burst = feed(handle, width)
    for _ in range((quick_calls + 10) // width):
        burst()
    await until(lambda: len(passed) == quick_calls + 10)


async def test_quick_calls_need_no_thread_each(feed, monkeypatch):
    # On a busy machine calls would seem to stall, and each stall starts threads.
    monkeypatch.setattr(_pool, "_STALL_SECONDS", PATIENCE)
    started, handled, start = [], [], _pool.ListenerPool._start_thread
    monkeypatch.setattr(_pool.ListenerPool, "_start_thread", lambda *of: started.append(start(*of)))
    feed(handled.append, 2000)()
    await until(lambda: len(handled) == 2000)
    assert len(started) < 200


async def test_work_resumes_after_the_threads_have_gone(feed):
    threads = []
    burst = feed(lambda _: threads.append(threading.current_thread()), 1)
    burst()
    await until(lambda: threads and not threads[0].is_alive())
    burst()
    await until(lambda: len(threads) == 2)
