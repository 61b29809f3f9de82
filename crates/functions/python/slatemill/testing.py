"""Calls a function in a unit test, through the code with which a worker calls it.

What the function raises is raised here, with its traceback.
"""

from __future__ import annotations

import json
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from operator import ge, gt, lt
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from types import MappingProxyType
from typing import IO, Any, NamedTuple, NoReturn

import slatemill_batch_calls
import slatemill_batch_context
import slatemill_stream
from slatemill import Event, StreamContext
from slatemill_context import Misuse, on_thread_error
from slatemill_host import ARROW, LINES, OUTPUT, build
from slatemill_items import as_tuple
from slatemill_values import key_text, to_json

__all__ = ["Emitted", "MapStep", "Output", "UpdateStep", "run_map", "run_reduce"]


def _raise(error: BaseException, *_where: Any) -> NoReturn:
    raise error


def _name(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", repr(function))


@contextmanager
def _supervised(notes: IO[bytes], fail: Callable[[BaseException], None]) -> Iterator[None]:
    """Plays the worker's part: it hears of errors in threads and in child processes."""
    hook = threading.excepthook
    on_thread_error(fail)
    try:
        yield
    finally:
        threading.excepthook = hook
    if noted := notes.readlines():
        raise Misuse(f"the function {json.loads(noted[0])['misuse']}")


class Output(NamedTuple):
    """What a batch function wrote and counted."""

    lines: list[str]
    counters: dict[str, int]
    rows: list[dict[str, Any]]
    outputs: dict[str, list[Any]]
    """The lines and rows of each of the step's `outputs`."""
    files: dict[str, bytes]
    """Those of `ctx.open`."""


class _Context(slatemill_batch_context.Context):
    """Its tables are the test's own mappings."""

    def _open_table(self, name: str, found: Any) -> Mapping[Any, dict[str, Any]]:
        return MappingProxyType(found)


def _batch(
    function: Callable[..., Any],
    args: Mapping[str, Any] | None,
    task: dict[str, Any],
    outputs: Iterable[str],
    run: Callable[[slatemill_batch_calls.Calls], None],
) -> Output:
    written: dict[str | None, list[Any]] = {to: [] for to in [None, *outputs]}
    files: dict[str, bytes] = {}
    to = None

    def send(kind: bytes, payload: Any) -> None:
        nonlocal to
        if kind == OUTPUT:
            to = json.loads(payload)
        elif kind == LINES:
            written[to] += payload.decode("utf-8", "surrogateescape").split("\n")[:-1]
        elif kind == ARROW:
            from slatemill_rows import decode, to_dicts

            written[to] += to_dicts(decode(payload))
        else:
            file = json.loads(payload)
            files[file["name"]] = Path(file["path"]).read_bytes()

    errors: list[BaseException] = []
    with NamedTemporaryFile() as notes, TemporaryDirectory() as folder, _supervised(
        notes, errors.append
    ):
        ctx = _Context(dict(args or {}), notes.name, send)
        ctx._begin(
            {**task, "folder": folder, "outputs": [(name, task["hasRows"]) for name in written]}
        )
        built = build(function, ctx)
        calls = slatemill_batch_calls.Calls(built, _name(function), ctx, _raise)
        run(calls)
        calls.finish()
        calls.results.close()
        ctx._end()
    if errors:
        raise errors[0]
    own = written.pop(None)
    lines = [it for it in own if isinstance(it, str)]
    rows = [it for it in own if isinstance(it, dict)]
    return Output(lines, ctx._counted, rows, {to: it for to, it in written.items() if to}, files)


def run_map(
    function: Callable[..., object],
    records: Iterable[Any],
    *,
    args: Mapping[str, Any] | None = None,
    file: str = "input",
    source: str = "input",
    key_fields: int | None = None,
    batch: int | None = None,
    concurrency: int = 1,
    tables: Mapping[str, Mapping[Any, Any]] | None = None,
    outputs: Iterable[str] = (),
    rows: bool | None = None,
) -> Output:
    """Calls a batch map, which may be a class, on each line (given without its end) or `dict` row.

    With `key_fields`, the length of the job's `shuffle.keyFields`, a wider key is refused. `rows`
    says that what it writes goes on as rows, and not as lines of JSON. By default it does if the
    records are rows.
    """
    inputs = list(records)
    has_rows = any(isinstance(record, dict) for record in inputs)

    def run(calls: slatemill_batch_calls.Calls) -> None:
        calls.ctx.file, calls.ctx.source = file, source
        given: Iterable[Any] = inputs
        if batch and has_rows:
            from slatemill_rows import to_batch

            given = slatemill_batch_calls.in_batches([to_batch(inputs)], batch)
        elif batch:
            given = slatemill_batch_calls.in_lists(inputs, batch)
        calls.map_all(given, bool(batch), concurrency)

    task = {
        "keyFields": key_fields,
        "tables": tables or {},
        "hasRows": has_rows if rows is None else rows,
    }
    return _batch(function, args, task, outputs, run)


def run_reduce(
    function: Callable[..., object],
    groups: Mapping[Any, Iterable[Any]],
    *,
    args: Mapping[str, Any] | None = None,
    tables: Mapping[str, Mapping[Any, Any]] | None = None,
    outputs: Iterable[str] = (),
    rows: bool = False,
) -> Output:
    """Calls a combine or reduce function on each key. Values reach it as text, as in a job.

    With `rows`, as under `shuffle.by`, a group is its rows, or maps each `from` to its rows.
    """

    def run(calls: slatemill_batch_calls.Calls) -> None:
        for key, group in groups.items():
            if rows and isinstance(group, Mapping):
                calls.run(calls.function, key, {name: list(side) for name, side in group.items()})
            else:
                values = (
                    group
                    if rows
                    else (slatemill_batch_context.one_line(it, "value") for it in group)
                )
                calls.reduce([(key, iter(values))])

    return _batch(function, args, {"tables": tables or {}, "hasRows": rows}, outputs, run)


class Emitted(NamedTuple):
    """An event that a stream function emitted. `to` is `None` for the step's own stream."""

    key: str
    value: Any
    time: int
    to: str | None = None


class _Step:
    def __init__(
        self,
        function: Callable[..., Any],
        role: str,
        args: Mapping[str, Any] | None,
        outputs: Iterable[str],
        tables: Mapping[str, Mapping[Any, Any]] | None,
    ) -> None:
        self.counters: Counter[str] = Counter()
        self.watermark: int | None = None
        self._outputs = list(outputs)
        self._notes = NamedTemporaryFile()  # noqa: SIM115
        own = {name: partial(MappingProxyType, rows) for name, rows in (tables or {}).items()}
        self._calls = slatemill_stream.Calls(
            function,
            _name(function),
            role,
            dict(args or {}),
            self._notes.name,
            _raise,
            self._read,
            own,
        )

    def __del__(self) -> None:
        self._calls.results.close()
        self._notes.close()

    def send(self, key: str, value: Any, *, time: int = 0, stream: str = "input") -> list[Emitted]:
        """Calls the function on one event, and returns what it emitted."""
        return self._deliver(key, value, time, stream, timer=False)

    def _deliver(
        self, key: str, value: Any, time: int, stream: str, timer: bool, name: str | None = None
    ) -> list[Emitted]:
        slates = self._slates_for(key)
        columns = {"keys": [key], "times": [time], "streams": [stream], "timers": [timer]}
        step = {
            "outputs": self._outputs,
            "read": [True] * (1 + len(self._outputs)),
            "timerNames": [[0, name]],
            "hasTimers": True,
            "watermark": self.watermark,
        }
        with _supervised(self._notes, self._calls.note_thread_error):
            request = {**columns, **step, "slateLines": [1] * len(slates), "checksKeys": True}
            answers = self._calls.answer(request, list(map(to_json, [value, *slates])), [0])
            answer = json.loads("".join(answers))
        self._keep(key, answer)
        self.counters.update(answer.get("count", {}))
        return [
            Emitted(key_text(one["key"]), one["value"], one.get("time", time), one.get("to"))
            for one in answer.get("emit", [])
        ]

    def _slates_for(self, key: str) -> list[Any]:
        return []

    def _keep(self, key: str, answer: dict[str, Any]) -> None:
        pass

    def _read(self, request: str) -> str:
        raise TypeError("a map has no items")


class MapStep(_Step):
    """A stream map. `outputs` are the step's, and `counters` has what it has counted."""

    def __init__(
        self,
        function: Callable[[Event, StreamContext], object],
        *,
        args: Mapping[str, Any] | None = None,
        outputs: Iterable[str] = (),
        tables: Mapping[str, Mapping[Any, Any]] | None = None,
    ) -> None:
        super().__init__(function, "map", args, outputs, tables)


class UpdateStep(_Step):
    """An updater, with its `slates`, `timers` and `items` by key. A test may read and set them.

    A named timer is under its key and its name, as a tuple.
    """

    def __init__(
        self,
        function: Callable[[Event, Any, StreamContext], Any],
        *,
        args: Mapping[str, Any] | None = None,
        outputs: Iterable[str] = (),
        name: str = "step",
        tables: Mapping[str, Mapping[Any, Any]] | None = None,
    ) -> None:
        super().__init__(function, "update", args, outputs, tables)
        self.slates: dict[str, Any] = {}
        self.timers: dict[str | tuple[str, str], int] = {}
        self.items: dict[str, dict[Any, Any]] = {}
        self._draft: dict[Any, Any] = {}
        self._name = name

    def advance(self, time: int) -> list[Emitted]:
        """Fires the timers that are due by `time`, earliest first, and returns what was emitted."""
        emitted = []
        self.watermark = time
        while due := [timer for timer, at in self.timers.items() if at <= time]:
            timer = min(due, key=lambda timer: (self.timers[timer], _named(timer)))
            (key, *name), at = _named(timer), self.timers.pop(timer)
            emitted += self._deliver(key, None, at, self._name, True, *name)
        return emitted

    def _slates_for(self, key: str) -> list[Any]:
        self._draft = dict(self.items.get(key, {}))
        return [self.slates.get(key)]

    def _keep(self, key: str, answer: dict[str, Any]) -> None:
        self._change_items(answer)
        timers = {(key, name): at for name, at in answer.get("timers", {}).items()}
        self.timers.update({key: answer["timer"]} if "timer" in answer else {})
        self.timers.update(timers.items())
        self.slates[key] = answer.get("slate", self.slates.get(key))
        self.items[key] = self._draft
        is_deleted = "slate" in answer and answer["slate"] is None
        for timer, at in list(self.timers.items()):
            if at is None or (is_deleted and _named(timer)[0] == key):
                del self.timers[timer]
        if self.slates[key] is None:
            del self.slates[key]
        if is_deleted or not self._draft:
            del self.items[key]

    def _change_items(self, request: dict[str, Any]) -> None:
        for change in request.get("items", []):
            if "put" in change:
                self._draft[as_tuple(change["put"][0])] = change["put"][1]
            else:
                self._draft.pop(as_tuple(change["delete"]), None)

    def _read(self, request: str) -> str:
        asked = json.loads(request)
        self._change_items(asked)
        if "get" in asked:
            keys = [key for key in [as_tuple(asked["get"])] if key in self._draft]
        else:
            scan = asked["scan"]
            keys = sorted(self._draft, key=_rank)
            for bound, passes in ("start", ge), ("after", gt), ("end", lt):
                if scan.get(bound) is not None:
                    keys = [key for key in keys if passes(_rank(key), _rank(scan[bound]))]
            del keys[scan["limit"] :]
        return to_json({"items": [[key, self._draft[key]] for key in keys]})


def _named(timer: str | tuple[str, str]) -> tuple[str, ...]:
    return (timer,) if isinstance(timer, str) else timer


def _rank(key: Any) -> tuple[int, Any]:
    """Sorts as the worker sorts the keys of items."""
    if isinstance(key, (tuple, list)):
        return 2, [*map(_rank, key)]
    return int(isinstance(key, str)), key
