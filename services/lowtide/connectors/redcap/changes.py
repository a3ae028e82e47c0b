"""Compares what REDCap holds for one participant with what was sent, and gives the difference."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from hashlib import sha256

import msgspec
from msgspec.structs import replace

from lowtide.config.labels import LabelSettings
from lowtide.events.decoding import InvalidRecord
from lowtide.events.inputs import (
    EARLIEST_TIME_MS,
    Enrolment,
    Event,
    Label,
    LabelRemoved,
    milliseconds,
)
from lowtide.importers.study.redcap_records import refusal
from lowtide.store.links import SentItems

_LABEL, _ENROLMENT, _REFUSALS = "label:", "enrolment", "refusals"


class _SentLabel(msgspec.Struct, array_like=True):
    """What was sent for one task, instrument and time."""

    digest: str = ""
    is_stored: bool = False
    """Whether the agent could use it. One with a skipped item reaches only the urgent rules."""
    removals: int = 0
    """A removed label is ignored if it comes again, so each removal moves the next by 1 ms."""


class _SentEnrolment(msgspec.Struct, array_like=True):
    digest: str
    """Of the enrolment in REDCap. The fields below are as sent, and may span more days."""
    start: date
    end: date | None
    group: str | None
    sources: list[str] | None


def digest(value: object) -> str:
    """Return a short fingerprint of anything that can be written as JSON."""
    return sha256(msgspec.json.encode(value)).hexdigest()[:16]


class Changes:
    """Gathers the `events`, dead letters and new fingerprints of one participant."""

    def __init__(self, participant: str, sent: SentItems) -> None:
        self.events: list[Event] = []
        self.refused: list[InvalidRecord] = []
        self.fingerprints: dict[str, bytes | None] = {}
        self._participant = participant
        cursor, self._before = sent.scan(0, 1_000)
        while cursor:
            cursor, more = sent.scan(cursor, 1_000)
            self._before = self._before | more

    def compare_labels(
        self, labels: Iterable[Label], settings: LabelSettings, mapped: set[str]
    ) -> None:
        """Send what differs among all their labels. Only `mapped` instruments' can be removed.

        A correction is sent without a removal, since it replaces the label of its own time.
        """
        found: defaultdict[str, list[Label]] = defaultdict(list)
        for label in labels:
            found[f"{_LABEL}{milliseconds(label.time)}:{label.task}:{label.instrument}"].append(
                label
            )
        removals: list[Event] = []
        for item in sorted({*found, *(item for item in self._before if item.startswith(_LABEL))}):
            _, written, task, instrument = item.split(":", 3)
            old = msgspec.json.decode(self._before.get(item, b"[]"), type=_SentLabel)
            answers = found[item]
            said = [replace(each, date=None, utc_offset_s=None) for each in answers]
            new = replace(old, digest=digest(said) if answers else "")
            if new == old or instrument not in mapped:
                continue
            # An undated label stays at 0, or its urgent alert would count as long past.
            time = int(written) and int(written) + old.removals
            new.is_stored = any(_is_usable(each, settings) for each in answers)
            corrects = int(written) if old.removals else None
            self.events += (replace(each, time=time, corrects=corrects) for each in answers)
            if old.is_stored and not new.is_stored:
                removals.append(LabelRemoved(self._participant, task, time, instrument))
                new.removals += 1
            is_empty = new == _SentLabel()
            self.fingerprints[item] = None if is_empty else msgspec.json.encode(new)
        self.events += removals

    def compare_enrolment(self, wanted: Enrolment, today: date) -> None:
        """Send a changed enrolment, but never with dates that cut off days already allowed."""
        in_redcap = digest(replace(wanted, time=0))
        # The first ranks below any that staff have made, in the console or with a roster.
        event, is_new = replace(wanted, time=EARLIEST_TIME_MS), True
        if stored := self._before.get(_ENROLMENT):
            old = msgspec.json.decode(stored, type=_SentEnrolment)
            if old.digest == in_redcap:
                return
            end = wanted.end and max(wanted.end, min(old.end or today, today))
            event = replace(wanted, start=min(wanted.start, old.start), end=end)
            is_new = _as_sent(old.digest, event) != old
            if event != wanted:
                reason = (
                    f"REDCap's dates, {wanted.start} to {wanted.end or 'no end'}, would erase "
                    "data, so the earlier days are kept. If they are right, enter them in the "
                    "console."
                )
                self.refused.append(refusal(self._participant, reason))
        if is_new:
            self.events.append(event)
        self.fingerprints[_ENROLMENT] = msgspec.json.encode(_as_sent(in_redcap, event))

    def compare_refusals(self, refusals: list[InvalidRecord]) -> None:
        """Report each fault once. `refusals` must be all those of the person's records."""
        # With what is legible, since an edit beside an unreadable answer may be urgent.
        found = {
            digest((r.code, r.reason, r.original, r.participant, *r.legible)): r for r in refusals
        }
        known = self._before.get(_REFUSALS, b"").decode().split()
        self.refused += (each for name, each in found.items() if name not in known)
        if sorted(found) != known:
            self.fingerprints[_REFUSALS] = " ".join(sorted(found)).encode() or None


def _as_sent(in_redcap: str, event: Enrolment) -> _SentEnrolment:
    return _SentEnrolment(in_redcap, event.start, event.end, event.group, event.sources)


def _is_usable(label: Label, settings: LabelSettings) -> bool:
    answers = label.instrument, label.score, label.items
    return not settings.impossibility(*answers) and settings.total(*answers) is not None
