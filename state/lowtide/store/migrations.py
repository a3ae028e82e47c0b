"""Converts what format version 1 stored, where no codec can: it sealed a day for a whole device."""

from __future__ import annotations

from itertools import compress

import numpy as np

from lowtide.features.local_days import Calendar
from lowtide.features.participants import SensorState, zone_history
from lowtide.features.timeline import WHOLE_DAY, Mask

from .commit import Commit
from .features import FeatureStore
from .sensors import SAMPLES, SENSOR_STATE

_SENSORS_OF = {"phone": ("screen", "call", "bluetooth", "location"), "fitbit": ("steps", "sleep")}


def migrate(commit: Commit, timezone: str) -> None:
    """Bring a partition to the present format. Its owner calls this before it applies a record."""
    for participant, state in SENSOR_STATE.everyones(commit):
        if _SENSORS_OF.keys() & {*state.open_days, *state.sealed_days}:
            _split_days_by_sensor(commit, participant, state, timezone)
            SENSOR_STATE.save(commit, {participant: state})


def _split_days_by_sensor(
    commit: Commit, participant: str, state: SensorState, timezone: str
) -> None:
    """Give a device's open and sealed days to those of its sensors that have data on them."""
    for device, sensors in _SENSORS_OF.items():
        waiting = state.open_days.pop(device, {})
        runs = state.sealed_days.pop(device, [])
        days = sorted({*waiting, *(day for first, last in runs for day in range(first, last + 1))})
        if not days:
            continue
        calendar = Calendar(np.array(days, dtype=np.int64), [zone_history(timezone, state.zones)])
        for sensor in state.latest.keys() & sensors:
            own = list(compress(days, _has_data(commit, participant, sensor, calendar)))
            state.open_days[sensor] = {day: waiting[day] for day in own if day in waiting}
            state.add_sealed(sensor, (day for day in own if day not in waiting))


def _has_data(commit: Commit, participant: str, sensor: str, calendar: Calendar) -> Mask:
    features = FeatureStore(commit, [f"{sensor}_coverage_share"])
    coverage = features.read([participant], calendar.days)[0][:, WHOLE_DAY, 0]
    rows = SAMPLES.of(commit, participant, sensor)
    has_data: Mask = ~np.isnan(coverage)
    has_data[calendar.holds_any(rows["time"])] = True
    return has_data
