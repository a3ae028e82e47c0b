"""Folds sensor events into stored samples, and revises the features of the days they touch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from lowtide.events import topics
from lowtide.events.columns import SensorColumns
from lowtide.events.inputs import milliseconds
from lowtide.features.catalog import SENSORS
from lowtide.features.declaration import Digest
from lowtide.features.participants import Participants
from lowtide.features.samples import pack
from lowtide.features.timeline import Ints, Rows, spread
from lowtide.store import Commit, Lease
from lowtide.store.features import FEATURES, OUTDATED, FeatureStore
from lowtide.store.migrations import migrate_samples
from lowtide.store.progress import Progress
from lowtide.store.sensors import NAMES

from .features import FeatureConfig, StoredFeatures
from .runtime.agent import Agent
from .runtime.batch import Batch
from .runtime.claims import LogRange
from .runtime.intake import Intake

_PEOPLE_PER_TICK = 32
_UPDATED_AT_ONCE = 128
"""People. An update unpacks their whole days, which takes far more memory than the batch does."""


class SensorAgent(Agent):
    """Stores the samples of one device's topic, and keeps their days' features up to date."""

    def __init__(self, device: str, config: FeatureConfig) -> None:
        self._device, self._config = device, config
        versions = config.catalog.versions(config.timezone).items()
        self._versions = {name: each for name, each in versions if SENSORS[name].device == device}

    def apply(self, batch: Batch, intake: Intake) -> None:
        self.apply_together([(batch, intake)])

    def apply_together(self, parts: Sequence[tuple[Batch, Intake]]) -> None:
        people = sorted({person for _, intake in parts for person in intake.participants})
        batch = parts[0][0]
        for first in range(0, len(people), _UPDATED_AT_ONCE):
            some = set(people[first : first + _UPDATED_AT_ONCE])
            stored = StoredFeatures(batch.commit, some, self._config)
            samples: dict[str, Rows] = {}
            for _, intake in parts:
                samples |= _samples(batch.commit, stored, intake.of(some), self._config.digest)
            stored.update(batch.position, samples, {})

    def on_upgrade(self, commit: Commit, progress: Progress, log: LogRange) -> Progress:
        migrate_samples(commit, self._device, is_log_whole=not progress.needs_more_than(log.start))
        return progress.rewound_to(log.start)

    def on_claim(self, commit: Commit, progress: Progress, log: LogRange) -> Progress:
        FeatureStore(commit, self._config.catalog.names).declare(commit)
        if changed := dict(self._versions.items() - progress.versions.items()):
            for participant in commit.roster():
                FEATURES.rebuild(commit, participant, changed)
        return replace(progress, versions=self._versions)

    def on_tick(self, lease: Lease) -> bool:
        """Compute outdated days, but not while an upgrade has yet to bring their samples back."""
        if not all(lease.progress[topic].has_all_input for topic in topics.DEVICES):
            return False
        if not (people := OUTDATED.some(lease.partition, _PEOPLE_PER_TICK)):
            return False
        StoredFeatures(commit := lease.begin(), people, self._config).catch_up(lease.position)
        lease.finish(commit, {})
        return True


def _samples(
    commit: Commit, stored: StoredFeatures, intake: Intake, digest: Digest
) -> dict[str, Rows]:
    """Return the intake's samples by sensor, and store the names that their hashes stand for."""
    sensors, samples = intake.columns.sensors, {}
    slot_by_name = {name: slot for slot, name in enumerate(stored.names)}
    slots = np.zeros(len(intake.events), dtype=np.int64)
    is_wearable = np.zeros(len(slots), dtype=bool)
    for columns in sensors:
        slot_of = map(slot_by_name.__getitem__, columns.participants)
        slots[columns.positions] = np.fromiter(slot_of, np.int64, len(columns.events))
        is_wearable[columns.positions] = columns.is_revisable
    arrivals = np.zeros_like(slots)
    if is_wearable.any():
        arrivals[is_wearable] = _arrivals(slots[is_wearable], stored.people)
    for columns in sensors:
        name, own = columns.name, slots[columns.positions]
        rows = samples[name] = _rows(columns, own, arrivals[columns.positions], digest)
        if named := SENSORS[name].named:
            found = (
                columns.per_sample(own).tolist(),
                rows[named].tolist(),
                columns.of_samples(named),
            )
            for slot, key, plain in set(zip(*found, strict=True)):
                NAMES.add(commit, stored.names[slot], name, {key: plain.casefold()})
    return samples


def _rows(columns: SensorColumns, slots: Ints, arrivals: Ints, digest: Digest) -> Rows:
    """Lay the samples of one sensor out as rows, given each event's slot and arrival."""
    events = columns.events

    def shared(values: list[Any]) -> Any:
        return columns.per_sample(np.array(values, dtype=object)).tolist()

    def field(name: str) -> Any:
        match name:
            case "time":
                return columns.times
            case "arrival":
                return columns.per_sample(arrivals)
            case "revised_at":
                times = [milliseconds(e.revised_at) if e.revised_at else 0 for e in events]
                return columns.per_sample(np.fromiter(times, np.int64, len(times)))
            case "log_id":
                return shared([event.log_id for event in events])
            case "source" if any(sources := [event.source for event in events]):
                pairs = zip(columns.of_samples(name), shared(sources), strict=True)
                return [own or of_message for own, of_message in pairs]
        return columns.of_samples(name)

    return pack(SENSORS[columns.name], columns.per_sample(slots), field, digest)


def _arrivals(slots: Ints, people: Participants) -> Ints:
    """Number each person's wearable messages in the order of the log, whatever the batches."""
    counts = np.bincount(slots, minlength=len(people.states))
    first = np.array([record.arrivals + 1 for record in people.states], dtype=np.int64)
    for record, count in zip(people.states, counts.tolist(), strict=True):
        record.arrivals += count
    numbers = np.empty_like(slots)
    numbers[np.argsort(slots, kind="stable")] = spread(first, counts)[1]
    return numbers
