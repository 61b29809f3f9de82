"""A Kafka for one test: the mock, beside the job, or the broker that SLATEMILL_TEST_KAFKA names."""

import json
import subprocess
import sys
import uuid
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import confluent_kafka
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from sites import wait_for
from sites.base import PATIENCE
from sites.local import LocalSite, free_address

MOCK = Path(__file__).with_name("mock_broker.py")
[LIBRARY] = Path(confluent_kafka.__file__).parents[1].glob("confluent_kafka.libs/librdkafka*")


class Kafka:
    """A real broker, as its users and its administrator see it."""

    def __init__(self, address):
        self.address = address
        """Where a job finds it."""
        self.config = {"bootstrap.servers": address, "log_level": 0}
        self.topics = []

    def at(self, topic, **fields):
        """The `kafka` field of a source or a sink."""
        return {"brokers": [self.address], "topic": topic, **fields}

    def topic(self, partitions=3):
        self.topics.append(f"topic-{uuid.uuid4().hex[:8]}")
        self.create(self.topics[-1], partitions)
        return self.topics[-1]

    def administer(self, verb, *what):
        admin = AdminClient(self.config)
        for done in getattr(admin, verb)(list(what)).values():
            done.result(PATIENCE)

    def create(self, topic, partitions):
        # The tests' timestamps are old, and must not expire.
        self.administer("create_topics", NewTopic(topic, partitions, config={"retention.ms": "-1"}))

    def delete(self, topic):
        self.administer("delete_topics", topic)

    def grow(self, topic, partitions):
        self.administer("create_partitions", NewPartitions(topic, partitions))

    def drop_before(self, topic, partition, offset):
        self.administer("delete_records", TopicPartition(topic, partition, offset))

    def produce(self, topic, records, outcome=None, **settings):
        """Each record is the arguments of `Producer.produce`. `outcome` ends their transaction."""
        transactional = {"transactional.id": topic} if outcome else {}
        producer = Producer(self.config | {"enable.idempotence": True} | transactional | settings)
        reports = []
        if outcome:
            producer.init_transactions(PATIENCE)
            producer.begin_transaction()
        for record in records:
            note = partial(lambda *report: reports.append(report), record["timestamp"])
            producer.produce(topic, **record, on_delivery=note)
        assert producer.flush(PATIENCE) == 0
        assert [error for _, error, _ in reports if error] == []
        if outcome:
            getattr(producer, f"{outcome}_transaction")(PATIENCE)
        return [(sent.partition(), sent.offset(), time) for time, _, sent in reports]

    def consumer(self, topic, group):
        consumer = Consumer(
            self.config
            | {"group.id": group, "enable.auto.commit": False, "enable.partition.eof": True}
            | {"fetch.wait.max.ms": 10}
        )
        partitions = sorted(consumer.list_topics(topic, PATIENCE).topics[topic].partitions)
        return consumer, [TopicPartition(topic, partition, 0) for partition in partitions]

    def records(self, topic):
        consumer, partitions = self.consumer(topic, "tests")
        consumer.assign(partitions)
        found, ended = [], set()
        while len(ended) < len(partitions):
            record = consumer.poll(PATIENCE)
            if record.error():
                assert record.error().code() == KafkaError._PARTITION_EOF, record.error()
                ended.add(record.partition())
            else:
                found.append(record)
        consumer.close()
        return found

    def lag(self, topic, group):
        """As a tool that watches the group would work it out."""
        consumer, partitions = self.consumer(topic, group)
        places = consumer.committed(partitions, PATIENCE)
        lag = sum(consumer.get_watermark_offsets(at, PATIENCE)[1] - at.offset for at in places)
        consumer.close()
        return lag

    def close(self):
        for topic in self.topics:
            self.delete(topic)


class Mock(Kafka):
    def __init__(self, site):
        self.processes = ExitStack()
        if isinstance(site, LocalSite):
            self.host = "127.0.0.1"
            self.process = self.spawn(sys.executable, MOCK, LIBRARY)
            super().__init__(self.listen())
            return
        self.host = start_pod(site)
        kubectl = ["kubectl", "--namespace", site.namespace]
        run = [*kubectl, "exec", "--stdin", "kafka", "--"]
        copy = [*run, "sh", "-c", "cat >/tmp/librdkafka.so"]
        subprocess.run(copy, input=LIBRARY.read_bytes(), check=True)
        self.process = self.spawn(*run, "python3", "-c", MOCK.read_text(), "/tmp/librdkafka.so")
        super().__init__(free_address())
        here = int(self.address.split(":")[1])
        there = self.ask("listen", "127.0.0.1", {"advertise": here})
        forward = self.spawn(*kubectl, "port-forward", "kafka", f"{here}:{there}")
        assert forward.stdout.readline().startswith("Forwarding")
        self.address = self.listen()

    def spawn(self, *words):
        process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.processes.enter_context(process)
        self.processes.callback(process.kill)
        return process

    def ask(self, *words):
        print(json.dumps(words), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def listen(self, **options):
        """Another address for the job, with the front's `options`."""
        return f"{self.host}:{self.ask('listen', self.host, options)}"

    def create(self, topic, partitions):
        self.ask("create", topic, partitions)

    def delete(self, topic):
        self.ask("call", "topic_delete", topic)

    def produce(self, topic, records, outcome=None, **settings):
        places = super().produce(topic, records, outcome, **settings)
        self.ask("note", topic, places, outcome == "abort")

    def grow(self, topic, partitions):
        self.ask("show", topic, partitions)

    def drop_before(self, topic, partition, offset):
        self.ask("call", "partition_delete_records", topic, partition, offset)

    def close(self):
        self.processes.close()


def start_pod(site):
    """Starts an idle pod of the worker image, which has Python, and gives its address."""
    container = {
        "name": "kafka",
        "image": "localhost/slatemill-worker:dev",
        "command": ["sleep", "infinity"],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    security = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    spec = {"containers": [container], "securityContext": security}
    site.create("pods", "kafka", spec=spec | {"terminationGracePeriodSeconds": 0})

    def address():
        status = site.api.get(f"{site.path}/pods/kafka")["status"]
        return status["phase"] == "Running" and status["podIP"]

    return wait_for(address, "the mock broker's pod")
