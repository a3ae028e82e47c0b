"""Brings a study back from a backup or a snapshot, or starts it again from Kafka alone."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

from redis import ResponseError

from lowtide.archive import Archive, ArchiveError
from lowtide.config import Connections, Study
from lowtide.config.study import TopicSettings
from lowtide.events import topics
from lowtide.events.decoding import decode
from lowtide.events.inputs import (
    DAY_MS,
    Enrolment,
    Event,
    Post,
    PostDeleted,
    TakeBack,
    Withdrawal,
    moment,
)
from lowtide.events.revisions import revision
from lowtide.kafka.admin import Cluster
from lowtide.kafka.reader import RecordReader
from lowtide.results.reader import partition_for
from lowtide.store import Partition, Store, lifecycle
from lowtide.store.archived import ARCHIVED
from lowtide.store.erasures import note_days
from lowtide.store.participants import AUDIT_DETAILS
from lowtide.store.progress import LOSS_REMEDY
from lowtide.store.snapshot import PartitionEntry, PersonEntry, write_partition
from lowtide.store.study import IDENTITY_FILE, LostState, archive_identity, snapshots
from lowtide.store.study.accounts import AccountStore
from lowtide.store.study.archiver import ArchiverStore, snapshot_name
from lowtide.store.study.audit import AuditLog
from lowtide.store.study.refusals import add_resolutions
from lowtide.wording import counted

from ..accounts import COMMAND_LINE
from .contents import ArchiveFile, AuditPage, Backup, DamagedBackup
from .erased import Erased, Eraser
from .journal import Journal, in_backup_folder

_NO_JOURNAL = "No journal of erasures was found, so nothing says who has withdrawn meanwhile."
_RECLAIM_S = 3  # A worker checks its leases every second.


@dataclass(frozen=True)
class Log:
    """What a restore needs to know of Kafka. Without `ids`, it is taken to be the backup's own."""

    events: Sequence[tuple[Event, int]] = ()
    """Its withdrawals, enrolments, take-backs, edits and deletions, and when it got each."""
    ids: Mapping[str, str] = field(default_factory=dict)
    extents: Mapping[tuple[str, int], tuple[int, int]] = field(default_factory=dict)

    @classmethod
    def read(cls, connections: Connections) -> Self:
        events: list[tuple[Event, int]] = []
        for topic in (topics.PARTICIPANTS, topics.POSTS):
            with RecordReader(connections, [topic]) as reader:
                for record in reader.read(follow=False):
                    event = decode(record.value, record.timestamp)[0]
                    if event and _takes_back(event) and topics.TOPIC_OF[type(event)] == topic:
                        events.append((event, record.timestamp))
        with Cluster(connections) as cluster:
            return cls(events, cluster.log_ids(), cluster.extents(topics.INPUTS))

    @cached_property
    def leavers(self) -> set[str]:
        return {event.participant for event, _ in self.events if isinstance(event, Withdrawal)}

    def is_new_to(self, backup: Backup) -> bool:
        return any(
            self.ids.get(t, each.log) != each.log for (t, _), each in backup.progress.items()
        )

    def has_all_since(self, backup: Backup) -> bool:
        offsets = {at: each.offset for at, each in backup.progress.items()}
        held = (first <= offsets.get(at, 0) <= end for at, (first, end) in self.extents.items())
        return not self.is_new_to(backup) and all(held)

    def writers(self, partition: Partition, partitions: int) -> set[str]:
        """Return those of a partition who have edited or deleted a post, or had data taken back."""
        found = {
            e.participant for e, _ in self.events if isinstance(e, Post | PostDeleted | TakeBack)
        }
        return {p for p in found if topics.partition_of(p, partitions) == partition.number}


def _takes_back(event: Event) -> bool:
    if isinstance(event, Post | PostDeleted):
        return bool(revision(event))
    return isinstance(event, Withdrawal | Enrolment | TakeBack)


