"""Events and functions that go wrong, under each `onError`."""

import json

import pytest

from e2e.stream.jobs import (
    checkpointed,
    counter,
    folder,
    halted,
    lines,
    read_sink,
    sink,
    step,
    stream,
    wait_for_events,
)

FRAGILE = """
    import os, time

    def count(event, slate, ctx):
        ctx.emit(event.key, event.value["do"])
        if event.value["do"] == "raise":
            raise ValueError("a bad event")
        if event.value["do"] == "crash":
            os._exit(7)
        if event.value["do"] == "hang":
            time.sleep(600)
        return (slate or 0) + 1
"""
GOOD = lines({"k": n % 10, "do": "count"} for n in range(1000))


def fragile(function=None, follow=False, **spec):
    count = step("count", "in", update=function or {"python": "app:count"})
    defaults = {"sources": [folder(key="k", follow=follow)], "sinks": [sink("count")]}
    return stream(app=FRAGILE, steps=[count], **defaults | spec)


def set_aside(site, orders):
    """Runs good events around the bad ones, and returns the dead letters in source order."""
    site.files.write("in/a.jsonl", GOOD + lines({"k": 3, "do": do} for do in orders) + GOOD)
    sinks = [sink("count"), sink("count.errors", "errors/")]
    job = site.start(fragile(onError="deadLetter", sinks=sinks))
    job.succeeded()

    assert checkpointed(site, "count") == {str(key): 200 for key in range(10)}
    assert [event["value"] for event in read_sink(site)] == ["count"] * 2000
    letters = [event["value"] for event in read_sink(site, "errors")]
    assert counter(job, "deadLetters") == len(read_sink(site, "state/dead-letters")) == len(orders)
    assert [letter["event"] for letter in letters] == [{"k": 3, "do": do} for do in orders]
    return letters


def test_only_the_events_that_raise_or_kill_the_function_are_set_aside(site):
    raised, crashed = set_aside(site, ["raise", "crash"])
    assert "ValueError: a bad event" in raised["error"]
    assert "exited with code 7" in crashed["error"]
    assert "in/a.jsonl" in crashed["origin"]
    assert "line 1002" in crashed["origin"]


def test_only_the_event_that_hangs_is_set_aside(local):
    [hung] = set_aside(local, ["hang"])
    assert "no answer within 30s" in hung["error"]


def test_stop_holds_at_the_last_checkpoint_until_the_function_is_mended(site):
    site.files.write("in/1.jsonl", GOOD)
    job = site.start(fragile(follow=True))
    wait_for_events(job, 1000)
    site.files.write("in/2.jsonl", lines([{"k": 3, "do": "raise"}]) + GOOD)
    message = halted(site, job)
    for part in ["count", "ValueError: a bad event", "in/2.jsonl", "line 1", "app.py"]:
        assert part in message
    assert checkpointed(site, "count") == {str(key): 100 for key in range(10)}

    mended = site.start(fragile({"builtin": "count"}, follow=True))
    mended.until(lambda: len(read_sink(site)) >= 2001, "the rest was counted")
    assert checkpointed(site, "count") == {str(key): 200 + (key == 3) for key in range(10)}
    assert len(read_sink(site)) == 2001
    assert not mended.condition("Stalled")


BAD_LINES = {
    "{'k': 1}": "double quotes",
    '{"t": 1}': "`k`",
    '{"k": [], "t": 1}': "`k`",
    '{"k": 1, "t": "noon"}': "`t`",
}


@pytest.mark.parametrize("line", BAD_LINES)
def test_a_bad_line_is_reported_with_its_file_and_number(local, line):
    local.files.write("in/day 1.jsonl", f'{{"k": 1, "t": 1, "do": ""}}\r\n\r\n{line}\r\n')
    job = local.start(fragile(sources=[folder(key="k", time="t")]))
    message = halted(local, job)
    for part in ["in/day 1.jsonl", "line 3", BAD_LINES[line]]:
        assert part in message
        assert part in job.events()


def test_bad_lines_are_set_aside_as_they_were(local):
    good = '{"k": 1, "t": "2026-01-01T01:00:00+01:00", "do": ""}'
    local.files.write("in/a", "\n".join([*BAD_LINES, good]))
    sinks = [sink("count"), sink("in.errors", "errors/")]
    local.run(fragile(sources=[folder(key="k", time="t")], sinks=sinks, onError="deadLetter"))
    assert read_sink(local) == [{"key": "1", "value": "", "time": 1_767_225_600_000}]
    letters = sorted((e["value"] for e in read_sink(local, "errors")), key=lambda e: e["origin"])
    assert [letter["event"] for letter in letters] == list(BAD_LINES)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        ({"python": "app:cuont"}, "no function 'cuont'"),
        ({"command": ["python3", "absent.py"]}, "absent.py"),
        ({"command": ["absent"]}, "absent was not found"),
    ],
)
def test_a_function_that_cannot_run_stops_the_job_and_loses_no_event(local, function, cause):
    local.files.write("in/a", GOOD)
    assert cause in halted(local, local.start(fragile(function, onError="deadLetter")))
    assert read_sink(local, "state/dead-letters") == []
    local.run(fragile())
    assert len(read_sink(local)) == 1000


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        (fragile(sinks=[sink("count.alerts")]), "count.alerts"),
        (fragile(sources=[folder("other", key="k")]), "other"),
        (fragile(sources=[folder()]), "key"),
        (fragile({"builtin": "stats", "args": {"feild": "n"}}), "feild"),
    ],
)
def test_a_bad_graph_is_refused_by_name(local, job, cause):
    local.files.write("job.yaml", json.dumps(job))
    for verb in ["check", "run"]:
        done = local.slatemill(verb, "job.yaml")
        assert done.returncode == 2
        assert cause in done.stderr


def test_a_graph_that_reads_an_unknown_stream_stalls_by_name(cluster):
    job = cluster.start(fragile(sinks=[sink("count.alerts")]))
    assert "count.alerts" in job.until(lambda: job.condition("Stalled"), "it stalled")["message"]
    assert job.pods() == []
