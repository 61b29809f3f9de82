"""Two replicas, of which one leads."""

import json
import subprocess
import time
from contextlib import contextmanager

import pytest

from e2e.batch.jobs import ONE_SLOT, assert_counted, held_wordcount, tasks_run, write_texts
from sites import wait_for
from sites.faults import broken
from sites.kubernetes import LEASE, SYSTEM, command

KUBECTL = ["kubectl", "--namespace", SYSTEM]


def leader(job):
    return job.api.operator()["metadata"]["name"]


@contextmanager
def takeover(job, how):
    """Waits afterwards until a later term has the job. `pytest -rP` shows how long that took."""
    before, start = job.status()["term"], time.monotonic()
    yield
    job.until(lambda: job.status()["term"] > before, "a later leader had claimed the job")
    print(f"{how}: taken over in {time.monotonic() - start:.1f} s")


def pause(job):
    def step_downs():
        return command(*KUBECTL, "logs", former).count("stepped down")

    former = leader(job)
    before, signal = step_downs(), f"signal {SYSTEM} {former}"
    with broken(f"{signal} SIGSTOP", f"{signal} SIGCONT"):
        with takeover(job, "paused"):
            # To the former leader, which wants two, the new pod is one too many.
            job.scale(3)
        job.until(
            lambda: len(job.leases()) == len(job.workers()) == 3, "a third worker had a lease"
        )
        # Past a lease's term, by which time the others must have found the new leader too.
        renewals = set()
        job.until(
            lambda: renewals.add(job.api.get(LEASE)["spec"]["renewTime"]) or len(renewals) > 5,
            "five renewals",
        )
        pods, leases, term = set(job.workers()), job.leases(), job.status()["term"]
    wait_for(lambda: step_downs() > before, "the former leader to step down")
    assert {pod["metadata"]["name"] for pod in job.pods()} == set(job.workers()) == pods
    assert (job.leases(), job.status()["term"]) == (leases, term)
    assert leader(job) != former


def stop(job):
    former = leader(job)
    with subprocess.Popen([*KUBECTL, "logs", "-f", former], stdout=subprocess.PIPE) as log:
        log.stdout.readline()
        with takeover(job, "stopped"):
            job.api.request("DELETE", f"/api/v1/namespaces/{SYSTEM}/pods/{former}")
        assert b"handed over" in log.stdout.read()
    assert leader(job) != former
    command(*KUBECTL, "rollout", "status", f"deploy/{SYSTEM}-operator")


def restore(job):
    """As after a restore from backup into another cluster, which has counted fewer terms."""
    restored = job.status()["term"] + 1000
    change = json.dumps({"status": {"term": restored}})
    job.api.request("DELETE", LEASE)
    job.kubectl("patch", job.reference, "--subresource=status", "--type=merge", "-p", change)
    job.until(lambda: job.status()["term"] > restored, "a later term had the job")


@pytest.mark.exclusive
def test_no_task_runs_twice_when_the_leader_is_paused_is_stopped_or_loses_its_lease(cluster):
    texts = write_texts(cluster)
    job = cluster.start(held_wordcount(cluster, maxAttempts=1, resources=ONE_SLOT))
    job.until(lambda: len(cluster.marks()) == len(job.workers()) == 2, "the maps began")
    for fault in [pause, stop, restore]:
        fault(job)
    cluster.mark("go")
    job.succeeded()
    assert list(tasks_run(cluster, "map").values()) == [1, 1, 1, 1]
    assert_counted(cluster, texts)
