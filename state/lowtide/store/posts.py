"""Each post's time and vectors, and the few texts that may become evidence."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from .commit import Commit
from .keys import Shelf
from .partition import Partition


class ScoredPost(NamedTuple):
    """Sorts in reading order. `vectors` has (positive, negative) for each task."""

    time: int
    id: str
    vectors: list[list[float]]


_decode = msgspec.msgpack.Decoder(tuple[int, list[list[float]]]).decode


class PostArchive:
    def __init__(self, partition: Partition) -> None:
        self._partition = partition

    def known(self, ids: Mapping[str, Sequence[str]]) -> set[tuple[str, str]]:
        """Return the (participant, id) pairs among `ids` that are stored."""
        found = self._partition.fetch(Shelf.POSTS, ids)
        return {
            (participant, post)
            for participant, values in found.items()
            for post, value in zip(ids[participant], values, strict=True)
            if value is not None
        }

    def history(self, participant: str) -> list[ScoredPost]:
        """Return all of a person's posts, in reading order."""
        stored = self._partition.fetch_all(Shelf.POSTS, participant)
        decoded = ((post, *_decode(value)) for post, value in stored.items())
        return sorted(ScoredPost(time, post, vectors) for post, time, vectors in decoded)

    def add(self, commit: Commit, participant: str, posts: Iterable[ScoredPost]) -> None:
        fields = {post.id: msgspec.msgpack.encode((post.time, post.vectors)) for post in posts}
        commit.put(self._partition.keys.person(Shelf.POSTS, participant), fields)

    def texts(self, participant: str) -> dict[str, str]:
        stored = self._partition.fetch_all(Shelf.TEXTS, participant)
        return {post: text.decode() for post, text in stored.items()}

    def put_texts(self, commit: Commit, participant: str, texts: Mapping[str, str | None]) -> None:
        """Keep some texts, and forget those given as None."""
        commit.put(self._partition.keys.person(Shelf.TEXTS, participant), texts)

    def rank(self, commit: Commit, task: str, statistics: Mapping[str, float]) -> None:
        pairs = (item for person, value in statistics.items() for item in (value, person))
        commit.write_many("ZADD", self._partition.keys.ranking(task), pairs)
