"""What a seed's input must give: the same agents and job in this process, with no Kafka."""

import shutil
import threading
from collections import defaultdict
from datetime import date
from pathlib import Path

from lowtide.admin.backups.contents import write_snapshot
from lowtide.admin.rebuild import request_rebuild
from lowtide.agents.runtime.claims import LogRange
from lowtide.agents.topology import build_pipeline
from lowtide.client import Withdrawal
from lowtide.config import load_study
from lowtide.events import topics
from lowtide.job import run_once
from lowtide.store.archiving import Pass, archive_study, delete_unused
from lowtide.store.study.archiver import ArchiverStore
from tests.backups import back_up, restore
from tests.faults import staff
from tests.faults.inputs import (
    AS_OF,
    PARTITIONS,
    PASS_STAGES,
    PASS_TIME,
    partitions_in,
    withdrawals,
)
from tests.faults.outcome import outcome
from tests.samples import DAY
from tests.studies import ConsumerRecord

_ONE_AT_A_TIME = threading.Lock()  # Threads would only fight over the interpreter.


def expected_outcomes(connections, stages, batch=10_000, purges=True):
    """Return the outcome after each stage. Redis and the archive are emptied afterwards.

    Its backup is taken at rest and restored at once, so it applies no record twice.
    """
    store, study = connections.open_store(), load_study(connections.study)
    folder = Path(connections.archive)
    with _ONE_AT_A_TIME, store.redis:
        store.register(PARTITIONS)
        fold, expected = Fold(store, study, connections.topics, batch), {}
        for stage, records in stages.items():
            staff.act(store, stage)
            for record in records:
                fold.append(*record)
            if stage == "job":
                run_once(store, study, date.fromisoformat(AS_OF))
            elif stage == "restore":
                back_up(store, file := connections.study.with_name("reference.backup"))
                store.redis.flushall()
                restore(store, file, map(Withdrawal, withdrawals(records)))
                fold.claim()
            elif stage in ("rebuild", "repartition"):
                request_rebuild(store, partitions_in(stage))
                fold.claim()
            fold.settle()
            if stage in PASS_STAGES:
                fold.archive(study, at_once=stage == "purge", purges=purges)
            held = {place: log[fold.starts[place] :] for place, log in fold.logs.items()}
            expected[stage] = outcome(store.redis, connections.topics, fold.logs, folder, held)
        store.redis.flushall()
        shutil.rmtree(folder, ignore_errors=True)
    return expected


class Fold:
    def __init__(self, store, study, names, batch):
        self._store, self._names, self._batch = store, names, batch
        self._pipeline = build_pipeline(study, store)
        self.logs, self.starts = defaultdict(list), defaultdict(int)
        self.claim()

    def claim(self):
        def logs(number):
            places = [(topic, number) for topic in topics.INPUTS]
            return lambda: {
                p[0]: LogRange("log", self.starts[p], len(self.logs[p])) for p in places
            }

        self._leases = [self._pipeline.claim(n, logs(n)) for n in range(self._store.partitions)]

    def append(self, topic, number, key, value, timestamp, headers=()):
        log, name = self.logs[topic, number], self._names.full(topic)
        log.append(ConsumerRecord(name, number, len(log), timestamp, key, value, headers))

    def archive(self, study, *, at_once, purges):
        store, number = self._store, ArchiverStore(self._store).begin_pass()
        due = PASS_TIME + (1 if at_once else 1 - study.purge_after_days) * DAY
        assert not archive_study(store, Pass(number, PASS_TIME // DAY, due, "UTC"), lambda: None)
        delete_unused(store.archive, number, write_snapshot(store, number).files)
        for place, log in self.logs.items():
            if purges and place[0] in topics.INPUTS:
                self.starts[place] = sum(record.timestamp < due for record in log)

    def settle(self):
        while sum(map(self._work, self._leases)):
            pass

    def _work(self, lease):
        """Apply and publish all that a partition has, and tell whether there may be more."""
        for topic in topics.INPUTS:  # The participants' topic is first, as after a worker's claim.
            log = self.logs[place := (topic, lease.partition.number)]
            start = lease.progress[topic].next_offset(self.starts[place])
            self._pipeline.skip_to(lease, topic, start)
            for first in range(start, len(log), self._batch):
                self._pipeline.apply(lease, topic, log[first : first + self._batch])
        # A backfill needs no new claim here, where there is no consumer to seek.
        has_more = self._pipeline.tick(lease).has_more
        entries, messages = lease.partition.unpublished(None)
        for topic, key, value, headers, timestamp in messages:
            partitions = self._store.partitions if topic in topics.INPUTS else PARTITIONS
            number = topics.partition_of(key or "", partitions)
            self.append(topic, number, key.encode() if key else None, value, timestamp, headers)
        if entries:
            lease.partition.mark_published(entries)
        return bool(entries) or has_more
