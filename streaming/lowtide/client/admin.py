"""Creates a study's topics, and tells what they hold."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import OffsetSpec
from kafka.errors import TopicAlreadyExistsError

from lowtide.config import Connections
from lowtide.config.study import TopicSettings
from lowtide.events import topics
from lowtide.events.inputs import DAY_MS

from .connect import connect, missing_topic

MAX_RECORD_BYTES = 2_000_000
"""Room for a dead letter that holds a message of the greatest size."""


def topic_configs(settings: TopicSettings) -> dict[str, dict[str, str]]:
    """Return the broker's settings for each topic."""
    configs = {}
    for topic in topics.ALL:
        config = {"message.timestamp.type": "LogAppendTime"}
        config["max.message.bytes"] = str(MAX_RECORD_BYTES)
        if topic in topics.COMPACTED:
            # Without a limit, a withdrawn person's values could outlive their tombstones' wait.
            config |= {"cleanup.policy": "compact", "max.compaction.lag.ms": str(7 * DAY_MS)}
        elif topic == topics.PARTICIPANTS:
            config["retention.ms"] = "-1"
        elif topic in topics.INPUTS:
            config["retention.ms"] = str(settings.input_retention_days * DAY_MS)
        else:
            config["retention.ms"] = str(settings.alert_retention_days * DAY_MS)
        configs[topic] = config
    return configs


class Cluster:
    """A study's topics, by their short names. Use it in a `with` block."""

    def __init__(self, connections: Connections) -> None:
        self._names = connections.topics
        self._admin = connect(KafkaAdminClient, connections, client_id="lowtide-admin")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._admin.close()

    @property
    def id(self) -> str:
        return str(self._admin.describe_cluster()["cluster_id"])

    def create_topics(self, settings: TopicSettings) -> list[str]:
        """Create the topics that are missing, wait for them, and return their full names."""
        existing = set(self._admin.list_topics())
        missing = {
            self._names.full(topic): {
                "num_partitions": settings.partitions,
                "replication_factor": settings.replicas or -1,
                "configs": config,
            }
            for topic, config in topic_configs(settings).items()
            if self._names.full(topic) not in existing
        }
        if missing:
            try:
                self._admin.create_topics(missing)
            except TopicAlreadyExistsError:
                return self.create_topics(settings)  # Another `init` got to some of them first.
            self._admin.wait_for_topics(list(missing), timeout_ms=60_000)
        return list(missing)

    def input_partitions(self) -> int:
        """Return the partition count, which all input topics must share."""
        described = self._describe(topics.ALL)
        counts = {topic: len(described[topic]["partitions"]) for topic in topics.INPUTS}
        if len(set(counts.values())) > 1:
            raise ValueError(f"The input topics must have equal partition counts, not {counts}.")
        return counts[topics.PHONE]

    def log_ids(self) -> dict[str, str]:
        """Return for each input topic an id that changes when it is made anew."""
        cluster = self.id
        described = self._describe(topics.INPUTS).items()
        return {topic: f"{cluster}/{about.get('topic_id') or ''}" for topic, about in described}

    def extents(self, wanted: Iterable[str]) -> dict[tuple[str, int], tuple[int, int]]:
        """Return, by topic and partition, the first offset held and the next to be written."""
        partitions = [
            TopicPartition(about["name"], number)
            for about in self._describe(wanted).values()
            for number in range(len(about["partitions"]))
        ]
        first, last = (
            self._admin.list_partition_offsets(dict.fromkeys(partitions, spec))
            for spec in (OffsetSpec.EARLIEST, OffsetSpec.LATEST)
        )
        return {
            (self._names.short(tp.topic), tp.partition): (first[tp].offset, last[tp].offset)
            for tp in partitions
        }

    def _describe(self, wanted: Iterable[str]) -> dict[str, Any]:
        described = self._admin.describe_topics([self._names.full(topic) for topic in wanted])
        for about in described:
            if not about["partitions"]:
                raise missing_topic(about["name"])
        return {self._names.short(about["name"]): about for about in described}
