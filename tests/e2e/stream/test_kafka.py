"""Kafka sources and sinks, against Apache Kafka."""

import json
import time
from collections import Counter, defaultdict
from signal import SIGCONT, SIGSTOP

import pytest
import trustme

from e2e.batch.jobs import ONE_SLOT
from e2e.stream.faults import edit, end, kill
from e2e.stream.jobs import (
    START,
    assert_ledgers,
    assert_same,
    checkins,
    checkpointed,
    checksums,
    counter,
    folder,
    halted,
    ledger_job,
    lines,
    read_sink,
    shuffled,
    sink,
    step,
    stream,
    wait_for_events,
    wait_until_ready,
)
from e2e.stream.topics import assert_sent_once, put_secret, stalls
from sites import example, wait_for
from sites.brokers import PASSWORD, USER, BrokerInPod, Brokers
from sites.kafka import Kafka
from sites.local import LocalSite

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
AT_LEAST_ONCE = {"delivery": "atLeastOnce"}
COUNT = {"builtin": "count"}


@pytest.fixture
def kafka_at_site(request, site, tmp_path):
    if isinstance(site, LocalSite):
        yield request.getfixturevalue("kafka")
        return
    with BrokerInPod(tmp_path, site) as brokers:
        yield Kafka(brokers)


def records(events, partitions=1):
    """A user's events share a partition, so their order is fixed."""
    return [
        {
            "key": event["user"],
            "value": json.dumps(event),
            "timestamp": event["ts"],
            "partition": int(event["user"][1:]) % partitions,
        }
        for event in events
    ]


def scram_secret(kafka, bits=512):
    """For the listener that asks for TLS, a client's certificate and SCRAM."""
    return kafka.brokers.client_certificate() | {
        "security.protocol": "SASL_SSL",
        "sasl.mechanism": f"SCRAM-SHA-{bits}",
        "sasl.username": USER,
        "sasl.password": f"{PASSWORD}\n",
    }


def assert_sent_at_least_once(kafka, topic, events):
    """A replay sends results again, so it is the first copies that must be whole and in order."""
    sent = defaultdict(dict)
    for record in kafka.records(topic):
        value = sent[record.key().decode()].setdefault(record.timestamp()[1], record.value())
        assert value == record.value()
    found = {
        user: [json.loads(value) for value in copies.values()] for user, copies in sent.items()
    }
    assert_same(found, checksums(events))


def test_each_record_counts_once_while_the_leader_dies_and_partitions_are_added(
    site, kafka_at_site
):
    events = checkins(12_000, 500)
    newcomers = [event | {"user": f"v{event['user'][1:]}"} for event in checkins(2000)]
    kafka, access = kafka_at_site, {"listener": "SCRAM", "configSecret": "kafka"}
    source, results = kafka.topic(3), kafka.topic(2)
    put_secret(site, "kafka", scram_secret(kafka))
    for n, codec in enumerate(CODECS):
        part = records(events[n * 2400 :][:2400], 3)
        kafka.produce(source, part, **{"compression.type": codec})
    topic = {
        "name": "in",
        "kafka": kafka.at(source, group="watched", **access),
        "maxRate": 2000,
    }
    sinks = [{"from": "ledger", "kafka": kafka.at(results, **access)}, sink("ledger")]
    job = site.start(ledger_job("rust", topic, sinks=sinks))

    job.until(lambda: counter(job) and job.status()["lagEvents"], "it had read a part")
    kill(job)
    wait_for_events(job, len(events))
    kafka.grow(source, 5)
    added = [r | {"partition": 3 + r["partition"]} for r in records(newcomers, 2)]
    kafka.produce(source, added)

    assert_ledgers(site, job, events + newcomers)
    assert_sent_once(kafka, results, job, events + newcomers)
    assert job.status()["lagEvents"] == 0
    job.until(lambda: kafka.lag(source, "watched") == 0, "the group showed no lag")


