"""Runs Slatemill beside other engines on the same data, checks every answer, and prints ratios.

With no benchmark named it runs those that have peers, but for `embed`, which downloads a model.
`tpch --scale 0.2` is scale factor 1, where the answers are checked against TPC-H's published ones.
The groups `cluster`, `minio` and `memory-pods`, and `wide-shuffle`, need `tests/cluster up` first.
"""

import argparse
import os
import sys
from pathlib import Path

from bench import (
    buckets,
    cluster,
    features,
    growth,
    kafka_checkins,
    memory,
    nexmark,
    reuse,
    stream_costs,
)
from bench.even_work import even_work
from bench.figures import Benchmark, report
from bench.hot_stream import hot_stream
from bench.large_folder import followed_million
from bench.live import idle, post_latency
from bench.many_slates import many_slates
from bench.race import Rules, race
from bench.store_requests import trickle, wide_shuffle
from bench.works import PEERS, WORKS

STREAMS: dict[str, Benchmark] = {
    "post-latency": post_latency,
    "many-slates": many_slates,
    "followed-million": followed_million,
    "idle": idle,
    "even-work": even_work,
    "hot-stream": hot_stream,
}
TARGETS = buckets.ON_CLUSTER | buckets.FAR_STORE | growth.BENCHMARKS | STREAMS
TARGETS |= memory.LOCAL | memory.IN_PODS | stream_costs.BENCHMARKS | reuse.BENCHMARKS
TARGETS |= {"nexmark": nexmark.race, "features": features.race}
TARGETS |= {"checkins-kafka": kafka_checkins.race}
TARGETS |= {"wide-shuffle": wide_shuffle, "trickle": trickle}
GROUPS = {
    "cluster": list(cluster.BENCHMARKS),
    "minio": list(buckets.ON_CLUSTER),
    "far": list(buckets.FAR_STORE),
    "growth": list(growth.BENCHMARKS),
    "reuse": list(reuse.BENCHMARKS),
    "streams": list(STREAMS),
    "stream-costs": list(stream_costs.BENCHMARKS),
    "memory": list(memory.LOCAL),
    "memory-pods": list(memory.IN_PODS),
}
NO_REPORTS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "DO_NOT_TRACK": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def peer_list(text: str) -> list[str]:
    names = {"all": list(PEERS), "none": []}.get(text, text.split(","))
    if not set(names) <= set(PEERS):
        raise argparse.ArgumentTypeError(f"the peers are {', '.join(PEERS)}")
    return names


def main() -> None:
    cache, known = Path(os.environ["SLATEMILL_CACHE"]), [*WORKS, *cluster.BENCHMARKS, *TARGETS]
    parser = argparse.ArgumentParser("bench/run", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="BENCHMARK", help=", ".join([*known, *GROUPS]))
    add("--peers", type=peer_list, default="all", help=f"all (default), none, or {','.join(PEERS)}")
    add("--data", type=Path, default=cache / "data", help="where inputs are generated and kept")
    add("--scale", type=float, default=1.0, help="a factor on each input's size, and on job counts")
    add("--runs", type=int, default=3, help="the median is shown; a run over 90 s is not repeated")
    add("--workers", type=int, help="of a local run; default: the job's own")
    args = parser.parse_args()
    chosen = args.names or [name for name in WORKS if name != "embed"]
    names = [name for given in chosen for name in GROUPS.get(given, [given])]
    if not set(names) <= set(known):
        parser.error(f"the benchmarks are {', '.join(known)}")
    if args.scale <= 0 or args.runs < 1:
        parser.error("--scale and --runs must be positive")

    # It would cost the scripts a system call a line.
    os.environ.pop("PYTHONUNBUFFERED", None)
    os.environ.update(NO_REPORTS)
    rules = Rules(cache, args.data.resolve(), args.scale, args.runs, args.workers, args.peers)
    print(f"{len(os.sched_getaffinity(0))} cores, scale {args.scale:g}")
    wrong = [name for name in names if name in WORKS and not race(name, rules)]
    wrong += [name for name in names if name in TARGETS and not report(name, TARGETS[name], rules)]
    if on_cluster := [name for name in names if name in cluster.BENCHMARKS]:
        cluster.run(on_cluster, args.runs, args.scale)
    if wrong:
        sys.exit(f"wrong answers in {', '.join(wrong)}")


if __name__ == "__main__":
    main()
