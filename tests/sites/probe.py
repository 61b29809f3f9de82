"""Shipped in a job's `files`: named marks that its functions and the test all see.

They let a test hold a task at a known point, and count what really ran.
"""

import os
import re
import time
from pathlib import Path
from urllib.request import Request, urlopen

PROBE = os.environ["PROBE"]
IN_BUCKET = PROBE.startswith("http://")


def mark(name: str) -> None:
    if IN_BUCKET:
        urlopen(Request(f"{PROBE}/probe/{name}", b"", method="PUT")).close()
    else:
        Path(PROBE, name).touch()


def marks(prefix: str = "") -> list[str]:
    if not IN_BUCKET:
        return [name for name in os.listdir(PROBE) if name.startswith(prefix)]
    with urlopen(f"{PROBE}?list-type=2&prefix=probe/{prefix}") as listing:
        return re.findall("<Key>probe/(.*?)</Key>", listing.read().decode())


def wait_for(prefix: str, count: int = 1) -> None:
    while len(marks(prefix)) < count:
        time.sleep(0.1)
