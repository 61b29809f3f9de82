"""Calls a batch map, combine or reduce function on its records."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, groupby, islice, repeat
from operator import itemgetter, length_hint
from types import GeneratorType
from typing import Any, NoReturn

from slatemill_batch_context import Context
from slatemill_context import Misuse, refuse
from slatemill_host import JobError, fault_of_job
from slatemill_join import sides_of
from slatemill_pairs import append_pairs
from slatemill_results import Results
from slatemill_values import brief

flatten = chain.from_iterable


class Values:
    """One key's `values`. They are not kept, so a second pass is refused rather than short."""

    __slots__ = ("_ended", "_is_begun", "_is_spent", "_rows")
    _rows: Iterator[Any]
    _is_begun: bool
    _is_spent: bool
    # The `ctx` of the call, once that has ended.
    _ended: Context | None

    def __iter__(self) -> Iterator[Any]:
        # What a pass is for shows only in the names that its caller uses.
        names = sys._getframe(1).f_code.co_names if self._is_begun else ()
        self._is_begun = True
        return flatten(self._read(names))

    def __next__(self) -> Any:
        value = next(self._rows, None)
        self._check_call()
        if value is None:
            raise StopIteration
        return value

    def __contains__(self, value: object) -> bool:
        is_found = any(each == value for each in flatten(self._read(())))
        self._is_spent = True
        return is_found

    def _read(self, names: tuple[str, ...]) -> Iterator[Iterator[Any]]:
        """Checks when it is first read, since two passes can be set up before either runs."""
        # A loop that takes slices can only tell the end by asking for one more.
        if (
            self._is_spent or (names and ("any" in names or "all" in names))
        ) and "islice" not in names:
            self._check_call()
            raise RuntimeError(
                "`values` was already read; to read it twice, begin with `values = list(values)`"
            )
        if self._ended:
            self._check_call()
        yield self._rows
        self._is_spent = True
        if self._ended:
            self._check_call()

    def _check_call(self) -> None:
        if self._ended:
            refuse(
                self._ended._notes,
                "read `values` after its call had ended; begin with `values = list(values)`",
            )


