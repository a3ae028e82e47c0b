"""Asks the workers to work everything out again from the input topics."""

from __future__ import annotations

from collections.abc import Mapping

from lowtide.client.progress import Place, progress_by_place
from lowtide.events.topics import partition_of
from lowtide.store import Store
from lowtide.store.keys import Shelf
from lowtide.store.records import forget_input
from lowtide.store.snapshot import read_person, write_person

_CARRIED = (Shelf.RECORDS, Shelf.ALERTS, Shelf.CASES)


def unreadable_topics(store: Store, extents: Mapping[Place, tuple[int, int]]) -> list[str]:
    """Return the topics that no longer hold everything which Redis has applied from them."""
    return sorted(
        {
            topic
            for (topic, number), progress in progress_by_place(store).items()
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
    """Carry what no topic can give back to each person's new partition. Safe to repeat."""
    # A marker does not tell whose it is, so every partition gets them all.
    markers = {marker: 1 for partition in store for marker in partition.markers()}
    for home in map(store.partition, range(partitions)):
        commit = home.begin()
        commit.put(home.keys.withdrawn, markers)
        commit.run()
    for old in store:
        for participant in old.roster():
            if (number := partition_of(participant, partitions)) == old.number:
                continue
            home, entry = store.partition(number), read_person(old, participant)
            entry.shelves = {s: entry.shelves.get(s, {}) for s in _CARRIED}
            arriving, leaving = home.begin(), old.begin()
            write_person(home, arriving, entry)
            arriving.run()
            clearing = home.begin()
            forget_input(home, clearing, [participant])
            clearing.run()
            old.remove(leaving, participant, ())
            leaving.run()
