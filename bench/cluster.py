"""Benchmarks of the operator, on the test cluster."""

import json
import math
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from signal import SIGKILL
from urllib.request import urlopen

from bench.memory import pod_memory
from e2e.stream.jobs import wait_for_events
from sites import REPO, Job, Json, Site, example, manifest, wait_for
from sites.cluster import ClusterJob, ClusterSite
from sites.kubernetes import SYSTEM, Api, cluster_environment, command, rig, s3_client

Figures = dict[str, float]
ROUNDS = 20
ROWS = 200
POSTED_WORKERS = 8
POST_LOADS = [
    (1, 5000, 1, 0),
    (1, 1000, 32, 0),
    (100, 2000, 1, 0),
    (100, 200, 32, 0),
    (2000, 300, 1, 0),
    (1, 300, 32, 1),
    (2000, 300, 1, 1),
]
"""The arguments of post_events.py."""
# Enough keys that every worker owns some, so that a post commits only when all shards are served.
EVENTS = "".join(f'{{"user": "u{n}"}}\n' for n in range(200)).encode()


def start_up(site: ClusterSite, scale: float) -> Figures:
    site.files.copy_in(REPO / "examples/data", "examples/data")
    start = time.perf_counter()
    site.run(example("wordcount.yaml"))
    return {"`kubectl apply` to `Complete`, the word count example, s": time.perf_counter() - start}


def many_jobs(site: ClusterSite, scale: float) -> Figures:
    site.files.copy_in(REPO / "examples/data", "examples/data")
    count = max(1, round(100 * scale))
    spec = example("wordcount.yaml")["spec"] | {
        "workers": 1,
        "storage": {"bucket": site.bucket.name},
    }
    jobs = [
        manifest("MapReduceJob", f"job-{n}", **spec | {"output": {"path": f"out/{n}/"}})
        for n in range(count)
    ]
    start = time.perf_counter()
    site.kubectl("apply", "--filename", "-", stdin="".join(map(json.dumps, jobs)))
    site.jobs += [
        ClusterJob(site.api, site.namespace, "MapReduceJob", f"job-{n}") for n in range(count)
    ]
    for job in site.jobs:
        job.succeeded(timeout=900)
    took = time.perf_counter() - start
    peak = ["exec", f"deploy/{SYSTEM}-operator", "--", "grep", "VmHWM", "/proc/1/status"]
    peak_kib = int(command("kubectl", "--namespace", SYSTEM, *peak).split()[1])
    return {
        f"{count} one-worker jobs applied at once, until all are complete, s": took,
        "The operator's peak memory since it started, MiB": peak_kib / 1024,
    }


def repeated(name: str, count: int) -> Json:
    """A job whose every round shuffles the rows, and adds one to each."""
    add_one = {"sql": "select id, max(n) + 1 as n from counts group by id"}
    return manifest(
        "MapReduceJob",
        name,
        inputs=[{"name": "counts", "paths": ["counts/"], "format": "jsonl"}],
        steps=[
            {"name": "raised", "from": ["counts"], "shuffle": {"by": ["id"]}, "reduce": add_one}
        ],
        repeat={"steps": ["raised"], "feed": {"counts": "raised"}, "max": count},
        outputs=[{"from": "raised", "path": f"out/{name}/", "format": "jsonl"}],
    )


def time_rounds(site: Site, count: int) -> float:
    """From `kubectl apply` to `Complete`."""
    name, start = f"rounds-{count}", time.perf_counter()
    status = site.run(repeated(name, count))
    took = time.perf_counter() - start
    if (ran := status["tasks"]["rounds"]["round"]) != count:
        raise SystemExit(f"{ran} rounds ran, not {count}")
    rows = sorted((row["id"], row["n"]) for row in map(json.loads, site.files.lines(f"out/{name}")))
    if rows != [(n, n + count) for n in range(ROWS)]:
        raise SystemExit(f"wrong rows after {count} rounds: {rows}")
    return took


def worker_peak_mib(job: Job) -> float:
    """Sampling through `kubectl exec` slows the job, so it must not be one that is timed."""
    samples = []

    def sample_until_done() -> bool:
        for worker in job.workers():
            # A process or the pod may end while it is being read.
            with suppress(RuntimeError, ValueError):
                samples.append(pod_memory(job, worker)[1])
        return job.outcome() == "Succeeded"

    job.until(sample_until_done, "it succeeded", 600)
    return max(samples, default=math.nan)


def rounds(site: ClusterSite, scale: float) -> Figures:
    site.files.write("counts/a.jsonl", "".join(f'{{"id": {n}, "n": {n}}}\n' for n in range(ROWS)))
    one, all_ = time_rounds(site, 1), time_rounds(site, ROUNDS)
    peak_mib = worker_peak_mib(site.start(repeated("sampled", ROUNDS)))
    return {
        f"{ROUNDS} rounds of a small `repeat`, s": all_,
        "Start-up: a job of one round, s": one,
        "Each round, net of a job of one round, s": (all_ - one) / (ROUNDS - 1),
        "A worker's peak memory, with its Python processes, MiB": peak_mib,
    }


