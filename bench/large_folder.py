"""A stream that follows a folder of a million files."""

import time
from signal import SIGKILL

from bench.figures import Figure, expect, local_site
from bench.growth import DEFAULT_BUDGET_MIB
from bench.live import live_checkins, wait_until_ready
from bench.many_slates import committed, peak_mib
from bench.race import Rules, slates
from e2e.stream.faults import end

FOLDERS, FILES_EACH, USERS = 1000, 1000, 100
TIMEOUT_S = 1800


def followed_million(rules: Rules) -> list[Figure]:
    """Each file has one event. Then one is renamed and one comes, and again after a restart."""
    files = max(1, round(FOLDERS * rules.scale)) * FILES_EACH
    with local_site(rules) as site:
        for n in range(files):
            day = site.root / f"in/day={n // FILES_EACH:04}"
            if n % FILES_EACH == 0:
                day.mkdir(parents=True)
            (day / f"host-{n:07}.log").write_text(f'{{"user":"u{n % USERS}","amount":{n}}}\n')
        job = site.start(live_checkins())

        def seconds_until(events: int) -> float:
            start = time.perf_counter()
            job.until(lambda: committed(job) >= events, f"{events} events", timeout=TIMEOUT_S)
            return time.perf_counter() - start

        def change(number: int) -> float:
            first = site.root / "in/day=0000"
            (first / f"host-{number:07}.log").rename(first / f"renamed-{number}.log")
            site.files.write(f"in/day=0000/early-{number}.log", '{"user":"late","amount":1}\n')
            return seconds_until(files + number)

        backlog_s, found_s, peak = seconds_until(files), change(1), peak_mib(job)
        job.signal(job.leases()[0]["holder"], SIGKILL)
        restart_s = change(2)
        wait_until_ready(job)
        peak = max(peak, peak_mib(job))
        end(site, job)
        right = [
            b"u%d\t%d\t%d\n" % (n, files // USERS, sum(range(n, files, USERS)))
            for n in range(USERS)
        ]
        expect("the totals", sorted(slates(site.root)), sorted([*right, b"late\t2\t2\n"]))
    return [
        Figure("Until all are read, s", backlog_s),
        Figure("Until a new one with an early name is, s", found_s),
        Figure("The same, once the leader is killed, s", restart_s),
        Figure("The largest worker's peak memory, MiB", peak, at_most=DEFAULT_BUDGET_MIB),
    ]
