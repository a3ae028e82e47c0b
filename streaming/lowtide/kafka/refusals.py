"""The Kafka records that input becomes when it is refused."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from lowtide.events import topics
from lowtide.events.decoding import InvalidRecord, encode
from lowtide.events.legible import Legible, RefusedPost, copies
from lowtide.events.outputs import DeadLetter, Origin

from .writer import ProducerRecord


def refusal_records(refusal: InvalidRecord, origin: Origin) -> Iterator[ProducerRecord]:
    """Yield the dead letter, and the copies that have a worker read the input for urgency."""
    letter = encode(DeadLetter.of(refusal, origin))
    yield ProducerRecord(topics.DEAD_LETTERS, refusal.participant, letter)
    yield from copy_records(refusal.legible)


def copy_records(events: Iterable[Legible]) -> Iterator[ProducerRecord]:
    for event in events:
        for value in copies(event):
            yield ProducerRecord(topic_of(event), event.participant, value)


def topic_of(event: Legible) -> str:
    return topics.POSTS if isinstance(event, RefusedPost) else topics.PARTICIPANTS
