"""`window`: the answer of a sequential program over the sorted events, whatever happens."""

import json
from datetime import datetime
from random import Random
from zoneinfo import ZoneInfo

import duckdb
import pytest

from e2e.stream.client import Client
from e2e.stream.faults import carry_on, end, kill, wait_for_new_epoch
from e2e.stream.jobs import (
    POSTS,
    START,
    assert_same,
    counter,
    halted,
    lines,
    read_sink,
    sink,
    step,
    stream,
    wait_for_events,
    wait_until_ready,
)
from e2e.stream.timed import (
    MAX_DELAY,
    arriving,
    bids,
    duckdb_table,
    results,
    sessions,
    source,
    windows,
    write,
)

APP = """
    def numbers(event, slate, ctx):
        ctx.emit(event.key, "left out")
        if event.value.get("bad"):
            raise ValueError("bad")
        return [*(slate or []), event.value["n"]]

    def items_seen(event, slate, ctx):
        is_new = event.value["item"] not in ctx.items
        ctx.items.put(event.value["item"], True)
        return (slate or 0) + is_new

    def picky(event, slate, ctx):
        if event.value["n"] == 2 and slate and len(slate) == 2:
            raise ValueError("only in one of its windows")
        return [*(slate or []), event.value["n"]]

    def sets_timer(event, slate, ctx):
        ctx.timer(event.time + 1)
        return 1
"""
ALL = "n=count(), total=sum(price), low=min(price), avg=mean(price), items=distinct(item)"


def prices(events):
    return [event["price"] for event in events if event["price"] is not None]


def aggregates(events):
    known = prices(events)
    return {
        "n": len(events),
        "total": sum(known) if known else None,
        "low": min(known, default=None),
        "avg": sum(known) / len(known) if known else None,
        "items": len({event["item"] for event in events}),
    }


def stats(events):
    known = prices(events)
    if known:
        return {"count": len(known), "sum": sum(known), "min": min(known), "max": max(known)}
    return None


def top(events):
    priced = [event for event in events if event["price"] is not None]
    return sorted(priced, key=lambda event: (-event["price"], json.dumps(event)))[:2]


def builtin(name, **args):
    return {"builtin": name, "args": args}


FUNCTIONS = {
    "count": (builtin("count"), len),
    "stats": (builtin("stats", field="price"), stats),
    "last": (builtin("last", field="n"), lambda events: events[-1]["n"]),
    "top": (builtin("top", field="price", n=2), top),
    "aggregate": (builtin("aggregate", aggregates=ALL), aggregates),
    "numbers": ({"python": "app:numbers"}, lambda events: [event["n"] for event in events]),
    "seen": ({"python": "app:items_seen"}, lambda events: aggregates(events)["items"]),
}
COUNT, NUMBERS = FUNCTIONS["count"][0], FUNCTIONS["numbers"][0]


def spans(shape):
    return {name: f"{millis}ms" for name, millis in shape.items()}


def job_of(steps, sources=None, sinks=(), **spec):
    sinks = [*(sink(it["name"], f"{it['name']}/") for it in steps), *sinks]
    spec = {"eventTime": {"maxDelay": f"{MAX_DELAY}ms"}} | spec
    return stream(app=APP, sources=sources or [source()], steps=steps, sinks=sinks, **spec)


def every_function(shape, reads="in"):
    functions = FUNCTIONS.items()
    return [step(name, reads, window=spans(shape), update=it) for name, (it, _) in functions]


def assert_every_function(site, events, shape):
    groups = sessions(events, shape["gap"]) if "gap" in shape else windows(events, **shape)
    for name, (_, answer) in FUNCTIONS.items():
        expected = {
            window: value for window, own in groups.items() if (value := answer(own)) is not None
        }
        assert_same(results(site, name), expected)


def random_shape(seed):
    random = Random(seed)
    every = random.randint(20, 200)
    size = every * [1, 3, 20, 9][seed % 4] + random.randrange(every) * (seed % 8 > 3)
    return {"gap": every} if seed % 5 == 4 else {"size": size, "every": every}


@pytest.mark.parametrize("seed", range(10))
def test_any_window_gives_the_sequential_answer(local, seed):
    events, shape = bids(2500, seed, start=[START, -5000][seed % 2]), random_shape(seed)
    write(local, events)
    status = local.run(job_of(every_function(shape)))
    assert_every_function(local, events, shape)
    assert status["counters"]["lateEvents"] == 0
    assert {(it["timers"], it["stateBytes"]) for it in status["steps"].values()} == {(0, 0)}


SHAPES = {"sessions": {"gap": 90}, "sliding": {"size": 300, "every": 100}}


