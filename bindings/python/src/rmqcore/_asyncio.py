"""Waiting and calling back on an asyncio loop."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import socket
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from types import FrameType
from typing import Any

from . import _abi as abi
from ._native import Function
from ._platform import add_reader, after_fork
from ._queue import Event, Queue, WakeSocket, answer
from ._scheduler import Action, Job, Responder, Signal


class LoopDispatcher:
    """Drains one loop's queue. Only the loop's reader keeps it alive, so it ends with the loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop, self.queue = loop, Queue()
        self.at_end: dict[int, Action] = {}
        self._tasks: dict[asyncio.Task[None], Event | None] = {}
        self._taken: deque[Event] = deque()
        self._wakeup = WakeSocket(self.queue)
        self._wakeup.reader.setblocking(False)
        # A loop has no close callback, but closing drops its readers.
        reader = self._drain
        weakref.finalize(reader, _run_all, self.at_end).atexit = False
        contextvars.Context().run(add_reader, loop, self._wakeup.reader, reader)

    def _drain(self) -> None:
        try:
            with contextlib.suppress(BlockingIOError):
                self._wakeup.reader.recv(4096)
            # One poll, so that the loop gets its turn. The core wakes it again if more are left.
            self._taken.extend(self.queue.poll())
            while self._taken:
                self.queue.dispatch(self._taken.popleft())
        except BaseException:
            # A signal handler may raise here, and the loop then runs again to clean up.
            self._wakeup.wake()
            raise

    def start_task(
        self, work: Coroutine[Any, Any, None], request: Event | None = None
    ) -> "asyncio.Task[None]":
        # In an empty context, so that no callback inherits the trace of whoever came first.
        task = contextvars.Context().run(self.loop.create_task, work)
        self._tasks[task] = request
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: "asyncio.Task[None]") -> None:
        # One that is cancelled before its first step has had no chance to answer.
        if (request := self._tasks.pop(task)) and task.cancelled():
            answer(request, abi.RMQ_ANSWER_FAILED)


def _run_all(actions: dict[int, Action]) -> None:
    for action in list(actions.values()):
        action()


_dispatchers: "weakref.WeakValueDictionary[int, LoopDispatcher]" = weakref.WeakValueDictionary()
after_fork(_dispatchers.clear)


def loop_dispatcher() -> LoopDispatcher:
    loop = asyncio.get_running_loop()
    return _dispatchers.get(id(loop)) or _dispatchers.setdefault(id(loop), LoopDispatcher(loop))


def _resolve(future: "asyncio.Future[Any]", value: object) -> None:
    if not future.done():
        future.set_result(value)


class _Waiter:
    def __init__(self) -> None:
        dispatcher = loop_dispatcher()
        self._queue, self._tag = dispatcher.queue, 0
        self._arrived: asyncio.Future[Event] = dispatcher.loop.create_future()

    def begin(self, function: Function, arguments: tuple[object, ...]) -> None:
        on_done = functools.partial(_resolve, self._arrived)
        self._tag = self._queue.begin(on_done, function, arguments)

    async def completion(self) -> Event:
        return await self._arrived

    def release(self) -> None:
        if self._tag in self._queue.operations:
            self._queue.cancel(self._tag)


def _frames(awaitable: object) -> Iterator[tuple[FrameType, int]]:
    """`Task.get_stack` gives only the outermost frame of a suspended task."""
    while frame := getattr(awaitable, "cr_frame", None):
        yield frame, frame.f_lineno
        awaitable = getattr(awaitable, "cr_await", None)


class Asyncio:
    def pass_on(self, cause: BaseException) -> None:
        if isinstance(cause, KeyboardInterrupt | SystemExit):
            raise cause

    def waiter(self) -> _Waiter:
        return _Waiter()

    def request_queue(self, completions: Queue) -> Queue:
        return loop_dispatcher().queue

    def consume(self, tag: int, respond: Responder, on_loop_closed: Action) -> tuple[Queue, Action]:
        dispatcher = loop_dispatcher()
        dispatcher.queue.handlers[tag] = lambda event: dispatcher.start_task(respond(event), event)
        dispatcher.at_end[tag] = on_loop_closed

        def stop() -> None:
            dispatcher.queue.handlers.pop(tag, None)
            dispatcher.at_end.pop(tag, None)

        return dispatcher.queue, stop

    def spawn(self, job: Job) -> None:
        loop_dispatcher().start_task(job())

    def dedicate(self, name: str, job: Job) -> None:
        loop_dispatcher().start_task(job()).set_name(name)

    async def isolate(self, work: Coroutine[Any, Any, None]) -> None:
        await asyncio.wait([loop_dispatcher().start_task(work)])

    def check_callback(self, callback: Callable[..., object]) -> None:
        pass

    async def outcome(self, returned: object) -> object:
        return await returned if inspect.isawaitable(returned) else returned

    async def receive(self, reader: socket.socket) -> bytes:
        reader.setblocking(False)
        return await asyncio.get_running_loop().sock_recv(reader, 4096)

    async def wait(self, signal: Signal, seconds: float | None = None) -> None:
        if signal.done:
            return
        loop = asyncio.get_running_loop()
        woken = loop.create_future()

        def wake_the_loop() -> None:
            # It may have closed since.
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(_resolve, woken, None)

        with signal.calling(wake_the_loop):
            await asyncio.wait([woken], timeout=seconds)

    def describe_tasks(self) -> str:
        return "".join(
            f"Task {task.get_name()}:\n"
            + "".join(traceback.StackSummary.extract(_frames(task.get_coro())).format())
            # A snapshot, as this runs on another thread.
            for reference in _dispatchers.valuerefs()
            if (dispatcher := reference())
            for task in asyncio.all_tasks(dispatcher.loop)
        )


ASYNCIO = Asyncio()
