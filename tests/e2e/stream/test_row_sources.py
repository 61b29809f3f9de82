"""Sources of CSV, Parquet, JSON arrays and whole files."""

import base64
import gzip
import io
import json

import pyarrow
import pyarrow.parquet
import pytest

from e2e.stream import timed
from e2e.stream.faults import kill, wait_for_new_epoch
from e2e.stream.jobs import (
    assert_ledgers,
    checkins,
    counter,
    folder,
    halted,
    ledger_job,
    lines,
    read_sink,
    sink,
    step,
    stream,
    wait_for_events,
)


def parquet(events):
    pyarrow.parquet.write_table(
        pyarrow.Table.from_pylist(events), out := io.BytesIO(), row_group_size=500
    )
    return out.getvalue()


def csv(events):
    """Each row takes two lines."""
    rows = [[*events[0], "note"], *([*it.values(), '"a\r\nb"'] for it in events)]
    return "".join(";".join(map(str, row)) + "\r\n" for row in rows).encode("utf-8-sig")


ENCODINGS = {
    "parquet": ("parquet", parquet),
    "csv": ("csv", csv),
    "compressed csv": ("csv", lambda events: gzip.compress(csv(events))),
    "lines of json": ("jsonl", lines),
    "json array": ("jsonl", lambda events: json.dumps(events, indent=1)),
}
TYPES = {"ts": "bigint", "amount": "bigint"}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_each_row_counts_once_and_in_order_through_a_kill(local, encoding):
    (format, encode), events = ENCODINGS[encoding], checkins(5000)
    for name, part in [("a", events[:4000]), ("b", events[4000:])]:
        local.files.write(f"in/{name}", encode(part))
    fields = {"columns": ["user", "amount", "ts"], "schema": TYPES, "where": "value.amount >= 10"}
    job = local.start(ledger_job("rust", folder(format=format, maxRate=3000, **fields)))
    wait_for_events(job, 1)
    wait_for_new_epoch(job, kill(job))
    job.succeeded()
    assert_ledgers(local, job, [it for it in events if it["amount"] >= 10])


@pytest.mark.parametrize("encoding", ["parquet", "csv"])
def test_files_that_overlap_in_time_are_merged(local, encoding):
    (format, encode), events = ENCODINGS[encoding], checkins(30_000, 5)
    for host in range(3):
        local.files.write(f"in/{host}", encode(events[host::3]))
    source = folder(format=format, schema=TYPES, key="user", time="ts")
    steps = [step("n", "in", window={"size": "1s"}, update={"builtin": "count"})]
    local.run(stream(sources=[source], steps=steps, sinks=[sink("n")]))
    expected = {window: len(own) for window, own in timed.windows(events, 1000).items()}
    assert timed.results(local, "out") == expected


def copying(**source):
    return stream(sources=[folder(**source)], sinks=[sink("in")])


def values(local):
    return timed.canonical(it["value"] for it in read_sink(local))


def test_an_edit_to_the_schema_goes_on_in_the_middle_of_a_file(local):
    local.files.write(
        "in/day=1/a.csv", "n,code\n" + "".join(f"{n},{n}\n" for n in range(900)) + "900,x"
    )
    job = local.start(copying(format="csv", schema={"n": "bigint", "code": "bigint"}, maxRate=600))
    message = halted(local, job)
    assert "a.csv line 902" in message
    assert "code" in message
    assert counter(job) > 0
    local.run(copying(format="csv", schema={"n": "bigint"}, columns=["n", "day"]))
    rows = [it["value"] for it in read_sink(local)]
    assert sorted((row["n"], row["day"]) for row in rows) == [(n, "1") for n in range(901)]


def test_a_csv_log_may_grow_and_rotate(local):
    local.files.write("in/log.csv", "n,text\n1,one\n2,tw")
    job = local.start(copying(format="csv", follow=True))
    wait_for_events(job, 1)
    with (local.root / "in/log.csv").open("a") as log:
        log.write("o\n3,three\n")
    wait_for_events(job, 3)
    (local.root / "in/log.csv").rename(local.root / "in/log.1.csv")
    local.files.write("in/log.csv", "n,text\n4,four\n")
    job.until(lambda: len(values(local)) >= 4, "the new file was read")
    words = enumerate(["one", "two", "three", "four"], 1)
    assert values(local) == timed.canonical({"n": str(n), "text": text} for n, text in words)


def test_an_array_that_has_grown_is_read_on_from_where_it_was(local):
    for count in [2, 5]:
        local.files.write("in/a.json", json.dumps([{"n": n} for n in range(count)]))
        local.run(copying(format="jsonl"))
    assert values(local) == timed.canonical({"n": n} for n in range(5))


def test_rows_that_cannot_be_events_are_dead_letters_and_stay_so_when_replayed(local):
    local.files.write("in/a", parquet([{"x": 1.0}, {"x": float("nan")}, {"x": 3.0}]))
    local.files.write("more/a", lines([{"x": "one"}, {"x": 2}, [3]]))
    spec = copying(format="parquet")
    spec["spec"]["sources"].append(folder("more", format="jsonl", schema={"x": "bigint"}))
    spec["spec"]["sinks"].append(sink("more"))
    spec["spec"]["onError"] = "deadLetter"
    local.run(spec)
    origins = sorted(it["value"]["origin"] for it in read_sink(local, "state/dead-letters"))
    assert origins == ["in/a line 2", "more/a line 1", "more/a line 3"]
    spec["spec"]["state"]["replay"] = "again"
    assert local.run(spec)["counters"]["deadLetters"] == 6
    assert values(local) == timed.canonical([{"x": 1.0}, {"x": 2}, {"x": 3.0}])


def test_a_whole_file_is_one_event(local):
    files = {"in/a": b"one\ntwo", "in/b": b"\x00\xff" * 100_000}
    for name, content in files.items():
        local.files.write(name, content)
    local.run(copying(format="bytes", key="file"))
    found = {it["key"]: base64.b64decode(it["value"]["content"]) for it in read_sink(local)}
    assert found == files


def test_a_file_of_another_format_halts_the_job_by_name(local):
    local.files.write("in/a.csv", "n\n1\n")
    assert "a.csv: it is not Parquet" in halted(local, local.start(copying(format="parquet")))
