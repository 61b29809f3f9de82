"""Functions of every form, in graphs of every shape, against sequential programs."""

import gzip
import time
from collections import Counter, defaultdict

import pytest

from e2e.batch.jobs import ONE_SLOT
from e2e.stream.jobs import (
    FORMS,
    assert_ledgers,
    assert_same,
    by_key,
    checkins,
    checkpointed,
    counter,
    folder,
    ledger_job,
    lines,
    read_sink,
    sink,
    step,
    stream,
)


def builtin(name, **args):
    return {"builtin": name, "args": args}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_sees_a_keys_events_in_source_order(site, form):
    events = checkins(20_000)
    site.files.write("in/1.jsonl", lines(events[:15_000]))
    site.files.write("in/2.jsonl.gz", gzip.compress(lines(events[15_000:]).encode()))
    job = site.start(ledger_job(form, folder(time="ts")))
    job.succeeded()
    assert_ledgers(site, job, events)
    results = read_sink(site)
    assert sorted((r["time"], r["key"]) for r in results) == [(e["ts"], e["user"]) for e in events]


def test_built_ins_that_share_two_sources_each_see_every_event(site):
    events = checkins(20_000)
    events[0]["amount"] = 2**70
    site.files.write("left/a", lines(event for event in events if event["user"] < "u4"))
    site.files.write("right/a", lines(event for event in events if event["user"] >= "u4"))
    steps = [
        step("users", "left right", map=builtin("keyBy", field="user")),
        step("count", "users", update=builtin("count")),
        step("sum", "users", update=builtin("sum", field="amount")),
        step("stats", "users", update=builtin("stats", field="amount")),
        step("last", "users", update=builtin("last")),
    ]
    site.run(stream(sources=[folder("left"), folder("right")], steps=steps, sinks=[sink("count")]))

    amounts = by_key({"key": event["user"], "value": event["amount"]} for event in events)
    stats = {
        user: {"count": len(paid), "sum": sum(paid), "min": min(paid), "max": max(paid)}
        for user, paid in amounts.items()
    }
    assert_same(checkpointed(site, "stats"), stats)
    for name in ["count", "sum"]:
        assert_same(checkpointed(site, name), {user: of[name] for user, of in stats.items()})
    assert_same(checkpointed(site, "last"), {event["user"]: event for event in events})
    counts = {user: list(range(1, len(paid) + 1)) for user, paid in amounts.items()}
    assert_same(by_key(read_sink(site)), counts)


def test_source_order_survives_a_second_exchange(local):
    app = """
        def number(event, slate, ctx):
            ctx.emit(event.value["amount"] % 5, [event.key, slate or 0], to="spread")
            ctx.count("numbered")
            return (slate or 0) + 1

        def gather(event, ctx):
            ctx.emit(event.key, event.value)
    """
    events = checkins(30_000)
    local.files.write("in/a", lines(events))
    steps = [
        step("number", "in", update={"python": "app:number"}, outputs=["spread"]),
        step("gather", "number.spread", map={"python": "app:gather"}),
        step("last", "gather", update=builtin("last")),
    ]
    job = local.start(
        stream(app=app, workers=3, sources=[folder(key="user")], steps=steps, sinks=[sink("last")])
    )
    job.succeeded()

    seen, expected = Counter(), defaultdict(list)
    for event in events:
        expected[str(event["amount"] % 5)].append([event["user"], seen[event["user"]]])
        seen[event["user"]] += 1
    assert_same(by_key(read_sink(local)), expected)
    assert counter(job, "numbered") == len(events)


COLLATZ = """
    def visit(event, slate, ctx):
        n = int(event.key)
        if n > 1:
            ctx.emit(3 * n + 1 if n % 2 else n // 2, None)
        return (slate or 0) + 1
"""


def collatz(site, starts, **spec):
    site.files.write("in/a", lines({"n": n} for n in starts))
    steps = [step("visits", "in visits", update={"python": "app:visit"})]
    return stream(app=COLLATZ, sources=[folder(key="n")], steps=steps, **spec)


def path_from(n):
    yield str(n)
    if n > 1:
        yield from path_from(3 * n + 1 if n % 2 else n // 2)


def test_a_cycle_runs_until_no_event_is_left(site):
    site.run(collatz(site, range(1, 100), maxHops=200))
    visits = Counter(key for start in range(1, 100) for key in path_from(start))
    assert_same(checkpointed(site, "visits"), visits)


def test_max_hops_cuts_off_only_the_event_that_goes_past_it(local):
    # From 6 the path has 9 numbers, and from 12 it has 10.
    job = collatz(local, [6, 12], maxHops=9, onError="deadLetter", sinks=[sink("visits.errors")])
    local.run(job)
    assert checkpointed(local, "visits") == Counter([*path_from(6), *path_from(12)][:-1])
    [letter] = read_sink(local)
    assert "maxHops" in letter["value"]["error"]


def test_text_lines_are_strings_and_stay_as_they_were(local):
    text = ['say "hi"\t\\', "", "naïve ☃", "{}"]
    local.files.write("in/a.txt", "\ufeff" + "\r\n".join(text))
    alone = {"workers": 1, "resources": ONE_SLOT}
    local.run(stream(sources=[folder(format="text")], sinks=[sink("in")], **alone))
    assert [event["value"] for event in read_sink(local)] == text


def test_max_rate_spreads_the_events_out(local):
    local.files.write("in/a", lines(checkins(3000)))
    began = time.monotonic()
    local.run(stream(sources=[folder(maxRate=1000)], sinks=[sink("in")]))
    # Only a lower bound, which a slow machine cannot break. A second's worth may come at once.
    assert time.monotonic() - began >= 2
    assert len(read_sink(local)) == 3000


def test_a_high_max_rate_holds_while_every_worker_reads(local):
    # Blocks of the short events have too many lines to be taken whole.
    for number, padding in enumerate(["", "x" * 50] * 2):
        events = (
            {"k": f"k{n % 7}"} | ({"pad": padding} if padding else {}) for n in range(100_000)
        )
        local.files.write(f"in/{number}", lines(events))
    steps = [step("counts", "in", update={"builtin": "count"})]
    began = time.monotonic()
    local.run(stream(sources=[folder(key="k", maxRate=100_000)], steps=steps, workers=3))
    assert time.monotonic() - began >= 3
    expected = Counter(f"k{n % 7}" for n in range(100_000))
    assert checkpointed(local, "counts") == {key: 4 * count for key, count in expected.items()}
