"""Hooks are generators: the send or the listener call happens at their one `yield`."""

from collections.abc import Callable, Generator, Iterable
from typing import Any, TypeAlias

from ._host import Host
from ._messages import ConsumeResult, Message, ReceivedMessage, SendReceipt

SendHook: TypeAlias = Callable[[Message], Generator[None, SendReceipt, None]]
"""May change its copy of the message. `yield` gives the receipt, or raises the failure."""
ConsumeHook: TypeAlias = Callable[[ReceivedMessage], Generator[None, ConsumeResult, None]]
"""`yield` gives the listener's result, or raises its exception."""

Entered: TypeAlias = list[Generator[None, Any, None]]


def enter(host: Host, hooks: Iterable[SendHook | ConsumeHook], message: Any) -> Entered:
    """A hook only watches: if it fails, that is logged and the message goes on."""
    entered: Entered = []
    for hook in hooks:
        try:
            running = hook(message)
            next(running)
            entered.append(running)
        except StopIteration:
            pass
        except Exception as cause:
            host.warn("a hook raised an exception", cause)
    return entered


def leave(host: Host, entered: Entered, outcome: object) -> None:
    for running in reversed(entered):
        try:
            if isinstance(outcome, BaseException):
                running.throw(outcome)
            else:
                running.send(outcome)
            running.close()
        except StopIteration:
            pass
        except BaseException as cause:
            if cause is outcome:
                continue
            if not isinstance(cause, Exception):
                raise
            host.warn("a hook raised an exception", cause)
