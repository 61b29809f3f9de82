"""`ctx.items`: an ordered map for each key, which the worker keeps.

Changes wait here for the call's next read, or for its answer, and the worker undoes them if the
call fails.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from typing import Any

from slatemill_values import LARGEST, SMALLEST, brief, plain, to_json

FIRST_PAGE, LARGEST_PAGE = 16, 1024
# The worker's limits, less what its encoding of a key may add.
LONGEST_KEY, LARGEST_VALUE = 400, 16 << 20
ABSENT = object()


class Items:
    """A key is an integer, a string or a tuple of them, and they sort in that order."""

    def __init__(self, ask: Callable[[str], str]) -> None:
        self._ask = ask
        self._changes: list[str] = []

    def get(self, key: Any, default: Any = None) -> Any:
        """The value of an item, or `default`."""
        found = self._read(f'"get":{key_json(key)}')
        return found[0][1] if found else default

    def put(self, key: Any, value: Any) -> None:
        """Adds or replaces an item. Its value may be whatever a slate may."""
        text = to_json(value)
        if len(text) > LARGEST_VALUE // 4 and len(text.encode("utf-8", "replace")) > LARGEST_VALUE:
            raise ValueError(f"an item is over the limit of {LARGEST_VALUE >> 20} MiB")
        self._changes.append(f'{{"put":[{key_json(key)},{text}]}}')

    def delete(self, key: Any) -> None:
        """Removes an item, if it is there."""
        self._changes.append(f'{{"delete":{key_json(key)}}}')

    def scan(self, start: Any = None, end: Any = None) -> Iterator[tuple[Any, Any]]:
        """Each key and value from `start` up to, but not including, `end`, in order."""
        first, last = ("null" if key is None else key_json(key) for key in (start, end))
        position, limit = f'"start":{first}', FIRST_PAGE
        while True:
            page = self._read(f'"scan":{{{position},"end":{last},"limit":{limit}}}')
            for key, value in page:
                yield as_tuple(key), value
            if len(page) < limit:
                return
            position, limit = f'"after":{to_json(page[-1][0])}', min(limit * 4, LARGEST_PAGE)

    def __contains__(self, key: Any) -> bool:
        return self.get(key, ABSENT) is not ABSENT

    def _take_changes(self) -> str:
        """A member of a request or an answer, after a comma."""
        member = f',"items":[{",".join(self._changes)}]' if self._changes else ""
        self._changes.clear()
        return member

    def _read(self, request: str) -> list[Any]:
        reply = json.loads(self._ask(f"{{{request}{self._take_changes()}}}\n"))
        if "error" in reply:
            raise ValueError(reply["error"])
        items: list[Any] = reply["items"]
        return items


def key_json(key: Any) -> str:
    if type(key) is int and SMALLEST <= key <= LARGEST:
        return str(key)
    key = plain(key)
    if isinstance(key, (tuple, list)):
        text = f"[{','.join(map(key_json, key))}]"
    elif isinstance(key, str) or (type(key) is int and SMALLEST <= key <= LARGEST):
        text = to_json(key)
    else:
        raise TypeError(
            "an item's key must be a 64-bit integer, a string, or a tuple of them,"
            f" not {brief.repr(key)}"
        )
    if len(text) > LONGEST_KEY:
        raise ValueError(f"an item's key is over the limit of {LONGEST_KEY} characters")
    return text


def as_tuple(key: Any) -> Any:
    return tuple(map(as_tuple, key)) if type(key) is list else key
