"""The Kafka that runs are given: Apache Kafka with one broker or three, or librdkafka's mock.

The harness's own clients are librdkafka's, which cost little and share no code with Lowtide's.
"""

import logging
import os
import threading
import time
import uuid
from contextlib import ExitStack, closing, contextmanager, suppress
from signal import SIGCONT, SIGSTOP

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewPartitions,
    NewTopic,
    OffsetSpec,
)

from lowtide.events import topics
from lowtide.kafka.admin import MAX_RECORD_BYTES, topic_config
from lowtide.local.apache_kafka import KafkaBroker
from lowtide.local.children import free_ports
from tests.faults.inputs import PARTITIONS
from tests.faulty_servers import FaultyBroker as LocalBroker
from tests.studies import ConsumerRecord

PATIENCE_S = 120

# Until it has become Redis or Java, a forked child holds every run's sockets. A mock that goes down
# just then cannot bind its port again, and librdkafka aborts the process.
FORKING = threading.Lock()

_QUIET = logging.Logger("librdkafka", logging.CRITICAL + 1)  # Lost connections are the point here.


class _Kafka:
    def producer(self):
        return Producer(self._options() | {"enable.idempotence": True})

    def ends(self, names, partitions):
        """Return the next offset of each input partition, or None if Kafka cannot say just now."""
        latest = dict.fromkeys(_partitions(names, topics.INPUTS, partitions), OffsetSpec.latest())
        admin = self._admin
        with suppress(KafkaException):
            answers = admin.list_offsets(latest, request_timeout=5).items()
            return {(names.short(p.topic), p.partition): end.result().offset for p, end in answers}
        # librdkafka's admin client can hold on to a leader that has moved.
        self._admin = AdminClient(self._options())
        return None

    def logs(self, names, partitions):
        """Return all the records of a study, by topic and partition."""
        places = _partitions(names, topics.ALL, partitions)
        logs = {(names.short(each.topic), each.partition): [] for each in places}
        options = {"group.id": "unused", "enable.auto.commit": False, "enable.partition.eof": True}
        unread, deadline = set(logs), time.monotonic() + PATIENCE_S
        with closing(Consumer(self._options() | options | {"fetch.wait.max.ms": 50})) as consumer:
            consumer.assign(places)
            while unread:
                assert time.monotonic() < deadline, f"gave up reading {unread}"
                for each in consumer.consume(1000, 0.05):
                    place = names.short(each.topic() or ""), each.partition()
                    if not each.error():
                        where = each.topic(), each.partition(), each.offset(), each.timestamp()[1]
                        content = each.key(), each.value(), each.headers() or ()
                        logs[place].append(ConsumerRecord(*where, *content))
                    elif each.error().code() == KafkaError._PARTITION_EOF:
                        unread.discard(place)
        return logs

    def _options(self):
        return {
            "bootstrap.servers": self.address,
            "logger": _QUIET,
            "log_level": 0,
            "reconnect.backoff.max.ms": 500,
        }


class Mock(_Kafka):
    """For one run. `broker` can be told to delay its answers, or to give errors."""

    can_delete = False

    def __enter__(self):
        self.broker = LocalBroker().__enter__()
        self.address = self.broker.address
        self._admin = AdminClient(self._options())
        return self

    def __exit__(self, *exception):
        del self._admin
        self.broker.__exit__(*exception)

    @contextmanager
    def topics(self, names):
        for topic in topics.ALL:
            self.broker.create_topic(names.full(topic), PARTITIONS)
        yield


