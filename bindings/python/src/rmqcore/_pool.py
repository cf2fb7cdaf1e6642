"""The daemon threads that run the application's callbacks, and push consumers' use of them."""

import collections
import contextvars
import ctypes
import functools
import queue
import socket
import time
from _thread import RLock
from collections.abc import Callable

from ._gevent import native, native_lock, start_native_thread
from ._platform import Watcher, after_fork, new_watcher
from ._queue import Event, Queue, WakeSocket, socket_pair

Work = Callable[[], object]

# How long an idle thread waits for work before it ends.
_LINGER_SECONDS = 1
_LINGER = ctypes.c_int64.from_param(_LINGER_SECONDS * 1000)
_RETRY_SECONDS = 0.1
# While calls average less than this, waking another thread for the next costs more than it saves.
_QUICK_SECONDS = 50e-6
_AVERAGED_CALLS = 32
_STALL_SECONDS = 0.01


class _ThreadPool:
    """One for the process. It has no limit on threads: each user bounds the work it submits."""

    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[Work] = native("queue", "SimpleQueue")()
        self._idle: collections.deque[None] = collections.deque()
        self._lock = RLock()
        self._sockets: Watcher | None = None
        self._parked: dict[int, Work] = {}

    def run(self, work: Work) -> None:
        """Raises RuntimeError, and drops the work, if no thread can be started."""
        if self._claim_idle():
            self._waiting.put(work)
        else:
            start_native_thread("rmqcore-worker", functools.partial(self._serve, [work]))

    def run_when_readable(self, reader: socket.socket, work: Work) -> None:
        """One thread waits for all such sockets."""
        with self._lock:
            if self._sockets is None:
                sockets = new_watcher(native, socket_pair)
                start_native_thread("rmqcore-watcher", functools.partial(self._watch, sockets))
                self._sockets = sockets
        self._parked[reader.fileno()] = work
        self._sockets.add(reader.fileno())

    def _claim_idle(self) -> bool:
        try:
            self._idle.pop()
        except IndexError:
            return False
        return True

    def _serve(self, next_work: list[Work]) -> None:
        # In a list, so that a thread does not keep alive what it last worked on.
        while True:
            contextvars.Context().run(next_work.pop())
            self._idle.append(None)
            while not next_work:
                try:
                    next_work.append(self._waiting.get(timeout=_LINGER_SECONDS))
                except queue.Empty:
                    if self._claim_idle():
                        return

    def _watch(self, sockets: Watcher) -> None:
        while True:
            for descriptor in sockets.take():
                self._run_with_retries(self._parked.pop(descriptor))

    def _run_with_retries(self, work: Work) -> None:
        while True:
            try:
                return self.run(work)
            except RuntimeError:
                native("time", "sleep")(_RETRY_SECONDS)


shared = _ThreadPool()


def _reset_after_fork() -> None:
    global shared
    shared = _ThreadPool()


after_fork(_reset_after_fork)


class ListenerPool:
    """Runs a push consumer's listener, `handle`, on as few threads as keep up with its queue.

    A pool is idle (no thread; the wake socket is watched), inline or parallel. While calls average
    under 50 µs it is inline: the thread that polled runs them all, and a watchdog takes over if
    none starts for 10 ms. Otherwise it is parallel: before each call, a thread starts another
    worker for the remaining events. After a second without events it is idle again.

    Invariant: at most one thread polls, and a blocked call never strands the other events.
    """

    def __init__(self, handle: Callable[[Event], object]) -> None:
        self.queue, self._handle = Queue(), handle
        self._wakeup, self._polling = WakeSocket(self.queue), native_lock()
        self._events: collections.deque[Event] = collections.deque()
        self._calls, self._average = 0, 2 * _QUICK_SECONDS
        self._worker_pending = self._watchdog_running = self._stopped = False
        self._polling.acquire()
        shared.run_when_readable(self._wakeup.reader, self._resume)

    def stop(self) -> None:
        """Never blocks. No further call starts."""
        self._stopped = True
        self.queue.release()
        self._wakeup.shut_down()

    def _resume(self) -> None:
        self._wakeup.detach()
        self._wakeup.reader.recv(4096)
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
                if not self._worker_pending and (events or not self._polling.locked()):
                    self._worker_pending = True
                    self._start_thread(self._run_worker)
            elif not self._watchdog_running:
                self._watchdog_running = True
                self._start_thread(self._run_stall_watchdog)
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
                self._wakeup.attach()
                shared.run_when_readable(self._wakeup.reader, self._resume)
                return False
            self._events.extend(arrived)
        self._polling.release()
        return True

    def _start_thread(self, work: Work) -> None:
        try:
            shared.run(work)
        except RuntimeError:
            # The process is out of threads; the running ones will reach the events in turn.
            self._worker_pending = self._watchdog_running = False

    def _run_worker(self) -> None:
        self._worker_pending = False
        self._work()

    def _run_stall_watchdog(self) -> None:
        seen = None
        while seen != self._calls:
            seen = self._calls
            native("time", "sleep")(_STALL_SECONDS)
        self._watchdog_running = False
        if self._events:
            self._average = 2 * _QUICK_SECONDS
        self._work()
