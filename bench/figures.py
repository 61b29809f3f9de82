"""Benchmarks that give figures to hold against targets, and what they share."""

import statistics
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from bench.race import Rules
from sites.local import LocalSite


class Figure(NamedTuple):
    name: str
    value: float
    at_most: float | None = None
    at_least: float | None = None

    def target(self) -> str:
        """The target, and whether the value meets it."""
        if self.at_most is not None:
            bound, met = f"at most {number(self.at_most)}", self.value <= self.at_most
        elif self.at_least is not None:
            bound, met = f"at least {number(self.at_least)}", self.value >= self.at_least
        else:
            return ""
        return f"{bound}: {'met' if met else 'MISSED'}"


Benchmark = Callable[[Rules], list[Figure]]


class WrongAnswerError(Exception):
    pass


def expect(what: str, found: object, right: object) -> None:
    if found != right:
        raise WrongAnswerError(f"{what} is {found}, not {right}")


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def report(name: str, benchmark: Benchmark, rules: Rules) -> bool:
    """Prints the benchmark's table. Whether every answer was right."""
    print(f"\n### {name}\n", flush=True)
    runs = []
    for _ in range(rules.runs):
        # A process for each, or one run's memory and orphans would be measured with the next.
        with ProcessPoolExecutor(1) as process:
            try:
                runs.append(process.submit(benchmark, rules).result())
            except WrongAnswerError as error:
                print(f"WRONG: {error}", flush=True)
                return False
    print("| Figure | Median | Target | Each run |\n|---|--:|---|---|")
    for figures in zip(*runs, strict=True):
        values = [figure.value for figure in figures]
        median = figures[0]._replace(value=statistics.median(values))
        cells = median.name, number(median.value), median.target(), "; ".join(map(number, values))
        print(f"| {' | '.join(cells)} |", flush=True)
    return True


@contextmanager
def scratch(rules: Rules) -> Iterator[Path]:
    """An empty folder on the inputs' disk, so that they can be linked into it."""
    rules.data.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=rules.data, prefix=".run-") as folder:
        yield Path(folder)


@contextmanager
def local_site(rules: Rules) -> Iterator[LocalSite]:
    with scratch(rules) as home, closing(LocalSite(home)) as site:
        if rules.workers:
            site.arguments += ["--workers", str(rules.workers)]
        yield site


def made_once(name: str, rules: Rules, fill: Callable[[Path], None]) -> Path:
    """An input's folder, which appears only when `fill` has made it whole."""
    folder = rules.data / (name if rules.scale == 1 else f"{name}-x{rules.scale:g}")
    if not folder.exists():
        with scratch(rules) as home:
            (home / name).mkdir()
            fill(home / name)
            (home / name).rename(folder)
    return folder
