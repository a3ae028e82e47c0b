"""All of a study's alerts, newest first, across its partitions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from heapq import nlargest
from typing import NamedTuple

from .cases import Case, Tray, decode_case
from .keys import Shelf
from .partition import Partition
from .study import Store


class Filed(NamedTuple):
    alert: bytes
    """As it was published."""
    case: Case


class Inbox:
    """One request's view: it lists the trays once, and reads whole only the alerts asked for."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._trays = [
            (partition, Tray(*name.decode().split("/")))
            for partition in store
            for name in sorted(partition.redis.smembers(partition.keys.trays))
        ]

    def counts(self) -> Counter[Tray]:
        pipeline = self._store.redis.pipeline(transaction=False)
        for partition, tray in self._trays:
            pipeline.zcard(partition.keys.tray(tray))
        counts: Counter[Tray] = Counter()
        for (_, tray), count in zip(self._trays, pipeline.execute(), strict=True):
            counts[tray] += count
        return counts

    def alerted(self, kind: str, task: str) -> set[str]:
        """Return everyone who has ever had such an alert."""
        people: set[bytes | None] = set()
        for partition, tray in self._trays:
            redis, keys = partition.redis, partition.keys
            if tray[1:] == (kind, task) and (ids := redis.zrange(keys.tray(tray), 0, -1)):
                people.update(redis.hmget(keys.alert_owners, ids))
        return {person.decode() for person in people if person}

    def outline(self) -> list[object]:
        """Return each tray's size and newest alert."""
        pipeline = self._store.redis.pipeline(transaction=False)
        for partition, tray in self._trays:
            pipeline.zcard(partition.keys.tray(tray))
            pipeline.zrevrange(partition.keys.tray(tray), 0, 0)
        return list(pipeline.execute())

    def newest(self, is_wanted: Callable[[Tray], bool], places: slice) -> list[Filed]:
        trays = [(partition, tray) for partition, tray in self._trays if is_wanted(tray)]
        pipeline = self._store.redis.pipeline(transaction=False)
        for partition, tray in trays:
            pipeline.zrevrange(partition.keys.tray(tray), 0, places.stop - 1, withscores=True)
        entries = [
            (raised_at, alert_id, partition.number)
            for (partition, _), found in zip(trays, pipeline.execute(), strict=True)
            for alert_id, raised_at in found
        ]
        chosen = nlargest(places.stop, entries)[places]
        filed = (_read(self._store.partition(n), alert_id.decode()) for _, alert_id, n in chosen)
        return list(filter(None, filed))


def find_alert(store: Store, alert_id: str) -> Filed | None:
    return next(filter(None, (_read(partition, alert_id) for partition in store)), None)


def alerts_of(partition: Partition, participant: str) -> list[Filed]:
    """Return one person's alerts, newest first."""
    cases, alerts = partition.cases(participant), partition.fetch_all(Shelf.ALERTS, participant)
    ids = sorted(cases.keys() & alerts.keys(), key=lambda id_: (cases[id_].raised_at, id_))
    return [Filed(alerts[alert_id], cases[alert_id]) for alert_id in reversed(ids)]


def _read(partition: Partition, alert_id: str) -> Filed | None:
    if not (owner := partition.redis.hget(partition.keys.alert_owners, alert_id)):
        return None
    alert, case = (
        partition.redis.hget(partition.keys.person(shelf, owner.decode()), alert_id)
        for shelf in (Shelf.ALERTS, Shelf.CASES)
    )
    # A withdrawal may have come between the reads.
    return Filed(alert, decode_case(case)) if alert and case else None
