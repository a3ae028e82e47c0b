"""Settings that depend on the kind of broker."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf
from typing import Any

from aiokafka.coordinator.assignors.range import RangePartitionAssignor


@dataclass(frozen=True)
class GroupTuning:
    """How the worker behaves in its consumer group. The defaults suit Apache Kafka."""

    session_timeout_ms: int = 10_000
    heartbeat_interval_ms: int = 2_000
    fetch_max_wait_ms: int = 500
    longest_delay_s: float = inf
    """A bound on the study's `feature_delay_s`."""
    # By range, one worker gets the same partition number of every topic.
    assignor: Any = RangePartitionAssignor
