"""The days that a run looks at, and people's features over them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import TypeVar
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from lowtide.change.measures import MEASURES
from lowtide.config import Study
from lowtide.features.catalog import Catalog
from lowtide.features.timeline import EPOCHS, WHOLE_DAY, date_of, day_of
from lowtide.features.valid_days import only_valid
from lowtide.relevance import Cohort
from lowtide.relevance.cohort import is_coverage
from lowtide.store import Partition, Store
from lowtide.store.features import FeatureStore
from lowtide.store.keys import PersonKey

MEASURED = [column.partition(":")[0] for column in MEASURES]
DAYS_AT_ONCE = 250  # Of all people together. Each takes 4 kB, and they stay in the CPU's cache.
_Item = TypeVar("_Item")


def batched(items: Sequence[_Item], size: int) -> Iterator[Sequence[_Item]]:
    return (items[first : first + size] for first in range(0, len(items), size))


def yesterday(timezone: str) -> date:
    """Return the last whole day in a zone."""
    return datetime.now(ZoneInfo(timezone)).date() - timedelta(days=1)


def end_of(day: date, timezone: str) -> datetime:
    """Return the midnight after a day in a zone, in UTC."""
    return datetime.combine(day + timedelta(days=1), time(), ZoneInfo(timezone)).astimezone(UTC)


def last_busy_day(store: Store) -> date | None:
    """Return the last day on which half of the people with any sensor data reported.

    If there is no such day, it is the last on which the most did.
    """
    histories = [
        days
        for partition in store
        for person in partition.roster()
        if (days := partition.fields(PersonKey.FEATURES, person))
    ]
    if not histories:
        return None
    reporting = Counter(int(day) for days in histories for day in days)
    enough = min(len(histories) / 2, max(reporting.values()))
    return date_of(max(day for day, people in reporting.items() if people >= enough))


class Window:
    """The study's trailing window, ending on `last_date`.

    Attributes:
        measures: `[days, MEASURED]` of everyone read so far, so that change alerts need not read
            those days again.
    """

    def __init__(self, study: Study, last_date: date) -> None:
        self.last_date = last_date
        self.first_date = last_date - timedelta(days=study.behavior.window_days - 1)
        self.days = np.arange(day_of(self.first_date), day_of(last_date) + 1)
        self._names = Catalog(study.features).names
        self._valid_days = study.valid_days
        # A model that learnt from coverage would alert on flat batteries.
        self._behavioural = [at for at, name in enumerate(self._names) if not is_coverage(name)]
        self._columns = [f"{self._names[at]}:{e}" for e in EPOCHS for at in self._behavioural]
        self._watched = [self._names.index(name) for name in MEASURED]
        self.measures: dict[str, NDArray[np.float32]] = {}

    def read(self, people: Mapping[Partition, Sequence[str]]) -> Cohort:
        participants = [person for some in people.values() for person in some]
        shape = (len(participants), len(self.days), len(EPOCHS), len(self._behavioural))
        values, row = np.empty(shape, dtype=np.float32), 0
        for partition, everyone in people.items():
            features = FeatureStore(partition, self._names)
            for some in batched(everyone, max(DAYS_AT_ONCE // len(self.days), 1)):
                table = features.read_window(some, self.days)
                table = only_valid(table, self._names, self._valid_days)
                # In any other mode, NumPy writes to a copy first.
                table.take(self._behavioural, -1, values[row : row + len(some)], mode="clip")
                self.measures.update(zip(some, table[:, :, WHOLE_DAY, self._watched], strict=True))
                row += len(some)
        dates = self.days.astype("datetime64[D]")
        columns = self._columns
        return Cohort(participants, dates, columns, values.reshape(*shape[:2], len(columns)))
