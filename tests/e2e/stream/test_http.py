"""Posting events and reading slates."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from e2e.stream.client import Client
from e2e.stream.jobs import (
    POSTS,
    assert_ledgers,
    checkins,
    holders,
    ledger_job,
    lines,
    step,
    stream,
    wait_until_ready,
)


def start_counting(site, **spec):
    """Checkpoints are an hour apart, but for those that a post brings forward."""
    steps = [step("count", "posts", update={"builtin": "count"})]
    sources = [POSTS | {"key": "k"}]
    job = site.start(stream(sources=sources, steps=steps, checkpointInterval="1h", **spec))
    wait_until_ready(job, spec.get("workers", 2))
    return job


@pytest.mark.needs_pods
def test_posted_events_can_be_read_by_key_and_by_page(site):
    client = Client(start_counting(site))
    keys = sorted([*(f"k{n:02}" for n in range(30)), "a/b c?d%", "naïve", "z"])
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: client.post({"k": key}, {"k": "z"}), keys))
    counts = dict.fromkeys(keys, 1) | {"z": len(keys) + 1}
    assert {key: client.slate("count", key) for key in keys} == counts
    assert client.slate("count", "nobody") is None
    assert client.request("GET", "/v1/slates/cuont/z")[0] == 404

    pages = [client.get("count?prefix=k&limit=12")]
    while pages[-1]["next"]:
        pages.append(client.get(f"count?prefix=k&limit=12&after={pages[-1]['next']}"))
    assert [len(page["slates"]) for page in pages] == [12, 12, 6]
    assert [slate["key"] for page in pages for slate in page["slates"]] == keys[1:31]
    assert list(client.slates("count").items()) == list(counts.items())


def test_a_post_with_a_bad_line_is_refused_whole(local):
    client = Client(start_counting(local))
    for line in ["{oops", '{"other": 1}']:
        status, text = client.request("POST", "/v1/sources/posts", lines([{"k": "a"}]) + line)
        assert status == 400
        assert "line 2" in text
    assert client.try_post([{"k": "a"}], source="psots") == 404
    client.post({"k": "b"})
    assert client.slates("count") == {"b": 1}


def test_large_posts_keep_their_order_and_count_once_though_all_workers_parse_them(local):
    job = local.start(ledger_job("rust", POSTS, workers=3))
    wait_until_ready(job, 3)
    events, sizes = checkins(60_000), [30_000, 10, 900, 900, 28_190]
    client, rest = Client(job), iter(events)
    for number, size in enumerate(sizes):
        part = list(islice(rest, size))
        assert [client.try_post(part, key=str(number)) for _ in range(2)] == [200, 200]
        assert client.try_post(part[1:], key=str(number)) == 422
    assert_ledgers(local, job, events)


def test_small_posts_of_many_clients_count_once_and_keep_each_clients_order(local):
    job = local.start(ledger_job("rust", POSTS, workers=3))
    wait_until_ready(job, 3)
    events, client = checkins(3000), Client(job)
    users = sorted({event["user"] for event in events})

    def send(number):
        own = [event for event in events if event["user"] in users[number::16]]
        for turn, first in enumerate(range(0, len(own), 3)):
            waits = (turn + number) % 20 == 0
            query = "" if waits else "?wait=false"
            assert client.try_post(own[first : first + 3], query=query) == (200 if waits else 202)

    with ThreadPoolExecutor(16) as clients:
        list(clients.map(send, range(16)))
    client.post()
    assert_ledgers(local, job, events)


def test_a_post_that_does_not_wait_is_readable_before_any_checkpoint(local):
    job = start_counting(local)
    client, before = Client(job), job.status().get("checkpoint")
    assert client.try_post([{"k": "a"}], query="?wait=false") == 202
    job.until(lambda: client.slate("count", "a") == 1, "the event was applied")
    assert job.status().get("checkpoint") == before


def test_reading_and_posting_each_need_their_own_token(cluster):
    for name in ["read", "write"]:
        cluster.create("secrets", name, stringData={"token": f"{name}-token\n"})
    http = {"expose": True, "readTokenSecret": "read", "writeTokenSecret": "write"}
    job = start_counting(cluster, http=http)
    client = Client(job)

    def statuses(token):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return [
            client.request("POST", "/v1/sources/posts", lines([{"k": "a"}]), headers)[0],
            client.request("GET", "/v1/slates/count/a", None, headers)[0],
            client.request("GET", "/v1/slates/count", None, headers)[0],
        ]

    assert statuses(None) == statuses("wrong") == [401, 401, 401]
    assert statuses("write-token") == [200, 401, 401]
    assert statuses("read-token") == [401, 200, 200]
    reply = client.request(
        "GET", "/v1/slates/count/a", None, {"Authorization": "Bearer read-token"}
    )
    assert json.loads(reply[1]) == 1

    def endpoints():
        listed = json.loads(cluster.kubectl("get", "endpointslices", "--output=json"))["items"]
        return {end["targetRef"]["name"] for each in listed for end in each.get("endpoints") or []}

    job.until(lambda: endpoints() == set(holders(job)), "the Service led to the workers")
