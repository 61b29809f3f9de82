"""Kafka as its users and its administrator see it."""

import uuid

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from sites import wait_for
from sites.base import TIMEOUT


class Kafka:
    def __init__(self, brokers):
        self.brokers = brokers
        self.config = {"bootstrap.servers": ",".join(brokers.addresses("TESTS")), "log_level": 0}
        self.admin = AdminClient(self.config)

    def at(self, topic, listener="PLAIN", **fields):
        """The `kafka` field of a source or a sink."""
        return {"brokers": self.brokers.addresses(listener), "topic": topic, **fields}

    def topic(self, partitions=3, name=None, **config):
        """A new topic, with a replica on every broker. `config` has `_` for each `.`."""
        name, replicas = name or f"topic-{uuid.uuid4().hex[:8]}", len(self.brokers.nodes)
        # The tests' timestamps are old, and must not expire.
        config = {"retention.ms": "-1"} | {key.replace("_", "."): config[key] for key in config}
        self.administer("create_topics", NewTopic(name, partitions, replicas, config=config))
        wait_for(lambda: len(self.leaders(name)) == partitions, "the topic's leaders")
        return name

    def administer(self, verb, *what):
        for done in getattr(self.admin, verb)(list(what)).values():
            done.result(TIMEOUT)

    def leaders(self, topic):
        """The broker that leads each partition that has a leader."""
        partitions = self.admin.list_topics(timeout=TIMEOUT).topics.get(topic)
        found = partitions.partitions if partitions else {}
        return {number: at.leader for number, at in found.items() if at.leader >= 0}

    def delete(self, topic):
        self.administer("delete_topics", topic)
        wait_for(lambda: not self.leaders(topic), "the topic's deletion")

    def grow(self, topic, partitions):
        self.administer("create_partitions", NewPartitions(topic, partitions))
        wait_for(lambda: len(self.leaders(topic)) == partitions, "the new partitions")

    def drop_before(self, topic, partition, offset):
        self.administer("delete_records", TopicPartition(topic, partition, offset))

    def produce(self, topic, records, outcome=None, **settings):
        """Each record is the arguments of `Producer.produce`. `outcome` ends their transaction."""
        transactional = {"transactional.id": topic} if outcome else {}
        producer = Producer(self.config | {"enable.idempotence": True} | transactional | settings)
        errors = []
        if outcome:
            producer.init_transactions(TIMEOUT)
            producer.begin_transaction()
        for record in records:
            producer.produce(topic, **record, on_delivery=lambda error, _: errors.append(error))
        assert producer.flush(TIMEOUT) == 0
        assert not any(errors), errors
        if outcome:
            getattr(producer, f"{outcome}_transaction")(TIMEOUT)

    def consumer(self, topic, group):
        consumer = Consumer(
            self.config
            | {"group.id": group, "enable.auto.commit": False, "enable.partition.eof": True}
            | {"fetch.wait.max.ms": 10}
        )
        partitions = sorted(consumer.list_topics(topic, TIMEOUT).topics[topic].partitions)
        return consumer, [TopicPartition(topic, partition, 0) for partition in partitions]

    def records(self, topic):
        consumer, partitions = self.consumer(topic, "tests")
        consumer.assign(partitions)
        found, ended = [], set()
        while len(ended) < len(partitions):
            record = consumer.poll(TIMEOUT)
            if record.error():
                assert record.error().code() == KafkaError._PARTITION_EOF, record.error()
                ended.add(record.partition())
            else:
                found.append(record)
        consumer.close()
        return found

    def end_offsets(self, topic):
        """In sum. Each transaction takes an offset beside those of its records."""
        consumer, partitions = self.consumer(topic, "tests")
        ends = sum(consumer.get_watermark_offsets(at, TIMEOUT)[1] for at in partitions)
        consumer.close()
        return ends

    def committed(self, topic):
        """Each group that has an offset for the topic's first partition, with that offset."""
        found = {}
        for group in self.admin.list_consumer_groups().result(TIMEOUT).valid:
            consumer, partitions = self.consumer(topic, group.group_id)
            found[group.group_id] = consumer.committed(partitions[:1], TIMEOUT)[0].offset
            consumer.close()
        return {group: offset for group, offset in found.items() if offset >= 0}

    def lag(self, topic, group):
        """As a tool that watches the group would work it out."""
        consumer, partitions = self.consumer(topic, group)
        places = consumer.committed(partitions, TIMEOUT)
        lag = sum(consumer.get_watermark_offsets(at, TIMEOUT)[1] - at.offset for at in places)
        consumer.close()
        return lag
