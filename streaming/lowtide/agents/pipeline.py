"""Applies one partition's records to Redis, exactly once. It knows nothing of Faust."""

from __future__ import annotations

import logging
import traceback
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from operator import attrgetter

import numpy as np
from msgspec.structs import replace
from redis import RedisError

from lowtide.config import Study
from lowtide.events import topics
from lowtide.events.decoding import Refusal
from lowtide.features.catalog import Catalog
from lowtide.features.samples import keyed_digest
from lowtide.features.timeline import DAY, run_starts
from lowtide.store import Commit, Lease, Partition, Store, UnusableState
from lowtide.store.features import FeatureArchive
from lowtide.store.keys import Shelf
from lowtide.store.records import forget_input

from .batch import Batch, Record
from .claims import Log, resume, rewind, rewind_for
from .intake import Intake, take_in
from .participants import apply_participant_events, feature_tombstones
from .posts import PostReader
from .republishing import republish
from .revision import FeatureRules
from .sealing import seal_quiet_days
from .sensing import apply_samples

logger = logging.getLogger(__name__)

_DEVICE_TOPICS = (topics.PHONE, topics.FITBIT)  # Each is named after its sensors' device.
_SEALED_AT_ONCE = 500


class Pipeline:
    """A study's agents. Calls block. After one has raised, its lease must not be used again."""

    def __init__(self, study: Study, store: Store) -> None:
        self._store = store
        self._catalog = Catalog(study.features)
        self._posts = PostReader(study.detectors(), store.prefix)
        self.text_models = self._posts.fingerprint
        self._behavior_model = study.behavior.models[0]
        self._revision_days = study.revision_days
        self._rules = rules = FeatureRules(
            self._catalog, study.timezone, lambda names: keyed_digest(store.hash_key)(names)
        )
        self._agents: dict[str, Callable[[Batch, Intake], None]] = {
            topics.PHONE: partial(apply_samples, rules=rules),
            topics.FITBIT: partial(apply_samples, rules=rules),
            topics.PARTICIPANTS: partial(
                apply_participant_events, rules=rules, labels=study.labels
            ),
            topics.POSTS: self._posts.apply,
        }

    def claim(self, number: int, logs: Mapping[str, Log]) -> Lease:
        """Take a partition over. The lease's progress says where to read each topic from."""
        lease = self._store.partition(number).claim()
        commit = lease.begin()
        FeatureArchive(lease.partition, self._catalog.names).declare(commit)
        stored = lease.progress
        if any(each.rebuild_requested for each in stored.values()):
            stored = {topic: rewind(each, logs[topic]) for topic, each in stored.items()}
            stored[topics.POSTS] = replace(stored[topics.POSTS], models=self.text_models)
            self._clear(lease.partition, commit)
        progress = {topic: resume(stored.get(topic), log) for topic, log in logs.items()}
        posts = progress[topics.POSTS]
        if posts.models != self.text_models and not posts.problem:
            posts = progress[topics.POSTS] = rewind_for(self.text_models, posts, logs[topics.POSTS])
            if not posts.problem:
                self._posts.forget_scores(lease.partition, commit)
        # Consent covers the problem that was shown, and no later one.
        lease.finish(
            commit, {t: replace(each, loss_accepted=False) for t, each in progress.items()}
        )
        return lease

    def apply(self, lease: Lease, topic: str, records: Sequence[Record]) -> None:
        """Commit the effect of consecutive records, and the offset after them."""
        apply = self._apply_by_log_day if topic in _DEVICE_TOPICS else self._apply
        reread = bisect_left(records, lease.progress[topic].rereading_to, key=attrgetter("offset"))
        for part in (records[:reread], records[reread:]):
            if part:
                apply(lease, topic, part)

    def _clear(self, partition: Partition, commit: Commit) -> None:
        roster = partition.roster()
        self._posts.forget_scores(partition, commit)
        forget_input(partition, commit, roster)
        for person in roster:  # A day may not come back, under other settings.
            for message in feature_tombstones(person, partition.fields(Shelf.FEATURES, person)):
                commit.publish(message)

    def republish(self, lease: Lease) -> None:
        republish(lease, self._catalog.names, self._behavior_model)

    def _apply_by_log_day(self, lease: Lease, topic: str, records: Sequence[Record]) -> None:
        """Seal wherever the log passes midnight, so that batching cannot move the moment."""
        days = np.maximum.accumulate([record.timestamp for record in records]) // DAY
        days = np.maximum(days, lease.progress[topic].log_day)
        for start, end in pairwise([*np.flatnonzero(run_starts(days)).tolist(), len(records)]):
            if (today := int(days[start])) > lease.progress[topic].log_day:
                self._seal(lease, topic, today)
            self._apply(lease, topic, records[start:end])

    def _seal(self, lease: Lease, topic: str, today: int) -> None:
        roster, last_quiet_day = lease.partition.roster(), today - self._revision_days - 1
        for first in range(0, len(roster), _SEALED_AT_ONCE):
            commit, some = lease.begin(), roster[first : first + _SEALED_AT_ONCE]
            seal_quiet_days(lease.partition, commit, some, topic, last_quiet_day, self._rules)
            lease.finish(commit, {})
        lease.finish(lease.begin(), {topic: replace(lease.progress[topic], log_day=today)})

    def _apply(self, lease: Lease, topic: str, records: Sequence[Record]) -> None:
        batch = self._begin(lease, topic, records)
        try:
            intake = take_in(batch, topic, records, self._store.partitions)
            batch.partition.enrol(batch.commit, {event.participant for event in intake.events})
            self._agents[topic](batch, intake)
        except (RedisError, UnusableState, MemoryError):
            raise  # No fault of the records, which must wait rather than be refused.
        except Exception as error:
            self._isolate_fault(lease, topic, records, error)
        else:
            self._finish(lease, topic, records, batch, intake)

    def _isolate_fault(
        self, lease: Lease, topic: str, records: Sequence[Record], error: Exception
    ) -> None:
        """Halve a batch until the record that trips a bug stands alone, and set that aside."""
        if len(records) > 1:
            self._apply(lease, topic, records[: len(records) // 2])
            self._apply(lease, topic, records[len(records) // 2 :])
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
        progress = lease.progress
        position = sum(each.offset + each.rewound for each in progress.values()) + len(records)
        is_reread = records[-1].offset < progress[topic].rereading_to
        log_time = max(records[-1].timestamp, progress[topic].log_day * DAY)
        return Batch(lease.partition, lease.begin(), log_time, position, is_reread)

    def _finish(
        self, lease: Lease, topic: str, records: Sequence[Record], batch: Batch, intake: Intake
    ) -> None:
        before = lease.progress[topic]
        applied = len(records) - intake.refused - intake.forwarded - intake.dropped
        if batch.is_reread:
            applied, intake = 0, Intake()
        after = replace(
            before,
            offset=records[-1].offset + 1,
            applied=before.applied + applied,
            refused=before.refused + intake.refused,
            forwarded=before.forwarded + intake.forwarded,
            dropped=before.dropped + intake.dropped,
            dead_letters=before.dead_letters + batch.dead_letters,
        )
        lease.finish(batch.commit, {topic: after})
