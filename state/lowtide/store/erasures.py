"""Notes each erasure, so that the purge reaches it in Kafka and no restore undoes it.

An erasure names people and posts only by their markers.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from lowtide.events.inputs import DAY_MS

from .commit import Commit
from .participants import StoredEnrolment
from .reader import Reader
from .senders import TakenBack


class Erasure(Struct, frozen=True, omit_defaults=True):
    """A withdrawal, a take-back, a deleted or edited post, or a new enrolment. A stored format."""

    kind: Literal["withdrawal", "post", "enrolment", "sender"]
    participant: str
    post: str = ""
    """From `Reader.post_marker`."""
    enrolment: StoredEnrolment | None = None
    revised_at: int = 0
    """For an edit, the revision before which the post's versions are taken back."""
    at: int = 0
    """For an enrolment, when it was applied, by Redis's clock."""
    taken_back: TakenBack | None = None


def note_erasure(commit: Commit, erasure: Erasure) -> None:
    """Leave an erasure for `lowtide archive` to record, and to purge from the compacted topics."""
    seconds, microseconds = commit.redis.time() if erasure.kind != "post" else (0, 0)
    now = seconds * 1000 + microseconds // 1000
    if enrolment := erasure.enrolment:
        erasure = replace(erasure, enrolment=replace(enrolment, group=None), at=now)
    commit.write("SADD", commit.keys.unrecorded, msgspec.json.encode(erasure))
    # A score holds nothing of any one post.
    if erasure.kind in ("withdrawal", "sender") or (enrolment and enrolment.earlier):
        note_days(commit, [now // DAY_MS])


def note_days(commit: Commit, days: Iterable[int]) -> None:
    """Add to `erasure_days`."""
    commit.write_many("SADD", commit.keys.erasure_days, days)


def unrecorded(source: Reader) -> list[Erasure]:
    """Return the erasures that `mark_recorded` has not been given."""
    found = sorted(source.redis.smembers(source.keys.unrecorded))
    return [msgspec.json.decode(each, type=Erasure) for each in found]


def mark_recorded(source: Reader, erasures: Collection[Erasure]) -> None:
    if erasures:
        source.redis.srem(source.keys.unrecorded, *map(msgspec.json.encode, erasures))


def erasure_days(source: Reader) -> list[int]:
    """Return the UTC days of the erasures whose old values a compacted topic may still hold."""
    return sorted(map(int, source.redis.smembers(source.keys.erasure_days)))


def mark_purged(source: Reader, days: Collection[int]) -> None:
    if days:
        source.redis.srem(source.keys.erasure_days, *days)