class ApacheKafka(_Kafka):
    """For many runs at once. A broker dies with the thread that started it, so use one only."""

    can_delete = True

    def __init__(self, folder, size):
        ports, cluster_id = free_ports(2 * size), uuid.uuid4().hex[:22]
        voters = ",".join(f"{n}@127.0.0.1:{port}" for n, port in enumerate(ports[size:], 1))
        self._in_sync = min(size, 2)
        settings = {
            "controller.quorum.voters": voters,
            "offsets.topic.num.partitions": size,  # So that every broker coordinates some groups.
            "offsets.topic.replication.factor": size,
            "min.insync.replicas": self._in_sync,
            "group.min.session.timeout.ms": 1000,
            "log.segment.delete.delay.ms": 1000,
            # Or else a broker that is killed shows purged records again, until the next purge.
            "log.flush.start.offset.checkpoint.interval.ms": 200,
            "log.initial.task.delay.ms": 2000,
            "transaction.state.log.replication.factor": size,
            "log.index.size.max.bytes": 2**16,
        }
        self.nodes = {
            n: KafkaBroker(
                folder / f"broker-{n}",
                settings | {"node.id": n},
                ports=ports[n - 1 :: size],
                cluster_id=cluster_id,
            )
            for n in range(1, size + 1)
        }
        self.address = ",".join(node.address for node in self.nodes.values())

    def __enter__(self):
        with ExitStack() as self._stack:
            self._start(self.nodes)
            self._admin = AdminClient(self._options())
            self.wait("every broker", lambda found: len(found.brokers) == len(self.nodes))
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *exception):
        del self._admin
        self._stack.close()

    @contextmanager
    def topics(self, names):
        size = {"max.message.bytes": str(MAX_RECORD_BYTES)}
        configs = {topic: topic_config(topic) | size for topic in topics.ALL}
        for topic in topics.INPUTS:  # What is due goes by timestamps, so the input has its own.
            configs[topic] |= {"message.timestamp.type": "CreateTime"}
        new = [
            NewTopic(names.full(topic), PARTITIONS, len(self.nodes), config=config)
            for topic, config in configs.items()
        ]
        admin = self._admin  # Its answers die with it, and `ends` may replace it meanwhile.
        for created in admin.create_topics(new).values():
            created.result()
        try:
            self.wait("the topics", lambda _: self.ends(names, PARTITIONS))
            yield
        finally:
            admin = self._admin
            for deleted in admin.delete_topics([each.topic for each in new]).values():
                deleted.exception()  # Topics that stay behind harm no other run.

    def add_partitions(self, names, partitions):
        """Raise the partition count of the input topics."""
        admin, new = self._admin, [NewPartitions(names.full(t), partitions) for t in topics.INPUTS]
        for created in admin.create_partitions(new).values():
            created.result()
        self.wait("the new partitions", lambda _: self.ends(names, partitions))

    def configure(self, topic, name, value):
        entry = ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", topic, incremental_configs=[entry])
        admin = self._admin
        admin.incremental_alter_configs([resource])[resource].result()

    def leaders(self):
        return {each.leader for each in _described(self.wait("an answer", lambda _: True))}

    def wait_for_leaders_other_than(self, number):
        def have_moved(found):
            return all(each.leader not in (number, -1) for each in _described(found))

        self.wait("new leaders", have_moved)

    @contextmanager
    def killed(self, numbers):
        for number in numbers:
            self.nodes[number].process.kill()
        try:
            yield
        finally:
            self._start(numbers)
            self._wait_until_in_sync()

    @contextmanager
    def frozen(self, numbers):
        for number in numbers:
            os.kill(self.nodes[number].process.pid, SIGSTOP)
        try:
            yield
        finally:
            for number in numbers:
                os.kill(self.nodes[number].process.pid, SIGCONT)
            self._wait_until_in_sync()

    def wait(self, what, is_done):
        """Return the cluster's metadata once it meets a condition."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            with suppress(KafkaException):
                if is_done(found := self._admin.list_topics(timeout=2)):
                    return found
            assert time.monotonic() < deadline, f"gave up waiting for {what}"
            time.sleep(0.3)

    def _wait_until_in_sync(self):
        def is_in_sync(found):
            return all(p.leader > 0 and len(p.isrs) == len(self.nodes) for p in _described(found))

        self.wait("all replicas to be in sync", is_in_sync)

    def _start(self, numbers):
        for number in numbers:
            with FORKING:
                self.nodes[number].launch()
            self._stack.callback(self.nodes[number].process.kill)
        for number in numbers:
            self.nodes[number].wait_until_ready()


def _partitions(names, wanted, input_partitions):
    return [
        TopicPartition(names.full(topic), number, OFFSET_BEGINNING)
        for topic in wanted
        for number in range(input_partitions if topic in topics.INPUTS else PARTITIONS)
    ]


def _described(metadata):
    return [each for topic in metadata.topics.values() for each in topic.partitions.values()]
