"""Creates a study's topics, tells what they hold, and deletes their old records."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Self

from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import ConfigResource, OffsetSpec, OffsetTimestamp
from kafka.errors import KafkaError, TopicAlreadyExistsError
from lowtide.config import Connections
from lowtide.config.study import TopicSettings
from lowtide.events import topics
from lowtide.events.inputs import DAY_MS

from .connect import connect, missing_topic, naming_denials

MAX_RECORD_BYTES = 2_000_000
"""Room for a dead letter that holds a message of the greatest size."""
SEGMENT_MS = DAY_MS // 4
"""The longest time that one of a partition's files spans. Kafka deletes only whole files."""
COMPACTION_LAG_MS = 7 * DAY_MS
"""The age at which compaction takes a record. It joins files, which then span any time."""
_IN_SYNC = "min.insync.replicas"

Offsets = Mapping[tuple[str, int], int]
"""By topic and partition number."""


def topic_config(topic: str) -> dict[str, str]:
    """Return the settings that a topic must have."""
    config: dict[str, object] = {
        # The purge goes by the log's timestamps, which a producer must not choose.
        "message.timestamp.type": "LogAppendTime",
        "cleanup.policy": "delete",
        # Only the purge deletes, since only it knows what is archived.
        "retention.ms": -1,
        "retention.bytes": -1,
        "segment.ms": SEGMENT_MS,
    }
    if topic in topics.COMPACTED:
        config["cleanup.policy"] = "compact,delete"  # Or Kafka refuses DeleteRecords.
        config["min.compaction.lag.ms"] = config["max.compaction.lag.ms"] = COMPACTION_LAG_MS
    return {name: str(value) for name, value in config.items()}


def listed(configs: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in configs.items())


def _in_sync_replicas(replicas: int) -> dict[str, str]:
    """Return the setting that keeps `acks=all` from accepting a record that one broker holds."""
    return {_IN_SYNC: "2"} if replicas > 1 else {}


def _corrections(topic: str, values: Mapping[str, str], replicas: int) -> dict[str, str]:
    needed = _in_sync_replicas(replicas) if int(values[_IN_SYNC]) < 2 else {}
    wanted = topic_config(topic).items()
    return needed | {name: value for name, value in wanted if values.get(name) != value}


