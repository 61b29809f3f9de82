"""Graphs of steps: shuffles of rows, joins, tables, further outputs and rounds."""

import io
import json
from collections import defaultdict
from decimal import Decimal
from signal import SIGKILL

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from e2e.batch.jobs import batch, shell
from e2e.pipelines.jobs import (
    RATES,
    RATES_CSV,
    RATES_TABLE,
    jsonl,
    parquet,
    pipeline,
    python,
    read_json,
    read_rows,
    refusal,
    rows_in,
    step,
    to_parquet,
    unordered,
    write_orders,
)
from sites import example

ORDERS = rows_in("parquet", "orders", splitSize="2Ki")


@pytest.mark.quick
@pytest.mark.needs_pods
def test_two_steps_of_sql_take_parquet_to_partitioned_parquet(site):
    expected = defaultdict(float)
    for row in write_orders(site):
        expected[row["customer"], str(row["day"])] += float(row["amount"]) * RATES[row["currency"]]
    price = "select customer, day, amount * rate as usd from orders join rates using (currency)"
    total = "select customer, day, sum(usd) as usd from priced group by customer, day"
    steps = [
        step("priced", "orders", map={"sql": price}),
        step("totals", "priced", by=["customer"], reduce={"sql": total}, reducers=3),
    ]
    site.run(
        pipeline([ORDERS], steps, [to_parquet("totals", partitionBy=["day"])], tables=[RATES_TABLE])
    )

    found = {}
    for name in site.files.names("out")[1:]:
        for row in pq.read_table(io.BytesIO(site.files.read(f"out/{name}"))).to_pylist():
            assert found.setdefault((row["customer"], name[4:14]), row["usd"]) == row["usd"]
    assert found == pytest.approx(expected)


def test_python_joins_and_orders_rows_with_their_types(local):
    rows = write_orders(local)
    local.files.write(
        "names/a", jsonl({"customer": f"c{n}", "name": f"N{n}"} for n in range(5, 25))
    )
    app = """
        def tag(row, ctx):
            return row | {"source": ctx.source}

        def top(key, rows, ctx):
            for name in rows["names"]:
                for order in rows["orders"][:2]:
                    assert (name["source"], order["source"]) == ("names", "orders")
                    yield {"customer": key, "name": name["name"], "amount": order["amount"]}
            if not rows["names"]:
                ctx.write({"customer": key, "orders": len(rows["orders"])}, to="unknown")
    """
    shuffle = {"by": ["customer"], "orderBy": ["amount desc"]}
    join = step(
        "top",
        "orders",
        "names",
        map=python("tag"),
        shuffle=shuffle,
        reduce=python("top"),
        reducers=3,
        outputs=["unknown"],
    )
    outputs = [to_parquet("top"), to_parquet("top.unknown", path="unknown/", format="jsonl")]
    local.run(pipeline([ORDERS, rows_in("jsonl", "names")], [join], outputs, app=app))

    amounts = defaultdict(list)
    for row in rows:
        amounts[row["customer"]].append(row["amount"])
    top = [
        {"customer": f"c{n}", "name": f"N{n}", "amount": it}
        for n in range(5, 20)
        for it in sorted(amounts[f"c{n}"])[-2:]
    ]
    assert unordered(read_rows(local)) == unordered(top)
    unknown = [
        {"customer": it, "orders": len(amounts[it])} for it in [None, *(f"c{n}" for n in range(5))]
    ]
    assert unordered(read_json(local, "unknown")) == unordered(unknown)


def test_a_large_group_of_a_join_is_read_from_disk_as_often_as_asked(local):
    rows = [{"k": "hot", "n": n, "text": f"{n:0200}"} for n in range(20_000)]
    local.files.write("src/a", parquet([*rows, rows[0] | {"k": "cold"}]))
    local.files.write("tags/a", jsonl({"k": k, "tag": n} for k in ("hot", "cold") for n in (1, 2)))
    app = """
        def join(key, rows, ctx):
            many = rows["src"]
            assert isinstance(rows["tags"], list) and len(rows["tags"] + many) == 2 + len(many)
            for tag in rows["tags"]:
                seen = [len(many), sum(row["n"] for row in many), many[-1]["n"], len(many[:3])]
                yield tag | {"seen": seen, "is_held": isinstance(many, list)}
    """
    shuffle = {"by": ["k"], "orderBy": ["n", "tag"]}
    join = step("joined", "src", "tags", shuffle=shuffle, reduce=python("join"), reducers=1)
    local.run(pipeline([rows_in("parquet"), rows_in("jsonl", "tags")], [join], app=app))
    seen = {"cold": [1, 0, 0, 1], "hot": [20_000, sum(range(20_000)), 19_999, 3]}
    assert read_rows(local) == [
        {"k": k, "tag": n, "seen": seen[k], "is_held": k == "cold"} for k in seen for n in (1, 2)
    ]


