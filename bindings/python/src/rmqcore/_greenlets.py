"""Waiting and calling back on gevent's greenlets, for the blocking clients."""

import functools
import gc
import os
import socket
import traceback

from . import _gevent
from ._dispatcher import Dispatcher
from ._native import Function
from ._platform import after_fork
from ._queue import Event, Queue
from ._scheduler import Action, Job, Responder
from ._threads import THREADS, BlockingWaiter, Threads, run_blocking


class _Waiter(BlockingWaiter):
    """All share one queue, so that a waiting greenlet takes no file descriptor."""

    def __init__(self, queue: Queue) -> None:
        from gevent.event import AsyncResult

        self._queue, self._tag, self._arrived = queue, 0, AsyncResult()

    def begin(self, function: Function, arguments: tuple[object, ...]) -> None:
        self._tag = self._queue.begin(self._arrived.set, function, arguments)

    def wait(self) -> Event:
        return self._arrived.get()  # type: ignore[no-any-return]

    def release(self) -> None:
        if self._tag in self._queue.operations:
            self._queue.cancel(self._tag)


class _Greenlets(Threads):
    """One for the process, on the main thread's hub. Each callback gets a new greenlet."""

    def __init__(self) -> None:
        import gevent.socket

        self._gevent, self._loop, self._process = gevent, gevent.get_hub().loop, os.getpid()
        self._results = Dispatcher("rmqcore-results", self)

    def waiter(self) -> BlockingWaiter:
        return _Waiter(self._results.queue)

    def consume(self, tag: int, respond: Responder, on_loop_closed: Action) -> tuple[Queue, Action]:
        queue = self._results.queue
        queue.handlers[tag] = lambda event: self._gevent.spawn(lambda: run_blocking(respond(event)))
        return queue, lambda: queue.handlers.pop(tag, None)

    def spawn(self, job: Job) -> None:
        # The caller is a native thread if the first client was made before the patch.
        self._loop.run_callback_threadsafe(self._gevent.spawn, lambda: run_blocking(job()))

    def dedicate(self, name: str, job: Job) -> None:
        self.spawn(job)

    async def receive(self, reader: socket.socket) -> bytes:
        self._gevent.socket.wait_read(reader.fileno())
        # Unlike threads, greenlets survive a fork, and would take the parent's wake-ups.
        if self._process != os.getpid():
            raise self._gevent.GreenletExit
        return reader.recv(4096)

    def describe_tasks(self) -> str:
        return "".join(
            f"{each!r}:\n{''.join(traceback.format_stack(each.gr_frame))}"
            for each in gc.get_objects()
            # Not `isinstance`, which would ask every lazy proxy in the process for its class.
            if issubclass(type(each), self._gevent.hub.RawGreenlet) and each.gr_frame
        )


_greenlets = functools.cache(_Greenlets)
after_fork(_greenlets.cache_clear)


def greenlets_or(threads: Threads = THREADS) -> Threads:
    """The scheduler for the caller: that of greenlets if it is one."""
    return _greenlets() if _gevent.is_active() else threads
