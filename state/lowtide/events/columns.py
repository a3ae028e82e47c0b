"""Decodes many messages at once, and reads each sensor's samples as columns.

Checks on whole columns only pass the messages that are plainly valid. `decoding` judges every
other one, so the result is the same as that of `decode` on each.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple, get_args

import numpy as np

from lowtide.features.timeline import Ints, Mask

from .decoding import (
    SAFE_AGE_MS,
    InvalidRecord,
    check,
    decode,
    is_representable,
    well_formed,
)
from .inputs import (
    DAY_MS,
    EARLIEST_TIME_MS,
    LATEST_TIME_MS,
    MAX_SAMPLES,
    Revisable,
    SensorEvent,
    milliseconds,
    type_of,
)

_SENSOR_EVENTS = frozenset(get_args(SensorEvent))


class SensorColumns:
    """The events of one sensor in a list of events, with their samples laid end to end."""

    def __init__(self, events: Sequence[Any], positions: list[int]) -> None:
        self.positions = np.fromiter(positions, np.int64, len(positions))
        """Where each of `events` stands in the whole list."""
        self.events = [events[position] for position in positions]
        self.name = type_of(self.events[0])
        self.is_revisable = isinstance(self.events[0], Revisable)
        self.participants: list[str] = [event.participant for event in self.events]
        messages = [event.samples for event in self.events]
        self.counts = np.fromiter(map(len, messages), np.int64, len(messages))
        self._samples = list(chain.from_iterable(messages))
        self.times = np.frombuffer(self._packed_times(), dtype=np.int64)

    def _packed_times(self) -> bytes:
        """Put every sample's time into Unix milliseconds, as `check` would, and pack them."""
        # NumPy would cut a fraction off silently, where this raises.
        pack = struct.Struct(f"{len(self._samples)}q").pack
        try:
            return pack(*self.of_samples("time"))
        except struct.error:
            for sample in self._samples:
                if type(sample.time) is not int:
                    sample.time = milliseconds(sample.time)
            # 0 is as impossible as a time that does not fit.
            return pack(*[t if 0 <= t <= LATEST_TIME_MS else 0 for t in self.of_samples("time")])

    def of_samples(self, field: str) -> list[Any]:
        """Return one field of every sample."""
        return list(map(attrgetter(field), self._samples))

    def per_sample(self, of_events: Any) -> Any:
        """Repeat each event's value for all its samples."""
        return np.repeat(of_events, self.counts)

    def outside(self, first: Any, last: Any) -> Mask:
        """Mark the events with a sample before their time in `first` or after that in `last`."""
        is_out = (self.times < self.per_sample(first)) | (self.times > self.per_sample(last))
        marked = np.zeros(len(self.events), dtype=bool)
        marked[np.searchsorted(self.counts.cumsum(), is_out.nonzero()[0], "right")] = True
        return marked


class Columns(NamedTuple):
    """A list of events, sorted by type."""

    sensors: list[SensorColumns]
    """In the order of each sensor's first event."""
    others: list[int]
    """The positions of all that is no sensor's event."""

    @classmethod
    def of(cls, events: Sequence[Any]) -> Columns:
        by_type: defaultdict[type, list[int]] = defaultdict(list)
        for position, event in enumerate(events):
            by_type[type(event)].append(position)
        return cls(
            [SensorColumns(events, at) for kind, at in by_type.items() if kind in _SENSOR_EVENTS],
            [each for kind, at in by_type.items() if kind not in _SENSOR_EVENTS for each in at],
        )


class Decoded(NamedTuple):
    """What `decode` gives for each of many messages."""

    events: list[Any]
    """One for each message, which is None if nothing of it can be used."""
    refusals: dict[int, list[InvalidRecord]]
    """By position, for the messages that have any."""
    columns: Columns | None
    """The columns of `events`, unless the checks may have changed a sensor's event."""


def decode_all(values: Sequence[bytes | None], now_ms: Ints) -> Decoded:
    """Decode messages, each with its own present time. Never raises."""
    events = well_formed(values)
    columns = Columns.of(events)
    latest = np.minimum(now_ms + DAY_MS, LATEST_TIME_MS)
    doubtful = [at for sensor in columns.sensors for at in _doubtful(sensor, latest)]
    refusals, is_changed = {}, bool(doubtful)
    for at in (*doubtful, *columns.others):
        value, event, now = values[at], events[at], int(now_ms[at])
        events[at], refused = check(event, value, now) if event and value else decode(value, now)
        is_changed |= type(events[at]) in _SENSOR_EVENTS
        if refused:
            refusals[at] = refused
    return Decoded(events, refusals, None if is_changed else columns)


def _doubtful(sensor: SensorColumns, latest: Ints) -> list[int]:
    """Return the positions of a sensor's events that need the full checks."""
    latest = latest[sensor.positions]
    marked = sensor.outside(np.maximum(latest - SAFE_AGE_MS, EARLIEST_TIME_MS), latest)
    marked |= (sensor.counts == 0) | (sensor.counts > MAX_SAMPLES)
    if any(map(str.isspace, sensor.participants)):
        marked |= [participant.isspace() for participant in sensor.participants]
    if sensor.is_revisable:
        revisions = [event.revised_at for event in sensor.events]
        if wrong := {time for time in set(revisions) if time and not is_representable(time)}:
            marked |= [time in wrong for time in revisions]
    positions: list[int] = sensor.positions[marked].tolist()
    return positions
