"""Savepoints, rewinding, erasure, dead letters, and reading more than one slate."""

import json
import shutil
from collections import Counter

from e2e.stream.client import Client
from e2e.stream.faults import carry_on, end
from e2e.stream.jobs import (
    POSTS,
    START,
    by_key,
    checkins,
    checkpointed,
    folder,
    halted,
    lines,
    read_sink,
    sink,
    step,
    stream,
    wait_for_events,
    wait_until_ready,
)
from e2e.stream.runs import decoded

APP = """
    def total(event, slate, ctx):
        slate = (slate or 0) + event.value["amount"] * ctx.args["factor"]
        ctx.emit(event.key, slate)
        return slate

    def notes(event, slate, ctx):
        if event.timer:
            return ctx.KEEP
        if event.value.get("bad") and not ctx.args.get("mended"):
            raise ValueError("bad")
        for n in range(event.value.get("items", 1)):
            ctx.items.put((event.time, n), event.value.get("secret"))
        ctx.timer(event.time + 10**9, name="later")
        return [*(slate or []), event.value.get("secret")]
"""


def totals(factor=1, follow=False, **state):
    update = {"python": "app:total", "args": {"factor": factor}}
    return stream(
        app=APP,
        sources=[folder(key="user", follow=follow)],
        steps=[step("total", "in", update=update)],
        sinks=[sink("total")],
        state={"path": "state/", **state},
    )


def running_totals(events):
    found = {}
    for event in events:
        own = found.setdefault(event["user"], [])
        own.append((own[-1] if own else 0) + event["amount"])
    return found


def listed(local):
    done = local.slatemill("checkpoints", "--state", "state/")
    assert done.returncode == 0, done.stderr
    return [row.split() for row in done.stdout.splitlines()[1:]]


def deploy_badly(local, events):
    """A good run, and then several of a bad one that begins with a savepoint."""
    local.files.write("in/0", lines(events[:100]))
    local.run(totals())
    for part in range(1, 5):
        local.files.write(f"in/{part}", lines(events[part * 100 :][:100]))
        local.run(totals(factor=-1, savepoints=["good"], keep=1))


def test_a_rewind_undoes_a_bad_deployment_in_the_slates_and_in_the_sink(local):
    deploy_badly(local, events := checkins(500, 10))
    assert [(row[2], row[5:]) for row in listed(local)] == [("100", ["good"]), ("500", [])]
    mended = totals(savepoints=["good"], rewind={"to": "good", "id": 1})
    job = local.start(mended)
    assert job.succeeded()["counters"]["sourceEvents"] == 500
    assert "later file(s) are moved to _rewound/" in job.events()
    # The same id does nothing more.
    local.run(mended)
    expected = running_totals(events)
    assert by_key(read_sink(local)) == expected
    assert checkpointed(local, "total") == {user: own[-1] for user, own in expected.items()}
    aside = [name for name in local.files.names("out") if name.startswith("_rewound/")]
    assert sum(len(local.files.read(f"out/{name}").splitlines()) for name in aside) == 400

    local.run(totals(drop=["savepoints/good"], keep=1))
    assert [row[5:] for row in listed(local)] == [[]]


def test_a_rewind_may_leave_the_sink_as_it_is_and_says_so(local):
    deploy_badly(local, checkins(500, 10))
    time = listed(local)[0][1]
    job = local.start(totals(rewind={"to": time, "id": "a", "sinks": "repeat"}))
    job.succeeded()
    assert "their rows are written again" in job.events()
    assert len(read_sink(local)) == 900


def test_a_rewind_to_what_is_not_kept_says_what_is_and_changes_nothing(local):
    deploy_badly(local, checkins(500, 10))
    before = checkpointed(local, "total")
    message = halted(local, local.start(totals(rewind={"to": "best", "id": 1})))
    assert "no checkpoint that is kept is called best; there are [good, " in message
    assert checkpointed(local, "total") == before


