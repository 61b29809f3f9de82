"""How evenly eight workers share a stream's work, reading included."""

import statistics
from collections.abc import Callable
from pathlib import Path

import duckdb

from bench.figures import Figure, expect, local_site, made_once, scratch
from bench.live import cpu_s, wait_until_ready
from bench.race import Rules
from e2e.stream.jobs import (
    START,
    checkpointed,
    counter,
    folder,
    step,
    stream,
    wait_for_events,
)
from sites.brokers import Brokers
from sites.kafka import Kafka

WORKERS, FILES, EVENTS, RATE = 8, 64, 8_000_000, 500_000


def even_work(rules: Rules) -> list[Figure]:
    each = int(EVENTS * rules.scale) // FILES

    def fill(to: Path) -> None:
        for file in range(FILES):
            rows = f"""
                select 'u' || (n * 7919 % 100003) as user, {START} + n as ts, n % 100 as amount
                from range({file * each}, {(file + 1) * each}) t(n)
            """
            duckdb.sql(f"copy ({rows}) to '{to}/{file:02}.jsonl.gz' (format json)")

    source = made_once("packed-events", rules, fill)
    figures = shares("In arrival order", source, each * FILES, rules)
    figures += shares("Under eventTime", source, each * FILES, rules, eventTime={})
    figures += shares("Under maxRate", source, each * FILES, rules, rate=RATE)
    with scratch(rules) as home, Brokers(home, 1, {}) as brokers:
        topic = (kafka := Kafka(brokers)).topic(WORKERS)
        sinks = [{"from": "counts", "kafka": kafka.at(topic)}]

        def is_sent() -> bool:
            return bool(kafka.end_offsets(topic) >= each * FILES)

        return figures + shares("Into Kafka", source, each * FILES, rules, is_sent, sinks=sinks)


def shares(
    name: str,
    source: Path,
    events: int,
    rules: Rules,
    is_sent: Callable[[], bool] = lambda: True,
    rate: int | None = None,
    **settings: object,
) -> list[Figure]:
    limit = {"maxRate": rate} if rate else {}
    with local_site(rules) as site:
        job = site.start(
            stream(
                sources=[folder(follow=True, key="user", time="ts") | limit],
                steps=[step("counts", "in", update={"builtin": "count"})],
                workers=WORKERS,
                checkpointInterval="1s",
                **settings,
            )
        )
        wait_until_ready(job)
        before = {worker: cpu_s(worker) for worker in job.workers()}
        (site.root / "new").mkdir()
        for path in source.iterdir():
            (site.root / "new" / path.name).hardlink_to(path)
        (site.root / "new").rename(site.root / "in")
        wait_for_events(job, events)
        job.until(is_sent, "the sink had every result")
        used = [cpu_s(worker) - start for worker, start in before.items()]
        applied = sum(checkpointed(site, "counts").values())
        expect("the total", applied + job.status().get("heldEvents", 0), counter(job))
    ratio = max(used) / statistics.mean(used)
    return [
        Figure(f"{name}: all workers' CPU, s", sum(used)),
        Figure(f"{name}: the busiest against the mean", ratio, at_most=1.5),
    ]