@pytest.mark.exclusive
@pytest.mark.needs_pods
def test_each_result_is_sent_once_while_the_operator_and_a_worker_die_together(site, kafka_at_site):
    kafka, events = kafka_at_site, checkins(9000)
    results = kafka.topic(2)
    site.files.write("in/a", lines(events))
    sinks = [{"from": "ledger", "kafka": kafka.at(results)}]
    job = site.start(ledger_job("rust", folder(follow=True, maxRate=1000), sinks=sinks))
    wait_for_events(job, 500)
    kill(job, 1)
    job.restart_coordinator()
    assert counter(job) < len(events)
    assert_sent_once(kafka, results, job, events)


def test_sources_start_where_they_are_told_and_only_the_first_time(local, kafka):
    topic, events = kafka.topic(2), checkins(300)
    kafka.produce(topic, records(events[:200], 2))
    starts = {"earliest": 0, "latest": 200, "2023-11-14T23:13:20.050+01:00": 50, START + 120: 120}
    sources = [
        {"name": f"from{first}", "kafka": kafka.at(topic, startFrom=start)}
        for start, first in starts.items()
    ]
    steps = [step(f"count{first}", f"from{first}", update=COUNT) for first in starts.values()]
    # With no checkpoint of events, `latest` must still mean what it meant before the kill.
    job = local.start(stream(sources=sources, steps=steps, checkpointInterval="1h", workers=1))
    wait_until_ready(job, 1)
    job.close()
    kafka.produce(topic, records(events[200:], 2))

    job = local.start(stream(sources=sources, steps=steps))
    wait_for_events(job, sum(300 - first for first in starts.values()))
    group = "slatemill.default.job.from0"
    job.until(lambda: kafka.lag(topic, group) == 0, "the group showed no lag")
    end(local, job)
    for first in starts.values():
        assert checkpointed(local, f"count{first}") == Counter(e["user"] for e in events[first:])
    assert kafka.lag(topic, group) == 0


def test_only_committed_transactions_count(local, kafka):
    topic, events = kafka.topic(1), checkins(30)
    for part, outcome in [
        (events[:10], "commit"),
        (events[10:20], "abort"),
        (events[20:], "commit"),
    ]:
        kafka.produce(topic, records(part), outcome)
    job = local.start(ledger_job("rust", {"name": "in", "kafka": kafka.at(topic, group="g")}))
    assert_ledgers(local, job, events[:10] + events[20:])
    job.until(lambda: kafka.lag(topic, "g") == 0, "the last marker was passed")


def test_partitions_are_merged_in_time_order_and_an_empty_one_stops_counting(local, kafka):
    topic, events = kafka.topic(3), checkins(4000)
    # A whole partition is ahead of the other's first record by far more than maxDelay.
    for partition in [0, 1]:
        own = shuffled(events[partition::2], 50)
        kafka.produce(topic, [record | {"partition": partition} for record in records(own)])
    source = {"name": "in", "kafka": kafka.at(topic), "maxRate": 1500}
    event_time = {"maxDelay": "50ms", "idleTimeout": "1s"}
    job = local.start(ledger_job("rust", source, eventTime=event_time))
    assert_ledgers(local, job, events)
    assert counter(job, "lateEvents") == 0


def counting(kafka, topic, name="in", state=None, **fields):
    source = {"name": name, "kafka": kafka.at(topic, **fields)}
    state = {"path": "state/", **(state or {})}
    return stream(
        sources=[source], steps=[step("count", name, update=COUNT)], state=state, workers=1
    )


def test_records_that_were_dropped_unread_halt_the_job_until_it_may_skip_them(local, kafka):
    topic, events = kafka.topic(1), checkins(30)
    kafka.produce(topic, records(events[:10]))
    job = local.start(counting(kafka, topic))
    wait_for_events(job, 10)
    end(local, job)
    for part in [events[10:20], events[20:]]:
        kafka.produce(topic, records(part))
    kafka.drop_before(topic, 0, 20)

    message = halted(local, local.start(counting(kafka, topic)))
    assert "partition 0 has dropped offsets 10 to 19" in message
    assert "skipLost" in message
    job = local.start(counting(kafka, topic, skipLost=True))
    wait_for_events(job, 20)
    assert "offsets 10 to 19" in job.events()

    # Offsets mean nothing in another topic, and are state like any other.
    other = kafka.topic(1)
    kafka.produce(other, records(events[10:20]))
    assert topic in halted(local, edit(local, job, counting(kafka, other)))
    assert "state.drop" in halted(local, local.start(counting(kafka, other, "new")))
    job = local.start(counting(kafka, other, "new", {"drop": ["in"]}))
    wait_for_events(job, 30)
    end(local, job)
    assert checkpointed(local, "count") == Counter(event["user"] for event in events)


