"""Moves a record to its participant's partition, where it counts once however often it is sent.

The relay publishes at least once, and a repeat that landed after a correction would undo it. So a
forwarded record names its origin in a header, and its new partition remembers how far it has come
in each origin. The relay never lets a record overtake an earlier one, so that is enough.
"""

from __future__ import annotations

import msgspec

from lowtide.events.topics import partition_of
from lowtide.store import Outgoing

from .batch import Batch, ConsumerRecord

_HEADER = "lowtide_origin"


class _Origin(msgspec.Struct):
    log: str
    partition: int
    partitions: int
    """Under another partition count, other records of the same partition are forwarded."""
    offset: int
    timestamp: int
    is_copy: bool = False
    """Whether it had been applied before its participant moved."""


def forward(
    batch: Batch, topic: str, participant: str, record: ConsumerRecord, partitions: int
) -> None:
    """Add a record to the outbox, for its participant's partition of the same topic.

    One that is read again has been forwarded before, unless its participant has since moved away.
    """
    progress = batch.progress
    if batch.is_reread:
        count = progress.moved_from
        was_ours = not count or partition_of(participant, count) == record.partition
        if not (progress.forward_again and was_ours):
            return
    place = progress.log, record.partition, partitions, record.offset
    origin = _Origin(*place, record.timestamp, is_copy=batch.is_reread)
    headers = ((_HEADER, msgspec.json.encode(origin)),)
    batch.commit.publish(Outgoing(topic, participant, record.value, headers, record.timestamp))


def is_repeat(batch: Batch, record: ConsumerRecord) -> bool:
    """Tell whether a forwarded record has been applied before, and note that it has come."""
    origin = _origin_of(record)
    if origin is None or origin.log != batch.progress.log:  # It may be from another cluster.
        return False
    source = f"{origin.partition}/{origin.partitions}"
    offset, timestamp = batch.forwarded_from.get(source, (-1, -1))
    # A log that lost its end gives the same offsets to new records, but not the same times.
    if origin.offset <= offset and origin.timestamp <= timestamp:
        return True
    batch.forwarded_from[source] = origin.offset, max(origin.timestamp, timestamp)
    return origin.is_copy and batch.progress.skips_copies and not batch.is_reread


def _origin_of(record: ConsumerRecord) -> _Origin | None:
    if value := dict(record.headers).get(_HEADER):
        try:
            return msgspec.json.decode(value, type=_Origin)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return None
    return None
