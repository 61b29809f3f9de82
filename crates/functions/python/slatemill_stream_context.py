"""What a stream function is called with: its event and its `ctx`."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from slatemill_context import CALLING, BaseContext, Misuse, refuse
from slatemill_items import Items
from slatemill_values import brief, is_a, is_arrow, millis, plain, to_json

if TYPE_CHECKING:
    from slatemill_stream import Calls

LONGEST_TIMER_NAME = 256

quote: Callable[[str], str] = vars(json.encoder)["encode_basestring"]


class Event:
    """An event, or with `timer` true, one of the key's timers going off."""

    __slots__ = ("key", "stream", "time", "timer", "timer_name", "value")
    key: str
    value: Any
    time: int
    stream: str
    timer: bool
    timer_name: str | None

    def __repr__(self) -> str:
        return f"Event({', '.join(f'{name}={getattr(self, name)!r}' for name in self.__slots__)})"


class Context(BaseContext):
    """The `ctx` of a stream function. It gathers one call's effects."""

    DELETE = object()
    KEEP = object()

    def __init__(self, calls: Calls) -> None:
        super().__init__(calls.args, calls.notes)
        self._calls = calls
        self._key = ""
        self._emitted: list[str] = []
        self._timers: dict[str | None, int | None] = {}
        self._items = calls.items
        self._has_emitted = False
        self._has_failed = False
        self._thread_error: BaseException | None = None

    def emit(self, key: Any, value: Any, to: str | None = None, time: float | None = None) -> None:
        """Emits on the step's stream or the output `to`, with the cause's time or `time`."""
        if self._is_closed:
            self._successor().emit(key, value, to, time)
            return
        if type(key) is not str and type(key) is not int:
            key = plain_key(key)
        if to is not None:
            to = plain(to)
        calls = self._calls
        is_read = calls.is_read
        if to not in is_read:
            outputs = ", ".join(filter(None, is_read))
            raise ValueError(
                f"the step has no output {to!r}: add it to `outputs`, which is [{outputs}]"
            )
        self._has_emitted = True
        if not is_read[to]:
            return
        key = quote(key) if type(key) is str else to_json(key)
        more = "" if to is None else f',"to":{quote(to)}'
        if time is not None:
            more += f',"time":{millis(time, "a time")}'
        self._emitted.append(f'{{"key":{key},"value":{calls.to_json(value)}{more}}}')
        self._has_effects = True

    def write(self, record: Any, to: str | None = None) -> None:
        """Emits a line, a row, or each row of a batch, under the key of the event in hand."""
        for value in self._calls.rows_of(record) if is_arrow(record) else [record]:
            self.emit(self._key, value, to)

    def timer(self, time: float | None, name: str | None = None) -> None:
        """Sets or moves the key's timer of this name, in ms since 1970. `None` clears it."""
        if self._is_closed:
            self._successor().timer(time, name)
            return
        if not self._calls.has_slates:
            raise TypeError("a map has no timer: make the step an `update`")
        if not self._calls.has_timers:
            raise TypeError("an updater under `window` has no timers")
        name = plain(name)
        if name is not None and not (isinstance(name, str) and len(name) <= LONGEST_TIMER_NAME):
            raise TypeError(
                f"a timer's name must be a string of up to {LONGEST_TIMER_NAME} characters,"
                f" not {brief.repr(name)}"
            )
        self._timers[name] = None if time is None else millis(time, "a timer")
        self._has_effects = True

    def table(self, name: str) -> Mapping[Any, dict[str, Any]]:
        """A table's rows by key."""
        if name not in self._calls.tables:
            known = ", ".join(self._calls.tables) or "none"
            refuse(self._notes, f"asked for a table that the job lacks; it has: {known}")
        return self._calls.tables[name]()

    @property
    def items(self) -> Items:
        """The key's ordered map."""
        if self._is_closed:
            items: Items = self._successor().items
            return items
        if not self._calls.has_slates:
            raise TypeError("a map has no items: make the step an `update`")
        return self._items

    @property
    def watermark(self) -> int | None:
        """Under `eventTime`, the time that the step's inputs have come to, once there is one."""
        return self._calls.watermark

    def _take_answer(self) -> str:
        """A map's."""
        return f"{{{self._take_effects()[1:]}}}\n"

    def _take_effects(self) -> str:
        """The call's effects as members of its answer, each after a comma."""
        if self._thread_error:
            raise self._thread_error
        members = self._items._take_changes()
        if self._emitted:
            members += f',"emit":[{",".join(self._emitted)}]'
            self._emitted.clear()
        if None in self._timers:
            members += f',"timer":{to_json(self._timers.pop(None))}'
        if self._timers:
            members += f',"timers":{to_json(self._timers)}'
            self._timers.clear()
        if self._counted:
            members += f',"count":{to_json(self._counted)}'
            self._counted.clear()
        self._has_effects = False
        return members

    def _successor(self) -> Any:
        if os.getpid() == self._pid:
            # The function has kept this `ctx`, and uses it in a later call.
            if (running := CALLING.get(None)) is not None and not running._is_closed:
                return running
            if threading.get_ident() == self._calls.thread:
                return self._calls.ctx
            if self._has_failed:
                raise Misuse("the call that this ctx belongs to has failed")
        return super()._successor()


def plain_key(key: Any) -> str | float:
    key = plain(key)
    if isinstance(key, (str, int, float)):
        return key
    if is_a(key, "decimal", "Decimal"):
        return to_json(key)
    raise TypeError(f"a key must be a string, a number or a boolean, not {brief.repr(key)}")
