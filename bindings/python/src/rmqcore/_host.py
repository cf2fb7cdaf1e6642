"""What a client needs on the Python side: its lanes, its callbacks and its end."""

import atexit
import contextlib
import contextvars
import functools
import logging
import os
import sys
import threading
import time
import traceback
from collections.abc import Awaitable, Callable
from typing import TypeVar

from . import _abi as abi
from ._errors import Error
from ._lanes import Gate, Lane
from ._native import USER_AGENT, Function, Handle, call, lib, read, text
from ._queue import Event, Queue, next_tag
from ._scheduler import Scheduler, Signal
from ._threads import THREADS, finish

T = TypeVar("T")
Responder = Callable[[Event], Awaitable[None]]

# How long a close or an exit waits for a logger or a callback that makes no progress.
GRACE_SECONDS = 1.0
_CALLS_AT_ONCE = 8
_CALLS_WAITING = 1024
_LEVELS = {
    abi.RMQ_LOG_ERROR: logging.ERROR,
    abi.RMQ_LOG_WARN: logging.WARNING,
    abi.RMQ_LOG_INFO: logging.INFO,
}

_logger = logging.getLogger("rmqcore")
_answering: contextvars.ContextVar["Host | None"] = contextvars.ContextVar("host", default=None)
# Until their last log records have been written.
_hosts: set["Host"] = set()


def answer(event: Event, verdict: int, detail: str = "") -> None:
    """A request that has expired refuses its answer, which is harmless."""
    data = detail.encode(errors="backslashreplace")
    lib.rmq_request_answer(event.request, verdict, text(data), None)


def _log(client_id: str, level: int, message: str, cause: BaseException | None = None) -> None:
    # A logger that raises leaves nowhere to report it.
    with contextlib.suppress(Exception, SystemExit):
        _logger.log(level, "%s", message, exc_info=cause, extra={"client_id": client_id})


class Subscription:
    """Keeps a listener called until `cancel`, the end of a `with` block, or the client's close."""

    def __init__(self, cancel: Callable[[], None]) -> None:
        self._cancel = cancel

    def cancel(self) -> None:
        """Starts no further call of the listener."""
        self._cancel()

    def __enter__(self) -> "Subscription":
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()


