"""Under `reuse`, files share a task as earlier jobs had it, where no output can show that."""

from decimal import Decimal
from random import Random

import duckdb
import pyarrow as pa
import pytest

from e2e.batch.jobs import batch
from e2e.pipelines.jobs import explain, parquet, pipeline, read_rows, rows_in, step, unordered

FILES = 210
SUMS = "select shop, kind, sum(amount) as amount, max(n) as n from src group by all"
# It groups by less than the combiner does, and leaves the order of its rows open.
TOTALS = "select shop, sum(amount) as amount, max(n) as n, count(distinct kind) from src group by 1"


class Sales:
    """A roll-up in SQL."""

    def __init__(self, site, amount=Decimal):
        self.site, self.amount, self.pick = site, amount, Random(0)

    def write(self, name):
        pick = self.pick.randrange
        rows = [
            {"shop": pick(300), "kind": "abc"[pick(3)], "amount": self.amount(pick(99)), "n": n}
            for n in range(20)
        ]
        self.site.files.write(f"src/{name}", parquet(pa.Table.from_pylist(rows)))

    def job(self, name, cache):
        functions = {"combine": {"sql": SUMS}, "reduce": {"sql": TOTALS}}
        steps = [step("totals", "src", by=["shop"], reducers=2, **functions)]
        return pipeline([rows_in("parquet")], steps, name=name, reuse={"path": cache})

    def check(self):
        files = duckdb.read_parquet(str(self.site.root / "src/*"))
        expected = files.query("src", TOTALS).to_arrow_table().to_pylist()
        assert unordered(read_rows(self.site)) == unordered(expected)


class Scores:
    """A built-in, over numbers that are equal and spelt apart."""

    def __init__(self, site):
        self.site, self.pick = site, Random(0)

    def write(self, name):
        pick = self.pick.choice
        lines = (
            f"{pick('abcdef')}\t{pick(['1.5', '1.50', '15e-1', '-0', '0'])}\n" for _ in range(3)
        )
        self.site.files.write(f"src/{name}", "".join(lines))

    def job(self, name, cache):
        most, output = {"builtin": "max"}, {"path": "out/", "overwrite": True}
        spec = {"map": {"builtin": "identity"}, "combine": most, "reduce": most, "output": output}
        return batch(name, input={"paths": ["src/"]}, reuse={"path": cache}, **spec)

    def check(self):
        assert self.site.files.lines("out") == [f"{key}\t1.5".encode() for key in "abcdef"]


def maps(site, work):
    """How many map tasks would run, and how many there are."""
    words = explain(site, work.job("job", "cache/"))[0].partition(": ")[2].split()
    return int(words[0]), int(words[2])


def output_of(site, job):
    site.run(job)
    return {it: site.files.read(f"out/{it}") for it in site.files.names("out") if it != "_SUCCESS"}


@pytest.mark.parametrize("kind", [Sales, Scores])
def test_only_new_files_are_read_and_the_bytes_are_those_of_an_empty_cache(local, kind):
    work = kind(local)
    for number in range(FILES):
        work.write(f"{number:03}")
    local.run(work.job("first", "cache/"))
    to_run, first = maps(local, work)
    assert to_run == 0
    assert first < FILES / 2

    for name in ["000a", "077a", "150a"]:
        work.write(name)
    assert maps(local, work) == (3, first + 3)
    local.run(work.job("more", "cache/"))
    work.write("030")
    (local.root / "src/101").unlink()
    assert 2 <= maps(local, work)[0] <= 4
    assert "new, changed or gone" in explain(local, work.job("job", "cache/"))[0]

    warm = output_of(local, work.job("warm", "cache/"))
    work.check()
    assert maps(local, work)[0] == 0
    assert warm == output_of(local, work.job("cold", "empty/"))


def test_floats_have_a_task_for_each_file_since_their_sum_shows_its_order(local):
    work = Sales(local, float)
    for number in range(FILES):
        work.write(f"{number:03}")
    assert maps(local, work) == (FILES, FILES)


@pytest.mark.parametrize("is_fed", [False, True])
def test_a_table_that_rounds_replace_may_hold_floats_by_then(local, is_fed):
    work = Sales(local)
    for number in range(FILES):
        work.write(f"{number:03}")
    local.files.write("weights/a", parquet([{"weight": 2}]))
    local.files.write("seed/a", parquet([{"weight": 2}]))
    job = work.job("job", "cache/")
    spec = job["spec"]
    weighed = "select shop, kind, amount * weight as amount, n from src, weights"
    fitted = step("fitted", "seed", map={"sql": "select weight / 3 as weight from seed"})
    spec["steps"] = [fitted, spec["steps"][0] | {"map": {"sql": weighed}}]
    spec["inputs"].append(rows_in("parquet", "seed"))
    spec["tables"] = [rows_in("parquet", "weights")]
    feed = {"seed": "fitted"} | ({"weights": "fitted"} if is_fed else {})
    spec["repeat"] = {"steps": ["fitted"], "feed": feed, "max": 2}
    spec["outputs"].append({"from": "fitted", "path": "fitted/", "format": "jsonl"})
    running = local.start(job)
    running.until(lambda: running.status().get("tasks", {}).get("steps"), "it was planned")
    [totals] = [it for it in running.status()["tasks"]["steps"] if it["name"] == "totals"]
    assert (totals["map"]["total"] == FILES) == is_fed
