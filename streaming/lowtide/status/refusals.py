"""Counts refused input for the console, `status` and `dead-letters`.

Workers, the gateway, `send` and the connectors all write what they refuse to the dead letters, so
that topic is all that must be read.
"""

from __future__ import annotations

import math
import sys
import threading
from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime
from functools import cache
from time import monotonic
from typing import Any, NamedTuple, Self

from msgspec import DecodeError, Struct, field

from lowtide.config import Connections
from lowtide.events import topics
from lowtide.events.consent import consented
from lowtide.events.decoding import Excluded
from lowtide.events.inputs import moment
from lowtide.events.outputs import Origin, decode_dead_letter
from lowtide.kafka.admin import Cluster
from lowtide.kafka.reader import RecordReader
from lowtide.store import Store
from lowtide.store.participants import ENROLMENT, StoredEnrolment
from lowtide.store.study.refusals import (
    Resolution,
    add_resolutions,
    drop_resolutions,
    read_resolutions,
)

EVENTS_PATH, AWARE_UPLOAD = "/v1/events", "AWARE upload/"
"""The origins of the gateway's letters. A table's name follows the second."""


class Refusal(NamedTuple):
    """One record of the dead letters, without the input. Repeats have the same `id`."""

    id: str
    partition: int
    offset: int
    time: int
    refused_by: str
    source: str
    code: str
    reason: str
    participant: str | None
    excluded: Excluded | None


class RefusalGroup(Struct, frozen=True):
    """The unresolved letters of one source and code."""

    refused_by: str = field(name="door")  # Programs read this key in `status --json`.
    source: str
    code: str
    count: int
    first: datetime
    last: datetime


class Refusals(Struct, frozen=True):
    """The unresolved letters, the latest group first."""

    groups: list[RefusalGroup] = []
    ends: dict[int, int] = {}
    """In each partition of the dead letters, the offset up to which they were counted."""
    is_whole: bool = False
    """False while there is more to read, and if the topic cannot be read."""

    @property
    def total(self) -> int:
        return sum(group.count for group in self.groups)


class RefusalIndex:
    """Follows the dead letters, reading each record once. Threads may share one.

    The letters of people who have withdrawn are left out. A letter that a sender has had refused
    again since it was resolved is unresolved again, but one that a worker only repeats is not.
    What an enrolment kept out is resolved while the enrolment covers it, since it has come back.
    """

    def __init__(self, connections: Connections) -> None:
        self._connections, self._lock = connections, threading.Lock()
        self._records: list[Refusal] = []
        self._unresolved: list[Refusal] = []
        self._excluded: set[str] = set()
        self._starts: dict[int, int] = {}
        self._positions: dict[int, int] = {}
        self._counted_from: object = None
        self.counts = Refusals()

    def update(self, cluster: Cluster, store: Store, patience_s: float = math.inf) -> Self:
        """Read what is new, for at most `patience_s`, and count again if anything has changed."""
        extents = {n: each for (_, n), each in cluster.extents([topics.DEAD_LETTERS]).items()}
        with self._lock:
            if any(self._positions.get(n, 0) > end for n, (_, end) in extents.items()):
                self._records, self._positions = [], {}  # The topic was made anew.
            self._starts = {n: start for n, (start, _) in extents.items()}
            self._positions = {
                n: max(at, self._positions.get(n, 0)) for n, at in self._starts.items()
            }
            is_whole = self._read({n: end for n, (_, end) in extents.items()}, patience_s)
            resolutions = read_resolutions(store)
            markers = {marker for partition in store for marker in partition.markers()}
            enrolments = _enrolments(store, self._excluded)
            inputs = self._starts, dict(self._positions), resolutions, markers, enrolments, is_whole
            if inputs != self._counted_from:
                self._forget(store, markers)
                found = _unresolved(self._records, resolutions)
                self._unresolved = _still_refused(found, enrolments)
                self.counts = Refusals(_groups(self._unresolved), dict(self._positions), is_whole)
                self._counted_from = inputs
        return self

    def counts_of(self, people: Collection[str]) -> Refusals:
        """Count only the letters of these people."""
        theirs = [each for each in self._unresolved if each.participant in people]
        return Refusals(_groups(theirs), is_whole=self.counts.is_whole)

    def select(
        self,
        code: str | None = None,
        participant: str | None = None,
        source: str | None = None,
        *,
        before: Mapping[int, int] | None = None,
        with_resolved: bool = False,
    ) -> list[Refusal]:
        """Return the latest record of each matching letter, if it lies `before` these offsets."""
        found = _unresolved(self._records, ()) if with_resolved else self._unresolved
        return [
            each
            for each in found
            if code in (None, each.code)
            and participant in (None, each.participant)
            and source in (None, each.source)
            and (before is None or each.offset < before.get(each.partition, 0))
        ]

    def resolve(self, store: Store, ids: Collection[str]) -> None:
        """Resolve the records of these letters that have been read. A later one counts again."""
        by_partition = defaultdict(list)
        for each in self._records:
            if each.id in ids:
                by_partition[each.partition].append(each)
        add_resolutions(store, map(_resolution, by_partition.values()))
        drop_resolutions(store, self._starts)

    def _read(self, ends: Mapping[int, int], patience_s: float) -> bool:
        if all(self._positions[number] >= end for number, end in ends.items()):
            return True
        with RecordReader(self._connections, [topics.DEAD_LETTERS]) as reader:
            deadline = monotonic() + patience_s
            for record in reader.seek(self._positions).read(follow=False):
                self._positions[record.partition] = record.offset + 1
                self._add(record)
                if monotonic() > deadline:
                    return False
        self._positions = {n: max(at, ends[n]) for n, at in self._positions.items()}
        return True

    def _add(self, record: Any) -> None:
        try:
            letter = decode_dead_letter(record.value or b"")
        except DecodeError:
            return  # Lowtide did not write it.
        origin, place = letter.origin, (record.partition, record.offset, record.timestamp)
        source = origin.file or self._connections.topics.short(origin.topic or "")
        source, code, reason = map(sys.intern, (source, letter.code, letter.reason))
        person, excluded = letter.participant, letter.excluded
        self._records.append(
            Refusal(letter.id, *place, _refused_by(origin), source, code, reason, person, excluded)
        )
        if person and excluded:
            self._excluded.add(person)

    def _forget(self, store: Store, markers: Collection[str]) -> None:
        """Drop the records that Kafka has deleted, and those of people who have withdrawn."""
        people, marker = {each.participant for each in self._records}, store.partition(0).marker
        gone = {person for person in people if markers and person and marker(person) in markers}
        self._records = [
            each
            for each in self._records
            if each.participant not in gone and each.offset >= self._starts.get(each.partition, 0)
        ]
        self._excluded &= people - gone


