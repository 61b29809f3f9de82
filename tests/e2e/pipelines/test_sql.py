"""No query that is let through gives an answer that depends on how its rows are divided."""

import random
from collections import Counter

import duckdb
import pyarrow as pa
import pytest
from slatemill_host import JobError
from slatemill_sql_rules import check
from slatemill_sql_tree import Catalog

from e2e.pipelines.jobs import (
    jsonl,
    parquet,
    pipeline,
    python,
    read_rows,
    read_table,
    refusal,
    rows_in,
    step,
)

CATALOG = Catalog(duckdb.connect())


def is_allowed(query, part="reduce", by=("k",), combiner=None):
    try:
        check(CATALOG, query, part, ["a", "b"], ["t"], by, combiner)
    except JobError:
        return False
    return True


def draw_rows(pick, count):
    values = [None, 0, 1, 2, 3]
    return pa.table({name: pa.array(pick.choices(values, k=count), pa.int64()) for name in "kjv"})


def draw_query(pick, depth):
    """Any query that gives the columns k, j and v. Many depend on how the rows are divided."""
    if depth == 0:
        return f"select {pick.choice(['*', 'k, j, v'])} from {pick.choice('aaabbt')}"
    one, other = (draw_query(pick, pick.randrange(depth)) for _ in range(2))
    key, side = pick.choice(["k", "k", "k", "j", "k, j", "k % 2"]), pick.choice("xxy")
    join = pick.choice(["join", "left join", "right join", "full join"])
    on = pick.choice(
        [
            "using (k)",
            "using (j)",
            "on x.k = y.k",
            "on x.k = y.j",
            "on x.k = y.k or x.v = 1",
            "on y.k is not distinct from x.k",
        ]
    )
    return pick.choice(
        [
            f"select * from ({one}) where v > 0",
            f"select j as k, k as j, v from ({one})",
            f"select * replace (v as k) from ({one})",
            f"select k, j, v from ({one}) x(j, k, v)",
            f"with a as ({one}) {other}",
            f"select distinct * from ({one})",
            f"select distinct on ({key}) * from ({one}) order by k, j, v",
            f"select * from ({one}) order by all limit 3",
            f"select min(k) as k, max(j) as j, sum(v)::bigint as v from ({one}) group by {key}",
            f"select k, count(*) as j, max(v) as v from ({one}) group by"
            f" {pick.choice(['k', 'all', '1', 'rollup (k)', 'k, j'])}",
            f"select 0 as k, 0 as j, round(geomean(v + 1))::bigint as v from ({one})",
            f"select k, j, (sum(v) over (partition by {key}))::bigint as v from ({one})",
            f"select * from ({one}) qualify rank() over (partition by {key} order by v) = 1",
            f"select {side}.k, x.j, y.v from ({one}) x {join} ({other}) y {on}",
            f"select k, x.j, y.v from ({one}) x {join} ({other}) y using (k)",
            f"select x.* from ({one}) x {pick.choice(['semi', 'anti'])} join ({other}) y {on}",
            f"select * from ({one}) where j in (select j from ({other}))",
            f"select k, j, (select max(v) from ({other})) as v from ({one})",
            f"({one}) {pick.choice(SET_OPERATIONS)} ({other})",
        ]
    )


def answer(connection, query, relations):
    for name, rows in relations.items():
        connection.register(name, rows)
    return Counter(connection.sql(query).fetchall())


@pytest.mark.parametrize("part", ["map", "reduce"])
def test_an_allowed_query_gives_duckdbs_answer_however_the_rows_are_divided(part):
    pick, connection, allowed = random.Random(part), duckdb.connect(config={"threads": 1}), 0
    while allowed < 200:
        query = draw_query(pick, pick.randint(1, 3))
        if not is_allowed(query, part):
            continue
        allowed += 1
        whole = {"a": draw_rows(pick, 14), "b": draw_rows(pick, 9), "t": draw_rows(pick, 5)}
        divided = Counter()
        homes = {key: pick.randrange(3) for key in [None, 0, 1, 2, 3]}
        tasks = {
            name: [
                homes[key] if part == "reduce" else pick.randrange(3)
                for key in whole[name]["k"].to_pylist()
            ]
            for name in "ab"
        }
        for task in range(3):
            own = {name: whole[name].filter([it == task for it in tasks[name]]) for name in "ab"}
            divided += answer(connection, query, whole | own)
        assert divided == answer(connection, query, whole), query


