"""Named timers, `ctx.items` and `ctx.KEEP`, in every form of function."""

from collections import defaultdict

import pytest

from e2e.stream.client import Client
from e2e.stream.faults import kill, wait_for_new_epoch
from e2e.stream.jobs import (
    POSTS,
    assert_same,
    by_key,
    checkins,
    checkpointed,
    folder,
    lines,
    read_sink,
    sink,
    step,
    stream,
    wait_for_events,
    wait_until_ready,
)

APP = """
    import json
    import os
    import sys

    def by_user(event, ctx):
        ctx.emit(event.value["user"], event.value["amount"])

    def open_amounts(event, slate, ctx):
        if event.timer:
            ctx.items.delete(int(event.timer_name))
        else:
            ctx.items.put(event.time, event.value)
            ctx.timer(event.time + 1000, name=str(event.time))
            ctx.emit(event.key, sum(amount for _, amount in ctx.items.scan()))
        return ctx.KEEP

    def script(event, slate, ctx):
        # Runs the event's own code, and emits what that leaves in `found`.
        names = dict(ctx=ctx, items=ctx.items, os=os, found=None, slate=slate or ctx.KEEP)
        if event.timer:
            names["found"] = [event.timer_name, event.time]
        else:
            exec(event.value["code"], names)
        ctx.emit(event.key, names["found"])
        return names["slate"]

    def heartbeat(event, slate, ctx):
        if event.timer:
            ctx.emit(event.key, [event.timer_name, event.time])
        if event.timer_name != "once":
            ctx.timer(event.time + 100)
        if not event.timer:
            ctx.timer(event.time + 150, name="once")
        return 1

    if __name__ == "__main__":
        for request in map(json.loads, sys.stdin):
            [event], answer = request["events"], {"keep": True}
            if event.get("timer"):
                answer["items"] = [{"delete": int(event["timerName"])}]
            else:
                time = event["time"]
                read = {"items": [{"put": [time, event["value"]]}], "scan": {}}
                print(json.dumps(read), flush=True)
                total = sum(amount for _, amount in json.loads(next(sys.stdin))["items"])
                answer["emit"] = [{"key": event["key"], "value": total}]
                answer["timers"] = {str(time): time + 1000}
            print(json.dumps(answer), flush=True)
"""
OPEN_AMOUNTS = {
    "python": {"python": "app:open_amounts"},
    "command": {"command": ["python3", "app.py"]},
    "rust": {"rust": "open_amounts"},
}


@pytest.mark.parametrize("form", OPEN_AMOUNTS)
def test_items_and_named_timers_are_exact_through_a_kill(local, form):
    events = checkins(4000, 20)
    local.files.write("in/a", lines(events))
    job = local.start(
        stream(
            app=APP,
            image="localhost/rust-job:dev" if form == "rust" else None,
            sources=[folder(time="ts", maxRate=1500)],
            steps=[
                step("amounts", "in", map={"python": "app:by_user"}),
                step("open", "amounts", update=OPEN_AMOUNTS[form]),
            ],
            sinks=[sink("open")],
            eventTime={"maxDelay": "0s"},
        )
    )
    job.until(
        lambda: job.status().get("steps", {}).get("open", {}).get("timers"), "timers were set"
    )
    wait_for_new_epoch(job, kill(job))
    status = job.succeeded()
    expected, past = defaultdict(list), defaultdict(list)
    for event in events:
        past[event["user"]].append(event)
        recent = (it for it in past[event["user"]] if it["ts"] + 1000 > event["ts"])
        expected[event["user"]].append(sum(it["amount"] for it in recent))
    assert_same(by_key(read_sink(local)), expected)
    assert (status["steps"]["open"]["timers"], checkpointed(local, "open")) == (0, {})


def scripted(sources, **fields):
    steps = [step("s", sources["name"], update={"python": "app:script"}, **fields)]
    return stream(app=APP, sources=[sources], steps=steps, sinks=[sink("s")], onError="deadLetter")


