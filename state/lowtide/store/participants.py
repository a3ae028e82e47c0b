"""What staff say of a participant: their enrolment, their labels, and the details of both."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from hashlib import sha256
from itertools import compress
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lowtide.events import topics
from lowtide.events.consent import consent_of
from lowtide.events.inputs import Enrolment, Label, milliseconds
from lowtide.events.label_dates import is_future
from lowtide.features.participants import Consent
from lowtide.features.timeline import STRIDE, Zones

from .commit import Commit, Conflict
from .partition import Partition
from .reader import Reader
from .table import Record, Summary, TextTable

Status = Literal["not started", "active", "finished"]


class EarlierConsent(Struct, frozen=True):
    """A consent that a narrower one has replaced. What it covered is kept, unseen, for a time."""

    since: int
    until: int
    sources: tuple[str, ...]
    days: tuple[int, int]
    ended_at: int

    @classmethod
    def of(cls, consent: Consent, ended_at: int) -> EarlierConsent:
        since, until = int(max(consent.since, 0)), int(min(consent.until, STRIDE))
        days = consent.first_day, consent.last_day
        return cls(since, until, tuple(sorted(consent.sources)), days, ended_at)

    def consent(self) -> Consent:
        return Consent(self.since, self.until, frozenset(self.sources), *self.days)


class StoredEnrolment(Struct, frozen=True):
    """A participant's latest enrolment. Without one, `start` is None and everything is kept."""

    time: int = 0
    start: date | None = None
    end: date | None = None
    group: str | None = None
    sources: tuple[str, ...] | None = None
    """As they were sent. `events.consent.consented` says what they stand for."""
    earlier: tuple[EarlierConsent, ...] = ()
    """Those whose data can still be brought back, oldest first."""

    def after(self, event: Enrolment) -> StoredEnrolment:
        """Return it as an event leaves it. One with an earlier time changes nothing."""
        if (time := milliseconds(event.time)) < self.time:
            return self
        sources = None if event.sources is None else tuple(event.sources)
        return replace(
            self, time=time, start=event.start, end=event.end, group=event.group, sources=sources
        )

    def covers(self, day: date) -> bool:
        """Tell whether a local date lies within their dates."""
        return (self.start or day) <= day <= (self.end or day)

    def status(self, today: date, *, study_has_finished: bool = False) -> Status:
        """Say where they stand. Of someone who has withdrawn, no record is left to ask."""
        if self.covers(today) and not study_has_finished:
            return "active"
        return "not started" if self.start and today < self.start else "finished"

    def consent(self, zones: Zones | None) -> Consent:
        """Return what it allows. Without `zones`, only what it allows in every zone."""
        return consent_of(self.start, self.end, self.sources, zones)


