"""What a stream keeps in the store, and what it does when that cannot be read."""

from signal import SIGKILL

import pytest

from e2e.stream.client import Client
from e2e.stream.jobs import (
    POSTS,
    checkpointed,
    folder,
    holders,
    lines,
    step,
    stream,
    wait_until_ready,
)

KEYS = [f"key-{n}" for n in range(5000)]
EVENTS = [{"k": key} for key in KEYS]


def counting(source, **spec):
    count = step("count", source["name"], update={"builtin": "count"})
    return stream(sources=[source | {"key": "k"}], steps=[count], workers=1, **spec)


def runs(site):
    return [f"state/{name}" for name in site.files.names("state") if name.endswith(".run")]


def test_objects_level_off_however_many_checkpoints_and_crashes_there_are(site):
    job = site.start(counting(POSTS, checkpointInterval="100ms"))
    wait_until_ready(job, 1)
    client, posts = Client(job), 40
    for n in range(posts):
        if n == posts // 2:
            # By now garbage is waiting to be deleted, and only this worker knows which.
            epoch = job.status()["epoch"]
            job.signal(holders(job)[0], SIGKILL)
            job.until(lambda epoch=epoch: job.status()["epoch"] > epoch, "a new epoch began")
            wait_until_ready(job, 1)
            client = Client(job)
        client.post(*EVENTS)

    # Each post wrote a run of every slate, a manifest and a marker.
    job.until(lambda: len(site.files.names("state")) <= 15, "the garbage was deleted")
    assert checkpointed(site, "count") == dict.fromkeys(KEYS, posts)


def flip_bytes(run):
    third = len(run) // 3
    return run[:third] + bytes(byte ^ 1 for byte in run[third : 2 * third]) + run[2 * third :]


@pytest.mark.parametrize("damage", [None, flip_bytes], ids=["missing", "damaged"])
def test_a_slate_that_cannot_be_read_is_waited_for_and_never_started_afresh(local, damage):
    local.files.write("in/1", lines(EVENTS))
    local.run(counting(folder(), checkpointInterval="1h"))
    [name] = runs(local)
    whole = local.files.read(name)
    if damage:
        local.files.write(name, damage(whole))
    else:
        (local.root / name).unlink()

    local.files.write("in/2", lines(EVENTS))
    job = local.start(counting(folder()))
    job.until(lambda: name in (job.condition("Stalled") or {}).get("message", ""), "it was named")
    local.files.write(name, whole)
    job.succeeded()
    assert checkpointed(local, "count") == dict.fromkeys(KEYS, 2)
