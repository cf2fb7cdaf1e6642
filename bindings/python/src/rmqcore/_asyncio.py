"""Waiting and calling back on an asyncio loop."""

import asyncio
import contextlib
import contextvars
import functools
import inspect
import os
import socket
import traceback
import weakref
from collections.abc import Callable, Coroutine, Iterator
from types import FrameType
from typing import Any

from ._native import Function
from ._queue import Bell, Event, Queue, next_tag
from ._scheduler import Job, Signal


class Channel:
    """The queue of one loop. Only the loop's reader holds it for good, so it ends with the loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop, self.queue = loop, Queue()
        self.tasks: set[asyncio.Task[None]] = set()
        self._bell = Bell(self.queue)
        self._bell.reader.setblocking(False)
        contextvars.Context().run(loop.add_reader, self._bell.reader.fileno(), self._drain)

    def _drain(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._bell.reader.recv(4096)
        while events := self.queue.poll():
            for event in events:
                self.queue.dispatch(event)

    def start_task(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        # In an empty context, so that no callback inherits the trace of whoever came first.
        task = contextvars.Context().run(self.loop.create_task, work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task


_channels: "weakref.WeakValueDictionary[int, Channel]" = weakref.WeakValueDictionary()
os.register_at_fork(after_in_child=_channels.clear)


def current_channel() -> Channel:
    loop = asyncio.get_running_loop()
    return _channels.get(id(loop)) or _channels.setdefault(id(loop), Channel(loop))


def _resolve(future: "asyncio.Future[Any]", value: object) -> None:
    if not future.done():
        future.set_result(value)


class _Port:
    def __init__(self) -> None:
        self._channel = current_channel()
        self._awaited: dict[int, asyncio.Future[Event]] = {}

    def __enter__(self) -> "_Port":
        return self

    def __exit__(self, *exception: object) -> None:
        # Newest first, so that no message of a FIFO group leaves after a withdrawn one.
        for tag in reversed(self._awaited):
            self._channel.queue.cancel(tag)

    def begin(self, function: Function, *arguments: object) -> int:
        tag, future = next_tag(), self._channel.loop.create_future()
        self._channel.queue.begin(tag, functools.partial(_resolve, future), function, *arguments)
        self._awaited[tag] = future
        return tag

    async def completion(self, tag: int) -> Event:
        event = await self._awaited[tag]
        del self._awaited[tag]
        return event


def _frames(awaitable: object) -> Iterator[tuple[FrameType, int]]:
    """`Task.get_stack` gives only the outermost frame of a suspended task."""
    while frame := getattr(awaitable, "cr_frame", None):
        yield frame, frame.f_lineno
        awaitable = getattr(awaitable, "cr_await", None)


class Asyncio:
    def port(self) -> _Port:
        return _Port()

    def request_queue(self, pump: Queue) -> Queue:
        return current_channel().queue

    def spawn(self, job: Job) -> None:
        current_channel().start_task(job())

    def dedicate(self, name: str, job: Job) -> None:
        current_channel().start_task(job()).set_name(name)

    async def isolate(self, work: Coroutine[Any, Any, None]) -> None:
        await asyncio.wait([current_channel().start_task(work)])

    def check_callback(self, callback: Callable[..., object]) -> None:
        pass

    async def invoke(self, callback: Callable[..., object], *arguments: object) -> object:
        result = callback(*arguments)
        return await result if inspect.isawaitable(result) else result

    async def receive(self, reader: socket.socket) -> bytes:
        reader.setblocking(False)
        return await asyncio.get_running_loop().sock_recv(reader, 4096)

    async def wait(self, signal: Signal, seconds: float | None = None) -> None:
        if signal.done:
            return
        loop = asyncio.get_running_loop()
        heard = loop.create_future()

        def tell_the_loop() -> None:
            # It may have closed since.
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(_resolve, heard, None)

        signal.then(tell_the_loop)
        await asyncio.wait([heard], timeout=seconds)

    def describe_tasks(self) -> str:
        return "".join(
            f"Task {task.get_name()}:\n"
            + "".join(traceback.StackSummary.extract(_frames(task.get_coro())).format())
            # A snapshot, as this runs on another thread.
            for reference in _channels.valuerefs()
            if (channel := reference())
            for task in asyncio.all_tasks(channel.loop)
        )


ASYNCIO = Asyncio()
