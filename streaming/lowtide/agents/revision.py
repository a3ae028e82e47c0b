"""Works out which days a batch touches, computes them again, and stores what changed.

Features are computed in the same commit as their samples and offset, so they are never behind
the offset and there is no queue of dirty days to recover after a crash.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from lowtide.features.catalog import SENSORS, Catalog, Table, is_empty
from lowtide.features.declaration import Digest, Sensor
from lowtide.features.local_days import Calendar
from lowtide.features.offline import zone_history
from lowtide.features.samples import distinct
from lowtide.features.timeline import (
    DAY,
    STRIDE,
    STRIDE_DAYS,
    Ints,
    Rows,
    days_between,
    run_starts,
)
from lowtide.store.features import FeatureArchive
from lowtide.store.records import SENSING
from lowtide.store.samples import SampleArchive

from .batch import Batch
from .feature_messages import feature_messages

_NO_DAYS = np.empty(0, dtype=np.int64)


@dataclass(frozen=True)
class FeatureRules:
    """What is fixed for a study: its features, its zone and its hashing."""

    catalog: Catalog
    timezone: str
    digest: Digest


class Revision:
    """One batch's change to some people's features. Add samples or zones, then `finish`."""

    def __init__(self, batch: Batch, participants: Iterable[str], rules: FeatureRules) -> None:
        self._batch, self._rules, self._catalog = batch, rules, rules.catalog
        self._people = sorted(participants)
        self.slots = {person: slot for slot, person in enumerate(self._people)}
        self.sensing = SENSING.load(batch.partition, self._people)
        self._zones = [zone_history(rules.timezone, s.zones) for s in self.sensing.values()]
        self._samples = {
            name: SampleArchive(batch.partition, self._people, sensor)
            for name, sensor in SENSORS.items()
        }
        self._features = FeatureArchive(batch.partition, self._catalog.names)
        self._stale: dict[str, Ints] = {}

    def add_samples(self, sensor: type[Sensor], rows: Rows) -> None:
        rows = rows.take(np.argsort(rows["time"], kind="stable"))
        time, archive = rows["time"], self._samples[sensor.name]
        margin = sensor.replaces_within
        held = archive.including(days_between(time - margin, time + margin))
        merged = np.concatenate([held, rows])
        kept = distinct(sensor, merged)
        replaced = np.ones(len(merged), dtype=bool)
        replaced[kept] = False
        changed = np.sort(np.concatenate([time, merged["time"][replaced]]), kind="stable")

        # The first and last change of each UTC day stand for all between them.
        opens = run_starts(changed // DAY)
        first, last = changed[opens], changed[np.roll(opens, -1)]
        archive.replace(self._batch.commit, merged.take(kept), first // DAY)
        before, after = sensor.reach(self._catalog.settings)
        touched = Calendar.touching(first - before, last + after + 1, self._zones)
        self._mark_stale(sensor.name, touched.days)
        self._note_receipt(sensor, time, touched)

    def add_zone(self, participant: str, since: int, zone: str) -> None:
        person, slot = self.sensing[participant], self.slots[participant]
        person.zones = sorted({**dict(person.zones), since: zone}.items())
        zones, self._zones[slot] = (
            self._zones[slot],
            zone_history(self._rules.timezone, person.zones),
        )
        if zones == self._zones[slot]:
            return
        for name in person.latest:
            days = self._open_days(slot, SENSORS[name].device)
            days = days[days >= slot * STRIDE_DAYS + since // DAY - 1]
            # Zones lie up to 26 hours apart, so a sample can move by two dates.
            self._mark_stale(name, (days[:, None] + np.arange(-2, 3)).ravel())

    def finish(self) -> None:
        """Add everything to the batch's commit."""
        days = reduce(np.union1d, self._stale.values(), _NO_DAYS)
        if len(days):
            old, revisions = self._features.read(self._people, days)
            new = self._recomputed(days, old)
            same = ((new == old) | (np.isnan(new) & np.isnan(old))).all(axis=(1, 2))
            changed = np.flatnonzero(~same)
            # The position keeps revisions growing even after Redis has gone back in time.
            revised = [max(revisions[row] + 1, self._batch.position) for row in changed]
            self._store(days[changed], new[changed], revised)
        SENSING.save(self._batch.partition, self._batch.commit, self.sensing)

    def _recomputed(self, days: Ints, old: Table) -> Table:
        catalog, table = self._catalog, old.copy()
        for name, stale in self._stale.items():
            sensor, calendar = SENSORS[name], Calendar(stale, self._zones)
            before, after = sensor.reach(catalog.settings)
            rows = self._samples[name].including(calendar.utc_days(before=after, after=before))
            block = catalog.measure(sensor(rows, calendar, catalog.settings))
            table[np.searchsorted(days, stale), :, catalog.blocks[name]] = block
            for day in stale[~is_empty(block)].tolist():
                self._open_days_of(day, sensor).setdefault(day % STRIDE_DAYS, self._log_day)
        supplied = {
            name: np.array([name in s.latest for s in self.sensing.values()])[days // STRIDE_DAYS]
            for name in SENSORS
        }
        catalog.read_silence(table, supplied)
        return table

    def _store(self, days: Ints, table: Table, revisions: list[int]) -> None:
        commit = self._batch.commit
        self._features.write(commit, self._people, days, table, revisions)
        for message in feature_messages(self._people, days, table, revisions, self._catalog.names):
            commit.publish(message)

    def _note_receipt(self, sensor: type[Sensor], time: Ints, calendar: Calendar) -> None:
        for day in calendar.days[np.unique(calendar.day_of(time))].tolist():
            self._open_days_of(day, sensor)[day % STRIDE_DAYS] = self._log_day
        for newest in time[np.roll(run_starts(time // STRIDE), -1)].tolist():
            slot, newest = divmod(newest, STRIDE)
            latest = self.sensing[self._people[slot]].latest
            if sensor.name not in latest:
                # Days without this sensor's samples may now mean zero.
                self._mark_stale(sensor.name, self._open_days(slot, sensor.device))
            latest[sensor.name] = max(newest, latest.get(sensor.name, 0))

    def _mark_stale(self, sensor: str, days: Ints) -> None:
        self._stale[sensor] = np.union1d(self._stale.get(sensor, _NO_DAYS), days)

    def _open_days(self, slot: int, device: str) -> Ints:
        days = self.sensing[self._people[slot]].open_days.get(device, {})
        return np.array(sorted(days), dtype=np.int64) + slot * STRIDE_DAYS

    def _open_days_of(self, day: int, sensor: type[Sensor]) -> dict[int, int]:
        person = self.sensing[self._people[day // STRIDE_DAYS]]
        return person.open_days.setdefault(sensor.device, {})

    @property
    def _log_day(self) -> int:
        return self._batch.log_time // DAY
