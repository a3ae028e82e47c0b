"""Copies a participant's new input from Redis to the archive, and evicts their older days."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Set
from contextlib import suppress
from dataclasses import dataclass
from zlib import crc32

import numpy as np

from lowtide.archive import Archive, ArchiveError, parquet
from lowtide.events import consent
from lowtide.features.catalog import SENSORS
from lowtide.features.timeline import DAY, date_of

from . import lifecycle
from .archived import ARCHIVED, DAYS_PER_FILE, ArchivedFile, field_of, first_of_file
from .commit import Commit, Conflict
from .partition import Partition
from .posts import DELETED_POSTS, NEW_POSTS, POSTS_FILE, kept_posts
from .senders import TAKEN_BACK
from .sensors import EVICTED, NAMES, SAMPLES, sensor_of
from .study import Store

RECENT_DAYS = 3
"""A file is first written once its last day is over this many days ago, so that most are written
only once. Until then its days are in Redis and in the snapshot."""
_TRIES = 5
# Only what a pass or its draft is called, since a user's own files may lie beside them.
_PASS_NUMBER = re.compile(r"^(?:\w+/[0-9a-f]{32}|state)/(?:[^/]*\.)?(\d+)\.(?:parquet|backup)$")


@dataclass(frozen=True)
class Pass:
    """One pass over the study's participants."""

    number: int
    """From `ArchiverStore.begin_pass`. It ends the name of each file that the pass writes."""
    today: int
    erase_before: int
    """What an enrolment excluded before this time, in Unix milliseconds, is erased. Kafka is about
    to lose what came before it, so a file that may hold any of that is written however new."""
    timezone: str
    is_between_days: bool = False
    """Whether it only makes room for a study's past. Each person's newest day then counts as today,
    since their next samples are about to need the days around it."""


def archive_study(store: Store, current: Pass, beat: Callable[[], None]) -> list[str]:
    """Bring everyone's files up to date while the workers go on, and say what could not be.

    What could not be archived stays in Redis. Raises Conflict if a later pass has begun.
    """
    problems = []
    for partition in store:
        for participant in partition.roster():
            try:
                _archive_participant(partition, participant, current)
            except ArchiveError as error:
                problems.append(str(error))
            beat()
    return problems


def delete_unused(archive: Archive, number: int, in_use: Set[str]) -> list[str]:
    """Delete the files of passes up to `number` that are not `in_use` by that one's snapshot.

    It returns those in use that the archive lacks.
    """
    for name in (names := archive.names()):
        if (found := _PASS_NUMBER.search(name)) and int(found[1]) <= number and name not in in_use:
            archive.delete(name)
    return sorted(in_use - {*names})


def _archive_participant(partition: Partition, participant: str, current: Pass) -> None:
    for _ in range(_TRIES):
        with suppress(Conflict):
            commit = partition.begin_archiving(current.number)
            TAKEN_BACK.watch(commit, participant)
            lifecycle.expire(commit, participant, current.timezone, current.erase_before)
            _archive_samples(commit, participant, current)
            _archive_posts(commit, participant, current)
            return commit.run()
        if not partition.knows(participant):
            return None
        partition.begin_archiving(current.number).run()
    raise ArchiveError("A participant's older days keep changing, so they are not archived yet.")


def _archive_samples(commit: Commit, participant: str, current: Pass) -> None:
    key, files = SAMPLES.key(commit, participant), ARCHIVED.all(commit, participant)
    stored: defaultdict[tuple[str, int], dict[int, bytes]] = defaultdict(dict)
    for name, blob in commit.read_all(key).items():
        sensor, _, digits = name.partition("/")
        if sensor_of(sensor) in SENSORS:
            stored[sensor, first_of_file(day := int(digits))][day] = blob
    emptied = files.keys() - {POSTS_FILE, *(field_of(*each) for each in stored)}
    ARCHIVED.put(commit, participant, dict.fromkeys(emptied))
    today = current.today
    if current.is_between_days:
        today = min(today, max((max(blobs) for blobs in stored.values()), default=today))
    for (sensor, first), blobs in stored.items():
        file = files.get(field := field_of(sensor, first))
        is_old = first + DAYS_PER_FILE + RECENT_DAYS <= today
        if not (file or is_old or first * DAY < current.erase_before + DAY):
            continue
        in_redis = {day: crc32(blob) for day, blob in blobs.items() if blob != EVICTED}
        contents = {day: file.contents[day] for day in blobs.keys() - in_redis if file} | in_redis
        if not file or file.contents != contents:
            rows = SAMPLES.load([(commit, participant)], {sensor: np.array(sorted(blobs))})[sensor]
            kind, stem = sensor_of(sensor), str(date_of(first))
            names = NAMES.of(commit, participant, kind)
            table = parquet.sample_table(SENSORS[kind], participant, rows, names)
            # Whoever reads a sensor's folder must not find a sample twice.
            folder, stem = (kind, stem) if kind == sensor else ("senders", f"{sensor}-{stem}")
            name = _write(commit, participant, folder, stem, table, current)
            ARCHIVED.put(commit, participant, {field: ArchivedFile(name, contents)})
        for day in in_redis if is_old else ():
            commit.watch(key, f"{sensor}/{day}")
            commit.put(key, {f"{sensor}/{day}": EVICTED})


def _archive_posts(commit: Commit, participant: str, current: Pass) -> None:
    key, before = NEW_POSTS.key(commit, participant), ARCHIVED.get(commit, participant, POSTS_FILE)
    new, contents = commit.read_all(key), {0: len(DELETED_POSTS.all(commit, participant))}
    if not new and (before is None or before.contents == contents):
        return
    file = None
    if posts := kept_posts(commit, participant):
        table = parquet.post_table(posts.values())
        name = _write(commit, participant, consent.POSTS, "posts", table, current)
        file = ArchivedFile(name, contents)
    ARCHIVED.put(commit, participant, {POSTS_FILE: file})
    for post_id in new:
        commit.watch(key, post_id)
    commit.put(key, dict.fromkeys(new))


def _write(
    commit: Commit, participant: str, source: str, stem: str, table: object, current: Pass
) -> str:
    name = f"{source}/{commit.marker(participant)}/{stem}.{current.number}.parquet"
    commit.archive.write(name, parquet.as_parquet(table))
    return name
