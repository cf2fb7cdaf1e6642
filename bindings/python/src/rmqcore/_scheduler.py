"""What differs between threads and asyncio.

Every operation is written once, as a coroutine that waits only through a `Scheduler`. That of
`_threads` blocks where that of `_asyncio` suspends, so on threads a coroutine ends in one step.
"""

import collections
import socket
from collections.abc import Callable, Coroutine
from typing import Any, Protocol

from ._native import Function
from ._queue import Event, Queue

Job = Callable[[], Coroutine[Any, Any, None]]
Responder = Callable[[Event], Coroutine[Any, Any, None]]


class Signal:
    """Happens once, for any thread or loop. It has no lock that a signal handler could meet."""

    def __init__(self) -> None:
        self.done = False
        self._wakers: collections.deque[Callable[[], object]] = collections.deque()

    def set(self) -> None:
        self.done = True
        while True:
            try:
                wake = self._wakers.popleft()
            except IndexError:
                return
            wake()

    def then(self, wake: Callable[[], object]) -> None:
        self._wakers.append(wake)
        if self.done:
            self.set()


class Port(Protocol):
    """Where one operation of one caller completes."""

    def begin(self, function: Function, arguments: tuple[object, ...]) -> int:
        """Calls an `_async` function, and returns its tag. After a refusal it may try again."""

    async def completion(self) -> Event: ...

    def leave(self) -> None:
        """Cancels the operation if it is still under way."""


class Scheduler(Protocol):
    def port(self) -> Port: ...

    def request_queue(self, pump: Queue) -> Queue:
        """Where the requests for the application's callbacks should go."""

    def consume(self, tag: int, respond: Responder) -> tuple[Queue, Callable[[], object]]:
        """Runs `respond` for many requests at once. Returns their queue, and what stops it."""

    def spawn(self, job: Job) -> None:
        """Runs a short job beside the caller."""

    def dedicate(self, name: str, job: Job) -> None:
        """Runs a job that lasts as long as a client."""

    async def isolate(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs `work` to its end, so that its cancellation is not the caller's."""

    def check_callback(self, callback: Callable[..., object]) -> None:
        """Refuses early what `outcome` is sure to refuse."""

    async def outcome(self, returned: object) -> object:
        """The result of the application's callback, given what calling it returned."""

    async def receive(self, reader: socket.socket) -> bytes: ...

    async def wait(self, signal: Signal, seconds: float | None = None) -> None:
        """Returns once `signal` is done or the time has passed."""

    def describe_tasks(self) -> str: ...


async def perform(scheduler: Scheduler, function: Function, arguments: tuple[object, ...]) -> Event:
    """Runs an `_async` function to its completion, and raises its failure."""
    port = scheduler.port()
    try:
        port.begin(function, arguments)
        return (await port.completion()).succeeded()
    finally:
        port.leave()
