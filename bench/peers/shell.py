"""GNU sort, alone or between the two scripts: in memory, with no fault tolerance."""

import shlex
import sys

from bench.peers import CORES, MAPPER, MEMORY, REDUCER, SCRATCH, inputs, main, only_part, run

SORT = ["env", "LC_ALL=C", "sort", f"--parallel={CORES}", f"-S{MEMORY}", f"-T{SCRATCH}"]


def scripts() -> None:
    stages = [["cat", *inputs()], [sys.executable, MAPPER], SORT, [sys.executable, REDUCER]]
    pipeline = " | ".join(map(shlex.join, stages))
    run("bash", "-o", "pipefail", "-c", f"{pipeline} > {shlex.quote(only_part())}")


def sort() -> None:
    run(*SORT, "-o", only_part(), *inputs())


main(scripts, sort)
