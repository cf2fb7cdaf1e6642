"""Waiting and calling back on threads."""

import collections
import contextvars
import functools
import inspect
import os
import queue
import socket
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

from ._native import Function
from ._queue import Event, Queue, next_tag
from ._scheduler import Job, Signal

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")

# Python handles signals only between calls, so a wait in the core is cut into slices.
SLICE_MS = 50
_IDLE_SECONDS = 2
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
        self._queue = Queue()
        self._arrived: dict[int, Event] = {}

    def __enter__(self) -> "_Port":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._queue.operations or self._arrived:
            # Newest first, so that no message of a FIFO group leaves after a withdrawn one.
            for tag in reversed(self._queue.operations):
                self._queue.cancel(tag)
            self._queue.operations.clear()
        else:
            _per_thread.idle_ports.append(self)

    def begin(self, function: Function, *arguments: object) -> int:
        tag = next_tag()
        self._queue.begin(
            tag, functools.partial(self._arrived.__setitem__, tag), function, *arguments
        )
        return tag

    async def completion(self, tag: int) -> Event:
        while tag not in self._arrived:
            for event in self._queue.poll(SLICE_MS):
                self._queue.dispatch(event)
        return self._arrived.pop(tag)


class _PerThread(threading.local):
    def __init__(self) -> None:
        # More than one, as a signal handler may call a client while its thread waits in another.
        self.idle_ports: list[_Port] = []


class _Pool:
    """As many daemon threads as there are jobs. Its users bound their own jobs."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self._idle: collections.deque[None] = collections.deque()

    def run(self, job: Job) -> None:
        self._jobs.put(job)
        if not self._claim_idle():
            threading.Thread(target=self._work, name="rmqcore-worker", daemon=True).start()

    def _claim_idle(self) -> bool:
        try:
            self._idle.pop()
        except IndexError:
            return False
        return True

    def _work(self) -> None:
        while True:
            try:
                contextvars.Context().run(finish, self._jobs.get(timeout=_IDLE_SECONDS)())
            except queue.Empty:
                if self._claim_idle():
                    return
            else:
                self._idle.append(None)


_per_thread, _pool = _PerThread(), _Pool()


def _forget_the_parent() -> None:
    global _per_thread, _pool
    _per_thread, _pool = _PerThread(), _Pool()


os.register_at_fork(after_in_child=_forget_the_parent)


class Threads:
    def port(self) -> _Port:
        idle = _per_thread.idle_ports
        return idle.pop() if idle else _Port()

    def request_queue(self, pump: Queue) -> Queue:
        return pump

    def spawn(self, job: Job) -> None:
        _pool.run(job)

    def dedicate(self, name: str, job: Job) -> None:
        threading.Thread(target=lambda: finish(job()), name=name, daemon=True).start()

    async def isolate(self, work: Coroutine[Any, Any, None]) -> None:
        await work

    def check_callback(self, callback: Callable[..., object]) -> None:
        if inspect.iscoroutinefunction(callback):
            raise TypeError(_NEEDS_AIO)

    async def invoke(self, callback: Callable[..., object], *arguments: object) -> object:
        result = callback(*arguments)
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError(_NEEDS_AIO)
        return result

    async def receive(self, reader: socket.socket) -> bytes:
        reader.setblocking(True)
        return reader.recv(4096)

    async def wait(self, signal: Signal, seconds: float | None = None) -> None:
        latch = threading.Lock()
        latch.acquire()
        signal.then(latch.release)
        latch.acquire(timeout=-1 if seconds is None else max(seconds, 0))

    def describe_tasks(self) -> str:
        return ""


THREADS = Threads()
