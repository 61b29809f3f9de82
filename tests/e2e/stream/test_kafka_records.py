"""Kafka's transactions, headers, binary records, Avro and patterns of topics."""

import base64
import io
import json
import re
import shutil
import threading
import uuid
from contextlib import contextmanager
from datetime import UTC, date, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fastavro

from e2e.stream.faults import edit, end, kill, wait_for_new_epoch
from e2e.stream.jobs import (
    START,
    checkins,
    counter,
    folder,
    halted,
    ledger_job,
    lines,
    read_sink,
    sink,
    stream,
    wait_for_events,
    wait_until_ready,
)
from e2e.stream.topics import assert_sent_once, put_secret, stalls


def sending(kafka, topic, **fields):
    sinks = [{"from": "ledger", "kafka": kafka.at(topic), **fields}]
    return ledger_job("rust", folder(follow=True, maxRate=1000), sinks=sinks, leaseDuration="2s")


def test_each_result_is_sent_once_through_kills_an_outage_and_a_new_job(local, kafka):
    topic, events = kafka.topic(3), checkins(9000)
    local.files.write("in/a", lines(events))
    job = local.start(spec := sending(kafka, topic))
    for position in [0, 1]:
        wait_for_events(job, counter(job) + 300)
        wait_for_new_epoch(job, kill(job, position))
    epoch = job.status()["epoch"]
    job.restart_coordinator()
    wait_for_new_epoch(job, epoch)
    with kafka.brokers.paused():
        # The leader dies with a committed checkpoint that it may or may not have sent.
        stalls(job, "no answer from 127.0.0.1")
        job.close()
    shutil.rmtree(job.state)
    job = local.start(spec)
    assert_sent_once(kafka, topic, job, events)


def test_each_worker_sends_its_own_records_and_one_sends_what_three_have_left(local, kafka):
    topic, events = kafka.topic(2), checkins(300)
    spec = sending(kafka, topic)
    spec["spec"]["workers"] = 3
    wait_until_ready(job := local.start(spec), 3)
    local.files.write("in/a", lines(events[:200]))
    assert_sent_once(kafka, topic, job, events[:200])
    marks = kafka.committed(topic)
    assert sorted(group[-2:] for group, mark in marks.items() if mark > 0) == [".0", ".1", ".2"]
    with kafka.brokers.paused():
        local.files.write("in/b", lines(events[200:]))
        wait_for_events(job, 201)
        job.close()
    spec["spec"]["workers"] = 1
    assert_sent_once(kafka, topic, local.start(spec), events)


def test_a_job_halts_if_it_cannot_know_whether_a_checkpoint_was_sent(local, kafka):
    topic, events = kafka.topic(1), checkins(100)
    job = local.start(spec := sending(kafka, topic))
    wait_until_ready(job)
    with kafka.brokers.paused():
        local.files.write("in/a", lines(events))
        wait_for_events(job, 1)
        job.close()
    # The mark goes with the topic.
    kafka.delete(topic)
    kafka.topic(1, topic)
    message = halted(local, job := local.start(spec))
    assert "it cannot be known whether checkpoint" in message
    assert "delivery: atLeastOnce" in message
    job = edit(local, job, sending(kafka, topic, delivery="atLeastOnce"))
    assert_sent_once(kafka, topic, job, events)


def test_committed_records_that_the_topic_refuses_can_be_given_up(local, kafka):
    topic = kafka.topic(1, cleanup_policy="compact")
    sinks = [{"from": "in", "kafka": kafka.at(topic)}]
    local.files.write("in/a", lines([{"k": ""}]))
    spec = stream(sources=[folder(key="k")], sinks=sinks)
    [unsent] = re.findall(r"list (\S+) in state.drop", halted(local, local.start(spec)))
    spec["spec"]["state"]["drop"] = [unsent]
    local.files.write("in/b", lines([{"k": "b"}]))
    (job := local.start(spec)).succeeded()
    assert "RecordsDropped" in job.events()
    assert [record.key() for record in kafka.records(topic)] == [b"b"]