def test_jobs_give_duckdbs_answer_at_any_split_size_and_number_of_reducers(local):
    pick, connection = random.Random(0), duckdb.connect()
    whole = {"a": draw_rows(pick, 200), "b": draw_rows(pick, 30), "t": draw_rows(pick, 5)}
    for name, rows in whole.items():
        local.files.write(f"{name}/f", parquet(rows, row_group_size=20))
    queries = [it for it in (draw_query(pick, 2) for _ in range(60)) if is_allowed(it)][:12]
    table = rows_in("parquet", "t")
    for size, reducers in [(1, 3), ("1Mi", 1)]:
        steps = [
            step(f"q{n}", "a", "b", by=["k"], reduce={"sql": it}, reducers=reducers)
            for n, it in enumerate(queries)
        ]
        outputs = [
            {"from": it["name"], "path": f"{reducers}/{it['name']}/", "format": "parquet"}
            for it in steps
        ]
        local.run(
            pipeline(
                [rows_in("parquet", name, splitSize=size) for name in "ab"],
                steps,
                outputs,
                f"with-{reducers}",
                tables=[table],
            )
        )
        for n, query in enumerate(queries):
            found = Counter(
                tuple(row.values()) for row in read_table(local, f"{reducers}/q{n}").to_pylist()
            )
            assert found == answer(connection, query, whole), query


SET_OPERATIONS = ["union all", "union", "except", "intersect all", "union all by name"]
SUMS = "select k, j, sum(v) as v from a group by k, j"


@pytest.mark.parametrize(
    ("query", "part", "combiner", "is_right"),
    [
        (
            "select a.*, t.v as w from a left join t using (j) where j in (select j from t)",
            "map",
            None,
            True,
        ),
        ("select k, unnest([j, v]) from a, range(3)", "map", None, True),
        ("select k, random() from a", "map", None, False),
        ("select k, current_date from a", "map", None, False),
        ("select * from a using sample 10%", "map", None, False),
        ("select * from 'other.parquet'", "map", None, False),
        ("select * from a, read_csv('other.csv')", "map", None, False),
        ("select (select sum(a.v)) from a", "map", None, False),
        ("select (select sum(a.v) from t limit 1) from a", "map", None, False),
        ("select 1; select 2", "map", None, False),
        ("copy a to 'x'", "map", None, False),
        (
            "select a.k as key, count(*) from a join b on a.k = b.k and a.j < b.j group by key",
            "reduce",
            None,
            True,
        ),
        ("select * from a asof join b using (k, j)", "reduce", None, True),
        ("select * from a asof join b using (j, k)", "reduce", None, False),
        ("select k, count(*) from (select * from t, a) group by k", "reduce", None, False),
        (SUMS, "combine", None, True),
        ("select k, count(v) as v from a group by k", "combine", None, False),
        ("select k, sum(v) as total from a group by k", "combine", None, False),
        (
            "select k, sum(v) as v, count(distinct j) from a group by k having v > 0",
            "reduce",
            SUMS,
            True,
        ),
        ("select k, count(*) from a group by k", "reduce", SUMS, False),
        ("select k, max(v) from a group by k", "reduce", SUMS, False),
        ("select k, sum(v) from a where v > 1 group by k", "reduce", SUMS, False),
        ("select * from a", "reduce", SUMS, False),
    ],
)
def test_each_rule(query, part, combiner, is_right):
    assert is_allowed(query, part, combiner=combiner) == is_right


def test_a_refusal_gives_the_mend_before_any_work(local):
    local.files.write("src/a", parquet([{"k": 1, "j": 2}]))
    count = {"sql": "select j, count(*) from src group by j"}
    assert "do that in `reduce`" in refusal(
        local, pipeline([rows_in("parquet")], [step("n", "src", map=count)])
    )
    job = pipeline([rows_in("parquet")], [step("n", "src", by=["k"], reduce=count)], name="reduces")
    assert "the reduce of step n: sql: a reducer sees one partition at a time" in refusal(
        local, job
    )


def test_an_outer_aggregate_that_only_names_reveal_is_refused(local):
    local.files.write("src/a", parquet([{"k": 1}, {"k": 2}]))
    total = {"sql": "select (select sum(k) from range(1)) as total from src"}
    job = local.start(pipeline([rows_in("parquet")], [step("n", "src", map=total)]))
    job.until(lambda: job.outcome() == "Failed", "it was refused")
    assert "every task would give one" in job.events()


