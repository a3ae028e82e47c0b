"""What clients must do differently when their broker is the in-memory one.

It rebalances slowly, and keeps only the last 5 MiB of each partition.
"""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

from aiokafka.coordinator.assignors.range import RangePartitionAssignor

from lowtide.agents.runtime.tuning import GroupTuning
from lowtide.config import Connections
from lowtide.events import topics
from lowtide.events.topics import partition_of
from lowtide.kafka.admin import Cluster
from lowtide.kafka.reader import RecordReader
from lowtide.kafka.writer import RecordWriter
from lowtide.status.progress import ProgressTracker, TopicPartition

# The broker keeps 5 MiB a partition: room for the stretch being sent and the one before it.
_STRETCH_BYTES = 2_000_000
_RECORD_OVERHEAD = 100
_TOPICS = (*topics.ALERTS, topics.DEAD_LETTERS)


class _PatientAssignor(RangePartitionAssignor):  # type: ignore[misc]
    @classmethod
    def assign(cls, cluster: Any, members: Any) -> Any:
        if len(members) > 1:
            time.sleep(0.5)  # The broker turns away a follower that syncs after its leader.
        return super().assign(cluster, members)


def group_tuning(cluster: Cluster) -> GroupTuning:
    if not cluster.is_mock:
        return GroupTuning()
    # Every rebalance takes about one session, and a fetch waits out its whole time.
    return GroupTuning(
        session_timeout_ms=6_000,
        heartbeat_interval_ms=1_000,
        fetch_max_wait_ms=20,
        longest_delay_s=1,  # It could drop what a worker holds, before a successor has read it.
        assignor=_PatientAssignor,
    )


def open_writer(
    connections: Connections,
    cluster: Cluster,
    tracker: ProgressTracker,
    catch_up: Callable[[], None] = lambda: None,
) -> RecordWriter:
    """Return a writer that gets no further ahead of the workers than the broker can hold.

    `catch_up` is called now and then, to let a reader of the output topics do the same.
    """
    partitions = cluster.input_partitions()
    if cluster.is_mock:
        return _PacedWriter(connections, tracker, partitions, catch_up)
    return RecordWriter(connections)


class _PacedWriter(RecordWriter):
    def __init__(
        self,
        connections: Connections,
        tracker: ProgressTracker,
        partitions: int,
        catch_up: Callable[[], None],
    ) -> None:
        self._tracker, self._partitions, self._catch_up = tracker, partitions, catch_up
        self._sent: Counter[TopicPartition] = Counter()
        self._stretch_start = tracker.ends()
        super().__init__(connections)

    def write(self, topic: str, key: str | None, value: bytes) -> None:
        place = topic, partition_of(key or "", self._partitions)
        size = len(value) + len(key or "") + _RECORD_OVERHEAD
        if self._sent[place] + size > _STRETCH_BYTES:
            self.flush()
            self._tracker.wait_for(self._stretch_start)
            self._catch_up()
            self._stretch_start = self._tracker.ends()
            self._sent.clear()
        self._sent[place] += size
        super().write(topic, key, value)


class Collector:
    """Calls `receive(topic, value)` for each alert and dead letter before the broker drops it."""

    def __init__(
        self, connections: Connections, cluster: Cluster, receive: Callable[[str, bytes], None]
    ) -> None:
        self._connections, self._cluster, self._receive = connections, cluster, receive
        self._next: Counter[TopicPartition] = Counter()
        self._stop = threading.Event()
        self._thread = ThreadPoolExecutor(1)

    def __enter__(self) -> Self:
        self._reading = self._thread.submit(self._read)
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()
        self._thread.shutdown()

    def catch_up(self) -> None:
        """Block until all that the topics hold now has been received."""
        for place, (_, end) in self._cluster.extents(_TOPICS).items():
            while self._next[place] < end:
                if self._reading.done():
                    self._reading.result()
                time.sleep(0.01)

    def _read(self) -> None:
        with RecordReader(self._connections, _TOPICS) as reader:
            while not self._stop.is_set():
                for record in reader.poll():
                    topic = self._connections.topics.short(record.topic)
                    if record.offset > self._next[topic, record.partition]:
                        raise OSError(
                            f"The local broker dropped part of {topic} before it was read."
                        )
                    self._receive(topic, record.value)
                    self._next[topic, record.partition] = record.offset + 1
