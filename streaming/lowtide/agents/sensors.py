"""Folds sensor events into stored samples, and revises the features of the days they touch."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from lowtide.config import Study
from lowtide.events.columns import SensorColumns
from lowtide.events.decoding import InvalidRecord, encode
from lowtide.events.inputs import Sleep, milliseconds, type_of
from lowtide.features import FeatureSettings
from lowtide.features.catalog import SENSORS
from lowtide.features.declaration import Digest
from lowtide.features.local_days import Calendar
from lowtide.features.participants import Participants
from lowtide.features.samples import pack
from lowtide.features.timeline import STRIDE_DAYS, Ints, Mask, Rows, date_of, spread
from lowtide.store import Commit, Lease
from lowtide.store.features import FeatureStore
from lowtide.store.migrations import migrate
from lowtide.store.progress import Progress

from .features import FeatureConfig, StoredFeatures
from .runtime.agent import Agent
from .runtime.batch import Batch
from .runtime.claims import LogRange
from .runtime.intake import Intake

_SEALED_AT_ONCE = 500
_UPDATED_AT_ONCE = 128
"""People. An update unpacks their whole days, which takes far more memory than the batch does."""


class SensorAgent(Agent):
    """Stores the samples of one device's topic, and keeps their days' features up to date."""

    follows_log_days = True

    def __init__(self, device: str, study: Study, config: FeatureConfig) -> None:
        self._device, self._config = device, config
        self._revision_days = study.revision_days
        self._settings = _feature_settings(study)

    def apply(self, batch: Batch, intake: Intake) -> None:
        self.apply_together([(batch, intake)])

    def apply_together(self, parts: Sequence[tuple[Batch, Intake]]) -> None:
        people = sorted({person for _, intake in parts for person in intake.participants})
        for first in range(0, len(people), _UPDATED_AT_ONCE):
            some = set(people[first : first + _UPDATED_AT_ONCE])
            stored = StoredFeatures(parts[0][0].commit, some, self._config)
            samples: dict[str, Rows] = {}
            for batch, intake in parts:
                rows, refused = _samples(stored, batch, intake.of(some), self._config.digest)
                samples |= rows
                intake.refused += refused
            stored.update(parts[0][0], samples, {})

    def on_claim(self, commit: Commit, progress: Progress, log: LogRange) -> Progress:
        FeatureStore(commit, self._config.catalog.names).declare(commit)
        migrate(commit, self._config.timezone)
        return _under_settings(self._settings, progress)

    def on_log_day(self, lease: Lease, today: int) -> None:
        """Age goes by the log's timestamps, so a rebuild seals at the same points."""
        roster, last_quiet_day = lease.partition.roster(), today - self._revision_days - 1
        for first in range(0, len(roster), _SEALED_AT_ONCE):
            commit, some = lease.begin(), roster[first : first + _SEALED_AT_ONCE]
            StoredFeatures(commit, some, self._config).seal(self._device, last_quiet_day)
            lease.finish(commit, {})


def _samples(
    stored: StoredFeatures, batch: Batch, intake: Intake, digest: Digest
) -> tuple[dict[str, Rows], int]:
    """Return the intake's samples by sensor, and how many messages were refused whole."""
    people, sensors, samples, refused = stored.people, intake.columns.sensors, {}, 0
    slot_by_name = {name: slot for slot, name in enumerate(stored.names)}
    slots = np.zeros(len(intake.events), dtype=np.int64)
    is_wearable = np.zeros(len(slots), dtype=bool)
    for columns in sensors:
        slot_of = map(slot_by_name.__getitem__, columns.participants)
        slots[columns.positions] = np.fromiter(slot_of, np.int64, len(columns.events))
        is_wearable[columns.positions] = columns.is_revisable
    arrivals = np.zeros_like(slots)
    if is_wearable.any():
        arrivals[is_wearable] = _arrivals(slots[is_wearable], people)
    for columns in sensors:
        sensor, positions = SENSORS[columns.name], columns.positions
        rows = _rows(columns, slots[positions], arrivals[positions], digest)
        if people.has_sealed(sensor.name):
            days = Calendar.local_days(rows["time"], people.zones)
            if (sealed := people.is_sealed(days, sensor.name)).any():
                late, whole = _refuse_sealed(batch, intake, positions, days, sealed)
                rows, refused = rows.compress(~late), refused + whole
        samples[sensor.name] = rows
    return samples, refused


def _refuse_sealed(
    batch: Batch, intake: Intake, positions: Ints, days: Ints, sealed: Mask
) -> tuple[Mask, int]:
    """Dead-letter each message's samples for sealed days.

    Returns the refused rows, and how many messages have no others.
    """
    refused, whole, end = sealed.copy(), 0, 0
    for position in positions.tolist():
        event = intake.events[position]
        start, end = end, end + len(event.samples)
        if not sealed[start:end].any():
            continue
        if isinstance(event, Sleep) and event.log_id is not None:
            refused[start:end] = True  # A log is replaced whole or not at all.
        day = date_of(int(days[start:end][sealed[start:end]][0]) % STRIDE_DAYS)
        reason = (
            f"{day} is sealed for {type_of(event)}, so its samples came too late. To accept later "
            "ones, raise `revision_days` or use `keep_samples`; to take these in, also rebuild."
        )
        late = encode(replace(event, samples=list(compress(event.samples, refused[start:end]))))
        batch.refuse(
            intake.records[position], InvalidRecord("sealed_day", reason, late, event.participant)
        )
        whole += bool(refused[start:end].all())
    return refused, whole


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


def _under_settings(settings: dict[str, str], progress: Progress) -> Progress:
    """Return a sensor topic's progress for these feature settings, noting those that changed."""
    before = (
        progress.feature_settings if progress.applied and progress.feature_settings else settings
    )
    changed = {name for name, _ in before.items() ^ settings.items()}
    due = tuple(sorted(changed.union(progress.rebuild_due)))
    return replace(progress, feature_settings=settings, rebuild_due=due)


def _feature_settings(study: Study) -> dict[str, str]:
    """Return what stored days depend on. Defaults are left out, so a release can add settings."""
    chosen = asdict(study.features)
    # A map's path differs between a host and its containers, and the map does not.
    chosen |= {n: Path(chosen[n]).name for n in ("campus_map", "app_categories") if chosen[n]}
    defaults = asdict(FeatureSettings())
    changed = {name: str(value) for name, value in chosen.items() if value != defaults[name]}
    return {"timezone": study.timezone, **changed}
