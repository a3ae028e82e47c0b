"""Which dead letters have been dealt with, and which requests the gateway has turned away.

Nothing here comes from a participant, so a withdrawal has nothing to erase.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from . import Store

REJECTIONS_KEPT_S = 3600


class Resolution(msgspec.Struct, frozen=True):
    """Records of one partition of the dead letters that were resolved together. A stored format."""

    partition: int
    runs: tuple[tuple[int, int], ...]
    """The first and last offset of each run of records."""
    newest: int
    """The greatest of their timestamps. A topic that is made anew uses the offsets again."""


def read_resolutions(store: Store) -> list[Resolution]:
    found = sorted(store.redis.smembers(store.keys.resolutions))
    return [msgspec.msgpack.decode(each, type=Resolution) for each in found]


def add_resolutions(store: Store, resolutions: Iterable[Resolution]) -> None:
    if encoded := [msgspec.msgpack.encode(each) for each in resolutions]:
        store.redis.sadd(store.keys.resolutions, *encoded)


def drop_resolutions(store: Store, starts: Mapping[int, int]) -> None:
    """Forget those whose records all lie before the first offset that Kafka still holds."""
    for each in read_resolutions(store):
        if each.runs[-1][1] < starts.get(each.partition, 0):
            store.redis.srem(store.keys.resolutions, msgspec.msgpack.encode(each))


class Rejections(NamedTuple):
    """Requests that got one HTTP status. Their senders keep the data, so they leave no letter."""

    status: int
    requests: int
    last: int


def count_rejections(store: Store, statuses: Mapping[int, int]) -> None:
    """Add requests by status. The counts expire an hour after the last of them."""
    key, now = store.keys.rejections, store.now_ms()
    pipeline = store.redis.pipeline(transaction=False)
    for status, requests in statuses.items():
        pipeline.hset(key, f"{status}:last", now).hincrby(key, str(status), requests)
    pipeline.expire(key, REJECTIONS_KEPT_S).execute()


def read_rejections(store: Store) -> list[Rejections]:
    """Return each status that a request has got in the last hour."""
    found = store.redis.hgetall(store.keys.rejections)
    oldest = store.now_ms() - REJECTIONS_KEPT_S * 1000
    return sorted(
        Rejections(int(status), int(requests), last)
        for status, requests in found.items()
        if status.isdigit() and (last := int(found.get(status + b":last", 0))) > oldest
    )
