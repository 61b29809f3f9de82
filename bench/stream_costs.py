"""How a stream's cost grows with held events, steps, items, windows and a join's state."""

import json
import subprocess
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

import duckdb

from bench.figures import Benchmark, Figure, expect, made_once, scratch
from bench.measure import Cost, measure
from bench.race import Rules, slatemill
from sites import BIN, Json, manifest

START = 1_699_920_000_000
"""A midnight."""
COUNT = {"builtin": "count"}
HOLDS_ALL = {"maxDelay": "1d"}
RING = """
    def ring(event, slate, ctx):
        ctx.items.put(event.time, event.value["amount"])
        ctx.items.delete(event.time - ctx.args["items"])
        ctx.count("found", ctx.items.get(event.time - ctx.args["items"] // 2) is not None)
        return ctx.KEEP
"""


class Outcome(NamedTuple):
    cost: Cost
    status: Json
    stored_mib: float


def events(count: int, keys: int, rules: Rules) -> tuple[Path, int]:
    """One event each millisecond, and how many there are at this scale."""
    count = int(count * rules.scale)
    rows = f"select 'u' || (n * 7919 % {keys}) as user, {START} + n as ts, n % 100 as amount"

    def fill(folder: Path) -> None:
        duckdb.sql(f"copy ({rows} from range({count}) t(n)) to '{folder}/a.jsonl' (format json)")

    return made_once(f"timed-{count}-{keys}", rules, fill), count


def run(
    sources: dict[str, Path], rules: Rules, total: tuple[str, int] | None, **spec: object
) -> Outcome:
    """`total` is a step, and what its slates must add up to."""
    read = [
        {
            "name": name,
            "files": {"path": f"file://{path}/", "follow": False},
            "key": "user",
            "time": "ts",
        }
        for name, path in sources.items()
    ]
    job = manifest("StreamJob", "bench", sources=read, checkpointInterval="1s", **spec)
    job["spec"]["state"] = {"path": "state/"}
    with scratch(rules) as folder:
        cost = measure(slatemill("", job, folder / "job.yaml", rules).command, folder)
        if total:
            dump = [BIN / "slatemill", "slates", "dump", total[0], "--state", folder / "state"]
            slates = subprocess.check_output([*map(str, dump)]).splitlines()
            expect("the total", sum(int(line.split(b"\t")[1]) for line in slates), total[1])
        status = json.loads((folder / ".slatemill/bench/job.json").read_text())["status"]
        stored = sum(path.stat().st_size for path in (folder / "state").rglob("*.run"))
    return Outcome(cost, status, stored / 2**20)


def counting(count: int, steps: int, rules: Rules, **event_time: str) -> Outcome:
    source, count = events(count, 1000, rules)
    each = [{"name": f"n{n}", "from": ["in"], "update": COUNT} for n in range(steps)]
    return run({"in": source}, rules, ("n0", count), steps=each, eventTime=event_time)


def compare(cases: dict[str, Outcome], most: float, with_memory: bool = False) -> list[Figure]:
    (small, large), figures = cases.values(), []
    for unit, field in [("CPU s", "cpu_s"), ("MiB", "memory_mib")][: 1 + with_memory]:
        figures += [
            Figure(f"{name}, {unit}", getattr(it.cost, field)) for name, it in cases.items()
        ]
        ratio = getattr(large.cost, field) / getattr(small.cost, field)
        figures.append(Figure(f"The ratio of {unit}", ratio, at_most=most))
    return figures


def held_events(rules: Rules) -> list[Figure]:
    cases = {f"{n:,} held": counting(n, 1, rules, **HOLDS_ALL) for n in (200_000, 2_000_000)}
    left = counting(4_000_000, 1, rules, **HOLDS_ALL).stored_mib
    return [*compare(cases, 12), Figure("Stored after 4,000,000, MiB", left, at_most=1)]


def many_steps(rules: Rules) -> list[Figure]:
    return compare({f"{n} steps": counting(200_000, n, rules) for n in (12, 120)}, 12, True)


def many_items(rules: Rules) -> list[Figure]:
    source, count = events(300_000, 1, rules)
    cases = {}
    for items in (100, 100_000):
        update = {"python": "app:ring", "args": {"items": items}}
        steps, files = (
            [{"name": "ring", "from": ["in"], "update": update}],
            {"app.py": dedent(RING)},
        )
        cases[f"{items:,} items"] = done = run(
            {"in": source}, rules, None, steps=steps, files=files
        )
        expect(
            "what was found", done.status["counters"].get("found", 0), max(count - items // 2, 0)
        )
    return compare(cases, 1.5)


def overlapping_windows(rules: Rules) -> list[Figure]:
    source, count = events(2_000_000, 10, rules)
    cases = {}
    for overlap in (10, 1000):
        window = {"size": f"{overlap * 2}s", "every": "2s"}
        steps = [
            {"name": "w", "from": ["in"], "window": window, "update": COUNT},
            {
                "name": "all",
                "from": ["w"],
                "update": {"builtin": "sum", "args": {"field": "value"}},
            },
        ]
        outcome = run({"in": source}, rules, ("all", count * overlap), steps=steps)
        cases[f"In {overlap:,} windows"] = outcome
    return compare(cases, 1.5)


def large_join(rules: Rules) -> list[Figure]:
    """Each event has a key of its own, and all are within the interval of the last."""
    left, count = events(20_000_000, 20_000_003, rules)
    last = [
        {"user": f"u{n * 7919 % 20_000_003}", "ts": START + count} for n in range(0, count, 997)
    ]

    def fill(folder: Path) -> None:
        (folder / "a.jsonl").write_text("".join(f"{json.dumps(event)}\n" for event in last))

    steps = [
        {"name": "pairs", "join": {"left": "left", "right": "right", "within": "1d"}},
        {"name": "all", "from": ["pairs"], "key": "", "update": COUNT},
    ]
    sources = {"left": left, "right": made_once("timed-last", rules, fill)}
    cost = run(sources, rules, ("all", len(last)), steps=steps).cost
    return [Figure("Time, s", cost.wall_s), Figure("A worker, MiB", cost.worker_mib, at_most=1024)]


BENCHMARKS: dict[str, Benchmark] = {
    "held-events": held_events,
    "many-steps": many_steps,
    "many-items": many_items,
    "overlapping-windows": overlapping_windows,
    "large-join": large_join,
}
