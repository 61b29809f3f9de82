"""What the `ctx` of a batch function and that of a stream function share."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NoReturn
from weakref import WeakSet

from slatemill_host import append_note
from slatemill_values import LARGEST, SMALLEST, key_text, whole_count

# Under `concurrency`, the `ctx` of the call that is running.
CALLING: ContextVar[Any] = ContextVar("CALLING")
OTHER_PROCESS = (
    "used ctx in a child process, where what it is given would be lost;"
    " return the results to the function's own process, and emit them there"
)


class Misuse(RuntimeError):
    """`ctx` was used where it cannot work."""


def refuse(notes: str, what: str) -> NoReturn:
    """Also tells the worker, since nobody may be looking at this thread's or process's errors."""
    append_note(notes, {"misuse": what})
    raise Misuse(f"the function {what}")


class BaseContext:
    """Counts, and knows the process that it belongs to."""

    def __init__(self, args: dict[str, Any], notes: str) -> None:
        self.args = args
        self._notes = notes
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._counted: dict[str, int] = {}
        self._has_effects = False
        self._is_closed = False
        CONTEXTS.add(self)

    def count(self, name: str, n: int = 1) -> None:
        """Adds the whole number `n` to one of the job's counters."""
        if self._is_closed:
            self._successor().count(name, n)
            return
        if type(name) is not str or not name.isascii():
            name = counter_name(name)
        if type(n) is not int:
            n = whole_count(n)
        with self._lock:
            total = self._counted.get(name, 0) + n
            if not SMALLEST <= total <= LARGEST:
                raise ValueError(f"the counter {name!r} must fit in 64 bits, and {total} does not")
            self._counted[name] = total
        self._has_effects = True

    def _close(self) -> None:
        self._is_closed = True

    def _successor(self) -> Any:
        """The `ctx` that takes what this one is given once it is closed, if any may."""
        if os.getpid() != self._pid:
            refuse(self._notes, OTHER_PROCESS)
        refuse(self._notes, "used ctx in a thread after its call had ended; wait for the thread")

    def __reduce__(self) -> tuple[Any, ...]:
        public = {
            name: getattr(self, name) for name in ("args", "file", "source") if hasattr(self, name)
        }
        return RemoteContext, (self._notes,), public

    def __copy__(self) -> BaseContext:
        return self

    def __deepcopy__(self, _: Any) -> BaseContext:
        return self


class RemoteContext:
    """A `ctx` that was pickled for another process. It can only be read."""

    def __init__(self, notes: str) -> None:
        self._notes = notes

    def emit(self, *_: Any, **__: Any) -> NoReturn:
        refuse(self._notes, OTHER_PROCESS)

    write = count = timer = open = emit


def counter_name(name: Any) -> str:
    try:
        text = key_text(name)
    except TypeError:
        text = str(name)
    return text.encode("utf-8", "replace").decode()


def on_thread_error(fail: Callable[[BaseException], None]) -> None:
    """Calls `fail` when a thread that Python would wait for dies, since its records die with it."""
    pid, report = os.getpid(), threading.excepthook

    def hook(ended: Any) -> None:
        report(ended)
        is_awaited = ended.thread is not None and not ended.thread.daemon and os.getpid() == pid
        if is_awaited and not isinstance(ended.exc_value, (SystemExit, Misuse)):
            fail(ended.exc_value)

    threading.excepthook = hook


def close_all() -> None:
    for ctx in CONTEXTS:
        ctx._close()


CONTEXTS: WeakSet[BaseContext] = WeakSet()
os.register_at_fork(after_in_child=close_all)
