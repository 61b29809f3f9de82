"""Quix Streams, exactly once, as one process a core. It runs until it is ended."""

import multiprocessing
import os

from quixstreams import Application
from quixstreams.dataframe.windows import Count, Sum

from bench.peers import CORES, SCRATCH, main


def consume(rank: int) -> None:
    brokers, source, target = os.environ["BENCH_KAFKA"].split()
    app = Application(
        broker_address=brokers,
        consumer_group=source,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        commit_interval=1.0,
        state_dir=SCRATCH / str(rank),
    )
    windows = app.dataframe(app.topic(source)).sliding_window(duration_ms=60_000)
    results = windows.agg(count=Count(), total=Sum("amount")).current()
    results[["end", "count", "total"]].to_topic(app.topic(target))
    app.run()


def features() -> None:
    processes = [multiprocessing.Process(target=consume, args=(rank,)) for rank in range(CORES)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()


main(features)
