"""Emits what a function returns or yields.

Only the result is looked at, never the function, so a decorator makes no difference.
"""

from __future__ import annotations

import sys
from collections.abc import (
    AsyncIterable,
    Awaitable,
    Callable,
    Generator,
    ItemsView,
    Iterator,
)
from types import GeneratorType
from typing import Any, ClassVar
from weakref import WeakSet

from slatemill_values import JSON_TYPES, brief, is_a, is_arrow, is_dataclass

# How long a call's end waits for the tasks and threads that it has left running.
GRACE_SECONDS = 5.0


class Results:
    """One function's results. `emit` takes a key and a value, and `write` a line or rows."""

    # A process has one loop, whatever the number of its functions.
    loop: Any = None
    background: ClassVar[WeakSet[Any]] = WeakSet()

    def __init__(
        self,
        name: str,
        emit: Callable[[Any, Any], None],
        write: Callable[[Any], None],
        takes_rows: bool = False,
    ) -> None:
        self.name, self.emit, self.write, self.takes_rows = name, emit, write, takes_rows

    def deliver(self, result: Any, ctx: Any) -> None:
        """Takes what a map, combine or reduce function returned."""
        if type(result) not in JSON_TYPES:
            result = self.complete(result)
        if not ctx._has_emitted:
            self.take(result)
        elif holds_something(result):
            raise TypeError(
                f"{self.name} both emitted and returned a value, {brief.repr(result)};"
                " a returned value is emitted, so do one or the other"
            )

    def complete(self, result: Any) -> Any:
        """Runs a generator or a coroutine, emits what it yields, and gives what it returns."""
        while result is not None:
            if type(result) is GeneratorType or isinstance(result, Generator):
                returned: list[Any] = []
                for item in keep_returned(result, returned):
                    self.take(item)
                [result] = returned
            elif isinstance(result, Awaitable):
                result = self.wait(result)
            elif isinstance(result, AsyncIterable):
                result = self.wait(self.take_async(result))
            else:
                break
        return result

    def take(self, item: Any) -> None:
        if isinstance(item, tuple) and len(item) == 2:
            self.emit(item[0], item[1])
        elif isinstance(item, (str, bytes)):
            self.write(item)
        elif isinstance(item, (list, Iterator, ItemsView)) or is_spilled(item):
            for each in item:
                self.take(each)
        elif self.takes_rows and (isinstance(item, dict) or is_dataclass(item) or is_arrow(item)):
            self.write(item)
        elif item is not None:
            rows = " a dict row, a batch," if self.takes_rows else ""
            raise TypeError(
                f"{self.name} gave the {type(item).__name__} {brief.repr(item)}; return or yield"
                f" a (key, value) tuple, a str line,{rows} a list of these, or None"
            )

    async def take_async(self, items: AsyncIterable[Any]) -> None:
        async for item in items:
            self.take(item)

    def event_loop(self) -> Any:
        """All calls share one event loop, so that connections can be kept between them."""
        import asyncio  # It takes longer to import than all the rest.

        if self.loop is None:
            # Before 3.10, a lock that is made at import belongs to the default loop.
            is_old = sys.version_info < (3, 10)
            Results.loop = asyncio.get_event_loop() if is_old else asyncio.new_event_loop()
        return self.loop

    def wait(self, awaitable: Awaitable[Any]) -> Any:
        try:
            result = self.event_loop().run_until_complete(awaitable)
        except BaseException:
            # As when one of several that were gathered fails: the others must not emit later.
            for task in self.unfinished():
                task.cancel()
            self.drain()
            raise
        for task in self.drain():
            task.result()
        return result

    def await_users_of(self, ctx: Any) -> None:
        """Lets the tasks that outlasted their calls finish, if they may still emit."""
        for task in list(self.background):
            frame = task.get_coro().cr_frame
            if frame and any(value is ctx for value in frame.f_locals.values()):
                self.wait(task)

    def close(self) -> None:
        # The collector may call this in the middle of another function's call.
        if self.loop is not None and not self.loop.is_running() and sys.version_info >= (3, 10):
            self.loop.close()
            Results.loop = None

    def unfinished(self) -> set[Any]:
        tasks: set[Any] = sys.modules["asyncio"].all_tasks(self.loop)
        return tasks.difference(self.background)

    def drain(self) -> list[Any]:
        """Gives the tasks that the call left and that end in time. The others live on."""
        ended = []
        while tasks := self.unfinished():
            waiting = sys.modules["asyncio"].wait(tasks, timeout=GRACE_SECONDS)
            done, running = self.loop.run_until_complete(waiting)
            ended += [task for task in done if not task.cancelled()]
            self.background.update(running)
            if running:
                break
        return ended


def is_spilled(item: Any) -> bool:
    """A stream's process need not import what only a join uses."""
    return is_a(item, "slatemill_join", "SpilledRows")


def keep_returned(generator: Any, returned: list[Any]) -> Iterator[Any]:
    returned.append((yield from generator))


def holds_something(result: Any) -> bool:
    """`[ctx.emit(word, 1) for word in words]` does not."""
    if isinstance(result, (list, Iterator)):
        return any(map(holds_something, result))
    return result is not None