def test_a_job_that_restores_sends_what_the_other_has_left_unsent(local, kafka):
    topic, events = kafka.topic(1), checkins(100)
    job = local.start(spec := sending(kafka, topic))
    wait_until_ready(job)
    with kafka.brokers.paused():
        local.files.write("in/a", lines(events))
        job.until(lambda: len(local.files.names("state/commits")) > 0, "a checkpoint was marked")
        job.close()
    spec["metadata"]["name"] = "other"
    spec["spec"]["state"] = {"path": "other/", "restoreFrom": "state/"}
    assert_sent_once(kafka, topic, local.start(spec), events)


def test_a_record_that_is_replayed_keeps_its_key_and_a_tombstone_is_no_failure(local, kafka):
    def reading(field, **state):
        source = {"name": "in", "kafka": kafka.at(topic, headers=True), "time": field}
        fields = {"onError": "deadLetter", "state": {"path": "state/", **state}}
        return stream(sources=[source], sinks=[sink("in")], **fields)

    topic = kafka.topic(1)
    records = [{"key": "a", "value": '{"ts": 5}'}, {"key": "b", "value": None, "timestamp": 7}]
    kafka.produce(topic, records)
    wait_for_events(job := local.start(reading("ts")), 2)
    job = edit(local, job, reading("value.ts", replay="fix"))
    job.until(lambda: len(read_sink(local)) == 2, "both were in the sink")
    assert [(it["key"], it["time"]) for it in read_sink(local)] == [("b", 7), ("a", 5)]


def test_headers_and_binary_keys_and_values_pass_both_ways(local, kafka):
    source, copy = kafka.topic(1), kafka.topic(1)
    headers = [("a", b"1"), ("b", b"\xff"), ("c", None), ("d", b"x"), ("d", b"y")]
    records = [
        {"key": b"\x00\xff", "value": b"\xef\xbb\xbf\n\x00", "headers": headers},
        {"key": b"k", "value": None, "headers": None},
        {"key": None, "value": b"", "headers": None},
    ]
    kafka.produce(source, records)
    both = {"keyFormat": "bytes", "headers": True}
    job = local.start(
        stream(
            sources=[{"name": "in", "kafka": kafka.at(source, **both), "format": "bytes"}],
            sinks=[{"from": "in", "kafka": kafka.at(copy, format="bytes", **both)}, sink("in")],
        )
    )
    job.until(lambda: len(kafka.records(copy)) == 3, "all were copied")
    copies = [
        {"key": it.key(), "value": it.value(), "headers": it.headers()}
        for it in kafka.records(copy)
    ]
    assert sorted(copies, key=str) == sorted(records, key=str)
    shown = {"a": "1", "b": {"base64": "/w=="}, "c": None, "d": ["x", "y"]}
    values = {it["key"]: it["value"] for it in read_sink(local)}
    assert values["AP8="] == {"value": "77u/CgA=", "headers": shown}


def test_a_pattern_takes_in_topics_as_they_appear(local, kafka):
    prefix = f"p{uuid.uuid4().hex[:8]}"

    def produce(name, *numbers):
        kafka.produce(f"{prefix}-{name}", [{"value": str(number)} for number in numbers])

    def reading(**fields):
        at = {"brokers": kafka.brokers.addresses("PLAIN"), "topicPattern": f"{prefix}-[a-c]"}
        return stream(sources=[{"name": "in", "kafka": at | fields}], sinks=[sink("in")])

    for name in ["a", "another"]:
        kafka.topic(2, f"{prefix}-{name}")
        produce(name, 0)
    job = local.start(reading(startFrom="latest"))
    wait_until_ready(job)
    produce("a", 1, 2)
    kafka.topic(1, f"{prefix}-b")
    produce("b", 3)
    wait_for_events(job, 3)
    end(local, job)
    kafka.topic(1, f"{prefix}-c")
    produce("c", 4)
    kafka.delete(f"{prefix}-b")
    assert f'"{prefix}-b": it is gone' in halted(local, local.start(reading(startFrom="latest")))
    job = local.start(reading(startFrom="latest", skipLost=True))
    wait_for_events(job, 4)
    end(local, job)
    assert sorted(it["value"] for it in read_sink(local)) == [1, 2, 3, 4]


