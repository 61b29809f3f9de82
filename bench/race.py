"""Runs one work on Slatemill and on each peer, and prints their table."""

import json
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from bench.digest import digest, is_sorted, lines_of, sequential_answer, totals_line
from bench.generate import generate
from bench.measure import Cost, measure
from bench.published import tpch_answers
from bench.works import NEED_JAVA, PEERS, WORKS, Data
from sites import BIN, Json

LONG_RUN_S = 90
START_UP_SCALE = 0.0001
"""A run on this little input is all start-up and shutdown."""
DUMP = [str(BIN / "slatemill"), "slates", "dump", "totals", "--state"]


@dataclass(frozen=True)
class Rules:
    cache: Path
    data: Path
    scale: float
    runs: int
    workers: int | None
    peers: list[str]


@dataclass(frozen=True)
class Engine:
    """A command that runs in an empty folder, which holds its input as in/."""

    name: str
    command: list[str]
    answer: Callable[[Path], Iterator[bytes]]


def parts(folder: Path) -> Iterator[bytes]:
    return lines_of(folder / "out", "part-*")


def totals(dumped: Iterable[bytes]) -> Iterator[bytes]:
    for line in dumped:
        user, text = line.decode().split("\t")
        slate = json.loads(text)
        yield totals_line(user, slate["count"], slate["sum"])


def slates(folder: Path) -> Iterator[bytes]:
    return totals(subprocess.check_output([*DUMP, str(folder / "state")]).splitlines())


def with_totals_as_text(stream: Engine) -> Engine:
    """A stream's peers write each key's totals when the input ends, so that is timed here too."""
    script = f"{shlex.join(stream.command)} && mkdir out && {shlex.join(DUMP)} state >out/part-0"
    return Engine(stream.name, ["sh", "-c", script], lambda folder: totals(parts(folder)))


def slatemill(name: str, job: Json, file: Path, rules: Rules) -> Engine:
    file.write_text(json.dumps(job))
    command = [str(BIN / "slatemill"), "run", str(file)]
    if rules.workers:
        command += ["--workers", str(rules.workers)]
    if "rust" in job["spec"].get("map", {}):
        command += ["--worker-bin", str(BIN / "rust-job")]
    return Engine(name, command, slates if job["kind"] == "StreamJob" else parts)


def in_turn(pipelines: Iterable[Json], files: Path, rules: Rules) -> Engine:
    each = (
        slatemill("", job, files / f"{job['metadata']['name']}.yaml", rules) for job in pipelines
    )
    return Engine(
        "slatemill", ["sh", "-c", " && ".join(shlex.join(e.command) for e in each)], parts
    )


def peer(name: str, work: str, rules: Rules) -> Engine:
    python = Path(sys.executable)
    if packages := PEERS[name]:
        venv = rules.cache / "peers" / re.sub(r"(\[.*])?==", "-", packages[0])
        python, mark, wanted = venv / "bin/python", venv / ".installed", " ".join(packages)
        if not mark.exists() or mark.read_text().strip() != wanted:
            print(f"installing {wanted}", file=sys.stderr)
            subprocess.run([sys.executable, "-m", "venv", venv], check=True)
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
            mark.write_text(wanted)
    command = [str(python), "-m", f"bench.peers.{name}"]
    subprocess.run([*command, "prepare"], check=True)
    return Engine(name, [*command, work.replace("-", "_")], parts)


def prepare_input(data: Data, rules: Rules) -> tuple[Path, str]:
    """The input's folder, and the digest of the right answer if that is known."""
    name = data.folder if rules.scale == 1 else f"{data.folder}-x{rules.scale:g}"
    folder = rules.data / name
    if not folder.exists():
        print(f"generating {folder}", file=sys.stderr)
        generate(data.workload, folder, data.scale * rules.scale)
    if data.workload == "tpch" and data.scale * rules.scale == 1:
        return folder, digest(tpch_answers())
    if rules.scale == 1 or not data.answer:
        return folder, data.answer
    return folder, sequential_answer(data.workload, folder)


