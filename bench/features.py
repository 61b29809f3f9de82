"""Sliding-window features in Python, from Kafka to Kafka and exactly once, beside Quix Streams."""

import json
import os
import signal
import subprocess
import time
from collections import defaultdict
from pathlib import Path
from random import Random
from typing import Any

from confluent_kafka import TopicPartition

from bench.figures import Figure, expect, scratch
from bench.race import START_UP_SCALE, Rules, peer, slatemill
from bench.works import scripts
from sites import manifest
from sites.brokers import Brokers
from sites.kafka import Kafka

EVENTS, USERS, PARTITIONS = 300_000, 10_000, 2
START, MINUTE = 1_700_000_000_000, 60_000
BATCH = 50_000
"""A producer's queue holds no more."""
TIMEOUT_S = 900

Event = tuple[str, int, int]
"""Its user, time and amount."""


def sequential(events: list[Event]) -> set[tuple[str, int, int, int]]:
    past, results = defaultdict[str, list[Event]](list), set()
    for user, at, amount in events:
        past[user] = [*(it for it in past[user] if it[1] >= at - MINUTE), (user, at, amount)]
        results.add((user, at, len(past[user]), sum(it[2] for it in past[user])))
    return results


def command(engine: str, kafka: Any, topics: list[str], folder: Path, rules: Rules) -> list[str]:
    """The source's consumer group has the source's name."""
    source, target = topics
    if engine == "quix":
        os.environ["BENCH_KAFKA"] = " ".join([*kafka.at(source)["brokers"], *topics])
        return peer(engine, "features", rules).command
    job = manifest(
        "StreamJob",
        "bench",
        files=scripts("features.py"),
        sources=[{"name": "in", "kafka": kafka.at(source, group=source)}],
        steps=[{"name": "last", "from": ["in"], "update": {"python": "features:last_minute"}}],
        sinks=[{"from": "last", "kafka": kafka.at(target)}],
        checkpointInterval="1s",
    )
    return slatemill(engine, job, folder / "job.yaml", rules).command


def seconds(engine: str, kafka: Any, events: list[Event], rules: Rules) -> float:
    """Until the group shows that the results of all events are committed."""
    source, target = topics = [kafka.topic(PARTITIONS) for _ in range(2)]
    records = [{"key": u, "timestamp": at, "value": f'{{"amount":{n}}}'} for u, at, n in events]
    for first in range(0, len(records), BATCH):
        kafka.produce(source, records[first : first + BATCH])
    group, _ = kafka.consumer(source, source)
    partitions = [TopicPartition(source, number) for number in range(PARTITIONS)]
    with scratch(rules) as folder, (folder / "log").open("w") as log:
        words = command(engine, kafka, topics, folder, rules)
        began = time.perf_counter()
        run = subprocess.Popen(words, cwd=folder, stdout=log, stderr=log, start_new_session=True)
        try:
            while sum(max(at.offset, 0) for at in group.committed(partitions)) < len(events):
                if run.poll() is not None or time.perf_counter() - began > TIMEOUT_S:
                    raise SystemExit(f"{engine} did not finish:\n{(folder / 'log').read_text()}")
                time.sleep(0.05)
            took = time.perf_counter() - began
        finally:
            os.killpg(run.pid, signal.SIGKILL)
            run.wait()
            group.close()
    sent = [(it.key().decode(), *json.loads(it.value()).values()) for it in kafka.records(target)]
    expect(f"the count of {engine}'s results", len(sent), len(events))
    expect(f"that {engine}'s answer is right", set(sent) == sequential(events), True)
    return took


def race(rules: Rules) -> list[Figure]:
    random, count = Random(1), int(EVENTS * rules.scale)
    events = [(f"u{random.randrange(USERS)}", START + n, n % 100) for n in range(count)]
    few, figures, net = events[: max(int(count * START_UP_SCALE), 20)], [], []
    settings = {"group.initial.rebalance.delay.ms": 0}
    with scratch(rules) as home, Brokers(home, 1, settings) as brokers:
        kafka = Kafka(brokers)
        # The broker makes its own topics at their first use.
        seconds("slatemill", kafka, few, rules)
        for engine in ["slatemill", *{"quix"}.intersection(rules.peers)]:
            start_up = seconds(engine, kafka, few, rules)
            net.append(seconds(engine, kafka, events, rules) - start_up)
            figures += [
                Figure(f"{engine}: start-up, s", start_up),
                Figure(f"{engine}: net, s", net[-1]),
            ]
    return [*figures, *(Figure("The ratio", theirs / net[0], at_least=5) for theirs in net[1:])]
