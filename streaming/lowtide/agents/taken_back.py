"""Keeps out the messages of links and devices that have been taken back."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

from lowtide.events.decoding import InvalidRecord
from lowtide.events.inputs import (
    DailyFeatures,
    Post,
    PostDeleted,
    SensorEvent,
    milliseconds,
    type_of,
)
from lowtide.features.participants import zone_history
from lowtide.features.timeline import day_of
from lowtide.senders.accounts import known_accounts
from lowtide.store.participants import ENROLMENT
from lowtide.store.post_ids import prefix_of, pseudonymous
from lowtide.store.senders import REFUSAL, TAKEN_BACK, UNNAMED, sender_marker
from lowtide.store.sensors import SENSOR_STATE

from .runtime.batch import Batch, ConsumerRecord
from .runtime.intake import Intake


def refuse_taken_back(batch: Batch, topic: str, intake: Intake, timezone: str) -> None:
    """Take them out of `intake`, with dead letters that hold nothing of them.

    An account that has been linked again counts as the person's after all.
    """
    commit, people = batch.commit, [*intake.participants]
    fields = ENROLMENT.field, TAKEN_BACK.field  # One request, since the enrolment is read next.
    found = [*TAKEN_BACK.read(commit, [(person, fields) for person in people])][1::2]
    taken = {p: TAKEN_BACK.decode(raw) for p, raw in zip(people, found, strict=True) if raw}
    if not taken:
        return
    marker = cache(partial(sender_marker, commit))
    linked = cache(lambda p: {s for each in known_accounts(commit, p) for s in each.senders})

    def sender_of(event: Any) -> str | None:
        if isinstance(event, Post | PostDeleted):
            return prefix_of(pseudonymous(commit, event)[0].id) or None
        if isinstance(event, SensorEvent | DailyFeatures):
            return marker(event.sender)
        return marker(getattr(event, "sender", None)) or None

    due, refused = {}, set()
    for at, (event, record) in enumerate(zip(intake.events, intake.records, strict=True)):
        if (person := event.participant) in taken:
            own = [each for each in taken[person] if each.refuses(record.timestamp)]
            sender = sender_of(event) if own else None
            if (own := [e for e in own if sender in e.senders]) and sender not in linked(person):
                due[id(event)] = at, own

    def is_kept(event: Any, record: ConsumerRecord) -> bool:
        person, (_, own) = event.participant, due[id(event)]
        if own[0].senders == (UNNAMED,):
            zones, sensor = zone_history(timezone, SENSOR_STATE.of(commit, person)), type_of(event)
            scopes = [each.scope(zones) for each in own]
            if isinstance(event, DailyFeatures):
                return not any(scope.allows_day(sensor, day_of(event.date)) for scope in scopes)
            for scope in scopes:
                event.samples = [
                    s for s in event.samples if not scope.allows(sensor, milliseconds(s.time))
                ]
            return bool(event.samples)
        refused.add(person)
        if not batch.is_reread:
            batch.refuse(record, InvalidRecord(*REFUSAL, b"", person))
        return False

    if due:
        intake.refused += intake.keep_where(is_kept, among=[at for at, _ in due.values()])
        # The message that accepts the sender again is on another topic, and may be read later.
        ENROLMENT.mark_excluded(commit, topic, refused)
