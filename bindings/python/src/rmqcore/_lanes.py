"""Two ways to run work apart from its source, so that work which is stuck holds up nothing else."""

import collections
import sys
import threading
from collections.abc import Callable
from types import CoroutineType

from ._queue import Bell, Queue
from ._scheduler import Job, Scheduler, Signal

_MAX_POSTED = 1024


class Lane:
    """Handles the events of its own queue in order. Behind a slow one they stay in the core."""

    def __init__(self, name: str, scheduler: Scheduler) -> None:
        self.queue, self.finished = Queue(), False
        self._scheduler, self._bell = scheduler, Bell(self.queue)
        self._posted: collections.deque[Callable[[], object]] = collections.deque()
        self._thread: int | None = None
        scheduler.dedicate(name, self._run)

    def post(self, action: Callable[[], object]) -> None:
        """Runs `action` after the events that are queued now, unless too many wait."""
        if len(self._posted) < _MAX_POSTED:
            self.then(action)

    def then(self, action: Callable[[], object]) -> None:
        """Like `post`, for what must not be dropped."""
        self._posted.append(action)
        self._bell.ring()

    def is_current(self) -> bool:
        """For a lane with a thread of its own, whether that is the caller's."""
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
        self._bell.silence()

    async def _run(self) -> None:
        try:
            while await self._scheduler.receive(self._bell.reader):
                await self._drain()
            await self._drain()
        finally:
            self.finished = True
            self.stop()
            self._bell.reader.close()
            self.queue.handlers.clear()

    async def _drain(self) -> None:
        self._thread, posted = threading.get_ident(), len(self._posted)
        while events := self.queue.poll():
            for event in events:
                try:
                    work = self.queue.dispatch(event)
                except Exception as fault:
                    # Other clients may depend on this lane.
                    sys.excepthook(type(fault), fault, fault.__traceback__)
                    continue
                if type(work) is CoroutineType:
                    await self._scheduler.isolate(work)
        for _ in range(posted):
            self._posted.popleft()()


class Gate:
    """Runs at most `width` jobs at once, in order. Past `depth` waiting, the oldest is dropped."""

    def __init__(self, scheduler: Scheduler, width: int, depth: int) -> None:
        self._waiting: collections.deque[Job] = collections.deque(maxlen=depth)
        self._scheduler, self._lock = scheduler, threading.RLock()
        self._free = width

    def submit(self, job: Job) -> None:
        with self._lock:
            self._waiting.append(job)
            if not self._free:
                return
            self._free -= 1
        try:
            self._scheduler.spawn(self._work)
        except RuntimeError:
            with self._lock:
                self._free += 1
            raise

    async def _work(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._free += 1
                    return
                job = self._waiting.popleft()
            await self._scheduler.isolate(job())
