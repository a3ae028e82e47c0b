"""Keeps some people's stored features up to date: read, revise, commit.

Features are computed in the same commit as their samples and offset, so they are never behind
the offset and there is no queue of dirty days to recover after a crash.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np

from lowtide.features.catalog import SENSORS, Catalog, readers
from lowtide.features.declaration import Digest
from lowtide.features.local_days import Calendar
from lowtide.features.participants import Participants
from lowtide.features.revise import Days, plan, revise
from lowtide.features.timeline import DAY, STRIDE_DAYS, Ints, Rows
from lowtide.store import Commit
from lowtide.store.features import FEATURES, FeatureStore
from lowtide.store.participants import ENROLMENT
from lowtide.store.sensors import SAMPLES, SENSOR_STATE

from .runtime.batch import Batch


@dataclass(frozen=True)
class FeatureConfig:
    """What is fixed for a study: its features, its zone, its hashing and what it never seals."""

    catalog: Catalog
    timezone: str
    digest: Digest
    keep_samples: Collection[str]


class StoredFeatures:
    """Some participants' samples and features in one commit. A slot is a position in `names`."""

    def __init__(self, commit: Commit, participants: Iterable[str], config: FeatureConfig) -> None:
        self._commit, self._config = commit, config
        self.names = sorted(participants)
        self._states = SENSOR_STATE.load(commit, self.names)
        consents = (each.consent(None) for each in ENROLMENT.load(commit, self.names).values())
        dates = [(consent.first_day, consent.last_day) for consent in consents]
        self.people = Participants([*self._states.values()], config.timezone, dates)

    def update(
        self,
        batch: Batch,
        samples: Mapping[str, Rows],
        stale: Mapping[str, Ints],
        every_day_of: Iterable[int] = (),
    ) -> None:
        """Add samples, compute their days and the `stale` ones, and store and publish the result.

        What a silence means is judged anew on all stored days of the slots in `every_day_of`.
        """
        commit, names, catalog = self._commit, self.names, self._config.catalog
        features = FeatureStore(commit, catalog.names)
        planned = plan(self.people, catalog, samples, stale)
        slots = {*every_day_of, *planned.new_sources.tolist()}
        all_days = (FEATURES.days(commit, names[slot]) + slot * STRIDE_DAYS for slot in slots)
        days, summarised = reduce(np.union1d, all_days, planned.days), planned.summaries
        before = features.read(names, days)
        stored = Days(
            days,
            before[0],
            SAMPLES.load(commit, names, planned.sample_days),
            SAMPLES.load_summaries(commit, names, summarised),
        )

        revision = revise(planned, stored, self._config.digest)

        revised, log_day = revision.revised, batch.log_time // DAY
        for sensor, changed in revision.changed_samples.items():
            SAMPLES.save(commit, names, sensor, revised.samples[sensor], changed)
            self.people.record_latest(sensor, planned.samples[sensor]["time"], log_day)
        for model, summaries in revised.summaries.items():
            SAMPLES.save_summaries(commit, names, model, summaries, summarised[model])
        features.update(commit, names, days, before, revised.values, batch.position)
        for opened, renew in ((revision.received, True), (revision.measured, False)):
            for sensor, some in opened.items():
                if sensor not in self._config.keep_samples:
                    self.people.open(some, sensor, log_day, renew=renew)
        if revision.stale:
            self.update(batch, {}, revision.stale)
        else:
            SENSOR_STATE.save(commit, self._states)

    def seal(self, device: str, last_quiet_day: int) -> None:
        """Seal the due days of a device's sensors, and delete their samples. Safe to repeat."""
        # Samples stay while a sensor that reads them has the day open, so such sensors go first.
        for sensor in sorted(SENSORS.values(), key=lambda sensor: not sensor.reads):
            needed_by = [reader.name for reader in readers(sensor.name)]
            if sensor.device != device or {sensor.name, *needed_by} & {*self._config.keep_samples}:
                continue
            days, is_due = self.people.open_days(sensor.name, last_quiet_day)
            for reader in needed_by:
                is_due &= ~np.isin(days, self.people.open_days(reader, last_quiet_day)[0])
            if is_due.any():
                self.people.seal(days[is_due], sensor.name)
                self._delete_sealed(sensor.name, days[is_due], days[~is_due])
                SENSOR_STATE.save(self._commit, self._states)

    def _delete_sealed(self, sensor: str, sealed: Ints, still_open: Ints) -> None:
        commit, names, zones = self._commit, self.names, self.people.zones
        before, after = SENSORS[sensor].reach(self._config.catalog.settings)
        # The margin takes in what earlier sealed days kept for the sake of these.
        utc_days = Calendar(sealed, zones).utc_days(before=after, after=before)
        rows = SAMPLES.load(commit, names, {sensor: utc_days})[sensor]
        time = np.ascontiguousarray(rows["time"])
        unwanted = self.people.is_sealed(Calendar.local_days(time, zones), sensor)
        at = np.flatnonzero(unwanted)
        needed = Calendar(still_open, zones).file(time[at] - before, time[at] + after + 1)
        unwanted[at[needed.source]] = False
        SAMPLES.save(
            commit, names, sensor, rows.compress(~unwanted), np.unique(time[unwanted] // DAY)
        )
        slots = np.unique(sealed // STRIDE_DAYS)
        for model in SENSORS[sensor].cross_day_models:
            summaries = SAMPLES.load_summaries(commit, names, {model.name: slots})[model.name]
            condensed = model.condense(summaries, self.people.is_sealed(summaries["day"], sensor))
            SAMPLES.save_summaries(commit, names, model.name, condensed, slots)
