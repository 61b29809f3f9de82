"""Far more slates than the cache holds: memory, speed and recovery."""

import json
import os
import re
import time
from functools import partial
from pathlib import Path
from signal import SIGKILL
from urllib.request import urlopen

import numpy as np
from numpy.random import default_rng
from numpy.typing import NDArray

from bench.figures import Figure, expect, local_site, made_once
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


def phases(scale: float) -> dict[str, Ranks]:
    """The events of each phase. The first makes every slate."""
    rng, users = default_rng(SEED), round(SLATES * scale)
    # Zipf(0.8), as in the check-ins.
    skewed = (1 + rng.random(round(ZIPF_EVENTS * scale)) * ((users + 1) ** 0.2 - 1)) ** 5 - 1
    return {
        "new": np.arange(users),
        "Zipf": skewed.astype(np.int64),
        "uniform": rng.integers(0, users, round(UNIFORM_EVENTS * scale)),
    }


def lines(ranks: Ranks) -> bytes:
    # A bijection, so that neither arrival nor popularity follows key order.
    ids = ranks * 2_654_435_761 % 2**32
    rows = np.tile(np.frombuffer(LINE, np.uint8), (len(ids), 1))
    rows[:, DIGITS] += (ids[:, None] // 10 ** np.arange(9, -1, -1) % 10).astype(np.uint8)
    return rows.tobytes()


def write_phases(scale: float, folder: Path) -> None:
    for name, ranks in phases(scale).items():
        with (folder / name).open("wb") as out:
            out.writelines(lines(ranks[n : n + BATCH]) for n in range(0, len(ranks), BATCH))


def peak_mib(job: Job) -> float:
    statuses = "".join(process_file(worker, "status") for worker in job.workers())
    return max(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses))) / 1024


def committed(job: Job) -> int:
    return int(job.status().get("counters", {}).get("sourceEvents", 0))


def time_to_commit(job: Job, file: Path, inbox: Path, events: int) -> float:
    goal, start = committed(job) + events, time.perf_counter()
    (inbox / file.name).hardlink_to(file)
    job.until(lambda: committed(job) >= goal, f"{file} was committed", timeout=900)
    return time.perf_counter() - start


def check(job: Job, sample: Ranks, counts: Ranks) -> None:
    expect("the count of events", committed(job), counts.sum())
    for line, count in zip(lines(sample).splitlines(), counts[sample].tolist(), strict=True):
        user = json.loads(line)["user"]
        with urlopen(f"{job.url()}/v1/slates/totals/{user}") as reply:
            right = {"count": count, "sum": count * AMOUNT, "min": AMOUNT, "max": AMOUNT}
            expect(f"the slate of {user}", json.load(reply), right)


def many_slates(rules: Rules) -> list[Figure]:
    source = made_once("many-slates", rules, partial(write_phases, rules.scale))
    events = phases(rules.scale)
    users = len(events["new"])
    sample = np.unique(np.geomspace(1, users, SAMPLE).astype(np.int64) - 1)
    with local_site(rules) as site:
        (inbox := site.root / "in").mkdir()
        # The cache is scaled too, so that a small trial also misses it.
        job = site.start(live_checkins(slateCache=f"{max(1024, round(CACHE_KIB * rules.scale))}Ki"))
        wait_until_ready(job)
        os.sync()
        rates = {
            name: len(ranks) / time_to_commit(job, source / name, inbox, len(ranks))
            for name, ranks in events.items()
        }
        peak = peak_mib(job)
        start = time.perf_counter()
        job.signal(job.leases()[-1]["holder"], SIGKILL)
        commit(job, lines(sample))
        recovery_s = time.perf_counter() - start
        wait_until_ready(job)
        check(job, sample, np.bincount(np.concatenate([*events.values(), sample])))
        peak = max(peak, peak_mib(job))
    return [
        Figure("Slates", users),
        Figure("The largest worker's peak memory, MiB", peak, at_most=1024),
        Figure("Events a second, each making a slate", rates["new"]),
        Figure("Events a second, Zipf(0.8) keys", rates["Zipf"], at_least=100_000),
        Figure("Events a second, uniform keys", rates["uniform"]),
        Figure("A worker is killed, until a post to every worker is committed, s", recovery_s),
    ]
