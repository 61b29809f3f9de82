"""The arithmetic built-ins are exact, so no way of dividing the work changes their result."""

import random
from fractions import Fraction

import pytest

from e2e.batch.jobs import ONE_SLOT, batch

SUM = {"builtin": "sum"}


def test_a_sum_is_the_same_with_any_splits_and_with_or_without_a_combiner(local):
    rng = random.Random(1)
    terms = {
        "floats": [repr(rng.uniform(-1, 1) * 10 ** rng.randint(-60, 60)) for _ in range(300)],
        "cancelling": ["1e300", "0.1", "1.5e308", "1.5e308", "-1e300", "-1.5e308", "-1.5e308"],
        "past64bits": [str(2**63 - 1)] * 40 + ["0.5"] + [str(1 - 2**63)] * 39,
        "past128bits": ["9" * 38] * 20 + ["-" + "9" * 38] * 20 + ["7"],
    }
    lines = [f"{key}\t{term}\n" for key, values in terms.items() for term in values]
    rng.shuffle(lines)
    local.files.write("in/a", "".join(lines))
    results = []
    ways = [{}, {"combine": SUM}, {"combine": SUM, "input": {"paths": ["in/"], "splitSize": "1Ki"}}]
    for n, way in enumerate(ways):
        local.run(batch(f"job{n}", reduce=SUM, reducers=1, output={"path": f"out{n}/"}, **way))
        results.append(local.files.lines(f"out{n}"))
    assert results[1:] == [results[0]] * 2
    totals = dict(line.decode().split("\t") for line in results[0])
    assert {key: Fraction(total) for key, total in totals.items()} == {
        key: sum(map(Fraction, values)) for key, values in terms.items()
    }


ADD = {"python": "app:add"}
APP = {"app.py": "def add(key, values, ctx):\n    return key, sum(map(int, values))\n"}


@pytest.mark.parametrize(("total", "copies"), [(SUM, 40), (ADD, 20)], ids=["builtin", "python"])
def test_a_large_sum_is_combined_across_splits_in_one_task_for_each_thread(local, total, copies):
    lines = [f"{key * 500}\t{n}\n" for n in range(1000) for key in "ab"]
    local.files.write("in/0", "".join(lines) * copies)
    for n in range(1, 4):
        (local.root / f"in/{n}").hardlink_to(local.root / "in/0")
    status = local.run(batch(combine=total, reduce=total, files=APP, workers=2, resources=ONE_SLOT))
    each = sum(range(1000)) * copies * 4
    assert sorted(local.files.lines("out")) == [f"{key * 500}\t{each}".encode() for key in "ab"]
    assert status["tasks"]["map"]["total"] == 2
