"""Flink's mini-cluster, running a job written in Java or in SQL."""

import os
from collections.abc import Callable

from bench.peers import (
    CORES,
    LOOPBACK,
    MEMORY,
    SCRATCH,
    SOURCE,
    TARGET,
    flink_nexmark,
    jvm,
    main,
    run,
)

LIBRARIES = jvm.package_folder("pyflink") / "lib"
KAFKA_CONNECTOR = "org.apache.flink:flink-sql-connector-kafka:5.0.0-2.2"
HOSTS = ["jobmanager.bind-host", "jobmanager.rpc.address", "rest.address", "rest.bind-address"]
HOSTS += ["taskmanager.bind-host", "taskmanager.host"]
OPTIONS = [
    *(f"{host}={LOOPBACK}" for host in HOSTS),
    "rest.bind-port=0",
    "web.submit.enable=false",
    "web.cancel.enable=false",
    f"parallelism.default={CORES}",
    "pipeline.object-reuse=true",
    "restart-strategy.type=none",
    "state.backend.type=hashmap",
    "execution.runtime-mode=STREAMING",
    "execution.checkpointing.mode=EXACTLY_ONCE",
    "execution.checkpointing.interval=1s",
    # Slatemill does not compress its checkpoints in a folder either.
    "execution.checkpointing.snapshot-compression=false",
    f"execution.checkpointing.dir=file://{SCRATCH}/checkpoints",
]


# As Flink's guide to tuning SQL advises.
SQL_OPTIONS = [
    "table.local-time-zone=UTC",
    "table.exec.mini-batch.enabled=true",
    "table.exec.mini-batch.allow-latency=1s",
    "table.exec.mini-batch.size=50000",
    "taskmanager.memory.managed.size=1g",
]


def java(job: str, *arguments: object) -> None:
    classes = f"{jvm.jar(job)}:{LIBRARIES / '*'}"
    run("java", f"-Xmx{MEMORY}", *jvm.OPTIONS, "-cp", classes, job, *arguments, *OPTIONS)


def checkins() -> None:
    java("FlinkCheckins", SOURCE, TARGET)


def checkins_kafka() -> None:
    java("FlinkCheckins", f"kafka {os.environ['BENCH_KAFKA']}", TARGET)


def nexmark(number: int) -> Callable[[], None]:
    def query() -> None:
        java("FlinkSql", flink_nexmark.statements(number, TARGET.parent), *SQL_OPTIONS)

    query.__name__ = f"nexmark_{number}"
    return query


def prepare() -> None:
    if not any(LIBRARIES.glob("flink-sql-connector-kafka-*")):
        wanted = [f"-Dartifact={KAFKA_CONNECTOR}", f"-DoutputDirectory={LIBRARIES}"]
        run("mvn", "--batch-mode", "--quiet", "dependency:copy", *wanted)
    for job in ["FlinkCheckins", "FlinkSql"]:
        jvm.compile_jar(job, LIBRARIES)


main(checkins, checkins_kafka, *map(nexmark, flink_nexmark.QUERIES), prepare=prepare)
