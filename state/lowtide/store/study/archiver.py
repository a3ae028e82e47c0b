"""What `lowtide archive` keeps in Redis: the fence between passes, and how the last one went."""

from __future__ import annotations

from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lowtide.archive import ArchiveError

from ..keys import ARCHIVER_FIELD
from ..maxmemory import write_despite_maxmemory
from . import SNAPSHOTS, Store, snapshots


class ArchiverState(Struct, frozen=True):
    """Times are Unix milliseconds, and 0 for never. Only add fields, with defaults."""

    purged_at: int = 0
    backed_up_at: int = 0
    has_backups: bool = False
    """Whether its study file names a folder for them."""
    problems: tuple[str, ...] = ()
    backup_problem: str = ""
    backups_hold_erased: bool = False
    """Whether the backups so far hold what is due to be gone, so that the next replaces them."""
    backup_folder: str = ""
    """Where the last dated backup went."""
    key_hash: str = ""
    """Of the key that the study's backups have."""


class ArchiverStore:
    """Its writes go through even when Redis is full, since archiving is what makes room."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def begin_pass(self) -> int:
        """Fence every earlier pass, and return this one's number, which is greater than theirs.

        Raises ArchiveError if the archive is newer than Redis, since a pass would then delete all
        that Redis has forgotten.
        """
        store = self._store
        store.reopen_archive()  # Its disk may have gone since.
        newest = max(snapshots(store.archive), default=0)
        if newest > int(store.redis.hget(store.keys.study, "archive_pass") or 0):
            raise ArchiveError(
                "Redis has lost state that the archive has, so nothing is archived or purged. "
                "Restore the study, as docs/recovery.md shows."
            )
        return self.adopt_archive()

    def adopt_archive(self) -> int:
        """Record that Redis and the archive fit each other, and return a new pass's number.

        A restore calls this as its last step. Until then no pass can begin.
        """
        store, key = self._store, self._store.keys.study
        last = max([int(store.redis.hget(key, "archive_pass") or 0), *snapshots(store.archive)])
        number = max(last + 1, store.now_ms())  # The clock covers files of passes that died.
        self._put(key, "archive", store.archive.location)
        self._put(key, "archive_pass", number)
        for partition in store:
            self._put(partition.keys.head, ARCHIVER_FIELD, number)
        return number

    def check_pass(self, number: int) -> None:
        """Raise Conflict if a later pass, a restore or a change of partitions has begun."""
        for partition in self._store:
            partition.begin_archiving(number).run()

    def end_passes(self) -> None:
        """Fence every pass that has begun."""
        for partition in self._store:
            partition.redis.hdel(partition.keys.head, ARCHIVER_FIELD)

    def read(self) -> ArchiverState:
        stored = self._store.redis.hget(self._store.keys.study, "archiver")
        return msgspec.json.decode(stored, type=ArchiverState) if stored else ArchiverState()

    def update(self, **changes: object) -> None:
        if (changed := replace(state := self.read(), **changes)) != state:
            self._put(self._store.keys.study, "archiver", msgspec.json.encode(changed))

    def problem(self, place: Literal["journal", "disk"]) -> str:
        """Return what the archiver has last found wrong there, which it checks between passes."""
        return bytes(self._store.redis.hget(self._store.keys.study, place) or b"").decode()

    def set_problem(self, place: Literal["journal", "disk"], problem: str) -> None:
        if problem != self.problem(place):
            self._put(self._store.keys.study, place, problem)

    def _put(self, key: str, field: str, value: str | bytes | int) -> None:
        write_despite_maxmemory(self._store.redis, key, ("HSET", field, value))


def snapshot_name(number: int) -> str:
    """Return the name of the archive's copy of Redis that a pass writes."""
    return f"{SNAPSHOTS}/{number}.backup"
