"""Waiting and calling back on threads."""

import ctypes
import functools
import inspect
import os
import socket
import threading
import types
from collections.abc import Callable, Coroutine, Generator
from typing import Any, Concatenate, ParamSpec, TypeVar

from . import _pool
from ._native import Function, call, uint64
from ._queue import FOREVER, Event, Queue, WakeSocket
from ._scheduler import Action, Job, Responder, Signal

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")

# Python handles signals only between calls, so this is the longest that it waits in the core.
_SLICE = ctypes.c_int64.from_param(50)
_TAG = 1
_TAG_IN = uint64(_TAG)
_NEEDS_AIO = "an `async` callback needs a client from rmqcore.aio"


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that blocks instead of suspending."""
    try:
        work.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise AssertionError("a blocking operation was suspended")


def blocking(
    operation: Callable[Concatenate[S, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[S, P], T]:
    """Makes the blocking method for an operation."""

    @functools.wraps(operation)
    def method(self: S, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        return run_blocking(operation(self, *arguments, **keywords))

    return method


class _Waiter:
    """The caller polls a queue of its own, so no dispatcher thread is involved."""

    def __init__(self) -> None:
        self._queue, self._in_flight = Queue(), False

    def begin(self, function: Function, arguments: tuple[object, ...]) -> None:
        self._in_flight = True
        call(function, *arguments, self._queue.parameter, _TAG_IN)

    def wait(self) -> Event:
        raw = self._queue.take(_SLICE) or self._wait_long()
        self._in_flight = False
        return Event(raw, 0)

    async def completion(self) -> Event:
        return self.wait()

    def release(self) -> None:
        if self._in_flight:
            self._queue.cancel(_TAG)
        else:
            _per_thread.idle_waiters.append(self)

    def _wait_long(self) -> bytes:
        if threading.current_thread() is not threading.main_thread():
            return self._queue.take(FOREVER)
        # A signal interrupts the wait for a socket.
        wakeup = WakeSocket(self._queue)
        try:
            wakeup.reader.recv(1)
        finally:
            wakeup.shut_down()
        return self._queue.take(FOREVER)


class _PerThread(threading.local):
    def __init__(self) -> None:
        # More than one, as a signal handler may call a client while its thread waits in another.
        self.idle_waiters: list[_Waiter] = []


_per_thread = _PerThread()
# Only the forking thread survives, and its queues belong to the parent.
os.register_at_fork(after_in_child=lambda: _per_thread.idle_waiters.clear())


@types.coroutine
def _suspend(until_readable: socket.socket) -> Generator[socket.socket, None, None]:
    yield until_readable


def _step(work: Coroutine[Any, Any, None]) -> None:
    try:
        reader = work.send(None)
    except StopIteration:
        return
    _pool.shared.run_when_readable(reader, functools.partial(_step, work))


class Threads:
    # Signal handlers run on the main thread, and callbacks never do.
    interrupts: tuple[type[BaseException], ...] = ()

    def waiter(self) -> _Waiter:
        idle = _per_thread.idle_waiters
        return idle.pop() if idle else _Waiter()

    def request_queue(self, completions: Queue) -> Queue:
        return completions

    def consume(self, tag: int, respond: Responder, on_loop_closed: Action) -> tuple[Queue, Action]:
        listeners = _pool.ListenerPool(lambda event: run_blocking(respond(event)))
        return listeners.queue, listeners.stop

    def spawn(self, job: Job) -> None:
        _pool.shared.run(lambda: run_blocking(job()))

    def dedicate(self, name: str, job: Job) -> None:
        _step(job())

    async def isolate(self, work: Coroutine[Any, Any, None]) -> None:
        await work

    def check_callback(self, callback: Callable[..., object]) -> None:
        if inspect.iscoroutinefunction(callback):
            raise TypeError(_NEEDS_AIO)

    async def outcome(self, returned: object) -> object:
        if inspect.iscoroutine(returned):
            returned.close()
            raise TypeError(_NEEDS_AIO)
        return returned

    async def receive(self, reader: socket.socket) -> bytes:
        await _suspend(reader)
        return reader.recv(4096)

    async def wait(self, signal: Signal, seconds: float | None = None) -> None:
        latch = threading.Lock()
        latch.acquire()
        with signal.calling(latch.release):
            latch.acquire(timeout=-1 if seconds is None else max(seconds, 0))

    def describe_tasks(self) -> str:
        return ""


class OwnThread(Threads):
    """For a dispatcher that must work even when no new thread can start, as at exit."""

    def dedicate(self, name: str, job: Job) -> None:
        threading.Thread(target=lambda: run_blocking(job()), name=name, daemon=True).start()

    async def receive(self, reader: socket.socket) -> bytes:
        return reader.recv(4096)


THREADS = Threads()
