"""Asks the workers to work everything out again from the input topics."""

from __future__ import annotations

from collections.abc import Mapping

from lowtide.events.topics import partition_of
from lowtide.status.progress import TopicPartition, progress_by_partition
from lowtide.store import Store, lifecycle


def unreadable_topics(store: Store, extents: Mapping[TopicPartition, tuple[int, int]]) -> list[str]:
    """Return the topics that no longer hold everything which Redis has applied from them."""
    return sorted(
        {
            topic
            for (topic, number), progress in progress_by_partition(store).items()
            if progress.needs_more_than(extents.get((topic, number), (0, 0))[0])
        }
    )


def request_rebuild(store: Store, partitions: int) -> None:
    """Mark every partition. Its owner then clears it and reads on from the topics' start."""
    is_moving = partitions != store.partitions
    if is_moving:
        _move_people(store, partitions)
    for partition in store:
        partition.request_rebuild(forward_again=is_moving)
    store.set_partitions(partitions)


def _move_people(store: Store, partitions: int) -> None:
    """Move the state that a rebuild cannot recompute to each new partition. Safe to repeat."""
    # A marker does not tell whose it is, so every partition gets them all.
    markers = {marker: b"1" for partition in store for marker in partition.markers()}
    for target in map(store.partition, range(partitions)):
        commit = target.begin()
        commit.put(target.keys.withdrawn, markers)
        commit.run()
    for old in store:
        for participant in old.roster():
            if (number := partition_of(participant, partitions)) != old.number:
                lifecycle.move(participant, old, store.partition(number))
