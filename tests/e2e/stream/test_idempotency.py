"""Posts under an `Idempotency-Key`, which the worker with that key's shard keeps."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from signal import SIGKILL

import pytest

from e2e.stream.client import Client
from e2e.stream.faults import kill
from e2e.stream.jobs import checkpointed, holders, wait_until_ready
from e2e.stream.test_http import start_counting

KEYS = [f"key-{n}" for n in range(60)]


@pytest.mark.needs_pods
def test_an_idempotency_key_counts_once_even_after_the_workers_are_replaced(site):
    job = start_counting(site)
    clients = [Client(job, worker) for worker in holders(job)]
    with ThreadPoolExecutor(6) as pool:
        replies = pool.map(lambda client: client.try_post([{"k": "a"}], key="first"), clients * 3)
        assert list(replies) == [200] * 6
    assert clients[0].slate("count", "a") == 1

    epoch, killed = job.status()["epoch"], holders(job)
    for worker in killed:
        job.signal(worker, SIGKILL)
    job.until(lambda: job.status()["epoch"] > epoch, "a new epoch began")
    job.until(lambda: set(killed).isdisjoint(job.workers()), "the killed workers showed as gone")
    for key in ["first", "second"]:
        job.until(lambda key=key: Client(job).try_post([{"k": "a"}], key) == 200, "a post got 200")
    job.until(lambda: checkpointed(site, "count") != {"a": 1}, "the checkpoint was in the store")
    assert checkpointed(site, "count") == {"a": 2}


def test_of_posts_that_race_under_one_key_one_counts_and_every_worker_stores_keys(local):
    job = start_counting(local, workers=3)
    clients = [Client(job, worker) for worker in holders(job)]

    def events(key, version):
        """Every tenth key's posts are large enough to be dealt out."""
        return [{"k": f"{key} {version}"}] * (3000 if key.endswith("0") else 1)

    def send(key, version, client, query):
        return client.try_post(events(key, version), key, query=query)

    posts, draw = [], random.Random(1)
    for key in KEYS:
        racing = [(key, it, client, "") for it in "ab" for client in clients]
        racing += [(key, it, draw.choice(clients), "?wait=false") for it in "ab"]
        posts += draw.sample(racing, len(racing))
    with ThreadPoolExecutor(64) as pool:
        replies = list(pool.map(lambda post: send(*post), posts))

    counts = clients[0].slates("count")
    assert sorted(name.split()[0] for name in counts) == sorted(KEYS)
    for (key, version, _, query), reply in zip(posts, replies, strict=True):
        count = counts.get(f"{key} {version}")
        assert count in (None, len(events(key, version)))
        assert reply == (202 if query else 200 if count else 422)

    [manifest] = local.root.rglob(f"*-{job.status()['checkpoint']['number']}-*.manifest")
    runs = json.loads(manifest.read_text())["manifest"]["layout"]["runs"]
    assert len({run["shards"]["start"] for run in runs if "$keys/posts" in run["steps"]}) >= 3


@pytest.mark.parametrize("lost", [0, 1], ids=["the leader", "another"])
def test_at_most_once_a_key_outlives_its_worker_as_its_events_do(local, lost):
    job = start_counting(local, workers=3, delivery="atMostOnce")
    client = Client(job)
    for key in KEYS:
        assert client.try_post([{"k": f"of {key}"}], key, query="?wait=false") == 202
    job.until(lambda: len(client.slates("count")) == len(KEYS), "every event was applied")

    epoch = kill(job, lost)
    job.until(lambda: job.status()["epoch"] > epoch, "a new epoch began")
    wait_until_ready(job, 3)
    for key in KEYS:
        job.until(
            lambda key=key: (
                Client(job).try_post([{"k": f"of {key}"}], key, query="?wait=false") == 202
            ),
            "a post was taken",
        )
    job.until(lambda: Client(job).try_post([{"k": "last"}], "last") == 200, "a post got 200")
    counts = Client(job).slates("count")
    assert set(counts.values()) == {1}
    assert 1 < len(counts) <= len(KEYS)
