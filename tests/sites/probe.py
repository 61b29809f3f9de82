"""Shipped in a job's `files`: named marks that its functions and the test all see.

They let a test hold a task at a known point, and count what really ran.
"""

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from urllib.request import Request, urlopen

PROBE = os.environ["PROBE"]
IN_BUCKET = PROBE.startswith("http://")


def persist(call: Callable[[], bool]) -> None:
    """Repeats `call` until it is true. MinIO may be away meanwhile."""
    while True:
        with suppress(OSError, HTTPException):
            if call():
                return
        time.sleep(0.1)


def mark(name: str) -> None:
    if IN_BUCKET:
        put = Request(f"{PROBE}/probe/{name}", b"", method="PUT")
        persist(lambda: urlopen(put, timeout=10).close() is None)
    else:
        Path(PROBE, name).touch()


def marks(prefix: str = "") -> list[str]:
    if not IN_BUCKET:
        return [name for name in os.listdir(PROBE) if name.startswith(prefix)]
    with urlopen(f"{PROBE}?list-type=2&prefix=probe/{prefix}", timeout=10) as listing:
        return re.findall("<Key>probe/(.*?)</Key>", listing.read().decode())


def wait_for(prefix: str, count: int = 1) -> None:
    persist(lambda: len(marks(prefix)) >= count)
