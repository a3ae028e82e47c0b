"""What clients must do differently when their broker is the in-memory one.

It rebalances slowly, and keeps only the last 5 MiB of each partition.
"""

from __future__ import annotations

import time
from collections import Counter
from typing import Any

from aiokafka.coordinator.assignors.range import RangePartitionAssignor

from lowtide.agents.runtime.tuning import GroupTuning
from lowtide.config import Connections
from lowtide.events.topics import partition_of
from lowtide.kafka.admin import Cluster
from lowtide.kafka.writer import RecordWriter
from lowtide.status.progress import ProgressTracker, TopicPartition

# The broker keeps 5 MiB a partition: room for the stretch being sent and the one before it.
_STRETCH_BYTES = 2_000_000
_RECORD_OVERHEAD = 100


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
    connections: Connections, cluster: Cluster, tracker: ProgressTracker
) -> RecordWriter:
    """Return a writer that gets no further ahead of the workers than the broker can hold."""
    partitions = cluster.input_partitions()
    if cluster.is_mock:
        return _PacedWriter(connections, tracker, partitions)
    return RecordWriter(connections)


class _PacedWriter(RecordWriter):
    def __init__(self, connections: Connections, tracker: ProgressTracker, partitions: int) -> None:
        self._tracker, self._partitions = tracker, partitions
        self._sent: Counter[TopicPartition] = Counter()
        self._stretch_start = tracker.ends()
        super().__init__(connections)

    def write(self, topic: str, key: str | None, value: bytes) -> None:
        place = topic, partition_of(key or "", self._partitions)
        size = len(value) + len(key or "") + _RECORD_OVERHEAD
        if self._sent[place] + size > _STRETCH_BYTES:
            self.flush()
            self._tracker.wait_for(self._stretch_start)
            self._stretch_start = self._tracker.ends()
            self._sent.clear()
        self._sent[place] += size
        super().write(topic, key, value)
