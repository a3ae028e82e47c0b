"""What an agent works with while it applies one batch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import iadd

from msgspec import Struct, msgpack

from lowtide.events import topics
from lowtide.events.decoding import InvalidRecord, encode
from lowtide.events.outputs import DeadLetter, Origin
from lowtide.store import Commit, Outgoing, Partition
from lowtide.store.post_ids import pseudonymous_refusal
from lowtide.store.progress import Progress


class ConsumerRecord(Struct, array_like=True, gc=False):
    """A Kafka record. It costs far less to make than aiokafka's own."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: tuple[tuple[str, bytes | None], ...] = ()


_decode_fetch = msgpack.Decoder(list[ConsumerRecord]).decode


class PackedRecords(Struct, array_like=True, frozen=True):
    """Consecutive records of a partition, as they wait in memory and go to another process.

    Each fetch is one run of bytes, since the objects around a small record would outweigh it.
    """

    fetches: tuple[bytes, ...] = ()
    count: int = 0
    """The records, and their headers, each of which unpacks to as much."""
    size: int = 0
    timestamp: int = 0
    """The first record's."""

    @classmethod
    def of(cls, records: Sequence[ConsumerRecord]) -> PackedRecords:
        packed = msgpack.encode(records)
        count = len(records) + sum([len(record.headers) for record in records])
        return cls((packed,), count, len(packed), records[0].timestamp)

    def __len__(self) -> int:
        return self.count

    def __add__(self, later: PackedRecords) -> PackedRecords:
        count, size = self.count + later.count, self.size + later.size
        return PackedRecords(self.fetches + later.fetches, count, size, (self or later).timestamp)

    def unpacked(self) -> list[ConsumerRecord]:
        return reduce(iadd, map(_decode_fetch, self.fetches), [])


@dataclass
class Batch:
    """The context of one call to an agent.

    The agent reads and writes through `commit`, so a batch is all or nothing.
    """

    partition: Partition
    commit: Commit
    log_time: int
    """The broker's time for the batch, in Unix milliseconds."""
    position: int
    """How many records of all input topics the partition will have read after this batch.
    It never falls, so it serves as the revision of the features that the batch changes."""
    progress: Progress
    """The topic's, before this batch."""
    forwarded_from: dict[str, tuple[int, int]]
    """A copy of `Progress.forwarded_from`, which the batch's forwarded records advance."""
    is_reread: bool = False
    """Whether the records were read before, so that none must be refused or forwarded again."""
    backfilled_at: int | None = None
    """The present time, if they are read again only for people whose enrolment has widened."""
    dead_letters: int = 0

    @property
    def is_upgrade(self) -> bool:
        """Whether the records are read again for everyone, so that none of them is news."""
        return self.is_reread and self.backfilled_at is None

    def arrival(self, record: ConsumerRecord) -> int:
        """Return when the study got a record, in Unix milliseconds."""
        if self.backfilled_at is not None:
            return self.backfilled_at
        return record.timestamp if 0 < record.timestamp <= self.log_time else self.log_time

    def refuse(self, record: ConsumerRecord, refusal: InvalidRecord) -> None:
        """Publish a dead letter for a record, when the batch commits. A backfill repeats none."""
        if self.backfilled_at is not None:
            return
        origin = Origin(topic=record.topic, partition=record.partition, offset=record.offset)
        letter = encode(DeadLetter.of(pseudonymous_refusal(self.commit, refusal), origin))
        self.commit.publish(Outgoing(topics.DEAD_LETTERS, refusal.participant, letter))
        self.dead_letters += 1
