"""The first commands that a user types after installing, and those of docs/operating.md."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from e2e.batch.jobs import BOOKS, word_counts
from sites import REPO, wait_for
from sites.cluster import ClusterJob
from sites.files import Bucket
from sites.kubernetes import command


def test_the_example_counts_the_seeded_books_and_leaves_nothing_behind(api, s3):
    command("kubectl", "apply", "-f", "examples/wordcount.yaml")
    job, bucket = ClusterJob(api, "default", "MapReduceJob", "wordcount"), Bucket(s3, "slatemill")
    try:
        job.kubectl("wait", "--for=condition=Complete", "mrj/wordcount", "--timeout=120s")
        header, row = job.kubectl("get", "mrj", "wordcount").splitlines()
        assert header.split()[:3] == ["NAME", "PHASE", "PROGRESS"]
        assert " ".join(row.split()).startswith("wordcount Succeeded map 3/3, reduce ")
        assert sorted(bucket.lines("out/wordcount")) == word_counts(BOOKS)
        assert bucket.names(f"_slatemill/jobs/{job.uid}") == []
        wait_for(lambda: not job.pods(), "the pods' removal")
    finally:
        job.close()


@pytest.mark.usefixtures("api")
def test_the_crds_can_be_applied_client_side():
    applied = command("kubectl", "apply", "--dry-run=server", "--server-side=false", "-f", "crds/")
    assert len(applied.splitlines()) == 2


def test_the_manuals_cron_job_counts_yesterdays_logs_and_can_be_repeated(cluster):
    blocks = re.findall(r"(?s)```yaml\n(.*?)```", (REPO / "docs/operating.md").read_text())
    [nightly] = [block for block in blocks if "kind: CronJob" in block]
    texts = {"log": "the mill, the slate\n"}
    # Today's too, in case midnight passes.
    for back in [0, 1]:
        cluster.files.write(f"logs/{datetime.now(UTC) - timedelta(back):%F}/log", texts["log"])
    cluster.kubectl(
        "apply", "--filename", "-", stdin=nightly.replace("my-data", cluster.bucket.name)
    )
    cluster.kubectl("patch", "cronjob/nightly", "--patch", '{"spec": {"suspend": true}}')
    for run in ["first", "again"]:
        cluster.kubectl("create", "job", run, "--from=cronjob/nightly")
    cluster.kubectl("wait", "--for=condition=Complete", "job/first", "job/again", "--timeout=120s")

    name = cluster.kubectl("get", "mrj", "--output=name").split()[0].partition("/")[2]
    cluster.jobs.append(ClusterJob(cluster.api, cluster.namespace, "MapReduceJob", name))
    cluster.jobs[0].succeeded()
    assert sorted(cluster.files.lines(f"counts/{name.removeprefix('nightly-')}")) == word_counts(
        texts
    )
