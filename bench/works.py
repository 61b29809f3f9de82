"""The work that is timed: each input, Slatemill's job for it, and the peers that do the same."""

from dataclasses import dataclass
from pathlib import Path

from sites import Json, example, manifest

# Each peer is a module of bench.peers, with what pip must install for it.
PEERS = {
    "duckdb": "duckdb==2.0.1",
    "spark": "pyspark==4.3.0",
    "flink": "apache-flink==2.3.0",
    "bytewax": "bytewax==0.21.1",
    "shell": None,
}
NEED_JAVA = {"spark", "flink"}


@dataclass(frozen=True)
class Data:
    folder: str
    workload: str
    scale: float
    answer: str
    """The digest that independent engines agree on, at this scale."""


@dataclass(frozen=True)
class Work:
    title: str
    data: Data
    jobs: dict[str, Json]
    """Ratios are taken against the first."""
    peers: tuple[str, ...]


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
        Data("text-128m", "text", 0.125, "924983:70ca43be6d290"),
        {
            "slatemill": batch(
                files=scripts("wc_map.py", "wc_reduce.py"),
                map={"command": ["python3", "wc_map.py"]},
                reduce={"command": ["python3", "wc_reduce.py"]},
            )
        },
        ("shell", "spark"),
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
