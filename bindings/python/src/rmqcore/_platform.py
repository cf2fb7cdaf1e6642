"""Everything that differs between Linux, macOS and Windows. It imports nothing of the SDK's."""

import contextlib
import ctypes
import errno
import functools
import math
import os
import socket
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future

Action = Callable[[], object]

_LIBRARY_NAMES = {"linux": "librmqcore.so", "darwin": "librmqcore.dylib", "win32": "rmqcore.dll"}

SIGNALS_END_WAITS = sys.platform == "linux"
"""Elsewhere Ctrl-C may not interrupt the wait for a lock or a socket, so waits must be short."""


def bundled_library() -> str:
    """The path of the package's library, even if it is another system's."""
    ours = _LIBRARY_NAMES.get(sys.platform, _LIBRARY_NAMES["linux"])
    names = ours, *_LIBRARY_NAMES.values()
    paths = [os.path.join(os.path.dirname(__file__), name) for name in names]
    return next(filter(os.path.exists, paths), paths[0])


def this_platform() -> str:
    """That of the interpreter, which under emulation is not the machine's."""
    import platform
    import sysconfig

    if sys.platform == "win32":
        system, cpu = "Windows", sysconfig.get_platform().removeprefix("win-")
    elif sys.platform == "darwin":
        system, cpu = f"macOS {platform.mac_ver()[0]}", platform.machine()
    else:
        system, cpu = platform.system(), platform.machine()
    cpu = {"amd64": "x86-64", "x86_64": "x86-64", "aarch64": "arm64"}.get(cpu, cpu)
    bits = "" if sys.maxsize > 1 << 32 else " (32-bit Python)"
    if system != "Linux":
        return f"{system} {cpu}{bits}"
    libc, version = platform.libc_ver()
    return f"Linux {cpu}{bits} with " + (f"glibc {version}" if libc == "glibc" else "musl")


def platform_of(library: str) -> str | None:
    """What a library was built for, by its ELF, PE or Mach-O header. None for any other file."""
    import re

    with open(library, "rb") as file:
        image = file.read()

    def number(offset: int, size: int) -> int:
        return int.from_bytes(image[offset : offset + size], "little")

    def cpu(found: int, x86_64: int, arm64: int) -> str:
        return {x86_64: "x86-64", arm64: "arm64"}.get(found, f"CPU type {found:#x}")

    if image.startswith(b"MZ"):
        return f"Windows {cpu(number(number(0x3C, 4) + 4, 2), 0x8664, 0xAA64)}"
    if image.startswith(b"\xcf\xfa\xed\xfe"):
        return f"macOS {cpu(number(4, 4), 0x0100_0007, 0x0100_000C)}"
    if image.startswith(b"\x7fELF"):
        # Only glibc gives its symbols versions.
        minor = max(map(int, re.findall(rb"\0GLIBC_2\.(\d+)", image)), default=None)
        libc = "musl" if minor is None else f"glibc 2.{minor} or later"
        return f"Linux {cpu(number(18, 2), 62, 183)} with {libc}"
    return None


def after_fork(reset: Action) -> None:
    """Has each forked child call `reset`."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=reset)


@functools.cache
def _system_library() -> ctypes.CDLL:
    if sys.platform == "win32":
        return ctypes.WinDLL("ws2_32", use_last_error=True)
    return ctypes.CDLL(None, use_errno=True)


def on_main_thread() -> bool:
    """By the system's account, as gevent makes `threading` take greenlets for threads."""
    if sys.platform == "win32":
        return threading.get_native_id() == threading.main_thread().native_id
    if sys.platform == "darwin":
        return bool(_system_library().pthread_main_np())
    return threading.get_native_id() == os.getpid()


class _PollEntry(ctypes.Structure):
    _fields_ = (
        ("descriptor", ctypes.c_size_t if sys.platform == "win32" else ctypes.c_int),
        ("wanted", ctypes.c_short),
        ("found", ctypes.c_short),
    )