def time_to_flow_again(site: ClusterSite, strike: Callable[[ClusterJob, str], object]) -> float:
    """From the loss of the worker on node 2 until a post to the one on node 1 is committed."""
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {}}
    preferred = [{"weight": 100, "podAffinityTerm": apart}]
    affinity = {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}
    job = site.start(
        manifest(
            "StreamJob",
            sources=[{"name": "events", "http": {}, "key": "user"}],
            steps=[{"name": "counts", "from": ["events"], "update": {"builtin": "count"}}],
            podTemplate={"spec": {"affinity": affinity}},
        )
    )
    job.until(lambda: len(job.leases()) == 2 and job.condition("Ready"), "both workers were ready")
    node_1 = site.api.operator()["spec"]["nodeName"]
    on_node_1 = {pod["spec"]["nodeName"] == node_1: pod["metadata"]["name"] for pod in job.pods()}
    url = f"{job.url(on_node_1[True])}/v1/sources/events"

    def is_committed() -> bool:
        with suppress(OSError), urlopen(url, EVENTS, timeout=60):
            return True
        return False

    wait_for(is_committed, "a first commit")
    start = time.perf_counter()
    strike(job, on_node_1[False])
    wait_for(is_committed, "a commit after the loss")
    return time.perf_counter() - start


def worker_loss(site: ClusterSite, scale: float) -> Figures:
    took = time_to_flow_again(site, lambda job, worker: job.signal(worker, SIGKILL))
    return {"A stream's worker is killed, until events are committed again, s": took}


def node_loss(site: ClusterSite, scale: float) -> Figures:
    try:
        took = time_to_flow_again(site, lambda *_: rig("crash", "2"))
    finally:
        rig("boot", "2")
    return {"A stream's node loses power (10 s leases), until events are committed again, s": took}


def even_posts(site: ClusterSite, scale: float) -> Figures:
    """Eight workers each take the same posts, as behind a Service."""
    job = site.start(
        manifest(
            "StreamJob",
            sources=[{"name": "events", "http": {}, "key": "user"}],
            steps=[{"name": "counts", "from": ["events"], "update": {"builtin": "count"}}],
            workers=POSTED_WORKERS,
            resources={"requests": {"cpu": "10m"}},
        )
    )
    job.until(
        lambda: len(job.leases()) == POSTED_WORKERS and job.condition("Ready"), "all were ready"
    )
    pods, figures, sent = [lease["holder"] for lease in job.leases()], {}, 0
    script = (REPO / "bench/scripts/post_events.py").read_text()

    def cpu_ticks() -> list[int]:
        stats = (job.kubectl("exec", pod, "--", "cat", "/proc/1/stat") for pod in pods)
        return [sum(map(int, stat.rpartition(")")[2].split()[11:13])) for stat in stats]

    def send(pod: str, load: tuple[int, ...]) -> None:
        job.kubectl("exec", pod, "--", "python3", "-c", script, *map(str, load))

    for events, posts, clients, keyed in POST_LOADS:
        posts, before = max(1, round(posts * scale)), cpu_ticks()
        with ThreadPoolExecutor(len(pods)) as threads:
            list(threads.map(partial(send, load=(events, posts, clients, keyed)), pods))
        sent += events * posts * clients * len(pods)
        wait_for_events(job, sent)
        used = [after - start for after, start in zip(cpu_ticks(), before, strict=True)]
        load = f"{clients} client(s) a pod, {events} event(s) a post{', with keys' * keyed}"
        figures[f"{load}: the most CPU against the mean"] = max(used) / statistics.mean(used)
    return figures


BENCHMARKS = {
    "even-posts": even_posts,
    "start-up": start_up,
    "many-jobs": many_jobs,
    "rounds": rounds,
    "worker-loss": worker_loss,
    "node-loss": node_loss,
}


def run(names: list[str], runs: int, scale: float) -> None:
    os.environ.update(cluster_environment())
    print("\n### On the cluster\n\n| Figure | Median | Each run |\n|---|--:|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder, closing(Api(Path(folder))) as api:
        for name in names:
            results = []
            for _ in range(runs):
                with closing(ClusterSite(api, s3_client(dict(os.environ)))) as site:
                    results.append(BENCHMARKS[name](site, scale))
            for figure in results[0]:
                values = [result[figure] for result in results]
                each = ", ".join(f"{value:.2f}" for value in values)
                print(f"| {figure} | {statistics.median(values):.2f} | {each} |", flush=True)
