"""The Python side of a client: its dispatchers, its callbacks and its shutdown.

A `ClientRuntime` is open, closing (the core drains; an abort skips this), or stopped (its handlers
are removed). `closing` is set when it is no longer open, and `_closed` after it has stopped,
whichever of close, abort, garbage collection or exit came first.
"""

import atexit
import contextlib
import contextvars
import ctypes
import functools
import logging
import os
import sys
import threading
import traceback
from _thread import RLock
from collections.abc import Callable, Sequence
from typing import TypeVar

from . import _abi as abi
from ._config import ClientType, Config, duration_seconds
from ._dispatcher import CallbackLimiter, Dispatcher
from ._errors import Error, QueueFullError
from ._greenlets import greenlets_or
from ._messages import decode_messages
from ._native import USER_AGENT, Function, Handle, call, lib, read, uint64
from ._platform import after_fork
from ._queue import EXPIRED, Event, answer, next_tag
from ._scheduler import Job, Responder, Scheduler, Signal
from ._threads import THREADS, OwnThread, run_blocking

T = TypeVar("T")

_LEVELS = {
    abi.RMQ_LOG_ERROR: logging.ERROR,
    abi.RMQ_LOG_WARN: logging.WARNING,
    abi.RMQ_LOG_INFO: logging.INFO,
}
_WITH_MESSAGES = {
    abi.RMQ_EVENT_CONSUME,
    abi.RMQ_EVENT_CONSUME_BATCH,
    abi.RMQ_EVENT_CHECK_TRANSACTION,
    abi.RMQ_EVENT_VERIFY_MESSAGE,
}
_NAMED_MESSAGES = 8

_logger = logging.getLogger("rmqcore")
# The client whose callback is running. Tasks that the callback starts inherit the value, so it is
# a list that is emptied when the callback returns.
_answering: contextvars.ContextVar[Sequence["ClientRuntime"]] = contextvars.ContextVar(
    "runtime", default=()
)
# The clients that have not stopped, for the exit hook.
_runtimes: set["ClientRuntime"] = set()


def _log(
    client_id: str | None, level: int, message: str, cause: BaseException | None = None
) -> None:
    try:
        _logger.log(level, "%s", message, exc_info=cause, extra={"client_id": client_id})
    except BaseException as failure:
        # A logger that raises leaves nowhere to report it.
        THREADS.pass_on(failure)


def _name_messages(request: Event) -> str:
    """What a log line adds about the messages that a callback was given, if any."""
    if request.kind not in _WITH_MESSAGES:
        return ""
    messages = decode_messages(request)
    names = [
        f"message {each.message_id} (topic {each.topic}, attempt {each.delivery_attempt})"
        for each in messages[:_NAMED_MESSAGES]
    ]
    rest = len(messages) - len(names)
    # A sender chooses the id, and must not forge a log line with it.
    named = ", ".join(names).encode("unicode_escape").decode()
    return f" for {named}" + (f" and {rest} more" if rest else "")


class _Shared:
    """The two threads that all clients of a process share. The first client starts them."""

    lock = RLock()
    current: "_Shared | None" = None

    def __init__(self) -> None:
        # Runs none of the application's code, so it answers even when all of that is stuck.
        self.completions = Dispatcher("rmqcore-completions", greenlets_or(OwnThread()))
        self.logs = Dispatcher("rmqcore-logs", greenlets_or(OwnThread()))
        # The `callback-timeout` of the newest client.
        self.grace_seconds = 0.0
        self.logs.queue.handlers[0] = lambda full: _log(None, logging.WARNING, full.data().decode())

    @classmethod
    def get(cls) -> "_Shared":
        with cls.lock:
            cls.current = cls.current or cls()
            return cls.current


class Watch:
    """Keeps a listener called until `cancel`, the end of a `with` block, or the client's close."""

    def __init__(self, _cancel: Callable[[], None], /) -> None:
        """Use `on_change` or `on_event`."""
        self._cancel = _cancel

    def cancel(self) -> None:
        """Starts no further call of the listener."""
        self._cancel()

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel()


