"""A habit's notes: for each person, one field of its rows under Zstandard."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lowtide.features.habits.notes import Habit
from lowtide.features.timeline import STRIDE_DAYS, Ints, Rows

from .commit import Commit
from .days import DayShelf
from .keys import Shelf
from .packing import pack_rows, unpack_rows
from .partition import Partition


class NoteArchive:
    """The notes of the people in some `slots` of a batch."""

    def __init__(
        self, partition: Partition, people: Sequence[str], habit: type[Habit], slots: Ints
    ) -> None:
        self._shelf = DayShelf(partition, people, Shelf.SAMPLES, f"{habit.name}/")
        self._dtype = habit.dtype
        self._origins = slots * STRIDE_DAYS

    def read(self) -> Rows:
        notes, counts = unpack_rows(self._shelf.read(self._origins), self._dtype)
        notes["day"] += np.repeat(self._origins, counts)
        return notes

    def write(self, commit: Commit, notes: Rows) -> None:
        local = notes.copy()
        local["day"] %= STRIDE_DAYS
        starts = np.searchsorted(notes["day"], self._origins)
        self._shelf.write(commit, self._origins, pack_rows(local, starts))