def test_keys_meet_by_value_whatever_their_types(local):
    big = [2**53, 2**53 + 1, 7, None]
    local.files.write("a/f", parquet(pa.table({"k": pa.array(big)})))
    local.files.write(
        "b/f",
        parquet(
            pa.table(
                {
                    "k": pa.array(
                        [None if it is None else Decimal(it) for it in big], pa.decimal128(30, 3)
                    )
                }
            )
        ),
    )
    local.files.write("c/f", parquet(pa.table({"k": pa.array([7, None], pa.int8())})))
    app = "def count(key, rows, ctx): return {'k': key, 'n': sum(map(len, rows.values()))}"
    inputs, count = (
        [rows_in("parquet", name) for name in "abc"],
        step("n", *"abc", by=["k"], reduce=python("count"), reducers=5),
    )
    local.run(pipeline(inputs, [count], app=app))
    assert {row["k"]: row["n"] for row in read_rows(local)} == dict(
        zip(big, [2, 2, 3, 3], strict=True)
    )

    for name, value, cause in [
        ("text", "7", "varchar in others"),
        ("float", 0.5, "is not a double"),
    ]:
        local.files.write("b/f", parquet([{"k": value}]))
        assert cause in local.start(pipeline(inputs, [count], name=name, app=app)).failed()


def test_rows_are_sorted_through_disk_when_they_outgrow_memory(local):
    count = 300_000
    table = pa.table(
        {"n": [n * 7919 % count for n in range(count)], "pad": [f"{n:0100}" for n in range(count)]}
    )
    local.files.write("src/a", parquet(table))
    order = step("sorted", "src", shuffle={"by": [], "orderBy": ["n desc"]})
    local.run(pipeline([rows_in("parquet")], [order], resources={"limits": {"memory": "64Mi"}}))
    assert [row["n"] for row in read_rows(local)] == list(reversed(range(count)))


def test_a_python_combiner_of_rows_shrinks_the_shuffle(local):
    rows = write_orders(local)
    app = (
        "def total(key, rows, ctx): return"
        " {'currency': key, 'amount': sum(row['amount'] for row in rows)}"
    )
    total = step(
        "total", "orders", by=["currency"], combine=python("total"), reduce=python("total")
    )
    status = local.run(
        pipeline(
            [rows_in("parquet", "orders")],
            [total],
            [to_parquet("total", schema={"amount": "decimal(12,2)"})],
            app=app,
        )
    )
    assert {row["currency"]: row["amount"] for row in read_rows(local)} == {
        it: sum(row["amount"] for row in rows if row["currency"] == it) for it in RATES
    }
    assert status["counters"]["reduceInputRecords"] == 9


def test_commands_get_rows_tables_and_further_outputs(local):
    local.files.write("src/a.csv", "currency,n\nEUR,2\nXXX,5\nGBP,4\nEUR,1\n")
    local.files.write("rates.csv", RATES_CSV)
    app = """
        import json, os, sys
        table = open(os.environ["slatemill_table_rates"])
        rates = {row["currency"]: row["rate"] for row in map(json.loads, table)}
        with open(os.environ["slatemill_output_no_rate"], "w") as other:
            for row in map(json.loads, sys.stdin):
                row |= {"usd": row["n"] * rates.get(row["currency"], 0)}
                row["from"] = os.environ["slatemill_source"]
                print(json.dumps(row), file=sys.stdout if row["usd"] else other)
    """
    shuffle = {"by": ["currency"], "orderBy": ["n"]}
    price = step(
        "priced",
        "src",
        map={"command": ["python3", "app.py"]},
        shuffle=shuffle,
        reduce=shell("cat"),
        outputs=["no-rate"],
    )
    outputs = [to_parquet("priced"), to_parquet("priced.no-rate", path="other/")]
    local.run(
        pipeline(
            [rows_in("csv", schema={"n": "bigint"})],
            [price],
            outputs,
            app=app,
            tables=[RATES_TABLE],
        )
    )
    assert [(row["currency"], row["usd"], row["from"]) for row in read_rows(local)] == [
        ("EUR", 1.25, "src"),
        ("EUR", 2.5, "src"),
        ("GBP", 6.0, "src"),
    ]
    assert [row["n"] for row in read_rows(local, "other")] == [5]


