"""Converts what earlier releases stored, where no codec can.

A partition's owner calls these once for each topic, at its first claim after the upgrade.
"""

from __future__ import annotations

from itertools import compress

import numpy as np

from lowtide.features.catalog import SENSORS
from lowtide.features.participants import SensorState
from lowtide.features.timeline import WHOLE_DAY

from .alerts import ALERTS, ParticipantAlerts
from .commit import Commit
from .erasures import note_days
from .features import FeatureStore
from .posts import DELETED_POSTS
from .sensors import SAMPLES, SENSOR_STATE


def migrate_erasures(commit: Commit) -> None:
    """Have the next purge reach the compacted topics, since no earlier erasure was noted."""
    note_days(commit, [0])


def migrate_alerts(commit: Commit) -> None:
    """Index each participant's alerts."""
    for participant in commit.roster():
        ALERTS.index(commit, participant)


def migrate_samples(commit: Commit, device: str, *, is_log_whole: bool) -> None:
    """Let a device's sealed days be computed again, if Kafka still has all of their samples."""
    sensors = [sensor for sensor in SENSORS.values() if sensor.device == device]
    for participant, state in SENSOR_STATE.everyones(commit):
        if device in state.sealed_days:
            _split_by_sensor(commit, participant, state, device)
        for sensor in sensors if is_log_whole else ():
            if state.sealed_days.pop(sensor.name, None):
                # Their totals hold the sealed days, which would then count twice.
                models = (
                    f"{model.name}/{part}" for model in sensor.cross_day_models for part in "01"
                )
                SAMPLES.put(commit, participant, dict.fromkeys(models))
        if state != SensorState():
            SENSOR_STATE.save(commit, {participant: state})


def migrate_posts(commit: Commit) -> None:
    """Put markers in the place of deleted posts' ids, which may be their addresses."""
    for participant in commit.roster():
        for post_id, value in DELETED_POSTS.all(commit, participant).items():
            if value == "1":
                DELETED_POSTS.put(commit, participant, {post_id: None})
                DELETED_POSTS.add(commit, participant, post_id)
        alerts = ParticipantAlerts(commit, participant)
        for alert in ALERTS.all(commit, participant).values():
            alerts.revise(alert)


def _split_by_sensor(commit: Commit, participant: str, state: SensorState, device: str) -> None:
    """Format version 1 sealed a day for a whole device. Give it to the sensors that have values."""
    runs = state.sealed_days.pop(device)
    days = [day for first, last in runs for day in range(first, last + 1)]
    for sensor in (name for name in state.latest if SENSORS[name].device == device):
        features = FeatureStore(commit, [f"{sensor}_coverage_share"])
        coverage = features.read([(commit, participant)], np.array(days))[0][:, WHOLE_DAY, 0]
        state.add_sealed(sensor, compress(days, ~np.isnan(coverage)))
