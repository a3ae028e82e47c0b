"""Keeps out the data that lies outside a participant's enrolment."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import date
from itertools import compress
from math import inf
from operator import not_
from typing import Any, NamedTuple

import numpy as np

from lowtide.config import Study
from lowtide.events import topics
from lowtide.events.consent import DAILY_FEATURES, POSTS
from lowtide.events.decoding import Excluded, InvalidRecord
from lowtide.events.inputs import (
    DailyFeatures,
    Enrolment,
    Post,
    SensorEvent,
    TakeBack,
    Withdrawal,
    milliseconds,
    type_of,
)
from lowtide.features.catalog import SENSORS
from lowtide.features.participants import Consent, date_in, zone_history
from lowtide.features.timeline import STRIDE, day_of
from lowtide.store.features import read_records
from lowtide.store.participants import ENROLMENT
from lowtide.store.sensors import SENSOR_STATE

from .runtime.batch import Batch, ConsumerRecord
from .runtime.intake import Intake
from .taken_back import refuse_taken_back

_NOTHING = Consent(-inf, inf, frozenset(), 0, 0)


class _Cut(NamedTuple):
    """What an event loses. One that has no source needs only an enrolment."""

    source: str | None
    times: list[Any]
    """In Unix milliseconds, or the date of daily features."""


class Admission:
    """Applies everyone's enrolment to a batch. If one is required, no other id sends anything."""

    def __init__(self, study: Study) -> None:
        self._timezone, self._required = study.timezone, study.enrolment.required
        self._kept_days = study.purge_after_days

    def admit(self, batch: Batch, topic: str, intake: Intake) -> None:
        """Take events and samples out of `intake`, with dead letters that hold nothing of them."""
        if topic == topics.PARTICIPANTS and not self._required:
            return
        if topic in topics.DEVICES:
            read_records(batch.commit, intake.participants)
        if topic != topics.PARTICIPANTS:  # Its agent does, once it has the batch's own take-backs.
            refuse_taken_back(batch, topic, intake, self._timezone)
        enrolments = ENROLMENT.load(batch.commit, intake.participants)
        enrolled = {person: each for person, each in enrolments.items() if each.start}
        if not (enrolled or self._required):
            return
        # Most data lies far from anyone's first and last day, and then needs no zones from Redis.
        consents = {p: e.consent(None) for p, e in enrolled.items()}
        if not (doubtful := self._doubtful(intake, consents)):
            return
        people = {intake.events[at].participant for at in doubtful}
        states = SENSOR_STATE.load(batch.commit, people)
        zones = {person: zone_history(self._timezone, state) for person, state in states.items()}
        for person in people & enrolled.keys():
            consents[person] = enrolled[person].consent(zones[person])
        if not (doubtful := self._doubtful(intake, consents)):
            return
        joining = {event.participant for event in intake.events if isinstance(event, Enrolment)}
        excluded: set[str] = set()

        def is_kept(event: Any, record: ConsumerRecord) -> bool:
            if event.participant in joining or not (cut := self._cut(event, consents)):
                return True
            excluded.add(person := event.participant)
            if not batch.is_reread:
                ends = (min(cut.times), max(cut.times)) if cut.times else ()
                days = (t if isinstance(t, date) else date_in(zones[person], t) for t in ends)
                reason = self._reason(cut.source, consents.get(person))
                refusal = InvalidRecord("outside_enrolment", reason, b"", person)
                batch.refuse(record, refusal._replace(excluded=Excluded(cut.source, (*days,))))
            return event.participant in consents and bool(getattr(event, "samples", None))

        intake.refused += intake.keep_where(is_kept, among=doubtful)
        ENROLMENT.mark_excluded(batch.commit, topic, excluded)

    def _doubtful(self, intake: Intake, consents: Mapping[str, Consent]) -> list[int]:
        """Return the positions of the events that may lose something under these consents."""
        sensors, others, participants = intake.columns
        doubtful = [at for at in others if self._cut(intake.events[at], consents)]
        unenrolled = Consent(-inf, inf, frozenset(() if self._required else SENSORS), 0, 0)
        own = [consents.get(person, unenrolled) for person in participants]
        limits = np.array([each[:2] for each in own]).reshape(-1, 2)
        since, until = limits.clip(0, STRIDE).astype(np.int64).T
        for sensor in sensors:
            name, whose = sensor.name, sensor.whose
            is_barred = np.array([name not in each.sources for each in own])
            marked = is_barred[whose] | sensor.outside(since[whose], until[whose] - 1)
            doubtful += sensor.positions[marked].tolist()
        return doubtful

    def _cut(self, event: Any, consents: Mapping[str, Consent]) -> _Cut | None:
        """Drop an event's samples that may not be kept, and say what it loses, if anything."""
        if (consent := consents.get(event.participant)) is None:
            if not self._required or isinstance(event, Withdrawal | TakeBack):
                return None
            consent = _NOTHING
        if isinstance(event, Post):
            time = milliseconds(event.time)
            return None if consent.allows(POSTS, time) else _Cut(POSTS, [time])
        if isinstance(event, DailyFeatures):
            is_allowed = consent.allows_day(DAILY_FEATURES, day_of(event.date))
            return None if is_allowed else _Cut(DAILY_FEATURES, [event.date])
        if not isinstance(event, SensorEvent):
            return _Cut(None, []) if consent is _NOTHING else None
        source, times = type_of(event), [milliseconds(each.time) for each in event.samples]
        allowed = [consent.allows(source, time) for time in times]
        if consent is not _NOTHING:
            if all(allowed):
                return None
            kept: list[Any] = list(compress(event.samples, allowed))
            event.samples = kept
        return _Cut(source, list(compress(times, map(not_, allowed))))

    def _reason(self, source: str | None, consent: Consent | None) -> str:
        if consent is None:
            return "The study requires an enrolment, and this id has none. Check it, or enrol them."
        why = "lies outside their dates" if source in consent.sources else "has no consent"
        return (
            f"Their {source} data {why}. It comes back by itself if their enrolment covers it "
            f"within {self._kept_days} days."
        )
