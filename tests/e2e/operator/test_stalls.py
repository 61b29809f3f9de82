"""A job that cannot go on says why, and goes on once the cause is mended."""

from datetime import UTC, datetime

from e2e.batch.jobs import assert_counted, wordcount, write_texts
from sites.cluster import SECRET
from sites.files import Bucket


def check_stall(cluster, cause, mend, **spec):
    texts = write_texts(cluster, files=1)
    job = cluster.start(wordcount(workers=1, maxAttempts=1, **spec))
    job.until(lambda: cause in str(job.condition("Stalled")), f"it was stalled by {cause}")
    assert job.status()["message"]
    created = datetime.fromisoformat(job.resource()["metadata"]["creationTimestamp"])
    print(f"{cause}: told after {(datetime.now(UTC) - created).seconds} s")
    mend(job)
    job.succeeded()
    assert not job.condition("Stalled")
    assert_counted(cluster, texts)


def good_keys(cluster):
    return cluster.api.get(f"{cluster.path}/secrets/{SECRET}")["data"]


def test_a_wrong_image(cluster):
    image = "localhost/absent:dev"
    # Never, so that the node asks no registry for it.
    template = {"spec": {"containers": [{"name": "worker", "imagePullPolicy": "Never"}]}}
    check_stall(
        cluster, image, lambda job: job.patch(image=None), image=image, podTemplate=template
    )


def test_a_missing_secret(cluster):
    def mend(_):
        cluster.create("secrets", "late-keys", data=good_keys(cluster))

    check_stall(cluster, "late-keys", mend, storage={"credentialsSecret": "late-keys"})


def test_an_unschedulable_pod(cluster):
    vast = {"requests": {"cpu": "4000"}}
    check_stall(cluster, "Insufficient cpu", lambda job: job.patch(resources=None), resources=vast)


def test_an_exceeded_quota(cluster):
    cluster.create("resourcequotas", "no-pods", spec={"hard": {"pods": "0"}})
    check_stall(cluster, "no-pods", lambda _: cluster.kubectl("delete", "quota", "no-pods"))


def test_a_wrong_s3_key(cluster):
    good = good_keys(cluster)
    cluster.create("secrets", "keys", data=good, stringData={"AWS_SECRET_ACCESS_KEY": "mistyped"})

    def mend(_):
        mended = {"metadata": {"name": "keys"}, "data": good}
        cluster.api.request("PUT", f"{cluster.path}/secrets/keys", mended)

    check_stall(cluster, "SignatureDoesNotMatch", mend, storage={"credentialsSecret": "keys"})


def test_a_bucket_that_does_not_exist(cluster, s3):
    late, own = Bucket(s3, f"{cluster.bucket.name}-late"), f"s3://{cluster.bucket.name}"
    check_stall(
        cluster,
        late.name,
        lambda _: s3.create_bucket(Bucket=late.name),
        storage={"bucket": late.name},
        input={"paths": [f"{own}/in/"]},
        output={"path": f"{own}/out/"},
    )
    late.remove()


def test_a_misspelt_pod_template(cluster):
    template = {"spec": {"tolerashuns": []}}
    check_stall(
        cluster, "tolerashuns", lambda job: job.patch(podTemplate=None), podTemplate=template
    )
