"""Far more slates than the cache holds: memory, speed and recovery."""

import json
import os
import re
import time
from collections.abc import Iterable
from pathlib import Path
from signal import SIGKILL
from urllib.request import urlopen

import numpy as np
from numpy.random import default_rng
from numpy.typing import NDArray

from bench.figures import Figure, expect, local_site
from bench.generate import BATCH, SEED
from bench.live import commit, live_checkins, process_file, wait_until_ready
from bench.race import Rules
from sites import Job

SLATES = 30_000_000
ZIPF_EVENTS = 4_000_000
UNIFORM_EVENTS = 2_000_000
CACHE_KIB = 256 << 10
SAMPLE = 1000
LINE = b'{"user":"u0000000000","amount":7}\n'
AMOUNT = 7
DIGITS = slice(10, 20)

Ranks = NDArray[np.int64]
"""Users, from 0 for the most active."""


def phases(users: int, scale: float) -> dict[str, Iterable[Ranks]]:
    """The events of each phase, by file. The first makes every slate."""
    rng = default_rng(SEED)
    # Zipf(0.8), as in the check-ins.
    skewed = (1 + rng.random(round(ZIPF_EVENTS * scale)) * ((users + 1) ** 0.2 - 1)) ** 5 - 1
    return {
        "new": (np.arange(n, min(users, n + SLATES)) for n in range(0, users, SLATES)),
        "Zipf": [skewed.astype(np.int64)],
        "uniform": [rng.integers(0, users, round(UNIFORM_EVENTS * scale))],
    }


def lines(ranks: Ranks) -> bytes:
    # A bijection, so that neither arrival nor popularity follows key order.
    ids = ranks * 2_654_435_761 % 2**32
    rows = np.tile(np.frombuffer(LINE, np.uint8), (len(ids), 1))
    rows[:, DIGITS] += (ids[:, None] // 10 ** np.arange(9, -1, -1) % 10).astype(np.uint8)
    return rows.tobytes()


def peak_mib(job: Job) -> float:
    statuses = "".join(process_file(worker, "status") for worker in job.workers())
    return max(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses))) / 1024


def committed(job: Job) -> int:
    return int(job.status().get("counters", {}).get("sourceEvents", 0))


def time_to_commit(job: Job, ranks: Ranks, inbox: Path) -> float:
    """The file is removed afterwards, so that the disk need not hold all events."""
    goal, unseen = committed(job) + len(ranks), inbox / ".unseen"
    with unseen.open("wb") as out:
        out.writelines(lines(ranks[n : n + BATCH]) for n in range(0, len(ranks), BATCH))
    os.sync()
    start, file = time.perf_counter(), unseen.rename(inbox / str(goal))
    job.until(lambda: committed(job) >= goal, f"{goal} events were committed", timeout=900)
    file.unlink()
    return time.perf_counter() - start


def check(job: Job, sample: Ranks, counts: Ranks) -> None:
    for line, count in zip(lines(sample).splitlines(), counts.tolist(), strict=True):
        user = json.loads(line)["user"]
        with urlopen(f"{job.url()}/v1/slates/totals/{user}") as reply:
            right = {"count": count, "sum": count * AMOUNT, "min": AMOUNT, "max": AMOUNT}
            expect(f"the slate of {user}", json.load(reply), right)


def many_slates(rules: Rules) -> list[Figure]:
    """A scale above 1 adds slates, and nothing else."""
    users, scale = round(SLATES * rules.scale), min(1, rules.scale)
    sample = np.unique(np.geomspace(1, users, SAMPLE).astype(np.int64) - 1)
    # Each of them gets one more event, after the kill.
    counts, events, rates = np.ones_like(sample), len(sample), {}
    with local_site(rules) as site:
        (inbox := site.root / "in").mkdir()
        # The cache is scaled too, so that a small trial also misses it.
        job = site.start(live_checkins(slateCache=f"{max(1024, round(CACHE_KIB * scale))}Ki"))
        wait_until_ready(job)
        for name, files in phases(users, scale).items():
            before, took_s = events, 0.0
            for ranks in files:
                took_s += time_to_commit(job, ranks, inbox)
                events += len(ranks)
                np.add.at(counts, np.searchsorted(sample, ranks[np.isin(ranks, sample)]), 1)
            rates[name] = (events - before) / took_s
        peak = peak_mib(job)
        start = time.perf_counter()
        job.signal(job.leases()[-1]["holder"], SIGKILL)
        commit(job, lines(sample))
        recovery_s = time.perf_counter() - start
        wait_until_ready(job)
        expect("the count of events", committed(job), events)
        check(job, sample, counts)
        peak, state_bytes = max(peak, peak_mib(job)), job.status()["steps"]["totals"]["stateBytes"]
    return [
        Figure("Slates", users),
        Figure("Their state, GiB", state_bytes / 2**30),
        Figure("The largest worker's peak memory, MiB", peak, at_most=1024),
        Figure("Events a second, each making a slate", rates["new"]),
        Figure("Events a second, Zipf(0.8) keys", rates["Zipf"], at_least=100_000),
        Figure("Events a second, uniform keys", rates["uniform"]),
        Figure("A worker is killed, until a post to every worker is committed, s", recovery_s),
    ]
