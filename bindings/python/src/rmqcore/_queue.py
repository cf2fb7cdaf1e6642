"""The core's queues, and the events that come out of them."""

import contextlib
import ctypes
import itertools
import os
import socket
from _thread import RLock
from collections.abc import Callable
from typing import Any

from . import _abi as abi
from ._errors import Error, from_core
from ._gevent import native
from ._native import Function, Handle, call, layout, lib, text, uint64, unchecked

_FIRST_CAPACITY = 4096
# A larger buffer is not kept, so that one large message does not cost its size permanently.
_KEPT_CAPACITY = 1 << 18
_LAST_COMPLETION_KIND = 99

AT_ONCE, FOREVER = (ctypes.c_int64.from_param(milliseconds) for milliseconds in (0, -1))

EXPIRED = abi.RMQ_ERR_INVALID_HANDLE
"""What the core returns for a request that it no longer waits for."""

next_tag = itertools.count(1).__next__

_read_head = layout(abi.rmq_event_t, "size", "kind", "tag", "request", "code").unpack_from
_poll = unchecked("rmq_queue_poll", blocks=True)
_poll_at_once = unchecked("rmq_queue_poll")
_answer, _NO_DETAIL = unchecked("rmq_request_answer"), text("")


class Event:
    """The event at `start` in the bytes of one poll."""

    __slots__ = ("code", "kind", "raw", "request", "size", "start", "tag")

    def __init__(self, raw: bytes, start: int) -> None:
        self.raw, self.start = raw, start
        self.size, self.kind, self.tag, self.request, self.code = _read_head(raw, start)

    def view(self, structure: type[ctypes.Structure], offset: int = 0) -> Any:
        return structure.from_buffer_copy(self.raw, self.start + offset)

    def span(self, span: abi.rmq_span_t) -> bytes:
        start = self.start + span.offset
        return self.raw[start : start + span.len]

    def optional_text(self, span: abi.rmq_span_t) -> str | None:
        return self.span(span).decode() if span.offset else None

    def data(self) -> bytes:
        return self.span(self.view(abi.rmq_event_t).data)

    def failure(self) -> Error | None:
        """The error of the whole operation. Per-message errors come in other kinds of event."""
        if not self.code or self.kind != abi.RMQ_EVENT_DONE:
            return None
        head = self.view(abi.rmq_event_t)
        return from_core(head.code, head.rocketmq_code, head.flags, self.data().decode())

    def succeeded(self) -> "Event":
        if self.code and (failure := self.failure()):
            raise failure
        return self


def answer(event: Event, code: int, detail: str = "") -> None:
    """A request that has expired refuses its answer, which is harmless."""
    given = text(detail.encode(errors="backslashreplace")) if detail else _NO_DETAIL
    # ctypes passes a small number as an int, which is what `code` is.
    _answer(uint64(event.request), code, given, None)


Handler = Callable[[Event], object]


class Queue:
    """Hands each event to the handler of its tag. One thread at a time may poll it."""

    def __init__(self) -> None:
        self._owned = Handle(lib.rmq_queue_release, lib.rmq_queue_new, 0)
        self.handle = self._owned.value
        self.operations: dict[int, Handler] = {}
        self.handlers: dict[int, Handler] = {}
        self.parameter = uint64(self.handle)
        self._length = ctypes.c_size_t()
        self._length_out = ctypes.byref(self._length)
        self._allocate(_FIRST_CAPACITY)

    def _allocate(self, capacity: int) -> None:
        self._buffer: Any = ctypes.create_string_buffer(capacity)
        self._capacity, self._capacity_in = capacity, ctypes.c_size_t.from_param(capacity)

    def release(self) -> None:
        self._owned.release()

    def begin(self, on_done: Handler, function: Function, arguments: tuple[object, ...]) -> int:
        """Starts an operation, and returns its tag."""
        tag = next_tag()
        try:
            self.operations[tag] = on_done
            call(function, *arguments, self.parameter, uint64(tag))
        except BaseException:
            # An interrupt may have come before the call or after it.
            self.operations.pop(tag, None)
            self.cancel(tag)
            raise
        return tag

    def cancel(self, tag: int) -> None:
        lib.rmq_queue_cancel(self.handle, tag, None)

    def take(self, timeout: object) -> bytes:
        """The bytes of whole events: none if the time ran out, or the queue is gone."""
        poll = _poll_at_once if timeout is AT_ONCE else _poll
        while code := poll(
            self.parameter, timeout, self._buffer, self._capacity_in, self._length_out, None
        ):
            if code == abi.RMQ_ERR_INVALID_HANDLE:
                return b""
            if code != abi.RMQ_ERR_BUFFER_TOO_SMALL:
                # Once more, for the text of the error.
                call(lib.rmq_queue_poll, self.handle, 0, None, 0, self._length)
            self._allocate(1 << self._length.value.bit_length())
        length = self._length.value
        raw: bytes = self._buffer[:length]
        if self._capacity > _KEPT_CAPACITY:
            self._allocate(_KEPT_CAPACITY)
        elif 2 * length > self._capacity and self._capacity < _KEPT_CAPACITY:
            self._allocate(2 * self._capacity)
        return raw

    def poll(self, timeout: object = AT_ONCE) -> list[Event]:
        raw, events, start = self.take(timeout), [], 0
        while start < len(raw):
            event = Event(raw, start)
            events.append(event)
            start += event.size
        return events

    def dispatch(self, event: Event) -> object:
        if event.kind <= _LAST_COMPLETION_KIND:
            handler = self.operations.pop(event.tag, None)
        else:
            handler = self.handlers.get(event.tag)
        return handler(event) if handler else None


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """A reader that blocks, and a writer that does not."""
    ends = ctypes.c_int64(), ctypes.c_int64()
    call(lib.rmq_wake_socket_pair, *ends)
    # gevent's sockets belong to one thread.
    reader, writer = (native("socket", "socket")(fileno=end.value) for end in ends)
    # Overrides `socket.setdefaulttimeout`.
    reader.setblocking(True)
    writer.setblocking(False)
    return reader, writer


class WakeSocket:
    """A socket that is readable when a queue has events, and gives EOF after `shut_down`."""

    def __init__(self, queue: Queue) -> None:
        self._queue, self._process = queue.handle, os.getpid()
        # Re-entrant, as a finalizer or a signal handler may interrupt its holder.
        self._lock = RLock()
        self.reader, self._writer = socket_pair()
        self.attach()

    def attach(self) -> None:
        with self._lock:
            gone = abi.RMQ_ERR_INVALID_HANDLE
            call(lib.rmq_queue_set_wake_socket, self._queue, self._writer.fileno(), allow=gone)

    def detach(self) -> None:
        lib.rmq_queue_set_wake_socket(self._queue, -1, None)

    def wake(self) -> None:
        with self._lock, contextlib.suppress(BlockingIOError):
            self._writer.send(b"\0")

    def shut_down(self) -> None:
        # In a forked child, a shutdown would reach the parent's socket.
        if self._process != os.getpid():
            return
        with self._lock, self._writer, contextlib.suppress(OSError):
            self.detach()
            # Closing is not enough: a forked child may hold a copy.
            self._writer.shutdown(socket.SHUT_WR)

    def __del__(self) -> None:
        if hasattr(self, "reader"):
            self.reader.close()
            self._writer.close()
