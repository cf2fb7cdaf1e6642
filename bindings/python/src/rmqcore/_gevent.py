"""What gevent's monkey-patching means for waits and threads. Without it, gevent is not imported.

The patch may come at any time, even after a client has started, so nothing here is decided at
import. The SDK's threads, their locks and their sockets are always native ones, and no code yields
to another greenlet while it holds such a lock. `_greenlets.py` is what runs in place of threads.
"""

import _thread
import sys
import threading
from collections.abc import Callable
from typing import Any

from ._platform import on_main_thread


def _monkey() -> Any:
    """None until gevent's module is imported, which another thread may be in the middle of."""
    module = sys.modules.get("gevent.monkey")
    return module if module and hasattr(module, "patch_all") else None


def _threads_are_patched() -> bool:
    monkey = _monkey()
    return monkey is not None and bool(monkey.is_module_patched("threading"))


def is_active() -> bool:
    """Whether the caller is a greenlet of the main thread. Any other thread may simply block."""
    return _threads_are_patched() and on_main_thread()


def native(module: str, name: str) -> Any:
    """An item of the standard library, as it was before any patch."""
    if monkey := _monkey():
        return monkey.get_original(module, name)
    # Not `import_module`, which on Python 3.10 runs a finalizer. Ctrl-C is lost if it lands there.
    return getattr(__import__(module), name)


def native_lock() -> _thread.LockType:
    return native("_thread", "allocate_lock")()  # type: ignore[no-any-return]


def start_native_thread(name: str, target: Callable[[], object]) -> None:
    if _threads_are_patched():
        native("_thread", "start_new_thread")(target, ())
    else:
        threading.Thread(target=target, name=name, daemon=True).start()


def pass_on(cause: BaseException) -> None:
    """A signal handler raises in whichever greenlet runs. This hands that to the main one."""
    if isinstance(cause, KeyboardInterrupt | SystemExit) and is_active():
        # A new one, or the main greenlet's frames would replace those that the caller logs.
        kind = type(cause)
        sys.modules["gevent"].get_hub().handle_system_error(kind, kind(*cause.args))


def wait(calling: Callable[[Callable[[], object]], Any], seconds: float | None) -> None:
    """Lets other greenlets run until `Signal.calling` wakes this one, from any thread."""
    from gevent import event, get_hub

    woken = event.Event()
    with get_hub().loop.async_() as watcher:
        watcher.start(woken.set)
        try:
            with calling(watcher.send):
                woken.wait(seconds)
        finally:
            watcher.stop()