def test_another_job_can_start_from_a_savepoint(local):
    deploy_badly(local, events := checkins(500, 10))
    other = totals(path="copy/", restoreFrom="state/@good")
    other["metadata"]["name"], other["spec"]["sinks"] = "other", [sink("total", "other/")]
    local.run(other)
    last = {user: own[-1] for user, own in by_key(read_sink(local, "other")).items()}
    assert last == {user: running_totals(events)[user][-1] for user in last}
    assert len(read_sink(local, "other")) == 400


def test_history_keeps_the_first_checkpoint_of_the_hour(local):
    for part in range(4):
        local.files.write(f"in/{part}", lines(checkins(10)))
        local.run(totals(keep=1, history={"hourly": 2}))
    counts = [row[2] for row in listed(local)]
    # The test may run across the turn of an hour.
    assert (counts[0], counts[-1], len(counts) <= 3) == ("10", "40", True)


def everything(mended=False, **state):
    """It keeps each kind of state."""
    notes = {"python": "app:notes", "args": {"mended": mended}}
    last = {"builtin": "aggregate", "args": {"aggregates": "n=count(), secret=last(secret)"}}
    sliding = {"builtin": "aggregate", "args": {"aggregates": "n=count(), s=distinct(secret)"}}
    return stream(
        app=APP,
        sources=[
            POSTS | {"key": "user", "time": "ts"},
            {"name": "other", "http": {}, "key": "user"} | {"watermark": False},
        ],
        steps=[
            step("notes", "posts", update=notes),
            step("hours", "posts", window={"size": "1h"}, update=last),
            step("panes", "posts", window={"size": "1h", "every": "6m"}, update=sliding),
            step(
                "visits",
                "posts",
                window={"gap": "1h"},
                update=notes | {"python": "app:total", "args": {"factor": 1}},
            ),
            {"name": "pairs", "join": {"left": "posts", "right": "other", "within": "1h"}},
        ],
        eventTime={"maxDelay": "1s", "idleTimeout": "1h"},
        onError="deadLetter",
        state={"path": "state/", "keep": 20, **state},
    )


def post_secrets(client):
    """Each user ends with two events applied, one failed, and one that is still held."""
    for offset, more in [(0, {"items": 500}), (10, {}), (20, {"bad": True}), (5000, {})]:
        fields = {"ts": START + offset, "amount": 1, **more}
        client.post(*({"user": user, "secret": f"{user}-said", **fields} for user in USERS))


USERS = ["ada-lovelace", "grace-hopper"]


def ask(client, method, path):
    status, text = client.request(method, path)
    return status, json.loads(text)


def stored(local):
    """All that is under `state.path`, decoded."""
    return b"".join(
        decoded(local.files.read(f"state/{name}")) for name in local.files.names("state")
    )


def test_a_purge_leaves_no_copy_of_a_key_under_the_path(local):
    job = local.start(everything())
    wait_until_ready(job)
    post_secrets(Client(job))
    end(local, job)
    # A job that is created anew has a folder of its own.
    shutil.rmtree(job.state)
    spec = everything(savepoints=["kept"])
    job = local.start(spec)
    wait_until_ready(job)
    erase = f"/v1/slates/*/{USERS[0]}?purge=true"
    status, answer = ask(Client(job), "DELETE", erase)
    assert (status, "the savepoint kept" in answer["error"]) == (409, True)

    spec["spec"]["state"] |= {"savepoints": [], "drop": ["savepoints/kept"]}
    job = carry_on(local, job, spec)
    assert all(f"{user}-said".encode() in stored(local) for user in USERS)
    assert ask(Client(job), "DELETE", erase)[0] == 200
    job.until(lambda: job.status()["epoch"] > job.status()["checkpoint"]["epoch"], "it went on")
    text = stored(local)
    assert (USERS[0].encode() in text, f"{USERS[1]}-said".encode() in text) == (False, True)

    wait_until_ready(job)
    Client(job).post({"user": "later", "ts": START + 10_000, "amount": 1, "secret": ""})
    end(local, job)
    assert checkpointed(local, "notes") == {USERS[1]: [f"{USERS[1]}-said"] * 3}
    assert [it["key"] for it in read_sink(local, "state/dead-letters")] == USERS[1:]