def test_a_query_spills_what_its_memory_does_not_hold(local):
    count = 1_500_000
    duckdb.sql(f"select md5(range::text) || md5(range::text) as k from range({count})").to_parquet(
        str(local.root / "a")
    )
    distinct = step(
        "n", "src", by=[], reduce={"sql": "select count(*) as n from (select distinct k from src)"}
    )
    local.run(
        pipeline(
            [rows_in("parquet", paths=["a"])], [distinct], resources={"limits": {"memory": "256Mi"}}
        )
    )
    assert read_table(local)["n"].to_pylist() == [count]


def by_sql(local, rows, *steps, **spec):
    local.files.write("src/a", jsonl(rows))
    return pipeline([rows_in("jsonl", splitSize=10)], list(steps), **spec)


def test_a_sum_of_integers_stays_an_integer(local):
    rows = [{"k": 1, "v": 4}, {"k": 1, "v": 5}, {"k": 2, "other": 0}]
    combine = {"sql": "select k, sum(v) as v from src group by k; -- a note"}
    reduce = {"sql": "select k, sum(v) // 2 as v from src group by k order by k"}
    local.run(by_sql(local, rows, step("a", "src", by=[], combine=combine, reduce=reduce)))
    assert repr(read_rows(local)) == repr([{"k": 1, "v": 4}, {"k": 2, "v": None}])

    total = step(
        "a",
        "src",
        by=[],
        map={"sql": "from src where 'é;' != ''; -- all"},
        combine=combine,
        reduce=combine,
    )
    job = local.start(by_sql(local, [{"k": 1, "v": 2**62}] * 2, total, name="large"))
    job.failed()
    assert "cast it to decimal(38,0)" in job.events()


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("select count(*) as n, sum(v) as v from none", [{"n": 0, "v": None}]),
        (
            "select k, v, k + 1 as j, j as i from src left join none using (k)",
            [{"k": 1, "v": None, "j": 2, "i": 2}],
        ),
        ("select s.k, t.v from src s left join t on s.k = t.k", [{"k": 1, "v": None}]),
    ],
)
def test_a_result_with_no_rows_has_the_columns_that_are_asked_of_it(local, query, expected):
    sources = [name for name in ("src", "none") if name in query]
    steps = (
        step("none", "src", map=python("f")),
        step("a", *sources, by=["k"] if "using" in query else [], reduce={"sql": query}),
    )
    spec = {"app": "def f(row, ctx): pass", "tables": [{"name": "t", "from": "none"}]}
    local.run(by_sql(local, [{"k": 1}], *steps, **spec))
    assert read_rows(local) == expected


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("select v from src", "v and V of src are one name"),
        ("select age(t) from src", "age differs"),
    ],
)
def test_what_sql_would_answer_by_chance_is_refused(local, query, cause):
    job = by_sql(local, [{"v": 1}, {"V": 2}], step("a", "src", map={"sql": query}))
    assert cause in local.start(job).failed()


def test_text_with_few_values_is_plain_text_to_a_query_however_its_files_store_it(local):
    pick = random.Random(0)

    def draw(modes, kind):
        column = pa.array(pick.choices(modes, k=3000), pa.string()).cast(kind)
        return pa.table({"mode": column, "n": range(3000)})

    few, many = [None, "", "air", "sea", "Sea"], [f"s{n}" for n in range(9000)]
    tables = [draw(few, pa.string()), draw(many, pa.string()), draw([None], pa.string())]
    tables.append(draw(few, pa.dictionary(pa.int8(), pa.string())))
    files = [parquet(table, row_group_size=1000) for table in tables]
    # So many small files share tasks, in which each kind comes first and after others.
    chosen = pick.choices(range(len(files)), k=201)
    for number, index in enumerate(chosen):
        local.files.write(f"src/{number:03}", files[index])
    query = """
        select mode, typeof(mode) as type, upper(mode) as loud, n from src
        where n % 500 = 0 and (mode is null or mode >= 's' or mode in ('', 'road'))
    """
    local.run(pipeline([rows_in("parquet")], [step("picked", "src", map={"sql": query})]))
    plain = pa.concat_tables(tables[index].cast(tables[0].schema) for index in chosen)
    assert read_table(local) == duckdb.from_arrow(plain).query("src", query).to_arrow_table()
