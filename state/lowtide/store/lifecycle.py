"""What happens to all of a participant's state at once. Each function loops over `TABLES`."""

from __future__ import annotations

import dataclasses
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec.structs import replace

from lowtide.events import topics
from lowtide.events.consent import DAILY_FEATURES
from lowtide.events.inputs import TASKS
from lowtide.events.outputs import score_key

from .alerts import ALERTS
from .archived import ARCHIVED
from .commit import Commit, Conflict, Outgoing
from .erasures import Erasure, note_erasure
from .features import FEATURES, OUTDATED, has_days
from .gateway import CALL_STATES
from .imported import IMPORTED
from .job import BEHAVIOR_HISTORY, JOB_STATE
from .links import LINKS, SENT, request_revocations
from .migrations import migrate_posts_of
from .notifications import DELIVERIES
from .participants import AUDIT_DETAILS, ENROLMENT, LABELS, EarlierConsent
from .partition import Partition
from .posts import DELETED_POSTS, NEW_POSTS, POSTS, TEXT_STATE, TEXTS
from .reader import Reader
from .reviews import OPENINGS, REVIEWS
from .senders import REPORTS, SENDERS, TAKEN_BACK
from .sensors import NAMES, SAMPLES, SENSOR_STATE, current_consent
from .set_aside import SET_ASIDE
from .table import Hash, Narrowing, Summary, Table
from .waiting_posts import WAITING_POSTS

TABLES: tuple[Table[Any], ...] = (
    *(ENROLMENT, FEATURES, OUTDATED, NAMES, SAMPLES, SENSOR_STATE, ARCHIVED, IMPORTED),
    *(POSTS, WAITING_POSTS, TEXTS, NEW_POSTS, DELETED_POSTS, TEXT_STATE),
    *(LABELS, JOB_STATE, BEHAVIOR_HISTORY),
    *(ALERTS, REVIEWS, OPENINGS, DELIVERIES, LINKS, SENT, CALL_STATES, AUDIT_DETAILS),
    *(SENDERS, REPORTS, TAKEN_BACK),
    SET_ASIDE,
)
"""Every kind of state about a participant."""

_READ_HASHES = """
local found = {}
for at, key in ipairs(KEYS) do found[at] = redis.call('HGETALL', key) end
return found
"""


def withdraw(commit: Commit, participant: str) -> None:
    """Erase a participant, record that they have withdrawn, and leave their tokens to be revoked.

    The commit raises Conflict if the job or a new link changes their state before it runs.
    """
    request_revocations(commit, LINKS.accounts(commit, participant))
    for topic, key in published(commit, participant):
        commit.publish_latest(Outgoing(topic, key, None))
    # Kafka may hold scores that Redis has lost.
    for task in TASKS:
        for kind in ("text", "behavior"):
            commit.publish_latest(Outgoing(topics.SCORES, score_key(participant, kind, task), None))
    _remove(commit, participant)
    ENROLMENT.unmark(commit, participant)
    commit.put(commit.keys.withdrawn, {commit.marker(participant): b"1"})
    note_erasure(commit, Erasure("withdrawal", commit.marker(participant)))


def narrow(commit: Commit, participant: str, narrowing: Narrowing) -> None:
    """Hide what a changed consent excludes, and bring back what it covers again.

    The new enrolment must be in the commit. What is hidden stays until `expire` erases it.
    """
    if has_days(commit, participant) or TEXT_STATE.get(commit, participant, TEXT_STATE.field):
        enrolment = ENROLMENT.of(commit, participant)
        if narrowing.old_consent.exceeds(narrowing.consent):
            ended = EarlierConsent.of(narrowing.old_consent, narrowing.log_time)
            enrolment = replace(enrolment, earlier=(*enrolment.earlier, ended))
            ENROLMENT.save(commit, {participant: enrolment})
        note_erasure(commit, Erasure("enrolment", commit.marker(participant), enrolment=enrolment))
    if len(imported := IMPORTED.days(commit, participant)):
        days = np.union1d(narrowing.days, imported)
        narrowing = dataclasses.replace(narrowing, days=days, other_sources=(DAILY_FEATURES,))
    for table in TABLES:
        table.cut(commit, participant, narrowing)


def expire(commit: Commit, participant: str, timezone: str, before: int) -> None:
    """Erase what has been hidden since before a time, in Unix milliseconds.

    It needs no lease. The commit raises Conflict if the enrolment changes before it runs.
    """
    enrolment = ENROLMENT.of(commit, participant)
    earlier = tuple(each for each in enrolment.earlier if each.ended_at >= before)
    if earlier != enrolment.earlier:
        ENROLMENT.watch(commit, participant)
        ENROLMENT.save(commit, {participant: replace(enrolment, earlier=earlier)})
        consents = [current_consent(commit, participant, timezone), *(e.consent() for e in earlier)]
        for table in TABLES:
            table.expire(commit, participant, consents)


def rebuild(commit: Commit, participant: str) -> None:
    """Have the next ticks work out again all that comes from a participant's samples and posts."""
    for table in TABLES:
        table.rebuild(commit, participant)


def published(source: Reader, participant: str) -> list[tuple[str, str]]:
    """Return the (topic, key) of each of a participant's messages on the compacted topics."""
    return [each for table in TABLES for each in table.published(source, participant)]


def dump(source: Reader, participant: str) -> dict[str, Hash]:
    """Return a participant's hashes by name, as Redis held them at one instant."""
    keys = [table.key(source, participant) for table in TABLES]
    hashes: dict[str, Hash] = {}
    for table, flat in zip(TABLES, source.redis.eval(_READ_HASHES, len(keys), *keys), strict=True):
        if own := table.own_fields(dict(zip(flat[::2], flat[1::2], strict=True))):
            hashes.setdefault(table.name, {}).update(own)
    return hashes


def restore(commit: Commit, participant: str, hashes: dict[str, Hash]) -> None:
    """Write what `dump` has returned, with its indexes, and put the participant on the roster."""
    for table in TABLES:
        if own := table.own_fields(hashes.get(table.name, {})):
            table.restore(commit, participant, own)
            table.index(commit, participant)
    migrate_posts_of(commit, participant)
    commit.add_to_roster([participant])


def move(participant: str, old: Partition, new: Partition) -> None:
    """Take a participant's state to a partition that has the same layouts. Safe to repeat."""
    while True:
        arriving, leaving = new.begin(), old.begin()
        _remove(leaving, participant)  # First, so that it fails if anyone decides after the dump.
        _remove(arriving, participant)  # What an earlier try has left.
        restore(arriving, participant, dump(old, participant))
        with suppress(Conflict):
            arriving.run()
            return leaving.run()


def own_copy(source: Reader, participant: str, timezone: str) -> dict[str, Any]:
    """Return all that is stored about a participant and not hidden, in a form for JSON."""
    consent = current_consent(source, participant, timezone)
    entries = (
        each for table in TABLES for each in table.copy(source, participant, consent).items()
    )
    return {"participant": participant, **dict(entries)}


def summarise(source: Reader, participant: str) -> list[Summary]:
    """Return a phrase for each kind of thing that a withdrawal would erase."""
    return [found for table in TABLES if (found := table.summary(source, participant))]


def _remove(commit: Commit, participant: str) -> None:
    for table in TABLES:
        table.unindex(commit, participant)
        table.delete(commit, participant)
    commit.write("SREM", commit.keys.roster, participant)
