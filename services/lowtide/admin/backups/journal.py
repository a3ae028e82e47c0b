"""The journal of erasures, which keeps a restore from undoing what came after its backup.

It lies in the archive and in the backup folder, as small files that are never changed. Each is an
`Erased`, encrypted under the study's hash key, which every restore has.
"""

from __future__ import annotations

import base64
from collections.abc import Iterable
from hashlib import blake2b
from pathlib import Path

import msgspec
from cryptography.fernet import Fernet, InvalidToken

from lowtide.archive import Archive, ArchiveError
from lowtide.results.reader import partition_for
from lowtide.status.backups import is_archiver_running
from lowtide.status.progress import wait_until_zero
from lowtide.store import Store
from lowtide.store.erasures import Erasure, mark_recorded, unrecorded
from lowtide.store.study.accounts import Account, AccountStore
from lowtide.store.study.archiver import ArchiverStore

from .erased import Erased

_PATIENCE_S = 30


class Journal:
    """One study's journal in some places. Calls raise OSError if one of them fails."""

    def __init__(self, store: Store, places: Iterable[Archive]) -> None:
        self._places, self._folder = list(places), f"erasures/{store.study_id}"
        self._key = blake2b(key=store.hash_key, person=b"journal", digest_size=32).digest()
        self._cipher = Fernet(base64.urlsafe_b64encode(self._key))

    def exists(self) -> bool:
        return any(place.names(self._folder) for place in self._places)

    def read(self) -> Erased:
        return self._read()[0]

    def add(self, erased: Erased) -> str:
        """Write a file to every place, and return its name. Safe to repeat."""
        content = msgspec.msgpack.encode(erased, order="deterministic")
        name = f"{self._folder}/{blake2b(content, key=self._key, digest_size=12).hexdigest()}"
        for place in self._places:
            if not place.has(name):
                place.write(name, self._cipher.encrypt(content))
        return name

    def compact(self, more: Erased) -> None:
        """Leave in each place one file, with `more` and all that any of them had."""
        erased, files = self._read()
        kept = self.add(erased.merge(more))
        for place, name in files:
            if name != kept:
                place.delete(name)

    def _read(self) -> tuple[Erased, list[tuple[Archive, str]]]:
        erased, files = Erased(), list[tuple[Archive, str]]()
        for place in self._places:
            done = set[str]()
            while names := {n for n in place.names(self._folder) if "/." not in n} - done:
                for name in names:
                    try:
                        content = self._cipher.decrypt(place.read(name))
                        erased.merge(msgspec.msgpack.decode(content, type=Erased))
                    except InvalidToken:
                        raise OSError(
                            f"{place.location}/{name} is damaged. It records erasures, so replace "
                            "it with another copy. Deleting it lets a restore undo them."
                        ) from None
                    except ArchiveError:
                        if place.has(name):  # Or else `compact` has put another in its place.
                            raise
                done |= names
            files += ((place, name) for name in done)
        return erased, files


def in_backup_folder(folder: Path) -> Archive:
    """Return a backup folder as a place for the journal."""
    return Archive(str(folder), noun="backup folder")


def reach_backup_folder(store: Store, folder: Path) -> Archive:
    """Return a backup folder to write to, which is made if no backup has gone there yet.

    Raises OSError if it lacks the journal that it had. Its disk is then away, and a restore from
    that would not find what is written meanwhile.
    """
    place = in_backup_folder(folder)
    is_known = ArchiverStore(store).read().backup_folder == str(folder)
    if is_known and not Journal(store, [place]).exists():
        raise OSError(
            f"The study's backups are no longer in {folder}. Mount their disk or, if they are "
            "lost, run `lowtide backup` to begin again."
        )
    folder.mkdir(mode=0o700, exist_ok=True)  # Not its parents, which may be a missing disk.
    return place


class Recorder:
    """Moves erasures from Redis to the journal, and records the accounts when they change."""

    def __init__(self, store: Store, folder: Path | None) -> None:
        self._store, self._folder = store, folder
        self._access: tuple[list[Account], bool] = [], False
        self._changed_at, self._is_recorded = 0, True

    def record(self) -> None:
        store, erased = self._store, Erased()
        store.reread_registration()  # It raises if Redis has lost the study, or half has it.
        found, now = {partition: unrecorded(partition) for partition in store}, store.now_ms()
        access = AccountStore(store).accounts(), AccountStore(store).everyone_needs_codes()
        if access[0] and access != self._access:
            self._access, self._changed_at, self._is_recorded = access, now, False
        if not self._is_recorded:
            erased.accounts, erased.everyone_needs_codes = self._access
            erased.accounts_at = self._changed_at
        erased.add(each for some in found.values() for each in some)
        if erased.accounts or any(found.values()):
            self._write(erased)
        for partition, erasures in found.items():
            mark_recorded(partition, erasures)
        self._is_recorded = True

    def _write(self, erased: Erased) -> None:
        store = self._store
        try:
            store.reopen_archive()  # Its disk may have gone since.
            Journal(store, [store.archive]).add(erased)
        finally:
            if self._folder:
                Journal(store, [reach_backup_folder(store, self._folder)]).add(erased)


def await_record(store: Store, participant: str) -> bool:
    """Wait while the archiver records a withdrawal, and return False if it runs but fails to."""
    partition = partition_for(store, participant)
    withdrawal = Erasure("withdrawal", partition.marker(participant))

    def is_awaited() -> bool:
        return withdrawal in unrecorded(partition) and is_archiver_running(store)

    try:
        wait_until_zero(is_awaited, lambda: None, _PATIENCE_S)
    except TimeoutError:
        return False
    return True
