"""What backups and snapshots hold: gzip around MessagePack entries, each after its length.

A backup is encrypted, and has the archive's files and the study's secrets. A snapshot lies in the
archive and has neither. The entries are a stored format: only add fields, with defaults.
"""

from __future__ import annotations

import gzip
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from cryptography.exceptions import InvalidTag
from msgspec import Struct

from lowtide.archive import Archive, ArchiveError
from lowtide.local.files import replacing
from lowtide.store import Partition, Store, UnusableState, lifecycle
from lowtide.store.archived import ARCHIVED
from lowtide.store.keys import STATE_VERSION
from lowtide.store.progress import Progress
from lowtide.store.snapshot import PartitionEntry, PersonEntry, read_partition
from lowtide.store.study import Registration, snapshots
from lowtide.store.study.accounts import Account, AccountStore
from lowtide.store.study.archiver import ArchiverStore, snapshot_name
from lowtide.store.study.audit import AuditEntry, AuditLog
from lowtide.store.study.refusals import Resolution, read_resolutions
from lowtide.store.table import Hash

from .belongings import Belongings
from .encryption import MAGIC, decrypting, encrypting, hash_of, is_hash_of

NO_KEY = (
    "Backups are encrypted, so set LOWTIDE_BACKUP_KEY to a passphrase of at least 16 characters. "
    "Keep a copy of it on another machine: no backup opens without it."
)
_MAGIC = b"lowtide backup\n"


class Header(Struct, tag="study"):
    version: int
    registration: bytes
    simulated: bool = False
    accounts: list[Account] = []
    resolutions: list[Resolution] = []
    spending: bytes = b""
    taken_at: int = 0
    """When the copy began, by Redis's clock. Earlier releases recorded none of these four."""
    prefix: str = ""
    archive: str = ""
    belongings: Belongings = msgspec.field(default_factory=Belongings)
    everyone_needs_codes: bool = False

    @property
    def study(self) -> Registration:
        return Registration.decode(self.registration)


class AuditPage(Struct, tag="audit"):
    entries: list[AuditEntry]
    lists: dict[str, bytes] = {}


class ArchiveFile(Struct, tag="file"):
    """It comes before the entry of the person whose it is."""

    name: str
    content: bytes


Entry = Header | PersonEntry | PartitionEntry | AuditPage | ArchiveFile


class DamagedBackup(ValueError):
    """Raised for a file that is cut short, changed or no backup at all."""


@dataclass
class Snapshot:
    """What a copy of the state holds."""

    people: int = 0
    files: set[str] = field(default_factory=set)
    """The archive's files that it needs."""
    offsets: dict[tuple[str, int], int] = field(default_factory=dict)
    """By topic and partition: the offset before which it and those files hold all input."""


def back_up(
    store: Store,
    path: Path,
    key: str | None,
    belongings: Belongings | None = None,
    beat: Callable[[], None] = lambda: None,
) -> int:
    """Write an encrypted backup while the study runs, and return how many people it holds.

    It raises ValueError for another key than that of the study's first backup, since rotation
    would soon leave only backups under a mistyped key.
    """
    if not key:
        raise ValueError(NO_KEY)
    state, people = ArchiverStore(store), 0
    if (known := state.read().key_hash) and not is_hash_of(key, known):
        raise ValueError(
            "LOWTIDE_BACKUP_KEY is not the key of this study's backups. Correct it or, if you mean "
            "to change the key, run `lowtide backup --new-key`."
        )
    with replacing(path) as file, encrypting(file, key) as stream, _packing(stream) as write:

        def dump(partition: Partition, participant: str) -> dict[str, Hash]:
            beat()
            return _dump_with_files(partition, participant, write)

        for entry in _read_state(store, belongings or Belongings(), dump):
            write(entry)
            people += isinstance(entry, PersonEntry)
    if not known:
        state.update(key_hash=hash_of(key))
    return people


def write_snapshot(store: Store, number: int, timezone: str = "") -> Snapshot:
    """Put a copy of the state in the archive, which then holds the study without Redis.

    Raises Conflict, and leaves no copy, if the pass with this number has been fenced.
    """
    snapshot = Snapshot(files={name := snapshot_name(number)})
    with store.archive.writing(name) as file, _packing(file) as write:
        for entry in _read_state(store, Belongings(timezone=timezone), lifecycle.dump):
            write(entry)
            if isinstance(entry, PersonEntry):
                snapshot.people += 1
                snapshot.files.update(ARCHIVED.names(entry.hashes))
            elif isinstance(entry, PartitionEntry):
                kept = ((at, each) for at, each in entry.progress().items() if each.keeps_input)
                snapshot.offsets.update((at, each.offset) for at, each in kept)
        ArchiverStore(store).check_pass(number)
    return snapshot