def time_engine(engine: Engine, source: Path, ordered: bool, rules: Rules) -> tuple[Cost, str]:
    """The cost of one run, and its answer."""
    with tempfile.TemporaryDirectory(dir=rules.data, prefix=".run-") as name:
        folder = Path(name)
        (folder / "in").mkdir()
        for file in source.iterdir():
            (folder / "in" / file.name).hardlink_to(file)
        cost = measure(engine.command, folder)
        in_order = not ordered or is_sorted(engine.answer(folder))
        return cost, digest(engine.answer(folder)) if in_order else "out of order"


def time_in_turns(
    engines: list[Engine], source: Path, ordered: bool, rules: Rules
) -> list[list[tuple[Cost, str]]]:
    """Each engine's runs. They take turns, there and back, so that drift hits all alike."""
    runs: list[list[tuple[Cost, str]]] = [[] for _ in engines]
    for turn in range(rules.runs):
        for engine, own in list(zip(engines, runs, strict=True))[:: -1 if turn % 2 else 1]:
            if not own or own[0][0].wall_s <= LONG_RUN_S:
                own.append(time_engine(engine, source, ordered, rules))
    return runs


def median_cost(runs: list[tuple[Cost, str]]) -> Cost:
    return Cost(*map(statistics.median, zip(*(cost for cost, _ in runs), strict=True)))


def race(name: str, rules: Rules) -> bool:
    """Whether every engine gave the right answer."""
    work = WORKS[name]
    source, right = prepare_input(work.data, rules)
    sample, _ = prepare_input(work.data, replace(rules, scale=START_UP_SCALE))
    peers = [peer for peer in work.peers if peer in rules.peers]
    if not shutil.which("javac") and (skipped := NEED_JAVA.intersection(peers)):
        print(f"skipping {', '.join(skipped)}: install JDK 17", file=sys.stderr)
        peers = [peer for peer in peers if peer not in skipped]
    with tempfile.TemporaryDirectory() as files:
        jobs = enumerate(work.jobs.items())
        engines = [slatemill(*job, Path(files, f"{n}.yaml"), rules) for n, job in jobs]
        engines = [with_totals_as_text(e) if e.answer is slates else e for e in engines]
        if work.pipelines:
            engines.append(in_turn(work.pipelines, Path(files), rules))
        engines += [peer(each, name, rules) for each in peers]
        engines = [replace(e, answer=work.answer or e.answer) for e in engines]
        print(f"\n### {work.title}\n")
        print(
            "| Engine | Wall s | Ratio | Start-up s | Net s | Net ratio"
            " | CPU s | Memory MiB | Worker MiB | Other CPU s | Each run, s | Answer |"
        )
        print("|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|---|---|", flush=True)
        base_s, base_net_s, all_right = 0.0, 0.0, True
        is_known = bool(right)
        start_ups = time_in_turns(engines, sample, False, rules)
        timed = time_in_turns(engines, source, name == "sort", rules)
        for engine, start_up, runs in zip(engines, start_ups, timed, strict=True):
            start_up_s, cost = median_cost(start_up).wall_s, median_cost(runs)
            answers = {answer for _, answer in runs}
            net_s = cost.wall_s - start_up_s
            base_s, base_net_s = base_s or cost.wall_s, base_net_s or net_s
            passed = "right" if is_known else "the same" if right else min(answers)
            right = right or min(answers)
            all_right &= answers == {right}
            verdict = passed if answers == {right} else f"WRONG: {answers}, not {right}"
            worker = f"{cost.worker_mib:.0f}" if cost.worker_mib else ""
            print(
                f"| {engine.name} | {cost.wall_s:.2f} | {cost.wall_s / base_s:.1f}x"
                f" | {start_up_s:.2f} | {net_s:.2f} | {net_s / base_net_s:.1f}x"
                f" | {cost.cpu_s:.1f} | "
                f"{cost.memory_mib:.0f} | {worker} | {cost.other_cpu_s:.1f}"
                f" | {', '.join(f'{it.wall_s:.1f}' for it, _ in runs)} | {verdict} |",
                flush=True,
            )
    return all_right
