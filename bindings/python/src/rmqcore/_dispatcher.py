"""Moves events from the core's completion queues to Python code.

The core never calls into Python. A `Dispatcher` drains one queue. The process has one for
completions and requests and one for log records, and a client with `on_change` or `on_event`
listeners has another. Each is waiting (on its `WakeSocket`), draining (it handles the queued
events in order, then the posted actions), stopping (after `stop`: one last drain), or finished.
On asyncio, completions and requests go to the loop's `LoopDispatcher` instead. Under gevent, each
dispatcher is a greenlet.

Invariant: the completions dispatcher runs none of the application's code, so every operation
completes however stuck that code is. It hands requests to a `CallbackLimiter`. The others do run
such code, which leaves the backlog of a slow logger or listener in the core's bounded queue.
"""

import collections
import sys
import threading
from _thread import RLock
from collections.abc import Callable
from types import CoroutineType

from . import _abi as abi
from ._queue import Event, Queue, WakeSocket, answer
from ._scheduler import Responder, Scheduler, Signal

_MAX_POSTED = 1024
_CALLS_AT_ONCE = 8


class Dispatcher:
    """Handles the events of its own queue in order. Behind a slow handler they wait in the core."""

    def __init__(self, name: str, scheduler: Scheduler) -> None:
        self.queue, self.finished = Queue(), False
        self._scheduler, self._wakeup = scheduler, WakeSocket(self.queue)
        self._posted: collections.deque[Callable[[], object]] = collections.deque()
        self._taken: collections.deque[Event] = collections.deque()
        self._thread: int | None = None
        scheduler.dedicate(name, self._run)

    def post(self, action: Callable[[], object]) -> None:
        """Runs `action` after the events that are queued now, unless too many wait."""
        if len(self._posted) < _MAX_POSTED:
            self.then(action)

    def then(self, action: Callable[[], object]) -> None:
        """Like `post`, for what must not be dropped."""
        self._posted.append(action)
        self._wakeup.wake()

    def is_current(self) -> bool:
        """For a dispatcher with a thread of its own, whether that is the caller's."""
        return self._thread == threading.get_ident()

    def caught_up(self) -> Signal:
        """Set once the events that are queued now have been handled; on its own thread, now."""
        signal = Signal()
        if self.is_current():
            signal.set()
        else:
            self.then(signal.set)
        return signal

    def stop(self) -> None:
        """Never blocks. What is queued is still handled."""
        self._wakeup.shut_down()

    async def _run(self) -> None:
        try:
            is_open, drained = True, True
            while is_open or not drained:
                try:
                    if drained:
                        is_open = bool(await self._scheduler.receive(self._wakeup.reader))
                    await self._drain()
                    drained = True
                except (KeyboardInterrupt, SystemExit) as interrupt:
                    # On a greenlet it goes on, as the flush at exit still needs it.
                    drained = False
                    self._scheduler.pass_on(interrupt)
        finally:
            self.finished = True
            self.stop()
            self._wakeup.reader.close()
            self.queue.handlers.clear()

    async def _drain(self) -> None:
        self._thread, posted = threading.get_ident(), len(self._posted)
        while self._taken or self._take():
            try:
                work = self.queue.dispatch(self._taken.popleft())
            except Exception as fault:
                # Other clients may depend on this dispatcher.
                sys.excepthook(type(fault), fault, fault.__traceback__)
                continue
            if type(work) is CoroutineType:
                await self._scheduler.isolate(work)
        for _ in range(posted):
            self._posted.popleft()()

    def _take(self) -> bool:
        self._taken.extend(self.queue.poll())
        return bool(self._taken)


class CallbackLimiter:
    """Runs one callback for claimed requests, up to 8 at once and in order.

    The core's cap on claims bounds those that wait. Each is answered, also if it never runs.
    """

    def __init__(self, scheduler: Scheduler, respond: Responder) -> None:
        self._scheduler, self._respond = scheduler, respond
        self._waiting: collections.deque[Event] = collections.deque()
        self._lock, self._free = RLock(), _CALLS_AT_ONCE

    def submit(self, request: Event) -> None:
        """Raises RuntimeError if no thread can be started. With no worker left, requests fail."""
        with self._lock:
            self._waiting.append(request)
            if not self._free:
                return
            self._free -= 1
        try:
            self._scheduler.spawn(self._work)
        except RuntimeError:
            with self._lock:
                self._free += 1
                if self._free == _CALLS_AT_ONCE:
                    self.fail_waiting()
            raise

    def fail_waiting(self) -> None:
        with self._lock:
            while self._waiting:
                answer(self._waiting.popleft(), abi.RMQ_ANSWER_FAILED)

    async def _work(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._free += 1
                    return
                request = self._waiting.popleft()
            try:
                await self._scheduler.isolate(self._respond(request))
            finally:
                # A task that is cancelled before its first step has not answered. Any other has,
                # and the core ignores a second answer.
                answer(request, abi.RMQ_ANSWER_FAILED)