class Calls:
    """`fail` is given an error, the record or key that it was at, and that record's number.

    With `reject`, a record on which a map fails goes there instead, and the call leaves nothing.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        ctx: Context,
        fail: Callable[[BaseException, str, int | None], NoReturn],
        reject: Callable[[BaseException, int], None] | None = None,
    ) -> None:
        self.function, self.name, self.ctx = function, name, ctx
        self.fail, self.reject = fail, reject
        self.results = Results(name, ctx.emit, ctx.write, takes_rows=True)
        # How many records it has begun.
        self.begun = 0

    def map_all(self, inputs: Iterable[Any], is_batch: bool, concurrency: int) -> None:
        """`inputs` are records, or batches of them."""
        if concurrency > 1:
            self.map_at_once(inputs, is_batch, concurrency)
        elif is_batch or self.reject:
            for records in inputs:
                first, self.begun = self.begun, self.begun + (len(records) if is_batch else 1)
                self.call(first, records, is_batch)
        else:
            left = repeat(self.ctx, sys.maxsize)

            def place(record: Any) -> tuple[str, int]:
                number = sys.maxsize - length_hint(left) - 1
                return f"{brief.repr(record)} in {self.ctx.file}", number

            self.call_each(zip(inputs, left), place)

    def call_each(
        self,
        calls: Iterable[tuple[Any, ...]],
        place: Callable[[Any], tuple[str, int | None]],
    ) -> None:
        """`calls` are the arguments of each. `place` names one, by its first."""
        function, ctx, take = self.function, self.ctx, self.results.take
        lines, most = ctx._lines, ctx._most_bytes
        for arguments in calls:
            ctx._has_emitted, before = False, len(lines)
            try:
                result = function(*arguments)
                if type(result) is GeneratorType:
                    result = append_pairs(lines, most, result, take)
                if result is None:
                    continue
                ctx._has_emitted |= len(lines) != before
                if type(result) in (list, tuple) and not ctx._has_emitted:
                    items = result if type(result) is list else [result]
                    append_pairs(lines, most, iter(items), take)
                else:
                    self.results.deliver(result, ctx)
            except BaseException as error:
                self.fail(error, *place(arguments[0]))

    def call(self, first: int, records: Any, is_batch: bool) -> None:
        """Maps one record or one batch, of which `first` is the number."""
        ctx = self.ctx
        ctx._has_emitted, mark = False, ctx._mark()
        try:
            if (result := self.function(records, ctx)) is not None:
                self.results.deliver(result, ctx)
        except BaseException as error:
            ctx._undo(mark)
            self.recover(error, first, records, is_batch)
        ctx._flush_if_full()

    def recover(self, error: BaseException, first: int, records: Any, is_batch: bool) -> None:
        """Finds the bad records of a batch by halving it."""
        count = len(records) if is_batch else 1
        if not self.reject or isinstance(fault_of_job(error), (JobError, Misuse, MemoryError)):
            what = f"a batch of {count}" if is_batch else brief.repr(records)
            self.fail(error, f"{what} in {self.ctx.file}", first if count == 1 else None)
        if count == 1:
            self.reject(error, first)
        else:
            self.call(first, records[: count // 2], is_batch)
            self.call(first + count // 2, records[count // 2 :], is_batch)

    def map_at_once(self, inputs: Iterable[Any], is_batch: bool, most: int) -> None:
        from slatemill_concurrent import WINDOW, ConcurrentCalls

        calls = ConcurrentCalls(self.function, self.results, most)

        def finish(first: int, records: Any, ctx: Context, task: Any) -> None:
            error = calls.error_of(task)
            if error is None:
                self.ctx._join(ctx)
                self.ctx._flush_if_full()
                return
            # The other calls end first, so that none is taken for a part of those that follow.
            for *_, other in running:
                calls.error_of(other)
            file, self.ctx.file = self.ctx.file, ctx.file
            self.recover(error, first, records, is_batch)
            self.ctx.file = file

        running: deque[Any] = deque()
        with calls.threads:
            for records in inputs:
                ctx = self.ctx._fork()
                running.append((self.begun, records, ctx, calls.start(records, ctx)))
                self.begun += len(records) if is_batch else 1
                if len(running) >= most * WINDOW:
                    finish(*running.popleft())
            while running:
                finish(*running.popleft())

    def reduce(self, groups: Iterable[tuple[Any, Iterator[Any]]]) -> None:
        """Each key comes with its values."""

        def calls(ctx: Context) -> Iterator[tuple[Any, Values, Context]]:
            for key, rows in groups:
                # An `__init__` would cost more than most functions do.
                values = Values()
                values._rows, values._ended = rows, None
                values._is_begun = values._is_spent = False
                yield key, values, ctx
                values._ended = ctx

        self.call_each(calls(self.ctx), lambda key: (f"the key {brief.repr(key)}", None))

    def reduce_rows(
        self, rows: Iterable[tuple[Any, int, int, Any]], sources: Sequence[str]
    ) -> None:
        """A row's group is a number and a key. The rest is as for `sides_of`."""
        groups = ((key, group) for (_, key), group in groupby(rows, itemgetter(0)))
        if len(sources) < 2:
            self.reduce((key, map(itemgetter(-1), group)) for key, group in groups)
            return
        for key, group in groups:
            self.run(self.function, key, dict(zip(sources, sides_of(group, len(sources)))))

    def finish(self) -> None:
        if hasattr(self.function, "finish"):
            self.run(self.function.finish)
        self.results.await_users_of(self.ctx)

    def run(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.ctx._has_emitted = False
        try:
            if (result := function(*arguments, self.ctx)) is not None:
                self.results.deliver(result, self.ctx)
        except BaseException as error:
            place = f"the key {brief.repr(arguments[0])}" if arguments else "the end of its task"
            self.fail(error, place, None)


def in_lists(records: Iterable[Any], size: int) -> Iterator[list[Any]]:
    rest = iter(records)
    return iter(lambda: list(islice(rest, size)), [])


def in_batches(batches: Iterable[Any], size: int) -> Iterator[Any]:
    """Arrow's batches again, with `size` rows in all but the last."""
    from slatemill_rows import pa

    held: list[Any] = []
    count = 0
    for batch in batches:
        while count + len(batch) >= size:
            head, batch = batch[: size - count], batch[size - count :]
            yield pa.concat_batches([*held, head]) if count else head
            held, count = [], 0
        held.append(batch)
        count += len(batch)
    if count:
        yield pa.concat_batches(held)
