"""What other processes must do differently when their broker is the local one."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from aiokafka.coordinator.assignors.range import RangePartitionAssignor

from lowtide.agents.runtime.tuning import GroupTuning
from lowtide.events.topics import partition_of
from lowtide.kafka.admin import Cluster
from lowtide.kafka.writer import RecordWriter
from lowtide.status.progress import ProgressTracker, TopicPartition

# The broker keeps 5 MiB a partition: room for the stretch being sent and the one before it.
_STRETCH_BYTES = 2_000_000
_RECORD_OVERHEAD = 100


def is_local(cluster: Cluster) -> bool:
    return cluster.is_mock


class _PatientAssignor(RangePartitionAssignor):  # type: ignore[misc]
    @classmethod
    def assign(cls, cluster: Any, members: Any) -> Any:
        if len(members) > 1:
            time.sleep(0.5)  # The broker turns away a follower that syncs after its leader.
        return super().assign(cluster, members)


def group_tuning(cluster: Cluster) -> GroupTuning:
    if not is_local(cluster):
        return GroupTuning()
    # Every rebalance takes about one session, and a fetch waits out its whole time.
    return GroupTuning(
        session_timeout_ms=6_000,
        heartbeat_interval_ms=1_000,
        fetch_max_wait_ms=20,
        longest_pause_s=0,  # A fetch brings one producer's batch, so none is saved by waiting.
        assignor=_PatientAssignor,
    )


class PacedWriter:
    """Writes no further ahead of the workers than the local broker can hold.

    `catch_up` is called now and then, to let a reader of the output topics do the same.
    """

    def __init__(
        self,
        writer: RecordWriter,
        tracker: ProgressTracker,
        partitions: int,
        catch_up: Callable[[], None] = lambda: None,
    ) -> None:
        self._writer, self._tracker, self._catch_up = writer, tracker, catch_up
        self._partitions = partitions
        self._sent: Counter[TopicPartition] = Counter()
        self._stretch_start = tracker.ends()

    def write(self, topic: str, key: str | None, value: bytes) -> None:
        place = topic, partition_of(key or "", self._partitions)
        size = len(value) + len(key or "") + _RECORD_OVERHEAD
        if self._sent[place] + size > _STRETCH_BYTES:
            self._writer.flush()
            self._tracker.wait_for(self._stretch_start)
            self._catch_up()
            self._stretch_start = self._tracker.ends()
            self._sent.clear()
        self._sent[place] += size
        self._writer.write(topic, key, value)

    def flush(self) -> None:
        self._writer.flush()
