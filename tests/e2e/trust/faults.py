"""The faults of a storm. Each returns once both jobs have committed new work in spite of it."""

import re
import time
from contextlib import suppress

from sites import wait_for
from sites.faults import broken, cordoned, wait_for_minio
from sites.kubernetes import SYSTEM, command, rig

OUTAGE_S = 30
FLAKY = [
    {"fault": "busy", "every": 7},
    {"fault": "stall", "request": "^PUT", "times": 1},
    {"fault": "cut", "request": "^GET", "every": 5},
    {"fault": "lose", "request": "^(PUT|POST|DELETE)", "every": 4},
]


def lose_node(storm, harm, mend):
    victims = storm.on_node_2()
    with storm.costing_no_attempt(), broken(harm, mend):
        storm.wait_until_replaced(victims)
        storm.progress()
        for job, victim in zip(storm.jobs, victims, strict=True):
            [pod] = [pod for pod in job.pods() if pod["metadata"]["name"] == victim]
            assert "deletionTimestamp" in pod["metadata"], "with no node, it stays Terminating"


def power_loss(storm):
    lose_node(storm, "crash 2", "boot 2")


def network_cut(storm):
    """The workers that were cut off live on, and come back believing in their leases."""
    lose_node(storm, "cut 2", "heal 2")


def drain(storm):
    victims, node = storm.on_node_2(), storm.nodes["2"]
    ours = f"--pod-selector=slatemill.dev/job-uid in ({storm.batch.uid},{storm.stream.uid})"
    with storm.costing_no_attempt(), cordoned(node):
        command("kubectl", "drain", node, ours, "--delete-emptydir-data", "--timeout=120s")
        storm.wait_until_replaced(victims)
        storm.progress()
    for job, victim in zip(storm.jobs, victims, strict=True):
        silences = [line for line in job.events().splitlines() if "silent" in line]
        assert victim not in str(silences), "an evicted worker hands its work back"


def fill(storm, pod, path):
    """Writes to a file until there is no room, or the writer is killed."""
    words = ["dd", "if=/dev/zero", f"of={path}", "bs=64k", "oflag=append", "conv=notrunc"]
    with suppress(RuntimeError):
        storm.site.kubectl("exec", pod, "--", *words)


def wait_until_told(job, worker, cause):
    event = rf"(?ms)^\w+: [^\n]*worker {worker} (ran|exited).*{cause}"
    job.until(lambda: re.search(event, job.events()), f"an Event said that {cause}")


def out_of_memory(storm):
    victims = storm.newest()
    for job, victim in zip(storm.jobs, victims, strict=True):

        def is_killed(job=job, victim=victim):
            fill(storm, victim, "/ballast/fill")
            return victim not in job.workers()

        job.until(is_killed, f"{victim} was killed")
        wait_until_told(job, victim, "out of memory")
    storm.wait_until_replaced(victims)
    storm.progress()


def full_disk(storm):
    """Each disk is kept full, since a worker frees some of it as it goes."""
    victims = storm.newest()
    keep_full = "while :; do cat /dev/zero >>/slatemill/scratch/fill; sleep 0.05; done"
    for victim in victims:
        storm.site.kubectl("exec", victim, "--", "sh", "-c", f"{keep_full} >/dev/null 2>&1 &")
    storm.wait_until_replaced(victims)
    for job, victim in zip(storm.jobs, victims, strict=True):
        wait_until_told(job, victim, "the scratch disk is full")
    storm.progress()


def minio_restart(storm):
    def minio():
        return storm.site.api.pods(SYSTEM, "app.kubernetes.io/component=minio")

    def scale(replicas):
        command(
            "kubectl", "-n", SYSTEM, "scale", f"deploy/{SYSTEM}-minio", f"--replicas={replicas}"
        )

    storm.newest()
    with storm.costing_no_attempt():
        rig("signal", SYSTEM, minio()[0]["metadata"]["name"], "SIGKILL")
        try:
            scale(0)
            wait_for(lambda: not minio(), "MinIO's end")
            time.sleep(OUTAGE_S)
            for job in storm.jobs:
                job.until(
                    lambda job=job: "StoreUnavailable" in str(job.condition("Stalled")),
                    "the outage was told",
                )
        finally:
            scale(1)
            wait_for_minio()
        storm.progress()


def api_server_restart(storm):
    def runs():
        return len(storm.site.files.names(f"_slatemill/jobs/{storm.batch.uid}/runs"))

    storm.newest()
    last, before = storm.last_leased_map(), runs()
    with storm.costing_no_attempt():
        with broken("api off", "api on"):
            storm.allow(last)
            wait_for(lambda: runs() > before, "a map to end while nothing can be committed")
        storm.progress()


def flaky_store(storm):
    """It stays flaky for the batch job's reduces, publishing and cleaning."""
    with storm.costing_no_attempt():
        storm.store.set(*FLAKY)
        storm.progress()


FAULTS = [
    power_loss,
    out_of_memory,
    network_cut,
    full_disk,
    drain,
    minio_restart,
    api_server_restart,
    flaky_store,
]
