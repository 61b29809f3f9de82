"""A slow call holds up its own worker's keys, and the other workers go on."""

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
    step,
    stream,
    wait_for_events,
    wait_until_ready,
)

APP = """
    import os, probe

    def note(event, slate, ctx):
        if event.value["n"] == "slow":
            probe.mark("held")
            probe.wait_for("go")
        if event.value["n"] == "last":
            probe.mark(f"last-{event.key}")
        seen = slate["seen"] if slate else []
        return {"worker": os.getppid(), "seen": [*seen, event.value["n"]]}
"""
KEYS = [f"k{n}" for n in range(40)]


@pytest.mark.parametrize(
    ("source", "slow_worker", "is_killed"),
    [("files", 0, False), ("files", 1, True), ("posts", 0, False)],
    ids=["the leader", "another that is then killed", "the leader, with posts"],
)
def test_other_workers_keys_go_on_and_every_key_keeps_its_order(
    local, source, slow_worker, is_killed
):
    sources = [folder(follow=True, key="k"), POSTS | {"key": "k"}]
    steps = [step("notes", "in posts", update={"python": "app:note"})]
    job = local.start(local.with_probe(stream(app=APP, sources=sources, steps=steps, workers=3)))
    wait_until_ready(job, 3)
    sent = []

    def send(keys, n):
        events = [{"k": key, "n": n} for key in keys]
        sent.extend(events)
        if source == "files":
            local.files.write(f"in/{len(sent):04}", lines(events))
        else:
            assert Client(job).try_post(events, query="?wait=false") == 202

    for n in range(3):
        send(KEYS, n)
        wait_for_events(job, len(sent))
    slow, slates = holders(job)[slow_worker], Client(job).slates("notes")
    its_keys = [key for key in KEYS if f"worker-{slates[key]['worker']}" == slow]
    others = {f"last-{key}" for key in KEYS if key not in its_keys}
    committed = len(sent)

    send(its_keys[:1], "slow")
    job.until(lambda: local.marks("held"), "the slow call began")
    send(KEYS, 3)
    send(KEYS, "last")
    job.until(lambda: set(local.marks("last-")) == others, "the other workers had every event")
    assert counter(job) == committed

    if is_killed:
        kill(job, slow_worker)
    local.mark("go")
    wait_for_events(job, len(sent))
    end(local, job)
    seen = {key: slate["seen"] for key, slate in checkpointed(local, "notes").items()}
    assert_same(seen, {key: [it["n"] for it in sent if it["k"] == key] for key in KEYS})


def test_a_timer_that_falls_due_during_a_slow_call_fires_before_its_keys_later_events(local):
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
    """
    steps = [step("notes", "posts", update={"python": "app:note"})]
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
