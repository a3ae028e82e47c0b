"""Reads a partition's state as plain entries for a backup, and writes such entries back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping

import msgspec
from msgspec import Struct

from .commit import Commit, Outgoing
from .erasures import erasure_days, note_days
from .keys import PROGRESS_PREFIX
from .partition import Partition
from .progress import Progress
from .table import Hash


class PersonEntry(Struct, tag="person"):
    """One participant's hashes, by name."""

    partition: int
    participant: str
    hashes: dict[str, Hash] = msgspec.field(name="shelves")


class PartitionEntry(Struct, tag="partition"):
    """What a partition holds beside its participants. `head` has only its progress."""

    partition: int
    head: Hash
    layouts: Hash
    withdrawn: Hash
    outbox: list[Outgoing]
    excluded: dict[str, list[bytes]] = {}
    backfills: list[bytes] = []
    erasure_days: list[int] = []

    def progress(self) -> dict[tuple[str, int], Progress]:
        """Return it by topic and partition number."""
        return {
            (field.decode().removeprefix(PROGRESS_PREFIX), self.partition): _decode_progress(raw)
            for field, raw in self.head.items()
        }


_decode_progress = msgspec.json.Decoder(Progress).decode


def read_partition(
    partition: Partition, dump: Callable[[Partition, str], dict[str, Hash]]
) -> Iterator[PersonEntry | PartitionEntry]:
    """Yield a partition's participants and then its own entry, while workers go on writing.

    The offsets are read first, so a person can only be ahead of them, and applying an event twice
    changes nothing. What a person's events add to is read last, for the same reason.

    Raises OSError after the last entry if a topic was rewound meanwhile, as by a rebuild. The
    entries must then be discarded.
    """
    redis, keys = partition.redis, partition.keys
    rewound = {topic: progress.rewound for topic, progress in partition.progress().items()}
    head = redis.hgetall(keys.head)
    for participant in partition.roster():
        hashes = dump(partition, participant)
        if hashes or partition.knows(participant):  # They may have withdrawn meanwhile.
            yield PersonEntry(partition.number, participant, hashes)
    yield PartitionEntry(
        partition.number,
        {
            field: value
            for field, value in head.items()
            if field.decode().startswith(PROGRESS_PREFIX)
        },
        redis.hgetall(keys.layouts),
        redis.hgetall(keys.withdrawn),
        partition.unpublished(None)[1],
        {topic: sorted(redis.smembers(keys.excluded(topic))) for topic in rewound},
        sorted(redis.smembers(keys.backfills)),
        erasure_days(partition),
    )
    if any(partition.progress()[topic].rewound != before for topic, before in rewound.items()):
        raise OSError("Workers began to read a topic again during the backup. Take it again.")


def write_partition(commit: Commit, entry: PartitionEntry, logs: Mapping[str, str]) -> None:
    """Write all of an entry but its outbox. `logs` are the ids of the topics, where known."""
    keys = commit.keys
    for (topic, _), progress in entry.progress().items():
        # The purge must not take an offset in a lost Kafka for one in the new.
        progress = progress.in_log(logs.get(topic, progress.log))
        commit.put(keys.head, {PROGRESS_PREFIX + topic: msgspec.json.encode(progress)})
    for key, fields in ((keys.layouts, entry.layouts), (keys.withdrawn, entry.withdrawn)):
        commit.put(key, {field.decode(): value for field, value in fields.items()})
    note_days(commit, entry.erasure_days)
    commit.write_many("SADD", keys.backfills, entry.backfills)
    for topic, markers in entry.excluded.items():
        commit.write_many("SADD", keys.excluded(topic), markers)