def restore(
    store: Store,
    backup: Backup,
    study: Study | None = None,
    log: Log | None = None,
    *,
    replace: bool = False,
) -> list[str]:
    """Put a backup into Redis and the archive, less all that was erased since, and say how it went.

    It raises ValueError, and deletes nothing, if either holds another study, if a worker runs, or
    if Redis holds anything and `replace` is not set. It deletes no participant's file. If it is
    killed, the study is unusable until it has been run again.
    """
    return _Restore(store, backup, study or Study(), log or Log()).run(replace)


def prepare_kafka(cluster: Cluster, study: Study, backup: Backup) -> None:
    """Create the topics that are missing, with as many partitions as the backup has."""
    cluster.create_topics(
        TopicSettings(partitions=backup.header.study.partitions, replicas=study.topics.replicas)
    )


def start_again(connections: Connections, store: Store, partitions: int, study: Study) -> None:
    """If Redis has lost the study, register it anew, so that the workers read all of Kafka again.

    Raises LostState if the archive has a snapshot, since a restore from that loses less.
    """
    # A restore that was stopped has left an archive, and this, if it was stopped, has not.
    if store.exists() and (store.restored_at() is not None or store.find_archive()):
        return
    if archive := store.find_archive():
        if snapshots(archive):
            raise LostState(
                f"The archive has more than Kafka. Run `lowtide restore {archive.location}`."
            )
        archive.delete(IDENTITY_FILE)
    log = Log.read(connections)
    store.check_eviction()
    store.assume(store.new_registration(partitions))
    store.start_over()
    erased = Erased()
    erased.add_events(store.partition(0), log.events)
    eraser = Eraser(erased, study, 0)
    for partition in store:
        eraser.apply(partition, log.writers(partition, partitions))
    AuditLog(store).record(COMMAND_LINE, "started the study again from Kafka, with no backup")
    store.end_restore()


