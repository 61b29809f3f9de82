"""Rows as other tools write them, and as they read ours."""

import csv
import gzip
import io
from datetime import UTC, date, datetime, time
from decimal import Decimal

import duckdb
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from e2e.pipelines.jobs import (
    copy,
    jsonl,
    parquet,
    pipeline,
    python,
    read_json,
    read_rows,
    read_table,
    refusal,
    rows_in,
    step,
    to_parquet,
    unordered,
)

RICH = pa.table(
    {
        "id": pa.array([2**63 - 1, 2**53 + 1, None]),
        "small": pa.array([1, None, -3], pa.int16()),
        "price": pa.array(
            [Decimal("12345678901234567890.12"), None, Decimal("-0.01")], pa.decimal128(24, 2)
        ),
        "ratio": pa.array([0.5, None, 1e30], pa.float32()),
        "text": ['é\n\t"', "", None],
        "raw": [b"\0\xff", None, b""],
        "day": [date(1, 1, 1), date(2026, 1, 5), None],
        "clock": [time(1, 2, 3, 4), None, time()],
        "local": [datetime(9999, 12, 31), datetime(1500, 1, 1, 1), None],
        "instant": [datetime(2026, 1, 5, tzinfo=UTC), None, datetime(1970, 1, 1, tzinfo=UTC)],
        "tags": [["a", None], [], None],
        "nested": [{"a": 1, "b": [{"c": True}]}, None, {"a": None, "b": None}],
        "pairs": pa.array([[("k", 1)], None, []], pa.map_(pa.string(), pa.int32())),
    }
)


@pytest.mark.parametrize("shuffle", [None, ["id"]])
def test_every_type_comes_back_in_every_tool(local, shuffle):
    for codec in ["none", "snappy", "gzip", "brotli", "zstd", "lz4"]:
        local.files.write(f"src/{codec}.parquet", parquet(RICH, compression=codec))
    duckdb.from_arrow(RICH).to_parquet(str(local.root / "src/duckdb.parquet"))
    polars.read_parquet(local.root / "src/none.parquet").drop("pairs", "clock").write_parquet(
        local.root / "polars.parquet"
    )
    local.run(pipeline([rows_in("parquet")], [step("all", "src", by=shuffle)]))

    found, parts = read_table(local), str(local.root / "out/*.parquet")
    assert [str(it.type).replace("element", "item") for it in found.schema][:-1] == [
        str(it.type) for it in RICH.schema
    ][:-1]
    assert unordered(found.to_pylist()) == unordered(RICH.to_pylist() * 7)
    assert (
        duckdb.read_parquet(parts).types
        == duckdb.read_parquet(str(local.root / "src/none.parquet")).types
    )
    assert (
        polars.read_parquet(parts).schema
        == polars.read_parquet(local.root / "src/none.parquet").schema
    )

    local.run(copy(rows_in("parquet", paths=["polars.parquet"]), "polars"))
    assert read_rows(local) == RICH.drop_columns(["pairs", "clock"]).to_pylist()


def test_int96_is_read_far_outside_the_range_of_nanoseconds(local):
    table = pa.table({"at": RICH["local"], "all": [[datetime(3000, 1, 1)], None, []]})
    local.files.write("src/a", parquet(table, flavor="spark", store_schema=False))
    assert pq.ParquetFile(local.root / "src/a").schema.column(0).physical_type == "INT96"
    local.run(copy(rows_in("parquet")))
    assert read_rows(local) == table.to_pylist()


def test_columns_that_were_added_or_widened_over_time_are_one_schema(local):
    local.files.write("src/1", parquet(pa.table({"n": pa.array([1], pa.int32()), "s": [{"a": 1}]})))
    local.files.write("src/2", parquet([{"new": "x", "n": 2**40, "s": {"b": "y", "a": 2}}]))
    local.run(copy(rows_in("parquet")))
    assert read_rows(local) == [
        {"n": 1, "s": {"a": 1, "b": None}, "new": None},
        {"n": 2**40, "s": {"a": 2, "b": "y"}, "new": "x"},
    ]

    local.files.write("src/3", parquet([{"n": "text"}]))
    message = local.start(copy(rows_in("parquet"), "clash")).failed()
    assert "src/3: the column n is bigint in some rows and varchar in others" in message


def test_where_and_columns_leave_folders_and_row_groups_unread(local):
    rows = [{"n": n, "text": f"row {n}"} for n in range(400)]
    whole = bytearray(parquet(rows, row_group_size=100, compression="none"))
    first = pq.ParquetFile(io.BytesIO(whole)).metadata.row_group(0)
    whole[4 : 4 + first.total_byte_size] = bytes(first.total_byte_size)
    local.files.write("src/day=2026-01-05/a.parquet", bytes(whole))
    local.files.write("src/day=2026-01-04/a.parquet", b"not Parquet at all")
    where = "value.day >= '2026-01-05' && 250 <= value.n && value.n % 50 == 0"
    local.run(
        copy(rows_in("parquet", where=where, columns=["day", "text"], schema={"day": "date"}))
    )
    assert read_rows(local) == [
        {"day": date(2026, 1, 5), "text": f"row {n}"} for n in (250, 300, 350)
    ]