def test_a_savepoint_is_named_for_a_step_that_the_job_has_since_dropped(local):
    def counting(name, **state):
        steps = [step(name, "posts", update={"builtin": "count"})]
        return stream(
            sources=[POSTS | {"key": "k"}], steps=steps, state={"path": "state/", **state}
        )

    job = local.start(counting("old"))
    wait_until_ready(job)
    Client(job).post({"k": "a"})
    job = carry_on(local, job, counting("new", savepoints=["kept"], drop=["old"]))
    assert ask(Client(job), "DELETE", "/v1/slates/*/a?purge=true")[0] == 409


def test_a_replay_does_not_put_a_late_event_in_its_open_windows_again(local):
    local.files.write("in/a", lines({"ts": START + time} for time in [0, 9000, 3000]))
    window = {"size": "10s", "every": "5s"}
    steps = [step("n", "in", key="", window=window, update={"builtin": "count"})]
    spec = stream(
        sources=[folder(follow=True, time="ts")],
        steps=steps,
        eventTime={"maxDelay": "0s", "idleTimeout": "1h"},
    )
    wait_for_events(job := local.start(spec), 3)
    spec["spec"]["state"]["replay"] = "again"
    job = carry_on(local, job, spec)
    job.until(lambda: len(read_sink(local, "state/dead-letters")) == 2, "the replay was over")
    windows = ask(Client(job), "GET", "/v1/windows/n/")[1]["windows"]
    assert [(it["start"] - START, it["value"]) for it in windows] == [(0, 3), (5000, 1)]


def test_keys_windows_and_items_are_read_and_one_step_forgets_a_key(local):
    job = local.start(everything())
    wait_until_ready(job)
    post_secrets(client := Client(job))
    ada, grace = USERS
    job.until(lambda: len(client.slate("notes", ada) or []) == 2, "the events were let through")
    page = client.get(f"notes?key={grace}&key=nobody&key={ada}")
    assert [slate["key"] for slate in page["slates"]] == USERS

    def windows(name):
        return ask(client, "GET", f"/v1/windows/{name}/{ada}")[1]["windows"]

    [hour], start = windows("hours"), START // 3_600_000 * 3_600_000
    assert (hour["start"], hour["end"], hour["value"]["n"]) == (start, start + 3_600_000, 3)
    assert Counter(it["value"]["s"] for it in windows("panes")) == {1: 10}
    assert windows("visits") == [{"start": START, "end": START + 20 + 3_600_000, "value": 3}]
    first = ask(client, "GET", f"/v1/items/notes/{ada}?limit=500")[1]
    assert (len(first["items"]), first["next"]) == (500, [START, 499])
    rest = ask(client, "GET", f"/v1/items/notes/{ada}?after=[{START},499]")[1]
    assert rest == {"items": [{"key": [START + 10, 0], "value": f"{ada}-said"}], "next": None}

    assert ask(client, "DELETE", f"/v1/slates/notes/{ada}")[0] == 200
    assert (client.slate("notes", ada), len(windows("hours"))) == (None, 1)
    assert ask(client, "GET", f"/v1/items/notes/{ada}")[1]["items"] == []


def test_dead_letters_are_listed_and_replayed_once_after_a_fix(local):
    def job(mended, **state):
        steps = [step("notes", "in", update={"python": "app:notes", "args": {"mended": mended}})]
        fields = {"onError": "deadLetter", "state": {"path": "state/", **state}}
        return stream(app=APP, sources=[folder(key="user")], steps=steps, **fields)

    def letters():
        rows = local.slatemill("dead-letters", "--state", "state/").stdout.splitlines()
        return sorted(json.loads(row)["value"]["step"] for row in rows)

    events = [{"user": "a", "secret": n, "bad": n % 2} for n in range(4)]
    local.files.write("in/a", lines(events) + "{\n")
    local.run(job(False))
    assert letters() == ["in", "notes", "notes"]
    for _ in range(2):
        local.run(job(True, replay="fix"))
    assert (letters(), checkpointed(local, "notes")) == (["in"], {"a": [0, 2, 1, 3]})
