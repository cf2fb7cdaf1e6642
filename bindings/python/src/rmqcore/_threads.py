"""Waiting and calling back on threads."""

import abc
import ctypes
import functools
import inspect
import math
import socket
import threading
import time
import types
from collections.abc import Callable, Coroutine, Generator
from typing import Any, Concatenate, ParamSpec, TypeVar

from . import _gevent, _pool
from ._errors import Error
from ._native import Function, call, uint64
from ._platform import SIGNALS_END_WAITS, after_fork, wait_readable
from ._queue import FOREVER, Event, Queue, WakeSocket
from ._scheduler import Action, Job, Responder, Signal

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")

# Python handles signals only between calls, so this is the longest that it waits in the core.
_SLICE = ctypes.c_int64.from_param(50)
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 3600.0 if SIGNALS_END_WAITS else 0.1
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


def block(attempt: Callable[[float], object], seconds: float = math.inf) -> None:
    """Repeats a timed wait until it succeeds, for up to `seconds` in all.

    A signal that arrives just before a system call does not interrupt it, and its handler runs only
    once the call returns. So no wait is endless. Each is twice the last, so that idling stays free.
    """
    deadline, pause = time.monotonic() + seconds, _FIRST_PAUSE_SECONDS
    while (left := deadline - time.monotonic()) > 0 and not attempt(min(pause, left)):
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


class BlockingWaiter(abc.ABC):
    """A `Waiter` that can also be used without a coroutine."""

    @abc.abstractmethod
    def begin(self, function: Function, arguments: tuple[object, ...]) -> None: ...

    @abc.abstractmethod
    def wait(self) -> Event: ...

    @abc.abstractmethod
    def release(self) -> None: ...

    async def completion(self) -> Event:
        return self.wait()


class _Waiter(BlockingWaiter):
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

    def release(self) -> None:
        if self._in_flight:
            self._queue.cancel(_TAG)
        else:
            _per_thread.idle_waiters.append(self)

    def _wait_long(self) -> bytes:
        if threading.current_thread() is not threading.main_thread():
            return self._queue.take(FOREVER)
        if not SIGNALS_END_WAITS:
            return self._wait_in_slices()
        # A signal interrupts the wait for a socket.
        try:
            wakeup = WakeSocket(self._queue)
        except Error:
            # No descriptor is free. The operation is under way, so its result is still owed.
            return self._wait_in_slices()
        try:
            block(functools.partial(wait_readable, [wakeup.reader.fileno()]))
        finally:
            wakeup.shut_down()
        return self._queue.take(FOREVER)

    def _wait_in_slices(self) -> bytes:
        while not (raw := self._queue.take(_SLICE)):
            pass
        return raw


class _PerThread(threading.local):
    def __init__(self) -> None:
        # More than one, as a signal handler may call a client while its thread waits in another.
        self.idle_waiters: list[_Waiter] = []


_per_thread = _PerThread()
# Only the forking thread survives, and its queues belong to the parent.
after_fork(lambda: _per_thread.idle_waiters.clear())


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
    def pass_on(self, cause: BaseException) -> None:
        # Signal handlers run on the main thread, and callbacks do so only as greenlets.
        _gevent.pass_on(cause)

    def waiter(self) -> BlockingWaiter:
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
        if _gevent.is_active():
            _gevent.wait(signal.calling, seconds)
            return
        latch = _gevent.native_lock()
        latch.acquire()
        with signal.calling(latch.release):
            block(
                lambda pause: latch.acquire(timeout=pause), math.inf if seconds is None else seconds
            )

    def describe_tasks(self) -> str:
        return ""


class OwnThread(Threads):
    """For a dispatcher that must work even when no new thread can start, as at exit."""

    def dedicate(self, name: str, job: Job) -> None:
        _gevent.start_native_thread(name, lambda: run_blocking(job()))

    async def receive(self, reader: socket.socket) -> bytes:
        return reader.recv(4096)


THREADS = Threads()
