"""Loads the core, and makes calls to it."""

import ctypes
import os
import struct
import threading
from collections.abc import Callable, Iterable, Mapping
from types import SimpleNamespace
from typing import Any

from . import _abi as abi
from ._errors import InvalidArgumentError, from_core
from ._platform import bundled_library, platform_of, this_platform

Function = Callable[..., int]


def _describe(library: str) -> str:
    try:
        built_for = platform_of(library)
    except OSError as cause:
        return f"cannot be read ({cause.strerror})"
    return f"was built for {built_for}" if built_for else "is not a shared library"


def _open() -> tuple[ctypes.CDLL, ctypes.CDLL]:
    chosen = os.environ.get("RMQCORE_LIBRARY")
    path = chosen or bundled_library()
    fix = (
        "set RMQCORE_LIBRARY to this release's library for this platform, or unset it"
        if chosen
        else "install this platform's wheel, or the sdist, which builds the library with cargo; "
        "or set RMQCORE_LIBRARY to a library for this platform"
    )
    try:
        # Giving up the GIL costs more than a call that does not block, so those keep it.
        keeps_gil, blocking = ctypes.PyDLL(path), ctypes.CDLL(path)
        version = keeps_gil.rmq_abi_version()
    except (OSError, AttributeError) as cause:
        problem = f"cannot load the rmqcore library on {this_platform()}: {path} {_describe(path)}"
        raise ImportError(f"{problem}; {fix}. The loader said: {cause}", path=path) from cause
    if version < abi.RMQ_ABI_VERSION:
        problem = f"{path} has ABI version {version}, and this package needs {abi.RMQ_ABI_VERSION}"
        raise ImportError(f"{problem}; {fix}", path=path)
    return keeps_gil, blocking


_keeps_gil, _blocking = _open()


def unchecked(name: str, *, blocks: bool = False) -> Any:
    """For the calls that each message makes, as checking the arguments costs five times the call.

    Give it ctypes objects, bytes for a pointer, or what `uint64` makes; never a plain number.
    """
    return (_blocking if blocks else _keeps_gil)[name]


class _AsGiven:
    """The type of a parameter that takes what `uint64` makes, which ctypes would refuse."""

    @staticmethod
    def from_param(value: object) -> object:
        return value


def _declare(name: str) -> Function:
    blocks, result, parameters = abi.FUNCTIONS[name]
    if name.endswith("_async"):
        # So that the queue and the tag are passed alike to checked and unchecked functions.
        parameters = [*parameters[:-3], _AsGiven, _AsGiven, parameters[-1]]
    function = unchecked(name, blocks=blocks)
    function.restype, function.argtypes = result, parameters
    return function  # type: ignore[no-any-return]


lib = SimpleNamespace(**{name: _declare(name) for name in abi.FUNCTIONS})
uint64 = ctypes.c_uint64.from_param

_PROBE = b"any bytes"
BYTES_OFFSET = (ctypes.cast(ctypes.c_char_p(_PROBE), ctypes.c_void_p).value or 0) - id(_PROBE)
"""Added to the `id` of a bytes object, the address of its data."""


def layout(structure: Any, *names: str) -> struct.Struct:
    """Packs or reads the numbers of a struct's named fields, or of all, far quicker than ctypes."""

    def codes(kind: Any) -> str:
        if hasattr(kind, "_fields_"):
            return "".join(codes(field) for _, field in kind._fields_)
        return "P" if kind is ctypes.c_char_p or hasattr(kind, "contents") else str(kind._type_)

    return struct.Struct(
        "".join(
            codes(kind) if name in names or not names else f"{ctypes.sizeof(kind)}x"
            for name, kind in structure._fields_
        )
    )


_pack_text = layout(abi.rmq_str_t).pack


class _PerThread(threading.local):
    # For a finalizer that the garbage collector runs in the middle of `__init__`.
    detail = abi.rmq_error_t()
    detail_out: Any = None

    def __init__(self) -> None:
        self.detail = abi.rmq_error_t(ctypes.sizeof(abi.rmq_error_t))
        self.detail_out = ctypes.byref(self.detail)


_per_thread = _PerThread()


def call(function: Function, *arguments: object, allow: int = abi.RMQ_OK) -> int:
    """Raises the error of any code but `allow`."""
    code = function(*arguments, _per_thread.detail_out)
    if code and code != allow:
        detail = _per_thread.detail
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


def pack_texts(values: Iterable[bytes]) -> bytes:
    """An array of `rmq_str_t`, or of `rmq_pair_t`. It borrows from the values."""
    return b"".join([_pack_text(id(value) + BYTES_OFFSET, len(value)) for value in values])


def pairs(values: Mapping[str, str]) -> tuple[Any, int]:
    items = [abi.rmq_pair_t(text(key), text(value)) for key, value in values.items()]
    return (abi.rmq_pair_t * len(items))(*items), len(items)


def unsigned(name: str, value: int, bits: int) -> int:
    """ctypes would wrap a number that does not fit."""
    if not 0 <= value < 1 << bits:
        raise InvalidArgumentError(f"`{name}` is out of range: {value}")
    return value


def uint32(name: str, value: int) -> int:
    return unsigned(name, value, 32)


def signed(name: str, value: int, bits: int) -> int:
    """As `unsigned`, for a signed number."""
    if not -(1 << bits - 1) <= value < 1 << bits - 1:
        raise InvalidArgumentError(f"`{name}` is out of range: {value}")
    return value


USER_AGENT = abi.rmq_user_agent_t(ctypes.sizeof(abi.rmq_user_agent_t), language=text("python"))
