"""Tells a sender who has withdrawn, since Kafka cannot delete one person's records."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from time import monotonic

from redis import RedisError

from lowtide.config import Connections
from lowtide.events.topics import partition_of
from lowtide.store import Partition, Store
from lowtide.store.senders import TAKEN_BACK, sender_marker

logger = logging.getLogger(__name__)

_Read = Callable[[Partition, list[str]], Iterable[str]]

_TIMEOUT_S = 2
_REST_PER_WAIT = 9
"""After a failure Redis is left alone for this many times as long as the failure took."""


class Withdrawals:
    """The withdrawals that Redis has recorded. Threads may share it.

    While Redis is out of reach, or without the study's hash key, it knows of none: the data is
    sent, and the workers drop it. A sender that `needs_redis` gets the error instead.
    """

    def __init__(self, connections: Connections, *, needs_redis: bool = False) -> None:
        self._connections, self._needs_redis = connections, needs_redis
        self._resting_until = 0.0

    def among(self, keys: Iterable[str | None]) -> set[str]:
        """Return those of some records' keys that are the ids of people who have withdrawn."""
        return self._ask(keys, Partition.withdrawn)

    def taken_back(self, people: Iterable[str], sender: str) -> set[str]:
        """Return those of some people for whom a sender's messages are refused."""

        def read(partition: Partition, some: list[str]) -> Iterator[str]:
            marker = sender_marker(partition, sender)
            for person, found in TAKEN_BACK.load(partition, some).items():
                if any(marker in each.senders and each.accepted_from is None for each in found):
                    yield person

        return self._ask(people, read)

    def _ask(self, keys: Iterable[str | None], read: _Read) -> set[str]:
        people, began = set(filter(None, keys)), monotonic()
        if not people or began < self._resting_until:
            return set()
        try:
            withdrawn = self._read(people, read)
        except (RedisError, ValueError, OSError) as error:
            if self._needs_redis:
                raise
            if not self._resting_until:
                logger.warning(
                    "Redis cannot say who has withdrawn (%s), so anything of theirs is sent too. "
                    "The workers will drop it.",
                    type(error).__name__,
                )
            self._resting_until = monotonic() + _REST_PER_WAIT * (monotonic() - began)
            return set()
        self._resting_until = 0.0
        return withdrawn

    def includes(self, key: str | None) -> bool:
        return bool(self.among([key]))

    @cached_property
    def _store(self) -> Store:
        return self._connections.open_store(timeout_s=_TIMEOUT_S)

    def _read(self, people: set[str], read: _Read) -> set[str]:
        store, by_partition = self._store, defaultdict(list)
        store.reread_registration()
        for person in people:
            by_partition[partition_of(person, store.partitions)].append(person)
        return {p for n, some in by_partition.items() for p in read(store.partition(n), some)}
