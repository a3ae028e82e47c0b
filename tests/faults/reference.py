"""What a seed's input must give: the same agents and job in this process, with no Kafka."""

import threading
from collections import defaultdict
from datetime import date

from lowtide.admin.backups import back_up, restore
from lowtide.admin.rebuild import request_rebuild
from lowtide.agents.runtime.claims import LogRange
from lowtide.agents.topology import build_pipeline
from lowtide.config import load_study
from lowtide.events import topics
from lowtide.job import run_once
from tests.faults import staff
from tests.faults.inputs import AS_OF, PARTITIONS, partitions_in, withdrawals
from tests.faults.outcome import outcome
from tests.studies import ConsumerRecord

_ONE_AT_A_TIME = threading.Lock()  # Threads would only fight over the interpreter.


def expected_outcomes(connections, stages, batch=10_000):
    """Return the outcome after each stage. Redis is emptied afterwards.

    Its backup is taken at rest and restored at once, so it applies no record twice.
    """
    store, study = connections.open_store(), load_study(connections.study)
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
                restore(store, file, withdrawals(records))
                fold.claim()
            elif stage in ("rebuild", "repartition"):
                request_rebuild(store, partitions_in(stage))
                fold.claim()
            fold.settle()
            expected[stage] = outcome(store.redis, connections.topics, fold.logs)
        store.redis.flushall()
    return expected


class Fold:
    def __init__(self, store, study, names, batch):
        self._store, self._names, self._batch = store, names, batch
        self._pipeline = build_pipeline(study, store)
        self.logs = defaultdict(list)
        self.claim()

    def claim(self):
        def logs(number):
            return lambda: {t: LogRange("log", 0, len(self.logs[t, number])) for t in topics.INPUTS}

        self._leases = [self._pipeline.claim(n, logs(n)) for n in range(self._store.partitions)]

    def append(self, topic, number, key, value, timestamp, headers=()):
        log, name = self.logs[topic, number], self._names.full(topic)
        log.append(ConsumerRecord(name, number, len(log), timestamp, key, value, headers))

    def settle(self):
        while sum(map(self._work, self._leases)):
            pass

    def _work(self, lease):
        """Apply and publish all that a partition has, and tell whether there may be more."""
        for topic in topics.INPUTS:  # The participants' topic is first, as after a worker's claim.
            log = self.logs[topic, lease.partition.number]
            for first in range(lease.progress[topic].offset, len(log), self._batch):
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