class ClientRuntime:
    """Threads refer to this and not to the public client, so that one can be garbage-collected."""

    def __init__(self, config: Config, scheduler: Scheduler) -> None:
        options = config._handle.value
        self._owned = Handle(lib.rmq_client_release, lib.rmq_client_new, options, USER_AGENT)
        self.handle, self.scheduler = self._owned.value, scheduler
        self.client_id = read(lib.rmq_client_get_id, self.handle).decode()
        self.parameter = uint64(self.handle)
        # How long a close or an exit waits for a logger or a callback that makes no progress.
        self.grace_seconds = duration_seconds(options, "callback-timeout")
        self._process, self._lock = os.getpid(), RLock()
        self._is_producer = config.client_type is ClientType.PRODUCER
        self.group = None if self._is_producer else config.get("group")
        self.stopped = self._abandoned = False
        # Waits for the done-callbacks of a blocking producer.
        self.settle: Job | None = None
        self.closing, self._closed = Signal(), Signal()
        self._close_result: Event | None = None
        self._served: dict[int, Callable[[], object]] = {}
        self._watches: dict[int, Handle] = {}
        self._listeners: Dispatcher | None = None
        self._last_log_level = abi.RMQ_LOG_WARN

        shared, self._tag = _Shared.get(), next_tag()
        self.completions, self._logs, shared.grace_seconds = (
            shared.completions,
            shared.logs,
            self.grace_seconds,
        )
        logs, completions, tag = self._logs.queue, self.completions.queue, self._tag
        logs.handlers[tag], completions.handlers[tag] = self._write_log, self._send_stacks
        _runtimes.add(self)
        call(lib.rmq_client_watch, self.handle, abi.RMQ_EVENT_LOG, logs.handle, tag, None)
        call(lib.rmq_client_serve, self.handle, abi.RMQ_EVENT_STACK_TRACE, completions.handle, tag)

    def check_process(self) -> None:
        """Raises `ForkedError` in a forked child, where a lock or a wait would block for ever."""
        if self._process != os.getpid():
            read(lib.rmq_client_get_id, self.handle)

    def _read_log_level(self) -> int:
        """The current `log-level` or, once the handle is released, the last one read."""
        level = ctypes.c_uint32()
        if lib.rmq_client_get_log_level(self.handle, level, None) == abi.RMQ_OK:
            self._last_log_level = level.value
        return self._last_log_level

    def warn(self, text: str, cause: BaseException | None = None) -> None:
        if self._read_log_level() >= abi.RMQ_LOG_WARN:
            self._logs.post(functools.partial(_log, self.client_id, logging.WARNING, text, cause))

    def report_raised(self, who: str, cause: BaseException, subject: str = "") -> None:
        self.scheduler.pass_on(cause)
        self.warn(f"{who} raised an exception{subject}", cause)

    def _on_loop_closed(self) -> None:
        """Left open without a loop, a push consumer would keep messages invisible for hours."""
        if self._process == os.getpid() and not self.closing.done:
            self.warn("the push consumer closes, as the event loop that started it has closed")
            self.begin_close()

    def _write_log(self, event: Event) -> None:
        level = _LEVELS.get(event.view(abi.rmq_log_event_t).level, logging.DEBUG)
        _log(self.client_id, level, event.data().decode())

    def _send_stacks(self, event: Event) -> None:
        names = {thread.ident: thread.name for thread in threading.enumerate()}
        threads = "".join(
            f"Thread {names.get(ident, ident)}:\n{''.join(traceback.format_stack(frame))}"
            for ident, frame in sys._current_frames().items()
        )
        answer(event, abi.RMQ_ANSWER_OK, threads + self.scheduler.describe_tasks())

    def serve(self, kind: int, role: str, respond: Responder) -> tuple[int, int]:
        """Returns the queue and the tag of requests that `respond` is to answer."""

        async def respond_or_fail(event: Event) -> None:
            _answering.set(answering := [self])
            try:
                await respond(event)
            except BaseException as cause:
                summary = "".join(traceback.format_exception_only(cause)).strip()
                try:
                    self.report_raised(f"the {role}", cause, _name_messages(event))
                finally:
                    answer(event, abi.RMQ_ANSWER_FAILED, summary)
            finally:
                answering.clear()

        def dispatch(event: Event) -> None:
            try:
                if call(lib.rmq_request_claim, event.request, allow=EXPIRED) == abi.RMQ_OK:
                    limiter.submit(event)
            except QueueFullError as cause:
                self.warn(f"the {role} was not called: {cause}")
            except RuntimeError as cause:
                self.warn(f"no thread could be started for the {role}", cause)

        def stop() -> None:
            queue.handlers.pop(tag, None)
            limiter.fail_waiting()

        self.check_process()
        tag = next_tag()
        if kind in (abi.RMQ_EVENT_CONSUME, abi.RMQ_EVENT_CONSUME_BATCH):
            # These need no claim: `consumption-thread-count` bounds them.
            queue, self._served[tag] = self.scheduler.consume(
                tag, respond_or_fail, self._on_loop_closed
            )
        else:
            limiter = CallbackLimiter(self.scheduler, respond_or_fail)
            queue = self.scheduler.request_queue(self.completions.queue)
            queue.handlers[tag], self._served[tag] = dispatch, stop
        if self.stopped:
            self.stop_serving(tag)
        return queue.handle, tag

    def stop_serving(self, tag: int) -> None:
        if stop := self._served.pop(tag, None):
            stop()

    def subscribe(
        self,
        function: Function,
        subject: object,
        decode: Callable[[Event], T],
        listener: Callable[[T], object],
    ) -> Watch:
        async def notify(event: Event) -> None:
            try:
                await self.scheduler.outcome(listener(decode(event)))
            except BaseException as cause:
                self.report_raised("a listener", cause)

        def cancel() -> None:
            queue.handlers.pop(tag, None)
            self._watches.pop(tag, None)

        self.scheduler.check_callback(listener)
        self.check_process()
        with self._lock:
            # An asyncio client's dispatcher ends with its loop.
            if self._listeners is None or self._listeners.finished:
                self._listeners = Dispatcher("rmqcore-listeners", self.scheduler)
                self._listeners.queue.handlers[0] = lambda full: self.warn(full.data().decode())
            if self.stopped:
                self._listeners.stop()
        queue, tag = self._listeners.queue, next_tag()
        queue.handlers[tag] = notify
        try:
            self._watches[tag] = Handle(
                lib.rmq_watch_release, function, self.handle, subject, queue.handle, tag
            )
        except Exception:
            cancel()
            raise
        return Watch(cancel)

    def would_deadlock(self) -> bool:
        """Whether waiting for the close here would deadlock.

        It would in a callback that the core waits for, and in a finalizer that the collector runs
        on the completions dispatcher.
        """
        return self in _answering.get() or self.completions.is_current()

    def begin_close(self) -> None:
        """It completes on the dispatcher, so the client stops even if nobody waits."""

        def closed(event: Event) -> None:
            self._close_result = event
            if self._abandoned and event.code not in (abi.RMQ_OK, abi.RMQ_ERR_CANCELLED):
                self.warn(event.data().decode())
            self._stop()
            self._closed.set()

        self.check_process()
        with self._lock:
            if not self.closing.done:
                self.completions.queue.begin(closed, lib.rmq_client_close_async, (self.handle,))
                self.closing.set()

    async def wait_closed(self) -> Error | None:
        """Every caller gets the report of unfinished work, in an exception of its own."""
        self.check_process()
        await self.scheduler.wait(self._closed)
        await self.scheduler.wait(self._logs.caught_up(), self.grace_seconds)
        return self._close_result.failure() if self._close_result else None

    def abandon(self) -> None:
        """Ends a client that nobody will close. A producer flushes first, and logs a failure.

        It never blocks, so a finalizer may call it.
        """
        if self._is_producer and self._process == os.getpid():
            self._abandoned = True
            self.begin_close()
        else:
            self.abort()

    def abort(self) -> None:
        if self._process != os.getpid():
            return
        with self._lock:
            if not self.stopped:
                self._read_log_level()
                self._owned.release()
                self._stop()
            # A close in progress sets `_closed` itself, so that all its callers get one result.
            if not self.closing.done:
                self.closing.set()
                self._closed.set()

    def _stop(self) -> None:
        with self._lock:
            if self.stopped:
                return
            self.stopped = True
        _runtimes.discard(self)
        self.settle = None
        for tag in list(self._served):
            self.stop_serving(tag)
        if self._listeners:
            self._listeners.stop()
        self.completions.queue.handlers.pop(self._tag)
        self._logs.then(functools.partial(self._logs.queue.handlers.pop, self._tag))


