"""A stream's `code`, `pip` and `tables`, and maps with `batch` or `concurrency`."""

import zipfile
from collections import defaultdict

import pytest

from e2e.stream.faults import Load
from e2e.stream.jobs import (
    assert_same,
    by_key,
    checkins,
    folder,
    halted,
    lines,
    read_sink,
    sink,
    step,
    stream,
)

APP = """
    import asyncio
    import json
    import os
    import sys
    import threading

    class Converted:
        def __init__(self, ctx):
            self.rates = ctx.table("rates")

        def __call__(self, event, ctx):
            rate = self.rates.get(event.value["user"], {"rate": 0})["rate"]
            return event.value["user"], event.value["amount"] * rate

    def keep(event, slate, ctx):
        ctx.emit(event.key, event.value)
        return 0

    def check(event):
        if event.value["amount"] == 13:
            raise ValueError("unlucky")
        if event.value.get("fatal"):
            os._exit(1)
        return event.value["user"], event.value["amount"]

    def batched(events, ctx):
        ctx.count("largest" if len(events) == 50 else "smaller", len(events))
        assert len(events) <= 50
        return [check(event) for event in events]

    async def awaited_batch(events, ctx):
        await asyncio.sleep(0)
        return batched(events, ctx)

    class Awaited:
        running = 0

        def __init__(self, ctx):
            self.ctx = ctx

        async def __call__(self, event, _):
            self.running += 1
            await asyncio.sleep(event.value["amount"] / 50_000)
            self.ctx.count("largest" if self.running == 8 else "smaller")
            self.running -= 1
            self.ctx.emit(*check(event))

    def threaded(event, ctx):
        ctx.count("largest" if threading.active_count() > 2 else "smaller")
        yield check(event)

    def emitting(events, ctx):
        ctx.emit("k", 1)

    def short(events, ctx):
        return []

    if __name__ == "__main__":
        rows = map(json.loads, open(os.environ["slatemill_table_rates"]))
        rates = {row["user"]: row["rate"] for row in rows}
        for event in map(json.loads, sys.stdin):
            user, amount = event["value"]["user"], event["value"]["amount"]
            emitted = {"key": user, "value": amount * rates.get(user, 0)}
            print(json.dumps({"emit": [emitted]}), flush=True)
"""
CONVERTERS = {
    "python": {"python": "app:Converted"},
    "command": {"command": ["python3", "app.py"]},
    "rust": {"rust": "converted"},
}
RATES = {"name": "rates", "paths": ["rates.csv"], "format": "csv", "key": "user"}


def converting(form, source, **table):
    return stream(
        app=APP,
        image="localhost/rust-job:dev" if form == "rust" else None,
        sources=[source],
        tables=[RATES | {"schema": {"rate": "bigint"}} | table],
        steps=[step("paid", "in", map=CONVERTERS[form])],
        sinks=[sink("paid")],
    )


def write_rates(site, rate):
    site.files.write("rates.csv", "user,rate\n" + "".join(f"u{n},{rate}\n" for n in range(200)))


@pytest.mark.parametrize("form", CONVERTERS)
def test_a_table_changes_between_two_checkpoints_for_all_workers_at_once(local, form):
    load = Load(local, 9000, 3)
    load.events = [event | {"amount": 1} for event in load.events]
    write_rates(local, 2)
    job = local.start(converting(form, load.source, refresh="100ms"))
    load.feed(job)
    epoch = job.status()["epoch"]
    write_rates(local, 3)
    load.feed(job)
    job.until(lambda: any(it["value"] == 3 for it in read_sink(local)), "the table had changed")
    rates = defaultdict(set)
    for name in local.files.visible("out"):
        rates[name.split("-")[0]] |= {
            rate for rate in (2, 3) if b'"value":%d' % rate in local.files.read(f"out/{name}")
        }
    seen = [rate for checkpoint in sorted(rates) for rate in rates[checkpoint]]
    assert (len(seen), seen[0], seen[-1], seen) == (len(rates), 2, 3, sorted(seen))
    assert job.status()["epoch"] == epoch


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "rates.csv"),
        ("user,rate\nu1,1\nu1,2\n", "table rates: rows 1 and 2 have the same user"),
        ("user,rate\nu1,high\n", "rates.csv line 2"),
    ],
)
def test_a_table_that_is_wrong_halts_the_job_by_name(local, text, cause):
    local.files.write("in/a", lines(checkins(1)))
    if text:
        local.files.write("rates.csv", text)
    assert cause in halted(local, local.start(converting("python", folder())))