def test_odd_records_are_events_or_dead_letters_named_by_their_offset(local, kafka):
    topic = kafka.topic(1)
    odd = [
        ("a", '{\n "k": "x"\n}'),
        ("a", None),
        (None, '{"k": "y"}'),
        ("a", "{"),
        (b"\xff", b"\xfe"),
    ]
    kafka.produce(topic, [{"key": key, "value": value, "timestamp": START} for key, value in odd])
    forms = {"own": {}, "field": {"key": "k"}, "text": {"format": "text"}}
    sources = [{"name": name, "kafka": kafka.at(topic), **form} for name, form in forms.items()]
    sinks = [sink(name, f"{name}/") for name in forms]
    steps = [step("count", "own", update=COUNT)]
    # Threads write to a sink at once, so only with one is it in the order of the source.
    alone = {"workers": 1, "resources": ONE_SLOT}
    job = local.start(
        stream(sources=sources, steps=steps, sinks=sinks, onError="deadLetter", **alone)
    )
    wait_for_events(job, 14)
    end(local, job)

    def events(name):
        assert {event["time"] for event in read_sink(local, name)} == {START}
        return [(event["key"], event["value"]) for event in read_sink(local, name)]

    assert events("own") == [("a", {"k": "x"}), ("a", None)]
    assert events("field") == [("x", {"k": "x"}), ("y", {"k": "y"})]
    assert events("text") == [(key or "", value) for key, value in odd[:4]]
    letters = [letter["value"] for letter in read_sink(local, "state/dead-letters")]
    bad = {"own": [2, 3, 4], "field": [3, 4], "text": [4]}
    assert sorted((letter["step"], letter["origin"]) for letter in letters) == sorted(
        (name, f"topic {topic} partition 0 offset {n}") for name in bad for n in bad[name]
    )


def test_a_wrong_secret_stalls_the_job_without_showing_its_values_until_it_is_mended(local, kafka):
    topic, stranger = kafka.topic(1), trustme.CA().cert_pem.bytes().decode()
    kafka.produce(topic, records(checkins(10)))
    put_secret(local, "tls", scram_secret(kafka) | {"ca.crt": stranger})
    job = local.start(counting(kafka, topic, listener="SCRAM", configSecret="tls"))
    stalls(job, "certificate verify failed")

    plain = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN"}
    put_secret(local, "plain", plain | {"sasl.username": USER, "sasl.password": "wrong-horse"})
    job = edit(local, job, counting(kafka, topic, listener="LOGIN", configSecret="plain"))
    stalls(job, "SASL authentication error")
    assert "horse" not in job.events() + str(job.status())
    put_secret(local, "plain", {"sasl.password": PASSWORD})
    wait_for_events(job, 10)


def test_a_secret_from_cert_manager_works_as_it_is(local, kafka):
    source, results, events = kafka.topic(1), kafka.topic(1), checkins(50)
    kafka.produce(source, records(events))
    issued = kafka.brokers.client_certificate()
    put_secret(
        local, "issued", issued | {"tls-combined.pem": issued["tls.key"] + issued["tls.crt"]}
    )
    for name in ["key.der", "keystore.p12", "truststore.jks"]:
        (local.home / "secrets/issued" / name).write_bytes(b"\x30\x82\xff\x00")
    put_secret(local, "scram", scram_secret(kafka, 256))
    topic = {"name": "in", "kafka": kafka.at(source, "TLS", configSecret="issued")}
    sinks = [{"from": "ledger", "kafka": kafka.at(results, "SCRAM", configSecret="scram")}]
    assert_sent_once(kafka, results, local.start(ledger_job("rust", topic, sinks=sinks)), events)


