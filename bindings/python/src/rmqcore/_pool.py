"""The daemon threads that run the application's callbacks, for all clients of the process."""

import collections
import contextvars
import os
import queue
import select
import socket
import threading
import time
from collections.abc import Callable

Work = Callable[[], object]

# How long a thread without work stays for more.
LINGER_SECONDS = 1
_RETRY_SECONDS = 0.1


class _Pool:
    """As many threads as there is work. Its users bound their own."""

    def __init__(self) -> None:
        self._waiting: queue.SimpleQueue[Work] = queue.SimpleQueue()
        self._idle: collections.deque[None] = collections.deque()
        self._lock = threading.RLock()
        self._sockets: select.epoll | None = None
        self._parked: dict[int, Work] = {}

    def run(self, work: Work) -> None:
        if self._claim_idle():
            self._waiting.put(work)
        else:
            threading.Thread(
                target=self._serve, args=([work],), name="rmqcore-worker", daemon=True
            ).start()

    def run_when_readable(self, reader: socket.socket, work: Work) -> None:
        with self._lock:
            if self._sockets is None:
                sockets = select.epoll()
                threading.Thread(
                    target=self._watch, args=(sockets,), name="rmqcore-watcher", daemon=True
                ).start()
                self._sockets = sockets
        self._parked[reader.fileno()] = work
        self._sockets.register(reader, select.EPOLLIN)

    def _claim_idle(self) -> bool:
        try:
            self._idle.pop()
        except IndexError:
            return False
        return True

    def _serve(self, in_hand: list[Work]) -> None:
        # In a list, so that a thread does not keep alive what it last worked on.
        while True:
            contextvars.Context().run(in_hand.pop())
            self._idle.append(None)
            while not in_hand:
                try:
                    in_hand.append(self._waiting.get(timeout=LINGER_SECONDS))
                except queue.Empty:
                    if self._claim_idle():
                        return

    def _watch(self, sockets: select.epoll) -> None:
        while True:
            for descriptor, _ in sockets.poll():
                sockets.unregister(descriptor)
                self._insist(self._parked.pop(descriptor))

    def _insist(self, work: Work) -> None:
        while True:
            try:
                return self.run(work)
            except RuntimeError:
                time.sleep(_RETRY_SECONDS)


_pool = _Pool()


def _forget_the_parent() -> None:
    global _pool
    _pool = _Pool()


os.register_at_fork(after_in_child=_forget_the_parent)


def run(work: Work) -> None:
    """Raises RuntimeError, and drops the work, if no thread can be started."""
    _pool.run(work)


def run_when_readable(reader: socket.socket, work: Work) -> None:
    """One thread waits for all such sockets."""
    _pool.run_when_readable(reader, work)
