"""File sinks in the formats of a data lake."""

import gzip
import json
from datetime import UTC, datetime
from decimal import Decimal

import duckdb
import pyarrow.dataset
import pytest

from e2e.stream.faults import edit, end, kill, wait_for_new_epoch
from e2e.stream.jobs import (
    START,
    checkins,
    folder,
    halted,
    lines,
    read_sink,
    stream,
    wait_for_events,
)
from sites.local import LocalSite

READERS = {"parquet": "read_parquet", "csv": "read_csv", "jsonl": "read_json"}


def lake(source, **files):
    return stream(sources=[source], sinks=[{"from": "in", "files": {"path": "lake/", **files}}])


def select(local, columns, format="parquet"):
    if not local.files.visible("lake"):
        return []
    files = f"{READERS[format]}('{local.root}/lake/**/*.{format}*', hive_partitioning=true)"
    return sorted(duckdb.connect().sql(f"select {columns} from {files}").fetchall())


@pytest.mark.parametrize(
    ("format", "compression"), [("parquet", "zstd"), ("csv", "gzip"), ("jsonl", "zstd")]
)
def test_each_row_is_published_once_through_kills_and_can_be_read_at_any_moment(
    local, format, compression
):
    events = [it | {"ts": START + n * 30_000} for n, it in enumerate(checkins(6000))]
    local.files.write("in/a", lines(events))
    fields = {"partitionBy": ["date"], "rollAfter": "1s", "compression": compression}
    job = local.start(lake(folder(time="ts", maxRate=1200), format=format, **fields))
    for position, count in enumerate([1000, 3000]):
        wait_for_events(job, count)
        wait_for_new_epoch(job, kill(job, position))
        seen = select(local, "ts", format)
        assert len(set(seen)) == len(seen) >= count
    status = job.succeeded()

    def day(event):
        return datetime.fromtimestamp(event["ts"] / 1000, UTC).date()

    expected = [(it["ts"], it["user"], it["amount"], day(it)) for it in events]
    assert select(local, 'ts, "user", amount, date', format) == expected
    rolls = {name.split("/")[1].split("-")[0] for name in local.files.visible("lake")}
    assert 1 < len(rolls) < status["checkpoint"]["number"] / 2
    if format == "parquet":
        rows = pyarrow.dataset.dataset(local.root / "lake", partitioning="hive").to_table()
        assert sorted(rows["ts"].to_pylist()) == [it["ts"] for it in events]


def published(site):
    names = site.files.visible("lake")
    texts = [gzip.decompress(site.files.read(f"lake/{name}")) for name in names]
    return sorted(json.loads(row)["ts"] for text in texts for row in text.splitlines())


def test_committed_rows_wait_for_their_roll_and_come_out_when_the_job_is_stopped(site):
    events = checkins(300)
    spec = lake(folder(follow=True), format="jsonl", compression="gzip", rollAfter="1h")
    job = site.start(spec)
    for part in range(2):
        site.files.write(f"in/{part}", lines(events[part * 100 :][:100]))
        wait_for_events(job, 100 * (part + 1))
    assert published(site) == []
    if isinstance(site, LocalSite):
        end(site, job)
    else:
        job = site.start(spec | {"spec": spec["spec"] | {"suspend": True}})
        job.until(lambda: job.status()["phase"] == "Suspended" and not job.workers(), "it paused")
    assert published(site) == [it["ts"] for it in events[:200]]

    job = site.start(spec | {"spec": spec["spec"] | {"suspend": False}})
    site.files.write("in/2", lines(events[200:]))
    wait_for_events(job, 300)
    end(site, job)
    assert published(site) == [it["ts"] for it in events]


def test_a_sink_rolls_by_size(local):
    local.files.write("in/a", lines(checkins(3000)))
    job = local.start(lake(folder(follow=True, maxRate=1000), format="parquet", rollSize="20Ki"))
    job.until(lambda: local.files.visible("lake"), "a file was published")
    assert len(select(local, "ts")) >= 20 * 1024 / 60


def test_a_row_that_does_not_fit_follows_on_error_and_is_replayed_after_an_edit(local):
    spec = lake(folder(), format="parquet", schema={"price": "decimal(8,2)"})
    local.files.write("in/a", lines([{"n": 1, "price": 1.5}]))
    local.run(spec)
    local.files.write("in/b", lines([{"n": 2, "price": "free"}, {"n": 3, "tag": "x"}, 7, {"n": 4}]))
    assert "sink lake/" in halted(local, local.start(spec))
    spec["spec"]["onError"] = "deadLetter"
    local.run(spec)
    assert select(local, "n, price") == [(1, Decimal("1.50")), (4, None)]
    errors = sorted(it["value"]["error"] for it in read_sink(local, "state/dead-letters"))
    assert len(errors) == 3
    assert any("the column tag" in error and "`schema`" in error for error in errors)

    spec["spec"]["sinks"][0]["files"]["schema"]["tag"] = "varchar"
    spec["spec"]["state"]["replay"] = "first"
    local.run(spec)
    assert select(local, "n") == [(1,), (3,), (4,)]


def test_rows_that_fit_no_one_type_are_rolled_after_an_edit(local):
    spec = lake(folder(follow=True), format="parquet", rollAfter="1h")
    job = local.start(spec)
    for count, number in enumerate([2**53 + 1, 0.5], 1):
        local.files.write(f"in/{count}", lines([{"n": number}]))
        wait_for_events(job, count)
    job.close()
    job = local.start(spec)
    assert "column n" in halted(local, job)
    spec["spec"]["sinks"][0]["files"]["schema"] = {"n": "decimal(20,1)"}
    job = edit(local, job, spec)
    job.until(lambda: local.files.visible("lake"), "the rows were rolled")
    assert select(local, "n") == [(Decimal("0.5"),), (2**53 + 1,)]


def test_a_key_cannot_lead_a_partition_out_of_its_folder(local):
    keys = ["../up", "a/b", "é ="]
    local.files.write("in/a", lines({"k": key, "ts": START} for key in keys))
    local.run(lake(folder(key="k", time="ts"), format="parquet", partitionBy=["key", "hour"]))
    assert select(local, "key, k, hour") == [(key, key, 22) for key in sorted(keys)]