@pytest.mark.needs_pods
def test_rust_gets_rows_tables_and_further_outputs(site):
    site.files.write("orders/a.csv", "customer,currency,amount\nann,EUR,4\nbob,XXX,1\nann,GBP,2\n")
    site.files.write("rates.csv", RATES_CSV)
    site.run(example("rust-job/rows.yaml"))
    assert read_rows(site, "out/spent") == [{"customer": "ann", "usd": 8.0}]
    assert read_json(site, "out/unpriced") == [
        {"customer": "bob", "currency": "XXX", "amount": 1.0}
    ]


def test_steps_of_lines_need_no_package(local, tmp_path):
    local.files.write("text/a", "b a\nb\n")
    (tmp_path / "broken").mkdir()
    for name in ("pyarrow", "duckdb"):
        (tmp_path / f"broken/{name}.py").write_text("raise SystemExit('it was imported')")
    app = "def swap(line, ctx): return tuple(reversed(line.split()))"
    count = step("counts", "text", map={"builtin": "words"}, reduce={"builtin": "sum"})
    top = step(
        "top",
        "counts",
        map=python("swap"),
        shuffle={"keyFields": ["numberDesc"]},
        reduce={"builtin": "identity"},
    )
    env = [{"name": "PYTHONPATH", "value": str(tmp_path / "broken")}]
    local.run(
        pipeline(
            [rows_in("lines", "text")],
            [count, top],
            [{"from": "top", "path": "out/"}],
            app=app,
            env=env,
        )
    )
    assert local.files.lines("out") == [b"2\tb", b"1\ta"]


def test_a_job_of_one_step_takes_rows_too(local):
    local.files.write("in/a", jsonl([{"k": "a", "n": 1}, {"k": "a", "n": 2}, {"k": "b"}]))
    functions = {
        "map": {"sql": "select k, n * 2 as n from input"},
        "reduce": {"sql": "select k, sum(n) as n from input group by k"},
    }
    output = {"path": "out/", "format": "csv", "compression": "none"}
    local.run(
        batch(
            input={"paths": ["in/"], "format": "jsonl"},
            shuffle={"by": ["k"]},
            output=output,
            **functions,
        )
    )
    assert sorted(local.files.lines("out")) == [b"a,6", b"b,", b"k,n"]


@pytest.mark.parametrize(
    ("rates", "limit", "cause"),
    [
        (RATES_CSV + "EUR,2\n", "1Gi", "table rates: rows 1 and 4 have the same currency"),
        (RATES_CSV + "CHF,high\n", "1Gi", "table rates: rates.csv, line 5"),
        (
            RATES_CSV + f"{'x' * 2**20},1\n" * 12,
            "64Mi",
            "table rates: it takes more than the 9 MiB",
        ),
    ],
    ids=["twice", "bad", "large"],
)
def test_a_table_that_cannot_be_used_fails_the_job_at_once(local, rates, limit, cause):
    write_orders(local, 3)
    local.files.write("rates.csv", rates)
    job = pipeline(
        [ORDERS],
        [step("all", "orders")],
        tables=[RATES_TABLE],
        onError="deadLetter",
        resources={"limits": {"memory": limit}},
    )
    assert cause in refusal(local, job)


HALVING = """
    import os, probe

    def halve(row, ctx):
        probe.mark("ran." + os.environ["mapreduce_task_attempt_id"])
        if os.environ["mapreduce_task_attempt_id"].startswith("round3"):
            probe.wait_for("go")
        ctx.count("moved", int(row["n"] > 1))
        rounds = row["rounds"] + ctx.table("one")[1]["n"]
        return {"k": row["k"], "n": max(1, row["n"] // 2), "rounds": rounds}
"""


