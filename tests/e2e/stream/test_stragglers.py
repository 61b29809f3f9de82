"""A slow call holds up its own worker's keys, and the other workers go on."""

from collections import Counter
from textwrap import dedent

import pytest

from e2e.stream.client import Client
from e2e.stream.faults import end, kill
from e2e.stream.jobs import (
    POSTS,
    START,
    assert_same,
    checkpointed,
    counter,
    folder,
    holders,
    lines,
    read_sink,
    sink,
    step,
    stream,
    wait_for_events,
    wait_until_ready,
)

APP = """
    import os, probe

    def note(event, slate, ctx):
        if event.value["n"] == ctx.args.get("slow_at", "slow"):
            probe.mark("held")
            probe.wait_for("go")
        if event.value["n"] == "last":
            probe.mark(f"{ctx.args.get('mark', 'last')}-{event.key}")
        seen = slate["seen"] if slate else []
        ctx.emit("all", event.value)
        return {"worker": os.getppid(), "seen": [*seen, event.value["n"]]}
"""
KEYS = [f"k{n}" for n in range(40)]
CASES = {
    "the leader": {},
    "another that is then killed": {"slow_worker": 1, "is_killed": True},
    "the leader, with idempotency keys": {"source": "posts"},
    "at most once": {"slow_worker": 1, "delivery": "atMostOnce"},
    "before another updater": {"slow_worker": 1, "slow_step": "notes"},
    "after another updater": {"slow_step": "whole"},
    "beside an updater that reads the source too": {"slow_step": "notes", "also": " in"},
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_other_workers_keys_go_on_and_every_key_keeps_its_order(local, case):
    def note(name, **args):
        is_slow = case.get("slow_step", "notes") == name
        return {"python": "app:note", "args": args | {"slow_at": "slow" if is_slow else "none"}}

    sources = [folder(follow=True, key="k"), POSTS | {"key": "k"}]
    steps = [step("notes", "in posts", update=note("notes"))]
    # Its one key gets every event, in the order of the source.
    steps += [step("whole", "notes" + case.get("also", ""), update=note("whole", mark="end"))] * (
        "slow_step" in case
    )
    spec = stream(app=APP, sources=sources, steps=steps, workers=3, delivery=case.get("delivery"))
    job = local.start(local.with_probe(spec))
    wait_until_ready(job, 3)
    sent = []

    def send(keys, n):
        events = [{"k": key, "n": n} for key in keys]
        sent.extend(events)
        if case.get("source") == "posts":
            assert Client(job).try_post(events, key=str(len(sent)), query="?wait=false") == 202
        else:
            local.files.write(f"in/{len(sent):04}", lines(events))

    for n in range(3):
        send(KEYS, n)
        wait_for_events(job, len(sent))
    slow, slates = holders(job)[case.get("slow_worker", 0)], Client(job).slates("notes")
    if case.get("slow_step") == "whole":
        slow = f"worker-{Client(job).slate('whole', 'all')['worker']}"
    its_keys = [key for key in KEYS if f"worker-{slates[key]['worker']}" == slow]
    others = {f"last-{key}" for key in KEYS if key not in its_keys}
    committed = len(sent)

    send(its_keys[:1], "slow")
    job.until(lambda: local.marks("held"), "the slow call began")
    send(KEYS, 3)
    send(KEYS, "last")
    job.until(lambda: set(local.marks("last-")) == others, "the other workers had every event")
    assert (counter(job), local.marks("end-")) == (committed, [])

    if case.get("is_killed"):
        kill(job, case["slow_worker"])
    local.mark("go")
    wait_for_events(job, len(sent))
    end(local, job)
    seen = {key: slate["seen"] for key, slate in checkpointed(local, "notes").items()}
    assert_same(seen, {key: [it["n"] for it in sent if it["k"] == key] for key in KEYS})
    if "slow_step" in case:
        whole = {key: slate["seen"] for key, slate in checkpointed(local, "whole").items()}
        assert whole.pop("all") == [it["n"] for it in sent]
        assert_same(whole, seen if "also" in case else {})


@pytest.mark.parametrize("counts", [False, True], ids=["no updater", "before count"])
def test_a_slow_map_holds_up_nothing_that_cannot_tell_the_order_of_its_events(local, counts):
    app = """
        import probe

        def note(event, ctx):
            if event.value["n"] == "slow":
                probe.mark("held")
                probe.wait_for("go")
            probe.mark(f"{event.value['n']}-{event.key}")
            ctx.emit(event.key, event.value)
    """
    steps = [step("noted", "posts", map={"python": "app:note"})]
    steps += [step("counts", "noted", update={"builtin": "count"})] * counts
    sinks = None if counts else [sink("noted")]
    spec = stream(app=app, sources=[POSTS | {"key": "k"}], steps=steps, sinks=sinks, workers=3)
    wait_until_ready(job := local.start(local.with_probe(spec)), 3)
    client = Client(job)
    client.post(*({"k": key, "n": "first"} for key in KEYS))
    client.try_post([{"k": "slow", "n": "slow"}], query="?wait=false")
    job.until(lambda: local.marks("held"), "the slow call began")
    client.try_post([{"k": key, "n": "later"} for key in KEYS], query="?wait=false")
    job.until(lambda: len(local.marks("later-")) == len(KEYS), "the other workers mapped it all")
    if counts:
        job.until(lambda: 2 in client.slates("counts").values(), "another worker's key was counted")

    local.mark("go")
    wait_for_events(job, 2 * len(KEYS) + 1)
    end(local, job)
    found = (
        checkpointed(local, "counts") if counts else Counter(it["key"] for it in read_sink(local))
    )
    assert_same(dict(found), dict.fromkeys(KEYS, 2) | {"slow": 1})


@pytest.mark.parametrize("updaters", [1, 2])
def test_other_workers_map_past_a_slow_map_and_its_events_still_come_first(local, updaters):
    app = dedent(APP) + dedent("""
        def spread(event, ctx):
            if event.value["n"] == "slow":
                probe.mark("mapping")
                probe.wait_for("go")
            probe.mark(f"mapped-{event.value['n']}")
            for key in ctx.args["keys"].split():
                ctx.emit(key, event.value)
    """)
    note = {"python": "app:note", "args": {"slow_at": "none"}}
    steps = [
        step("spread", "posts", map={"python": "app:spread", "args": {"keys": " ".join(KEYS)}})
    ]
    steps += [step("notes", "spread", update=note), step("whole", "notes", update=note)][:updaters]
    spec = stream(app=app, sources=[POSTS | {"key": "k"}], steps=steps, workers=3)
    wait_until_ready(job := local.start(local.with_probe(spec)), 3)
    client, sent = Client(job), ["first", "slow", *range(5)]
    client.post({"k": "", "n": "first"})
    for n in sent[1:]:
        assert client.try_post([{"k": "", "n": n}], query="?wait=false") == 202
        mark = "mapping" if n == "slow" else f"mapped-{n}"
        job.until(lambda mark=mark: local.marks(mark), f"{n} had reached the map")

    local.mark("go")
    wait_for_events(job, len(sent))
    end(local, job)
    seen = {key: slate["seen"] for key, slate in checkpointed(local, "notes").items()}
    assert_same(seen, dict.fromkeys(KEYS, sent))
    if updaters == 2:
        assert checkpointed(local, "whole")["all"]["seen"] == [n for n in sent for _ in KEYS]


@pytest.mark.parametrize("is_second", [False, True], ids=["one updater", "after another"])
def test_a_timer_that_falls_due_during_a_slow_call_fires_before_its_keys_later_events(
    local, is_second
):
    app = """
        import probe

        def note(event, slate, ctx):
            what = "timer" if event.timer else event.value["n"]
            if what == "slow":
                ctx.timer(event.time + 1)
                probe.mark("held")
                probe.wait_for("go")
            elif what == "later":
                probe.mark(f"later-{event.key}")
            return [*(slate or []), what]

        def first(event, slate, ctx):
            if event.value["n"] == "later":
                probe.mark(f"later-{event.key}")
            ctx.emit(event.key, event.value)
            return 0
    """
    steps = [step("first", "posts", update={"python": "app:first"})] * is_second
    steps += [step("notes", "first" if is_second else "posts", update={"python": "app:note"})]
    job = local.start(
        local.with_probe(stream(app=app, sources=[POSTS | {"key": "k"}], steps=steps))
    )
    wait_until_ready(job)
    client = Client(job)
    for n in range(3):
        client.post(*({"k": key, "n": n} for key in KEYS))
    client.try_post([{"k": "k0", "n": "slow"}], query="?wait=false")
    job.until(lambda: local.marks("held"), "the slow call began")
    client.try_post([{"k": key, "n": "later"} for key in KEYS], query="?wait=false")
    job.until(lambda: local.marks("later-"), "the other worker went on")
    local.mark("go")
    wait_for_events(job, 4 * len(KEYS) + 1)
    assert client.slate("notes", "k0") == [0, 1, 2, "slow", "timer", "later"]


@pytest.mark.parametrize("sets_times", [False, True], ids=["own times", "times that a map sets"])
def test_under_event_time_the_watermark_goes_on_for_the_other_workers_keys(local, sets_times):
    app = (
        dedent(APP)
        + "def timed(event, ctx): ctx.emit(event.key, event.value, time=event.value['ts'])"
    )
    source = POSTS | {"key": "k"} | ({} if sets_times else {"time": "ts"})
    steps = [step("timed", "posts", map={"python": "app:timed"})] * sets_times
    steps += [step("notes", "timed" if sets_times else "posts", update={"python": "app:note"})]
    event_time = {"maxDelay": "10ms", "idleTimeout": "1h"}
    spec = stream(app=app, sources=[source], steps=steps, workers=3, eventTime=event_time)
    job = local.start(local.with_probe(spec))
    wait_until_ready(job, 3)
    client, sent = Client(job), []

    def send(keys, *notes):
        """Each note is at its time, and the last event moves the watermark past them."""
        events = [{"k": key, "n": n, "ts": START + ts} for n, ts in notes for key in keys]
        sent.extend(events)
        later = {"k": "clock", "n": 0, "ts": max(it["ts"] for it in events) + 20}
        assert client.try_post([*events, later], query="?wait=false") == 202

    send(KEYS, (1, 5), (0, 0))
    job.until(lambda: len(client.slates("notes")) >= len(KEYS), "every key had a slate")
    slates = client.slates("notes")
    others = {f"last-{key}" for key in KEYS if slates[key]["worker"] != slates["k0"]["worker"]}

    send(["k0"], ("slow", 100))
    job.until(lambda: local.marks("held"), "the slow call began")
    send(KEYS, (3, 205), (2, 200))
    send(KEYS, ("last", 300))
    job.until(lambda: set(local.marks("last-")) == others, "the other workers had every event")

    local.mark("go")
    job.until(lambda: len(local.marks("last-")) == len(KEYS), "the slow worker had caught up")
    end(local, job)
    seen = {key: slate["seen"] for key, slate in checkpointed(local, "notes").items()}
    sent.sort(key=lambda event: event["ts"])
    del seen["clock"]
    assert_same(seen, {key: [it["n"] for it in sent if it["k"] == key] for key in KEYS})
    assert counter(job, "lateEvents") == 0


def test_a_client_that_waits_for_a_slow_call_is_not_taken_for_idle(local):
    app = """
        import time

        def note(event, slate, ctx):
            time.sleep(event.value.get("sleep", 0))
            return [*(slate or []), event.value["ts"]]
    """
    spec = stream(
        app=app,
        sources=[POSTS | {"key": "k", "time": "ts"}],
        steps=[step("notes", "posts", update={"python": "app:note"})],
        eventTime={"maxDelay": "1s", "idleTimeout": "3s"},
    )
    wait_until_ready(job := local.start(spec))
    client = Client(job)
    client.post({"k": "slow", "ts": START, "sleep": 5}, {"k": "a", "ts": START + 2000})
    client.post({"k": "a", "ts": START + 1500}, {"k": "clock", "ts": START + 9000})
    job.until(lambda: len(client.slate("notes", "a") or []) == 2, "both events were applied")
    assert client.slate("notes", "a") == [START + 1500, START + 2000]
