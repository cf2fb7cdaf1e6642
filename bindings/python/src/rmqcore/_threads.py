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
from ._crew import Crew
from ._native import Function, call, uint64
from ._queue import FOREVER, Bell, Event, Queue
from ._scheduler import Action, Job, Responder, Signal

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")

# Python handles signals only between calls, so this is the longest that it waits in the core.
_SLICE = ctypes.c_int64.from_param(50)
_TAG = 1
_TAG_IN = uint64(_TAG)
_NEEDS_AIO = "an `async` callback needs a client from rmqcore.aio"


def finish(work: Coroutine[Any, Any, T]) -> T:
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
        return finish(operation(self, *arguments, **keywords))

    return method


class _Port:
    """The caller waits in the core, with no thread in between."""

    def __init__(self) -> None:
        self._queue, self._under_way = Queue(), False

    def begin(self, function: Function, arguments: tuple[object, ...]) -> None:
        self._under_way = True
        call(function, *arguments, self._queue.parameter, _TAG_IN)

    def wait(self) -> Event:
        raw = self._queue.take(_SLICE) or self._wait_long()
        self._under_way = False
        return Event(raw, 0)

    async def completion(self) -> Event:
        return self.wait()

    def leave(self) -> None:
        if self._under_way:
            self._queue.cancel(_TAG)
        else:
            _per_thread.idle_ports.append(self)

    def _wait_long(self) -> bytes:
        if threading.current_thread() is not threading.main_thread():
            return self._queue.take(FOREVER)
        # A signal interrupts the wait for a socket.
        bell = Bell(self._queue)
        try:
            bell.reader.recv(1)
        finally:
            bell.silence()
        return self._queue.take(FOREVER)


class _PerThread(threading.local):
    def __init__(self) -> None:
        # More than one, as a signal handler may call a client while its thread waits in another.
        self.idle_ports: list[_Port] = []


_per_thread = _PerThread()


def _forget_the_parent() -> None:
    global _per_thread
    _per_thread = _PerThread()


os.register_at_fork(after_in_child=_forget_the_parent)


@types.coroutine
def _give_up_the_thread(until_readable: socket.socket) -> Generator[socket.socket, None, None]:
    yield until_readable


def _step(work: Coroutine[Any, Any, None]) -> None:
    try:
        reader = work.send(None)
    except StopIteration:
        return
    _pool.run_when_readable(reader, functools.partial(_step, work))


class Threads:
    # Signal handlers run on the main thread, and callbacks never do.
    interrupts: tuple[type[BaseException], ...] = ()

    def port(self) -> _Port:
        idle = _per_thread.idle_ports
        return idle.pop() if idle else _Port()

    def request_queue(self, pump: Queue) -> Queue:
        return pump

    def consume(self, tag: int, respond: Responder, orphaned: Action) -> tuple[Queue, Action]:
        crew = Crew(lambda event: finish(respond(event)))
        return crew.queue, crew.stop

    def spawn(self, job: Job) -> None:
        _pool.run(lambda: finish(job()))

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
        await _give_up_the_thread(reader)
        return reader.recv(4096)

    async def wait(self, signal: Signal, seconds: float | None = None) -> None:
        latch = threading.Lock()
        latch.acquire()
        with signal.calling(latch.release):
            latch.acquire(timeout=-1 if seconds is None else max(seconds, 0))

    def describe_tasks(self) -> str:
        return ""


class OwnThread(Threads):
    """For a lane that must work even when no new thread can start, as at exit."""

    def dedicate(self, name: str, job: Job) -> None:
        threading.Thread(target=lambda: finish(job()), name=name, daemon=True).start()

    async def receive(self, reader: socket.socket) -> bytes:
        return reader.recv(4096)


THREADS = Threads()
