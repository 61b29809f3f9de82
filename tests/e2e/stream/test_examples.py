"""Every stream example, on its sample data and on posts, against sequential code."""

import json
import sys
from collections import Counter
from datetime import UTC, datetime

import pytest
import yaml

from e2e.stream import nexmark
from e2e.stream.client import Client
from e2e.stream.faults import kill
from e2e.stream.jobs import (
    by_key,
    folder,
    holders,
    lines,
    read_sink,
    shuffled,
    sink,
    wait_for_events,
    wait_until_ready,
)
from sites import REPO, example
from sites.kubernetes import command

pytestmark = pytest.mark.quick

DATA = REPO / "examples/data"


def parse(text):
    return [json.loads(line) for line in text.splitlines()]


def sample(kind):
    return parse((DATA / kind / "sample.jsonl").read_text())


def generate(kind):
    return command(sys.executable, "examples/events.py", kind, "--seed=2", "--count=200")


def start(site, job, kind):
    site.files.copy_in(DATA / kind, f"examples/data/{kind}")
    job = site.start(job)
    wait_until_ready(job)
    return job


def post_with_curl(job, source, text):
    url = f"{job.url()}/v1/sources/{source}"
    command("curl", "--noproxy", "*", "--fail-with-body", "--data-binary", "@-", url, stdin=text)


@pytest.mark.needs_pods
def test_check_ins_posted_with_curl_can_be_read_from_any_worker(site):
    job, posted = start(site, example("checkins.yaml"), "checkins"), generate("checkins")
    post_with_curl(job, "checkins", posted)
    events = sample("checkins") + parse(posted)
    wait_for_events(job, len(events))
    initials = Counter(event["venue"][0].upper() for event in events)
    for worker in holders(job):
        visits = Client(job, worker).slates("visits")
        assert visits == {"Flint & Co": initials["F"], "Millmart": initials["M"]}


def test_hot_topics_are_the_same_live_as_on_a_shuffled_backlog(site):
    posted = parse(generate("posts"))
    posts, mentions, hot = sample("posts") + posted, Counter(), []
    for post in posts:
        topic, minute = post["text"].split("#")[1], datetime.fromtimestamp(post["ts"] // 1000, UTC)
        report = {"key": topic, "value": {"minute": f"{minute:%Y-%m-%dT%H:%MZ}"}}
        mentions[str(report)] += 1
        hot += [report | {"time": post["ts"]}] * (mentions[str(report)] == 20)
    assert len(hot) > 2

    def reports(path):
        return sorted(read_sink(site, path), key=lambda report: report["time"])

    live = example("hot-topics.yaml")
    live["spec"]["checkpointInterval"] = "200ms"
    job = start(site, live, "posts")
    wait_for_events(job, len(sample("posts")))
    post_with_curl(job, "posts", lines(posted[:100]))
    epoch = kill(job)
    job.until(lambda: job.status()["epoch"] > epoch, "a new epoch began")
    wait_until_ready(job)
    post_with_curl(job, "posts", lines(posted[100:]))
    job.until(lambda: len(reports("out/hot-topics")) >= len(hot), "all were reported")
    assert reports("out/hot-topics") == hot

    replay = example("hot-topics.yaml")
    replay["metadata"]["name"] = "replay"
    replay["spec"]["sources"] = [folder("history", time="ts"), folder("posts", time="ts")]
    replay["spec"]["sinks"] = [sink("hot", "out/replay/")]
    site.files.write("history/a", lines(shuffled(posts[::2], 5000)))
    site.files.write("posts/a", lines(shuffled(posts[1::2], 5000)))
    site.run(replay)
    assert reports("out/replay") == hot


def test_a_repost_passes_on_a_tenth_and_no_point_is_lost(site):
    job = start(site, example("reputation.yaml"), "posts")
    client = Client(job)
    client.post({"user": "ada"})
    wait_for_events(job, len(sample("posts")) + 1)
    scores = client.slates("scores")
    # How gifts and posts interleave is not fixed, so for a whole file only the total is.
    assert sum(scores.values()) == 100 * (1 + sum("repostOf" not in p for p in sample("posts")))

    for user, author in [("ada", "bo"), ("bo", "new"), ("new", "new")]:
        client.post({"user": user, "repostOf": author})
        gift = scores[user] // 10
        scores[user] -= gift
        scores[author] = scores.get(author, 0) + gift
    assert client.slates("scores") == scores


def test_devices_are_watched_by_their_last_reading(site):
    job = start(site, example("silent-devices.yaml"), "readings")
    wait_for_events(job, len(sample("readings")))
    watched = {
        device: slate["lastReading"] for device, slate in Client(job).slates("watch").items()
    }
    assert watched == {reading["device"]: reading for reading in sample("readings")}
    assert read_sink(site, "out/silent-devices") == []


def test_each_silent_device_raises_one_alert(local):
    manifest = example("silent-devices.yaml")
    assert manifest["spec"]["steps"][0]["update"]["args"] == {"seconds": 300}
    manifest["spec"]["steps"][0]["update"]["args"] = {"seconds": 1}
    manifest["spec"]["checkpointInterval"] = "200ms"
    job = local.start(manifest)
    wait_until_ready(job)
    # One post arrives all at once, so no device can seem silent in the middle of it.
    posted = generate("readings")
    post_with_curl(job, "readings", posted)
    last = {reading["device"]: reading for reading in parse(posted)}
    job.until(lambda: len(read_sink(local, "out/silent-devices")) >= len(last), "all were silent")

    alerts = read_sink(local, "out/silent-devices")
    assert len(alerts) == len(last)
    assert {alert["key"]: alert["value"]["lastReading"] for alert in alerts} == last
    assert {alert["time"] - alert["value"]["lastSeen"] for alert in alerts} == {1000}
    assert Client(job).slates("watch") == {}


def test_the_rust_example_gives_a_result_for_each_check_in(local):
    local.files.copy_in(DATA / "checkins", "examples/data/checkins")
    local.run(example("rust-job/stream.yaml"))
    results = by_key(read_sink(local, "out/rust-stream"))
    users = Counter(event["user"] for event in sample("checkins"))
    assert {user: len(checksums) for user, checksums in results.items()} == users


def test_every_stream_example_is_tested():
    names = {
        file.name
        for file in REPO.glob("examples/**/*.yaml")
        if any(job["kind"] == "StreamJob" for job in yaml.safe_load_all(file.read_text()))
    }
    tested = "bridge checkins hot-topics kafka reputation silent-devices stream"
    tested += "".join(f" q{number}" for number in nexmark.QUERIES)
    assert names == {f"{name}.yaml" for name in tested.split()}
