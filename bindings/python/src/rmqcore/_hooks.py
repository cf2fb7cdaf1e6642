"""Hooks are generators: the send or the listener call happens at their one `yield`."""

import contextvars
from collections.abc import Callable, Generator, Iterable
from typing import Any, TypeAlias

from ._messages import ConsumeResult, ListenerResult, Message, ReceivedMessage, SendReceipt
from ._runtime import ClientRuntime

SendHook: TypeAlias = Callable[[Message], Generator[None, SendReceipt, None]]
"""May change its copy of the message. `yield` gives the receipt, or raises the failure."""
# A hook is sent any `ListenerResult`. The narrower type also admits hooks annotated with it.
_ConsumeGenerator: TypeAlias = Generator[None, ConsumeResult, ListenerResult | None]
ConsumeHook: TypeAlias = Callable[[ReceivedMessage], _ConsumeGenerator]
"""`yield` gives the listener's result, or raises its exception. Returning a result replaces it."""

Entered: TypeAlias = list[Generator[None, Any, object]]
Report: TypeAlias = Callable[[object], object]
"""Tells the hooks the outcome, as `leave` does."""


def enter(runtime: ClientRuntime, hooks: Iterable[SendHook | ConsumeHook], message: Any) -> Entered:
    """Runs each hook up to its `yield`. If one raises, that is logged and the message goes on."""
    entered: Entered = []
    for hook in hooks:
        try:
            running = hook(message)
            next(running)
            entered.append(running)
        except StopIteration:
            pass
        except Exception as cause:
            runtime.warn("a hook raised an exception", cause)
    return entered


def enter_apart(
    runtime: ClientRuntime, hooks: Iterable[SendHook | ConsumeHook], message: object
) -> Report:
    """`enter` in a context of its own, for messages that overlap or end on another thread."""
    context = contextvars.copy_context()
    entered = context.run(enter, runtime, hooks, message)
    return lambda outcome: context.run(leave, runtime, entered, outcome)


def leave(runtime: ClientRuntime, entered: Entered, outcome: object) -> object:
    """Resumes the hooks, innermost first. Returns the outcome, which a consume hook may replace."""
    for running in reversed(entered):
        try:
            if isinstance(outcome, BaseException):
                running.throw(outcome)
            else:
                running.send(outcome)
            running.close()
        except StopIteration as end:
            if isinstance(end.value, ListenerResult):
                outcome = end.value
        except BaseException as cause:
            if cause is outcome:
                continue
            if not isinstance(cause, Exception):
                raise
            runtime.warn("a hook raised an exception", cause)
    return outcome
