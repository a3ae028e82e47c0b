"""A local broker, Redis and a real worker, with a fast way to load them and a CPU clock."""

import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from confluent_kafka import Consumer, Producer, TopicPartition

from lowtide.config import Study
from lowtide.events.decoding import encode
from lowtide.events.topics import TOPIC_OF
from lowtide.local.stack import LocalStack

# This broker answers a fetch with one producer's batch, where Kafka sends up to 1 MB. Batches that
# came faster than fetches would queue in it, so steady load goes in bursts.
BURST_S = 0.1


def message(event):
    """An event as (topic, key, value), encoded ahead so that sending is cheap."""
    return TOPIC_OF[type(event)], event.participant.encode(), encode(event)


class Rig:
    """Use it in a `with` block. `stack` is the LocalStack, with its `store` and `tracker`."""

    def __enter__(self):
        with ExitStack() as self._running:
            folder = Path(self._running.enter_context(TemporaryDirectory()))
            self.stack = self._running.enter_context(LocalStack(folder, Study(), None))
            self.stack.tracker.settle()
            self._worker = next(
                child for child in psutil.Process().children() if child.cmdline()[-1:] == ["worker"]
            )
            self.kafka = {"bootstrap.servers": self.stack.connections.kafka, "log_level": 0}
            # The broker keeps 5 MiB a partition as sent, so compression lets it hold a backlog.
            options = self.kafka | {
                "compression.type": "zstd",
                "partitioner": "murmur2",
                "queue.buffering.max.messages": 5_000_000,
            }
            self._producer = Producer(options | {"linger.ms": 5})
            # A backlog goes in large batches, for the reason given at BURST_S.
            self._loader = Producer(options | {"linger.ms": 500})
            self._running = self._running.pop_all()
        return self

    def __exit__(self, *exception):
        self._running.close()

    def cpu_seconds(self):
        """Those of the worker and of Redis together."""
        worker, redis = self._worker.cpu_times(), self.stack.store.redis.info("cpu")
        return worker.user + worker.system + redis["used_cpu_user"] + redis["used_cpu_sys"]

    def produce(self, messages, producer=None):
        names, producer = (
            self.stack.connections.topics,
            self._producer if producer is None else producer,
        )
        for topic, key, value in messages:
            producer.produce(names.full(topic), value, key)
        producer.poll(0)

    def run(self, messages):
        """Return the CPU and wall seconds until all is applied and its output published."""
        cpu, wall = self.cpu_seconds(), time.monotonic()
        self.produce(messages, self._loader)
        self._loader.flush()
        self.settle()
        return self.cpu_seconds() - cpu, time.monotonic() - wall

    def settle(self):
        self._producer.flush()
        self.stack.tracker.settle()

    def pace(self, messages, per_second):
        """Send at a steady rate, yielding the time and the index range of each burst sent."""
        start, sent = time.monotonic(), 0
        while sent < len(messages):
            now = time.monotonic()
            due = min(int((now - start) * per_second) + 1, len(messages))
            self.produce(messages[sent:due])
            yield now, range(sent, due)
            sent = max(sent, due)
            time.sleep(BURST_S)

    def listen(self, topic):
        """Return a confluent-kafka consumer of what an output topic gets from now on."""
        consumer = Consumer(self.kafka | {"group.id": "benchmark", "fetch.wait.max.ms": 5})
        self._running.callback(consumer.close)
        name = self.stack.connections.topics.full(topic)
        ends = self.stack.cluster.extents([topic])
        consumer.assign(
            [TopicPartition(name, number, end) for (_, number), (_, end) in ends.items()]
        )
        return consumer