@pytest.mark.parametrize("where", ["value.n == 1", "1 != value.n", "!(value.year in [2026])"])
def test_where_refuses_to_compare_text_with_a_number(local, where):
    local.files.write("src/year=2026/a.csv", "n\n1\n2\n")
    job = local.start(copy(rows_in("csv", where=where)))
    job.until(lambda: job.outcome() == "Failed", "it was refused")
    assert "which holds text, with a number" in job.events()


CLEAN = 'name,note,n\nZoë,"a, b",1\nBob,"two\nlines",\n'
SAVED = {
    "clean": CLEAN.encode(),
    "semicolons": b'name;note;n\r\nZo\xc3\xab;a, b;1\r\nBob;"two\r\nlines";\r\n',
    "tabs": 'name\tnote\tn\nZoë\ta, b\t1\nBob\t"two\nlines"\t\n'.encode("utf-16"),
    "mark": f"\ufeff{CLEAN}".encode(),
    "noted": b'sep=|\nname|note|n\nZo\xc3\xab|a, b|1\nBob|"two\nlines"|',
    "empty rows": b'\nname,note,n,\n,,,\nZo\xc3\xab,"a, b",1,\n\nBob,"two\nlines",,\n,,,\n',
    "compressed": gzip.compress(CLEAN.encode()),
}


def test_csv_as_spreadsheets_save_it_gives_the_clean_rows(local):
    for name, saved in SAVED.items():
        local.files.write(f"src/{name}.csv", saved)
    local.run(copy(rows_in("csv", schema={"n": "integer"})))
    clean = [
        {"name": "Zoë", "note": "a, b", "n": 1},
        {"name": "Bob", "note": "two\nlines", "n": None},
    ]
    assert read_rows(local) == clean * len(SAVED)