@atexit.register
def _close_at_exit() -> None:
    """Flushes all producers side by side, and has any loss logged before `logging` shuts down."""
    runtimes = list(_runtimes)
    settlers = [settle for runtime in runtimes if (settle := runtime.settle)]
    try:
        with contextlib.suppress(KeyboardInterrupt):
            for runtime in runtimes:
                runtime.abandon()
            for runtime in runtimes:
                run_blocking(THREADS.wait(runtime._closed))
            for settle in settlers:
                run_blocking(settle())
    finally:
        # After an interrupt, the abort makes the core log how many messages are unsent.
        for runtime in runtimes:
            runtime.abort()
        if shared := _Shared.current:
            run_blocking(THREADS.wait(shared.logs.caught_up(), shared.grace_seconds))


def _close_after_threads(join_threads: Callable[[], None]) -> None:
    """A forked `multiprocessing` worker ends by `os._exit`, without our `atexit` hook.

    Its own finalizers come too early before Python 3.12.4, while its threads may still send.
    There, joining those threads is its last step, so this wraps that.
    """
    join_threads()
    workers = sys.modules.get("multiprocessing")
    if not workers or not workers.parent_process() or workers.get_start_method() == "spawn":
        return
    if workers.util.is_exiting():
        _close_at_exit()
    else:
        workers.util.Finalize(None, _close_at_exit, exitpriority=0)


threading._shutdown = functools.partial(_close_after_threads, threading._shutdown)  # type: ignore[attr-defined]


def _reset_after_fork() -> None:
    _runtimes.clear()
    _Shared.lock, _Shared.current = RLock(), None


after_fork(_reset_after_fork)
