"""Converts what earlier releases stored, where no codec can.

A partition's owner calls these once for each topic, at its first claim after the upgrade. A
restore and a move convert posts at once, since what has been erased is known by their new ids.
"""

from __future__ import annotations

from datetime import date
from functools import cache, partial
from itertools import compress
from zoneinfo import ZoneInfo

import numpy as np
from msgspec.structs import replace

from lowtide.events import topics
from lowtide.events.alerts import Alert, UrgentQuestionnaire, decode_alert
from lowtide.events.decoding import encode
from lowtide.events.inputs import milliseconds, moment
from lowtide.events.label_dates import LabelTime
from lowtide.events.outputs import DeadLetter, decode_dead_letter
from lowtide.features.catalog import SENSORS
from lowtide.features.participants import SensorState
from lowtide.features.timeline import WHOLE_DAY

from .alerts import ALERTS, ParticipantAlerts
from .commit import Commit, Outgoing
from .erasures import note_days
from .features import FeatureStore
from .participants import AUDIT_DETAILS, Labels
from .partition import unpublished
from .post_ids import possible_ids, pseudonymous_alert, pseudonymous_id, pseudonymous_letter
from .posts import DELETED_POSTS, POSTS, TEXT_STATE, TEXTS
from .sensors import SAMPLES, SENSOR_STATE

_AUDITED_WITHIN_MS = 2_000


def migrate_erasures(commit: Commit) -> None:
    """Have the next purge reach the compacted topics, since no earlier erasure was noted."""
    note_days(commit, [0])


def migrate_alerts(commit: Commit) -> None:
    """Index each participant's alerts."""
    for participant in commit.roster():
        ALERTS.index(commit, participant)


def migrate_labels(alerts: ParticipantAlerts, labels: Labels, timezone: str) -> list[LabelTime]:
    """Give their `date` to those of a person's `labels` that had only a date and got only a time.

    That was noon in the study's zone, or a few milliseconds later. For today's date the console
    took the present time, which is that of an audit entry. Returns when each label was answered,
    and each urgent questionnaire, which may be no label.
    """
    audited = [int(us) // 1000 for us in AUDIT_DETAILS.fields(alerts.commit, alerts.participant)]

    def given(time: int) -> date | None:
        local = moment(time).astimezone(ZoneInfo(timezone))
        is_noon = (local.hour, local.minute, local.second) == (12, 0, 0)
        is_typed = any(0 <= each - time < _AUDITED_WITHIN_MS for each in audited)
        return local.date() if time and (is_noon or is_typed) else None

    events = (each for alert in alerts.on_questionnaires() for each in alert.evidence.events)
    forms = (each for each in events if isinstance(each, UrgentQuestionnaire))
    times = (milliseconds(each.time) for form in forms for each in (form, *form.earlier))
    found = [LabelTime(time, given(time)) for time in times]
    for answers in labels.answers.values():
        answers[:] = (replace(each, date=each.date or given(each.time)) for each in answers)
        found += (LabelTime(each.time, each.date, each.utc_offset_s) for each in answers)
    return found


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
