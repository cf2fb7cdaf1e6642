"""Prints the package's public names and signatures, one a line, for tests/public_api.txt."""

import enum
import inspect
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import rmqcore
import rmqcore.aio
import rmqcore.opentelemetry
import rmqcore.testing

_SPECIAL = {"__init__", "__enter__", "__exit__", "__aenter__", "__aexit__"}


def _signature(function: Any) -> Iterator[str]:
    """Without annotations, whose spelling differs between versions of Python.

    An optional keyword has a line of its own, so that adding one changes no other line.
    """
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if not each.name.startswith("_")
    ]
    optional = [
        each
        for each in parameters
        if each.kind is each.KEYWORD_ONLY and each.default is not each.empty
    ]
    fixed = inspect.Signature([each for each in parameters if each not in optional])
    yield f"{fixed}{' async' * inspect.iscoroutinefunction(function)}"
    yield from (f" takes {each}" for each in optional)


def _members(kind: type) -> Iterator[str]:
    if issubclass(kind, enum.Enum):
        yield from (f".{member.name}" for member in kind)
        return
    if kind.__module__ == "rmqcore._options":
        # Its keys are the option table's, which has a record of its own.
        return
    ours = [base for base in kind.__mro__ if base.__module__.startswith("rmqcore")]
    for base in kind.__mro__[1:-1]:
        if base not in ours or base.__name__ in rmqcore.__all__:
            yield f" is a {'' if base in ours else 'built-in '}{base.__name__}"
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    for name in sorted(names):
        if name in _SPECIAL or not name.startswith("_"):
            member = getattr(kind, name, None)
            if inspect.isfunction(member) or inspect.ismethod(member):
                yield from (f".{name}{line}" for line in _signature(member))
            else:
                yield f".{name}"


def _describe(module: ModuleType) -> Iterator[str]:
    for name in module.__all__:
        yield (path := f"{module.__name__}.{name}")
        value = getattr(module, name)
        if type(value).__module__ != "collections.abc" and inspect.isclass(value):
            yield from (path + member for member in _members(value))
        elif inspect.isfunction(value):
            yield from (path + line for line in _signature(value))


if __name__ == "__main__":
    for public in (rmqcore, rmqcore.aio, rmqcore.opentelemetry, rmqcore.testing):
        print(*_describe(public), sep="\n")
