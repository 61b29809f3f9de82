"""Exactly once, while workers and coordinators die, pause, come and go."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from signal import SIGCONT, SIGINT, SIGKILL, SIGSTOP

import pytest

from e2e.stream.client import Client
from e2e.stream.jobs import (
    POSTS,
    assert_ledgers,
    checkins,
    checkpointed,
    counter,
    folder,
    holders,
    ledger_job,
    lines,
    wait_for_events,
    wait_until_ready,
)
from sites import wait_for


class Load:
    """Feeds a job a file at a time, slowly enough that a test can strike in the middle of each."""

    def __init__(self, site, events, files):
        self.site, self.events, self.size = site, checkins(events, events // 50), events // files
        self.source = folder(follow=True, maxRate=self.size // 3)
        self.fed = 0

    def feed(self, job):
        """Returns once a checkpoint holds some of the next file."""
        before, self.fed = self.fed, self.fed + self.size
        self.site.files.write(f"in/{before:07}.jsonl", lines(self.events[before : self.fed]))
        wait_for_events(job, before + self.size // 10)


@contextmanager
def posting(job):
    """Posts all the while, retrying each event until it gets 200. Gives those events."""
    posted, stop = [], threading.Event()

    def post_until_stopped():
        client, turns = None, itertools.count()

        def attempt(event):
            nonlocal client
            if not client and (workers := holders(job)):
                # The worker may be gone before it can be reached.
                with suppress(TimeoutError):
                    client = Client(job, workers[next(turns) % len(workers)], timeout=3)
            status = client and client.try_post([event], key=str(event["amount"]))
            assert status in (200, 429, 503, None)
            client = client if status else None
            return status == 200

        while not stop.wait(0.05):
            event = {"user": "poster", "amount": len(posted)}
            wait_for(lambda event=event: attempt(event), f"200 for {event}")
            posted.append(event)

    with ThreadPoolExecutor(1) as pool:
        poster = pool.submit(post_until_stopped)
        try:
            yield posted
        finally:
            stop.set()
        poster.result()


def wait_for_new_epoch(job, epoch):
    def has_committed():
        return job.status()["checkpoint"]["epoch"] > epoch

    job.until(has_committed, "a later epoch committed")


@pytest.mark.parametrize(
    "site",
    ["local", pytest.param("cluster", marks=[pytest.mark.cluster, pytest.mark.exclusive])],
    indirect=True,
)
def test_a_million_events_count_once_through_kills_a_pause_and_a_coordinator_crash(site):
    load = Load(site, 1_000_000, files=4)
    job = site.start(ledger_job("rust", load.source, POSTS, workers=3, leaseDuration="4s"))
    wait_until_ready(job, 3)
    with posting(job) as posted:
        # The first holder leads its epoch.
        for position in [-1, 0]:
            load.feed(job)
            epoch = job.status()["epoch"]
            job.signal(job.until(lambda: holders(job), "an epoch was live")[position], SIGKILL)
            wait_for_new_epoch(job, epoch)

        load.feed(job)
        epoch = job.status()["epoch"]
        paused = job.until(lambda: holders(job), "an epoch was live")[0]
        job.signal(paused, SIGSTOP)
        wait_for_new_epoch(job, epoch)
        assert paused not in holders(job)
        job.signal(paused, SIGCONT)

        load.feed(job)
        job.restart_coordinator()
        wait_for_events(job, load.fed)
    assert len(posted) > 4
    assert_ledgers(site, job, load.events + posted)


def test_scaling_up_and_down_under_load_loses_and_repeats_nothing(cluster):
    load = Load(cluster, 90_000, files=3)
    job = cluster.start(ledger_job("python", load.source, POSTS, workers=1))
    wait_until_ready(job, 1)
    with posting(job) as posted:
        for workers in [3, 2]:
            load.feed(job)
            job.scale(workers)
            wait_until_ready(job, workers)
        load.feed(job)
    assert_ledgers(cluster, job, load.events + posted)
    job.until(lambda: len(job.pods()) == 2, "the third pod was gone")


def test_ctrl_c_takes_a_last_checkpoint_and_the_next_run_resumes(local):
    events = checkins(30_000)
    local.files.write("in/a", lines(events))
    job = local.start(ledger_job("python", folder(maxRate=1000), checkpointInterval="1h"))
    wait_until_ready(job)
    client = Client(job)
    seen = job.until(lambda: client.slate("ledger", "u0"), "an event was applied")
    job.signal_coordinator(SIGINT)
    job.until(job.outcome, "the run ended")
    wait_for(lambda: not job.processes(), "the workers and their functions to end")
    assert checkpointed(local, "ledger")["u0"]["count"] >= seen["count"]
    assert 0 < counter(job) < len(events)

    job = local.start(ledger_job("python", folder(), workers=3))
    job.succeeded()
    assert_ledgers(local, job, events)


def test_suspending_frees_the_pods_and_keeps_the_progress(cluster):
    load = Load(cluster, 20_000, files=2)
    job = cluster.start(ledger_job("command", load.source))
    load.feed(job)
    job.patch(suspend=True)
    job.until(lambda: job.status()["phase"] == "Suspended" and not job.pods(), "the pods were gone")
    assert not job.condition("Ready")
    slates = checkpointed(cluster, "ledger").values()
    assert sum(slate["count"] for slate in slates) == counter(job)

    job.patch(suspend=False)
    load.feed(job)
    assert_ledgers(cluster, job, load.events)


def test_a_job_that_is_deleted_and_applied_again_resumes(cluster):
    load = Load(cluster, 20_000, files=2)
    job = cluster.start(ledger_job("rust", load.source))
    load.feed(job)
    job.delete()
    job = cluster.start(ledger_job("rust", load.source))
    load.feed(job)
    assert_ledgers(cluster, job, load.events)
