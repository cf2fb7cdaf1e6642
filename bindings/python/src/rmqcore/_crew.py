"""The threads behind a blocking push consumer."""

import collections
import contextvars
import ctypes
import threading
import time
from collections.abc import Callable

from . import _pool
from ._queue import Bell, Event, Queue

# While calls average less than this, waking another thread for the next costs more than it saves.
_QUICK_SECONDS = 50e-6
_AVERAGED_CALLS = 32
_STALL_SECONDS = 0.01
_LINGER = ctypes.c_int64.from_param(_pool.LINGER_SECONDS * 1000)


class Crew:
    """Runs `handle` for each event of its queue, on as few threads as keep them moving.

    The thread that has polled runs the events itself. While calls are slow, it first calls in
    another for the rest. Once they have been quick for a while it runs them all, and a lookout
    takes over if it stalls. Without events, no thread stays.
    """

    def __init__(self, handle: Callable[[Event], object]) -> None:
        self.queue, self._handle = Queue(), handle
        self._bell, self._polling = Bell(self.queue), threading.Lock()
        self._events: collections.deque[Event] = collections.deque()
        self._calls, self._average = 0, 2 * _QUICK_SECONDS
        self._summoned = self._watched = self._stopped = False
        self._polling.acquire()
        _pool.run_when_readable(self._bell.reader, self._resume)

    def stop(self) -> None:
        """Never blocks. No further call starts."""
        self._stopped = True
        self.queue.release()
        self._bell.silence()

    def _resume(self) -> None:
        self._bell.detach()
        self._bell.reader.recv(4096)
        self._polling.release()
        self._work()

    def _work(self) -> None:
        events, clock = self._events, time.perf_counter
        while not self._stopped:
            try:
                event = events.popleft()
            except IndexError:
                if self._poll():
                    continue
                return
            if self._average >= _QUICK_SECONDS:
                if not self._summoned and (events or not self._polling.locked()):
                    self._summoned = True
                    self._call_in(self._help)
            elif not self._watched:
                self._watched = True
                self._call_in(self._look_out)
            self._calls += 1
            began = clock()
            contextvars.Context().run(self._handle, event)
            took = clock() - began
            self._average += (took - self._average) / _AVERAGED_CALLS

    def _poll(self) -> bool:
        """False if this thread is not needed."""
        if not self._polling.acquire(blocking=False):
            return False
        if not self._events:
            arrived = self.queue.poll() or self.queue.poll(_LINGER)
            if not arrived:
                # The lock stays held until `_resume`.
                self._bell.attach()
                _pool.run_when_readable(self._bell.reader, self._resume)
                return False
            self._events.extend(arrived)
        self._polling.release()
        return True

    def _call_in(self, role: _pool.Work) -> None:
        try:
            _pool.run(role)
        except RuntimeError:
            # The process is out of threads; those that there are will come round to the events.
            self._summoned = self._watched = False

    def _help(self) -> None:
        self._summoned = False
        self._work()

    def _look_out(self) -> None:
        seen = None
        while seen != self._calls:
            seen = self._calls
            time.sleep(_STALL_SECONDS)
        self._watched = False
        if self._events:
            self._average = 2 * _QUICK_SECONDS
        self._work()
