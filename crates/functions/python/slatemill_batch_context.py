"""The `ctx` of a batch function: it gathers what the function writes, and sends it on in frames."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping
from itertools import groupby
from typing import IO, Any

from slatemill_context import CALLING, BaseContext
from slatemill_host import ARROW, FILE, LINES, OUTPUT, WORKING_FOLDER, JobError
from slatemill_pairs import IS_FREE_THREADED, LockedLines, append_pair
from slatemill_values import JSON_TYPES, brief, is_arrow, is_dataclass, plain, snapshot, to_json

PENDING_BYTES = 64 << 10
PENDING_RECORDS = 2048
LONG_TEXT = 1024
NEVER = 1 << 62


class Context(BaseContext):
    """Adding to a list or a `bytearray` is atomic, so only a flush takes the lock.

    One serves a function for all its tasks, since a class may keep the one that it was built with.
    """

    def __init__(
        self, args: dict[str, Any], notes: str, send: Callable[[bytes, Any], None]
    ) -> None:
        super().__init__(args, notes)
        self.file = self.source = ""
        self._send = send
        self._flushes = 0
        # The tables that the function has asked for in any task, and so may have kept.
        self._opened: dict[str, Any] = {}
        self._begin({})

    def _begin(self, task: dict[str, Any], holds: bool = False) -> None:
        """With `holds`, nothing is sent in the middle of a call, so that a call can be undone."""
        self._task = task
        # How many fields the shuffle takes as the key, if the lines go to one.
        self._key_fields: int | None = task.get("keyFields")
        # Whether rows are wanted as typed columns, in the step's own result and in each output.
        self._is_typed: dict[str | None, bool] = dict(task.get("outputs", [(None, False)]))
        # The lines of the step's own result; and all else, each with its output.
        self._lines = LockedLines(self._lock) if IS_FREE_THREADED else bytearray()
        self._others: list[tuple[str | None, Any]] = []
        self._files: list[tuple[str, str, IO[bytes]]] = []
        self._counted = {}
        self._holds = holds
        self._most_bytes = NEVER if holds else PENDING_BYTES
        self._is_large = self._has_emitted = self._is_closed = False

    def emit(self, key: Any, value: Any, to: str | None = None) -> None:
        """Writes `key<TAB>value`. A tuple key is several fields; what is not text becomes JSON."""
        if to is None and append_pair(self._lines, self._most_bytes, key, value):
            self._has_emitted = True
        else:
            self._add(f"{self._key_text(key, to)}\t{one_line(value, 'value')}", to)

    def write(self, record: Any, to: str | None = None) -> None:
        """Writes a line, a row, or anything with Arrow's C stream interface."""
        if type(record) is str:
            self._add(one_line(record, "line"), to)
        elif isinstance(record, dict) or is_dataclass(record):
            self._add(snapshot(record) if self._is_typed.get(to) else to_json(record), to)
        elif is_arrow(record):
            from slatemill_rows import batches_of

            for batch in batches_of(record):
                self._add(batch, to)
        else:
            self._add(one_line(record, "line"), to)

    def table(self, name: str) -> Mapping[Any, dict[str, Any]]:
        """A table's rows by key."""
        tables = self._task.get("tables", {})
        if name not in tables:
            known = ", ".join(tables) or "none"
            raise JobError(f"the function asked for a table that its step lacks; it has: {known}")
        self._opened[name] = tables[name]
        return self._open_table(name, tables[name])

    def _open_table(self, name: str, found: Any) -> Mapping[Any, dict[str, Any]]:
        from slatemill_rows import open_table

        return open_table(name, found["path"], found["key"])

    def open(self, name: str) -> IO[bytes]:
        """A binary file that appears in the output folder if, and when, the job publishes."""
        if self._is_closed:
            self._successor()
        descriptor, path = tempfile.mkstemp(
            prefix="open-", dir=self._task.get("folder", WORKING_FOLDER)
        )
        os.close(descriptor)
        file = open(path, "w+b")  # noqa: SIM115
        self._files.append((os.fspath(name), path, file))
        return file

    def _key_text(self, key: Any, to: str | None) -> str:
        if not isinstance(key, tuple):
            return key_field(key)
        if to is None and self._key_fields is not None and len(key) > self._key_fields:
            raise ValueError(
                f"the key {brief.repr(key)} has {len(key)} fields, but the shuffle would take only"
                f" {self._key_fields} as the key; set shuffle.keyFields to"
                f" [{', '.join(['text'] * len(key))}]"
            )
        return "\t".join(map(key_field, key))

    def _add(self, record: Any, to: str | None) -> None:
        if to not in self._is_typed:
            known = ", ".join(filter(None, self._is_typed))
            raise ValueError(
                f"the step has no output {to!r}: add it to `outputs`, which is [{known}]"
            )
        self._has_emitted = True
        kind = type(record)
        if kind is str and to is None:
            self._lines += encoded(record + "\n")
        else:
            self._others.append((to, record))
            if kind is not dict and (kind is not str or len(record) > LONG_TEXT):
                self._is_large = True
        if not self._holds:
            self._flush_if_full()

    def _flush_if_full(self) -> None:
        is_full = len(self._lines) >= PENDING_BYTES or len(self._others) >= PENDING_RECORDS
        if self._is_closed:
            self._successor()
        if is_full or self._is_large:
            self._write_pending()

    def _write_pending(self) -> None:
        with self._lock:
            # Other threads may add records meanwhile.
            self._is_large, lines, others = False, self._lines[:], self._others[:]
            del self._lines[: len(lines)], self._others[: len(others)]
            if lines:
                self._send(LINES, lines)
            for to in dict.fromkeys(to for to, _ in others):
                self._send(OUTPUT, json.dumps(to).encode())
                for kind, records in groupby((it for own, it in others if own == to), type):
                    self._send_records(kind, records)
                self._send(OUTPUT, b"null")
            self._flushes += 1

    def _send_records(self, kind: type, records: Iterable[Any]) -> None:
        if kind is str:
            self._send(LINES, encoded("\n".join([*records, ""])))
            return
        from slatemill_rows import encode, to_batch

        for batch in [to_batch(list(records))] if kind is dict else records:
            for payload in encode(batch):
                self._send(ARROW, payload)

    def _mark(self) -> Any:
        return len(self._lines), len(self._others), len(self._files), dict(self._counted)

    def _undo(self, mark: Any) -> None:
        """Forgets what has been written and counted since `mark`."""
        lines, others, files, self._counted = mark
        del self._lines[lines:], self._others[others:], self._files[files:]

    def _fork(self) -> Context:
        """A `ctx` for one of several calls that run at once. It only gathers."""
        own = type(self)(self.args, self._notes, self._send)
        own.file, own.source, own._opened = self.file, self.source, self._opened
        own._begin(self._task, holds=True)
        return own

    def _join(self, own: Context) -> None:
        own._close()
        self._lines += own._lines
        self._others += own._others
        self._files += own._files
        self._is_large |= own._is_large
        for name, count in own._counted.items():
            self.count(name, count)

    def _close(self) -> None:
        super()._close()
        self._most_bytes, self._holds = 0, False

    def _end(self) -> None:
        """Sends all that is left of the task."""
        self._close()
        self._write_pending()
        for name, path, file in self._files:
            file.close()
            self._send(FILE, json.dumps({"name": name, "path": path}).encode())


