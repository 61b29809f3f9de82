"""Calls a stream map that has `batch` or `concurrency`, and so several events in hand at once."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Awaitable, Iterator, MutableSequence
from typing import TYPE_CHECKING, Any, NoReturn

from slatemill_concurrent import WINDOW, ConcurrentCalls
from slatemill_context import CALLING, refuse
from slatemill_results import Results
from slatemill_stream_context import Context, Event
from slatemill_values import brief, is_a, is_arrow

if TYPE_CHECKING:
    from slatemill_stream import Calls

ONE_EACH = "with `batch`, return a list that has one result for each event"


class BatchContext(Context):
    """What is emitted takes its time and its place from one event, so a batch cannot emit."""

    events: list[Event]
    answers: list[str]

    def emit(self, *_: Any, **__: Any) -> NoReturn:
        refuse(self._notes, f"emitted for a whole batch; {ONE_EACH}")


class GroupedCalls:
    def __init__(self, calls: Calls, size: int | None, most: int) -> None:
        self.calls, self.size, self.most = calls, size, most
        self.deliver = self.divide if size else Results.deliver
        self.concurrent = ConcurrentCalls(calls.function, calls.results, most, self.deliver)
        # A class may have kept this one. It now leads to that of the call which uses it.
        calls.ctx._close()
        calls.thread = 0

    def answer(
        self, columns: dict[str, Any], lines: list[str], progress: MutableSequence[int]
    ) -> Iterator[str]:
        """As `Calls.answer`."""
        self.calls.begin(columns)
        pending: deque[Any] = deque()
        for group in self.groups(columns, lines):
            pending.append(self.start(group) if isinstance(group, list) else group)
            while len(pending) > (self.most - 1) * WINDOW:
                progress[0] += 1
                yield self.finish(pending.popleft())
        while pending:
            progress[0] += 1
            yield self.finish(pending.popleft())

    def groups(self, columns: dict[str, Any], lines: list[str]) -> Iterator[list[Any] | str]:
        """Each call's events, or the answer for an event that Python cannot parse."""
        group: list[Any] = []
        for fields in zip(columns["keys"], columns["times"], columns["streams"], lines):
            try:
                group.append((event_of(*fields), fields))
            except (ValueError, RecursionError) as error:
                yield from filter(None, [group, self.calls.answer_error(error)])
                group = []
            if len(group) == (self.size or 1):
                yield group
                group = []
        if group:
            yield group

    def start(self, group: list[Any]) -> tuple[list[Any], Any, Any]:
        """Gives the group, its `ctx`, and its task or, if it has run, its error."""
        events = [event for event, _ in group]
        ctx: Any = (BatchContext if self.size else Context)(self.calls)
        ctx._key, ctx.events = events[0].key, events
        records = list(events) if self.size else events[0]
        if self.most > 1:
            return group, ctx, self.concurrent.start(records, ctx)
        results = Results(self.calls.results.name, ctx.emit, ctx.write, takes_rows=True)
        CALLING.set(ctx)
        try:
            result = self.calls.function(records, ctx)
            is_pending = self.size and isinstance(result, Awaitable)
            self.deliver(results, results.wait(result) if is_pending else result, ctx)
        except BaseException as error:
            return group, ctx, error
        return group, ctx, None

    def finish(self, started: Any) -> str:
        """The answers of a call. The bad events of a batch are found by halving it."""
        if isinstance(started, str):
            return started
        group, ctx, error = started
        error = self.concurrent.error_of(error) if self.most > 1 else error
        ctx._close()
        if error is None:
            return "".join(ctx.answers) if self.size else ctx._take_answer()
        if len(group) == 1:
            return self.calls.answer_error(error)
        # The call may have changed its events.
        group = [(event_of(*fields), fields) for _, fields in group]
        halves = group[: len(group) // 2], group[len(group) // 2 :]
        return "".join(self.finish(self.start(half)) for half in halves)

    def divide(self, results: Results, result: Any, ctx: Any) -> None:
        """Emits each of a batch's results as its own event's."""
        if is_arrow(result):
            result = self.calls.rows_of(result)
        elif isinstance(result, Iterator) or is_a(result, "numpy", "ndarray"):
            result = list(result)
        elif result is None:
            result = [None] * len(ctx.events)
        if not isinstance(result, list) or len(result) != len(ctx.events):
            found = f"{len(result)} results" if isinstance(result, list) else brief.repr(result)
            raise TypeError(f"{results.name} gave {found} for {len(ctx.events)} events; {ONE_EACH}")
        each = Context(self.calls)
        each._counted, ctx.answers = ctx._counted, []
        own = Results(results.name, each.emit, each.write, takes_rows=True)
        for event, one in zip(ctx.events, result):
            each._key = event.key
            own.take(one)
            ctx.answers.append(each._take_answer())


def event_of(key: str, time: int, stream: str, line: str) -> Event:
    event = Event()
    event.key, event.value, event.time, event.stream = key, json.loads(line), time, stream
    event.timer, event.timer_name = False, None
    return event
