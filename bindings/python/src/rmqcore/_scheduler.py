"""What differs between threads and asyncio.

Every operation is written once, as a coroutine that waits only through a `Scheduler`. That of
`_threads` blocks where that of `_asyncio` suspends, so on threads a coroutine ends in one step.
"""

import collections
import socket
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypeVar

from ._native import Function
from ._queue import Event, Queue

T = TypeVar("T")
Job = Callable[[], Coroutine[Any, Any, None]]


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
    """Where one caller's operations complete. Leaving it cancels those still under way."""

    def __enter__(self) -> "Port": ...

    def __exit__(self, *exception: object) -> None: ...

    def begin(self, function: Function, *arguments: object) -> int:
        """Calls an `_async` function, and returns its tag."""

    async def completion(self, tag: int) -> Event: ...


class Scheduler(Protocol):
    def port(self) -> Port: ...

    def request_queue(self, pump: Queue) -> Queue:
        """Where the requests for the application's callbacks should go."""

    def spawn(self, job: Job) -> None:
        """Runs a short job beside the caller."""

    def dedicate(self, name: str, job: Job) -> None:
        """Runs a job that lasts as long as a client."""

    async def isolate(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs `work` to its end, so that its cancellation is not the caller's."""

    def check_callback(self, callback: Callable[..., object]) -> None:
        """Refuses early what `invoke` is sure to refuse."""

    async def invoke(self, callback: Callable[..., object], *arguments: object) -> object:
        """Calls the application's code."""

    async def receive(self, reader: socket.socket) -> bytes: ...

    async def wait(self, signal: Signal, seconds: float | None = None) -> None:
        """Returns once `signal` is done or the time has passed."""

    def describe_tasks(self) -> str: ...


def result_of(event: Event, decode: Callable[[Event], T]) -> T:
    if failure := event.failure():
        raise failure
    return decode(event)


async def perform(scheduler: Scheduler, function: Function, *arguments: object) -> Event:
    """Runs an `_async` function to its completion, and raises its failure."""
    with scheduler.port() as port:
        event = await port.completion(port.begin(function, *arguments))
    return result_of(event, lambda event: event)
