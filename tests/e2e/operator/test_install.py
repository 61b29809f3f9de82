"""The chart, and the first commands that a user types after installing it."""

import json
from contextlib import suppress

import pytest
import yaml

from e2e.batch.jobs import BOOKS, assert_counted, held_wordcount, word_counts, write_texts
from sites import REPO, wait_for
from sites.cluster import ClusterJob
from sites.files import Bucket
from sites.kubernetes import SYSTEM, command

CHART = "charts/slatemill"


def render(*settings):
    text = command("helm", "template", "release", CHART, *(f"--set={s}" for s in settings))
    return {(o["kind"], o["metadata"]["name"]): o for o in yaml.safe_load_all(text) if o}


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


def test_rights_reach_no_further_than_they_must(cluster):
    def may(user, *action):
        with suppress(RuntimeError):
            return cluster.kubectl("auth", "can-i", "--as", user, *action) == "yes\n"
        return False

    operator = f"system:serviceaccount:{SYSTEM}:{SYSTEM}-operator"
    assert may(operator, "create", "pods")
    assert not may(operator, "create", "pods", "--subresource=exec")
    assert not may(operator, "get", "secrets")

    cluster.kubectl("create", "rolebinding", "editor", "--clusterrole=edit", "--user=editor")
    wait_for(lambda: may("editor", "create", "mapreducejobs"), "the editor's rights")
    assert may("editor", "list", "streamjobs")
    assert not may("editor", "update", "mapreducejobs", "--subresource=status")


@pytest.mark.exclusive
def test_an_upgrade_replaces_the_crds_and_the_operator_under_a_running_job(cluster):
    texts = write_texts(cluster)
    job = cluster.start(held_wordcount(cluster))
    job.until(cluster.marks, "a map began")
    crd, short_names = "crd/mapreducejobs.slatemill.dev", "jsonpath={.spec.names.shortNames}"
    as_an_older_chart = json.dumps({"spec": {"names": {"shortNames": ["old"]}}})
    command(
        "kubectl", "patch", crd, "--type=merge", "--field-manager=helm", "-p", as_an_older_chart
    )
    before = cluster.api.operator()["metadata"]["name"]

    new_pod = f"--set=operator.tolerations[0].key={cluster.namespace}"
    upgrade = ["helm", "upgrade", SYSTEM, CHART, "--namespace", SYSTEM, "--reuse-values", "--wait"]
    command(*upgrade, "--force-conflicts", new_pod)

    assert cluster.api.operator()["metadata"]["name"] != before
    assert command("kubectl", "get", crd, "-o", short_names) == '["mrj"]'
    cluster.mark("go")
    job.succeeded()
    assert_counted(cluster, texts)


def test_the_chart_holds_the_generated_crds_and_keeps_them_and_the_data_on_uninstall():
    objects = render("minio.persistence.enabled=true")
    kept = {"helm.sh/resource-policy": "keep"}
    assert objects["PersistentVolumeClaim", "release-minio"]["metadata"]["annotations"] == kept
    for name in ["mapreducejobs", "streamjobs"]:
        crd = yaml.safe_load((REPO / f"crds/{name}.yaml").read_text())
        crd["metadata"]["annotations"] = kept
        assert objects["CustomResourceDefinition", f"{name}.slatemill.dev"] == crd


def test_with_a_store_of_ones_own_the_chart_runs_no_minio():
    own = [
        "storage.endpoint=https://s3.example",
        "storage.bucket=data",
        "storage.credentialsSecret=s3",
    ]
    objects = render("minio.enabled=false", *own)
    assert [name for _, name in objects if "minio" in name] == []
    [container] = objects["Deployment", "release-operator"]["spec"]["template"]["spec"][
        "containers"
    ]
    env = {variable["name"]: variable["value"] for variable in container["env"]}
    told = [
        env[f"SLATEMILL_STORAGE_{name}"] for name in ["ENDPOINT", "BUCKET", "CREDENTIALS_SECRET"]
    ]
    assert told == ["https://s3.example", "data", "s3"]
    with pytest.raises(RuntimeError, match=r"set minio\.enabled=false"):
        render(*own)