class _Enrolments(Record[StoredEnrolment]):
    """The latest enrolment, and the earlier ones whose data can still be brought back.

    It also says whose records an enrolment has kept out, and whose are due to be read again since
    it widened. Those sets hold markers, so that nothing readable is kept of an id that was refused.
    """

    field = "enrolment"
    type = StoredEnrolment
    uncut = "It is the enrolment."

    def mark_excluded(self, commit: Commit, topic: str, participants: Iterable[str]) -> None:
        """Record that a topic holds records of these people that were refused."""
        commit.write_many("SADD", commit.keys.excluded(topic), map(commit.marker, participants))

    def request_backfill(self, commit: Commit, participant: str) -> None:
        """Ask the partition's owner to read again whatever of a person's has been kept out."""
        commit.write("SADD", commit.keys.backfills, commit.marker(participant))

    def requested_backfills(self, source: Reader) -> list[str]:
        """Return the markers that `request_backfill` has added."""
        return sorted(each.decode() for each in source.redis.smembers(source.keys.backfills))

    def take_backfills(
        self, commit: Commit, markers: list[str], readable: Iterable[str]
    ) -> dict[str, tuple[str, ...]]:
        """Clear these requests, and return by topic those that have something to read again."""
        commit.write_many("SREM", commit.keys.backfills, markers)
        due = {}
        for topic in readable:
            key = commit.keys.excluded(topic)
            if excluded := tuple(compress(markers, commit.redis.smismember(key, markers))):
                commit.write_many("SREM", key, excluded)
                due[topic] = excluded
        return due

    def excluded(self, source: Reader, topic: str) -> list[str]:
        """Return the markers that `mark_excluded` has recorded for a topic."""
        return [each.decode() for each in source.redis.smembers(source.keys.excluded(topic))]

    def request_backfills(self, commit: Commit, topic: str, markers: Collection[str]) -> None:
        """Ask for a topic to be read again for these people, which undoes `take_backfills`."""
        for key in (commit.keys.backfills, commit.keys.excluded(topic)):
            commit.write_many("SADD", key, markers)

    def unmark(self, commit: Commit, participant: str) -> None:
        """Take a person's marker out of the sets of the excluded and of backfills."""
        for key in commit.keys.marker_sets:
            commit.write("SREM", key, commit.marker(participant))

    def summary(self, source: Reader, participant: str) -> Summary | None:
        enrolment = self.of(source, participant)
        end = f" to {enrolment.end}" if enrolment.end else ""
        group = f", in group {enrolment.group}" if enrolment.group else ""
        words = f"Their enrolment from {enrolment.start}{end}{group}"
        return Summary(words) if enrolment.start else None

    def copy(self, source: Reader, participant: str, consent: Consent) -> dict[str, Any]:
        marker, keys = source.marker(participant), source.keys
        excluded = [t for t in topics.INPUTS if source.redis.sismember(keys.excluded(t), marker)]
        return {
            **super().copy(source, participant, consent),
            "topics_with_excluded_records": excluded,
        }


class StoredLabel(Struct, frozen=True, gc=False):
    """One label, as it was sent. `label_date` gives its date."""

    time: int
    positive: bool | None
    instrument: str | None
    score: float | None
    items: tuple[int | None, ...] | None = None
    utc_offset_s: int | None = None
    date: date | None = None

    @classmethod
    def of(cls, label: Label, score: float | None) -> StoredLabel:
        time, items = milliseconds(label.time), tuple(label.items) if label.items else None
        answer = label.positive, label.instrument, score, items
        return cls(time, *answer, label.utc_offset_s, label.date)

    def digest(self, task: str) -> str:
        """Identify this very label, for `Labels.removed`, however its time was written."""
        content = (task, self.time, self.positive, self.instrument, self.score, self.items)
        return sha256(msgspec.json.encode(content)).hexdigest()[:16]


def label_that_counts(answers: Sequence[StoredLabel], now_ms: int) -> StoredLabel | None:
    """Return the latest of a task's labels. An earlier release stored some from the future."""
    return next((each for each in reversed(answers) if not is_future(each, now_ms)), None)


class Labels(Struct):
    """All labels that a participant has been given."""

    answers: dict[str, list[StoredLabel]] = {}
    """By task, in order of date."""
    removed: list[str] = []
    """The digest of each label that was removed, so that its file cannot bring it back."""


class _Labels(Record[Labels]):
    """Every label and questionnaire."""

    field = "labels"
    type = Labels
    uncut = "A baseline often comes before the first day."

    def summary(self, source: Reader, participant: str) -> Summary | None:
        count = sum(map(len, self.of(source, participant).answers.values()))
        return Summary("label", count, ", questionnaires included") if count else None


class _AuditDetails(TextTable):
    """By an audit entry's microsecond, what it says of the person, such as a label's value."""

    name = "audit-details"
    uncut = "It describes what staff did."

    def add(self, partition: Partition, participant: str, details: Mapping[str, str]) -> None:
        """Store details at once, unless the participant has withdrawn."""
        commit = partition.begin()
        commit.require_not_withdrawn(participant)
        self.put(commit, participant, details)
        with suppress(Conflict):
            commit.run()


ENROLMENT, LABELS, AUDIT_DETAILS = _Enrolments(), _Labels(), _AuditDetails()