def run_scripts(local, *scripts):
    local.files.write("in/a", lines({"k": "a", "ts": 1, "code": code} for code in scripts))
    job = scripted(folder(key="k", time="ts"))
    job["spec"]["eventTime"] = {}
    local.run(job)
    errors = [it["value"]["error"] for it in read_sink(local, "state/dead-letters")]
    return [it["value"] for it in read_sink(local) if it["value"] is not None], errors


def test_items_are_an_ordered_map(local):
    found, errors = run_scripts(
        local,
        "for key in ['b', 10, (1, 'x'), -3, 'a', 9, (1,)]: items.put(key, [key])",
        "found = [key for key, _ in items.scan()]",
        "items.delete('a'); items.delete('none'); found = list(items.scan(10, (1, 'x')))",
        "found = [items.get(9), items.get(8), items.get(8, 0), 9 in items, ctx.watermark]",
        "for n in range(5000): items.put(n, 'x' * 20)",
        "for key, _ in items.scan(2, 4990): items.delete(key)",
        "found = [key for key, _ in items.scan(0, 4992)]",
        "items.put(1.5, 0)",
        "slate = ctx.DELETE",
        "found = list(items.scan())",
    )
    assert found == [
        [-3, 9, 10, "a", "b", [1], [1, "x"]],
        [[10, [10]], ["b", ["b"]], [[1], [[1]]]],
        [[9], None, 0, True, 1],
        [0, 1, 4990, 4991],
        [],
    ]
    assert ["must be a 64-bit integer" in error for error in errors] == [True]


@pytest.mark.parametrize("failure", ["1 / 0", "os._exit(1)"])
def test_a_failed_call_leaves_no_item_and_no_timer(local, failure):
    found, errors = run_scripts(
        local,
        "items.put(1, 1); ctx.timer(5, name='kept'); ctx.timer(6, name='moved'); ctx.timer(7)",
        f"items.delete(1); items.put(2, 2); items.get(2); ctx.timer(3, name='lost'); {failure}",
        "found = list(items.scan()); ctx.timer(9, name='moved'); ctx.timer(None, name='none')",
    )
    assert (found, len(errors)) == ([[[1, 1]], ["kept", 5], [None, 7], ["moved", 9]], 1)


def test_items_expire_with_their_slate(local):
    job = local.start(scripted(POSTS | {"key": "k"}, ttl="300ms"))
    wait_until_ready(job)
    client = Client(job)
    client.post({"k": "a", "code": "slate = 1\nfor n in range(999): items.put(n, 'x' * 50)"})
    job.until(lambda: client.slate("s", "a") is None, "the slate expired")
    client.post({"k": "a", "code": "items.put(-1, 0); found = list(items.scan())"})
    job.until(lambda: len(read_sink(local)) == 2, "both were answered")
    assert read_sink(local)[1]["value"] == [[-1, 0]]


def test_timers_that_the_end_leaves_unfired_stay_and_fire_in_the_next_run(local):
    spec = stream(
        app=APP,
        sources=[folder(key="k", time="ts")],
        steps=[step("s", "in", update={"python": "app:heartbeat"})],
        sinks=[sink("s")],
        eventTime={},
    )
    local.files.write("in/a", lines([{"k": "a", "ts": 0}]))
    assert local.run(spec)["steps"]["s"]["timers"] == 1
    assert by_key(read_sink(local)) == {"a": [[None, 100], ["once", 150]]}
    local.files.write("in/b", lines([{"k": "b", "ts": 350}]))
    job = local.start(spec)
    wait_for_events(job, 2)
    assert job.succeeded()["steps"]["s"]["timers"] == 2
    later = {"a": [[None, 200], [None, 300], [None, 400]], "b": [[None, 450], ["once", 500]]}
    assert by_key(read_sink(local)[2:]) == later
