"""Runs a map's calls at once: on the event loop, or in threads if they block."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from inspect import isasyncgenfunction, iscoroutinefunction
from typing import Any

from slatemill_context import CALLING
from slatemill_results import Results

# Results wait for those of earlier calls. This many times `concurrency` may.
WINDOW = 4


class ConcurrentCalls:
    """Up to `most` calls run at a time, each with a `ctx` of its own.

    `deliver` takes a call's `Results`, what it has returned, and its `ctx`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        results: Results,
        most: int,
        deliver: Callable[[Results, Any, Any], None] = Results.deliver,
    ) -> None:
        self.function, self.name, self.most, self.deliver = function, results.name, most, deliver
        self.loop, self.threads = results.event_loop(), ThreadPoolExecutor(most)
        self.is_async = any(
            test(it)
            for test in (iscoroutinefunction, isasyncgenfunction)
            for it in (function, type(function).__call__)
        )
        self.turns: asyncio.Semaphore | None = None

    def start(self, records: Any, ctx: Any) -> Any:
        """Gives the task, which runs while any is waited for."""
        return self.loop.create_task(self.run(records, ctx))

    def error_of(self, task: Any) -> BaseException | None:
        """Waits for a task."""
        if not task.done():
            self.loop.run_until_complete(task)
        error: BaseException | None = task.result()
        return error

    def call(self, records: Any, ctx: Any, results: Results) -> Any:
        """Gives what is still to be awaited, if anything is."""
        CALLING.set(ctx)
        result = self.function(records, ctx)
        if isinstance(result, (Awaitable, AsyncIterable)):
            return result
        self.deliver(results, result, ctx)
        return None

    async def run(self, records: Any, ctx: Any) -> BaseException | None:
        CALLING.set(ctx)
        results = Results(self.name, ctx.emit, ctx.write, takes_rows=True)
        # Before Python 3.10, one that is made outside the loop belongs to another.
        self.turns = self.turns or asyncio.Semaphore(self.most)
        async with self.turns:
            try:
                if self.is_async:
                    result = self.call(records, ctx, results)
                else:
                    result = await self.loop.run_in_executor(
                        self.threads, self.call, records, ctx, results
                    )
                if result is not None:
                    while isinstance(result, (Awaitable, AsyncIterable)):
                        if isinstance(result, AsyncIterable):
                            result = results.take_async(result)
                        result = await result
                    self.deliver(results, result, ctx)
            except BaseException as error:
                return error
        return None