def _enrolments(store: Store, people: Collection[str]) -> dict[str, StoredEnrolment]:
    by_partition = defaultdict(list)
    for person in people:
        by_partition[topics.partition_of(person, store.partitions)].append(person)
    found = (ENROLMENT.load(store.partition(n), some) for n, some in by_partition.items())
    return {person: each for some in found for person, each in some.items() if each.start}


def lets_back(enrolment: StoredEnrolment, excluded: Excluded) -> bool:
    """Tell whether an enrolment covers all of what an earlier one, or the lack of one, kept out."""
    has_consent = excluded.source in {None, *consented(enrolment.sources)}
    return has_consent and all(map(enrolment.covers, excluded.days))


def _still_refused(
    found: list[Refusal], enrolments: Mapping[str, StoredEnrolment]
) -> list[Refusal]:
    @cache
    def is_back(person: str | None, excluded: Excluded | None) -> bool:
        enrolment = enrolments.get(person or "")
        return bool(excluded and enrolment and lets_back(enrolment, excluded))

    return [each for each in found if not is_back(each.participant, each.excluded)]


def _refused_by(origin: Origin) -> str:
    if not origin.file:
        return "worker"
    if origin.file.startswith((EVENTS_PATH, AWARE_UPLOAD)):
        return "gateway"
    return "connector" if origin.line is None else "file"


def _unresolved(records: Collection[Refusal], resolutions: Collection[Resolution]) -> list[Refusal]:
    resolved_until: dict[tuple[int, int], int] = {}
    for resolution in sorted(resolutions, key=lambda each: each.newest):
        for first, last in resolution.runs:
            for offset in range(first, last + 1):
                resolved_until[resolution.partition, offset] = resolution.newest
    latest: dict[str, Refusal] = {}
    settled = set()
    for each in records:
        if each.time > resolved_until.get((each.partition, each.offset), -2):
            if each.time >= latest.get(each.id, each).time:
                latest[each.id] = each
        elif (
            each.refused_by == "worker"
        ):  # Its id names an offset, so a repeat is the same refusal.
            settled.add(each.id)
    return [each for each in latest.values() if each.id not in settled]


def _groups(refusals: Collection[Refusal]) -> list[RefusalGroup]:
    times = defaultdict(list)
    for each in refusals:
        times[each.refused_by, each.source, each.code].append(each.time)
    groups = (
        RefusalGroup(*names, len(found), moment(min(found)), moment(max(found)))
        for names, found in times.items()
    )
    return sorted(groups, key=lambda group: group.last, reverse=True)


def _resolution(records: list[Refusal]) -> Resolution:
    """Return the resolution of some records of one partition, which must be in order."""
    runs: list[tuple[int, int]] = []
    for each in records:
        goes_on = runs and runs[-1][1] + 1 == each.offset
        runs.append((runs.pop()[0] if goes_on else each.offset, each.offset))
    return Resolution(records[0].partition, tuple(runs), max(each.time for each in records))
