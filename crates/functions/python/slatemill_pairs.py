"""Writes the commonest pairs as lines. Where it loads, crates/extension does so in their place."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from typing import Any

from slatemill_results import keep_returned


def append_pair(lines: bytearray, most: int, key: Any, value: Any) -> bool:
    """Adds `key<TAB>value` if there are fewer than `most` bytes, and it needs no more care."""
    # Printable text has no tab, line end or surrogate, and one test is cheaper than several.
    if (
        (type(key) is int or (type(key) is str and key.isprintable()))
        and (type(value) is int or (type(value) is str and value.isprintable()))
        and len(lines) < most
    ):
        lines += f"{key}\t{value}\n".encode()
        return True
    return False


def append_pairs(
    lines: bytearray, most: int, items: Iterator[Any], take: Callable[[Any], None]
) -> Any:
    """Adds such pairs, and calls `take` with any other item. Gives what a generator returns."""
    returned: list[Any] = []
    for item in keep_returned(items, returned):
        if type(item) is tuple and len(item) == 2 and len(lines) < most:
            key, value = item
            if type(key) is str and type(value) is int and key.isprintable():
                lines += f"{key}\t{value}\n".encode()
                continue
        take(item)
    return returned[0]


class LockedLines(bytearray):
    """In a free-threaded build, adding to a `bytearray` is not atomic."""

    def __init__(self, lock: Any) -> None:
        self.lock = lock

    def __iadd__(self, more: Any) -> LockedLines:  # type: ignore[misc]
        with self.lock:
            return super().__iadd__(more)


# Such a build would also load the module, though its objects have another layout.
IS_FREE_THREADED = "t" in getattr(sys, "abiflags", "")
if not IS_FREE_THREADED:
    with suppress(ImportError):
        native = import_module("slatemill_extension")
        globals().update(append_pair=native.append_pair, append_pairs=native.append_pairs)
