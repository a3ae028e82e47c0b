"""Hands a page's events and refusals to Kafka."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from lowtide.events import topics
from lowtide.events.decoding import InvalidRecord, decode, encode, encode_input
from lowtide.events.inputs import Event
from lowtide.events.outputs import Origin
from lowtide.kafka.writer import ProducerRecord, SharedWriter, refusal_records
from lowtide.monitoring.metrics import POLLED_EVENTS, POLLER_REFUSALS

from .connector import Page, PollError


class KafkaDown(PollError):
    def __init__(self) -> None:
        super().__init__("Kafka did not take the data, which will be fetched again.")


def send_page(
    writer: SharedWriter, service: str, page: Page, now: int, without: Collection[str] = ()
) -> None:
    """Return once Kafka has the page, less the participants in `without`, or raise KafkaDown.

    An invalid event or sample becomes a dead letter, and the rest is sent.
    """
    refused, records = list(page.refused), []
    for event in page.events:
        if event.participant not in without:
            for checked in _checked(event, now):
                if isinstance(checked, InvalidRecord):
                    refused.append(checked._replace(participant=event.participant))
                else:
                    records.append(checked)
    origin = Origin(file=service)
    refused = [each for each in refused if each.participant not in without]
    dead = [record for each in refused for record in refusal_records(each, origin)]
    try:
        writer.write([*records, *dead])
    except OSError:
        raise KafkaDown from None
    POLLED_EVENTS.labels(service).inc(len(records))
    POLLER_REFUSALS.labels(service).inc(len(refused))


def _checked(event: Event, now: int) -> Iterator[ProducerRecord | InvalidRecord]:
    value = encode_input(event)
    usable, invalid = decode(value, now)
    yield from invalid
    if usable:
        value = encode(usable) if invalid else value
        yield ProducerRecord(topics.TOPIC_OF[type(usable)], usable.participant, value)
