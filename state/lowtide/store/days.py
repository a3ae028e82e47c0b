"""Reads and writes fields that are kept per person and day, named by the shared time axis."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from lowtide.features.timeline import STRIDE_DAYS, Ints

from .commit import Commit
from .keys import Shelf
from .partition import Partition


class DayShelf:
    """One kind of field, for the people of a batch: `people[slot]` is the person in a slot."""

    def __init__(
        self, partition: Partition, people: Sequence[str], shelf: Shelf, stem: str = ""
    ) -> None:
        self._partition, self._people, self._shelf, self._stem = partition, people, shelf, stem

    def read(self, days: Ints) -> list[bytes | None]:
        """Return the field of each of the sorted `days`."""
        wanted: dict[str, list[str]] = {}
        for person, field in self._places(days):
            wanted.setdefault(person, []).append(field)
        found = self._partition.fetch(self._shelf, wanted)
        return [value for values in found.values() for value in values]

    def write(self, commit: Commit, days: Ints, values: Iterable[bytes | None]) -> None:
        """Set each day's field, or delete it for None."""
        fields: dict[str, dict[str, bytes | None]] = {}
        for (person, field), value in zip(self._places(days), values, strict=True):
            fields.setdefault(person, {})[field] = value
        for person, changes in fields.items():
            commit.put(self._partition.keys.person(self._shelf, person), changes)

    def _places(self, days: Ints) -> list[tuple[str, str]]:
        return [
            (self._people[day // STRIDE_DAYS], f"{self._stem}{day % STRIDE_DAYS}")
            for day in days.tolist()
        ]
