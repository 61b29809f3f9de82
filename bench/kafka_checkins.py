"""The check-ins from Apache Kafka, beside Flink. The broker shares the cores."""

import os
import subprocess
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from bench.digest import digest, lines_of
from bench.features import BATCH, PARTITIONS, TIMEOUT_S
from bench.figures import Figure, expect, local_site, scratch
from bench.many_slates import committed
from bench.race import DUMP, START_UP_SCALE, Rules, parts, peer, prepare_input, totals
from bench.works import STATS, WORKS, checkins
from e2e.stream.faults import end
from sites.brokers import Brokers
from sites.kafka import Kafka


def fill(kafka: Any, source: Path) -> tuple[str, int]:
    """A new topic with a record for each line, and their number."""
    topic, lines, count = kafka.topic(PARTITIONS), lines_of(source, "*"), 0
    records = (
        {"value": line.rstrip(), "partition": n % PARTITIONS} for n, line in enumerate(lines)
    )
    while batch := list(islice(records, BATCH)):
        kafka.produce(topic, batch)
        count += len(batch)
    return topic, count


def ours(kafka: Any, topic: str, count: int, rules: Rules) -> tuple[float, str]:
    """Until all events are committed, and each key's totals are written out as Flink's are."""
    job = checkins(STATS)
    job["spec"]["sources"] = [{"name": "events", "kafka": kafka.at(topic), "key": "user"}]
    with local_site(rules) as site:
        began, running = time.perf_counter(), site.start(job)
        running.until(lambda: committed(running) >= count, "all was read", timeout=TIMEOUT_S)
        end(site, running)
        dumped = site.slatemill(*DUMP[1:], "state").stdout
        took = time.perf_counter() - began
    return took, digest(totals(dumped.encode().splitlines()))


def flink(kafka: Any, topic: str, _: int, rules: Rules) -> tuple[float, str]:
    os.environ["BENCH_KAFKA"] = " ".join([*kafka.at(topic)["brokers"], topic])
    with scratch(rules) as folder:
        command, began = peer("flink", "checkins-kafka", rules).command, time.perf_counter()
        subprocess.run(command, cwd=folder, check=True)
        return time.perf_counter() - began, digest(parts(folder))


def race(rules: Rules) -> list[Figure]:
    data, figures, net = WORKS["checkins"].data, [], []
    source, right = prepare_input(data, rules)
    sample, _ = prepare_input(data, replace(rules, scale=START_UP_SCALE))
    engines = {"slatemill": ours} | ({"flink": flink} if "flink" in rules.peers else {})
    with scratch(rules) as home, Brokers(home, 1, {}) as brokers:
        kafka = Kafka(brokers)
        few, every = fill(kafka, sample), fill(kafka, source)
        # The broker's own code is compiled as it is first used.
        ours(kafka, *every, rules)
        for name, engine in engines.items():
            (start_up, _), (took, answer) = engine(kafka, *few, rules), engine(kafka, *every, rules)
            expect(f"{name}'s digest", answer, right)
            net.append(took - start_up)
            figures += [
                Figure(f"{name}: start-up, s", start_up),
                Figure(f"{name}: net, s", net[-1]),
            ]
    return [*figures, *(Figure("The ratio", theirs / net[0], at_least=6) for theirs in net[1:])]
