"""Applies one partition's records to Redis, exactly once. It knows nothing of Faust."""

from __future__ import annotations

import logging
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace
from redis import RedisError

from lowtide.config import Study
from lowtide.events import topics
from lowtide.events.decoding import Refusal
from lowtide.features.catalog import Catalog
from lowtide.features.samples import keyed_digest
from lowtide.store import Lease, Store
from lowtide.store.features import FeatureArchive
from lowtide.store.partition import Progress

from .batch import Batch, Record
from .intake import Intake, take_in
from .participants import apply_participant_events
from .posts import PostReader
from .revision import FeatureRules
from .sensing import apply_samples

logger = logging.getLogger(__name__)


class Log(NamedTuple):
    """What the broker holds of one topic's partition: offsets `start` up to `end`."""

    id: str
    start: int
    end: int


class Pipeline:
    """A study's agents. Calls block. After one has raised, its lease must not be used again."""

    def __init__(self, study: Study, store: Store) -> None:
        self._store = store
        self._catalog = Catalog(study.features)
        rules = FeatureRules(
            self._catalog, study.timezone, lambda names: keyed_digest(store.hash_key)(names)
        )
        self._agents: dict[str, Callable[[Batch, Intake], None]] = {
            topics.PHONE: partial(apply_samples, rules=rules),
            topics.FITBIT: partial(apply_samples, rules=rules),
            topics.PARTICIPANTS: partial(
                apply_participant_events, rules=rules, labels=study.labels
            ),
            topics.POSTS: PostReader(study.detectors(), store.prefix).apply,
        }

    def claim(self, number: int, logs: Mapping[str, Log]) -> Lease:
        """Take a partition over. The lease's progress says where to read each topic from."""
        lease = self._store.partition(number).claim()
        commit = lease.begin()
        FeatureArchive(lease.partition, self._catalog.names).declare(commit)
        stored = lease.progress
        lease.finish(
            commit, {topic: _resume(stored.get(topic), log) for topic, log in logs.items()}
        )
        return lease

    def apply(self, lease: Lease, topic: str, records: Sequence[Record]) -> None:
        """Commit the effect of consecutive records, and the offset after them."""
        batch = self._begin(lease, topic, records)
        try:
            intake = take_in(batch, topic, records, self._store.partitions)
            batch.partition.enrol(batch.commit, {event.participant for event in intake.events})
            self._agents[topic](batch, intake)
        except RedisError:
            raise
        except Exception as error:
            self._isolate_fault(lease, topic, records, error)
        else:
            self._finish(lease, topic, records, batch, intake)

    def _isolate_fault(
        self, lease: Lease, topic: str, records: Sequence[Record], error: Exception
    ) -> None:
        """Halve a batch until the record that trips a bug stands alone, and set that aside."""
        if len(records) > 1:
            self.apply(lease, topic, records[: len(records) // 2])
            self.apply(lease, topic, records[len(records) // 2 :])
            return
        (record,), fault = records, type(error).__name__
        # The error's own words may quote the record, so only its place in the code is logged.
        where = "".join(traceback.format_tb(error.__traceback__))
        logger.error(
            "%s at %s[%d] offset %d\n%s", fault, topic, record.partition, record.offset, where
        )
        batch = self._begin(lease, topic, records)
        reason = f"Lowtide failed on this message ({fault}). The worker's log says where."
        batch.refuse(record, Refusal("internal_error", reason, record.value or b""))
        self._finish(lease, topic, records, batch, Intake(refused=1))

    def _begin(self, lease: Lease, topic: str, records: Sequence[Record]) -> Batch:
        others = sum(value.offset for name, value in lease.progress.items() if name != topic)
        position = others + records[-1].offset + 1
        return Batch(lease.partition, lease.begin(), records[-1].timestamp, position)

    def _finish(
        self, lease: Lease, topic: str, records: Sequence[Record], batch: Batch, intake: Intake
    ) -> None:
        before = lease.progress[topic]
        after = replace(
            before,
            offset=records[-1].offset + 1,
            applied=before.applied + len(intake.events),
            refused=before.refused + intake.refused,
            forwarded=before.forwarded + intake.forwarded,
            dropped=before.dropped + intake.dropped,
            dead_letters=before.dead_letters + batch.dead_letters,
        )
        lease.finish(batch.commit, {topic: after})


def _resume(stored: Progress | None, log: Log) -> Progress:
    if stored is None:
        return Progress(log=log.id, offset=log.start)
    if stored.log != log.id:
        stored = replace(stored, log=log.id, offset=0)
    problem = None
    if stored.offset < log.start:
        problem = f"Kafka deleted {log.start - stored.offset:,} records before they were applied."
    elif stored.offset > log.end:
        problem = f"Kafka has lost {stored.offset - log.end:,} records that were already applied."
    return replace(stored, problem=problem)
