"""Decides which versions of a post count, whatever the order in which they arrive."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from math import inf

from .inputs import Post, PostEvent, milliseconds
from .legible import RefusedPost

PostKey = tuple[str, str]
"""A participant and the id of one of their posts."""


def revision(event: PostEvent) -> float:
    """Return the number by which a post's versions are ordered. A deletion outranks them all."""
    return milliseconds(event.revised_at or 0) if isinstance(event, Post) else inf


def newer_versions(
    events: Iterable[PostEvent], known: Mapping[PostKey, float]
) -> Iterator[PostEvent]:
    """Yield, in order, the events that outrank the `known` revision and all earlier events.

    A refused post outranks nothing that follows, so that its mended version counts.
    """
    seen = dict(known)
    for event in events:
        key = event.participant, event.id
        if (number := revision(event)) > seen.get(key, -inf):
            if type(event) is not RefusedPost:
                seen[key] = number
            yield event


def surviving_posts(events: Iterable[PostEvent]) -> list[Post]:
    """Return the last version of each post that has not been deleted."""
    last = {(event.participant, event.id): event for event in newer_versions(events, {})}
    return [event for event in last.values() if isinstance(event, Post)]
