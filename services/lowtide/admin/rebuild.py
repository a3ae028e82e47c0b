"""Asks the workers to work everything out again, or moves people to another partition count."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import product

from msgspec.structs import replace

from lowtide.events.topics import partition_of
from lowtide.status.progress import TopicPartition, progress_by_partition
from lowtide.store import Store, lifecycle
from lowtide.store.progress import Progress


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
    """Have the workers read the topics from their start. Safe to repeat.

    If the partition count is as it was, each clears its partitions first. If it has changed,
    people's state moves at once, and the workers only copy their history after them.
    """
    if partitions == store.partitions:
        for partition in store:
            partition.request_rebuild()
        return
    _share_markers_and_layouts(store, partitions)
    for old in store:
        for participant in old.roster():
            if (number := partition_of(participant, partitions)) != old.number:
                lifecycle.move(participant, old, store.partition(number))
    _request_copies(store, partitions)
    store.set_partitions(partitions)


def _share_markers_and_layouts(store: Store, partitions: int) -> None:
    """A marker does not tell whose it is, so every partition gets them all."""
    for old, new in product(store, map(store.partition, range(partitions))):
        commit = new.begin()
        commit.put(new.keys.withdrawn, old.read_all(old.keys.withdrawn))
        commit.put(new.keys.layouts, old.read_all(old.keys.layouts))
        for source, target in zip(old.keys.marker_sets, new.keys.marker_sets, strict=True):
            commit.write_many("SADD", target, old.redis.smembers(source))
        commit.run()


def _request_copies(store: Store, partitions: int) -> None:
    before, stored = store.partitions, progress_by_partition(store)
    waiting = {at for at, p in stored.items() if not (p.is_only_copying and p.moved_from == before)}
    # Half-read state is not worth keeping, so it is worked out again from the copies.
    is_whole = not any(stored[place].is_rereading for place in waiting)
    for partition in map(store.partition, range(partitions)):
        lease, changed = partition.claim(), {}
        for (topic, number), each in stored.items():
            if number == partition.number and (topic, number) in waiting:
                each = replace(each, forward_again=True, moved_from=before if is_whole else 0)
                changed[topic] = each.rewound_onto_state() if is_whole else each
            elif topic not in lease.progress:
                changed[topic] = Progress(log=each.log, offset=0, models=each.models)
        flags = {"skips_copies": is_whole, "rebuild_requested": not is_whole}
        lease.finish(lease.begin(), {topic: replace(p, **flags) for topic, p in changed.items()})
