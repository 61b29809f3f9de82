"""The work that is timed: each input, Slatemill's job for it, and the peers that do the same."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.digest import kept_families
from bench.tables import TPCH_QUERIES, query_results, vectors
from sites import REPO, Json, example, manifest

MODEL_PACKAGES = example("embed/job.yaml")["spec"]["pip"]
# Each peer is a module of bench.peers, with what pip must install for it.
PEERS = {
    "duckdb": ["duckdb==2.0.1"],
    "spark": ["pyspark==4.3.0"],
    "flink": ["apache-flink==2.3.0"],
    "bytewax": ["bytewax==0.21.1"],
    "quix": ["quixstreams==3.28.1"],
    "ray": [
        "ray[data]==2.61.0",
        "pandas==3.1.2",
        "polars==2.2.0",
        "pyarrow==27.0.0",
        *MODEL_PACKAGES,
    ],
    "daft": ["daft==0.7.26", "pyarrow==25.0.1", *MODEL_PACKAGES],
    # Of its extras, only what the MinHash stages import.
    "datatrove": [
        "datatrove==0.10.1",
        "numpy==2.4.6",
        "orjson==3.13.0",
        "regex==2026.12.32",
        "tokenizers==0.23.3",
        "xxhash==3.8.2",
    ],
    "shell": [],
    "loop": [],
}
NEED_JAVA = {"spark", "flink"}


@dataclass(frozen=True)
class Data:
    folder: str
    workload: str
    scale: float
    answer: str
    """The digest that independent engines agree on, at this scale.

    Where it is empty, the engines of a race must agree with the first.
    """


@dataclass(frozen=True)
class Work:
    title: str
    data: Data
    jobs: dict[str, Json]
    """Ratios are taken against the first."""
    peers: tuple[str, ...]
    pipelines: tuple[Json, ...] = ()
    """In place of `jobs`: these run one after another, and are timed as one."""
    answer: Callable[[Path], Iterator[bytes]] | None = None
    """Reads an output whose lines cannot be compared as they are."""


def scripts(*names: str) -> dict[str, str]:
    return {name: (Path(__file__).parent / "scripts" / name).read_text() for name in names}


def batch(**spec: object) -> Json:
    paths = {"input": {"paths": ["in/"]}, "output": {"path": "out/"}}
    return manifest("MapReduceJob", "bench", **(spec | paths))


def checkins(update: Json, **spec: object) -> Json:
    return manifest(
        "StreamJob",
        "bench",
        sources=[{"name": "events", "files": {"path": "in/", "follow": False}, "key": "user"}],
        steps=[{"name": "totals", "from": ["events"], "update": update}],
        checkpointInterval="1s",
        state={"path": "state/"},
        **spec,
    )


def tpch_query(number: int) -> Json:
    job = example(f"tpch/q{number}.yaml")
    for source in job["spec"]["inputs"] + job["spec"].get("tables", []):
        if "paths" in source:
            source["paths"] = [path.replace("tpch/", "in/") for path in source["paths"]]
    return job


def project(name: str) -> Json:
    """An example with its modules, on the packages that are already installed."""
    job = example(f"{name}/job.yaml")
    spec = job["spec"]
    del spec["pip"]
    spec["files"] = {it.name: it.read_text() for it in (REPO / "examples" / name).glob("*.py")}
    spec["inputs"][0]["paths"] = ["in/"]
    return job


def embedding() -> Json:
    job = project("embed")
    job["spec"]["steps"][0]["map"]["args"]["model"] = os.environ["SLATEMILL_MODEL"]
    return job


TEXT_128M = Data("text-128m", "text", 0.125, "924983:70ca43be6d290")
STATS = {"builtin": "stats", "args": {"field": "amount"}}
WORKS = {
    "wordcount": Work(
        "Word count, 1 GiB, built-ins",
        Data("text", "text", 1, "1000000:7a10057343867"),
        {
            "slatemill": batch(**example("wordcount.yaml")["spec"]),
            "slatemill, own Rust": batch(**example("rust-job/job.yaml")["spec"]),
        },
        ("duckdb", "spark"),
    ),
    "sort": Work(
        "Total sort, 1 GiB",
        Data("records", "records", 1, "10737416:51ee48ff94918d"),
        {
            "slatemill": batch(
                map={"builtin": "identity"},
                reduce={"builtin": "identity"},
                shuffle={"partition": "range"},
            )
        },
        ("duckdb", "spark", "shell"),
    ),
    "scripts": Work(
        "Word count, 128 MiB, Python scripts with no combiner",
        TEXT_128M,
        {
            "slatemill": batch(
                files=scripts("wc_map.py", "wc_reduce.py"),
                map={"command": ["python3", "wc_map.py"]},
                reduce={"command": ["python3", "wc_reduce.py"]},
            )
        },
        ("shell", "spark"),
    ),
    "wordcount-python": Work(
        "Word count, 128 MiB, Python functions with a combiner",
        TEXT_128M,
        {
            "slatemill": batch(
                files=scripts("words.py"),
                map={"python": "words:split"},
                combine={"python": "words:add"},
                reduce={"python": "words:add"},
            ),
            "slatemill, built-in sum": batch(
                files=scripts("words.py"),
                map={"python": "words:split"},
                combine={"builtin": "sum"},
                reduce={"builtin": "sum"},
            ),
        },
        ("spark",),
    ),
    "tpch": Work(
        "TPC-H queries 1, 3, 5, 6, 12 and 18 in sum, scale factor 5",
        Data("tpch", "tpch", 5, ""),
        {},
        ("duckdb", "spark", "ray"),
        pipelines=tuple(map(tpch_query, TPCH_QUERIES)),
        answer=query_results,
    ),
    "embed": Work(
        "Embedding 20,000 texts",
        Data("texts", "texts", 1, ""),
        {"slatemill": embedding()},
        ("loop", "ray", "daft"),
        answer=vectors,
    ),
    "dedup": Work(
        "MinHash de-duplication, 200,000 documents",
        Data("docs", "docs", 1, "126422:f7013df5a87f"),
        {"slatemill": project("dedup")},
        ("datatrove",),
        answer=kept_families,
    ),
    "checkins": Work(
        "Check-ins, 10M events, built-in stats, exactly once, 1 s checkpoints",
        Data("events", "events", 1, "961895:75806790c83eb"),
        {"slatemill": checkins(STATS), "slatemill, 8Mi cache": checkins(STATS, slateCache="8Mi")},
        ("flink",),
    ),
    "checkins-python": Work(
        "Check-ins, 1M events, a Python updater",
        Data("events-0.1", "events", 0.1, "391060:2fc21a1d31224"),
        {"slatemill": checkins({"python": "totals:add"}, files=scripts("totals.py"))},
        ("bytewax",),
    ),
}
