"""Converts what earlier releases stored, where no codec can.

A partition's owner calls these once for each topic, at its first claim after the upgrade. A
restore and a move convert posts at once, since what has been erased is known by their new ids.
"""

from __future__ import annotations

from functools import cache, partial
from itertools import compress

import numpy as np
from msgspec.structs import replace

from lowtide.events import topics
from lowtide.events.alerts import Alert, decode_alert
from lowtide.events.decoding import encode
from lowtide.events.outputs import DeadLetter, decode_dead_letter
from lowtide.features.catalog import SENSORS
from lowtide.features.participants import SensorState
from lowtide.features.timeline import WHOLE_DAY

from .alerts import ALERTS, ParticipantAlerts
from .commit import Commit, Outgoing
from .erasures import note_days
from .features import FeatureStore
from .partition import unpublished
from .post_ids import possible_ids, pseudonymous_alert, pseudonymous_id, pseudonymous_letter
from .posts import DELETED_POSTS, POSTS, TEXT_STATE, TEXTS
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
    """Replace the ids that lead to a post's writer, for everyone and in the outbox."""
    for participant in commit.roster():
        migrate_posts_of(commit, participant)
    entries, waiting = unpublished(commit, None)
    if (messages := [_pseudonymous_message(commit, each) for each in waiting]) != waiting:
        commit.write_many("XDEL", commit.keys.outbox, entries)  # An entry cannot be changed.
        for message in messages:
            commit.publish(message)


def migrate_posts_of(commit: Commit, participant: str) -> None:
    """Give a person's posts their `pseudonymous_id`, and deleted ones markers. Safe to repeat."""
    new_id = cache(partial(pseudonymous_id, commit, participant))
    posts = POSTS.all(commit, participant).items()
    if ids := {old: new for old, post in posts if (new := new_id(old, post.time)) != old}:
        for key in (table.key(commit, participant) for table in (POSTS, TEXTS)):
            moved = {old: raw for old, raw in commit.read_all(key).items() if old in ids}
            commit.put(key, dict.fromkeys(moved) | {ids[old]: raw for old, raw in moved.items()})
    state = TEXT_STATE.of(commit, participant)
    if state.last_post:
        time, last = state.last_post
        state.last_post = time, new_id(last, time)
    for reading in state.readings.values():
        for kept in (reading.strongest, reading.latest, reading.runners_up):
            kept[:] = [replace(post, id=new_id(post.id, post.time)) for post in kept]
    if state != TEXT_STATE.of(commit, participant):
        TEXT_STATE.save(commit, {participant: state})
    for post_id, value in DELETED_POSTS.all(commit, participant).items():
        if value == "1":
            DELETED_POSTS.put(commit, participant, {post_id: None})
            for each in possible_ids(commit, participant, post_id):
                DELETED_POSTS.add(commit, participant, each)
    stored = ALERTS.all(commit, participant)
    if (renamed := {id_: pseudonymous_alert(commit, a) for id_, a in stored.items()}) != stored:
        ALERTS.unindex(commit, participant)
        ALERTS.put(commit, participant, renamed)
        ALERTS.index(commit, participant)
    alerts = ParticipantAlerts(commit, participant)
    for alert in renamed.values():
        alerts.revise(alert)


def _pseudonymous_message(commit: Commit, message: Outgoing) -> Outgoing:
    old: Alert | DeadLetter
    new: Alert | DeadLetter
    if message.value and message.topic in topics.ALERTS:
        new = pseudonymous_alert(commit, old := decode_alert(message.value))
    elif message.value and message.topic == topics.DEAD_LETTERS:
        new = pseudonymous_letter(commit, old := decode_dead_letter(message.value))
    else:
        return message
    return message if new == old else message._replace(value=encode(new))


def _split_by_sensor(commit: Commit, participant: str, state: SensorState, device: str) -> None:
    """Format version 1 sealed a day for a whole device. Give it to the sensors that have values."""
    runs = state.sealed_days.pop(device)
    days = [day for first, last in runs for day in range(first, last + 1)]
    for sensor in (name for name in state.latest if SENSORS[name].device == device):
        features = FeatureStore(commit, [f"{sensor}_coverage_share"])
        coverage = features.read([(commit, participant)], np.array(days))[0][:, WHOLE_DAY, 0]
        state.add_sealed(sensor, compress(days, ~np.isnan(coverage)))
