"""Notes each erasure, so that the purge reaches it in Kafka and no restore undoes it.

An erasure names people and posts only by their markers.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Literal

import msgspec
from msgspec import Struct

from lowtide.events.inputs import DAY_MS

from .commit import Commit
from .participants import StoredEnrolment
from .reader import Reader


class Erasure(Struct, frozen=True, omit_defaults=True):
    """A withdrawal, a deleted post, or a changed enrolment. A stored format."""

    kind: Literal["withdrawal", "post", "enrolment"]
    participant: str
    post: str = ""
    """From `Reader.post_marker`."""
    enrolment: StoredEnrolment | None = None


def note_erasure(commit: Commit, erasure: Erasure) -> None:
    """Leave an erasure for `lowtide archive` to record, and to purge from the compacted topics."""
    commit.write("SADD", commit.keys.unrecorded, msgspec.json.encode(erasure))
    # A score holds nothing of any one post.
    if erasure.kind == "withdrawal" or (erasure.enrolment and erasure.enrolment.earlier):
        commit.write("SADD", commit.keys.erasure_days, commit.redis.time()[0] * 1000 // DAY_MS)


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