class CallingContext:
    """The `ctx` that a class is built with under `concurrency`: that of whichever call uses it."""

    def __init__(self, outside_calls: Context) -> None:
        self._outside_calls = outside_calls

    def __getattr__(self, name: str) -> Any:
        def present() -> Any:
            return getattr(CALLING.get(self._outside_calls), name)

        # A method may be kept, too.
        found = present()
        return (lambda *given, **named: present()(*given, **named)) if callable(found) else found


def encoded(text: str) -> bytes:
    """A surrogate that stands for a byte is that byte again, and any other is U+FFFD."""
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        text = re.sub("[\ud800-\udc7f\udd00-\udfff]", "\ufffd", text)
        return text.encode("utf-8", "surrogateescape")


def one_line(value: Any, what: str) -> str:
    if type(value) is not str:
        if type(value) in JSON_TYPES:
            return to_json(value)
        value = plain(value)
        if isinstance(value, bytes):
            value = value.decode("utf-8", "surrogateescape")
        elif type(value) is not str:
            return to_json(value)
    if "\n" in value or "\r" in value:
        raise ValueError(f"the {what} {brief.repr(value)} holds a line end; remove or escape it")
    text: str = value
    return text


def key_field(value: Any) -> str:
    if type(value) is int:
        return f"{value}"
    if type(value) is str and value.isprintable():
        return value
    text = one_line(value, "key")
    if "\t" in text:
        raise ValueError(
            f"the key {brief.repr(text)} holds a tab; for several fields, emit a tuple"
        )
    return text