def wait_readable(descriptors: Sequence[int], seconds: float | None = None) -> list[int]:
    """The sockets that have data or an EOF. None of them, if the time ran out or a signal came.

    Not by `select`, which has no `poll` on Windows, limits its sockets, and is patched by gevent.
    """
    wanted = 0x100 if sys.platform == "win32" else 1
    entries = (_PollEntry * len(descriptors))(*(_PollEntry(each, wanted) for each in descriptors))
    arguments = entries, ctypes.c_ulong(len(entries)), -1 if seconds is None else int(seconds * 1e3)
    if sys.platform == "win32":
        if _system_library().WSAPoll(*arguments) < 0:
            raise ctypes.WinError(ctypes.get_last_error())
    elif _system_library().poll(*arguments) < 0:
        code = ctypes.get_errno()
        if code not in (errno.EINTR, errno.EAGAIN):
            raise OSError(code, os.strerror(code))
    return [each.descriptor for each in entries if each.found]


SocketPair = Callable[[], tuple[socket.socket, socket.socket]]


class PollWatcher:
    """Any thread may add a socket, while one thread waits to take those that become readable."""

    def __init__(self, socket_pair: SocketPair) -> None:
        self._reader, self._writer = socket_pair()
        self._watched = {self._reader.fileno()}

    def add(self, descriptor: int) -> None:
        self._watched.add(descriptor)
        with contextlib.suppress(BlockingIOError):
            self._writer.send(b"\0")

    def take(self) -> list[int]:
        ready = wait_readable(list(self._watched.copy()))
        if self._reader.fileno() in ready:
            ready.remove(self._reader.fileno())
            self._reader.recv(4096)
        self._watched.difference_update(ready)
        return ready

    def __del__(self) -> None:
        if hasattr(self, "_reader"):
            self._reader.close()
            self._writer.close()


class EpollWatcher:
    """A `PollWatcher` whose cost does not grow with the number of sockets."""

    def __init__(self, epoll: Any) -> None:
        self._epoll = epoll

    def add(self, descriptor: int) -> None:
        self._epoll.register(descriptor, 1)  # EPOLLIN

    def take(self) -> list[int]:
        ready = [descriptor for descriptor, _ in self._epoll.poll()]
        for descriptor in ready:
            self._epoll.unregister(descriptor)
        return ready


Watcher = PollWatcher | EpollWatcher


def new_watcher(native: Callable[[str, str], Any], socket_pair: SocketPair) -> Watcher:
    """`native` gives an item of the standard library as it was before gevent's patch."""
    if sys.platform == "linux":
        return EpollWatcher(native("select", "epoll")())
    return PollWatcher(socket_pair)


def add_reader(loop: "AbstractEventLoop", reader: socket.socket, callback: Action) -> None:
    """Calls `callback` whenever data comes, perhaps after reading some. A closed loop drops it."""
    try:
        loop.add_reader(reader.fileno(), callback)
    except NotImplementedError:
        # A loop drops its timers as it closes. A receive may linger until the collector runs.
        loop.call_later(math.inf, callback)
        _Receiver(loop, reader, callback).receive()


class _Receiver:
    """For Windows' proactor loop, which can receive from a socket but cannot watch one.

    No task awaits the receive: `asyncio.run` would cancel that one together with the application's,
    whose clean-up still needs its results.
    """

    def __init__(self, loop: "AbstractEventLoop", reader: socket.socket, callback: Action) -> None:
        self._loop, self._reader, self._callback = loop, reader, weakref.ref(callback)

    def receive(self) -> None:
        try:
            pending: Future[bytes] = self._loop.sock_recv(self._reader, 4096).send(None)
        except StopIteration as end:
            pending = self._loop.create_future()
            pending.set_result(end.value)
        pending.add_done_callback(self._received)

    def _received(self, pending: "Future[bytes]") -> None:
        if not pending.cancelled() and pending.result() and (callback := self._callback()):
            try:
                callback()
            finally:
                self.receive()
