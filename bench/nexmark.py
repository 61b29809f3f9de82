"""Six Nexmark queries, beside Flink SQL."""

import json
import statistics
import subprocess
from dataclasses import replace
from pathlib import Path

import duckdb

from bench.figures import Figure, expect, made_once, scratch
from bench.measure import measure
from bench.race import START_UP_SCALE, Rules, peer, slatemill
from e2e.stream import nexmark

EVENTS = 10_000_000
GENERATOR = "nexmark@0.2.0"
START = 1_700_000_000_000
FILES = {"person": 1, "auction": 1, "bid": 2}
"""Flink reads a file of JSON on one thread, so the bids are dealt to a file for each core."""


def events(rules: Rules) -> Path:
    """The generator's events by their kind, moved from the present to a fixed time."""

    def fill(folder: Path) -> None:
        home, raw = rules.cache / "nexmark", folder / "raw"
        install = ["cargo", "install", "--quiet", GENERATOR, "--features=bin", "--root", str(home)]
        subprocess.run(install, check=True)
        with raw.open("wb") as out:
            count = f"--number={int(EVENTS * rules.scale)}"
            subprocess.run([home / "bin/nexmark", count, "--no-wait"], stdout=out, check=True)
        with raw.open() as lines:
            shift = json.loads(lines.readline())["Person"]["date_time"] - START
        for kind, files in FILES.items():
            times = ["date_time", "expires"][: 2 if kind == "auction" else 1]
            moved = ", ".join(f"{time} - {shift} as {time}" for time in times)
            own = f"select unnest({kind}) from read_json('{raw}') where {kind} is not null"
            for file in range(files):
                rows = f"select * replace ({moved}) from ({own}) where date_time % {files} = {file}"
                duckdb.sql(f"copy ({rows}) to '{folder}/{kind}-{file}.jsonl' (format json)")
        raw.unlink()

    return made_once("nexmark", rules, fill)


def seconds(number: int, engine: str, source: Path, right: object, rules: Rules) -> float:
    with scratch(rules) as folder:
        (folder / "nexmark").mkdir()
        for file in source.iterdir():
            (folder / "nexmark" / file.name).hardlink_to(file)
        if engine == "flink":
            command = peer("flink", f"nexmark-{number}", rules).command
        else:
            command = slatemill(engine, nexmark.query(number), folder / "job.yaml", rules).command
        cost = measure(command, folder)
        files = [path for path in (folder / "out").rglob("[!.]*") if path.is_file()]
        rows = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    if engine == "flink":
        found = sorted(tuple(row.values()) for row in rows)
    else:
        found = nexmark.facts(number, rows)
    expect(f"that {engine}'s answer to query {number} is DuckDB's", found == right, True)
    return cost.wall_s


def race(rules: Rules) -> list[Figure]:
    inputs = events(rules), events(replace(rules, scale=START_UP_SCALE))
    engines = ["slatemill", *{"flink"}.intersection(rules.peers)]
    figures, ratios = [], []
    for number in nexmark.QUERIES:
        answers, net = [nexmark.answer(number, source) for source in inputs], []
        for engine in engines:
            whole, start_up = (
                seconds(number, engine, *each, rules) for each in zip(inputs, answers, strict=True)
            )
            net.append(whole - start_up)
            figures.append(Figure(f"Query {number}, {engine}: start-up, s", start_up))
            figures.append(Figure(f"Query {number}, {engine}: net, s", net[-1]))
        for theirs in net[1:]:
            ratios.append(theirs / net[0])
            figures.append(Figure(f"Query {number}: the ratio", ratios[-1], at_least=1))
    if ratios:
        figures.append(Figure("The geometric mean", statistics.geometric_mean(ratios), at_least=3))
    return figures