@pytest.mark.parametrize(
    ("format", "content", "settings", "cause"),
    [
        ("csv", f"Report,,\n{CLEAN}", {}, "if a title stands above the header, set skipLines"),
        ("csv", "Sales report\n\na;b\n1;2\n", {}, "set skipLines"),
        ("csv", "# Exported 1 May, 2026\na,b,c\n1,2,3\n", {}, "comments stand above the header"),
        ("csv", "d\n", {"schema": {"d": "date"}, "where": "value.d > '2026-1-1'"}, "holds a date"),
        ("csv", 'a,b\n1,"open\n2,3\n', {}, "a quote in it is never closed"),
        ("csv", "a,b\n1,2\n\n1,2,3\n", {}, "src/f, line 4: its number of fields is 3, and not 2"),
        ("csv", 'a, b\n1,  "x"\n', {}, "line 2: a space stands before an opening quote"),
        ("csv", '"a", "b"\n', {}, "in its header, a space stands before an opening quote"),
        ("csv", b"a\ncaf\xe9\n", {}, "set `encoding`"),
        (
            "csv",
            "a\n1\n1.5\n",
            {"schema": {"a": "bigint"}},
            "line 3: a value in the column a is not a bigint",
        ),
        ("csv", "a,b\n", {"columns": ["c"]}, "names the column c, but the rows have only: a, b"),
        ("csv", "a\n1\n", {"where": "value.a > 0"}, "`where` cannot be evaluated"),
        ("jsonl", '{"a": 1}\n{"a": 1\n', {}, "src/f, line 2: its JSON ends too soon"),
        ("jsonl", '{"a": 1.5}\n', {"schema": {"a": "bigint"}}, "line 1: a value in the column a"),
        ("jsonl", '{"a": 1}\n{"a": "x"}\n', {}, "the column a is bigint in some rows and varchar"),
        ("jsonl", '{"a": 0.5}\n{"a": 9007199254740993}\n', {}, "neither a bigint nor a double"),
        ("parquet", parquet([{"a": 1}])[:-9], {}, "src/f: it is not Parquet, or is cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_what_cannot_be_read_is_refused_with_its_cause(local, format, content, settings, cause):
    local.files.write("src/f", content)
    assert cause in refusal(local, copy(rows_in(format, **settings)))


def test_quoted_line_ends_work_at_any_split_size(local):
    rows = [{"n": str(n), "text": f'{n},"a"\n' * (n % 4) + '5" nail'} for n in range(60)]
    text = io.StringIO()
    writer = csv.DictWriter(text, ["n", "text"])
    writer.writeheader()
    writer.writerows(rows)
    local.files.write("src/a.csv", "A title\n" + text.getvalue())
    for size in [23, 100, 700]:
        status = local.run(
            copy(rows_in("csv", splitSize=size, skipLines=1), f"at-{size}", format="csv")
        )
        parts = local.files.parts("out").values()
        assert [row for part in parts for row in csv.DictReader(io.StringIO(part.decode()))] == rows
        assert status["tasks"]["steps"][0]["map"]["total"] > 1


def test_a_space_after_each_comma_is_dropped_only_if_the_header_has_them_too(local):
    local.files.write("src/a", "n, s,\n1, x y,\n")
    local.files.write("src/b", "n,s\n2, z\n")
    local.run(copy(rows_in("csv", schema={"n": "bigint"})))
    assert read_rows(local) == [{"n": 1, "s": "x y"}, {"n": 2, "s": " z"}]


def test_csv_with_no_header_is_named_by_columns(local):
    local.files.write("src/a", "1|x\n2|y\n")
    dialect = {"header": False, "delimiter": "|"}
    local.run(copy(rows_in("csv", csv=dialect, columns=["n", "s"], schema={"n": "bigint"})))
    assert read_rows(local) == [{"n": 1, "s": "x"}, {"n": 2, "s": "y"}]


def test_json_has_the_types_of_all_its_rows_and_not_of_a_sample(local):
    local.files.write("src/a", jsonl([{"n": n, "big": 2**63 + n} for n in range(300)]))
    local.files.write(
        "src/b", '[\n {"n": 0.5,\n "late": {"x": [1]}, "exact": 12345678901234567.89}\n]'
    )
    local.run(copy(rows_in("jsonl", splitSize=1000, schema={"exact": "decimal(20,2)"})))
    first, *_, last = read_rows(local)
    assert first == {"exact": None, "n": 0.0, "big": 2**63, "late": None}
    assert last == {
        "exact": Decimal("12345678901234567.89"),
        "n": 0.5,
        "big": None,
        "late": {"x": [1]},
    }


def test_irregular_json_passes_through_python_as_it_is(local):
    rows = [{"a": 1}, {"a": "x", "b": {"k": [1, "y"]}}, {"a": 2**70}]
    local.files.write("src/kind=new/a", jsonl(rows))
    steps, app = [step("same", "src", map=python("same"))], "def same(row, ctx): return row"
    local.run(
        pipeline(
            [rows_in("jsonl", where="value.a != 1")],
            steps,
            [to_parquet("same", format="jsonl")],
            app=app,
        )
    )
    assert read_json(local) == [row | {"kind": "new"} for row in rows[1:]]


def test_a_partition_value_stays_in_its_folder_and_reads_back(local):
    values = ["../../up", "a/b", "", None, "NULL", "__HIVE_DEFAULT_PARTITION__", ".", "100%", "é=1"]
    rows = [{"n": n, "k": value} for n, value in enumerate(values)]
    local.files.write("src/a", parquet(rows))
    local.run(copy(rows_in("parquet"), partitionBy=["k"]))
    names = local.files.names("out")
    assert len(names) == len(values) + 1
    assert all(
        name.count("/") == 1 and name.startswith("k=") for name in names if name != "_SUCCESS"
    )
    local.run(copy(rows_in("parquet", "out"), "back", path="back/"))
    assert unordered(read_rows(local, "back")) == rows
    by_duckdb = duckdb.sql(f"select n, k from '{local.root}/out/*/*.parquet' order by n").fetchall()
    assert [by_duckdb[n][1] for n in (0, 1, 3, 7, 8)] == [values[n] for n in (0, 1, 3, 7, 8)]


def test_overwrite_replaces_only_the_partitions_that_were_written(site):
    site.files.write("out/k=a/part-00000-spark.snappy.parquet", parquet([{"n": 0}]))
    site.files.write("out/k=b/part-00007.parquet", parquet([{"n": 0}]))
    site.files.write("src/a", parquet([{"k": "a", "n": 1}, {"k": "c", "n": 2}]))
    site.run(copy(rows_in("parquet"), partitionBy=["k"]))
    kept = ["k=a/part-00000.parquet", "k=b/part-00007.parquet", "k=c/part-00000.parquet"]
    assert site.files.names("out") == ["_SUCCESS", *kept]


def test_an_input_may_be_empty_only_if_it_says_so(local):
    source = rows_in("csv", schema={"n": "bigint"})
    assert "no file matches" in refusal(local, copy(source))
    count = step("count", "src", by=[], reduce={"sql": "select count(n) as n from src"})
    local.run(pipeline([source | {"allowEmpty": True}], [count], name="empty"))
    assert read_rows(local) == [{"n": 0}]


@pytest.mark.parametrize(
    ("compression", "codec"), [(None, "SNAPPY"), ("none", "UNCOMPRESSED"), ("zstd", "ZSTD")]
)
def test_parquet_has_the_codec_that_was_asked_for(local, compression, codec):
    local.files.write("src/a", parquet([{"n": 1}]))
    local.run(copy(rows_in("parquet"), **({"compression": compression} if compression else {})))
    written = pq.ParquetFile(io.BytesIO(local.files.read("out/part-00000.parquet")))
    assert written.metadata.row_group(0).column(0).compression == codec
