"""Applies enrolments and zones, which together say which of a person's data may be kept."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from lowtide.config import Study
from lowtide.events.inputs import Enrolment, ParticipantEvent, Timezone, milliseconds
from lowtide.features.participants import Participants
from lowtide.features.revise import NO_DAYS
from lowtide.features.timeline import DAY, STRIDE_DAYS, Ints
from lowtide.store import lifecycle
from lowtide.store.features import FEATURES
from lowtide.store.participants import ENROLMENT, StoredEnrolment
from lowtide.store.sensors import SAMPLES, SENSOR_STATE
from lowtide.store.table import Narrowing

from .features import FeatureConfig, StoredFeatures
from .runtime.batch import Batch

_AROUND = np.arange(-2, 3)
"""A local date is within one of UTC's, and a sample can last into the next."""


def apply_enrolments_and_zones(
    batch: Batch, accepted: Sequence[ParticipantEvent], config: FeatureConfig, study: Study
) -> None:
    """Store both, erase what falls outside, and ask for what now falls inside to be read again."""
    # A rebuild keeps the latest enrolment, so the earlier ones cannot erase anything again.
    kinds = Timezone if batch.is_reread else Timezone | Enrolment
    events = [event for event in accepted if isinstance(event, kinds)]
    commit, names = batch.commit, sorted({event.participant for event in events})
    slots = {name: slot for slot, name in enumerate(names)}
    states, enrolments = SENSOR_STATE.load(commit, names), ENROLMENT.load(commit, names)
    people = Participants([*states.values()], config.timezone)
    before = list(zip(enrolments.values(), people.zones, strict=True))
    moved_from: dict[str, int] = {}
    for event in events:
        person, time = event.participant, milliseconds(event.time)
        if isinstance(event, Timezone) and people.add_zone(slots[person], time, event.zone):
            moved_from[person] = min(time // DAY - 2, moved_from.get(person, STRIDE_DAYS))
        elif isinstance(event, Enrolment) and time >= enrolments[person].time:
            sources = None if event.sources is None else tuple(event.sources)
            enrolments[person] = StoredEnrolment(time, event.start, event.end, event.group, sources)
            ENROLMENT.save(commit, {person: enrolments[person]})
    SENSOR_STATE.save(commit, states)

    stale: defaultdict[str, Ints] = defaultdict(lambda: NO_DAYS)
    narrowed = []
    for slot, person in enumerate(names):
        (old_enrolment, old_zones), enrolment, days = before[slot], enrolments[person], NO_DAYS
        old, new = old_enrolment.consent(old_zones), enrolment.consent(people.zones[slot])
        if enrolment.start and not batch.is_rebuild:
            if new != old:
                days, moved_from[person] = FEATURES.days(commit, person), 0
                narrowing = Narrowing(
                    new,
                    old,
                    states[person],
                    days,
                    config.catalog,
                    study.behavior.window_days,
                    batch.log_time,
                    batch.position,
                )
                lifecycle.narrow(commit, person, narrowing)
                narrowed.append(slot)
            # Before a first enrolment, a study that requires one has refused everything.
            if new.exceeds(old) or (study.enrolment.required and not old_enrolment.start):
                ENROLMENT.request_backfill(commit, person)
        if person not in moved_from:
            continue
        for sensor in states[person].latest.keys() & new.sources:
            held = SAMPLES.days(commit, person, f"{sensor}/")
            near = (held[held >= moved_from[person], None] + _AROUND).ravel()
            stale[sensor] = np.union1d(stale[sensor], np.union1d(near, days) + slot * STRIDE_DAYS)
    StoredFeatures(commit, names, config).update(batch, {}, stale, narrowed)
