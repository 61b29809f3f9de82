"""Pairs on their way out of Python and back, through the extension module and without it."""

import random
from itertools import groupby

import pytest

from e2e.batch.jobs import batch

APP = r"""
import enum, sys, types
import slatemill_pairs

class Level(enum.IntEnum):
    HIGH = 3

class Text(str):
    pass

# Each with the bytes that it is written as.
FIELDS = [
    ("", b""), ("é\0\v", b"\xc3\xa9\0\v"), ("\U0001f600", b"\xf0\x9f\x98\x80"), ("\udcff", b"\xff"),
    (Text("t"), b"t"), (True, b"true"), (Level.HIGH, b"3"), (1.0, b"1.0"),
    *((n, b"%d" % n) for n in [0, 1, -1, 10, 2**63 - 1, 2**63, -(2**63), -(2**63) - 1]),
]
PAIRS = [(key, value) for key, _ in FIELDS for value, _ in FIELDS] + [("k", "a\tb")]
LINES = [key + b"\t" + value for _, key in FIELDS for _, value in FIELDS] + [b"k\ta\tb"]
FIRST = {}

def give(way, ctx):
    ctx.count("native", isinstance(slatemill_pairs.append_pairs, types.BuiltinFunctionType))
    # No call may keep or lose a reference.
    now = [sys.getrefcount(it) for it in (PAIRS[1], PAIRS[1][1], PAIRS[-20], *PAIRS[-20])]
    assert FIRST.setdefault("references", now) == now
    if way == "emits":
        return [ctx.emit(*pair) for pair in PAIRS]
    return PAIRS if way == "returns" else yields(ctx)

def yields(ctx):
    for number in range(len(PAIRS)):
        yield PAIRS[number] if number % 7 else ctx.emit(*PAIRS[number])

def joined(key, values, ctx):
    return key, ",".join(values) if key[-1] != "0" else next(values)
"""
WAYS = ["emits", "returns", "yields"] * 100


@pytest.mark.needs_pods
def test_the_extension_module_loads_and_writes_every_pair_in_order(site):
    assert give_pairs(site) == len(WAYS)


@pytest.mark.parametrize(
    "pretence",
    ["sys.modules['slatemill_extension'] = None", "sys.abiflags = 't'"],
    ids=["cannot load it", "says that it is free-threaded"],
)
def test_so_does_a_python_without_the_module(local, pretence):
    local.files.write("site/sitecustomize.py", f"import sys; {pretence}")
    assert give_pairs(local, env=[{"name": "PYTHONPATH", "value": str(local.root / "site")}]) == 0


def give_pairs(site, **spec):
    """Gives the number of calls that had the module."""
    site.files.write("in/a", "\n".join(WAYS))
    status = site.run(batch(files={"app.py": APP}, map={"python": "app:give"}, **spec))
    exec(APP, wanted := {})
    assert site.files.lines("out") == wanted["LINES"] * len(WAYS)
    return status["counters"].get("native", 0)


def test_a_reducer_gets_each_keys_values_however_they_repeat_and_wherever_a_frame_ends(local):
    draw, pairs = random.Random(1), []
    for key in range(3000):
        for _ in range(draw.choice([1, 1, 2, 5])):
            times = 40_000 if draw.random() < 0.002 else draw.choice([1, 1, 2, 9])
            pairs += [(f"{key:04}", draw.choice(["", "1", "a\tb"]))] * times
    local.files.write("in/a", "".join(f"{key}\t{value}\n" for key, value in pairs))
    local.run(batch(files={"app.py": APP}, reduce={"python": "app:joined"}, reducers=1))
    groups = [(key, [it[1] for it in group]) for key, group in groupby(pairs, lambda it: it[0])]
    wanted = [f"{key}\t{','.join(all if key[-1] != '0' else all[:1])}" for key, all in groups]
    assert local.files.lines("out") == [line.encode() for line in wanted]
