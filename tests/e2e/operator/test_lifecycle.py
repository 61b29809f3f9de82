"""A job's life on the cluster: progress, scaling, suspension, order, deadlines and deletion."""

from e2e.batch.jobs import (
    assert_counted,
    held_wordcount,
    probed_wordcount,
    tasks_run,
    wordcount,
    write_texts,
)
from sites import wait_for

HOLD = "probe.wait_for('go')"


def test_status_shows_leases_and_follows_scaling(cluster):
    texts = write_texts(cluster, files=8)
    job = cluster.start(held_wordcount(cluster, workers=1, maxAttempts=1))

    def holders():
        return {lease["holder"] for lease in job.leases("map")}

    job.until(holders, "a map was leased")
    assert holders() == set(job.until(job.workers, "the pod showed as running"))
    assert set(job.leases()[0]) == {"task", "attempt", "holder", "acquireTime"}
    assert job.kubectl("get", job.reference, "--no-headers").split()[1:4] == [
        "Running",
        "map",
        "0/8,",
    ]

    job.scale(3)
    job.until(lambda: len(holders()) == 3, "three workers held leases")
    job.scale(2)
    job.until(lambda: len(job.pods()) == job.status()["workers"] == 2, "two workers were left")
    cluster.mark("go")
    status = job.succeeded()
    assert "leases" not in status
    assert status["startTime"] <= status["completionTime"]
    assert status["observedGeneration"] == job.resource()["metadata"]["generation"]
    assert_counted(cluster, texts)


def test_suspending_frees_the_pods_and_keeps_the_progress(cluster):
    texts = write_texts(cluster)
    job = cluster.start(probed_wordcount(cluster, before_reduce=HOLD, maxAttempts=1))
    job.until(lambda: cluster.marks("ran.reduce"), "a reduce began")
    job.patch(suspend=True)
    job.until(lambda: job.status()["phase"] == "Suspended" and not job.pods(), "the pods had gone")
    cluster.mark("go")
    job.patch(suspend=False)
    job.succeeded()
    assert list(tasks_run(cluster, "map").values()) == [1, 1, 1, 1]
    assert_counted(cluster, texts)


def test_a_job_waits_for_those_it_comes_after_and_holds_back_their_ttl(cluster):
    texts = write_texts(cluster)
    copy = {"map": {"builtin": "identity"}, "reduce": None, "input": {"paths": ["counts/"]}}
    second = cluster.start(wordcount("second", after=["first"], **copy))
    second.until(lambda: "first" in second.status().get("message", ""), "it said what it waits for")
    assert (second.status()["phase"], second.pods()) == ("Pending", [])

    first = cluster.start(wordcount("first", output={"path": "counts/"}, ttlSecondsAfterFinished=0))
    second.succeeded()
    wait_for(lambda: not first.resource(), "the first job's deletion")
    assert_counted(cluster, texts)
    assert_counted(cluster, texts, "counts")


def test_a_job_past_its_deadline_fails_and_keeps_its_maps_until_it_is_deleted(cluster):
    write_texts(cluster)
    job = cluster.start(probed_wordcount(cluster, before_reduce=HOLD))
    job.until(lambda: cluster.marks("ran.reduce"), "a reduce began")
    job.patch(activeDeadlineSeconds=1)
    assert "activeDeadlineSeconds" in job.failed()
    assert job.condition("Failed")["reason"] == "DeadlineExceeded"
    wait_for(lambda: not job.pods(), "the pods' removal")
    assert job.status()["keptTasks"] == job.status()["tasks"]["map"]["total"]
    job.delete()
    assert cluster.files.names("_slatemill") == cluster.files.names("out") == []


def test_the_ttl_deletes_a_job_that_failed_before_any_pod_ran(cluster):
    job = cluster.start(wordcount(workers=0, activeDeadlineSeconds=2))
    job.failed()
    job.patch(ttlSecondsAfterFinished=3)
    wait_for(lambda: not job.resource(), "the job's deletion")


def test_a_job_with_the_longest_name_runs(cluster):
    texts = write_texts(cluster)
    cluster.run(wordcount(".".join(["a" * 62, "b" * 63, "c" * 63, "d" * 62])))
    assert_counted(cluster, texts)
