"""Works whose data is in a bucket: on the cluster, and locally with a store that is far away."""

import json
import os
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.digest import digest, is_sorted
from bench.figures import Benchmark, Figure, expect, local_site, scratch
from bench.generate import GIB
from bench.minio import Minio, Traffic, own_minio, proxy_to
from bench.race import Rules, parts, prepare_input, slatemill, slates, time_engine
from bench.works import WORKS, batch, scripts
from sites import Json
from sites.cluster import ClusterSite
from sites.kubernetes import SYSTEM, Api, cluster_environment, s3_client

DELAY_S = 0.03
WORKER = Path(__file__).resolve().parent / "scripts/worker_in_bucket.py"


def job_of(work: str) -> Json:
    return WORKS[work].jobs["slatemill"]


def check_and_clear(work: str, minio: Minio, bucket: str, right: str, rules: Rules) -> None:
    """Checks the work's result in the bucket, and deletes it."""
    result, answer = ("state", slates) if job_of(work)["kind"] == "StreamJob" else ("out", parts)
    with scratch(rules) as folder:
        minio.mc("mirror", f"s3/{bucket}/{result}", folder / result)
        expect("the digest", digest(answer(folder)), right)
        expect("being in order", work != "sort" or is_sorted(answer(folder)), True)
    minio.mc("rm", "--recursive", "--force", f"s3/{bucket}/{result}")


def gib(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.iterdir()) / GIB


def time_to_move(site: ClusterSite, traffic: Traffic, source: Path) -> float:
    """How long a pod takes to read and write as many bytes, with no signing and no other work."""
    bucket, file = site.bucket.name, min(source.iterdir())
    grants = {"s3:GetObject": "in", "s3:PutObject": "moved"}
    statements = [
        {"Effect": "Allow", "Principal": "*", "Action": action}
        | {"Resource": f"arn:aws:s3:::{bucket}/{folder}/*"}
        for action, folder in grants.items()
    ]
    policy = json.dumps({"Version": "2012-10-17", "Statement": statements})
    site.bucket.s3.put_bucket_policy(Bucket=bucket, Policy=policy)
    order = f"http://{SYSTEM}-minio.{SYSTEM}.svc:9000/{bucket} in/{file.name} {file.stat().st_size}"
    site.files.write("order", f"{order} {traffic.read_bytes} {traffic.written_bytes}")
    spec = batch(files=scripts("move_bytes.py"), map={"python": "move_bytes:move"}, workers=1)
    spec["metadata"]["name"] = "move"
    spec["spec"] |= {"input": {"paths": ["order"]}, "output": {"path": "took/"}}
    os.sync()
    site.run(spec)
    return float(site.files.lines("took")[0])


def on_cluster(work: str, rules: Rules) -> list[Figure]:
    source, right = prepare_input(WORKS[work].data, rules)
    os.environ.update(cluster_environment())
    with scratch(rules) as home:
        local_rules = replace(rules, workers=None)
        engine = slatemill("local", job_of(work), home / "job.yaml", local_rules)
        local, answer = time_engine(engine, source, False, local_rules)
        expect("the local digest", answer, right)
        minio = Minio(dict(os.environ), home)
        with closing(Api(home)) as api, closing(ClusterSite(api, s3_client(minio.env))) as site:
            bucket = site.bucket.name
            minio.mc("mirror", source, f"s3/{bucket}/in")
            os.sync()
            before, start = minio.traffic(bucket), time.perf_counter()
            job = site.start(job_of(work))
            job.until(lambda: job.leases() or job.outcome(), "a worker held a lease")
            pod_start_s = time.perf_counter() - start
            job.succeeded(timeout=900)
            took_s = time.perf_counter() - start
            traffic = minio.traffic(bucket).since(before)
            expect(
                "MinIO's having counted the input", traffic.read_bytes >= gib(source) * GIB, True
            )
            check_and_clear(work, minio, bucket, right, rules)
            move_s = time_to_move(site, traffic, source)
    return [
        Figure("`kubectl apply` to `Complete`, s", took_s),
        Figure("The local run, s", local.wall_s),
        Figure("Pod start: `kubectl apply` to the first lease, s", pod_start_s),
        Figure("Moving the same bytes through MinIO from a pod, s", move_s),
        Figure(
            "The first, over the sum of the others",
            took_s / (local.wall_s + pod_start_s + move_s),
            at_most=1.2,
        ),
        Figure("Read from MinIO, MiB", traffic.read_bytes / 2**20),
        Figure("Written to MinIO, MiB", traffic.written_bytes / 2**20),
        Figure("S3 requests per GiB of input", traffic.requests / gib(source)),
    ]


def far_store(work: str, rules: Rules) -> list[Figure]:
    source, right = prepare_input(WORKS[work].data, rules)

    def run(minio: Minio, delay_s: float) -> tuple[float, int]:
        with proxy_to(minio, delay_s) as proxy, local_site(rules) as site:
            site.env |= proxy.env
            site.arguments += ["--root", "s3://bench", "--worker-bin", str(WORKER)]
            os.sync()
            start = time.perf_counter()
            site.start(job_of(work)).succeeded(timeout=900)
            took_s = time.perf_counter() - start
        check_and_clear(work, minio, "bench", right, rules)
        return took_s, len(proxy.methods)

    with scratch(rules) as home, own_minio(home) as minio:
        minio.mc("mb", "s3/bench")
        minio.mc("mirror", source, "s3/bench/in")
        (near_s, _), (far_s, requests) = run(minio, 0), run(minio, DELAY_S)
    return [
        Figure("Through a proxy that adds nothing, s", near_s),
        Figure(f"With {DELAY_S * 1000:g} ms added to every request, s", far_s),
        Figure("Their ratio", far_s / near_s, at_most=1.5),
        Figure("S3 requests per GiB of input", requests / gib(source)),
    ]


NAMES = "wordcount", "sort", "checkins"
ON_CLUSTER: dict[str, Benchmark] = {f"minio-{work}": partial(on_cluster, work) for work in NAMES}
FAR_STORE: dict[str, Benchmark] = {f"far-{work}": partial(far_store, work) for work in NAMES}
