"""Calls a batch map, combine or reduce function: frames of lines in, lines out."""

from __future__ import annotations

import json
import reprlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from itertools import chain, groupby
from operator import itemgetter, length_hint, methodcaller
from typing import Any

from slatemill_host import LINES, SETTINGS, Host, describe, integer, to_json

PENDING_LINES = 2048
LONG_TEXT = 1024
PROGRESS_SECONDS = 0.2

brief = reprlib.Repr()
brief.maxstring = 80


class Context:
    """The `ctx` of a batch function."""

    def __init__(self, host: Host) -> None:
        self.args = host.args
        self.file = ""
        self._output = host.output
        self._pending: list[str] = []
        self._counters: dict[str, int] = {}
        self._signs_of_life = 0

    def emit(self, key: Any, value: Any) -> None:
        """Writes `key<TAB>value`. A tuple key is several fields; what is not text becomes JSON."""
        # Printable text has no tab and no line end, and one test for that is cheaper than three.
        if type(key) is not str or not key.isprintable():
            key = "\t".join(map(key_field, key)) if isinstance(key, tuple) else key_field(key)
        if type(value) is not int and not (
            type(value) is str and len(value) < LONG_TEXT and value.isprintable()
        ):
            self._add(f"{key}\t{one_line(value, 'value')}\n")
            return
        pending = self._pending
        pending.append(f"{key}\t{value}\n")
        if len(pending) >= PENDING_LINES:
            self._flush()

    def write(self, line: Any) -> None:
        """Writes a line of any format, given without its end."""
        self._add(f"{one_line(line, 'line')}\n")

    def count(self, name: str, n: int = 1) -> None:
        """Adds `n` to one of the job's counters."""
        name = str(name)
        self._counters[name] = integer(
            self._counters.get(name, 0) + integer(n, "a count"), "a counter"
        )
        self._signs_of_life += 1

    def _add(self, line: str) -> None:
        self._pending.append(line)
        if len(line) > LONG_TEXT or len(self._pending) >= PENDING_LINES:
            self._flush()

    def _flush(self) -> None:
        self._output.write("".join(self._pending).encode("utf-8", "surrogateescape"))
        self._pending.clear()
        self._signs_of_life += 1


def one_line(value: Any, what: str) -> str:
    if not isinstance(value, str):
        if not isinstance(value, bytes):
            return to_json(value)
        value = value.decode("utf-8", "surrogateescape")
    if "\n" in value or "\r" in value:
        raise ValueError(f"the {what} {brief.repr(value)} holds a line end; remove or escape it")
    text: str = value
    return text


def key_field(value: Any) -> str:
    text = one_line(value, "key")
    if "\t" in text:
        raise ValueError(
            f"the key {brief.repr(text)} holds a tab; for several fields, emit a tuple"
        )
    return text


class Task:
    """One process's calls."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.ctx = Context(host)
        self.records: Iterator[str] = iter(())
        self.group_fields = 1

    def blocks(self) -> Iterator[Iterator[str]]:
        for kind, text in self.host.frames():
            self.ctx._signs_of_life += 1
            if kind == SETTINGS:
                settings = json.loads(text)
                self.ctx.file = settings.get("file", "")
                self.group_fields = settings.get("groupFields", 1)
            # Settings give an empty block, so that the reader can see them before the first record.
            records = text.split("\n")[:-1] if kind == LINES else [] if kind == SETTINGS else [text]
            self.records = iter(records)
            yield self.records

    def map(self, function: Callable[..., Any]) -> None:
        ctx = self.ctx
        for record in chain.from_iterable(self.blocks()):
            try:
                function(record, ctx)
            except BaseException as error:
                sys.exit(f"{describe(error)} (at {brief.repr(record)} in {ctx.file})")

    def reduce(self, function: Callable[..., Any]) -> None:
        ctx, blocks = self.ctx, self.blocks()
        next(blocks)
        fields = self.group_fields
        rows = map(methodcaller("split", "\t", fields), chain.from_iterable(blocks))
        value = itemgetter(fields)
        # A key of several fields is a tuple, which is how `emit` takes it back.
        for key, group in groupby(rows, itemgetter(*range(fields))):
            try:
                function(key, map(value, group), ctx)
            except BaseException as error:
                sys.exit(f"{describe(error)} (at the key {brief.repr(key)})")

    def show_progress(self) -> None:
        """Watches from another thread, so that a record costs nothing for it."""
        before = None
        while True:
            now = length_hint(self.records), len(self.ctx._pending), self.ctx._signs_of_life
            if now != before:
                self.host.progress[0] += 1
            before = now
            time.sleep(PROGRESS_SECONDS)

    def run(self) -> None:
        function = self.host.load()
        threading.Thread(target=self.show_progress, daemon=True).start()
        (self.map if self.host.role == "map" else self.reduce)(function)
        self.ctx._flush()
        self.host.output.close()
        with open(self.host.notes, "ab") as notes:
            notes.write(to_json(self.ctx._counters).encode("utf-8", "replace"))


if __name__ == "__main__":
    Task(Host()).run()
