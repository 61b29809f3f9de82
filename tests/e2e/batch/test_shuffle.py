"""How keys are partitioned, sorted, grouped and reduced."""

import random

import pytest

from e2e.batch.jobs import batch, failure, shell

IDENTITY = {"builtin": "identity"}


def write_rows(site, rows, files=3):
    size = -(-len(rows) // files)
    for n in range(files):
        lines = ("\t".join(map(str, row)) + "\n" for row in rows[n * size : (n + 1) * size])
        site.files.write(f"in/{n}", "".join(lines))


def read_rows(site):
    return [line.decode().split("\t") for line in site.files.lines("out")]


def test_range_parts_are_sorted_as_a_whole_and_equal_keys_keep_input_order(site):
    rng = random.Random(1)
    rows = [[f"{rng.getrandbits(14):x}", str(n)] for n in range(30_000)]
    write_rows(site, rows)
    site.run(batch(reduce=IDENTITY, reducers=4, shuffle={"partition": "range"}))
    assert read_rows(site) == sorted(rows, key=lambda row: row[0])
    assert min(part.count(b"\n") for part in site.files.parts("out").values()) > len(rows) / 8


def test_a_sort_far_larger_than_memory_spills_and_is_right(local):
    rng = random.Random(2)
    rows = [[rng.randbytes(5).hex(), "x" * 190] for _ in range(500_000)]
    write_rows(local, rows, files=2)
    small = {"limits": {"memory": "64Mi"}}
    local.run(batch(reduce=IDENTITY, reducers=2, shuffle={"partition": "range"}, resources=small))
    assert read_rows(local) == sorted(rows)


@pytest.mark.parametrize(
    ("order", "ascending"),
    [
        ("text", ["", "-1", "10", "9", "Z", "a", "a b", "é"]),
        ("number", ["-1e3", "-2", "-1.5", "0", "0.25", "9", "10", "9007199254740993", "1e30"]),
    ],
)
@pytest.mark.parametrize("direction", ["", "Desc"])
def test_each_key_order_sorts_as_it_says(local, order, ascending, direction):
    write_rows(local, [[key, "v"] for key in random.Random(3).sample(ascending, len(ascending))])
    shuffle = {"partition": "range", "keyFields": [order + direction]}
    local.run(batch(reduce=IDENTITY, reducers=2, shuffle=shuffle))
    assert [key for key, _ in read_rows(local)] == (ascending[::-1] if direction else ascending)


def test_a_secondary_sort_gives_each_group_its_values_in_order(local):
    rng = random.Random(4)
    rows = [[f"user{rng.randrange(50)}", rng.randrange(-20, 200), n] for n in range(3000)]
    write_rows(local, rows)
    app = "def gather(key, values, ctx):\n    ctx.emit(key, ';'.join(values).replace('\\t', ' '))\n"
    shuffle = {"keyFields": ["text", "numberDesc"], "groupFields": 1}
    local.run(
        batch(files={"app.py": app}, reduce={"python": "app:gather"}, reducers=3, shuffle=shuffle)
    )
    groups = {}
    for user, score, n in sorted(rows, key=lambda row: -row[1]):
        groups.setdefault(user, []).append(f"{score} {n}")
    assert sorted(read_rows(local)) == sorted([user, ";".join(v)] for user, v in groups.items())


def test_a_reducer_reads_sorted_lines_that_always_have_a_tab(local):
    local.files.write("in/a", "b\na\tx\ty\nb\t\n")
    local.run(batch(reduce=shell(r"tr '\t' '|'"), reducers=1))
    assert local.files.lines("out") == [b"a|x|y", b"b|", b"b|"]


@pytest.mark.parametrize(
    ("builtin", "answer"),
    [
        ("sum", {"big": "9007199254740995", "mixed": "8.5"}),
        ("count", {"big": "3", "mixed": "3"}),
        ("min", {"big": "1", "mixed": "-2"}),
        ("max", {"big": "9007199254740993", "mixed": "10"}),
    ],
)
def test_builtin_reducers_keep_integers_exact(local, builtin, answer):
    values = {"big": [2**53 + 1, 1, 1], "mixed": [10, -2, 0.5]}
    write_rows(local, [[key, value] for key in values for value in values[key]])
    local.run(batch(reduce={"builtin": builtin}))
    assert dict(read_rows(local)) == answer


def test_summing_a_value_that_is_no_number_fails_and_names_it(local):
    write_rows(local, [["apples", 1], ["pears", "several"]], files=1)
    message = failure(local, batch(reduce={"builtin": "sum"}, maxAttempts=1))
    assert "several" in message
    assert "pears" in message
