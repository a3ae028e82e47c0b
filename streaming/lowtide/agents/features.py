"""Keeps some people's stored features up to date: read, revise, commit.

A sample's own days are computed in the same commit as the sample and its offset. Other days that
it changes, and those that a zone, an enrolment or a new definition does, are marked as outdated in
that commit. Ticks then compute them a few at a time, since they may be years of the archive.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

import numpy as np

from lowtide.features.catalog import Catalog
from lowtide.features.declaration import Digest
from lowtide.features.participants import Participants, SensorState, zone_history
from lowtide.features.revise import NO_DAYS, Days, plan, revise, union
from lowtide.features.timeline import STRIDE_DAYS, Ints, Rows
from lowtide.store import Commit
from lowtide.store.features import AROUND, FEATURES, OUTDATED, FeatureStore, Outdated, read_records
from lowtide.store.participants import ENROLMENT
from lowtide.store.sensors import SAMPLES, SENSOR_STATE, Writable, find_latest

_DAYS_PER_TICK = 128


@dataclass(frozen=True)
class FeatureConfig:
    """What is fixed for a study: its features, its zone and its hashing."""

    catalog: Catalog
    timezone: str
    digest: Digest


class StoredFeatures:
    """Some participants' samples and features, each in their own partition's commit."""

    def __init__(self, people: Writable, config: FeatureConfig) -> None:
        """Those who share a commit must stand together. A slot is a position in `people`."""
        self.slots, self._config = people, config
        self._states: dict[Commit, dict[str, SensorState]] = {}
        self._consents = []
        for commit, own in groupby(people, itemgetter(0)):
            names = [person for _, person in own]
            read_records(commit, names)
            states = self._states[commit] = SENSOR_STATE.load(commit, names)
            for person, enrolment in ENROLMENT.load(commit, states).items():
                zones = zone_history(config.timezone, states[person])
                self._consents.append(enrolment.consent(zones))
                if enrolment.earlier:  # Saving a day must not bring back what expires meanwhile.
                    ENROLMENT.watch(commit, person)
        in_order = [state for states in self._states.values() for state in states.values()]
        self.people = Participants(in_order, config.timezone, self._consents)

    def update(
        self,
        positions: Mapping[Commit, int],
        samples: Mapping[str, Rows],
        stale: Mapping[str, Ints],
        every_day_of: Iterable[int] = (),
    ) -> None:
        """Add samples, compute their days and the `stale` ones, and store and publish the result.

        What a silence means is judged anew on all stored days of the slots in `every_day_of`.
        """
        people, catalog = self.slots, self._config.catalog
        features = FeatureStore(people[0][0], catalog.names, catalog.epochs)
        planned = plan(self.people, catalog, samples, stale)
        slots = {*every_day_of, *planned.new_sources.tolist()}
        all_days = (FEATURES.days(*people[slot]) + slot * STRIDE_DAYS for slot in slots)
        days, summarised = union(planned.days, *all_days), planned.summaries
        before = features.read(people, days)
        stored = Days(
            days,
            before[0],
            SAMPLES.load(people, planned.sample_days, planned.within),
            SAMPLES.load_summaries(people, summarised),
        )

        revision = revise(planned, stored, self._config.digest)

        revised = revision.revised
        for sensor, changed in revision.changed_samples.items():
            SAMPLES.save(people, sensor, revised.samples[sensor], changed)
            self.people.record_latest(sensor, planned.samples[sensor]["time"])
        for model, summaries in revised.summaries.items():
            SAMPLES.save_summaries(people, model, summaries, summarised[model])
        features.update(people, days, before, revised.values, [positions[c] for c, _ in people])
        for commit, states in self._states.items():
            SENSOR_STATE.save(commit, states)
        for sensor, some in revision.stale.items():
            self._mark_outdated(sensor, self.people.revisable(some, sensor))

    def catch_up(self, position: int) -> None:
        """Compute as many of these people's outdated days as fit in a tick. They share a commit."""
        ((commit, states),) = self._states.items()
        stale: defaultdict[str, Ints] = defaultdict(lambda: NO_DAYS)
        room, listed = _DAYS_PER_TICK, []
        for slot, (person, outdated) in enumerate(OUTDATED.load(commit, states).items()):
            if room <= 0:
                break
            if outdated.since:
                self._list_days(slot, outdated)
                listed.append(slot)
            for sensor, days in outdated.days.items():
                due = np.array(days[:room], dtype=np.int64) + slot * STRIDE_DAYS
                stale[sensor] = np.union1d(stale[sensor], due)
            most = max(map(len, outdated.days.values()), default=0)
            outdated.days = {sensor: days[room:] for sensor, days in outdated.days.items()}
            OUTDATED.replace(commit, person, outdated)
            room -= most
        self.update({commit: position}, {}, stale, listed)

    def _list_days(self, slot: int, outdated: Outdated) -> None:
        (commit, person), consent = self.slots[slot], self._consents[slot]
        state, computed = self.people.states[slot], FEATURES.days(commit, person)
        state.latest = find_latest(commit, person, state, consent)
        held = SAMPLES.days_by_sensor(commit, person)
        for sensor, first in outdated.since.items():
            if sensor in held and sensor in consent.sources:
                days = np.union1d((held[sensor][:, None] + AROUND).ravel(), computed)
                outdated.add(sensor, days[(days >= first) & consent.covers(days)].tolist())
        outdated.since = {}

    def _mark_outdated(self, sensor: str, days: Ints) -> None:
        slots, local = np.divmod(days, STRIDE_DAYS)
        for slot in np.unique(slots).tolist():
            commit, person = self.slots[slot]
            outdated = OUTDATED.of(commit, person)
            outdated.add(sensor, local[slots == slot].tolist())
            OUTDATED.replace(commit, person, outdated)
