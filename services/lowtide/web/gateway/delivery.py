"""Hands one request's events and refusals to Kafka, and says what became of them."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from fastapi import HTTPException
from redis import RedisError

from lowtide.events import topics
from lowtide.events.decoding import encode
from lowtide.events.inputs import Event, SensorEvent
from lowtide.events.outputs import Origin
from lowtide.importers import RefusedRow
from lowtide.kafka.refusals import refusal_records
from lowtide.kafka.writer import ProducerRecord, SharedWriter
from lowtide.monitoring.metrics import GATEWAY_REFUSALS
from lowtide.store.study import UnusableState

from .guards import check_count

logger = logging.getLogger(__name__)

_REFUSALS_SHOWN = 100


@dataclass
class Refused:
    item: int
    """The line, or the place in an array, counted from 1."""
    code: str
    reason: str


@dataclass
class Receipt:
    """A sensor event counts once for each sample, and any other event once."""

    accepted: int = 0
    refused: int = 0
    refusals: list[Refused] = field(default_factory=list)
    """The first few. All of them are in the dead letters."""


def deliver(writer: SharedWriter, source: str, items: Iterable[Event | RefusedRow]) -> Receipt:
    """Return once Kafka has every event and dead letter. `source` must hold no secret."""
    receipt, codes = Receipt(), []
    records: list[ProducerRecord] = []
    for item in items:
        if isinstance(item, RefusedRow):
            refusal = item.refusal
            records += refusal_records(refusal, Origin(file=source, line=item.line))
            codes.append(refusal.code)
            receipt.refused += 1
            check_count(receipt.refused, "refused samples")
            if receipt.refused <= _REFUSALS_SHOWN:
                receipt.refusals.append(Refused(item.line, refusal.code, refusal.reason))
        else:
            records.append(
                ProducerRecord(topics.TOPIC_OF[type(item)], item.participant, encode(item))
            )
            receipt.accepted += len(item.samples) if isinstance(item, SensorEvent) else 1
    writer.write(records)
    for code in codes:
        GATEWAY_REFUSALS.labels(code).inc()
    return receipt


@contextmanager
def unavailable_as_503() -> Iterator[None]:
    """Have the sender try again if Kafka or Redis fails. Only the log is told their addresses."""
    try:
        yield
    except (ConnectionError, RedisError, UnusableState) as error:
        # Redis's errors may quote the command, and so a participant's data.
        cause = f"Redis: {type(error).__name__}" if isinstance(error, RedisError) else error
        logger.warning("A request got 503. %s", cause)
        raise HTTPException(
            503, "The data cannot be stored now. Send it all again later.", {"Retry-After": "30"}
        ) from None
