"""A delete always finishes, takes the job's leftovers if it can, and touches no other job."""

from contextlib import closing

import pytest

from e2e.batch.jobs import assert_counted, probed_wordcount, tasks_run, wordcount, write_texts
from e2e.stream.jobs import POSTS, step, stream, wait_until_ready
from sites import wait_for
from sites.cluster import SECRET, ClusterSite
from sites.faults import CLEANING, COMPLETING, FaultyS3

HOLD = "probe.wait_for('go')"


@pytest.mark.parametrize(
    ("suspended", "cascade"),
    [(False, "background"), (True, "background"), (False, "foreground")],
    ids=["running", "suspended", "foreground"],
)
def test_deleting_a_job_removes_its_intermediates_uploads_and_pods(cluster, suspended, cascade):
    write_texts(cluster)
    hold_one = f"if task == 'reduce-1': {HOLD}"
    job = cluster.start(probed_wordcount(cluster, before_reduce=hold_one))
    job.until(lambda: "reduce 1/2" in job.status().get("progress", ""), "one reduce had committed")
    assert cluster.files.names(f"_slatemill/jobs/{job.uid}")
    assert cluster.bucket.uploads("out/part-00000")
    if suspended:
        job.patch(suspend=True)
        job.until(lambda: not job.pods(), "the pods had gone")
    cluster.kubectl("delete", "mrj", "--all", f"--cascade={cascade}", "--timeout=90s")
    assert cluster.files.names("_slatemill") == cluster.files.names("out") == []
    assert (
        cluster.bucket.uploads("out/part-00000") == cluster.bucket.uploads("out/part-00001") == []
    )
    wait_for(lambda: not job.pods(), "the pods' removal")


def held_at_reduce(site, name, **spec):
    job = probed_wordcount(site, before_reduce=HOLD, name=name, workers=1, reducers=1, **spec)
    return site.start(job)


def wait_for_reduce(job):
    job.until(lambda: job.leases("reduce"), "a reduce was leased")


def test_a_delete_finishes_in_any_phase_and_with_the_store_secret_or_namespace_gone(cluster, s3):
    texts, store = write_texts(cluster, files=1), FaultyS3(cluster)
    keys = cluster.api.get(f"{cluster.path}/secrets/{SECRET}")["data"]
    cluster.create("secrets", "keys", data=keys)
    with closing(ClusterSite(cluster.api, s3)) as doomed:
        write_texts(doomed, files=1)
        counting = {
            "sources": [POSTS | {"key": "k"}],
            "steps": [step("n", "posts", update={"builtin": "count"})],
        }
        neighbours = [
            held_at_reduce(doomed, "batch"),
            doomed.start(stream("stream", workers=1, **counting)),
        ]
        no_store = held_at_reduce(cluster, "no-store", storage=store.storage)
        no_secret = held_at_reduce(cluster, "no-secret", storage={"credentialsSecret": "keys"})
        for job in [no_store, no_secret, neighbours[0]]:
            wait_for_reduce(job)
        wait_until_ready(neighbours[1], workers=1)

        store.set({"fault": "drop"})
        no_secret.patch(suspend=True)
        no_secret.until(lambda: not no_secret.pods(), "the pod that had the keys was gone")
        cluster.kubectl("delete", "secret", "keys")
        cluster.kubectl("delete", "mrj", "--all", "--wait=false")
        cluster.api.request("DELETE", doomed.path)

        # Those wait for a deadline, and meanwhile the other phases are tried.
        pending = cluster.start(wordcount("pending", after=["never"]))
        stalled = cluster.start(wordcount("stalled", resources={"requests": {"cpu": "4000"}}))
        failed = cluster.start(wordcount("failed", workers=1, input={"paths": ["absent/"]}))
        succeeded = cluster.start(wordcount("succeeded", workers=1, output={"path": "kept/"}))
        pending.until(pending.status, "it was taken up")
        stalled.until(lambda: stalled.condition("Stalled"), "it stalled")
        failed.failed()
        succeeded.succeeded()
        for job in [pending, stalled, failed, succeeded]:
            job.delete()
        assert_counted(cluster, texts, "kept")

        for job in [no_store, no_secret]:
            wait_for(lambda job=job: not job.resource(), f"the deletion of {job.name}")
            left = f"_slatemill/jobs/{job.uid}/"
            wait_for(
                lambda job=job, left=left: left in job.events(), "an Event that names what is left"
            )
        stored = {name.split("/")[0] for name in cluster.files.names("_slatemill/jobs")}
        assert stored == {no_store.uid, no_secret.uid}
        wait_for(lambda: not cluster.api.get(doomed.path), "the namespace's deletion")


def test_a_job_deleted_while_publishing_ends_whole_and_its_clean_up_spares_its_namesake(cluster):
    texts, store = write_texts(cluster), FaultyS3(cluster)
    store.set({"fault": "hold", "request": COMPLETING})
    old = cluster.start(
        wordcount(workers=1, reducers=2, output={"path": "old/"}, storage=store.storage)
    )
    old.until(lambda: all(store.struck()), "publishing began")
    cluster.api.request("DELETE", old.path)
    old.until(lambda: old.status()["observedGeneration"] == 2, "the delete was seen")
    store.set({"fault": "hold", "request": CLEANING})
    wait_for(lambda: all(store.struck()), "the clean-up's delete")
    assert_counted(cluster, texts, "old")

    # As an impatient user would, so that the name is free while that delete is still on its way.
    old.kubectl("patch", old.reference, "--type=merge", "-p", '{"metadata": {"finalizers": null}}')
    new = held_at_reduce(cluster, old.name, maxAttempts=1)
    wait_for_reduce(new)
    stored = cluster.files.names(f"_slatemill/jobs/{new.uid}/runs")
    store.release()
    wait_for(lambda: not old.pods(), "the old pod's removal")
    assert cluster.files.names(f"_slatemill/jobs/{new.uid}/runs") == stored != []
    cluster.mark("go")
    new.succeeded()
    assert set(tasks_run(cluster).values()) == {1}
    assert_counted(cluster, texts)