class Cluster:
    """A study's topics, by their short names. Use it in a `with` block."""

    def __init__(self, connections: Connections, **options: int) -> None:
        self._names = connections.topics
        self._admin = connect(KafkaAdminClient, connections, client_id="lowtide-admin", **options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._admin.close()

    @property
    def id(self) -> str:
        return str(self._admin.describe_cluster()["cluster_id"])

    @property
    def is_mock(self) -> bool:
        """Whether this is librdkafka's mock cluster, which has no topic settings."""
        return self.id.startswith("mockCluster")

    def create_topics(self, settings: TopicSettings) -> list[str]:
        """Create the topics that are missing, wait for them, and return their full names."""
        existing = set(self._admin.list_topics())
        missing: dict[str, dict[str, Any]] = {
            self._names.full(topic): {
                "num_partitions": settings.partitions,
                "replication_factor": settings.replicas or -1,
                "configs": topic_config(topic) | {"max.message.bytes": str(MAX_RECORD_BYTES)},
            }
            for topic in topics.ALL
            if self._names.full(topic) not in existing
        }
        if missing:
            try:
                # Only the broker knows its default number of replicas.
                for planned in self._admin.create_topics(missing, validate_only=True)["topics"]:
                    replicas = planned.get("replication_factor") or settings.replicas or 1
                    missing[planned["name"]]["configs"] |= _in_sync_replicas(replicas)
                self._admin.create_topics(missing)
            except TopicAlreadyExistsError:
                return self.create_topics(settings)  # Another `init` got to some of them first.
            self._admin.wait_for_topics(list(missing), timeout_ms=60_000)
        return list(missing)

    def new_alert_topics(self) -> list[str]:
        """Return the full names of the topics of kinds of alert that are newer than the study."""
        existing = set(self._admin.list_topics())
        missing = {topic for topic in topics.ALL if self._names.full(topic) not in existing}
        return sorted(map(self._names.full, missing)) if missing < set(topics.ALERTS) else []

    def create_new_alert_topics(self, settings: TopicSettings) -> None:
        """Create the topics of kinds of alert that are newer than the study, if Kafka allows it."""
        if self.new_alert_topics():
            with suppress(KafkaError):  # Their next use then says to run `lowtide init`.
                self.create_topics(settings)

    def wrong_configs(self) -> dict[str, dict[str, str]]:
        """Return, by full topic name, the value that each wrong setting needs.

        Topics that are right are left out, and so are those whose settings may not be read.
        """
        if self.is_mock:
            return {}
        described, wrong = self._describe(topics.ALL), {}
        for topic, values in self.configs(topics.ALL).items():
            replicas = len(described[topic]["partitions"][0]["replica_nodes"])
            if values and (needed := _corrections(topic, values, replicas)):
                wrong[self._names.full(topic)] = needed
        return wrong

    def correct_configs(self) -> dict[str, dict[str, str]]:
        """Put right what `wrong_configs` finds, and return it. Raises OSError if Kafka refuses."""
        wrong = self.wrong_configs()
        self.set_configs({self._names.short(name): needed for name, needed in wrong.items()})
        return wrong

    def configs(self, wanted: Iterable[str]) -> dict[str, dict[str, str]]:
        """Return each topic's settings, which are empty if they may not be read."""
        names = {topic: self._names.full(topic) for topic in wanted}
        resources = [ConfigResource("topic", name) for name in names.values()]
        found = self._admin.describe_configs(resources, config_filter="all").get("topic", {})
        return {
            topic: {setting: each["value"] for setting, each in found.get(name, {}).items()}
            for topic, name in names.items()
        }

    def set_configs(self, configs: Mapping[str, Mapping[str, str]]) -> None:
        """Change some settings of some topics. Raises OSError if Kafka refuses."""
        for topic, needed in configs.items():
            name = self._names.full(topic)
            resource = ConfigResource("topic", name, dict(needed))
            answer = self._admin.alter_configs([resource], raise_on_unknown=False)["topic"][name]
            if answer != "OK":
                raise OSError(
                    f"The topic {name} needs {listed(needed)}, and Kafka did not let Lowtide set "
                    f"that ({answer}). See the ACLs in docs/security.md."
                )

    def disks(self) -> dict[str, tuple[int, int]]:
        """Return the free and total bytes of each broker's folders, as far as Kafka tells them."""
        about = self._admin.describe_cluster()
        if self.is_mock or "DESCRIBE" not in about["authorized_operations"]:
            return {}
        answers = []
        for broker in about["brokers"]:
            with suppress(KafkaError):  # It has just ended, and the others may do without it.
                answers += self._admin.describe_log_dirs({}, [broker["broker_id"]])
        return {
            f"Kafka's broker {answer['broker']} ({each['log_dir']})": (each["usable_bytes"], total)
            for answer in answers
            for each in answer["log_dirs"]
            if (total := each.get("total_bytes", 0)) > 0
        }

    def input_partitions(self) -> int:
        """Return the partition count, which all input topics must share."""
        described = self._describe(topics.ALL)
        counts = {topic: len(described[topic]["partitions"]) for topic in topics.INPUTS}
        if len(set(counts.values())) > 1:
            raise ValueError(f"The input topics must have equal partition counts, not {counts}.")
        return counts[topics.PHONE]

    def has_results(self) -> bool:
        """Tell whether a worker has ever published a result, which it does only from its state."""
        return any(end for _, end in self.extents([*topics.COMPACTED, *topics.ALERTS]).values())

    def log_ids(self) -> dict[str, str]:
        """Return for each input topic an id that changes when it is made anew."""
        cluster = self.id
        described = self._describe(topics.INPUTS).items()
        return {topic: f"{cluster}/{about.get('topic_id') or ''}" for topic, about in described}

    def extents(
        self, wanted: Iterable[str], only: int | None = None
    ) -> dict[tuple[str, int], tuple[int, int]]:
        """Return, by topic and partition, the first offset held and the next to be written.

        `only` picks one partition number.
        """
        partitions = [
            TopicPartition(about["name"], number)
            for about in self._describe(wanted).values()
            for number in range(len(about["partitions"]))
            if only in (None, number)
        ]
        first, last = (
            self._admin.list_partition_offsets(dict.fromkeys(partitions, spec))
            for spec in (OffsetSpec.EARLIEST, OffsetSpec.LATEST)
        )
        return {
            (self._names.short(tp.topic), tp.partition): (first[tp].offset, last[tp].offset)
            for tp in partitions
        }

    def offsets_at(self, times: Offsets) -> dict[tuple[str, int], int]:
        """Return each partition's first offset at or after its time, where it has such a record."""
        found = self._admin.list_partition_offsets(
            {tp: OffsetTimestamp(time) for tp, time in self._named(times).items()}
        )
        return self._short({tp: each.offset for tp, each in found.items() if each.offset >= 0})

    def delete_before(self, offsets: Offsets) -> None:
        """Move the partitions' starts. The broker then deletes the files that lie before them."""
        with naming_denials("delete records"):
            self._admin.delete_records(self._named(offsets))

    def group_offsets(self) -> dict[str, dict[tuple[str, int], int]]:
        """Return by consumer group what it has committed in the study's topics.

        Raises PermissionError if Kafka's ACLs may hide a group.
        """
        if "DESCRIBE" not in self._admin.describe_cluster()["authorized_operations"]:
            raise PermissionError(
                "Kafka's ACLs do not let this user list the groups. See docs/security.md."
            )
        ours = set(map(self._names.full, topics.ALL))
        with naming_denials("describe every group"):
            groups = [each["group_id"] for each in self._admin.list_groups()]
            found = self._admin.list_group_offsets(groups)
        return {
            group: self._short({tp: at.offset for tp, at in offsets.items() if tp.topic in ours})
            for group, offsets in found.items()
        }

    def _named(self, values: Offsets) -> dict[TopicPartition, int]:
        return {TopicPartition(self._names.full(t), n): value for (t, n), value in values.items()}

    def _short(self, values: Mapping[TopicPartition, int]) -> dict[tuple[str, int], int]:
        return {(self._names.short(tp.topic), tp.partition): value for tp, value in values.items()}

    def _describe(self, wanted: Iterable[str]) -> dict[str, Any]:
        described = self._admin.describe_topics([self._names.full(topic) for topic in wanted])
        for about in described:
            if not about["partitions"]:
                raise missing_topic(about["name"])
        return {self._names.short(about["name"]): about for about in described}
