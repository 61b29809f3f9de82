"""A map function that only moves bytes through a bucket that is open to it, and emits the time."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.request import Request, urlopen

PIECE_BYTES = 16 << 20
CONNECTIONS = 8


def move(line: str, ctx: Any) -> None:
    """The line is: the bucket's URL, an object in it, its size, bytes to read, bytes to write."""
    bucket, source, *numbers = line.split()
    size, to_read, to_write = map(int, numbers)
    piece = min(PIECE_BYTES, size)
    noise = memoryview(os.urandom(piece))

    def read(done: int) -> None:
        first = done // piece % (size // piece) * piece
        wanted = {"Range": f"bytes={first}-{first + min(piece, to_read - done) - 1}"}
        buffer = bytearray(1 << 20)
        with urlopen(Request(f"{bucket}/{source}", headers=wanted)) as reply:
            while reply.readinto(buffer):
                pass

    def write(done: int) -> None:
        urlopen(Request(f"{bucket}/moved/{done}", noise[: to_write - done], method="PUT")).close()

    start = time.perf_counter()
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(read, range(0, to_read, piece)))
        list(pool.map(write, range(0, to_write, piece)))
    ctx.write(str(time.perf_counter() - start))
