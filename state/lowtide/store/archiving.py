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
from lowtide.features.timeline import date_of

from . import lifecycle
from .archived import ARCHIVED, ArchivedFile, field_of
from .commit import Commit, Conflict
from .partition import Partition
from .posts import DELETED_POSTS, NEW_POSTS, POSTS_FILE, kept_posts
from .sensors import EVICTED, NAMES, SAMPLES
from .study import Store

RECENT_DAYS = 3
"""How many days before today stay in Redis, since most late samples are for those."""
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
    """What an enrolment excluded before this time, in Unix milliseconds, is erased."""
    timezone: str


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


def delete_unused(archive: Archive, number: int, in_use: Set[str]) -> None:
    """Delete the files of passes up to `number` that are not `in_use` by that one's snapshot."""
    for name in archive.names():
        if (found := _PASS_NUMBER.search(name)) and int(found[1]) <= number and name not in in_use:
            archive.delete(name)


def _archive_participant(partition: Partition, participant: str, current: Pass) -> None:
    for _ in range(_TRIES):
        with suppress(Conflict):
            commit = partition.begin_archiving(current.number)
            commit.require_not_withdrawn(participant)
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
    contents: defaultdict[str, dict[int, int]] = defaultdict(dict)
    old_days = []
    for name, blob in commit.read_all(key).items():
        sensor, _, digits = name.partition("/")
        if sensor in SENSORS:
            field = field_of(sensor, day := int(digits))
            contents[field][day] = files[field].contents[day] if blob == EVICTED else crc32(blob)
            if blob != EVICTED and day < current.today - RECENT_DAYS:
                old_days.append(name)
    ARCHIVED.put(commit, participant, dict.fromkeys(files.keys() - {*contents, POSTS_FILE}))
    for field, checksums in contents.items():
        if field in files and files[field].contents == checksums:
            continue
        sensor, _, first = field.partition("/")
        rows = SAMPLES.load(commit, [participant], {sensor: np.array(sorted(checksums))})[sensor]
        names = NAMES.of(commit, participant, sensor)
        table = parquet.sample_table(SENSORS[sensor], participant, rows, names)
        name = _write(commit, participant, sensor, str(date_of(int(first))), table, current)
        ARCHIVED.put(commit, participant, {field: ArchivedFile(name, checksums)})
    for name in old_days:
        commit.watch(key, name)
    commit.put(key, dict.fromkeys(old_days, EVICTED))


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
