"""Reads alerts."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any, Self

from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition
from kafka.errors import CommitFailedError

from lowtide.config import Connections
from lowtide.events import topics
from lowtide.events.outputs import Alert, decode_alert

from .connect import connect, missing_topic, resolve

_POLL_MS = 200
_IDS_REMEMBERED = 100_000


class RecordReader:
    """Reads some of a study's topics from their start, or from where a group left off.

    Without a group, `only` picks one partition number.
    """

    def __init__(
        self,
        connections: Connections,
        wanted: Iterable[str],
        group: str | None = None,
        only: int | None = None,
    ) -> None:
        self._group = group
        self._consumer = connect(
            KafkaConsumer,
            connections,
            client_id="lowtide-client",
            group_id=group,
            auto_offset_reset="earliest",
            enable_auto_commit=False,
            allow_auto_create_topics=False,
            fetch_max_wait_ms=50,
            session_timeout_ms=10_000,
        )
        names = [connections.topics.full(topic) for topic in wanted]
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

    def poll(self) -> list[Any]:
        """Return the records that have come, waiting a moment if there are none."""
        fetched = self._consumer.poll(timeout_ms=_POLL_MS)
        return [record for records in fetched.values() for record in records]

    def read(self, follow: bool) -> Iterator[Any]:
        """Yield records: for ever, or up to the end that the topics have now."""
        ends = {} if follow else self._consumer.end_offsets(self._partitions)
        while follow or not self._has_reached(ends):
            for record in self.poll():
                yield record
                self._commit(record)

    def close(self) -> None:
        self._consumer.close()

    def _has_reached(self, ends: dict[TopicPartition, int]) -> bool:
        assigned = self._consumer.assignment()
        return bool(assigned) and all(self._consumer.position(tp) >= ends[tp] for tp in assigned)

    def _commit(self, record: Any) -> None:
        if self._group:
            place = TopicPartition(record.topic, record.partition)
            try:
                self._consumer.commit({place: OffsetAndMetadata(record.offset + 1, "", -1)})
            except CommitFailedError:
                return  # The group has moved on, and another member gets the record again.


class Subscriber:
    """Iterates over text and behaviour alerts, from the oldest that Kafka still holds.

    With `follow=False` it stops at the newest instead of waiting for more. With a `group`, it goes
    on where that group left off; an alert counts as handled once you ask for the next. Delivery is
    at least once: one subscriber skips repeats, but after a restart compare `id` yourself.
    """

    def __init__(
        self,
        kafka: str | None = None,
        *,
        prefix: str | None = None,
        group: str | None = None,
        follow: bool = True,
    ) -> None:
        self._reader = RecordReader(resolve(kafka, prefix), topics.ALERTS, group)
        self._alerts = unique_alerts(self._reader.read(follow))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Alert]:
        return self._alerts

    def close(self) -> None:
        self._reader.close()


def unique_alerts(records: Iterable[Any]) -> Iterator[Alert]:
    seen: OrderedDict[str, None] = OrderedDict()
    for record in records:
        alert: Alert = decode_alert(record.value)
        if alert.id not in seen:
            seen[alert.id] = None
            if len(seen) > _IDS_REMEMBERED:
                seen.popitem(last=False)
            yield alert