class Host:
    """Its threads do not hold the public client, so dropping that one can end them."""

    def __init__(self, config: int, scheduler: Scheduler) -> None:
        self._owned = Handle(lib.rmq_client_release, lib.rmq_client_new, config, USER_AGENT)
        self.handle, self.scheduler = self._owned.value, scheduler
        self.client_id = read(lib.rmq_client_get_id, self.handle).decode()
        self._process, self._lock = os.getpid(), threading.RLock()
        self._stopped = self._closing = False
        self._closed, self._close_failures = Signal(), list[Error]()
        self._served: dict[int, Queue] = {}
        self._subscriptions: dict[int, Handle] = {}
        self._listeners: Lane | None = None

        self._logs = Lane("rmqcore-logs", THREADS)
        _hosts.add(self)
        self._logs.finished.then(lambda: _hosts.discard(self))
        # Runs none of the application's code, so it answers even when all of that is stuck.
        self.pump = Lane("rmqcore-pump", THREADS)
        logs, pump, tag = self._logs.queue, self.pump.queue, next_tag()
        logs.handlers = {tag: self._write_log, 0: self._report_overflow}
        call(lib.rmq_client_watch, self.handle, abi.RMQ_EVENT_LOG, logs.handle, tag, None)
        pump.handlers[tag] = self._send_stacks
        call(lib.rmq_client_serve, self.handle, abi.RMQ_EVENT_STACK_TRACE, pump.handle, tag)

    def check_process(self) -> None:
        """Comes before any lock or wait: in a forked child, nobody would end it."""
        if self._process != os.getpid():
            read(lib.rmq_client_get_id, self.handle)

    def warn(self, message: str, cause: BaseException | None = None) -> None:
        self._logs.post(functools.partial(_log, self.client_id, logging.WARNING, message, cause))

    def _write_log(self, event: Event) -> None:
        level = _LEVELS.get(event.view(abi.rmq_log_event_t).level, logging.DEBUG)
        _log(self.client_id, level, event.data().decode())

    def _report_overflow(self, event: Event) -> None:
        if event.kind == abi.RMQ_EVENT_OVERFLOW:
            self.warn(event.data().decode())

    def _send_stacks(self, event: Event) -> None:
        names = {thread.ident: thread.name for thread in threading.enumerate()}
        threads = "".join(
            f"Thread {names.get(ident, ident)}:\n{''.join(traceback.format_stack(frame))}"
            for ident, frame in sys._current_frames().items()
        )
        answer(event, abi.RMQ_ANSWER_OK, threads + self.scheduler.describe_tasks())

    def serve(
        self, role: str, respond: Responder, *, core_bounds_it: bool = False
    ) -> tuple[int, int]:
        """Returns the queue and the tag of requests that `respond` is to answer."""

        async def respond_or_fail(event: Event) -> None:
            _answering.set(self)
            try:
                await respond(event)
            except BaseException as cause:
                self.warn(f"the {role} raised an exception", cause)
                summary = traceback.format_exception_only(cause)[-1].strip()
                answer(event, abi.RMQ_ANSWER_FAILED, summary)
            finally:
                _answering.set(None)

        def dispatch(event: Event) -> None:
            try:
                run(functools.partial(respond_or_fail, event))
            except RuntimeError as cause:
                self.warn(f"no thread could be started for the {role}", cause)

        self.check_process()
        gate = Gate(self.scheduler, _CALLS_AT_ONCE, _CALLS_WAITING)
        run = self.scheduler.spawn if core_bounds_it else gate.submit
        queue, tag = self.scheduler.request_queue(self.pump.queue), next_tag()
        queue.handlers[tag], self._served[tag] = dispatch, queue
        return queue.handle, tag

    def stop_serving(self, tag: int) -> None:
        if queue := self._served.pop(tag, None):
            queue.handlers.pop(tag, None)

    def subscribe(
        self,
        function: Function,
        subject: object,
        decode: Callable[[Event], T],
        listener: Callable[[T], object],
    ) -> Subscription:
        async def notify(event: Event) -> None:
            try:
                await self.scheduler.invoke(listener, decode(event))
            except BaseException as cause:
                self.warn("a listener raised an exception", cause)

        def cancel() -> None:
            queue.handlers.pop(tag, None)
            self._subscriptions.pop(tag, None)

        self.check_process()
        with self._lock:
            # An asyncio client's lane ends with its loop.
            if self._listeners is None or self._listeners.finished.done:
                self._listeners = Lane("rmqcore-listeners", self.scheduler)
                self._listeners.queue.handlers[0] = self._report_overflow
            if self._stopped:
                self._listeners.stop()
        queue, tag = self._listeners.queue, next_tag()
        queue.handlers[tag] = notify
        try:
            self._subscriptions[tag] = Handle(
                lib.rmq_subscription_release, function, self.handle, subject, queue.handle, tag
            )
        except Exception:
            cancel()
            raise
        return Subscription(cancel)

    def is_answering(self) -> bool:
        """Whether the caller is a callback that the core is waiting for."""
        return _answering.get() is self

    def begin_close(self) -> None:
        """It completes on the pump, so the client ends tidily even if nobody waits."""

        def closed(event: Event) -> None:
            if failure := event.failure():
                self._close_failures.append(failure)
            self._stop()
            self._closed.set()

        self.check_process()
        with self._lock:
            if not self._closing:
                self.pump.queue.begin(next_tag(), closed, lib.rmq_client_close_async, self.handle)
                self._closing = True

    async def wait_closed(self) -> Error | None:
        """One caller gets the report of unfinished work."""
        await self.scheduler.wait(self._closed)
        await self.scheduler.wait(self.pump.finished, GRACE_SECONDS)
        await self.scheduler.wait(self._logs.finished, GRACE_SECONDS)
        with self._lock:
            return self._close_failures.pop() if self._close_failures else None

    def abort(self) -> None:
        """Never blocks, so a finalizer may call it."""
        if self._process != os.getpid():
            return
        with self._lock:
            if not self._stopped:
                self._owned.release()
                self._stop()
            self._closing = True
        self._closed.set()

    def _stop(self) -> None:
        with self._lock:
            self._stopped = True
        for tag in list(self._served):
            self.stop_serving(tag)
        for lane in (self._listeners, self.pump, self._logs):
            if lane:
                lane.stop()


@atexit.register
def _abort_at_exit() -> None:
    """Has the core's warning about unsent messages written before `logging` shuts down."""
    hosts = list(_hosts)
    for host in hosts:
        host.abort()
    deadline = time.monotonic() + GRACE_SECONDS
    for host in hosts:
        finish(THREADS.wait(host._logs.finished, deadline - time.monotonic()))


os.register_at_fork(after_in_child=_hosts.clear)