@pytest.mark.parametrize("timeout", [None, "2000"], ids=["waits", "gives-up-and-replays"])
def test_nothing_commits_while_a_sink_cannot_deliver(local, kafka, timeout):
    topic, events = kafka.topic(2), checkins(200)
    put_secret(local, "sink", {"message.timeout.ms": timeout} if timeout else {"client.id": "job"})
    sinks = [{"from": "ledger", "kafka": kafka.at(topic, configSecret="sink"), **AT_LEAST_ONCE}]
    job = local.start(ledger_job("rust", folder(follow=True, time="ts"), sinks=sinks))
    wait_until_ready(job)
    epoch = job.status()["epoch"]
    with kafka.brokers.paused():
        local.files.write("in/a", lines(events))
        stalls(job, "no answer from 127.0.0.1")
        assert counter(job) == 0
    wait_for_events(job, len(events))
    assert_sent_at_least_once(kafka, topic, events)
    assert (job.status()["epoch"] > epoch) == bool(timeout)


def with_long_lease(job):
    """Its worker is not replaced while it is stopped."""
    return job | {"spec": job["spec"] | {"leaseDuration": "5m"}}


def recreate_unseen(job, kafka, topic, events):
    """The job looks away meanwhile, so it never sees the new topic shorter than the old."""
    [worker] = job.workers()
    job.signal(worker, SIGSTOP)
    kafka.delete(topic)
    kafka.produce(kafka.topic(1, topic), records(events))
    job.signal(worker, SIGCONT)


def test_a_source_waits_for_brokers_that_are_away_but_not_for_a_recreated_topic(local, kafka):
    topic, events = kafka.topic(1), checkins(100)
    kafka.produce(topic, records(events[:10]))
    job = local.start(with_long_lease(counting(kafka, topic)))
    wait_for_events(job, 10)
    epoch = job.status()["epoch"]
    with kafka.brokers.paused():
        stalls(job, "no answer from 127.0.0.1")
        assert job.condition("Stalled")["reason"] == "KafkaUnavailable"
    kafka.produce(topic, records(events[10:20]))
    wait_for_events(job, 20)
    job.until(lambda: not job.condition("Stalled"), "it was no longer stalled")
    assert job.status()["epoch"] == epoch

    recreate_unseen(job, kafka, topic, events[20:])
    assert "recreated" in halted(local, job)
    assert checkpointed(local, "count") == Counter(event["user"] for event in events[:20])


@pytest.mark.parametrize("delivery", ["exactlyOnce", "atLeastOnce"])
def test_a_slow_failover_among_three_brokers_repeats_nothing(local, tmp_path_factory, delivery):
    # The others notice a dead broker only after this long. By default it is 9 s.
    settings = {"broker.session.timeout.ms": 15_000, "min.insync.replicas": 2}
    with Brokers(tmp_path_factory.mktemp("kafka"), 3, settings) as brokers:
        kafka, events = Kafka(brokers), checkins(3000)
        source, results = kafka.topic(3), kafka.topic(3)
        kafka.produce(source, records(events, 3))
        topic = {"name": "in", "kafka": kafka.at(source), "maxRate": 500}
        sinks = [
            {"from": "ledger", "kafka": kafka.at(results), "delivery": delivery},
            sink("ledger"),
        ]
        job = local.start(ledger_job("rust", topic, sinks=sinks, workers=1))
        wait_for_events(job, 1)
        epoch, dead = job.status()["epoch"], kafka.leaders(source)[0]
        assert dead in kafka.leaders(results).values()
        brokers.processes[dead].kill()
        assert counter(job) < len(events)

        later = [event | {"ts": event["ts"] + len(events)} for event in checkins(300)]
        kafka.produce(source, records(later, 3))
        assert_ledgers(local, job, events + later)
        assert dead not in kafka.leaders(source).values()
        assert_sent_once(kafka, results, job, events + later)
        assert job.status()["epoch"] == epoch


def test_a_recreated_topic_is_found_after_its_leader_has_changed(local, tmp_path_factory):
    """The new topic's leader epoch is then lower than the one that the client knows."""
    with Brokers(tmp_path_factory.mktemp("kafka")) as brokers:
        kafka, events = Kafka(brokers), checkins(100)
        topic = kafka.topic(1)
        kafka.produce(topic, records(events[:10]))
        brokers.restart(0)
        job = local.start(with_long_lease(counting(kafka, topic)))
        wait_for_events(job, 10)
        recreate_unseen(job, kafka, topic, events[10:])
        assert "recreated" in halted(local, job)


