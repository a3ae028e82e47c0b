"""Sorts a batch's records into those to apply, refuse, forward or drop."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from itertools import compress
from typing import Any

import msgspec
import numpy as np

from lowtide.events.columns import Columns, decode_all
from lowtide.events.decoding import InvalidRecord
from lowtide.events.inputs import Event, type_of
from lowtide.events.legible import Legible, dated, is_copy
from lowtide.events.topics import TOPIC_OF, partition_of
from lowtide.kafka.writer import copy_records, topic_of
from lowtide.store import Outgoing

from .batch import Batch, ConsumerRecord

_HEADER = "lowtide_origin"


@dataclass
class Intake:
    """A batch's decoded events, and counts of the records that gave none."""

    events: list[Any] = field(default_factory=list)
    """Valid events of the topic's types, in the order of the log.

    Among them is what is `Legible` in refused records, which only the urgent rules may use.
    """
    records: list[ConsumerRecord] = field(default_factory=list)
    """The record behind each event."""
    refused: int = 0
    forwarded: int = 0
    dropped: int = 0
    repeats: int = 0
    """These four count records. All other records of the batch count as applied."""
    participants: set[str] = field(default_factory=set)
    """Those who have an event in `events`."""
    _columns: Columns | None = None

    @property
    def columns(self) -> Columns:
        """The events by type. Only `keep_where`'s test may change an event's samples."""
        if self._columns is None:
            self._columns = Columns.of(self.events)
        return self._columns

    def release(self) -> None:
        """Drop the events. That is far quicker in the log's order, and while they are in cache."""
        self._columns = None
        self.events, self.records = [], []

    def keep_where(
        self, is_kept: Callable[[Any, ConsumerRecord], bool], among: Iterable[int] | None = None
    ) -> int:
        """Remove the events that fail a test, and return how many of those were valid.

        With `among`, only the events at those positions are tested, in the order of the log.
        """
        events, records = self.events, self.records
        kept = [True] * len(events)
        for at in range(len(events)) if among is None else sorted(among):
            kept[at], self._columns = is_kept(events[at], records[at]), None
        if all(kept):
            return 0
        self.events, self.records = list(compress(events, kept)), list(compress(records, kept))
        self.participants = {event.participant for event in self.events}
        # A refused record has been counted already.
        return sum(not (k or isinstance(e, Legible)) for e, k in zip(events, kept, strict=True))

    def refuse_where(self, batch: Batch, fault: Callable[[Any], tuple[str, str] | None]) -> None:
        """Move the events for which `fault` gives a code and a reason to the dead letters."""

        def is_kept(event: Any, record: ConsumerRecord) -> bool:
            if found := fault(event):
                batch.refuse(record, InvalidRecord(*found, record.value or b"", event.participant))
            return not found

        self.refused += self.keep_where(is_kept)


