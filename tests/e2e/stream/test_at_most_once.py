"""`delivery: atMostOnce`: what is kept and what is lost when a worker dies."""

from collections import defaultdict

import pytest

from e2e.stream.client import Client
from e2e.stream.faults import end, kill
from e2e.stream.jobs import (
    by_key,
    checkpointed,
    counter,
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
    def seen(event, slate, ctx):
        ctx.emit(event.key, event.value["n"])
        return [*(slate or []), event.value["n"]]
"""
KEYS = 300


def remembering(source, **spec):
    """Each slate lists the events that were applied to it."""
    steps = [step("seen", "in", update={"python": "app:seen"})]
    spec |= {"delivery": "atMostOnce", "sinks": [sink("seen")]}
    return stream(app=APP, sources=[source | {"key": "k"}], steps=steps, **spec)


def put(site, numbers):
    site.files.write(f"in/{numbers[0]:06}", lines({"k": n % KEYS, "n": n} for n in numbers))


def sequential(numbers):
    slates = defaultdict(list)
    for n in numbers:
        slates[str(n % KEYS)].append(n)
    return slates


def live(client):
    return {slate["key"]: slate["value"] for slate in client.get("seen?limit=1000")["slates"]}


@pytest.mark.parametrize("position", [0, -1], ids=["leader", "member"])
def test_survivors_keep_their_slates_and_nothing_is_replayed(local, position):
    job = local.start(remembering(folder(follow=True), checkpointInterval="1h", workers=3))
    wait_until_ready(job, 3)
    put(local, range(3000))
    client = Client(job)
    job.until(lambda: live(client) == sequential(range(3000)), "all were applied")
    epoch = kill(job, position)
    job.until(lambda: job.status()["epoch"] > epoch, "a new epoch began")
    wait_until_ready(job, 3)
    put(local, range(3000, 6000))
    job.until(
        lambda: all(live(client).get(str(k), [0])[-1] >= 5700 for k in [0, KEYS - 1]), "it went on"
    )
    end(local, job)

    # No checkpoint came before the kill, so a key has lost either nothing or all until then.
    slates, whole, later = (
        checkpointed(local, "seen"),
        sequential(range(6000)),
        sequential(range(3000, 6000)),
    )
    lost = [key for key in whole if slates[key] != whole[key]]
    assert {key: slates[key] for key in lost} == {key: later[key] for key in lost}
    assert 0.2 < len(lost) / KEYS < 0.45
    assert 10 * len(lost) <= counter(job, "lostEventsAtMost") <= 3000
    assert "EventsLost" in job.events()


def test_no_event_is_applied_twice_and_the_loss_is_bounded_while_workers_die(site):
    count, rate = 24_000, 3000
    job = site.start(
        remembering(folder(follow=True, maxRate=rate), checkpointInterval="500ms", workers=3)
    )
    for position, first in [(0, 0), (-1, count // 2)]:
        wait_until_ready(job, 3)
        before = counter(job)
        put(site, range(first, first + count // 2))
        wait_for_events(job, before + 1500)
        epoch = kill(job, position)
        job.until(
            lambda e=epoch: job.status()["checkpoint"]["epoch"] > e, "a later epoch committed"
        )
    put(site, range(count, count + KEYS))
    job.until(
        lambda: sum(e["value"] >= count for e in read_sink(site)) == KEYS, "the last came through"
    )

    slates, whole = checkpointed(site, "seen"), sequential(range(count + KEYS))
    for results in [slates, by_key(read_sink(site))]:
        for key, numbers in results.items():
            assert numbers == [n for n in whole[key] if n in numbers]
        lost = count + KEYS - sum(map(len, results.values()))
        assert lost <= counter(job, "lostEventsAtMost") < count // 2
    assert counter(job, "lostEventsAtMost") > 0
