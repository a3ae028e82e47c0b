"""Asks the workers to work everything out again, or moves people to another partition count."""

from __future__ import annotations

from functools import cache
from itertools import product

from msgspec.structs import replace

from lowtide.events.topics import partition_of
from lowtide.status.progress import progress_by_partition
from lowtide.store import Commit, Store, lifecycle
from lowtide.store.archived import ARCHIVED
from lowtide.store.posts import NEW_POSTS, POSTS, POSTS_FILE
from lowtide.store.progress import Progress
from lowtide.store.sensors import EVICTED, SAMPLES, SENSOR_STATE, sensor_of
from lowtide.store.study.archiver import ArchiverStore


def request_rebuild(store: Store, partitions: int) -> None:
    """Have the workers work all results out again from the archive and Redis. Safe to repeat.

    If the partition count has changed, it moves people's state instead, and that is done on return.
    """
    if partitions == store.partitions:
        for partition in store:
            partition.request_rebuild()
        return
    ArchiverStore(store).end_passes()
    _share_markers_and_layouts(store, partitions)
    for old in store:
        for participant in old.roster():
            if (number := partition_of(participant, partitions)) != old.number:
                lifecycle.move(participant, old, store.partition(number))
    _share_progress(store, partitions)
    store.set_partitions(partitions)


def accept_lost_files(store: Store) -> int:
    """Stop needing the files that the archive has lost, and return how many there were.

    Their days are sealed, and their posts keep their scores.
    """
    lost, present = 0, cache(lambda: set(store.archive.names()))
    ArchiverStore(store).end_passes()
    for partition in store:
        for participant in partition.roster():
            for field, file in ARCHIVED.all(partition, participant).items():
                if file.name not in present() and not store.archive.has(file.name):
                    lease = partition.claim()
                    _forget_file(commit := lease.begin(), participant, field)
                    lease.finish(commit, {})
                    lost += 1
    return lost


def _forget_file(commit: Commit, participant: str, field: str) -> None:
    days = ARCHIVED.all(commit, participant)[field].contents
    ARCHIVED.put(commit, participant, {field: None})
    if field == POSTS_FILE:
        new, posts = NEW_POSTS.all(commit, participant), POSTS.all(commit, participant).items()
        POSTS.put(commit, participant, {i: replace(p, has_text=i in new) for i, p in posts})
        return
    sensor, state = field.partition("/")[0], SENSOR_STATE.of(commit, participant)
    stored = commit.read_all(SAMPLES.key(commit, participant))
    gone = [day for day in days if stored.get(f"{sensor}/{day}") == EVICTED]
    SAMPLES.put(commit, participant, {f"{sensor}/{day}": None for day in gone})
    if sensor != sensor_of(sensor):
        return
    # A UTC day's samples also count on the local days beside it.
    state.add_sealed(sensor, {day + step for day in gone for step in (-1, 0, 1)})
    SENSOR_STATE.save(commit, {participant: state})


def _share_markers_and_layouts(store: Store, partitions: int) -> None:
    """A marker does not tell whose it is, so every partition gets them all."""
    for old, new in product(store, map(store.partition, range(partitions))):
        commit = new.begin()
        commit.put(new.keys.withdrawn, old.read_all(old.keys.withdrawn))
        commit.put(new.keys.layouts, old.read_all(old.keys.layouts))
        for source, target in zip(old.keys.marker_sets, new.keys.marker_sets, strict=True):
            commit.write_many("SADD", target, old.redis.smembers(source))
        commit.run()


def _share_progress(store: Store, partitions: int) -> None:
    """Tell each new partition under which models and definitions its people's results were made."""
    stored = progress_by_partition(store)
    for partition in map(store.partition, range(partitions)):
        lease = partition.claim()
        progress = {
            topic: Progress(
                log=each.log, offset=0, keeps_input=True, models=each.models, versions=each.versions
            )
            for (topic, _), each in stored.items()
        }
        # What an upgrade has yet to read again must follow those who have moved.
        progress |= {
            topic: replace(each, forward_again=not each.has_all_input)
            for topic, each in lease.progress.items()
        }
        lease.finish(lease.begin(), progress)