def write_project(home, word):
    """Its function needs a module in a folder, a binary file, and a wheel."""
    (home / "lib").mkdir(parents=True, exist_ok=True)
    (home / "lib/words.py").write_text(f"WORD = {word!r}")
    (home / "model.bin").write_bytes(b"\xff\x00")
    (home / "main.py").write_text(
        "import tiny\nfrom lib.words import WORD\n"
        "def tag(event, ctx):\n"
        "    return 'k', [WORD, tiny.NAME, open('model.bin', 'rb').read().hex()]\n"
    )
    with zipfile.ZipFile(home / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "NAME = 'tiny'")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.dist-info/RECORD", "")


def test_code_and_packages_are_in_place_and_follow_an_edit(local):
    local.env |= {"UV_OFFLINE": "1", "XDG_CACHE_HOME": str(local.home / "cache")}
    local.arguments += ["--code", str(local.home / "project")]
    steps = [step("tag", "in", map={"python": "main:tag"})]
    fields = {"sources": [folder()], "steps": steps, "sinks": [sink("tag")]}
    for word in ["first", "second"]:
        write_project(local.home / "project", word)
        local.files.write(f"in/{word}", lines([word] * 500))
        local.run(stream(pip=["tiny-1-py3-none-any.whl"], **fields))
    expected = [[word, "tiny", "ff00"] for word in ["first", "second"] for _ in range(500)]
    assert by_key(read_sink(local)) == {"k": expected}
    assert "resolving `pip`" in halted(local, local.start(stream(pip=["absent==0"], **fields)))


GROUPED = {
    "batch": {"python": "app:batched", "batch": 50},
    "both": {"python": "app:awaited_batch", "batch": 50, "concurrency": 4},
    "async": {"python": "app:Awaited", "concurrency": 8},
    "threads": {"python": "app:threaded", "concurrency": 8},
}


def grouped(function, **spec):
    steps = [step("m", "in", map=function), step("kept", "m", update={"python": "app:keep"})]
    return stream(app=APP, sources=[folder(time="ts")], steps=steps, sinks=[sink("kept")], **spec)


@pytest.mark.parametrize("mode", GROUPED)
def test_a_map_with_many_events_in_hand_keeps_their_order_and_times_and_finds_the_bad(local, mode):
    events = checkins(3000, 5)
    events[1234] |= {"amount": 1, "fatal": True}
    local.files.write("in/a", lines(events))
    counters = local.run(grouped(GROUPED[mode], onError="deadLetter"))["counters"]
    bad = [it["ts"] for it in events if it["amount"] == 13 or "fatal" in it]
    assert sorted(it["time"] for it in read_sink(local, "state/dead-letters")) == bad
    expected, found = defaultdict(list), defaultdict(list)
    for event in (it for it in events if it["ts"] not in bad):
        expected[event["user"]].append([event["ts"], event["amount"]])
    for event in read_sink(local):
        found[event["key"]].append([event["time"], event["value"]])
    assert_same(found, expected)
    assert counters["largest"] + counters["smaller"] == len(events) - len(bad)


@pytest.mark.parametrize("name", ["emitting", "short"])
def test_a_batch_must_give_one_result_for_each_event(local, name):
    local.files.write("in/a", lines(checkins(3)))
    job = local.start(grouped({"python": f"app:{name}", "batch": 2}))
    assert "one result for each event" in halted(local, job)
