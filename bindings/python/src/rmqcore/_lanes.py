"""Two ways to run work apart from its source, so that work which is stuck holds up nothing else."""

import collections
import inspect
import threading
from collections.abc import Callable

from ._queue import Bell, Queue
from ._scheduler import Job, Scheduler, Signal
from ._threads import SLICE_MS

_MAX_POSTED = 4096


class Lane:
    """Handles the events of its own queue in order. Behind a slow one they stay in the core."""

    def __init__(self, name: str, scheduler: Scheduler) -> None:
        self.queue, self.finished = Queue(), Signal()
        self._scheduler, self._bell = scheduler, Bell(self.queue)
        self._posted: collections.deque[Callable[[], object]] = collections.deque(
            maxlen=_MAX_POSTED
        )
        scheduler.dedicate(name, self._run)

    def post(self, action: Callable[[], object]) -> None:
        """Runs `action` after the events that are queued now; here, if the lane has stopped."""
        self._posted.append(action)
        if not self._bell.ring():
            self._run_posted(len(self._posted))

    def stop(self) -> None:
        """Never blocks. What is queued or under way is still handled."""
        self._bell.silence()

    async def _run(self) -> None:
        try:
            while await self._scheduler.receive(self._bell.reader):
                await self._drain(0)
            await self._drain(0)
            while self.queue.operations:
                await self._drain(SLICE_MS)
        finally:
            self.stop()
            self._bell.reader.close()
            self.queue.handlers.clear()
            self.finished.set()

    async def _drain(self, timeout_ms: int) -> None:
        posted = len(self._posted)
        while events := self.queue.poll(timeout_ms):
            timeout_ms = 0
            for event in events:
                if inspect.iscoroutine(work := self.queue.dispatch(event)):
                    await self._scheduler.isolate(work)
        self._run_posted(posted)

    def _run_posted(self, count: int) -> None:
        for _ in range(count):
            try:
                action = self._posted.popleft()
            except IndexError:
                return
            action()


class Gate:
    """Runs at most `width` jobs at once, in order. Past `depth` waiting, the oldest is dropped."""

    def __init__(self, scheduler: Scheduler, width: int, depth: int | None) -> None:
        self.waiting: collections.deque[Job] = collections.deque(maxlen=depth)
        self.jobs_done = 0
        self._scheduler, self._lock = scheduler, threading.RLock()
        self._width = self._free = width

    def is_idle(self) -> bool:
        return self._free == self._width

    def submit(self, job: Job) -> None:
        with self._lock:
            self.waiting.append(job)
            if not self._free:
                return
            self._free -= 1
        self._scheduler.spawn(self._work)

    async def _work(self) -> None:
        while True:
            with self._lock:
                if not self.waiting:
                    self._free += 1
                    return
                job = self.waiting.popleft()
            await self._scheduler.isolate(job())
            self.jobs_done += 1