@pytest.mark.parametrize(
    "shape", [*SHAPES.values(), {"size": 1000, "every": 70}], ids=[*SHAPES, "panes"]
)
def test_the_answer_holds_live_through_kills_and_rescaling(site, shape):
    events = bids(4000)
    write(site, events)

    def spec(workers):
        return job_of(every_function(shape), [source(maxRate=500)], workers=workers)

    job = site.start(spec(2))
    for position, count in [(0, 500), (-1, 1200)]:
        wait_for_events(job, count)
        wait_for_new_epoch(job, kill(job, position))
    carry_on(site, job, spec(3)).succeeded()
    assert_every_function(site, events, shape)


def test_duckdb_agrees_on_sliding_windows_sessions_and_windows_of_windows(local):
    events = bids(5000, 7)
    write(local, events)
    steps = [
        step("slide", "in", where="value.price > 10", key="item", update=FUNCTIONS["aggregate"][0]),
        step("session", "in", window={"gap": "100ms"}, update=COUNT),
        step("most", "slide", key="", update=builtin("max", field="value.n")),
    ]
    steps[0]["window"], steps[2]["window"] = {"size": "2s", "every": "250ms"}, {"size": "1s"}
    local.run(job_of(steps))
    sql = duckdb.connect()
    duckdb_table(sql, "bids", events)
    sql.execute("""
        create view slide as
        select item::varchar k, (ts // 250 - back) * 250 s, count(*) n, sum(price) total,
            min(price) low, avg(price) mean, count(distinct item) items
        from bids, range(8) r(back) where price > 10 group by all""")
    names = ["n", "total", "low", "avg", "items"]
    rows = sql.sql("from slide").fetchall()
    expected = {(k, s, s + 2000): dict(zip(names, rest, strict=True)) for k, s, *rest in rows}
    assert_same(results(local, "slide"), expected)
    rows = sql.sql("select (s + 1999) // 1000 * 1000, max(n) from slide group by all").fetchall()
    assert_same(results(local, "most"), {("", s, s + 1000): n for s, n in rows})
    rows = sql.sql("""
        select user, min(ts), max(ts) + 100, count(*) from (
            select *, sum(starts) over (partition by user order by ts, n) session from (
                select *, coalesce(ts - lag(ts) over (partition by user order by ts, n) >= 100,
                    true)::int starts from bids))
        group by user, session""").fetchall()
    assert_same(results(local, "session"), {tuple(row[:3]): row[3] for row in rows})


def test_days_follow_the_clock_changes_of_the_zone(local):
    def midnight(month, day):
        return int(datetime(2025, month, day, tzinfo=ZoneInfo("Europe/Paris")).timestamp() * 1000)

    days = [(midnight(3, 30), midnight(3, 31)), (midnight(10, 26), midnight(10, 27))]
    times = [time for start, stop in days for time in range(start, stop, 3_600_000)]
    local.files.write("in/a", lines({"user": "a", "ts": time} for time in times))
    window = {"size": "1d", "timeZone": "Europe/Paris"}
    local.run(job_of([step("days", "in", window=window, update=COUNT)], eventTime=None))
    assert results(local, "days") == {("a", *days[0]): 23, ("a", *days[1]): 25}


def at(*times, **fields):
    return [{"user": "a", "ts": time, "n": n, **fields} for n, time in enumerate(times)]


@pytest.mark.parametrize("arrival", ["backlog", "live"])
@pytest.mark.parametrize("late", ["process", "drop"])
def test_a_late_event_enters_the_open_windows_and_is_passed_on(local, arrival, late):
    events = at(100, 2500, 1100, 50, 2100, 9000)
    shapes = {
        "tumbling": {"size": 1000},
        "sliding": {"size": 2000, "every": 1000},
        "panes": {"size": 2000, "every": 200},
        "sessions": {"gap": 1000},
    }
    steps = [step(name, "posts", window=spans(it), update=COUNT) for name, it in shapes.items()]
    sinks = [sink(f"{name}.late", f"late/{name}/") for name in shapes if name != "tumbling"]
    posts = POSTS | {"key": "user", "time": "ts"}
    job = local.start(job_of(steps, [posts], sinks, eventTime={"maxDelay": "300ms", "late": late}))
    wait_until_ready(job)
    for some in [events] if arrival == "backlog" else [[event] for event in events]:
        Client(job).post(*some)
    job.until(lambda: job.status().get("watermark", "") >= "1970-01-01T00:00:08", "time passed")
    end(local, job)

    # Each event's own input had come to 2200 by then.
    tardy = events[2:5] if late == "process" else []
    for name in ["tumbling", "sliding", "panes"]:
        expected = {window: len(own) for window, own in windows(events[:2], **shapes[name]).items()}
        for window, own in windows(tardy, **shapes[name]).items():
            if window[2] > 2200:
                expected[window] = expected.get(window, 0) + len(own)
        assert results(local, name) == expected, name
    assert results(local, "sessions") == {("a", 100, 1100): 1, ("a", 2500, 3500): 1}
    missed = {
        name: sorted(it["time"] for it in read_sink(local, f"late/{name}")) for name in shapes
    }
    missed["tumbling"] = sorted(it["time"] for it in read_sink(local, "state/dead-letters"))
    expected = {name: [50, 1100] for name in shapes} | {"sessions": [50, 1100, 2100]}
    expected["panes"] = [50, 1100, 2100]
    assert missed == (expected if late == "process" else {name: [] for name in shapes})
    assert counter(job, "lateEvents") == 3