def _read_state(
    store: Store, belongings: Belongings, dump: Callable[[Partition, str], dict[str, Hash]]
) -> Iterator[Entry]:
    store.reread_registration()
    before = store.restored_at(), store.registration()
    yield Header(
        STATE_VERSION,
        store.registration(),
        taken_at=store.now_ms(),
        simulated=store.is_simulated(),
        accounts=AccountStore(store).accounts(),
        everyone_needs_codes=AccountStore(store).everyone_needs_codes(),
        resolutions=read_resolutions(store),
        spending=store.spending(),
        prefix=store.prefix,
        archive=store.archive_place(),
        belongings=belongings,
    )
    for partition in store:
        yield from read_partition(partition, dump)
    log, written = AuditLog(store), set[str | None]()
    for page in log.pages():
        yield AuditPage(page, log.lists(e for e in page if e.people not in written))
        written.update(each.people for each in page)
    store.reread_registration()
    if (store.restored_at(), store.registration()) != before:
        raise OSError("The study was restored or moved during the backup. Take it again.")


def _dump_with_files(
    partition: Partition, participant: str, write: Callable[[Entry], None]
) -> dict[str, Hash]:
    """Write a person's files one at a time, and return the state that refers to them."""
    written, missed = set[str](), set[str]()
    while True:
        hashes = lifecycle.dump(partition, participant)
        try:
            for name in sorted({*ARCHIVED.names(hashes)} - written):
                write(ArchiveFile(name, partition.archive.read(name)))
                written.add(name)
            return hashes
        except ArchiveError:  # A pass may have put another in its place.
            if name in missed:
                raise
            missed.add(name)


@contextmanager
def _packing(file: Any) -> Iterator[Callable[[Entry], None]]:
    # Nearly all of it is compressed already, so gzip is only there for its checksum.
    with gzip.GzipFile("", "wb", compresslevel=0, fileobj=file) as packed:

        def write(entry: Entry) -> None:
            data = msgspec.msgpack.encode(entry)
            packed.write(len(data).to_bytes(4) + data)

        packed.write(_MAGIC)
        yield write


class Backup:
    """A backup or a snapshot that has been read to its end and found whole.

    Making one raises DamagedBackup, or ValueError for a wrong key or a newer format.
    """

    def __init__(self, name: str, key: str | None = None, archive: Archive | None = None) -> None:
        """`name` is a path, or with `archive` the name of a snapshot in that."""
        self._name, self._key, self.archive = name, key, archive
        self.location = f"{archive.location}/{name}" if archive else name
        self.source = archive.location if archive else name
        """What to name, so as to restore it."""
        self.people = 0
        self.progress: dict[tuple[str, int], Progress] = {}
        entries = self.entries()
        if not isinstance(header := next(entries, None), Header):
            raise self._damaged
        self.header = header
        self.taken_at = header.taken_at
        """For an earlier release's backup, the time of its last audit entry, or 0."""
        for entry in entries:
            if isinstance(entry, PersonEntry):
                self.people += 1
            elif isinstance(entry, PartitionEntry):
                self.progress |= entry.progress()
            elif isinstance(entry, AuditPage) and not self.taken_at:
                self.taken_at = entry.entries[0].time_us // 1000

    @classmethod
    def newest_in(cls, archive: Archive) -> Backup | None:
        """Return an archive's newest snapshot, if it has any."""
        numbers = snapshots(archive)
        return cls(snapshot_name(max(numbers)), archive=archive) if numbers else None

    def entries(self) -> Iterator[Entry]:
        opened = self.archive.reading(self._name) if self.archive else Path(self._name).open("rb")  # noqa: SIM115
        with opened as file:
            try:
                if file.read(len(MAGIC)) == MAGIC:
                    yield from self._unpack(decrypting(file, self._key, self.location))
                else:
                    file.seek(0)
                    yield from self._unpack(file)
            except (gzip.BadGzipFile, EOFError, zlib.error, msgspec.DecodeError, InvalidTag):
                raise self._damaged from None

    def _unpack(self, packed: Any) -> Iterator[Entry]:
        with gzip.GzipFile(fileobj=packed, mode="rb") as file:
            if file.read(len(_MAGIC)) != _MAGIC:
                raise gzip.BadGzipFile
            while size := int.from_bytes(file.read(4)):
                entry: Entry = msgspec.msgpack.decode(file.read(size), type=Entry)
                if isinstance(entry, Header) and entry.version > STATE_VERSION:
                    raise UnusableState(
                        f"{self.location} has format version {entry.version}, from a newer "
                        f"Lowtide. This one reads version {STATE_VERSION}: upgrade it."
                    )
                if isinstance(entry, ArchiveFile) and ".." in entry.name.split("/"):
                    raise self._damaged
                yield entry

    @cached_property
    def _damaged(self) -> DamagedBackup:
        return DamagedBackup(f"{self.location} is not a whole Lowtide backup.")
