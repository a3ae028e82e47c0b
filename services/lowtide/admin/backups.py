"""Backup files: gzip around MessagePack entries, each after its length in four bytes."""

from __future__ import annotations

import gzip
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import msgspec
from redis import ResponseError

from lowtide.config import Connections
from lowtide.events import topics
from lowtide.events.decoding import decode
from lowtide.events.inputs import Withdrawal
from lowtide.kafka.reader import RecordReader
from lowtide.local.files import replacing
from lowtide.results.reader import partition_for
from lowtide.store import Store, UnusableState
from lowtide.store.archived import ARCHIVED
from lowtide.store.keys import STATE_VERSION
from lowtide.store.participants import AUDIT_DETAILS
from lowtide.store.snapshot import (
    PartitionEntry,
    PersonEntry,
    read_partition,
    write_entry,
)
from lowtide.store.study.accounts import Account, AccountStore
from lowtide.store.study.archiver import snapshot_name
from lowtide.store.study.audit import AuditEntry, AuditLog
from lowtide.store.study.refusals import Resolution, add_resolutions, read_resolutions

_MAGIC = b"lowtide backup\n"
_RECLAIM_S = 3  # A worker checks its leases every second.


class _Header(msgspec.Struct, tag="study"):
    version: int
    registration: bytes
    simulated: bool = False
    accounts: list[Account] = []
    resolutions: list[Resolution] = []
    spending: bytes = b""


class _AuditPage(msgspec.Struct, tag="audit"):
    entries: list[AuditEntry]
    lists: dict[str, bytes] = {}


_Entry = _Header | PersonEntry | PartitionEntry | _AuditPage


@dataclass
class Snapshot:
    """What a copy of the state holds."""

    people: int = 0
    files: set[str] = field(default_factory=set)
    """The archive's files that it needs."""
    offsets: dict[tuple[str, int], int] = field(default_factory=dict)
    """By topic and partition: the offset before which it and those files hold all input."""


def back_up(store: Store, path: Path) -> int:
    """Write a file that only its owner can read, and return how many people it holds."""
    with replacing(path) as file:
        return _write_state(store, file).people


def write_snapshot(store: Store, number: int) -> Snapshot:
    """Put a copy of the state in the archive, which then holds the study without Redis."""
    with store.archive.writing(name := snapshot_name(number)) as file:
        snapshot = _write_state(store, file)
    snapshot.files.add(name)
    return snapshot


def _write_state(store: Store, file: BinaryIO) -> Snapshot:
    snapshot = Snapshot()
    header = _Header(
        STATE_VERSION, store.registration(), store.is_simulated(), AccountStore(store).accounts()
    )
    header.resolutions, header.spending = read_resolutions(store), store.spending()
    with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as packed:

        def write(entry: _Entry) -> None:
            data = msgspec.msgpack.encode(entry)
            packed.write(len(data).to_bytes(4) + data)

        packed.write(_MAGIC)
        write(header)
        for partition in store:
            # Read first, so that the entries can only be ahead of them.
            for topic, progress in partition.progress().items():
                if progress.keeps_input:
                    snapshot.offsets[topic, partition.number] = progress.offset
            for entry in read_partition(partition):
                write(entry)
                if isinstance(entry, PersonEntry):
                    snapshot.people += 1
                    snapshot.files.update(ARCHIVED.names(entry.hashes))
        log, written = AuditLog(store), set[str | None]()
        for page in log.pages():
            write(_AuditPage(page, log.lists(e for e in page if e.people not in written)))
            written.update(each.people for each in page)
    return snapshot


def restore(store: Store, path: Path, withdrawn: set[str], *, replace: bool = False) -> int:
    """Put a backup into Redis without the `withdrawn`, and return how many people came back."""
    for _ in _entries(path):
        pass  # A damaged file must be found before anything is deleted.
    if store.exists():
        if not replace:
            raise ValueError(f"Redis already holds {store.prefix!r}. Add --replace to delete it.")
        if _has_workers(store):
            raise ValueError(
                "A worker is running. Stop the workers and the job, then restore. "
                "Under `lowtide up --data`, stop it and start it with --restore FILE."
            )
    people = 0
    for entry in _entries(path):
        if isinstance(entry, _Header):
            _start_over(store, entry, withdrawn)
            continue
        if isinstance(entry, _AuditPage):
            AuditLog(store).add(entry.entries, entry.lists)
            continue
        commit = store.partition(entry.partition).begin()
        write_entry(commit, entry, withdrawn)
        commit.run()
        people += isinstance(entry, PersonEntry) and entry.participant not in withdrawn
    return people


def read_withdrawals(connections: Connections) -> set[str]:
    """Return everyone whom the participants topic says has withdrawn."""
    with RecordReader(connections, [topics.PARTICIPANTS]) as reader:
        events = (decode(record.value, record.timestamp)[0] for record in reader.read(follow=False))
        return {event.participant for event in events if isinstance(event, Withdrawal)}


def _start_over(store: Store, header: _Header, withdrawn: set[str]) -> None:
    # The audit log outlasts a restore, so what its entries say of people must too.
    hash_key, details, spending = None, {}, b""
    with suppress(UnusableState, ResponseError):  # The state may be missing or damaged.
        hash_key, spending = store.hash_key, store.spending()
        details = {p: AUDIT_DETAILS.all(part, p) for part in store for p in part.roster()}
    store.start_over(header.registration)
    for person, texts in details.items():
        if texts and person not in withdrawn and hash_key == store.hash_key:
            AUDIT_DETAILS.add(partition_for(store, person), person, texts)
    add_resolutions(store, header.resolutions)
    # Tests against chance that were made since the backup stay spent.
    store.restore_spending(spending if spending and hash_key == store.hash_key else header.spending)
    if header.simulated:
        store.mark_simulated()
    account_store = AccountStore(store)
    for account in () if account_store.accounts() else header.accounts:
        account_store.save(account)


def _has_workers(store: Store) -> bool:
    """End every lease, and see whether anyone claims a partition again."""
    partitions = list(store)
    for partition in partitions:
        partition.revoke_lease()
    time.sleep(_RECLAIM_S)
    return any(partition.has_owner() for partition in partitions)


def _entries(path: Path) -> Iterator[_Entry]:
    try:
        with gzip.open(path) as file:
            if file.read(len(_MAGIC)) != _MAGIC:
                raise gzip.BadGzipFile
            while size := int.from_bytes(file.read(4)):
                entry: _Entry = msgspec.msgpack.decode(file.read(size), type=_Entry)
                if isinstance(entry, _Header) and entry.version > STATE_VERSION:
                    raise UnusableState(
                        f"{path} has format version {entry.version}, from a newer Lowtide. "
                        f"This one reads version {STATE_VERSION}: upgrade it."
                    )
                yield entry
    except (gzip.BadGzipFile, EOFError, zlib.error, msgspec.DecodeError):
        raise ValueError(f"{path} is not a whole Lowtide backup.") from None
