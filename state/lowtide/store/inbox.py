"""All of a study's alerts, across its partitions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cache, cached_property, partial
from typing import NamedTuple

from lowtide.events.alerts import Alert
from lowtide.events.inputs import milliseconds

from .alerts import ALERTS
from .partition import Partition
from .reviews import REVIEWS, AlertIndex, AlertReview
from .study import Store

_TIMES_AT_ONCE = 200  # A script holds Redis up for as long as it runs.
# An alert's own time comes before its evidence, which is too large to fetch for everyone.
_READ_TIMES = """
local found = {}
for at, key in ipairs(KEYS) do
  found[at] = string.match(redis.call('HGET', key, ARGV[at]) or '', '"time":"([^"]+)"') or ''
end
return table.concat(found, ',')
"""


class StoredAlert(NamedTuple):
    """An alert, with what staff have decided on it."""

    alert: Alert
    review: AlertReview


class Listed(NamedTuple):
    """One participant's place in the inbox, and their alerts in its order."""

    participant: str
    partition: int
    alert_ids: list[str]


class Inbox:
    """Counts and lists a study's alerts.

    It lists the indexes when it is made and does not see later ones, so make one for each request.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._members = store, cache(_members)
        self._indexes = [
            (partition, AlertIndex(*name.decode().split("/")))
            for partition in store
            for name in sorted(partition.redis.smembers(partition.keys.indexes))
        ]

    def counts(self) -> Counter[AlertIndex]:
        """Return the number of alerts in each index, summed over the partitions."""
        if self._store is self._store.whole:
            pipeline = self._store.redis.pipeline(transaction=False)
            for partition, index in self._indexes:
                pipeline.zcard(partition.keys.index(index))
            sizes = pipeline.execute()
        else:
            sizes = [len(self._members(*each)) for each in self._indexes]
        counts: Counter[AlertIndex] = Counter()
        for (_, index), count in zip(self._indexes, sizes, strict=True):
            counts[index] += count
        return counts

    def times(self, kind: str, task: str) -> dict[str, list[int]]:
        """Return by participant the own `time` of each alert of a kind and task, in Unix ms."""
        found: dict[str, list[int]] = {}
        for partition, index in self._indexes:
            members = _members(partition, index) if index[1:] == (kind, task) else []
            for first in range(0, len(members), _TIMES_AT_ONCE):
                people, ids, _ = zip(*members[first : first + _TIMES_AT_ONCE], strict=True)
                keys = [ALERTS.key(partition, person) for person in people]
                times = partition.redis.eval(_READ_TIMES, len(keys), *keys, *ids).decode()
                for person, time in zip(people, times.split(","), strict=True):
                    if time:  # A withdrawal may have come between the reads.
                        parsed = milliseconds(datetime.fromisoformat(time))
                        found.setdefault(person, []).append(parsed)
        return found

    def outline(self) -> list[object]:
        """Return a value that changes when an alert comes, goes or changes its status."""
        pipeline = self._store.redis.pipeline(transaction=False)
        for partition, index in self._indexes:
            pipeline.zcard(partition.keys.index(index))
            pipeline.zrevrange(partition.keys.index(index), 0, 0, withscores=True)
        replies, found = iter(pipeline.execute()), []
        for partition, index in self._indexes:
            key, whole = partition.keys.index(index), (next(replies), next(replies))
            outline = partition.of_those_shown(key, whole, partial(_outline, partition, index))
            if outline[0]:
                found.append((index, outline))
        return [*found, self.open_urgent()]

    def open_urgent(self) -> dict[str, AlertReview]:
        """Return the review of each open urgent alert, by id."""
        return self._open_urgent

    @cached_property
    def _open_urgent(self) -> dict[str, AlertReview]:
        found: dict[str, AlertReview] = {}
        for partition, index in self._indexes:
            if index[:2] == ("open", "urgent"):
                pairs = [(person, alert_id) for person, alert_id, _ in _members(partition, index)]
                reviews = zip(pairs, REVIEWS.get_each(partition, pairs), strict=True)
                found |= {alert_id: review for (_, alert_id), review in reviews if review}
        return found

    def by_participant(self, is_wanted: Callable[[AlertIndex], bool]) -> list[Listed]:
        """Return each participant who has alerts in the wanted indexes, in the inbox's order.

        An open urgent alert comes before all others, and one that is past after those that are
        not. Otherwise the newest is first. A participant stands where their first alert does.
        """
        urgency = {id_: 1 if review.is_past else 2 for id_, review in self.open_urgent().items()}
        found = [
            (urgency.get(alert_id, 0), time, alert_id, person, partition.number)
            for partition, index in self._indexes
            if is_wanted(index)
            for person, alert_id, time in self._members(partition, index)
        ]
        people: dict[str, Listed] = {}
        for _, _, alert_id, person, number in sorted(found, reverse=True):
            if person not in people:
                people[person] = Listed(person, number, [])
            people[person].alert_ids.append(alert_id)
        return list(people.values())

    def read(self, listed: Listed, most: int) -> list[StoredAlert]:
        """Return a participant's first alerts whole, or none if they have just withdrawn."""
        partition = self._store.partition(listed.partition)
        return _read(partition, listed.participant, listed.alert_ids[:most])


def find_alert(store: Store, alert_id: str) -> StoredAlert | None:
    """Return the alert with this id from whichever partition holds it, or None."""
    for partition in store:
        owner = partition.redis.hget(partition.keys.alert_owners, alert_id)
        if owner and partition.grants(owner.decode(), alert_id):
            return next(iter(_read(partition, owner.decode(), [alert_id])), None)
    return None


def alerts_of(partition: Partition, participant: str) -> list[StoredAlert]:
    """Return one person's alerts, newest first."""
    reviews, alerts = REVIEWS.all(partition, participant), ALERTS.all(partition, participant)
    ids = sorted(reviews.keys() & alerts.keys(), key=lambda id_: (reviews[id_].raised_at, id_))
    return [StoredAlert(alerts[alert_id], reviews[alert_id]) for alert_id in reversed(ids)]


def _read(partition: Partition, participant: str, ids: Sequence[str]) -> list[StoredAlert]:
    pairs = [(participant, alert_id) for alert_id in ids]
    found = zip(ALERTS.get_each(partition, pairs), REVIEWS.get_each(partition, pairs), strict=True)
    # A withdrawal may have come between the reads.
    return [StoredAlert(alert, review) for alert, review in found if alert and review]


def _members(partition: Partition, index: AlertIndex) -> list[tuple[str, str, float]]:
    """Return the participant, id and `listed_at` of each alert in an index."""
    redis, keys = partition.redis, partition.keys
    times = redis.zrange(keys.index(index), 0, -1, withscores=True)
    owners = redis.hmget(keys.alert_owners, [alert_id for alert_id, _ in times]) if times else []
    found = zip(owners, times, strict=True)
    return [(p, a.decode(), t) for o, (a, t) in found if o and partition.shows(p := o.decode())]


def _outline(partition: Partition, index: AlertIndex) -> tuple[int, object]:
    """Return how many alerts an index has, and the newest."""
    members = _members(partition, index)
    return len(members), members[-1:]
