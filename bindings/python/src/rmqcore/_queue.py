"""The core's queues, and the events that come out of them."""

import contextlib
import ctypes
import itertools
import socket
import struct
import threading
from collections.abc import Callable
from typing import Any

from . import _abi as abi
from ._errors import Error, from_core
from ._native import Function, Handle, call, lib

_BUFFER_WORDS = 4096
_LAST_COMPLETION_KIND = 99

next_tag = itertools.count(1).__next__


def layout(structure: Any) -> struct.Struct:
    """Reads all of a struct's numbers in one step, which is far quicker than ctypes."""

    def codes(kind: Any) -> str:
        fields = getattr(kind, "_fields_", None)
        return "".join(codes(field) for _, field in fields) if fields else str(kind._type_)

    return struct.Struct(codes(structure))


_read_head = layout(abi.rmq_event_t).unpack_from


class Event:
    """The event at `start` in the bytes of one poll."""

    __slots__ = ("code", "kind", "raw", "request", "size", "start", "tag")

    def __init__(self, raw: bytes, start: int) -> None:
        self.raw, self.start = raw, start
        self.size, self.kind, self.tag, self.request, self.code = _read_head(raw, start)[:5]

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
        if not self.code or self.kind != abi.RMQ_EVENT_DONE:
            return None
        head = self.view(abi.rmq_event_t)
        return from_core(head.code, head.rocketmq_code, head.flags, self.data().decode())


Handler = Callable[[Event], object]


class Queue:
    """Hands each event to the handler of its tag. One thread at a time may poll it."""

    def __init__(self) -> None:
        self._owned = Handle(lib.rmq_queue_release, lib.rmq_queue_new, 0)
        self.handle = self._owned.value
        self.operations: dict[int, Handler] = {}
        self.handlers: dict[int, Handler] = {}
        self._buffer = (ctypes.c_uint64 * _BUFFER_WORDS)()
        self._length = ctypes.c_size_t()

    def begin(self, tag: int, on_done: Handler, function: Function, *arguments: object) -> None:
        """Calls an `_async` function."""
        self.operations[tag] = on_done
        try:
            call(function, *arguments, self.handle, tag)
        except BaseException:
            # An interrupt may have come before the call or after it.
            self.operations.pop(tag, None)
            self.cancel(tag)
            raise

    def cancel(self, tag: int) -> None:
        lib.rmq_queue_cancel(self.handle, tag, None)

    def poll(self, timeout_ms: int = 0) -> list[Event]:
        poll = lib.rmq_queue_poll if timeout_ms else lib.poll_at_once
        buffer, length, short = self._buffer, self._length, abi.RMQ_ERR_BUFFER_TOO_SMALL
        while call(poll, self.handle, timeout_ms, buffer, len(buffer) * 8, length, allow=short):
            # Not kept, so that one large message does not cost its size for good.
            buffer = (ctypes.c_uint64 * (length.value // 8))()
        raw = memoryview(buffer).cast("B")[: length.value].tobytes()
        events, start = [], 0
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


class Bell:
    """A socket that is readable when a queue has events, and at its end once silenced."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue.handle
        # Re-entrant, as a finalizer or a signal handler may interrupt its holder.
        self._lock = threading.RLock()
        self.reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        call(lib.rmq_queue_set_wake_socket, self._queue, self._writer.fileno())

    def ring(self) -> bool:
        """False if it has been silenced."""
        with self._lock, contextlib.suppress(BlockingIOError):
            if self._writer.fileno() < 0:
                return False
            self._writer.send(b"\0")
        return True

    def silence(self) -> None:
        lib.rmq_queue_set_wake_socket(self._queue, -1, None)
        with self._lock, self._writer, contextlib.suppress(OSError):
            # Closing is not enough: a forked child may hold a copy.
            self._writer.shutdown(socket.SHUT_WR)

    def __del__(self) -> None:
        # No shutdown here, which in a forked child would reach the parent's socket.
        if hasattr(self, "reader"):
            self.reader.close()
            self._writer.close()