def take_in(
    batch: Batch,
    topic: str,
    records: Sequence[ConsumerRecord],
    partitions: int,
    now: int,
    zone: tzinfo,
) -> Intake:
    """Decode records, and return the events that this partition's agent should apply.

    Invalid records become dead letters, and those of another partition's participants are
    forwarded, both through the batch's commit. Records of withdrawn participants are dropped.
    `now` caps the timestamps against which events' times are checked. `zone` is the study's.
    """
    fresh = [record for record in records if not (record.headers and is_repeat(batch, record))]
    timestamps = np.fromiter([record.timestamp for record in fresh], np.int64, len(fresh))
    events, refusals, columns = decode_all(
        [record.value for record in fresh], np.minimum(timestamps, now)
    )

    def name_at(at: int) -> Any:
        return refusals[at][0].participant if events[at] is None else events[at].participant

    others = columns.others if columns else range(len(events))
    named = set(filter(None, map(name_at, others))).union(columns.participants if columns else ())
    # Producers hash keys differently, and a person must have only one writer.
    elsewhere = {name for name in named if partition_of(name, partitions) != batch.partition.number}
    keys = {at: key_as_text(fresh[at]) for at in refusals if not name_at(at)}
    withdrawn = batch.partition.withdrawn((named - elsewhere).union(filter(None, keys.values())))
    firsts = [each.events[0] for each in columns.sensors] if columns else []
    kinds = {*map(type, firsts), *(type(events[at]) for at in others)}
    misplaced = {kind for kind in kinds if TOPIC_OF.get(kind) != topic}
    intake = Intake(events, fresh, repeats=len(records) - len(fresh))
    if not (refusals or elsewhere or withdrawn or misplaced):
        intake.participants, intake._columns = named, columns
        return intake

    kept: list[tuple[Any, ConsumerRecord]] = []
    letters = []
    for at, event in enumerate(events):
        if (name := name_at(at)) in elsewhere:
            forward(batch, topic, name, fresh[at], partitions)
            intake.forwarded += 1
        elif (name or keys[at]) in withdrawn:
            intake.dropped += 1
        elif type(event) in misplaced:  # None is among them.
            faults = [_wrong_topic(fresh[at], event)] if event else refusals[at]
            legible = [each for each in faults[0].legible if topic_of(each) == topic]
            if not (legible and is_copy(fresh[at].value)):
                letters.append((at, faults))
            arrived = min(fresh[at].timestamp, now) if fresh[at].timestamp > 0 else batch.log_time
            kept += [(dated(e, arrived, zone), fresh[at]) for e in _own(batch, legible, partitions)]
            intake.refused += 1
        else:
            kept.append((event, fresh[at]))
            if at in refusals:
                letters.append((at, refusals[at]))
    # These faults lie in the bytes, so a second reading has nothing new to say of them.
    for at, faults in () if batch.is_reread else letters:
        for fault in faults:
            batch.refuse(fresh[at], fault._replace(participant=name_at(at) or keys[at]))
    intake.events, intake.records = [event for event, _ in kept], [record for _, record in kept]
    intake.participants = {event.participant for event in intake.events}
    return intake


def _own(batch: Batch, legible: list[Legible], partitions: int) -> list[Legible]:
    """Return those of this partition's people who have not withdrawn, and pass the others' on."""
    own = []
    for event in legible:
        if partition_of(event.participant, partitions) == batch.partition.number:
            own += [] if batch.partition.withdrawn({event.participant}) else [event]
        elif not batch.is_reread:
            for record in copy_records([event]):
                batch.commit.publish(Outgoing(*record))
    return own


def key_as_text(record: ConsumerRecord) -> str | None:
    return record.key[:256].decode(errors="replace") if record.key else None


def _wrong_topic(record: ConsumerRecord, event: Event) -> InvalidRecord:
    # Forwarding it would let whoever may write one topic write them all.
    reason = f"A {type_of(event)} message belongs on the {TOPIC_OF[type(event)]} topic."
    return InvalidRecord("wrong_topic", reason, record.value or b"")


class _Origin(msgspec.Struct):
    """The header of a forwarded record, by which its new partition knows a repeat.

    The relay publishes at least once, and a repeat that landed after a correction would undo it.
    It never lets a record overtake an earlier one, so the last offset of each origin is enough.
    """

    log: str
    partition: int
    partitions: int
    """Under another partition count, other records of the same partition are forwarded."""
    offset: int
    timestamp: int


def forward(
    batch: Batch, topic: str, participant: str, record: ConsumerRecord, partitions: int
) -> None:
    """Add a record to the outbox, for its participant's partition of the same topic.

    One that is read again has been forwarded before, unless its participant has since moved away.
    """
    progress = batch.progress
    if batch.is_reread and not progress.forward_again:
        return
    origin = _Origin(progress.log, record.partition, partitions, record.offset, record.timestamp)
    headers = ((_HEADER, msgspec.json.encode(origin)),)
    batch.commit.publish(Outgoing(topic, participant, record.value, headers, record.timestamp))


def is_repeat(batch: Batch, record: ConsumerRecord) -> bool:
    """Tell whether a forwarded record has been applied before, and note that it has come."""
    origin = _origin_of(record)
    if origin is None or origin.log != batch.progress.log:  # It may be from another cluster.
        return False
    source = f"{origin.partition}/{origin.partitions}"
    offset, timestamp = batch.forwarded_from.get(source, (-1, -1))
    # A log that lost its end gives the same offsets to new records, but not the same times.
    if origin.offset <= offset and origin.timestamp <= timestamp:
        return True
    batch.forwarded_from[source] = origin.offset, max(origin.timestamp, timestamp)
    return False


def _origin_of(record: ConsumerRecord) -> _Origin | None:
    if value := dict(record.headers).get(_HEADER):
        try:
            return msgspec.json.decode(value, type=_Origin)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return None
    return None
