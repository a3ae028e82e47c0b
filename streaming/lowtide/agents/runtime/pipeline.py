"""Applies one partition's records to Redis, exactly once. It knows nothing of Faust."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import tzinfo
from functools import cache
from itertools import starmap
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from lowtide.archive import ArchiveError
from lowtide.events import topics
from lowtide.events.decoding import InvalidRecord, decode
from lowtide.events.inputs import Withdrawal
from lowtide.store import Commit, Lease, Store, lifecycle
from lowtide.store.participants import ENROLMENT
from lowtide.store.progress import Progress

from .agent import Agent
from .batch import Batch, ConsumerRecord, PackedRecords
from .claims import LogRange, resume
from .faults import NOT_THE_RECORDS, REMEDY, log_fault, with_fault
from .intake import Intake, key_as_text, take_in

Records = Sequence[ConsumerRecord]

_CLOCK_SKEW = 3_600_000  # Kafka's own default for how far ahead a producer's timestamp may be.
_ARCHIVE_REMEDY = "Work goes on by itself once that is mended. See docs/recovery.md."


class _Stopped(Exception):
    """A record failed and may not become a dead letter, so those after it must wait."""


class Tick(NamedTuple):
    is_rewound: bool
    """Whether a topic was rewound for a backfill. The partition must then be claimed again."""
    has_more: bool
    """Whether another tick could do more at once."""


class Pipeline:
    """Runs a study's agents on records and commits the results. All calls block on Redis.

    After any call has raised, the state of Redis is unknown: drop the lease and claim again.
    """

    def __init__(
        self,
        store: Store,
        agents: Mapping[str, Agent],
        admit: Callable[[Batch, str, Intake], None],
        republish: Callable[[Lease], bool],
        clock: Callable[[], int],
        zone: tzinfo,
    ) -> None:
        """`agents` are by input topic.

        `admit` takes out of a topic's intake what the study may not keep. `republish` serves
        some of the partition's requests to republish, as `Agent.on_tick` does its work. `zone` is
        the study's.
        """
        self._store, self._agents, self._clock = store, agents, clock
        self._admit, self._republish, self._zone = admit, republish, zone
        self.settings_ids = {topic: agent.settings_id for topic, agent in agents.items()}

    def claim(self, number: int, read_logs: Callable[[], Mapping[str, LogRange]]) -> Lease:
        """Become a partition's owner, and start a rebuild if one has been requested.

        The lease's progress says where to read each topic from, or why it cannot be read.
        """
        lease = self._store.partition(number).claim()
        logs = read_logs()  # Only now, or the former owner could have read past these ends.
        commit, stored = lease.begin(), lease.progress
        commit.exempt_from_maxmemory()  # A withdrawal may be waiting.
        if any(each.rebuild_requested for each in stored.values()):
            for participant in commit.roster():
                lifecycle.rebuild(commit, participant)
            for topic in stored:  # The study may no longer require an enrolment.
                ENROLMENT.request_backfills(commit, topic, ENROLMENT.excluded(commit, topic))
        progress = {t: self._resume(commit, t, stored.get(t), log) for t, log in logs.items()}
        for topic, before in lease.progress.items():
            if not progress[topic].backfill_for:  # It was cut short.
                ENROLMENT.request_backfills(commit, topic, before.backfill_for)
        # `accept-loss` covers the problem that was shown, and no later one.
        served = {"loss_accepted": False, "rebuild_requested": False}
        lease.finish(commit, {topic: replace(each, **served) for topic, each in progress.items()})
        return lease

    def _resume(
        self, commit: Commit, topic: str, stored: Progress | None, log: LogRange
    ) -> Progress:
        agent, progress = self._agents[topic], resume(stored, log)
        if not (progress.keeps_input or progress.problem):
            progress = replace(agent.on_upgrade(commit, progress, log), keeps_input=True)
        return agent.on_claim(commit, progress, log)

    def apply(self, lease: Lease, topic: str, records: Records) -> None:
        """Commit the effect of consecutive records, together with the offset after them.

        If work has to stop at one of them, the topic's progress has a `problem` afterwards.
        Raises Conflict if the lease has been lost.
        """
        reread = bisect_left(records, lease.progress[topic].rereading_to, key=attrgetter("offset"))
        try:
            for part in (records[:reread], records[reread:]):
                if part:
                    self._apply(lease, topic, part, self._clock())
        except _Stopped as stop:
            _amend(lease, topic, problem=str(stop))
        except ArchiveError as error:
            _amend(lease, topic, problem=f"{error} {_ARCHIVE_REMEDY}", archive_problem=str(error))
            if topic == topics.PARTICIPANTS:
                _withdraw_ahead(lease, records)

    def apply_together(self, lease: Lease, batches: Mapping[str, Records]) -> None:
        """Apply batches of one topic or of the devices' topics, as `apply` does each.

        They share one commit, and so one computation of each day, unless one of them is read
        again or trips a fault.
        """
        may_share = len(batches) > 1 and _may_share(lease, batches)
        if may_share and not self._try_to_apply(lease, batches, self._clock()):
            return
        for topic, records in batches.items():
            self.apply(lease, topic, records)

    def apply_partitions(
        self, packed: Mapping[Lease, Mapping[str, PackedRecords]]
    ) -> dict[Lease, Exception]:
        """Call `apply_together` for each lease, and return what it raised for those that failed.

        Several must all be of the devices' topics, and share one computation if nothing goes wrong.
        """
        batches = {k: {t: some.unpacked() for t, some in own.items()} for k, own in packed.items()}
        prepared, failures = {}, {}
        if len(batches) > 1 and all(starmap(_may_share, batches.items())):
            with suppress(Exception):  # Alone, each then meets its own fault.
                prepared = self._prepare(batches, self._clock())
        for lease, own in batches.items():
            try:
                if prepared:
                    lease.finish(*prepared[lease])
                else:
                    self.apply_together(lease, own)
            except Exception as error:
                failures[lease] = error
        return failures

    def skip_to(self, lease: Lease, topic: str, offset: int) -> None:
        """Step over offsets with nothing to apply: transactions' markers and aborted records."""
        if offset > lease.progress[topic].offset:
            _amend(lease, topic, offset=offset)

    def tick(self, lease: Lease, wanted: Collection[str] = topics.INPUTS) -> Tick:
        """Do some of the work that these topics' agents put off. Call it between their batches.

        Starting backfills and republishing keys count as the participants topic's work.
        """
        is_alone = topics.PARTICIPANTS in wanted
        if is_alone and self._start_backfills(lease):
            return Tick(is_rewound=True, has_more=True)
        has_more = False
        for topic in wanted:
            problem = None
            try:
                has_more |= self._agents[topic].on_tick(lease)
            except ArchiveError as error:
                problem = str(error)
            if (
                not (progress := lease.progress[topic]).problem
                and problem != progress.archive_problem
            ):
                _amend(lease, topic, archive_problem=problem)
        return Tick(is_rewound=False, has_more=(is_alone and self._republish(lease)) or has_more)

    def _start_backfills(self, lease: Lease) -> bool:
        markers, progress = ENROLMENT.requested_backfills(lease.partition), lease.progress
        if not markers or any(each.is_rereading for each in progress.values()):
            return False
        commit = lease.begin()
        readable = [topic for topic, each in progress.items() if each.offset]
        due = ENROLMENT.take_backfills(commit, markers, readable)
        rewound = {t: replace(progress[t].rewound_to(0), backfill_for=due[t]) for t in due}
        lease.finish(commit, rewound)
        return bool(due)

    def _apply(self, lease: Lease, topic: str, records: Records, now: int) -> None:
        if fault := self._try_to_apply(lease, {topic: records}, now):
            if isinstance(fault, ArchiveError):
                raise fault
            self._isolate_fault(lease, topic, records, now, fault)

    def _try_to_apply(
        self, lease: Lease, batches: Mapping[str, Records], now: int
    ) -> Exception | None:
        """Commit the batches, or commit nothing and return the fault that they tripped."""
        try:
            prepared = self._prepare({lease: batches}, now)
        except NOT_THE_RECORDS:
            raise
        except Exception as error:
            return error
        lease.finish(*prepared[lease])
        return None

    def _prepare(
        self, batches: Mapping[Lease, Mapping[str, Records]], now: int
    ) -> dict[Lease, tuple[Commit, dict[str, Progress]]]:
        """Have the agent fill one commit for each lease, and return it with its progress."""
        parts = {
            (lease, topic): (batch, self._take_in(batch, topic, own[topic], now))
            for lease, own in batches.items()
            for topic, batch in _begin(lease, own, now).items()
        }
        agent, (first, *others) = self._agents[next(iter(parts))[1]], parts.values()
        if others:
            agent.apply_together([first, *others])
        else:
            agent.apply(*first)
        prepared: dict[Lease, tuple[Commit, dict[str, Progress]]] = {}
        for (lease, topic), (batch, intake) in parts.items():
            _, progress = prepared.setdefault(lease, (batch.commit, {}))
            progress[topic] = _advanced(batch.progress, batches[lease][topic], batch, intake)
        return prepared

    def _take_in(self, batch: Batch, topic: str, records: Records, now: int) -> Intake:
        partitions = self._store.partitions
        intake = take_in(batch, topic, records, partitions, now + _CLOCK_SKEW, self._zone)
        if batch.backfilled_at is not None:
            wanted, marker = set(batch.progress.backfill_for), cache(batch.partition.marker)
            intake.keep_where(lambda event, _: marker(event.participant) in wanted)
        self._admit(batch, topic, intake)
        batch.commit.add_to_roster(intake.participants)
        return intake

    def _isolate_fault(
        self, lease: Lease, topic: str, records: Records, now: int, error: Exception
    ) -> None:
        """Halve a batch until the record that trips a bug stands alone, and dead-letter it.

        Raises _Stopped if it is a withdrawal, or if too many have failed today already.
        """
        if len(records) > 1:
            self._apply(lease, topic, records[: len(records) // 2], now)
            self._apply(lease, topic, records[len(records) // 2 :], now)
            return
        (record,) = records
        reason = log_fault(error, topic, record.partition, record.offset)
        batch = _begin(lease, {topic: records}, now)[topic]
        if isinstance(decode(record.value, record.timestamp)[0], Withdrawal):
            raise _Stopped(
                f"Lowtide failed on a withdrawal ({type(error).__name__}), which is never "
                f"skipped. {REMEDY}."
            )
        if (counted := with_fault(lease.progress[topic], batch.log_time, error)).problem:
            raise _Stopped(counted.problem)
        refusal = InvalidRecord("internal_error", reason, record.value or b"", key_as_text(record))
        batch.refuse(record, refusal)
        batch.commit.exempt_from_maxmemory()  # A withdrawal may be behind it.
        lease.finish(batch.commit, {topic: _advanced(counted, records, batch, Intake(refused=1))})


def _may_share(lease: Lease, batches: Mapping[str, Records]) -> bool:
    return not any(lease.progress[topic].is_rereading for topic in batches)


def _amend(lease: Lease, topic: str, **changes: object) -> None:
    lease.finish(lease.begin(), {topic: replace(lease.progress[topic], **changes)})


def _withdraw_ahead(lease: Lease, records: Records) -> None:
    """Apply the withdrawals among records that must wait. They outrank all that precedes them."""
    events = (decode(record.value, record.timestamp)[0] for record in records)
    leaving = {event.participant for event in events if isinstance(event, Withdrawal)}
    for participant in filter(lease.partition.knows, sorted(leaving)):
        (commit := lease.begin()).exempt_from_maxmemory()
        lifecycle.withdraw(commit, participant)
        lease.finish(commit, {})


def _log_time(records: Records, now: int) -> int:
    """Return the newest of the records' timestamps that are not in the future, or else `now`."""
    times = np.fromiter([record.timestamp for record in records], np.int64, len(records))
    return int(times.max(initial=0, where=times <= now + _CLOCK_SKEW)) or now


def _begin(lease: Lease, batches: Mapping[str, Records], now: int) -> dict[str, Batch]:
    """Return the context of each topic's records, all with one commit."""
    commit, begun = lease.begin(), {}
    position = lease.position + sum(map(len, batches.values()))
    for topic, records in batches.items():
        progress = lease.progress[topic]
        is_reread = records[-1].offset < progress.rereading_to
        begun[topic] = Batch(
            lease.partition,
            commit,
            _log_time(records, now),
            position,
            progress,
            dict(progress.forwarded_from),
            is_reread,
            now if is_reread and progress.backfill_for else None,
        )
    return begun


def _advanced(before: Progress, records: Records, batch: Batch, intake: Intake) -> Progress:
    applied = len(records) - intake.refused - intake.forwarded - intake.dropped - intake.repeats
    if batch.is_reread:
        applied, intake = 0, Intake()
    offset = records[-1].offset + 1
    return replace(
        before,
        offset=offset,
        applied=before.applied + applied,
        refused=before.refused + intake.refused,
        forwarded=before.forwarded + intake.forwarded,
        dropped=before.dropped + intake.dropped,
        repeats=before.repeats + intake.repeats,
        forwarded_from=batch.forwarded_from,
        backfill_for=before.backfill_for if offset < before.rereading_to else (),
        forward_again=before.forward_again and offset < before.rereading_to,
        dead_letters=before.dead_letters + batch.dead_letters,
    )
