"""What differs between threads and asyncio.

Every operation is written once, as a coroutine that waits only through a `Scheduler`. The one in
`_threads` blocks where `_asyncio`'s suspends, so on threads a coroutine ends in one step.
"""

import collections
import contextlib
import socket
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Protocol

from ._native import Function
from ._queue import Event, Queue

Job = Callable[[], Coroutine[Any, Any, None]]
Responder = Callable[[Event], Coroutine[Any, Any, None]]
Action = Callable[[], object]


class Signal:
    """A one-shot event for any thread or loop. It takes no lock, so signal handlers may set it."""

    def __init__(self) -> None:
        self.done = False
        self._wakers: collections.deque[Action] = collections.deque()

    def set(self) -> None:
        self.done = True
        while True:
            try:
                wake = self._wakers.popleft()
            except IndexError:
                return
            wake()

    @contextlib.contextmanager
    def calling(self, wake: Action) -> Iterator[None]:
        """Calls `wake` if it has happened before the block ends."""
        self._wakers.append(wake)
        try:
            if self.done:
                self.set()
            yield
        finally:
            with contextlib.suppress(ValueError):
                self._wakers.remove(wake)


class Waiter(Protocol):
    """Starts one operation, and waits for its completion."""

    def begin(self, function: Function, arguments: tuple[object, ...]) -> None:
        """Calls an `_async` function."""

    async def completion(self) -> Event: ...

    def release(self) -> None:
        """Cancels the operation if it is still under way."""


class Scheduler(Protocol):
    def pass_on(self, cause: BaseException) -> None:
        """If a signal handler may have raised `cause` in a callback, lets it stop the program."""

    def waiter(self) -> Waiter: ...

    def request_queue(self, completions: Queue) -> Queue:
        """Where the requests for the application's callbacks should go."""

    def consume(self, tag: int, respond: Responder, on_loop_closed: Action) -> tuple[Queue, Action]:
        """Runs `respond` for many requests at once. Returns their queue, and what stops it.

        `on_loop_closed` is called if it can no longer do so.
        """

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
    waiter = scheduler.waiter()
    try:
        waiter.begin(function, arguments)
        return (await waiter.completion()).succeeded()
    finally:
        waiter.release()
