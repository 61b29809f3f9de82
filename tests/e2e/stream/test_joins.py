"""`join`, against a sequential program and DuckDB."""

from random import Random

import duckdb
import pytest

from e2e.stream.faults import carry_on, kill, wait_for_new_epoch
from e2e.stream.jobs import lines, read_sink, sink, step, stream, wait_for_events
from e2e.stream.timed import (
    MAX_DELAY,
    bids,
    canonical,
    duckdb_table,
    results,
    source,
    windows,
    write,
)

JOINS = {
    "inner": {},
    "left": {"type": "left"},
    "full": {"type": "full"},
    "asOf": {"asOf": True},
    "asOfLeft": {"asOf": True, "type": "left"},
}


def job_of(within, rate=None, more=(), sinks=(), **spec):
    steps = []
    for name, fields in JOINS.items():
        span = {} if "asOf" in fields else {"within": f"{within}ms"}
        steps.append({"name": name, "join": {"left": "l", "right": "r"} | span | fields})
    steps += more
    return stream(
        sources=[source(name, **{"maxRate": rate} if rate else {}) for name in "lr"],
        steps=steps,
        sinks=[*(sink(it["name"], f"{it['name']}/") for it in steps), *sinks],
        eventTime={"maxDelay": f"{MAX_DELAY}ms"},
        **spec,
    )


def sides(count, seed):
    random, events = Random(seed), bids(count, seed, users=40)
    is_left = [random.random() < 0.5 for _ in events]
    return [[it for it in events if is_left[it["n"]] == side] for side in (True, False)]


def sequential(name, left, right, within):
    """Each result's time, and the events in it."""
    if name.startswith("asOf"):

        def latest(one):
            earlier = (it for it in right if it["user"] == one["user"] and it["ts"] <= one["ts"])
            return max(earlier, key=lambda it: it["n"], default=None)

        pairs = [(one["ts"], one, latest(one)) for one in left]
        return [pair for pair in pairs if pair[2] or name == "asOfLeft"]
    pairs = [
        (max(one["ts"], other["ts"]), one, other)
        for one in left
        for other in right
        if one["user"] == other["user"] and abs(one["ts"] - other["ts"]) <= within
    ]
    matched = {event["n"] for pair in pairs for event in pair[1:]}
    if name != "inner":
        pairs += [(it["ts"] + within, it, None) for it in left if it["n"] not in matched]
    if name == "full":
        pairs += [(it["ts"] + within, None, it) for it in right if it["n"] not in matched]
    return pairs


def found(site, name):
    rows = read_sink(site, name)
    assert all(it["key"] == (it["value"]["left"] or it["value"]["right"])["user"] for it in rows)
    return [(it["time"], it["value"]["left"], it["value"]["right"]) for it in rows]


def assert_joins(site, left, right, within):
    for name in JOINS:
        assert canonical(found(site, name)) == canonical(sequential(name, left, right, within)), (
            name
        )


@pytest.mark.parametrize(("seed", "within"), [(0, 0), (1, 7), (2, 150), (3, 3000)])
def test_every_join_gives_the_answer_of_a_sequential_program_and_of_duckdb(local, seed, within):
    left, right = sides(2000, seed)
    write(local, left, "l")
    write(local, right, "r")
    counts = step("counts", "full", window={"size": "500ms"}, update={"builtin": "count"})
    status = local.run(job_of(within, more=[counts]))
    assert_joins(local, left, right, within)
    full = [{"ts": time, "user": (a or b)["user"]} for time, a, b in found(local, "full")]
    assert results(local, "counts") == {it: len(own) for it, own in windows(full, 500).items()}
    assert status["counters"]["lateEvents"] == 0
    assert [status["steps"][name]["stateBytes"] for name in ["inner", "left", "full"]] == [0] * 3

    sql = duckdb.connect()
    duckdb_table(sql, "l", left)
    duckdb_table(sql, "r", right)
    near = f"join r on l.user = r.user and abs(l.ts - r.ts) <= {within}"
    latest = "(from r qualify n = max(n) over (partition by user, ts)) r using (user, ts)"
    queries = {name: f"{name} {near}" for name in ["inner", "left", "full"]}
    queries |= {"asOf": f"asof join {latest}", "asOfLeft": f"asof left join {latest}"}
    for name, query in queries.items():
        ours = [[event and event["n"] for event in pair[1:]] for pair in found(local, name)]
        assert canonical(ours) == canonical(sql.sql(f"select l.n, r.n from l {query}").fetchall())


def test_joins_hold_live_through_kills_and_rescaling(site):
    left, right = sides(4000, 9)
    write(site, left, "l")
    write(site, right, "r")
    job = site.start(job_of(800, rate=250))
    for position, count in [(0, 500), (-1, 1200)]:
        wait_for_events(job, count)
        wait_for_new_epoch(job, kill(job, position))
    carry_on(site, job, job_of(800, rate=250, workers=3)).succeeded()
    assert_joins(site, left, right, 800)


def test_a_late_event_is_passed_on_and_still_meets_those_that_wait(local):
    def at(*times):
        return [{"user": "a", "ts": time} for time in times]

    local.files.write("l/a", lines(at(5000, 4000, 100)))
    local.files.write("r/a", lines(at(150, 4500)))
    local.run(job_of(1000, sinks=[sink("full.late", "late/")]))
    times = [[event and event["ts"] for event in pair[1:]] for pair in found(local, "full")]
    assert canonical(times) == canonical([[None, 150], [4000, 4500], [5000, 4500]])
    assert sorted(it["time"] for it in read_sink(local, "late")) == [100, 4000]
