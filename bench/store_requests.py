"""The requests that a wide shuffle and a quiet stream make, as status counts them."""

import os
import time
from collections import Counter
from contextlib import closing

from bench.digest import digest, lines_of
from bench.figures import Figure, expect, local_site, scratch
from bench.live import DOLLARS, MONTH_S, live_checkins, marker, wait_until_ready
from bench.minio import Minio, own_minio
from bench.race import Rules, prepare_input
from bench.works import WORKS
from sites import manifest
from sites.cluster import ClusterSite
from sites.kubernetes import Api, cluster_environment, s3_client

MAPS, REDUCERS = 2000, 1000
SETTLE_S, MEASURED_S = 100, 120


def wide_shuffle(rules: Rules) -> list[Figure]:
    source, right = prepare_input(WORKS["sort"].data, rules)
    size = sum(file.stat().st_size for file in source.iterdir())
    job = manifest(
        "MapReduceJob",
        input={"paths": ["in/"], "splitSize": size // MAPS + 1},
        reduce={"builtin": "identity"},
        reducers=REDUCERS,
        output={"path": "out/"},
    )
    os.environ.update(cluster_environment())
    with (
        scratch(rules) as home,
        closing(Api(home)) as api,
        closing(ClusterSite(api, s3_client(dict(os.environ)))) as site,
    ):
        minio, start = Minio(dict(os.environ), home), time.perf_counter()
        minio.mc("mirror", source, f"s3/{site.bucket.name}/in")
        status = site.start(job).succeeded(timeout=1800)
        took_s = time.perf_counter() - start
        minio.mc("mirror", f"s3/{site.bucket.name}/out", home / "out")
        expect("the digest", digest(lines_of(home / "out", "part-*")), right)
    return [
        Figure("Map tasks", status["tasks"]["map"]["total"]),
        Figure("Reads of all kinds", status["store"]["reads"], at_most=50_000),
        Figure("The upload and the job, s", took_s),
    ]


def trickle(rules: Rules) -> list[Figure]:
    """A file of one event comes each second. Each new total goes to a file sink."""
    job = live_checkins()
    job["spec"].pop("checkpointInterval", None)
    job["spec"]["sinks"] = [{"from": "totals", "files": {"path": "out/"}}]
    with scratch(rules) as home, own_minio(home) as minio, local_site(rules) as site:
        minio.mc("mb", "s3/bench")
        site.env |= minio.env
        site.arguments += ["--root", "s3://bench"]
        running, s3 = site.start(job), s3_client(minio.env)
        wait_until_ready(running)
        # Status counts up to its last checkpoint, so it is read as each new one shows.
        counts: dict[int, tuple[float, Counter[str]]] = {}
        for second in range(SETTLE_S + MEASURED_S):
            s3.put_object(Bucket="bench", Key=f"in/{second:04}", Body=marker(second))
            time.sleep(1)
            status = running.status()
            counted = time.perf_counter(), Counter[str](status.get("store", {}))
            counts.setdefault(status.get("checkpoint", {}).get("number", 0), counted)
    *_, (end, after) = counts.values()
    start, before = next(it for it in counts.values() if it[0] >= end - MEASURED_S)
    rates = {kind: (after[kind] - before[kind]) / (end - start) for kind in DOLLARS}
    cost = sum(rate * DOLLARS[kind] * MONTH_S for kind, rate in rates.items())
    figures = [Figure(f"{kind.title()} a second", rate) for kind, rate in rates.items()]
    return [*figures, Figure("Dollars a month", cost, at_most=15)]
