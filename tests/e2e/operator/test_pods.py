"""What goes into a worker pod."""

from contextlib import suppress

from e2e.batch.jobs import (
    assert_counted,
    batch,
    held_wordcount,
    probed_wordcount,
    shell,
    tasks_run,
    wordcount,
    write_texts,
)
from sites import wait_for
from sites.cluster import SECRET
from sites.faults import MINIO, Proxy, proxy_container
from sites.kubernetes import SYSTEM

BUSYBOX = "localhost/busybox:dev"


def test_an_image_that_knows_nothing_of_slatemill_works(cluster):
    cluster.files.write("in/a", "line\n")
    cluster.run(
        batch(image=BUSYBOX, map=shell("busybox tr a-z A-Z; command -v python3 || echo bare"))
    )
    assert cluster.files.lines("out") == [b"LINE", b"bare"]


def test_files_come_from_config_maps_and_env_from_secrets(cluster):
    cluster.files.write("in/a", "line\n")
    cluster.create("configmaps", "code", data={"map.sh": '#!/bin/sh\ncat - note; echo "$WORD"\n'})
    cluster.create("secrets", "words", stringData={"word": "hush"})
    cluster.run(
        batch(
            map={"command": ["./map.sh"]},
            files={"note": "inline\n"},
            filesFrom=[{"configMap": "code"}],
            env=[{"name": "WORD", "valueFrom": {"secretKeyRef": {"name": "words", "key": "word"}}}],
        )
    )
    assert cluster.files.lines("out") == [b"line", b"inline", b"hush"]


def test_the_pod_template_reaches_the_pod_and_its_sidecar_blocks_nothing(cluster):
    texts = write_texts(cluster)
    cluster.create("configmaps", "extra", data={"note": "mounted"})
    toleration = {"key": "batch", "operator": "Exists", "effect": "NoSchedule"}
    on_node_2 = {"key": "test.slatemill.dev/node", "operator": "In", "values": ["2"]}
    terms = {"nodeSelectorTerms": [{"matchExpressions": [on_node_2]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    sidecar = {
        "name": "sidecar",
        "image": BUSYBOX,
        "command": ["sh", "-c", "trap exit TERM; sleep 3600 & wait"],
        "securityContext": {
            "runAsUser": 65532,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    worker = {"name": "worker", "volumeMounts": [{"name": "extra", "mountPath": "/extra"}]}
    template = {
        "metadata": {"labels": {"team": "roofing"}, "annotations": {"note": "kept"}},
        "spec": {
            "tolerations": [toleration],
            "affinity": affinity,
            "volumes": [{"name": "extra", "configMap": {"name": "extra"}}],
            "containers": [sidecar, worker],
        },
    }
    resources = {"requests": {"cpu": "10m"}, "limits": {"memory": "300Mi"}}
    job = cluster.start(
        held_wordcount(cluster, workers=1, podTemplate=template, resources=resources)
    )
    job.until(cluster.marks, "a map began")

    [pod] = job.pods()
    containers = {container["name"]: container for container in pod["spec"]["containers"]}
    assert pod["metadata"]["labels"]["team"] == "roofing"
    assert pod["metadata"]["annotations"]["note"] == "kept"
    assert toleration in pod["spec"]["tolerations"]
    assert pod["spec"]["affinity"] == affinity
    assert set(containers) == {"worker", "sidecar"}
    assert containers["worker"]["resources"]["limits"] == resources["limits"]
    look = "cat /extra/note; test -e /var/run/secrets/kubernetes.io || echo ', with no API token'"
    seen = cluster.kubectl("exec", pod["metadata"]["name"], "-c", "worker", "--", "sh", "-c", look)
    assert seen == "mounted, with no API token\n"

    cluster.mark("go")
    job.succeeded()
    wait_for(lambda: not job.pods(), "the pods' removal")
    assert_counted(cluster, texts)


def test_sidecars_that_block_the_network_at_first_and_then_lose_replies_cost_no_attempt(cluster):
    texts, operator, block = write_texts(cluster), f"{SYSTEM}-operator", {"fault": "drop"}
    address = cluster.api.get(f"/api/v1/namespaces/{SYSTEM}/services/{operator}")["spec"][
        "clusterIP"
    ]
    mesh = {
        "hostAliases": [{"ip": "127.0.0.1", "hostnames": [f"{operator}.{SYSTEM}.svc"]}],
        "containers": [
            proxy_container(8080, address, 8080, block),
            proxy_container(9000, MINIO, 9000, block),
        ],
        "terminationGracePeriodSeconds": 1,
    }
    storage = {"endpoint": "http://127.0.0.1:9000", "credentialsSecret": SECRET}
    spec = {"workers": 1, "maxAttempts": 1, "podTemplate": {"spec": mesh}, "storage": storage}
    job = cluster.start(probed_wordcount(cluster, before_reduce="probe.wait_for('go')", **spec))
    [pod] = job.until(job.workers, "the pod ran")
    to_operator, to_store = Proxy(cluster, pod, 8080), Proxy(cluster, pod, 9000)

    def has_blocked(proxy):
        with suppress(RuntimeError):  # It may not be listening yet.
            return proxy.struck()[0] > 2

    job.until(lambda: has_blocked(to_operator), "calls to the operator were blocked")
    to_operator.set(
        *(
            {"fault": "lose", "reply": rf'"{news}":\[[^]]', "times": 3}
            for news in ["grants", "accepted"]
        )
    )
    job.until(lambda: has_blocked(to_store), "calls to the store were blocked")
    to_store.set()
    job.until(lambda: all(to_operator.struck()), "a grant and a verdict were lost")
    cluster.mark("go")
    job.succeeded()
    assert set(tasks_run(cluster).values()) == {1}
    assert_counted(cluster, texts)
    wait_for(lambda: not job.pods(), "the pod's removal")


def test_a_job_can_read_another_bucket_by_its_url(cluster):
    cluster.run(wordcount(input={"paths": ["s3://slatemill/examples/data/books/the-mill.txt"]}))
    assert b"ledger\t3" in cluster.files.lines("out")
