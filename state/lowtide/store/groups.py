"""A study as it looks to someone who may see only some of its groups."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from lowtide.events.topics import PARTICIPANTS

from .keys import PROGRESS_PREFIX
from .participants import ENROLMENT
from .partition import Partition
from .reader import Value, Wanted
from .study import Store

Refused = Callable[[str, str | None], object]
"""Is told of a participant who was asked for and not shown, and of their alert if it was that."""


def group_key(name: str) -> str:
    """Return the one form of a group's name, whatever its letter case."""
    return name.strip().casefold()


@dataclass(frozen=True)
class _Members:
    """The people of one partition's groups, when it had come as far as `position`."""

    position: object
    by_group: dict[str, frozenset[str]]
    """By the name as it is in their enrolment."""
    remembered: dict[Hashable, tuple[object, Any]] = field(default_factory=dict)


class Groups:
    """Who is in which group at present. Threads may share one.

    Only a record of the `participants` topic or a restore can change that, so it reads a
    partition's enrolments again only after one of those.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._members: dict[int, _Members] = {}

    def sizes(self) -> dict[str, int]:
        """Return how many people each group has, under one spelling of its name, in order."""
        names: dict[str, str] = {}
        sizes: defaultdict[str, int] = defaultdict(int)
        for members in self._present():
            for name, people in members.by_group.items():
                sizes[names.setdefault(group_key(name), name)] += len(people)
        return {name: sizes[name] for _, name in sorted(names.items())}

    def limited_to(self, groups: Collection[str], refused: Refused) -> Store:
        """Return a store that holds only those who are in these groups now. Use it for one page.

        It tells `refused` once of each other participant or alert that it is asked for by id.
        """
        keys, once = frozenset(map(group_key, groups)), cache(refused)
        partitions = [
            _LimitedPartition(self._store, number, members, keys, once)
            for number, members in enumerate(self._present())
        ]
        return _LimitedStore(self._store, partitions)

    def _present(self) -> list[_Members]:
        store, partitions = self._store, list(self._store)
        pipeline, restored_at = store.redis.pipeline(transaction=False), store.restored_at()
        for partition in partitions:
            pipeline.hget(partition.keys.head, PROGRESS_PREFIX + PARTICIPANTS)
        return [
            self._of(partition, (progress, restored_at, len(partitions)))
            for partition, progress in zip(partitions, pipeline.execute(), strict=True)
        ]

    def _of(self, partition: Partition, position: object) -> _Members:
        members = self._members.get(partition.number)
        if not members or members.position != position:
            found = defaultdict(list)
            for person, enrolment in ENROLMENT.everyones(partition):
                if enrolment.group and group_key(enrolment.group):
                    found[enrolment.group].append(person)
            by_group = {name: frozenset(people) for name, people in found.items()}
            members = self._members[partition.number] = _Members(position, by_group)
        return members


class _LimitedPartition(Partition):
    """Has nobody of another group on its roster, and finds their hashes empty."""

    def __init__(
        self, whole: Store, number: int, members: _Members, keys: frozenset[str], refused: Refused
    ) -> None:
        vars(self).update(vars(whole.partition(number)))
        self._groups, self._remembered, self._refused = keys, members.remembered, refused
        shown = (people for name, people in members.by_group.items() if group_key(name) in keys)
        self._people = frozenset[str]().union(*shown)

    def shows(self, participant: str) -> bool:
        return participant in self._people

    def grants(self, participant: str, alert_id: str | None = None) -> bool:
        if not self.shows(participant) and super().knows(participant):
            self._refused(participant, alert_id)
        return self.shows(participant)

    def knows(self, participant: str) -> bool:
        return self.grants(participant)

    def roster(self) -> list[str]:
        return sorted(self._people)

    def participant_count(self) -> int:
        return len(self._people)

    def withdrawn(self, participants: Iterable[str]) -> set[str]:
        return set()  # A withdrawal erases the group too.

    def markers(self) -> list[str]:
        return []

    def read(self, wanted: Wanted) -> Iterator[bytes | None]:
        return super().read((self._shown(key), fields) for key, fields in wanted)

    def read_all(self, key: str) -> dict[str, bytes]:
        return super().read_all(self._shown(key))

    def fields(self, key: str) -> list[str]:
        return super().fields(self._shown(key))

    def of_those_shown(self, key: str, whole: Value, work_out: Callable[[], Value]) -> Value:
        kept = self._remembered.get((self._groups, key))
        if not kept or kept[0] != whole:
            kept = self._remembered[self._groups, key] = whole, work_out()
        value: Value = kept[1]
        return value

    def _shown(self, key: str) -> str:
        """Return the key, or for a hash of someone who is not shown, one that holds nothing."""
        person = self.keys.whose(key)
        return key if not person or person in self._people else self.keys.person("", "")


class _LimitedStore(Store):
    def __init__(self, whole: Store, partitions: list[_LimitedPartition]) -> None:
        vars(self).update(vars(whole))  # It shares the connections and the registration.
        self._whole, self._partitions = whole, partitions

    @property
    def whole(self) -> Store:
        return self._whole

    @property
    def partitions(self) -> int:
        return len(self._partitions)

    def partition(self, number: int) -> Partition:
        return self._partitions[number]
