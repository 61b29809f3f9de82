"""Calls a function in a unit test, with the `ctx` that a worker gives it.

What the function raises is raised here, with its traceback.
"""

from __future__ import annotations

import io
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import slatemill_batch
import slatemill_stream
from slatemill import BatchContext, Event, StreamContext
from slatemill_host import Host, to_json

__all__ = ["Emitted", "MapStep", "Output", "UpdateStep", "run_map", "run_reduce"]


def _host(role: str, args: Mapping[str, Any] | None, output: io.BytesIO | None = None) -> Host:
    return cast(Host, SimpleNamespace(role=role, args=dict(args or {}), output=output))


class Output(NamedTuple):
    """What a batch function wrote and counted."""

    lines: list[str]
    counters: dict[str, int]


def _batch(args: Mapping[str, Any] | None, calls: Callable[[BatchContext], None]) -> Output:
    written = io.BytesIO()
    ctx = slatemill_batch.Context(_host("batch", args, written))
    calls(ctx)
    ctx._flush()
    return Output(
        written.getvalue().decode("utf-8", "surrogateescape").split("\n")[:-1], ctx._counters
    )


def run_map(
    function: Callable[[str, BatchContext], object],
    lines: Iterable[str],
    *,
    args: Mapping[str, Any] | None = None,
    file: str = "input",
) -> Output:
    """Calls a batch map on each line, given without its end."""

    def calls(ctx: BatchContext) -> None:
        ctx.file = file
        for line in lines:
            function(line, ctx)

    return _batch(args, calls)


def run_reduce(
    function: Callable[[Any, Iterator[str], BatchContext], object],
    groups: Mapping[Any, Iterable[Any]],
    *,
    args: Mapping[str, Any] | None = None,
) -> Output:
    """Calls a combine or reduce function on each key. Values reach it as text, as in a job."""

    def calls(ctx: BatchContext) -> None:
        for key, values in groups.items():
            function(key, (slatemill_batch.one_line(value, "value") for value in values), ctx)

    return _batch(args, calls)


class Emitted(NamedTuple):
    """An event that a stream function emitted. `to` is `None` for the step's own stream."""

    key: str
    value: Any
    time: int
    to: str | None = None


class _Step:
    def __init__(self, role: str, args: Mapping[str, Any] | None, outputs: Iterable[str]) -> None:
        self.counters: Counter[str] = Counter()
        self._ctx = slatemill_stream.Context(_host(role, args))
        self._ctx._is_read = dict.fromkeys([None, *outputs], True)

    def send(self, key: str, value: Any, *, time: int = 0, stream: str = "input") -> list[Emitted]:
        """Calls the function on one event, and returns what it emitted."""
        value = json.loads(to_json(value))
        return self._deliver(slatemill_stream.Event(key, value, time, stream, False))

    def _deliver(self, event: Event) -> list[Emitted]:
        try:
            slate = self._call(event)
        finally:
            # A call that raises leaves nothing for the next.
            effects = json.loads(f"{{{self._ctx._take_effects()[1:]}}}")
        self._keep(event.key, slate, effects)
        self.counters.update(effects.get("count", {}))
        return [
            Emitted(_text(one["key"]), one["value"], one.get("time", event.time), one.get("to"))
            for one in effects.get("emit", [])
        ]

    def _call(self, event: Event) -> Any:
        raise NotImplementedError

    def _keep(self, key: str, slate: Any, effects: dict[str, Any]) -> None:
        pass


def _text(key: Any) -> str:
    return key if isinstance(key, str) else to_json(key)


class MapStep(_Step):
    """A stream map. `outputs` are the step's, and `counters` has what it has counted."""

    def __init__(
        self,
        function: Callable[[Event, StreamContext], object],
        *,
        args: Mapping[str, Any] | None = None,
        outputs: Iterable[str] = (),
    ) -> None:
        super().__init__("map", args, outputs)
        self._function = function

    def _call(self, event: Event) -> None:
        self._function(event, self._ctx)


class UpdateStep(_Step):
    """An updater, with its `slates` and `timers` by key. A test may read and set both."""

    def __init__(
        self,
        function: Callable[[Event, Any, StreamContext], Any],
        *,
        args: Mapping[str, Any] | None = None,
        outputs: Iterable[str] = (),
        name: str = "step",
    ) -> None:
        super().__init__("update", args, outputs)
        self.slates: dict[str, Any] = {}
        self.timers: dict[str, int] = {}
        self._function, self._name = function, name

    def advance(self, time: int) -> list[Emitted]:
        """Fires the timers that are due by `time`, earliest first, and returns what was emitted."""
        emitted = []
        while due := [(at, key) for key, at in self.timers.items() if at <= time]:
            at, key = min(due)
            del self.timers[key]
            emitted += self._deliver(slatemill_stream.Event(key, None, at, self._name, True))
        return emitted

    def _call(self, event: Event) -> Any:
        slate = self._function(event, json.loads(to_json(self.slates.get(event.key))), self._ctx)
        if slate is None:
            raise TypeError("the updater returned None: return the new slate, or ctx.DELETE")
        return None if slate is self._ctx.DELETE else json.loads(to_json(slate))

    def _keep(self, key: str, slate: Any, effects: dict[str, Any]) -> None:
        timer = effects.get("timer", self.timers.get(key))
        self.timers.pop(key, None)
        if slate is None:
            self.slates.pop(key, None)
            return
        self.slates[key] = slate
        if timer is not None:
            self.timers[key] = timer
