"""Calls a stream map or update function: batches of events in, one line of JSON for each event out.

The answers are those of a stream command. Whatever the worker would refuse is refused here first,
because the next call for the same key goes on from this one's slate without waiting for the worker.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any

from slatemill_host import Host, describe, integer, to_json

PENDING_CHARACTERS = 1 << 16

# What `json.loads` calls, less its checks around the value, which the worker has already made.
parse: Callable[[str, int], tuple[Any, int]] = vars(json.JSONDecoder())["scan_once"]


class Event:
    """An event, or with `timer` true, a slate's timer going off."""

    __slots__ = ("key", "stream", "time", "timer", "value")

    def __init__(self, key: str, value: Any, time: int, stream: str, timer: bool) -> None:
        self.key = key
        self.value = value
        self.time = time
        self.stream = stream
        self.timer = timer

    def __repr__(self) -> str:
        return f"Event({', '.join(f'{name}={getattr(self, name)!r}' for name in self.__slots__)})"


class Context:
    """The `ctx` of a stream function. It gathers one call's effects."""

    DELETE = object()

    def __init__(self, host: Host) -> None:
        self.args = host.args
        self._has_slates = host.role == "update"
        # Whether anything reads each stream; `None` is the step's own.
        self._is_read: dict[str | None, bool] = {}
        self._has_effects = False
        self._emitted: list[str] = []
        self._counted: dict[str, int] = {}
        self._timer = ""

    def emit(self, key: Any, value: Any, to: str | None = None, time: float | None = None) -> None:
        """Emits on the step's stream or the output `to`, with the cause's time or `time`."""
        if not isinstance(key, (str, int, float)):
            raise TypeError(f"a key must be a string, a number or a boolean, not {key!r}")
        if to not in self._is_read:
            outputs = ", ".join(filter(None, self._is_read))
            raise ValueError(
                f"the step has no output {to!r}: add it to `outputs`, which is [{outputs}]"
            )
        if not self._is_read[to]:
            return
        if isinstance(key, str) and not key.isascii():
            key.encode()  # Raises for half of a surrogate pair.
        more = "" if to is None else f',"to":{to_json(to)}'
        if time is not None:
            more += f',"time":{integer(time, "a time")}'
        self._emitted.append(f'{{"key":{to_json(key)},"value":{to_json(value)}{more}}}')
        self._has_effects = True

    def timer(self, time: float | None) -> None:
        """Sets or moves the slate's one timer, in milliseconds since 1970. `None` clears it."""
        if not self._has_slates:
            raise TypeError("a map has no timer: make the step an `update`")
        self._timer = "null" if time is None else str(integer(time, "a timer"))
        self._has_effects = True

    def count(self, name: str, n: int = 1) -> None:
        """Adds `n` to one of the job's counters."""
        name = str(name).encode("utf-8", "replace").decode()
        self._counted[name] = integer(
            self._counted.get(name, 0) + integer(n, "a count"), "a counter"
        )
        self._has_effects = True

    def _take_effects(self) -> str:
        """The call's effects as members of its answer, each after a comma."""
        members = ""
        if self._emitted:
            members = f',"emit":[{",".join(self._emitted)}]'
            self._emitted.clear()
        if self._timer:
            members += f',"timer":{self._timer}'
            self._timer = ""
        if self._counted:
            members += f',"count":{to_json(self._counted)}'
            self._counted.clear()
        self._has_effects = False
        return members


def parse_all(texts: list[str]) -> Iterator[Any]:
    """Parses the values together, which is faster, unless one of them is too much for Python."""
    try:
        values: list[Any] = json.loads(f"[{','.join(texts)}]")
    except (ValueError, RecursionError):
        return map(json.loads, texts)
    return iter(values)


def answer_batch(
    host: Host,
    function: Callable[..., Any],
    ctx: Context,
    columns: dict[str, Any],
    lines: list[str],
) -> None:
    """`lines` has each event's value, and then the slates."""
    ctx._is_read = dict(zip([None, *columns["outputs"]], columns["read"]))
    progress, delete = host.progress, ctx.DELETE
    begun = progress[0]
    values = parse_all(lines[: len(columns["keys"])])
    pending = ""
    for key, time, stream, timer, slate_line in zip(
        columns["keys"],
        columns["times"],
        columns["streams"],
        columns["timers"],
        columns["slateLines"] or repeat(0),
    ):
        progress[0] = begun = begun + 1
        try:
            event = Event(key, next(values), time, stream, timer)
            if slate_line:
                # The slate goes through JSON between any two calls. So a call that raises leaves
                # no mark on it, and no result depends on where a batch happened to end.
                slate = function(event, parse(lines[slate_line], 0)[0], ctx)
                if slate is None:
                    raise TypeError(
                        f"{host.target} returned None: return the new slate, or ctx.DELETE"
                    )
                lines[slate_line] = text = "null" if slate is delete else to_json(slate)
                pending += f'{{"slate":{text}{ctx._take_effects() if ctx._has_effects else ""}}}\n'
            else:
                function(event, ctx)
                pending += f"{{{ctx._take_effects()[1:]}}}\n"
        except BaseException as error:
            ctx._take_effects()
            # A message's first line is its headline, and a traceback has the cause on its last.
            trace, _, cause = describe(error).rpartition("\n")
            message = f"{cause}\n{trace}".rstrip()
            pending += f'{{"error":{to_json(message)}}}\n'
        if len(pending) > PENDING_CHARACTERS:
            send(host, pending)
            pending = ""
    send(host, pending)


def send(host: Host, answers: str) -> None:
    # Half of a surrogate pair can only be inside a string, where its backslash form is valid JSON.
    host.output.write(answers.encode("utf-8", "backslashreplace"))
    host.output.flush()


def main() -> None:
    host = Host()
    function, ctx = host.load(), Context(host)
    send(host, "\n")
    frames = host.frames()
    for (_, columns), (_, lines) in zip(frames, frames):
        answer_batch(host, function, ctx, json.loads(columns), lines.split("\n"))


if __name__ == "__main__":
    main()