def record(name, **fields):
    members = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": members}


MONEY = record(
    "shop.Money", amount={"type": "bytes", "logicalType": "decimal", "precision": 20, "scale": 2}
)
SCHEMAS = {
    1: record("shop.Order", user="string", at={"type": "long", "logicalType": "timestamp-micros"}),
    2: record(
        "shop.Order",
        user="string",
        at={"type": "long", "logicalType": "timestamp-millis"},
        price=["null", "Money"],
        day={"type": "int", "logicalType": "date"},
        tags={"type": "map", "values": {"type": "array", "items": "float"}},
        state={"type": "enum", "name": "State", "symbols": ["new", "paid"]},
        raw="bytes",
    ),
}


def framed(number, value):
    fastavro.parse_schema(MONEY, named := {})
    schema = fastavro.parse_schema(SCHEMAS[number], named)
    fastavro.schemaless_writer(out := io.BytesIO(), schema, value)
    return b"\0" + number.to_bytes(4, "big") + out.getvalue()


@contextmanager
def mock_registry():
    """The three answers of a schema registry that a reader needs."""
    money = {"name": "shop.Money", "subject": "shop/money", "version": 1}
    answers = {
        "/schemas/ids/1": {"schema": json.dumps(SCHEMAS[1])},
        "/schemas/ids/2": {"schema": json.dumps(SCHEMAS[2]), "references": [money]},
        "/subjects/shop%2Fmoney/versions/1": {"schema": json.dumps(MONEY)},
    }

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status = 200 if self.path in answers else 404
            if self.headers["Authorization"] != f"Basic {base64.b64encode(b'ada:a:b').decode()}":
                status = 401
            self.send_response(status)
            self.end_headers()
            body = {200: answers.get(self.path), 404: {"error_code": 40403}, 401: {}}[status]
            self.wfile.write(json.dumps(body).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_avro_is_read_by_the_schema_that_each_record_names(local, kafka):
    topic, at = kafka.topic(1), datetime.fromtimestamp(START / 1000, UTC)
    first = {"user": "a", "at": at}
    more = {"day": date(2026, 1, 5), "tags": {"t": [0.1]}, "state": "paid", "raw": b"\xff"}
    second = first | more | {"user": "b", "price": {"amount": Decimal("-12345678901234567.80")}}
    odd = [b"{}", b"\0\xff\0\0\0", b"\0\0\0\0\x09x", framed(1, first)[:-1], framed(1, first) + b"x"]
    kafka.produce(topic, [{"value": it} for it in [framed(1, first), framed(2, second), *odd]])
    put_secret(local, "kafka", {"basic.auth.user.info": "ada:wrong"})
    with mock_registry() as url:
        at_topic = kafka.at(topic, schemaRegistry=url, configSecret="kafka")
        source = {"name": "in", "kafka": at_topic, "format": "avro", "key": "user", "time": "at"}
        job = local.start(stream(sources=[source], sinks=[sink("in")], onError="deadLetter"))
        stalls(job, "set basic.auth.user.info")
        put_secret(local, "kafka", {"basic.auth.user.info": "ada:a:b"})
        wait_for_events(job, 7)
        end(local, job)
    rows = b"".join(local.files.read(f"out/{name}") for name in local.files.visible("out"))
    found = {
        it["key"]: it for it in (json.loads(row, parse_float=Decimal) for row in rows.splitlines())
    }
    assert found["a"] == {
        "key": "a",
        "value": first | {"at": "2023-11-14T22:13:20Z"},
        "time": START,
    }
    shown = {"at": "2023-11-14T22:13:20Z", "day": "2026-01-05", "raw": "/w=="}
    assert found["b"]["value"] == second | shown | {"tags": {"t": [Decimal("0.1")]}}
    letters = [it["value"]["event"] for it in read_sink(local, "state/dead-letters")]
    assert sorted(map(base64.b64decode, letters)) == sorted(odd)
