"""The futures of a blocking producer. The dispatcher resolves them; a worker runs callbacks."""

import collections
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from concurrent.futures._base import FINISHED, PENDING
from typing import Any

from ._errors import QueueFullError
from ._gevent import native_lock
from ._messages import SendReceipt, decode_receipt
from ._native import Function
from ._platform import SIGNALS_END_WAITS
from ._producer import resolve
from ._queue import Event
from ._runtime import ClientRuntime
from ._scheduler import Signal
from ._threads import THREADS, block

# As many as a queue of the core holds results.
_MAX_WAITING_CALLBACKS = 1 << 20

Callback = Callable[[Any], object]


class DoneCallbacks:
    """Runs one producer's done-callbacks, one at a time and in order."""

    def __init__(self, runtime: ClientRuntime) -> None:
        self.runtime = runtime
        self.waiting: collections.deque[tuple[Callback, object]] = collections.deque()
        self._busy, self._finished = native_lock(), 0
        self._worker: int | None = None

    def run(self, callback: Callback, argument: object) -> None:
        self.waiting.append((callback, argument))
        if self._busy.acquire(blocking=False):
            try:
                self.runtime.scheduler.spawn(self._work)
            except RuntimeError as cause:
                self._busy.release()
                self.runtime.warn("no thread could be started for a done-callback", cause)

    async def _work(self) -> None:
        while True:
            self._worker = threading.get_ident()
            while self.waiting:
                callback, argument = self.waiting.popleft()
                try:
                    callback(argument)
                except BaseException as cause:
                    self.runtime.report_raised("a done-callback", cause)
                self._finished += 1
            self._worker = None
            self._busy.release()
            if not (self.waiting and self._busy.acquire(blocking=False)):
                return

    async def settle(self) -> None:
        """Waits for the results that the core has queued, and while callbacks make progress."""
        await THREADS.wait(self.runtime.completions.caught_up())
        if self._worker == threading.get_ident() or not (self.waiting or self._busy.locked()):
            return
        called, seen = Signal(), -1
        self.run(Signal.set, called)
        while not called.done and seen != self._finished:
            seen = self._finished
            await THREADS.wait(called, self.runtime.grace_seconds)


class _NoLock:
    """Stands in for the condition of a future that can no longer change."""

    def acquire(self, *ignored: object) -> None:
        pass

    release = __enter__ = __exit__ = acquire


_FINISHED_UNWATCHED = _NoLock()


class _Default:
    """Makes an attribute when it is first read. Of several threads, the first wins."""

    def __init__(self, name: str, make: Callable[[], object]) -> None:
        self._name, self._make = name, make

    def __get__(self, future: object, kind: object = None) -> object:
        return self if future is None else vars(future).setdefault(self._name, self._make())


class _ImpliedState:
    """The state of a future on which `Future`'s own code has set none."""

    def __get__(self, future: object, kind: object = None) -> object:
        unwatched = future is not None and vars(future).get("_condition") is _FINISHED_UNWATCHED
        return FINISHED if unwatched else PENDING


class SendFuture(Future[SendReceipt]):
    """A `Future` that makes its `Condition` only if it is inspected before the receipt arrives.

    A `Condition` costs more than all the rest of a send. The receipt and the first inspection
    race to set `_condition`; if the inspection wins, `Future`'s own code does everything.
    """

    _condition: Any = _Default("_condition", threading.Condition)
    _waiters: Any = _Default("_waiters", list)
    _state: Any = _ImpliedState()
    _exception = None
    _result: Any = None

    def __init__(
        self,
        owner: object,
        callbacks: DoneCallbacks,
        function: Function,
        arguments: tuple[object, ...],
    ) -> None:
        if len(callbacks.waiting) >= _MAX_WAITING_CALLBACKS:
            raise QueueFullError(f"{_MAX_WAITING_CALLBACKS} done-callbacks wait behind a slow one")
        # Dropping the producer would close it, so it lives until the result is in.
        self._owner, self._callbacks, self._ready = owner, callbacks, False
        self._done_callbacks: list[Callback] = []
        self._tag = callbacks.runtime.completions.queue.begin(self._complete, function, arguments)

    def _complete(self, event: Event) -> None:
        if not event.code and "_condition" not in self.__dict__:
            self._result = decode_receipt(event)
            claimed = self.__dict__.setdefault("_condition", _FINISHED_UNWATCHED)
            self._ready = claimed is _FINISHED_UNWATCHED
        if not self._ready:
            if self.set_running_or_notify_cancel():
                resolve(self, event)
        elif self._done_callbacks:
            self._invoke_callbacks()
        self._owner = None

    def result(self, timeout: float | None = None) -> SendReceipt:
        receipt: SendReceipt = (
            self._result if self._ready else super().result(self._rest_of(timeout))
        )
        return receipt

    def exception(self, timeout: float | None = None) -> BaseException | None:
        return super().exception(self._rest_of(timeout))

    def _rest_of(self, timeout: float | None) -> float | None:
        """Does the waiting itself where Ctrl-C would not end that of `Future`."""
        if SIGNALS_END_WAITS:
            return timeout
        seconds = math.inf if timeout is None else timeout
        block(lambda pause: self.done() or wait([self], pause).done, seconds)
        return 0

    def cancel(self) -> bool:
        cancelled = super().cancel()
        if cancelled:
            self._callbacks.runtime.completions.queue.cancel(self._tag)
        return cancelled

    def add_done_callback(self, fn: Callable[[Future[SendReceipt]], object]) -> None:
        self._done_callbacks.append(fn)
        if self._state != PENDING and self.done():
            self._invoke_callbacks()

    def _invoke_callbacks(self) -> None:
        while self._done_callbacks:
            try:
                callback = self._done_callbacks.pop(0)
            except IndexError:
                return
            self._callbacks.run(callback, self)
