"""A stream that stays up: how soon a post shows in its slates, and what it costs when idle."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from urllib.request import Request, urlopen
from uuid import uuid4

import numpy as np

from bench.digest import digest, lines_of, sequential_answer
from bench.figures import Figure, expect, local_site, scratch
from bench.minio import own_minio, proxy_to
from bench.race import Rules, prepare_input, slates
from bench.works import STATS, WORKS, checkins
from sites import Job, Json
from sites.base import TIMEOUT
from sites.local import LocalJob

RATE = 100_000
POST_EVENTS = 1000
POSTERS = 8
LOAD_S = 30
POLL_S = 0.001
QUIET_S = 120
SETTLE_S = 180
"""A job is idle once its old checkpoints are deleted, and its listings are furthest apart."""
MONTH_S = 30 * 86_400
DOLLARS = {"reads": 0.4e-6, "writes": 5e-6, "lists": 5e-6}


def live_checkins(**spec: object) -> Json:
    """The check-ins job, following in/ and taking posts."""
    job = checkins(STATS, **spec)
    job["spec"]["sources"][0]["files"]["follow"] = True
    job["spec"]["sources"].append({"name": "posts", "http": {}, "key": "user"})
    job["spec"]["steps"][0]["from"].append("posts")
    return job


def wait_until_ready(job: Job) -> None:
    def is_ready() -> bool:
        return bool(job.condition("Ready")) and len(job.leases()) == len(job.workers())

    job.until(is_ready, "every worker was ready")


def commit(job: Job, events: bytes) -> None:
    """Posts until the events are committed. They count once."""
    post = Request(f"{job.url()}/v1/sources/posts", events, {"Idempotency-Key": uuid4().hex})

    def is_committed() -> bool:
        with suppress(OSError), urlopen(post, timeout=TIMEOUT):
            return True
        return False

    job.until(is_committed, "a post was committed")


def process_file(worker: str, name: str) -> str:
    return Path("/proc", worker.removeprefix("worker-"), name).read_text()


def marker(name: object) -> bytes:
    return f'{{"user":"marker-{name}","amount":1}}\n'.encode()


def status_of(connection: HTTPConnection, method: str, path: str, body: bytes | None) -> int:
    connection.request(method, path, body)
    with connection.getresponse() as reply:
        reply.read()
        return reply.status


class Load:
    """Posts on a timetable that does not wait for the job.

    Each body ends with a marker, a key of its own. A post's latency runs from when it was due to be
    sent until that slate is read, so a stall counts against every post that it holds up.
    """

    def __init__(self, job: LocalJob, bodies: list[bytes]) -> None:
        self.address, self.bodies = job.address, bodies
        self.start = time.perf_counter() + 0.1
        self.taken: SimpleQueue[int | None] = SimpleQueue()
        self.refused: list[int] = []
        self.latencies: dict[int, float] = {}

    def due(self, post: int) -> float:
        return self.start + post * POST_EVENTS / RATE

    def send(self, first: int) -> None:
        with closing(HTTPConnection(self.address, timeout=TIMEOUT)) as connection:
            for post in range(first, len(self.bodies), POSTERS):
                time.sleep(max(0, self.due(post) - time.perf_counter()))
                if time.perf_counter() > self.due(len(self.bodies)) + 1:
                    return
                path = "/v1/sources/posts?wait=false"
                status = status_of(connection, "POST", path, self.bodies[post])
                if status == HTTPStatus.TOO_MANY_REQUESTS:
                    self.refused.append(post)
                else:
                    expect("a post's status", status, HTTPStatus.ACCEPTED)
                    self.taken.put(post)

    def watch(self) -> None:
        with closing(HTTPConnection(self.address, timeout=TIMEOUT)) as connection:
            for post in iter(self.taken.get, None):
                path = f"/v1/slates/totals/marker-{post}"
                while status_of(connection, "GET", path, None) != HTTPStatus.OK:
                    expect(
                        "a post's being lost",
                        time.perf_counter() > self.due(post) + TIMEOUT,
                        False,
                    )
                    time.sleep(POLL_S)
                self.latencies[post] = time.perf_counter() - self.due(post)

    def run(self) -> float:
        """The time until the last post that was taken could be read."""
        with ThreadPoolExecutor(POSTERS + 1) as pool:
            watcher = pool.submit(self.watch)
            try:
                list(pool.map(self.send, range(POSTERS)))
            finally:
                self.taken.put(None)
            watcher.result()
        return max(time.perf_counter(), self.due(len(self.bodies))) - self.start


def post_latency(rules: Rules) -> list[Figure]:
    lines = lines_of(prepare_input(WORKS["checkins"].data, rules)[0], "*")
    posts = range(max(1, round(LOAD_S * rules.scale * RATE / POST_EVENTS)))
    bodies = [b"".join(islice(lines, POST_EVENTS - 1)) + marker(post) for post in posts]
    with local_site(rules) as site, scratch(rules) as posted:
        job = site.launch(live_checkins())
        site.jobs.append(job)
        wait_until_ready(job)
        os.sync()
        load = Load(job, bodies)
        took_s = load.run()
        commit(job, marker("last"))
        site.close()
        taken = [bodies[post] for post in load.latencies]
        (posted / "events").write_bytes(b"".join([*taken, marker("last")]))
        expect("the digest", digest(slates(site.root)), sequential_answer("events", posted))
    p50, p99, worst = np.percentile(list(load.latencies.values()), [50, 99, 100]) * 1000
    return [
        Figure(
            "Thousands of events a second, taken and readable",
            round(len(taken) * POST_EVENTS / took_s / 1000),
            at_least=RATE / 1000,
        ),
        Figure(f"Posts of {POST_EVENTS:,} events that were due", len(bodies)),
        Figure("Of them, answered with 429", len(load.refused), at_most=0),
        Figure("Post to readable slate, p50, ms", p50),
        Figure("Post to readable slate, p99, ms", p99, at_most=10),
        Figure("Post to readable slate, worst, ms", worst),
    ]


def cpu_s(worker: str) -> float:
    user, system = process_file(worker, "stat").rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def idle(rules: Rules) -> list[Figure]:
    quiet_s, events = max(5, QUIET_S * rules.scale), b"".join(map(marker, range(200)))
    with (
        scratch(rules) as home,
        own_minio(home) as minio,
        proxy_to(minio, 0) as proxy,
        local_site(rules) as site,
    ):
        minio.mc("mb", "s3/bench")
        site.env |= proxy.env
        site.arguments += ["--root", "s3://bench"]
        job = site.launch(live_checkins())
        site.jobs.append(job)
        wait_until_ready(job)
        commit(job, events)
        time.sleep(SETTLE_S)

        before, earlier = {worker: cpu_s(worker) for worker in job.workers()}, len(proxy.methods)
        start, versions = time.perf_counter(), set()
        while (took_s := time.perf_counter() - start) < quiet_s:
            versions.add((job.state / "job.json").stat().st_mtime_ns)
            time.sleep(0.05)
        busiest_s = max(cpu_s(worker) - used for worker, used in before.items())
        methods = proxy.methods[earlier:]

        commit(job, events)
        minio.mc("mirror", "s3/bench/state", home / "state")
        right = digest(b"marker-%d\t2\t2\n" % n for n in range(200))
        expect("the digest", digest(slates(home)), right)
    reads, lists = methods.count(b"GET") + methods.count(b"HEAD"), methods.count(b"LIST")
    cost = (reads * DOLLARS["reads"] + lists * DOLLARS["lists"]) / took_s * MONTH_S
    return [
        Figure("The busiest worker's CPU, % of a core", 100 * busiest_s / took_s, at_most=1),
        Figure(f"Status writes in {quiet_s:g} s", len(versions) - 1, at_most=0),
        Figure(f"S3 writes in {quiet_s:g} s", len(methods) - reads - lists, at_most=0),
        Figure("S3 reads a second", reads / took_s),
        Figure("S3 lists a second, following one folder", lists / took_s),
        Figure("Dollars a month", cost, at_most=1),
    ]
