"""Loads the core, and makes calls to it."""

import ctypes
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import Any

from . import _abi as abi
from ._errors import InvalidArgumentError, from_core

Function = Callable[..., int]


def _load() -> SimpleNamespace:
    bundled = os.path.join(os.path.dirname(__file__), "librmqcore.so")
    path = os.environ.get("RMQCORE_LIBRARY") or bundled
    fix = "reinstall the rmqcore package, or set RMQCORE_LIBRARY to the path of librmqcore.so"
    try:
        # Giving up the GIL costs more than a call that does not block, so those keep it.
        brief, blocking = ctypes.PyDLL(path), ctypes.CDLL(path)
        version = brief.rmq_abi_version()
    except (OSError, AttributeError) as cause:
        raise ImportError(f"cannot load the rmqcore library ({cause}); {fix}", path=path) from cause
    if version < abi.RMQ_ABI_VERSION:
        problem = f"{path} has ABI version {version}, and this package needs {abi.RMQ_ABI_VERSION}"
        raise ImportError(f"{problem}; {fix}", path=path)

    def declare(library: ctypes.CDLL, name: str) -> Function:
        function = library[name]
        _, function.restype, function.argtypes = abi.FUNCTIONS[name]
        return function

    functions = {
        name: declare(blocking if blocks else brief, name)
        for name, (blocks, _, _) in abi.FUNCTIONS.items()
    }
    return SimpleNamespace(**functions, poll_at_once=declare(brief, "rmq_queue_poll"))


lib = _load()


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.detail = abi.rmq_error_t(ctypes.sizeof(abi.rmq_error_t))


_per_thread = _PerThread()


def call(function: Function, *arguments: object, allow: int = abi.RMQ_OK) -> int:
    """Raises the error of any code but `allow`."""
    detail = _per_thread.detail
    code = function(*arguments, detail)
    if code and code != allow:
        raise from_core(code, detail.rocketmq_code, detail.flags, detail.message.decode())
    return code


def read(function: Function, *arguments: object) -> bytes:
    """Calls a function that fills a buffer."""
    length, short = ctypes.c_size_t(1023), abi.RMQ_ERR_BUFFER_TOO_SMALL
    while True:
        buffer = ctypes.create_string_buffer(length.value + 1)
        if not call(function, *arguments, buffer, len(buffer), length, allow=short):
            return buffer.raw[: length.value]


class Handle:
    """Owns an object of the core. Releasing never blocks, and twice or after a fork is harmless."""

    def __init__(self, release: Function, make: Function, *arguments: object) -> None:
        self._release, self.value = release, 0
        made = ctypes.c_uint64()
        call(make, *arguments, made)
        self.value = made.value

    def release(self) -> None:
        self._release(self.value, None)

    __del__ = release

    def __reduce__(self) -> str:
        raise TypeError("rmqcore's clients and configurations cannot be copied or pickled")


def text(value: str | bytes) -> abi.rmq_str_t:
    data = value if isinstance(value, bytes) else str.encode(value)
    return abi.rmq_str_t(data, len(data))


def texts(values: Iterable[str | bytes]) -> tuple[Any, int]:
    items = [text(value) for value in values]
    return (abi.rmq_str_t * len(items))(*items), len(items)


def pairs(values: Mapping[str, str]) -> tuple[Any, int]:
    items = [abi.rmq_pair_t(text(key), text(value)) for key, value in values.items()]
    return (abi.rmq_pair_t * len(items))(*items), len(items)


def uint32(name: str, value: int) -> int:
    """ctypes would wrap a number that does not fit."""
    if not 0 <= value < 1 << 32:
        raise InvalidArgumentError(f"`{name}` is out of range: {value}")
    return value


USER_AGENT = abi.rmq_user_agent_t(ctypes.sizeof(abi.rmq_user_agent_t), language=text("python"))