@pytest.mark.parametrize("shape", [{"size": 1000}, *SHAPES.values(), {"size": 900, "every": 100}])
def test_a_bounded_job_that_runs_again_emits_no_window_twice(local, shape):
    events = bids(900)
    spec = job_of(
        [step("w", "in", window=spans(shape), update=COUNT)], sinks=[sink("w.late", "l/")]
    )
    write(local, events[:400])
    first = local.run(spec)
    closed = max(window[2] for window in results(local, "w"))
    assert first["watermark"] < "2024"
    write(local, events[400:], file="b")
    local.run(spec)

    def groups(own):
        return sessions(own, shape["gap"]) if "gap" in shape else windows(own, **shape)

    later = [event for event in events[400:] if "size" in shape or event["ts"] >= closed]
    expected = groups(events[:400]) | {
        it: own for it, own in groups(later).items() if it[2] > closed
    }
    assert_same(results(local, "w"), {window: len(own) for window, own in expected.items()})
    missed = {
        it["n"] for window, own in groups(events[400:]).items() for it in own if window[2] <= closed
    }
    missed |= {event["n"] for event in events[400:] if event not in later}
    assert sorted(it["value"]["n"] for it in read_sink(local, "l")) == sorted(missed)


def test_an_event_that_fails_is_in_no_window_and_lengthens_no_session(local):
    events = at(100, 900, 1100, 1700)
    events[1]["bad"] = True
    local.files.write("in/a", lines(events))
    steps = [
        step("sessions", "in", window={"gap": "1s"}, update=NUMBERS),
        step("picky", "in", window={"size": "2s", "every": "1s"}, update={"python": "app:picky"}),
        step("timer", "in", window={"size": "9s"}, update={"python": "app:sets_timer"}),
    ]
    local.run(job_of(steps, onError="deadLetter"))
    assert results(local, "sessions") == {("a", 100, 1100): [0], ("a", 1100, 2700): [2, 3]}
    picky = {("a", -1000, 1000): [0, 1], ("a", 0, 2000): [0, 1, 3], ("a", 1000, 3000): [3]}
    assert results(local, "picky") == picky
    letters = [it["value"] for it in read_sink(local, "state/dead-letters")]
    assert sorted(it["step"] for it in letters) == ["picky", "sessions", *["timer"] * 4]
    assert all("has no timers" in it["error"] for it in letters if it["step"] == "timer")


def test_an_edit_that_would_misread_stored_windows_is_refused_by_name(local):
    def spec(window, update=COUNT, follow=True):
        return job_of([step("w", "in", window=window, update=update)], [source(follow=follow)])

    local.files.write("in/a", lines(arriving(at(100, 200, 5000))))
    job = local.start(spec({"size": "1m"}))
    wait_for_events(job, 3)
    end(local, job)
    for edited, named in [
        (spec({"size": "2m"}), "{size: 2m, builtin: count"),
        (spec({"size": "1m"}, builtin("sum", field="n")), "builtin: sum"),
        (spec(None), "no window or join"),
    ]:
        edited["spec"]["steps"][0] = {k: v for k, v in edited["spec"]["steps"][0].items() if v}
        message = halted(local, local.start(edited))
        assert 'step "w" has state that was stored under {size: 1m' in message
        assert named in message
    local.run(spec({"size": "60s", "every": "1m"}, follow=False))
    assert results(local, "w") == {("a", 0, 60_000): 3}


def test_an_idle_source_delays_only_what_reads_it(local):
    write(local, at(100, 5000), "busy")
    local.files.write("quiet/a", lines(at(10)))
    steps = [
        step("alone", "busy", window={"size": "1s"}, update=COUNT),
        step("both", "busy quiet", window={"size": "1s"}, update=COUNT),
    ]
    sources = [source(name, follow=True) for name in ["busy", "quiet"]]
    job = local.start(job_of(steps, sources, eventTime={"maxDelay": "1s", "idleTimeout": "1h"}))
    job.until(lambda: read_sink(local, "alone"), "a window closed")
    status = job.status()
    assert (results(local, "alone"), results(local, "both")) == ({("a", 0, 1000): 1}, {})
    assert status["heldBackBy"] == "quiet"
    assert status["inputs"][1] == {
        "name": "busy",
        "watermark": "1970-01-01T00:00:04Z",
        "idle": False,
    }
    assert status["steps"]["alone"]["watermark"] == "1970-01-01T00:00:04Z"
    assert (status["steps"]["alone"]["timers"], status["steps"]["both"]["timers"]) == (1, 2)
    assert status["steps"]["both"]["stateBytes"] > 0
