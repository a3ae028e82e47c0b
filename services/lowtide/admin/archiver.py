"""`lowtide archive`: each day it archives, backs up and purges, in that order."""

from __future__ import annotations

import logging
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from kafka.errors import KafkaError
from redis import RedisError, ResponseError

from lowtide.archive import Archive
from lowtide.config import Connections, Study
from lowtide.config.disks import disk_problem
from lowtide.events.inputs import DAY_MS
from lowtide.features.timeline import date_of
from lowtide.kafka.admin import Cluster
from lowtide.service import Service, backoff, in_thread
from lowtide.status.problems import partition_problem
from lowtide.status.progress import ProgressTracker, TopicPartition
from lowtide.store import Conflict, Store
from lowtide.store.archiving import Pass, archive_study, delete_unused
from lowtide.store.connection import explain
from lowtide.store.participants import ENROLMENT
from lowtide.store.study.archiver import ArchiverStore
from lowtide.store.study.audit import AuditLog
from lowtide.wording import counted

from .backups.contents import write_snapshot
from .backups.erased import Erased
from .backups.folder import back_up_to_folder
from .backups.journal import Journal, Recorder
from .purge import purge, unread

logger = logging.getLogger(__name__)

DAILY = "(daily purge)"
"""Who acted, in the audit log. No account can have this name."""
_PATIENCE_S = 60
_HEARTBEAT_S = 5
_RECORD_EVERY_S = 1
_CHECK_EVERY_S = 60
_MOST_GROWTH_BYTES = 128_000_000


