"""Folds sensor events into stored samples, and revises the features of the days they touch."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import chain, repeat
from operator import attrgetter
from typing import Any

import numpy as np

from lowtide.events.inputs import SensorEvent, Sleep, Steps, milliseconds, type_of
from lowtide.features.catalog import SENSORS
from lowtide.features.declaration import Digest
from lowtide.features.samples import pack
from lowtide.features.timeline import Rows

from .batch import Batch
from .intake import Intake
from .revision import FeatureRules, Revision


def apply_samples(batch: Batch, intake: Intake, rules: FeatureRules) -> None:
    by_type: dict[type, list[SensorEvent]] = {}
    for event in intake.events:
        by_type.setdefault(type(event), []).append(event)
    revision = Revision(batch, {event.participant for event in intake.events}, rules)
    for events in by_type.values():
        rows = _rows(events, revision, rules.digest)
        if len(rows):
            revision.add_samples(SENSORS[type_of(events[0])], rows)
    revision.finish()


def _rows(events: Sequence[SensorEvent], revision: Revision, digest: Digest) -> Rows:
    """Lay the samples of one sensor's events out as rows."""
    counts = [len(event.samples) for event in events]
    slots = np.repeat([revision.slots[event.participant] for event in events], counts)
    samples = list(chain.from_iterable(map(attrgetter("samples"), events)))
    return pack(
        SENSORS[type_of(events[0])], slots, partial(_field, events, samples, revision), digest
    )


def _field(
    events: Sequence[Any], samples: Sequence[Any], revision: Revision, name: str
) -> list[Any]:
    """Return one field of every sample. Some fields are the same for a whole message."""
    if name not in ("arrival", "revised_at", "log_id"):
        return list(map(attrgetter(name), samples))
    values = (repeat(_message_field(event, revision, name), len(event.samples)) for event in events)
    return list(chain.from_iterable(values))


def _message_field(event: Steps | Sleep, revision: Revision, name: str) -> Any:
    if name == "arrival":
        person = revision.sensing[event.participant]
        person.arrivals += 1
        return person.arrivals
    if name == "revised_at":
        return event.revised_at and milliseconds(event.revised_at)
    return getattr(event, name)
