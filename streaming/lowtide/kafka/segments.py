"""Has Kafka close the file that a partition is writing to, which it would never delete.

A broker rolls a log only when something is appended after `segment.ms`. What is appended here is
the marker of an empty transaction, which takes an offset and which no consumer is given.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from contextlib import closing

from kafka import KafkaProducer, TopicPartition
from kafka.errors import KafkaTimeoutError
from lowtide.config import Connections

from .admin import SEGMENT_MS, Cluster
from .connect import connect, naming_denials

_SHORT_MS = 1_000
_PATIENCE_S = 30


def roll(
    connections: Connections,
    cluster: Cluster,
    places: Collection[tuple[str, int]],
    beat: Callable[[], None],
) -> dict[tuple[str, int], int]:
    """Roll these partitions. Return for each an offset by which its files of before the call end.

    It calls `beat` while it waits. A kill can leave the topics with a short `segment.ms`, until
    `Cluster.correct_configs` is next called.
    """
    if not (wanted := {topic for topic, _ in places}):
        return {}

    def ends() -> dict[tuple[str, int], int]:
        return {at: end for at, (_, end) in cluster.extents(wanted).items() if at in places}

    def is_short() -> bool:
        return all(
            each["segment.ms"] == str(_SHORT_MS) for each in cluster.configs(wanted).values()
        )

    def shorten() -> bool:
        """It is repeated, since the archiver may correct the setting before it is seen."""
        cluster.set_configs({topic: {"segment.ms": str(_SHORT_MS)} for topic in wanted})
        return is_short()

    options = {"transactional_id": f"{connections.prefix}.purge", "client_id": "lowtide-admin"}
    with (
        naming_denials("run the purge's transaction"),
        closing(connect(KafkaProducer, connections, **options)) as producer,
    ):
        try:
            producer.init_transactions()
        except KafkaTimeoutError:
            raise TimeoutError(
                "Kafka began no transaction. Its transaction.state.log.replication.factor must "
                "not exceed the number of brokers."
            ) from None
        try:
            _wait_until(shorten, beat)
            time.sleep(1.5 * _SHORT_MS / 1000)
            before = ends()  # Whatever is appended next begins a new file, if none has just begun.
            producer.begin_transaction()
            # kafka-python's public calls add a partition only with a record, and wait for ever.
            transaction = producer._transaction_manager
            for topic, number in places:
                named = TopicPartition(connections.topics.full(topic), number)
                transaction.maybe_add_partition_to_transaction(named)
            committed = transaction.begin_commit()
            producer._sender.wakeup()
            _wait_until(lambda: committed.wait(0), beat)
            _wait_until(lambda: all(end > before[at] for at, end in ends().items()), beat)
            was_short = is_short()  # Not if someone has corrected the settings meanwhile.
        finally:
            cluster.set_configs({topic: {"segment.ms": str(SEGMENT_MS)} for topic in wanted})
    return before if was_short else roll(connections, cluster, places, beat)


def _wait_until(condition: Callable[[], bool], beat: Callable[[], None]) -> None:
    deadline = time.monotonic() + _PATIENCE_S
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Kafka did not begin new files within {_PATIENCE_S} s.")
        beat()
        time.sleep(0.05)