COMPACTED = {"cleanup_policy": "compact", "min_cleanable_dirty_ratio": "0", "segment_ms": "100"}


def compact(kafka, topic, survivors):
    """Waits until the topic has only these keys and values, beside those that roll its log."""

    def is_compacted():
        roll = {"key": "roll", "value": "0", "timestamp": int(time.time() * 1000)}
        kafka.produce(topic, [roll])
        found = [(r.key().decode(), r.value()) for r in kafka.records(topic) if r.key() != b"roll"]
        return found == survivors

    wait_for(is_compacted, "compaction")


def test_a_source_goes_on_in_a_topic_that_was_compacted_under_it(local, kafka):
    topic = kafka.topic(1, **COMPACTED)

    def produce(keys, first):
        values = enumerate(keys, first)
        kafka.produce(topic, [{"key": k, "value": str(n), "timestamp": START} for n, k in values])

    def trails():
        app = "def trail(event, slate, ctx):\n    return [*(slate or []), event.value]\n"
        sources = [{"name": "in", "kafka": kafka.at(topic, group=topic)}]
        steps = [step("trail", "in", update={"python": "app:trail"})]
        job = local.start(stream(app=app, sources=sources, steps=steps))
        wait_until_ready(job)
        job.until(lambda: counter(job) and kafka.lag(topic, topic) == 0, "it had read all")
        end(local, job)
        return {key: trail for key, trail in checkpointed(local, "trail").items() if key != "roll"}

    produce("aba", 0)
    assert trails() == {"a": [0, 2], "b": [1]}
    # The last record that was read goes, and so does a long stretch after it.
    produce("a" * 200 + "cc", 3)
    compact(kafka, topic, [("b", b"1"), ("a", b"202"), ("c", b"204")])
    assert trails() == {"a": [0, 2, 202], "b": [1], "c": [204]}


def test_a_sink_writes_null_as_a_tombstone_and_any_time_without_halting(local, kafka):
    topic, now = kafka.topic(1), int(time.time() * 1000)
    app = "def send(event, ctx):\n    ctx.emit(*event.value[:2], time=event.value[2])\n"
    sent = [("past", 1, START), ("gone", None, START), ("tomorrow", 2, now + 86_400_000)]
    sent += [("soon", 3, now + 600_000), ("moon", "null", -14_182_940_000)]
    local.files.write("in/a", lines(sent))
    steps = [step("send", "in", map={"python": "app:send"})]
    sinks = [{"from": "send", "kafka": kafka.at(topic)}]
    local.run(stream(app=app, sources=[folder()], steps=steps, sinks=sinks, workers=1))

    found = {record.key().decode(): record for record in kafka.records(topic)}
    for key, value, at in sent:
        record, fits = found[key], key not in ("tomorrow", "moon")
        assert record.value() == (None if value is None else json.dumps(value).encode())
        assert record.headers() == (None if fits else [("slatemill-time", str(at).encode())])
        assert record.timestamp()[1] == at if fits else now <= record.timestamp()[1] < now + 600_000


def test_the_kafka_example_writes_each_venues_takings(local, kafka):
    manifest, source, results = example("kafka.yaml"), kafka.topic(), kafka.topic()
    manifest["spec"]["sources"][0]["kafka"] |= kafka.at(source)
    manifest["spec"]["sinks"][0]["kafka"] |= kafka.at(results)
    manifest["spec"]["checkpointInterval"] = "200ms"
    events, takings = (
        [event | {"venue": f"v{event['ts'] % 7}"} for event in checkins(500)],
        Counter(),
    )
    kafka.produce(source, records(events, 3))
    wait_for_events(local.start(manifest), len(events))
    for event in events:
        takings[event["venue"]] += event["amount"]

    def written():
        return {r.key().decode(): json.loads(r.value()) for r in kafka.records(results)}

    # A checkpoint's records are sent once it has committed, so a moment after the status says so.
    wait_for(lambda: written() == takings, "the topic held every venue's takings")
