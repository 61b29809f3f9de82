"""Events with times, and what a sequential program over the sorted events makes of them."""

import json
from collections import defaultdict
from random import Random

from e2e.stream.jobs import START, folder, lines, read_sink, shuffled

MAX_DELAY = 300


def bids(count, seed=0, users=12, start=START):
    """Bursts and lulls, with some equal times, in time order."""
    random, time, events = Random(seed), start, []
    for number in range(count):
        time += random.choice([0, 1, 1, 2, 5, 20, 400 if number % 50 == 0 else 3])
        user = f"u{int(users * random.random() ** 2)}"
        price = None if random.random() < 0.05 else random.randrange(100)
        events.append({"n": number, "ts": time, "user": user, "price": price, "item": number % 7})
    return events


def source(name="in", **fields):
    return folder(name, **{"key": "user", "time": "ts"} | fields)


def arriving(events):
    """Out of order, but none late, and those of one time in their own order."""
    order = [event["ts"] for event in shuffled(events, MAX_DELAY)]
    by_time = defaultdict(list)
    for event in reversed(events):
        by_time[event["ts"]].append(event)
    return [by_time[time].pop() for time in order]


def write(site, events, name="in", file="a"):
    site.files.write(f"{name}/{file}", lines(arriving(events)))


def windows(events, size, every=None, key="user"):
    """The events of each key, start and end."""
    every, found = every or size, defaultdict(list)
    for event in events:
        for start in range(event["ts"] // every * every, event["ts"] - size, -every):
            found[event[key] if key else "", start, start + size].append(event)
    return found


def sessions(events, gap):
    runs = defaultdict(list)
    for event in events:
        own = runs[event["user"]]
        if not own or event["ts"] >= own[-1][-1]["ts"] + gap:
            own.append([])
        own[-1].append(event)
    every = ((user, run) for user, own in runs.items() for run in own)
    return {(user, run[0]["ts"], run[-1]["ts"] + gap): run for user, run in every}


def results(site, path):
    """A window step's values by key, start and end. Each must come once, at its last moment."""
    rows = read_sink(site, path)
    found = {(it["key"], it["value"]["start"], it["value"]["end"]): it["value"] for it in rows}
    assert len(found) == len(rows), "a window was emitted twice"
    assert all(it["time"] == it["value"]["end"] - 1 for it in rows)
    return {window: value["value"] for window, value in found.items()}


def duckdb_table(connection, name, events):
    import pyarrow

    connection.register(name, pyarrow.Table.from_pylist(events))


def canonical(values):
    return sorted(json.dumps(value, sort_keys=True) for value in values)
