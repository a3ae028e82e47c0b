"""Keeps out the messages of links and devices that have been taken back."""

from __future__ import annotations

from typing import Any

from lowtide.events.decoding import InvalidRecord
from lowtide.events.inputs import Post
from lowtide.senders.refusing import TakeBacks
from lowtide.store.participants import ENROLMENT
from lowtide.store.senders import REFUSAL, TAKEN_BACK

from .runtime.batch import Batch, ConsumerRecord
from .runtime.intake import Intake


def refuse_taken_back(batch: Batch, topic: str, intake: Intake, timezone: str) -> None:
    """Take them out of `intake`, with dead letters that hold nothing of them."""
    commit, people = batch.commit, [*intake.participants]
    fields = ENROLMENT.field, TAKEN_BACK.field  # One request, since the enrolment is read next.
    found = [*TAKEN_BACK.read(commit, [(person, fields) for person in people])][1::2]
    taken = {
        person: TakeBacks(commit, person, TAKEN_BACK.decode(raw), timezone)
        for person, raw in zip(people, found, strict=True)
        if raw
    }
    if not taken:
        return
    positions, left, refused = [], {}, set()
    for at, (event, record) in enumerate(zip(intake.events, intake.records, strict=True)):
        own = taken.get(event.participant)
        if own and (rest := own.left_of(event, record.timestamp)) is not event:
            positions.append(at)
            left[id(event)] = rest

    def is_kept(event: Any, record: ConsumerRecord) -> bool:
        if rest := left[id(event)]:
            event.samples = rest.samples
        elif isinstance(event, Post) or getattr(event, "sender", None):
            refused.add(event.participant)
            if not batch.is_reread:
                batch.refuse(record, InvalidRecord(*REFUSAL, b"", event.participant))
        return bool(rest)

    intake.refused += intake.keep_where(is_kept, among=positions) if positions else 0
    # The message that accepts a sender again is on another topic, and may be read later.
    ENROLMENT.mark_excluded(commit, topic, refused)
