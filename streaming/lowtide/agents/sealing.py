"""Seals the days that have received nothing for a while, and deletes their raw samples.

Age goes by the log's timestamps, never the wall clock, so a rebuild seals at the same points.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lowtide.features.catalog import SENSORS
from lowtide.features.declaration import Sensor
from lowtide.features.local_days import Calendar
from lowtide.features.timeline import DAY, STRIDE_DAYS, Ints
from lowtide.store import Commit, Partition
from lowtide.store.notes import NoteArchive
from lowtide.store.samples import SampleArchive

from .people import People
from .revision import FeatureRules


def seal_quiet_days(
    partition: Partition,
    commit: Commit,
    participants: Sequence[str],
    device: str,
    last_quiet_day: int,
    rules: FeatureRules,
) -> None:
    """Seal a device's days that last got data on or before a day of the log. Safe to repeat."""
    people = People(partition, participants, rules.timezone)
    received = {
        day: log_day
        for slot in range(len(people.names))
        for day, log_day in people.open_days(slot, device).items()
    }
    days = np.array(sorted(received), dtype=np.int64)
    is_due = np.array([received[day] <= last_quiet_day for day in days.tolist()], dtype=bool)
    if not is_due.any():
        return
    people.seal(days[is_due], device)
    people.save(commit)
    sealing, still_open = (
        Calendar(days[is_due], people.zones),
        Calendar(days[~is_due], people.zones),
    )
    slots = np.unique(sealing.days // STRIDE_DAYS)
    for sensor in (sensor for sensor in SENSORS.values() if sensor.device == device):
        archive = SampleArchive(partition, people.names, sensor)
        _delete_samples(archive, commit, people, sensor, sealing, still_open, rules)
        _condense_notes(partition, commit, people, sensor, slots)


def _delete_samples(
    archive: SampleArchive,
    commit: Commit,
    people: People,
    sensor: type[Sensor],
    sealing: Calendar,
    still_open: Calendar,
    rules: FeatureRules,
) -> None:
    before, after = sensor.reach(rules.catalog.settings)
    # The margin takes in what earlier sealed days kept for the sake of these.
    rows = archive.including(sealing.utc_days(before=after, after=before))
    time = rows["time"]
    unwanted = people.is_sealed(Calendar.local_days(time, people.zones), sensor.device)
    unwanted[still_open.file(time - before, time + after + 1).source] = False
    archive.replace(commit, rows.compress(~unwanted), np.unique(time[unwanted] // DAY))


def _condense_notes(
    partition: Partition, commit: Commit, people: People, sensor: type[Sensor], slots: Ints
) -> None:
    for habit in sensor.habits:
        archive = NoteArchive(partition, people.names, habit, slots)
        notes = archive.read()
        archive.write(commit, habit.condense(notes, people.is_sealed(notes["day"], sensor.device)))