class Archiver(Service):
    """Runs a pass soon after each midnight in UTC, and archives in between if Redis grows fast.

    It holds no lease: of two passes at once, the later one stops the earlier.
    """

    _errors = (ValueError, OSError, RedisError, KafkaError, Conflict)
    _failed = "The archive, a backup or the purge is behind."
    _tick_s = 2

    def __init__(self, connections: Connections, study: Study) -> None:
        super().__init__(connections, study)
        self._state = ArchiverStore(self.store)
        self._failures, self._not_before, self._least_memory = 0, 0.0, 0
        self._next_check = 0.0

    def run(self) -> None:
        in_thread(self._keep_beating)
        in_thread(self._keep_recording)
        super().run()

    def _work(self) -> None:
        if time.monotonic() >= self._next_check:
            self._next_check = time.monotonic() + _CHECK_EVERY_S
            self._check_disks()
            # A purge that was killed may have left topics that roll every second.
            with suppress(OSError, KafkaError), Cluster(self._connections) as cluster:
                cluster.correct_configs()
        if time.monotonic() < self._not_before:
            return
        self._failures += 1
        try:
            self._state.update(has_backups=bool(self._study.backup.path))
            self._evict_if_grown()
            today = self.store.now_ms() // DAY_MS
            if self._state.read().purged_at // DAY_MS != today:
                deleted = DailyPass(self._connections, self.store, self._study, self._waiting).run()
                logger.info("Archived the study, and purged %s.", counted(deleted, "record"))
            elif self._study.backup.path and self._state.read().backed_up_at // DAY_MS != today:
                now = self.store.now_ms()
                back_up_to_folder(self._connections, self.store, self._study, now, self._waiting)
            self._failures = 0
        finally:
            self._not_before = time.monotonic() + backoff(self._failures, first=15, longest=3600)

    def _beat(self) -> list[str]:
        return [f"{self._failed} The log says why."] if self._failures else []

    def _waiting(self) -> None:
        self.health.beat(self._beat()[: self._failures - 1])

    def _check_disks(self) -> None:
        problems: list[str] = []
        archive = Archive(self.store.archive_place()).folder
        for name, folder in (("the archive", archive), ("the backups", self._study.backup.path)):
            if folder and folder.is_dir():
                total, _, free = shutil.disk_usage(folder)
                problems += filter(None, [disk_problem(f"{name} ({folder})", free, total)])
        self._state.set_problem("disk", " ".join(problems))

    def _evict_if_grown(self) -> None:
        """A study's past, sent in bulk or read again after an upgrade, need not fit in Redis."""
        least = self._least_memory
        if (used := self._memory()) - least > max(_MOST_GROWTH_BYTES, least // 2):
            between = DailyPass(self._connections, self.store, self._study, self._waiting)
            between.archive(is_between_days=True)
            used = self._least_memory = self._memory()
        self._least_memory = min(self._least_memory, used)

    def _memory(self) -> int:
        with suppress(ResponseError):  # Without INFO, the daily pass must do.
            return int(self.store.redis.info("memory")["used_memory"])
        return 0

    def _keep_recording(self) -> None:
        """Put each erasure in the journal at once, also in a long pass."""
        # A store of its own, since each of the two reads the registration again when it needs to.
        recorder = Recorder(self._connections.open_store(), self._study.backup.path)
        while not self._is_stopped:
            with suppress(*self._errors):  # The passes report that.
                try:
                    recorder.record()
                    self._state.set_problem("journal", "")
                except OSError as error:
                    self._state.set_problem("journal", str(error))
            time.sleep(_RECORD_EVERY_S)

    def _keep_beating(self) -> None:
        """Tell Redis that it is alive, also in a long pass."""
        while not self._is_stopped:
            with suppress(*self._errors):  # The passes report that.
                self.store.beat_as("archiver")
            time.sleep(_HEARTBEAT_S)


def losses_at_once(connections: Connections, store: Store) -> list[str]:
    """Say what a purge at once would erase that someone may still want."""
    found = unread(connections, store)
    if count := sum(bool(each.earlier) for part in store for _, each in ENROLMENT.everyones(part)):
        people = counted(count, "participant")
        found.append(f"What a changed enrolment excludes can still be brought back for {people}.")
    return found


class DailyPass:
    """One pass. A step that fails adds to `problems`, and those that do not need it go on.

    Every step is safe to kill and to repeat. `now` stands in for Redis's clock.
    """

    def __init__(
        self,
        connections: Connections,
        store: Store,
        study: Study,
        beat: Callable[[], None] = lambda: None,
        now: int | None = None,
    ) -> None:
        self._connections, self._store, self._study, self._beat = connections, store, study, beat
        self._state, self._now = ArchiverStore(store), now or store.now_ms()
        self._problems: list[str] = []
        self._erase_before, self._is_at_once = 0, False

    def run(self, user: str = DAILY, *, at_once: bool = False) -> int:
        """Archive, back up and purge, and return how many records Kafka deleted.

        With `at_once`, nothing waits for its day. It raises OSError if any step failed, and
        Conflict if a later pass has taken its place.
        """
        study, deleted, self._is_at_once = self._study, 0, at_once
        last_day = self._now // DAY_MS - study.purge_after_days
        self._erase_before = self._now + DAY_MS if at_once else (last_day + 1) * DAY_MS
        action = "purged everything" if at_once else f"purged up to {date_of(last_day)}"
        with self._noting(), Cluster(self._connections) as cluster:
            self._wait_for_workers(cluster)

            def keep() -> dict[TopicPartition, int]:
                self._wait_for_workers(cluster)
                return self._keep()

            # At once, what has just come must be archived too, so Kafka closes its files first.
            archived = keep if at_once and not cluster.is_mock else self._keep()
            with AuditLog(self._store).attempt(user, action):
                deleted = purge(
                    self._connections,
                    self._store,
                    study,
                    archived,
                    self._now,
                    at_once=at_once,
                    beat=self._beat,
                )
                if self._problems:
                    raise OSError(self._problems[0])
        problems = tuple(dict.fromkeys(self._problems))
        self._state.update(problems=problems, **({} if problems else {"purged_at": self._now}))
        if problems:
            raise OSError(" ".join(problems))
        return deleted

    def archive(self, *, is_between_days: bool = False) -> int:
        """Bring everyone's files up to date, and return the pass's number."""
        self._store.reread_registration()
        number = self._state.begin_pass()
        # Asked after the fence: while people are being moved, a snapshot could miss some.
        with Cluster(self._connections) as cluster:
            if problem := partition_problem(cluster, self._store):
                raise OSError(problem)
        today, zone = self._now // DAY_MS, self._study.timezone
        current = Pass(number, today, self._erase_before, zone, is_between_days)
        self._problems += archive_study(self._store, current, self._beat)[:1]
        return number

    def _keep(self) -> dict[TopicPartition, int]:
        """Put all of the study in the archive, and return how far that holds each input topic."""
        store = self._store
        ends = (
            c.ended_at for p in store for _, each in ENROLMENT.everyones(p) for c in each.earlier
        )
        if self._is_at_once or any(time < self._erase_before for time in ends):
            self._state.update(backups_hold_erased=True)
        number = self.archive()
        snapshot = write_snapshot(store, number, self._study.timezone)
        self._state.check_pass(number)
        if lost := delete_unused(store.archive, number, snapshot.files):
            self._state.check_pass(number)  # A later pass may have replaced them.
            self._problems.append(
                f"The archive at {store.archive.location} lacks {counted(len(lost), 'file')}, "
                f"beginning with {lost[0]}. Put back what is lost, restore a backup, or run "
                "`lowtide rebuild --accept-loss`."
            )
        self._back_up()
        return snapshot.offsets

    def _back_up(self) -> None:
        """Its failure stops nothing, since the archive has all that Kafka is to forget."""
        store = self._store
        with self._noting():
            Journal(store, [store.archive]).compact(Erased.in_redis(store))
        if self._study.backup.path:
            # `status` tells of a failure, but a purge at once is not done while old backups stay.
            with self._noting() if self._is_at_once else suppress(OSError, ValueError):
                back_up_to_folder(self._connections, store, self._study, self._now, self._beat)

    def _wait_for_workers(self, cluster: Cluster) -> None:
        """Let an erasure that is on its way be part of this pass."""
        tracker = ProgressTracker(cluster, self._store, self._beat, _PATIENCE_S)
        with self._noting():
            tracker.wait_for(tracker.ends())

    @contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            self._problems.append(str(error))
        except RedisError as error:
            self._problems.append(explain(error))
