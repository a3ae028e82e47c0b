"""Reads a partition's state as plain entries for a backup, and writes such entries back."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec
from msgspec import Struct

from . import lifecycle
from .commit import Commit, Outgoing
from .keys import PROGRESS_PREFIX
from .partition import Partition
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


def read_partition(partition: Partition) -> Iterator[PersonEntry | PartitionEntry]:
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
        hashes = lifecycle.dump(partition, participant)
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
    )
    if any(partition.progress()[topic].rewound != before for topic, before in rewound.items()):
        raise OSError("Workers began to read a topic again during the backup. Take it again.")


def write_entry(commit: Commit, entry: PersonEntry | PartitionEntry, withdrawn: set[str]) -> None:
    """Write an entry, and nothing of those who have `withdrawn` since but their tombstones."""
    if isinstance(entry, PersonEntry):
        lifecycle.restore(commit, entry.participant, entry.hashes)
        if entry.participant in withdrawn:
            lifecycle.withdraw(commit, entry.participant)
        return
    keys = commit.keys
    for key, fields in (
        (keys.head, entry.head),
        (keys.layouts, entry.layouts),
        (keys.withdrawn, entry.withdrawn),
    ):
        commit.put(key, {field.decode(): value for field, value in fields.items()})
    commit.write_many("SADD", keys.backfills, entry.backfills)
    for topic, markers in entry.excluded.items():
        commit.write_many("SADD", keys.excluded(topic), markers)
    for message in entry.outbox:
        if message.value is None or withdrawn.isdisjoint(_possible_owners(message.key or "")):
            commit.publish(message)


def _possible_owners(key: str) -> tuple[str, ...]:
    """Return the ids that a message's key may belong to.

    A key is an id, which may hold slashes itself, and up to two more parts.
    """
    return key, key.rsplit("/", 1)[0], key.rsplit("/", 2)[0]
