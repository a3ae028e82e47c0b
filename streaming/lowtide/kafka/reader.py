"""Reads records from a study's topics with kafka-python."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition
from kafka.errors import (
    CommitFailedError,
    KafkaTimeoutError,
    RebalanceInProgressError,
    RetriableError,
)
from lowtide.config import Connections

from .admin import Cluster, Offsets
from .connect import connect, missing_topic, naming_denials

_POLL_MS = 200
_COMMIT_MS = 10_000
_PATIENCE_MS = 60_000


class RecordReader:
    """Reads some of a study's topics from their start, or from where a group left off.

    Without a group, `only` picks one partition number. Records of a transaction are read only once
    it is committed. Raises PermissionError if Kafka's ACLs do not allow the reading.
    """

    def __init__(
        self,
        connections: Connections,
        wanted: Iterable[str],
        group: str | None = None,
        only: int | None = None,
    ) -> None:
        self._group, self._names = group, connections.topics
        self._handled: dict[TopicPartition, OffsetAndMetadata] = {}  # But not yet committed.
        self._consumer = connect(
            KafkaConsumer,
            connections,
            client_id="lowtide-client",
            group_id=group,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            reconnect_backoff_max_ms=1_000,
            enable_auto_commit=False,
            allow_auto_create_topics=False,
            fetch_max_wait_ms=50,
            session_timeout_ms=10_000,
        )
        names = [connections.topics.full(topic) for topic in wanted]
        self._action = f"read {', '.join(names)}" + (f" in the group {group}" if group else "")
        self._partitions = []
        for name in names:
            if not (numbers := self._consumer.partitions_for_topic(name)):
                self.close()
                raise missing_topic(name)
            self._partitions += [
                TopicPartition(name, number) for number in numbers if only in (None, number)
            ]
        if group:
            self._consumer.subscribe(names)
        else:
            self._consumer.assign(self._partitions)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def seek(self, offsets: Mapping[int, int]) -> Self:
        """Go to an offset in each partition number. It is for one topic, read without a group."""
        for place in self._partitions:
            self._consumer.seek(place, offsets.get(place.partition, 0))
        return self

    def poll(self) -> list[Any]:
        """Return the records that have come, waiting a moment if there are none."""
        fetched = {}
        with naming_denials(self._action), _resting_after_outage():
            fetched = self._consumer.poll(timeout_ms=_POLL_MS)
            self._finish_joining()
        return [record for records in fetched.values() for record in records]

    def read(self, follow: bool) -> Iterator[Any]:
        """Yield records: for ever, or up to the end that the topics have now.

        To `follow` is to wait out any outage. Otherwise, a minute without progress raises
        ConnectionError.
        """
        with naming_denials(self._action):
            while follow:
                yield from self._read_batch(math.inf)
        with self._explaining():
            yield from self._read_to(self._consumer.end_offsets(self._partitions, _PATIENCE_MS))

    def held(
        self, ranges: Mapping[tuple[str, int], range], most: float = math.inf
    ) -> dict[tuple[str, int], list[int]]:
        """Return the offsets that hold a record in a range of each partition, up to `most` of each.

        The others are transactions' markers or aborted, or have been compacted. It is for a reader
        without a group, which can then read nothing else.
        """
        found: dict[tuple[str, int], list[int]] = {place: [] for place in ranges}
        places = {TopicPartition(self._names.full(t), n): (t, n) for t, n in ranges if ranges[t, n]}
        if not places:
            return found
        self._consumer.assign(list(places))
        for named, place in places.items():
            self._consumer.seek(named, ranges[place].start)
        ends = {named: ranges[place].stop for named, place in places.items()}
        with self._explaining():
            for record in self._read_to(ends):
                named = TopicPartition(record.topic, record.partition)
                offsets = found[places[named]]
                if record.offset < ends[named]:
                    offsets.append(record.offset)
                if record.offset >= ends[named] or len(offsets) >= most:
                    ends[named] = 0
                    self._consumer.pause(named)
        return found

    def close(self) -> None:
        self._consumer.close()

    def _finish_joining(self) -> None:
        """Complete a rebalance that the last poll began and had no time to finish.

        kafka-python 3.0 can forget such a rebalance, and the reader would then hold no partition
        and get no record for good, with no error.
        """
        coordinator = self._consumer._coordinator
        if self._group and coordinator.rejoining:
            coordinator.request_rejoin()
            coordinator.ensure_active_group(_COMMIT_MS)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            with naming_denials(self._action):
                yield
        except RetriableError:
            raise ConnectionError(
                f"Could not {self._action} to the end: Kafka gave nothing for "
                f"{_PATIENCE_MS / 1000:g} s. Is it up?"
            ) from None

    def _read_to(self, ends: dict[TopicPartition, int]) -> Iterator[Any]:
        before, since = None, time.monotonic()
        while (left := self._left_before(ends)) != 0 or self._handled:
            if left is not None and left != before:
                before, since = left, time.monotonic()
            elif time.monotonic() - since > _PATIENCE_MS / 1000:
                raise KafkaTimeoutError
            for record in self._read_batch(_PATIENCE_MS / 1000):
                yield record
                since = time.monotonic()  # The caller's time is not Kafka's.

    def _read_batch(self, patience_s: float) -> Iterator[Any]:
        self._commit(patience_s)
        for record in self.poll():
            yield record
            if self._group:
                place = TopicPartition(record.topic, record.partition)
                self._handled[place] = OffsetAndMetadata(record.offset + 1, "", -1)
                self._commit(patience_s)

    def _left_before(self, ends: dict[TopicPartition, int]) -> int | None:
        """Return how many offsets are still to be read, or None while that is not known."""
        if not (assigned := self._consumer.assignment()):
            return None
        left = 0
        for place in assigned:
            position = None
            with _resting_after_outage():
                position = self._consumer.position(place, _POLL_MS)
            if position is None:
                return None
            left += max(ends[place] - position, 0)
        return left

    def _commit(self, patience_s: float) -> None:
        """Commit what has been handled. During a rebalance, leave it for after the next poll."""
        deadline = time.monotonic() + patience_s
        while self._handled:
            if time.monotonic() > deadline:
                raise KafkaTimeoutError
            if not (assigned := self._consumer.assignment()):
                return
            # Another member gets the records of the other partitions again.
            offsets = {place: self._handled[place] for place in assigned & self._handled.keys()}
            try:
                with _resting_after_outage():
                    self._consumer.commit(offsets, _COMMIT_MS)
                    self._handled.clear()
            except (CommitFailedError, RebalanceInProgressError):
                return


def read_from(
    connections: Connections, cluster: Cluster, topic: str, offsets: Offsets
) -> Iterator[Any]:
    """Yield a topic's records from these offsets, or from its start, up to its present end."""
    extents = cluster.extents([topic])
    starts = {
        at: offset if first <= (offset := offsets.get(at, 0)) <= end else first
        for at, (first, end) in extents.items()
    }
    if any(starts[at] < end for at, (_, end) in extents.items()):
        with RecordReader(connections, [topic]) as reader:
            reader.seek({number: start for (_, number), start in starts.items()})
            yield from reader.read(follow=False)


@contextmanager
def _resting_after_outage() -> Iterator[None]:
    """Swallow what kafka-python raises while a broker is away, and pause before the next try."""
    try:
        yield
    except RetriableError:
        time.sleep(_POLL_MS / 1000)