def halving(site):
    site.files.write("src/a", jsonl({"k": k, "n": 2**k, "rounds": 0} for k in range(5)))
    site.files.write("one.csv", "n\n1\n")
    table = {
        "name": "one",
        "paths": ["one.csv"],
        "format": "csv",
        "key": "n",
        "schema": {"n": "int"},
    }
    steps = [step("half", "src", map=python("halve"), by=["k"], reducers=2), step("same", "half")]
    repeat = {
        "steps": ["half", "same"],
        "feed": {"src": "same"},
        "max": 9,
        "until": "counters.moved == 0",
    }
    outputs = [to_parquet("same"), to_parquet("src", path="early/")]
    return site.with_probe(
        pipeline(
            [rows_in("jsonl")],
            steps,
            outputs,
            app=HALVING,
            repeat=repeat,
            tables=[table],
            backupTasks=False,
        )
    )


def assert_halved(site):
    assert unordered(read_rows(site)) == [{"k": k, "n": 1, "rounds": 5} for k in range(5)]
    assert site.jobs[-1].status()["counters"]["moved"] == 4 + 3 + 2 + 1
    assert all(mark.endswith(".1") for mark in site.marks("ran.") if "round3" not in mark)


@pytest.mark.needs_pods
def test_a_round_goes_on_after_its_workers_are_killed_and_nothing_shows_before_the_end(site):
    job = site.start(halving(site))
    job.until(lambda: site.marks("ran.round3"), "the third round had begun")
    assert "round 3" in job.status()["progress"]
    assert site.files.visible("out") == site.files.visible("early") == []
    for worker in job.workers():
        job.signal(worker, SIGKILL)
    site.mark("go")
    job.succeeded()
    assert_halved(site)


def test_a_killed_run_resumes_inside_its_round_and_has_freed_the_first(local):
    def kept():
        return {run.parent.name for run in local.root.glob(".slatemill/job/*/stages/round*/*")}

    spec = halving(local)
    job = local.start(spec)
    job.until(lambda: local.marks("ran.round3"), "the third round had begun")
    job.until(lambda: kept() == {"round2-step2-map"}, "only what is read was kept")
    job.signal_coordinator(SIGKILL)
    job.close()
    local.mark("go")
    local.run(spec)
    assert_halved(local)


def test_a_table_that_a_round_makes_is_that_of_the_next(local):
    local.files.write("points/a", jsonl({"x": x} for x in [0, 1, 2, 10, 11, 30]))
    local.files.write("centres.jsonl", jsonl([{"c": 0, "at": 0.0}, {"c": 1, "at": 1.0}]))
    nearest = 'select x, (select arg_min(c, abs(x - "at")) from centres) as c from points'
    means = step(
        "means",
        "points",
        map={"sql": nearest},
        by=["c"],
        reduce={"sql": 'select c, avg(x) as "at" from points group by c'},
    )
    table = {"name": "centres", "paths": ["centres.jsonl"], "format": "jsonl"}
    local.run(
        pipeline(
            [rows_in("jsonl", "points")],
            [means],
            tables=[table],
            repeat={"steps": ["means"], "feed": {"centres": "means"}, "max": 3},
        )
    )
    assert unordered(read_rows(local)) == [{"c": 0, "at": 1.0}, {"c": 1, "at": 17.0}]


@pytest.mark.parametrize(
    ("steps", "spec", "cause"),
    [
        (
            [step("a", "b"), step("b", "src")],
            {},
            "spec.steps[0].from: b is no input and no earlier step; there are src",
        ),
        ([step("Src", "src")], {}, "the name Src is also that of another"),
        ([step("a", "src", reduce={"sql": "from src"})], {}, "spec.steps[0].shuffle.by: must list"),
        (
            [step("a", "src", by=["k"], reduce=python("f", batch=9))],
            {},
            "reduce.batch: is only for a map",
        ),
        (
            [step("a", "src")],
            {"repeat": {"steps": ["a"], "feed": {"x": "a"}, "max": 2}},
            "spec.repeat.feed.x",
        ),
        (
            [step("a", "src")],
            {"repeat": {"steps": ["a"], "feed": {"src": "a"}, "max": 2, "until": "moved <"}},
            "is not CEL",
        ),
        ([step("a", "src")], {"maxDeadLetters": 5}, "needs onError: deadLetter"),
        ([step("a", "src")], {"map": python("f")}, "or else spec.inputs, spec.steps"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_graph_is_refused_before_it_runs(local, steps, spec, cause):
    local.files.write("job.yaml", json.dumps(pipeline([rows_in("csv")], steps, **spec)))
    done = local.slatemill("check", "job.yaml")
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
