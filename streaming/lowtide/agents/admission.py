"""Keeps out the data that lies outside a participant's enrolment."""

from __future__ import annotations

from collections.abc import Mapping
from math import inf
from typing import Any

import numpy as np

from lowtide.config import Study
from lowtide.events import topics
from lowtide.events.consent import DAILY_FEATURES, POSTS
from lowtide.events.decoding import InvalidRecord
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
from lowtide.features.participants import Consent, zone_history
from lowtide.features.timeline import STRIDE, day_of
from lowtide.store.features import read_records
from lowtide.store.participants import ENROLMENT
from lowtide.store.sensors import SENSOR_STATE

from .runtime.batch import Batch, ConsumerRecord
from .runtime.intake import Intake
from .taken_back import refuse_taken_back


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
        people = {intake.events[at].participant for at in doubtful} & enrolled.keys()
        for person, state in SENSOR_STATE.load(batch.commit, people).items():
            zones = zone_history(self._timezone, state)
            consents[person] = enrolled[person].consent(zones)
        if not (doubtful := self._doubtful(intake, consents)):
            return
        joining = {event.participant for event in intake.events if isinstance(event, Enrolment)}
        excluded: set[str] = set()

        def is_kept(event: Any, record: ConsumerRecord) -> bool:
            if event.participant in joining or not (reason := self._cut(event, consents)):
                return True
            excluded.add(event.participant)
            if not batch.is_reread:
                batch.refuse(
                    record, InvalidRecord("outside_enrolment", reason, b"", event.participant)
                )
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

    def _cut(self, event: Any, consents: Mapping[str, Consent]) -> str | None:
        """Drop an event's samples that may not be kept, and say why if it loses anything."""
        if (consent := consents.get(event.participant)) is None:
            if not self._required or isinstance(event, Withdrawal | TakeBack):
                return None
            return "The study requires an enrolment, and this id has none. Check it, or enrol them."
        if isinstance(event, Post):
            source, is_whole = POSTS, consent.allows(POSTS, milliseconds(event.time))
        elif isinstance(event, DailyFeatures):
            source, is_whole = (
                DAILY_FEATURES,
                consent.allows_day(DAILY_FEATURES, day_of(event.date)),
            )
        elif isinstance(event, SensorEvent):
            source, sent = type_of(event), len(event.samples)
            kept: list[Any] = [
                s for s in event.samples if consent.allows(source, milliseconds(s.time))
            ]
            event.samples, is_whole = kept, len(kept) == sent
        else:
            return None
        if is_whole:
            return None
        why = "lies outside their dates" if source in consent.sources else "has no consent"
        return (
            f"Their {source} data {why}. It comes back by itself if their enrolment covers it "
            f"within {self._kept_days} days."
        )
