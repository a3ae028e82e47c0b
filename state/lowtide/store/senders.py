"""Which link or device sent what of a participant's, and which ones have been taken back.

A sender is known by its marker, and an account's posts by the prefixes of their ids.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any, Self

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from lowtide.events.consent import consent_of
from lowtide.events.inputs import TakeBack, milliseconds
from lowtide.features.participants import Consent, SensorState, days_in, with_runs
from lowtide.features.timeline import Ints, Zones

from .commit import Commit
from .participants import StoredLabel
from .reader import Reader
from .table import Record

UNNAMED = ""
"""Stands for the sender of all messages that name none."""
REFUSAL = (
    "taken_back",
    "A link or device that was taken back still sends for this participant. Mend the device map, "
    "or accept it again on their page.",
)
_LONGEST_LABEL = 32


def sender_marker(source: Reader, name: str | None) -> str:
    return source.marker(f"sender\n{name}")[:16] if name else UNNAMED


class Sender(Struct):
    """A link or device that has sent samples, zones or answers."""

    label: str = ""
    """Its name, or the two ends of a long one."""
    since: int = 0
    """When the study first got anything of it."""
    days: dict[str, list[tuple[int, int]]] = {}
    """By sensor: the first and last of each run of UTC days on which its samples bear."""

    def has(self, sensor: str, day: int) -> bool:
        return any(first <= day <= last for first, last in reversed(self.days.get(sensor, ())))

    def days_of(self, sensor: str) -> Ints:
        return days_in(self.days.get(sensor, ()))

    def set_days(self, sensor: str, days: Iterable[int]) -> None:
        self.days[sensor] = with_runs([], days)
        self.days = {name: runs for name, runs in self.days.items() if runs}


class _Senders(Record[dict[str, Sender]]):
    """By its marker, each link or device that messages have named, and the days of its samples."""

    field = "senders"
    type = dict[str, Sender]

    def enter(self, commit: Commit, senders: dict[str, Sender], name: str | None, now: int) -> str:
        """Add a sender to a person's, unless it is there, and return its marker."""
        if (marker := sender_marker(commit, name)) not in senders:
            label = name or ""
            label = label if len(label) <= _LONGEST_LABEL else f"{label[:15]}…{label[-8:]}"
            senders[marker] = Sender(label, now if name else 0)
        return marker

    def expire(self, commit: Commit, participant: str, consents: Sequence[Consent]) -> None:
        self.watch(commit, participant)
        if senders := self.of(commit, participant):
            self.save(commit, {participant: _within(senders, consents)})

    def copy(self, source: Reader, participant: str, consent: Consent) -> dict[str, Any]:
        return {self.field: _within(self.of(source, participant), [consent])}


def _within(senders: dict[str, Sender], consents: Sequence[Consent]) -> dict[str, Sender]:
    for sender in senders.values():
        for sensor in [*sender.days]:
            days = sender.days_of(sensor)
            # A UTC day is within one of a local date.
            near = [
                c.covers(days + n) & (sensor in c.sources) for c in consents for n in (-1, 0, 1)
            ]
            sender.set_days(sensor, days[np.any(near, axis=0)].tolist())
    return senders


class SentLabel(Struct):
    """A label that was stored, and those of other senders whose place it took."""

    sender: str
    task: str
    label: StoredLabel
    replaced: list[StoredLabel]


class Reports(Struct):
    """What each sender has said on the participants topic, by marker."""

    zones: dict[str, SensorState] = {}
    """Each one's own zones and stays. The one that spoke last is last."""
    answered: dict[str, set[int]] = {}
    """The times of its questionnaires, including those that only the urgent rules saw."""
    labels: list[SentLabel] = []
    """Oldest first."""


class _Reports(Record[Reports]):
    """The zones and questionnaires of each link or device, and the labels that those replaced."""

    field = "reports"
    type = Reports
    uncut = "Zones and labels are kept whatever their date."


class TakenBack(Struct, frozen=True):
    """A `TakeBack` event that has been applied. It names nobody. A stored format."""

    time: int
    senders: tuple[str, ...]
    start: date | None = None
    end: date | None = None
    sources: tuple[str, ...] | None = None
    accepted_from: int | None = None
    """From this log time on, the senders' messages count again."""
    label: str = ""
    applied_at: int = 0
    """By Redis's clock."""

    @classmethod
    def of(cls, event: TakeBack, log_time: int) -> Self:
        """Messages that name no sender are refused only if Kafka got them before the event."""
        time, sources = milliseconds(event.time), event.sources and tuple(event.sources)
        if event.senders:
            return cls(time, tuple(event.senders))
        return cls(time, (UNNAMED,), event.start, event.end, sources or None, log_time)

    def is_same(self, other: TakenBack) -> bool:
        return (self.time, self.senders) == (other.time, other.senders)

    def refuses(self, log_time: int) -> bool:
        """Tell whether it holds for a message of its senders that Kafka got at this time."""
        return self.accepted_from is None or log_time < self.accepted_from

    def scope(self, zones: Zones) -> Consent:
        """Return the times and sources that it is about."""
        return consent_of(self.start, self.end, self.sources, zones)


class _TakenBack(Record[list[TakenBack]]):
    """The markers of links and devices that were taken back, so that their messages stay out."""

    field = "taken_back"
    type = list[TakenBack]
    uncut = "It must outlast any enrolment."

    def accept(self, commit: Commit, participant: str, sender: str, time: int, now: int) -> None:
        """Let a sender's messages count from the log time `now`, if it was taken before `time`."""
        if found := self.of(commit, participant):
            for at, each in enumerate(found):
                if sender in each.senders and each.time < time and each.accepted_from is None:
                    found[at] = replace(each, accepted_from=now)
            self.save(commit, {participant: found})

    def copy(self, source: Reader, participant: str, consent: Consent) -> dict[str, Any]:
        """A label is left out, since it is that of someone else's device."""
        return {self.field: [replace(each, label="") for each in self.of(source, participant)]}


SENDERS, REPORTS, TAKEN_BACK = _Senders(), _Reports(), _TakenBack()
