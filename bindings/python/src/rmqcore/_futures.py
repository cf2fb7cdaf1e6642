"""The futures of a blocking producer. The pump resolves them, and a worker runs their callbacks."""

import contextvars
from collections.abc import Callable
from concurrent.futures import Future

from ._errors import QueueFullError
from ._host import GRACE_SECONDS, Host
from ._lanes import Gate
from ._messages import SendReceipt
from ._native import Function
from ._producer import resolve
from ._queue import Event, next_tag
from ._scheduler import Signal
from ._threads import THREADS

# As many as a queue of the core holds results.
_MAX_WAITING_CALLBACKS = 1 << 20
_in_callback = contextvars.ContextVar("in_callback", default=False)


class Callbacks:
    """Runs one producer's done-callbacks, one at a time and in order."""

    def __init__(self, host: Host) -> None:
        self.host, self._gate = host, Gate(THREADS, 1, None)

    def check_room(self) -> None:
        if len(self._gate.waiting) >= _MAX_WAITING_CALLBACKS:
            raise QueueFullError(f"{_MAX_WAITING_CALLBACKS} done-callbacks wait behind a slow one")

    def run(self, callback: Callable[[], object]) -> None:
        async def job() -> None:
            _in_callback.set(True)
            try:
                callback()
            except BaseException as cause:
                self.host.warn("a done-callback raised an exception", cause)

        try:
            self._gate.submit(job)
        except RuntimeError as cause:
            self.host.warn("no thread could be started for a done-callback", cause)

    async def settle(self) -> None:
        """Waits for the results that the core has queued, and while callbacks make progress."""
        resolved, called = Signal(), Signal()
        self.host.pump.post(resolved.set)
        await THREADS.wait(resolved)
        if _in_callback.get() or self._gate.is_idle():
            return
        self.run(called.set)
        seen = -1
        while not called.done and seen != self._gate.jobs_done:
            seen = self._gate.jobs_done
            await THREADS.wait(called, GRACE_SECONDS)


class SendFuture(Future[SendReceipt]):
    def __init__(
        self, owner: object, callbacks: Callbacks, function: Function, *arguments: object
    ) -> None:
        super().__init__()
        callbacks.check_room()
        # Dropping the producer would abort it, so it lives until the result is in.
        self._owner, self._callbacks, self._tag = owner, callbacks, next_tag()
        callbacks.host.pump.queue.begin(self._tag, self._complete, function, *arguments)

    def _complete(self, event: Event) -> None:
        if self.set_running_or_notify_cancel():
            resolve(self, event)
        self._owner = None

    def cancel(self) -> bool:
        cancelled = super().cancel()
        if cancelled:
            self._callbacks.host.pump.queue.cancel(self._tag)
        return cancelled

    def add_done_callback(self, fn: Callable[[Future[SendReceipt]], object]) -> None:
        run = self._callbacks.run
        super().add_done_callback(lambda done: run(lambda: fn(done)))
