"""What a stream does at each of its limits, and with a round that is larger than its memory."""

import json

from e2e.stream.client import Client
from e2e.stream.jobs import (
    POSTS,
    checkpointed,
    folder,
    lines,
    read_sink,
    step,
    stream,
    wait_until_ready,
)

APP = """
    def obey(event, slate, ctx):
        for n in range(event.value.get("counters", 0)):
            ctx.count(f"own{n}")
        ctx.emit("k" * event.value.get("key", 1), 1)
        return "s" * event.value.get("slate", 1)

    def burst(event, ctx):
        for part in range(event.value["parts"]):
            ctx.emit(part % 7, [event.value["n"], part, "x" * 100_000])

    def follow(event, slate, ctx):
        return [*(slate or []), event.value[:2]]
"""
OBEY = step("obey", "in", update={"python": "app:obey"})


def test_an_event_past_a_limit_is_set_aside_by_name_and_one_at_the_limit_counts(local):
    def nested(depth):
        return json.loads("[" * depth + "]" * depth)

    fitting = [{"k": "k" * 8192}, {"k": "a", "deep": nested(99)}, {"k": "b", "key": 8192}]
    fitting += [{"k": "c", "slate": 2**24 - 2}, {"k": "d", "counters": 300}]
    excessive = [{"k": "k" * 8193}, {"k": "e", "deep": nested(100)}]
    excessive += [{"k": "f", "slate": 2**24 - 1}, {"k": "g", "key": 8193}]
    local.files.write("in/a", lines(excessive + fitting))
    steps = [OBEY, step("after", "obey", update={"builtin": "count"})]
    job = local.start(stream(app=APP, sources=[folder(key="k")], steps=steps, onError="deadLetter"))
    counters = job.succeeded()["counters"]

    letters = [letter["value"] for letter in read_sink(local, "state/dead-letters")]
    errors = [letter["error"] for letter in sorted(letters, key=lambda letter: letter["origin"])]
    limits = ["limit of 8192 bytes", "100 levels", "limit of 16 MiB", "limit of 8192 bytes"]
    assert [limit in error for limit, error in zip(limits, errors, strict=True)] == [True] * 4
    assert checkpointed(local, "obey").keys() == {"k" * 8192, *"abcdg"}
    assert checkpointed(local, "after") == {"k": 4, "k" * 8192: 1}

    assert len(counters) <= 256
    assert (counters["sourceEvents"], counters["deadLetters"]) == (9, 4)
    own = sum(count for name, count in counters.items() if name.startswith("own"))
    assert own + counters["counterOverflow"] == 300
    assert "256 counters" in job.events()


def test_a_post_or_a_page_past_its_limit_is_refused_by_name(local):
    job = local.start(stream(app=APP, sources=[POSTS | {"name": "in", "key": "k"}], steps=[OBEY]))
    wait_until_ready(job)
    client = Client(job)
    status, text = client.request("POST", "/v1/sources/in", " " * (2**24 + 1))
    assert (status, "limit of 16 MiB" in text) == (413, True)
    status, text = client.request("GET", "/v1/slates/obey?limit=10001")
    assert (status, "from 1 to 10000" in text) == (400, True)
    client.post(*({"k": k, "slate": 14 << 20} for k in range(5)), source="in")
    assert len(client.get("obey?limit=1")["slates"]) == 1
    status, text = client.request("GET", "/v1/slates/obey")
    assert (status, "over 64 MiB" in text) == (400, True)


def test_a_graph_past_its_limits_is_refused_by_name(local):
    sources = [POSTS | {"name": f"s{n}"} for n in range(65)]
    steps = [step(f"m{n}", "posts", map={"python": "app:burst"}) for n in range(129)]
    wide = step("wide", "posts", map={"python": "app:burst"}, outputs=[f"o{n}" for n in range(33)])
    for field, limit, spec in [
        ("spec.sources", 64, {"sources": sources}),
        ("spec.steps", 128, {"sources": [POSTS], "steps": steps}),
        ("outputs", 32, {"sources": [POSTS], "steps": [wide]}),
    ]:
        local.files.write("job.yaml", json.dumps(stream(app=APP, **spec)))
        done = local.slatemill("check", "job.yaml")
        assert (done.returncode, field in done.stderr, str(limit) in done.stderr) == (2, True, True)


def test_a_round_larger_than_memory_arrives_whole_and_in_order(local):
    # A worker has each half of the first tick, and five readers make 90 MB of the second half.
    events = [{"n": n, "parts": parts} for n, parts in enumerate([10, 10, 10, 60, 60, 60])]
    local.files.write("in/a", lines(events))
    steps = [step("burst", "in", map={"python": "app:burst"})]
    steps.append(step("follow", "burst", update={"python": "app:follow"}))
    steps += [step(f"count{n}", "burst", update={"builtin": "count"}) for n in range(4)]
    local.run(stream(app=APP, sources=[folder()], steps=steps))
    expected = {
        str(key): [[event["n"], part] for event in events for part in range(key, event["parts"], 7)]
        for key in range(7)
    }
    assert checkpointed(local, "follow") == expected
    assert checkpointed(local, "count3") == {key: len(parts) for key, parts in expected.items()}
