"""Timers, expiry and deletion, and reading slates from the command line."""

import json
import time
from signal import SIGINT, SIGKILL

from e2e.stream.client import Client
from e2e.stream.jobs import (
    POSTS,
    by_key,
    checkpointed,
    folder,
    holders,
    lines,
    read_sink,
    sink,
    step,
    stream,
    wait_until_ready,
)
from sites import BIN
from sites.kubernetes import command

ALARMS = """
    def alarm(event, slate, ctx):
        if event.timer:
            ctx.emit(event.key, slate)
            return ctx.DELETE if slate == "once" else "rung"
        order = event.value
        if "in" in order:
            ctx.timer(order["in"] and event.time + order["in"])
        return order.get("slate", ctx.DELETE)
"""
COUNT = {"builtin": "count"}


def start(site, *steps, **spec):
    job = site.start(stream(sources=[POSTS | {"key": "k"}], steps=steps, **spec))
    wait_until_ready(job)
    return job, Client(job)


def start_alarms(site):
    alarms = step("alarms", "posts", update={"python": "app:alarm"})
    return start(site, alarms, app=ALARMS, sinks=[sink("alarms")])


def test_a_timer_goes_off_once_unless_it_is_moved_cleared_or_deleted(site):
    job, client = start_alarms(site)
    keys = ["kept", "once", "moved", "cleared", "deleted", "updated"]
    client.post(
        *({"k": key, "slate": key, "in": 500} for key in keys),
        {"k": "moved", "slate": "moved", "in": 3_600_000},
        {"k": "cleared", "slate": "cleared", "in": None},
        {"k": "deleted"},
        {"k": "updated", "slate": "newer"},
        {"k": "last", "slate": "last", "in": 1500},
    )
    job.until(lambda: "last" in by_key(read_sink(site)), "the last timer went off")

    rung = {"kept": ["kept"], "once": ["once"], "updated": ["newer"], "last": ["last"]}
    assert by_key(read_sink(site)) == rung
    left = dict.fromkeys(["kept", "updated", "last"], "rung")
    assert client.slates("alarms") == left | {"moved": "moved", "cleared": "cleared"}
    assert client.slate("alarms", "deleted") is None


def test_timers_outlive_their_workers(local):
    job, client = start_alarms(local)
    keys = [f"k{n}" for n in range(50)]
    client.post(*({"k": key, "slate": key, "in": 2000} for key in keys))
    for worker in holders(job):
        job.signal(worker, SIGKILL)
    job.until(lambda: len(read_sink(local)) >= len(keys), "every timer went off")
    assert by_key(read_sink(local)) == {key: [key] for key in keys}


def test_a_slate_expires_unless_it_is_updated_and_then_starts_afresh(site):
    job, client = start(
        site, step("brief", "posts", update=COUNT, ttl="4s"), step("lasting", "posts", update=COUNT)
    )
    began = time.monotonic()
    client.post({"k": "idle"}, {"k": "idle"}, {"k": "busy"})
    assert client.slate("brief", "idle") == 2

    def has_expired():
        client.post({"k": "busy"})
        return client.slate("brief", "idle") is None

    job.until(has_expired, "the idle slate expired")
    assert time.monotonic() - began >= 4
    assert client.slates("brief") == {"busy": client.slate("lasting", "busy")}
    client.post({"k": "idle"})
    assert (client.slate("brief", "idle"), client.slate("lasting", "idle")) == (1, 3)


def test_a_deleted_slate_stays_deleted_in_the_next_run(local):
    job, client = start_alarms(local)
    client.post({"k": "a", "slate": 1}, {"k": "b", "slate": 2})
    client.post({"k": "a"})
    job.signal_coordinator(SIGINT)
    job.until(job.outcome, "the run ended")
    assert checkpointed(local, "alarms") == {"b": 2}
    assert start_alarms(local)[1].slates("alarms") == {"b": 2}


def test_state_larger_than_the_cache_is_all_kept(local):
    keys = [f"key-{n:06}" for n in range(100_000)]
    local.files.write("in/a", lines({"k": key} for key in keys * 2 + keys[::7]))
    steps = [step("count", "in", update=COUNT)]
    local.run(stream(sources=[folder(key="k")], steps=steps, slateCache="1Mi"))
    counts = [(key, 2 + (n % 7 == 0)) for n, key in enumerate(keys)]
    assert list(checkpointed(local, "count").items()) == counts


def test_slates_get_prints_one_slate_or_says_what_is_missing(local):
    local.files.write("in/a", lines([{"k": "naïve/key", "n": 1}, {"k": 42, "n": 2}]))
    last = step("last", "in", update={"builtin": "last"})
    local.run(stream(sources=[folder(key="k")], steps=[last]))

    def get(step, key, state="state/"):
        return local.slatemill("slates", "get", step, key, "--state", state)

    assert json.loads(get("last", "naïve/key").stdout) == {"k": "naïve/key", "n": 1}
    assert json.loads(get("last", "42").stdout) == {"k": 42, "n": 2}
    for done, cause in [
        (get("last", "nobody"), "nobody"),
        (get("lost", "42"), "lost"),
        (get("last", "42", state="elsewhere/"), "elsewhere"),
    ]:
        assert done.returncode != 0
        assert done.stdout == ""
        assert cause in done.stderr


def test_a_running_jobs_slates_are_read_by_its_name(cluster):
    cluster.create("secrets", "read", stringData={"token": "a-token"})
    count = step("count", "posts", update=COUNT)
    _, client = start(cluster, count, http={"readTokenSecret": "read"})
    keys = [f"k/{n:04}" for n in range(2500)]
    client.post(*({"k": key} for key in keys))

    def slates(*words):
        return command(BIN / "slatemill", "slates", *words, "--job", "job", "-n", cluster.namespace)

    assert slates("get", "count", keys[7]) == "1\n"
    assert slates("dump", "count").splitlines() == [f"{key}\t1" for key in keys]
