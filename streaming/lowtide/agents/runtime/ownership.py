"""What a worker holds in memory for a partition that it owns. None of it outlives the lease."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from time import monotonic
from typing import NamedTuple, TypeVar

from lowtide.events import topics
from lowtide.store import Lease

from .batch import ConsumerRecord
from .pacing import Pacing

MOST_RECORDS = 50_000
MOST_BYTES = 8_000_000
MOST_MEMORY = 256_000_000
"""For all of a worker's fetch buffers together."""
RECORD_OVERHEAD = 400
"""The Python objects around a record's bytes, which outweigh a small record."""
_LINGER_S = 0.3  # Longer than a fetch waits, so that the other device's records can arrive.
_LINGER_WHEN_BEHIND_S = 2

Key = TypeVar("Key")


@dataclass
class FetchBuffer:
    """Records fetched from one topic. They gather while the batch before them is applied."""

    records: list[ConsumerRecord] = field(default_factory=list)
    size: int = 0
    since: float = 0
    is_behind: bool = False
    """Whether the broker already had more records at the last fetch."""
    handed_over: bool = False
    """Whether the batch that was taken last is still being applied or published."""
    position: int = 0
    """The offset up to which the consumer has fetched."""
    _handed_memory: int = 0

    @property
    def is_idle(self) -> bool:
        return not (self.records or self.handed_over)

    @property
    def memory(self) -> int:
        """Estimated bytes held, with the batch that is being applied."""
        waiting = self.size + RECORD_OVERHEAD * len(self.records)
        return waiting + (self._handed_memory if self.handed_over else 0)

    @property
    def is_full(self) -> bool:
        return not _fits(len(self.records), self.size)

    def add(self, records: Sequence[ConsumerRecord]) -> None:
        if not self.records:
            self.since = monotonic()
        self.records += records
        self.position = records[-1].offset + 1
        for field_of in (attrgetter("key"), attrgetter("value")):
            self.size += sum(map(len, filter(None, map(field_of, records))))
        for headers in filter(None, map(attrgetter("headers"), records)):
            self.size += sum(RECORD_OVERHEAD + len(k) + len(value or b"") for k, value in headers)

    def take(self) -> list[ConsumerRecord]:
        """Remove and return the records. They count in `memory` until `handed_over` is reset."""
        self._handed_memory = self.memory
        records, self.records, self.size, self.handed_over = self.records, [], 0, True
        return records


def with_room(buffers: Mapping[Key, FetchBuffer]) -> set[Key]:
    """Return the buffers to fetch for. Leaving the others out is the backpressure.

    An empty one always gets a fetch, so that a flood elsewhere cannot starve it.
    """
    if sum(buffer.memory for buffer in buffers.values()) >= MOST_MEMORY:
        return {key for key, buffer in buffers.items() if not buffer.memory}
    return {key for key, buffer in buffers.items() if not buffer.is_full}


@dataclass
class OwnedPartition:
    """One partition number of all input topics, from its claim until the worker gives it up."""

    lease: Lease
    buffers: dict[str, FetchBuffer]
    """One for each topic that can be read."""
    ends: dict[str, int]
    """Where each topic ended when the partition was claimed."""
    pacing: Pacing
    participants_first: bool = True
    """Until the participants topic is applied up to its end, other topics wait: it may say that
    someone has withdrawn."""
    relay_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held while the outbox is being published, which keeps its order."""
    claimed_at: float = field(default_factory=monotonic)
    published_at: float = 0
    alive: bool = True
    """False once it has been given up. Batches that are still queued for it are then dropped."""

    @property
    def has_caught_up(self) -> bool:
        """Whether all that was waiting at the claim has been applied, where work can go on."""
        progress = self.lease.progress
        return all(progress[topic].offset >= self.ends[topic] for topic in self.buffers)

    def skippable(self) -> dict[str, int]:
        """Return the position of each idle topic that the consumer has read past with no record."""
        return {
            topic: buffer.position
            for topic, buffer in self.buffers.items()
            if buffer.is_idle and buffer.position > self.lease.progress[topic].offset
        }

    def paused_topics(self) -> list[str]:
        """Return the devices' topics whose samples should stay in Kafka for now."""
        return [
            topic
            for topic, buffer in self._devices().items()
            if self.pacing.is_paused
            or (self.pacing.is_steady and buffer.records and not buffer.is_behind)
            or (self.pacing.has_batch and self.pacing.longest_pause_s and not buffer.is_behind)
        ]

    def take_batches(self, now: float) -> list[FetchedBatch]:
        """Empty the buffers that are due. The devices' topics make one batch."""
        groups = [[topics.PARTICIPANTS]]
        if not self.participants_first:
            groups += [[topics.POSTS], list(topics.DEVICES) if self._samples_are_due(now) else []]
        batches = []
        for group in groups:
            due = {
                topic: buffer
                for topic in group
                if (buffer := self.buffers.get(topic)) and buffer.records and not buffer.handed_over
            }
            if due:
                since, size = min(b.since for b in due.values()), sum(b.size for b in due.values())
                records = {topic: buffer.take() for topic, buffer in due.items()}
                batches.append(FetchedBatch(self, records, since, size))
                self.pacing.has_batch |= batches[-1].topic in topics.DEVICES
        return batches

    def _samples_are_due(self, now: float) -> bool:
        buffers = self._devices().values()
        waiting = [buffer for buffer in buffers if buffer.records]
        if not waiting or any(buffer.handed_over for buffer in buffers):
            return False
        waited = now - min(buffer.since for buffer in waiting)
        if any(buffer.is_behind for buffer in waiting):
            return waited >= _LINGER_WHEN_BEHIND_S or any(buffer.is_full for buffer in waiting)
        return waited >= _LINGER_S or (self.pacing.is_steady and len(waiting) == len(buffers))

    def _devices(self) -> dict[str, FetchBuffer]:
        return {topic: self.buffers[topic] for topic in topics.DEVICES if topic in self.buffers}

    def stop(self, topic: str) -> None:
        """Read no more of a topic. Behind a stopped participants topic, read nothing at all."""
        for each in list(self.buffers) if topic == topics.PARTICIPANTS else [topic]:
            self.buffers.pop(each, None)


class FetchedBatch(NamedTuple):
    """Consecutive records of one partition, by topic."""

    owned: OwnedPartition
    records: dict[str, list[ConsumerRecord]]
    since: float
    """When the first of them was fetched."""
    size: int

    @property
    def topic(self) -> str:
        """The topic whose Faust agent gets it."""
        return next(iter(self.records))

    def with_later_records(self) -> FetchedBatch:
        """Add what was fetched while the batch waited its turn, where that keeps to the limits.

        Those records would otherwise wait behind every other partition's batch once more.
        """
        records, size = dict(self.records), self.size
        for topic, some in self.records.items():
            buffer = self.owned.buffers.get(topic)
            if buffer and _fits(len(some) + len(buffer.records), size + buffer.size):
                size += buffer.size
                records[topic] = some + buffer.take()
        return self._replace(records=records, size=size)


def _fits(records: int, size: int) -> bool:
    return records < MOST_RECORDS and size < MOST_BYTES
