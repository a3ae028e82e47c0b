"""Folds sensor events into stored samples, and revises the features of the days they touch."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np
from msgspec.structs import replace

from lowtide.events import topics
from lowtide.events.columns import SensorColumns
from lowtide.features.catalog import SENSORS
from lowtide.features.declaration import Digest
from lowtide.features.participants import SensorState
from lowtide.features.samples import between, in_time_order
from lowtide.features.timeline import STRIDE, Ints, Rows, bytes_of, join_rows, members
from lowtide.senders.samples import SampleRecorder
from lowtide.store import Commit, Lease, Store
from lowtide.store.features import FEATURES, OUTDATED, FeatureStore
from lowtide.store.migrations import migrate_samples
from lowtide.store.progress import Progress
from lowtide.store.sensors import NAMES, Writable

from .features import FeatureConfig, StoredFeatures
from .imported import take_daily_features
from .runtime.agent import Agent
from .runtime.batch import Batch
from .runtime.claims import LogRange
from .runtime.intake import Intake

_LARGEST_KEPT_BLOCK = 31 << 20
_PEOPLE_PER_TICK = 32
_UPDATED_AT_ONCE = 128
"""People. An update unpacks their whole days, which takes far more memory than the batch does."""


class SensorAgent(Agent):
    """Stores the samples of one device's topic, and keeps their days' features up to date."""

    def __init__(self, device: str, config: FeatureConfig, store: Store) -> None:
        self._device, self._config, self._store = device, config, store
        versions = config.catalog.versions(config.timezone).items()
        self._versions = {name: each for name, each in versions if SENSORS[name].device == device}

    def apply(self, batch: Batch, intake: Intake) -> None:
        self.apply_together([(batch, intake)])

    def apply_together(self, parts: Sequence[tuple[Batch, Intake]]) -> None:
        _keep_freed_memory()
        take_daily_features(parts, self._store, self._config)
        positions = {batch.commit: batch.position for batch, _ in parts}
        by_commit: dict[Commit, set[str]] = {commit: set() for commit in positions}
        for batch, intake in parts:
            by_commit[batch.commit] |= intake.participants
        people = [(commit, name) for commit, names in by_commit.items() for name in sorted(names)]
        groups = [
            StoredFeatures(people[first : first + _UPDATED_AT_ONCE], self._config)
            for first in range(0, len(people), _UPDATED_AT_ONCE)
        ]
        states = [state for group in groups for state in group.people.states]
        intakes = [intake for _, intake in parts]
        recorder = SampleRecorder(people, {batch.commit: batch.log_time for batch, _ in parts})
        samples = _samples(
            _by_sensor(intakes, people), people, states, self._config.digest, recorder
        )
        for intake in intakes:
            intake.release()
        for number, group in enumerate(groups):
            group.update(positions, _of_group(samples, number), {})

    def on_upgrade(self, commit: Commit, progress: Progress, log: LogRange) -> Progress:
        migrate_samples(commit, self._device, is_log_whole=not progress.needs_more_than(log.start))
        return progress.rewound_to(log.start)

    def on_claim(self, commit: Commit, progress: Progress, log: LogRange) -> Progress:
        catalog = self._config.catalog
        FeatureStore(commit, catalog.names, catalog.epochs).declare(commit)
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
        commit = lease.begin()
        stored = StoredFeatures([(commit, person) for person in sorted(people)], self._config)
        stored.catch_up(lease.position)
        lease.finish(commit, {})
        return True


@cache
def _keep_freed_memory() -> None:
    """Free one large block, after which glibc keeps smaller ones for use again.

    Otherwise each batch spends a sixth of its time on having the kernel clear new pages.
    """
    bytes(_LARGEST_KEPT_BLOCK)


def _by_sensor(intakes: Sequence[Intake], people: Writable) -> list[SensorColumns]:
    """Join the intakes' columns, with slots for `whose`. Each person's positions stay in order."""
    slot_of = {name: slot for slot, (_, name) in enumerate(people)}
    parts: defaultdict[str, list[SensorColumns]] = defaultdict(list)
    for intake in intakes:
        slots = np.array([slot_of[name] for name in intake.columns.participants], np.int64)
        for own in intake.columns.sensors:
            parts[own.name].append(dataclasses.replace(own, whose=slots[own.whose]))
    return [SensorColumns.joined(own) for own in parts.values()]


def _samples(
    sensors: Sequence[SensorColumns],
    people: Writable,
    states: Sequence[SensorState],
    digest: Digest,
    recorder: SampleRecorder,
) -> dict[str, Rows]:
    """Return each sensor's samples in order of time, and store the names behind their hashes."""
    samples, arrivals = {}, _arrivals([each for each in sensors if each.is_revisable], states)
    for columns in (each for each in sensors if each.samples):
        name = columns.name
        rows = columns.rows(arrivals.get(name), digest)
        recorder.add(columns, rows)
        if named := SENSORS[name].named:
            slots = columns.per_sample(columns.whose).tolist()
            found = zip(slots, rows[named].tolist(), strict=True)
            names: defaultdict[int, dict[int, str]] = defaultdict(dict)
            for (slot, key), plain in dict(
                zip(found, columns.of_samples(named), strict=True)
            ).items():
                names[slot][key] = plain.casefold()
            for slot, own in names.items():
                commit, person = people[slot]
                NAMES.add(commit, person, name, own)
        samples[name] = in_time_order(rows)
    return samples


def _of_group(samples: Mapping[str, Rows], number: int) -> dict[str, Rows]:
    """Return the samples of one group of people, on its own time axis."""
    length, own = _UPDATED_AT_ONCE * STRIDE, {}
    for name, rows in samples.items():
        start = np.array([number * length])
        own[name] = between(rows, start, start + length)
        if number:
            own[name] = join_rows([bytes_of(own[name])], rows.dtype)  # A copy.
            own[name]["time"] -= start
    return own


def _arrivals(sensors: Sequence[SensorColumns], states: Sequence[SensorState]) -> dict[str, Ints]:
    """Number each person's wearable messages in the order of the log, whatever the batches."""
    if not sensors:
        return {}
    slots = np.concatenate([each.whose for each in sensors])
    positions = np.concatenate([each.positions for each in sensors])
    counts = np.bincount(slots, minlength=len(states))
    first = np.array([state.arrivals + 1 for state in states], dtype=np.int64)
    for state, count in zip(states, counts.tolist(), strict=True):
        state.arrivals += count
    numbers = np.empty_like(slots)
    numbers[(slots << 32 | positions).argsort()] = members(first, counts)
    parts = np.split(numbers, np.cumsum([len(each.events) for each in sensors[:-1]], dtype=int))
    return {each.name: part for each, part in zip(sensors, parts, strict=True)}