class _Restore:
    def __init__(self, store: Store, backup: Backup, study: Study, log: Log) -> None:
        self._store, self._backup, self._study, self._log = store, backup, study, log
        self._erased, self._said = Erased(), list[str]()
        self._details: dict[str, dict[str, str]] = {}
        self._spending = b""
        self._people = 0

    def run(self, replace: bool) -> list[str]:
        store, header = self._store, self._backup.header
        is_same = self._read_redis(replace)
        store.assume(header.registration, header.belongings.secrets.get("hash_key"))
        store.check_hash_key()
        store.check_eviction()
        archive = self._open_archive()
        self._gather_erasures(archive, is_known=is_same or self._log.has_all_since(self._backup))
        self._prefer_snapshot(archive)

        erased, header, accounts = self._erased, self._backup.header, AccountStore(store)
        if not (is_same and accounts.accounts()):
            latest = erased if erased.accounts_at > header.taken_at else header
            if latest.everyone_needs_codes:  # A restore never lifts this.
                accounts.require_codes_of_everyone(True)
            accounts.reset(latest.accounts)
        store.assume(header.registration)
        store.start_over()
        self._write(archive)
        for person, texts in self._details.items():
            if texts and (partition := partition_for(store, person)).knows(person):
                AUDIT_DETAILS.add(partition, person, texts)
        add_resolutions(store, header.resolutions)
        # Tests against chance that were made since the backup stay spent.
        store.restore_spending(self._spending or header.spending)
        if header.simulated:
            store.mark_simulated()
        self._report()
        store.reopen_archive()
        ArchiverStore(store).adopt_archive()
        store.end_restore()
        return self._said

    def _read_redis(self, replace: bool) -> bool:
        """Take from Redis what must outlast the restore, and tell whether it holds this study."""
        store, header = self._store, self._backup.header
        if not (registration := store.stored_registration()):
            return False
        is_interrupted = store.restored_at() is None
        store.assume(registration)
        is_same = store.study_id == header.study.key_check
        is_same &= is_interrupted or header.prefix in ("", store.prefix)
        if not is_same and any(each.participant_count() or each.markers() for each in store):
            raise ValueError(
                f"{self._backup.location} is the backup of another study than the one that Redis "
                f"holds as {store.prefix!r}. Restore it where there is no study."
            )
        if not replace:
            raise ValueError(f"Redis already holds {store.prefix!r}. Add --replace to delete it.")
        if not is_interrupted and _has_workers(store):
            raise ValueError(
                "A worker is running. Stop the workers and the job, then restore. "
                "Under `lowtide up --data`, stop it and start it with --restore."
            )
        if is_same:
            store.assume(registration, header.belongings.secrets.get("hash_key"))
            with suppress(ResponseError, ValueError):  # The state may be damaged.
                self._erased, self._spending = Erased.in_redis(store), store.spending()
                # The audit log outlasts a restore, so what its entries say of people must too.
                self._details = {p: AUDIT_DETAILS.all(at, p) for at in store for p in at.roster()}
        return is_same

    def _open_archive(self) -> Archive:
        """Return the archive that the study is to have, with the study's identity in it."""
        store, backup = self._store, self._backup
        identity = archive_identity(store.prefix, backup.header.registration)
        earlier = backup.archive.location if backup.archive else backup.header.archive
        with suppress(ArchiveError):
            if earlier and Archive(earlier).read(IDENTITY_FILE) == identity:
                store.default_archive = earlier
        archive = Archive(store.archive_place())
        if not (archive.has(IDENTITY_FILE) and archive.read(IDENTITY_FILE) == identity):
            snapshot = Backup.newest_in(archive)
            if (snapshot and snapshot.people) or any(
                n.endswith("parquet") for n in archive.names()
            ):
                raise ValueError(
                    f"{archive.location} holds another study's archive than {backup.location} "
                    "belongs to. Set LOWTIDE_ARCHIVE to an empty place."
                )
            for number in snapshots(archive):  # Those of a study that never had a participant.
                archive.delete(snapshot_name(number))
            archive.write(IDENTITY_FILE, identity)
        return archive

    def _gather_erasures(self, archive: Archive, *, is_known: bool) -> None:
        """`is_known` says whether Redis or Kafka tells what has been erased since the backup."""
        store, backup = self._store, self._backup
        beside, former = Path(backup.location).parent, backup.header.belongings.backup_folder
        folders = (Path(each) for each in (self._study.backup.folder, beside, former) if each)
        places = [archive, backup.archive] if backup.archive else [archive]
        places += (in_backup_folder(folder) for folder in folders if folder.is_dir())
        if not (is_known or Journal(store, places).exists()):
            if former and not (beside / "erasures").is_dir():
                raise ValueError(
                    f"{_NO_JOURNAL} A restore would bring them back. Copy {former}/erasures to "
                    f"{beside}. If it is lost for good, make an empty folder of that name there."
                )
            self._said.append(f"{_NO_JOURNAL} Withdraw them again before you use the study.")
        self._erased.merge(Journal(store, places).read())
        Journal(store, [archive]).add(self._erased)  # What only Redis knew must outlast a kill.
        self._erased.add_events(store.partition(0), self._log.events)

    def _prefer_snapshot(self, archive: Archive) -> None:
        """Only the archive has what lies between an older backup and the start of Kafka."""
        if self._log.has_all_since(self._backup):
            return None
        try:
            snapshot = Backup.newest_in(archive)
        except DamagedBackup as error:
            return self._said.append(f"{error} It is passed over.")
        if not (snapshot and snapshot.people) or snapshot.taken_at <= self._backup.taken_at:
            return None
        people = (each for each in snapshot.entries() if isinstance(each, PersonEntry))
        if all(archive.has(name) for each in people for name in ARCHIVED.names(each.hashes)):
            self._said.append(
                f"Kafka no longer has all input since {self._backup.location}, so the archive's "
                "newer snapshot takes its place."
            )
            self._backup = snapshot
        return None

    def _write(self, archive: Archive) -> None:
        eraser = Eraser(self._erased, self._study, self._backup.taken_at)
        withdrawn = set[str]()
        for entry in self._backup.entries():
            if isinstance(entry, ArchiveFile):
                if self._erased.withdrawn.isdisjoint(entry.name.split("/")):
                    archive.write(entry.name, entry.content)
            elif isinstance(entry, PersonEntry):
                self._write_person(entry, archive)
            elif isinstance(entry, PartitionEntry):
                self._write_partition(entry, eraser)
                withdrawn.update(marker.decode() for marker in entry.withdrawn)
            elif isinstance(entry, AuditPage):
                AuditLog(self._store).add(entry.entries, entry.lists)
        self._mark_withdrawn()
        if eraser.changed or self._erased.withdrawn != withdrawn:
            # Redis has forgotten on which days that was, which the purge goes by.
            today, commit = self._store.now_ms() // DAY_MS, self._store.partition(0).begin()
            first = max(self._backup.taken_at // DAY_MS, today - self._study.purge_after_days)
            note_days(commit, range(first, today + 1))
            commit.run()

    def _write_person(self, entry: PersonEntry, archive: Archive) -> None:
        commit, person = self._store.partition(entry.partition).begin(), entry.participant
        lifecycle.restore(commit, person, entry.hashes)
        if commit.marker(person) in self._erased.withdrawn:
            lifecycle.withdraw(commit, person)
            if person not in self._log.leavers:
                commit.discard_messages()  # Tombstones would only put their id in Kafka again.
            return commit.run()
        if (source := self._backup.archive) and source.location != archive.location:
            for name in ARCHIVED.names(entry.hashes):
                if source.has(name):  # Workers name one that is lost, when they need it.
                    archive.write(name, source.read(name))
        if self._log.is_new_to(self._backup):
            commit.request_republish(lifecycle.published(commit, person))
        self._people += 1
        return commit.run()

    def _write_partition(self, entry: PartitionEntry, eraser: Eraser) -> None:
        store = self._store
        partition = store.partition(entry.partition)
        write_partition(commit := partition.begin(), entry, self._log.ids)
        commit.run()
        eraser.apply(partition, self._log.writers(partition, store.partitions))
        for message in eraser.publishable(commit := partition.begin(), entry.outbox):
            commit.publish(message)
        commit.run()

    def _mark_withdrawn(self) -> None:
        """Keep out leavers whom the backup never knew, unless Kafka will tell the workers."""
        store, first = self._store, self._store.partition(0)
        known = {marker for partition in store for marker in partition.markers()}
        unknown = self._erased.withdrawn - known - set(map(first.marker, self._log.leavers))
        for partition in store:  # A marker does not tell whose it is.
            commit = partition.begin()
            commit.put(commit.keys.withdrawn, dict.fromkeys(unknown, b"1"))
            commit.run()

    def _report(self) -> None:
        backup, log = self._backup, self._log
        taken = f"{moment(backup.taken_at):%Y-%m-%d %H:%M} UTC" if backup.taken_at else "its time"
        lost = "decisions and links" if log.has_all_since(backup) else "input, decisions and links"
        gap = "no gap in the input" if log.has_all_since(backup) else f"a gap from {taken}"
        of = f"the backup of {taken}" if backup.taken_at else "an undated backup"
        AuditLog(self._store).record(COMMAND_LINE, f"restored {of}, with {gap}")
        self._said.append(
            f"Restored {counted(self._people, 'participant')}. That is {of}, so later {lost} "
            "are lost."
        )
        if not (log.has_all_since(backup) or log.is_new_to(backup)):
            self._said.append(f"Kafka lacks some records from after that. {LOSS_REMEDY}")


def _has_workers(partitions: Iterable[Partition]) -> bool:
    """End every lease, and see whether anyone claims a partition again."""
    partitions = list(partitions)
    for partition in partitions:
        partition.revoke_lease()
    time.sleep(_RECLAIM_S)
    return any(partition.has_owner() for partition in partitions)
