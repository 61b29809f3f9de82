"""Workers that are paused at the worst moment, and wake after their successors are done."""

from signal import SIGCONT, SIGSTOP

from e2e.batch.jobs import assert_counted, wordcount, write_texts
from sites import wait_for
from sites.faults import CLEANING, COMPLETING, FaultyS3

# Each is paused with this request on its way, and the request arrives only when it wakes.
MOMENTS = [
    ("publish", r"^DELETE \S+/_SUCCESS"),
    ("publish", COMPLETING),
    ("publish", r"(?s)^POST \S+\?delete.*out/part-"),
    ("clean", CLEANING),
]


def test_the_output_is_whole_after_paused_publishers_and_a_paused_cleaner_wake(cluster):
    texts, store = write_texts(cluster), FaultyS3(cluster)
    for name in ["part-00000", "part-00001", "_SUCCESS"]:
        cluster.files.write(f"out/{name}", "earlier\t1\n")
    store.set(*({"fault": "hold", "request": request, "times": 1} for _, request in MOMENTS))
    job = cluster.start(
        wordcount(
            workers=1,
            reducers=1,
            maxAttempts=1,
            leaseDuration="3s",
            output={"path": "out/", "overwrite": True},
            storage=store.storage,
            podTemplate={"spec": {"terminationGracePeriodSeconds": 600}},
        )
    )
    paused = []
    try:
        for index, (task, request) in enumerate(MOMENTS):
            job.until(lambda index=index: store.struck()[index], f"{request} was sent")
            [lease] = job.leases(task)
            job.signal(lease["holder"], SIGSTOP)
            paused.append(lease["holder"])
        job.succeeded()
        assert_counted(cluster, texts)
        output = {name: cluster.files.read(f"out/{name}") for name in ["part-00000", "_SUCCESS"]}
        assert len(job.pods()) >= len(set(paused)) == len(MOMENTS)
    finally:
        store.release()
        for worker in paused:
            job.signal(worker, SIGCONT)
    wait_for(lambda: not job.pods(), "the woken workers' end")
    assert {
        name: cluster.files.read(f"out/{name}") for name in cluster.files.names("out")
    } == output
    assert cluster.files.names("_slatemill/jobs") == []
