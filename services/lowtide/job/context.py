"""What the parts of one run share: its window of days, and its commits."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from lowtide.change.scores import MEASURES
from lowtide.config import Study
from lowtide.features.catalog import Catalog
from lowtide.features.timeline import WHOLE_DAY, day_of
from lowtide.features.valid_days import only_valid
from lowtide.relevance import Cohort
from lowtide.relevance.cohort import is_coverage
from lowtide.service import batched
from lowtide.store import Commit, Conflict, Partition, Store
from lowtide.store.features import FeatureStore
from lowtide.store.imported import with_imported
from lowtide.store.job import JOB_STATE, JobState
from lowtide.store.participants import ENROLMENT, StoredEnrolment
from lowtide.store.senders import TAKEN_BACK

MEASURED = [column.partition(":")[0] for column in MEASURES]
PEOPLE_AT_ONCE = 500
DAYS_AT_ONCE = 250  # Of all people together. Each takes 4 kB, and they stay in the CPU's cache.


def yesterday(timezone: str) -> date:
    """Return the last whole day in a zone."""
    return datetime.now(ZoneInfo(timezone)).date() - timedelta(days=1)


class Window:
    """The study's trailing window, ending on `last_date`.

    Attributes:
        measures: `[days, MEASURED]` of everyone read so far, so that change alerts need not read
            those days again.
    """

    def __init__(self, study: Study, last_date: date, store: Iterable[Partition] = ()) -> None:
        self.last_date = last_date
        self.first_date = last_date - timedelta(days=study.behavior.window_days - 1)
        self.days = np.arange(day_of(self.first_date), day_of(last_date) + 1)
        catalog = with_imported(Catalog(study.features), store)
        self._names, self._epochs = catalog.names, catalog.epochs
        self._valid_days = study.valid_days
        # A model that learnt from coverage would alert on flat batteries.
        self._behavioural = [at for at, name in enumerate(self._names) if not is_coverage(name)]
        self._columns = [f"{self._names[at]}:{e}" for e in self._epochs for at in self._behavioural]
        self._watched = [self._names.index(name) for name in MEASURED]
        self.measures: dict[str, NDArray[np.float32]] = {}

    def read(self, people: Mapping[Partition, Sequence[str]]) -> Cohort:
        participants = [person for some in people.values() for person in some]
        shape = (len(participants), len(self.days), len(self._epochs), len(self._behavioural))
        values, row = np.empty(shape, dtype=np.float32), 0
        for partition, everyone in people.items():
            features = FeatureStore(partition, self._names, self._epochs)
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

    def ending(self, last_date: date) -> Window:
        """Return a window of the same length and columns that ends on another date."""
        other, shift = copy(self), last_date - self.last_date
        other.last_date, other.first_date = last_date, self.first_date + shift
        other.days, other.measures = self.days + shift.days, {}
        return other


@dataclass(frozen=True)
class Run:
    """One run of the job, which `started` at that time by Redis's clock.

    Long work calls `beat` now and then, to show that it is not stuck.
    """

    store: Store
    study: Study
    window: Window
    started: int
    beat: Callable[[], None]
    enrolments: Mapping[str, StoredEnrolment]
    """Everyone's, from before the run read anything else."""
    last_days: Mapping[str, date]
    """Of those who keep their last score: their end date, or else their newest data's day."""
    is_final: bool
    """Whether the study has finished, and the window is the one on which it is judged."""
    last_answer: date
    """No later answer is a case, so that a run on a date in the past learns from no later day."""

    def end_of(self, day: date) -> datetime:
        """Return the midnight after a day in the study's zone, in UTC."""
        zone = ZoneInfo(self.study.timezone)
        return datetime.combine(day + timedelta(days=1), time(), zone).astimezone(UTC)

    def update_job_state(
        self,
        partition: Partition,
        people: Collection[str],
        update: Callable[[Commit, str, JobState], int],
    ) -> int:
        """Commit what `update` does to each person's record, and add up its results.

        It passes over anyone who has withdrawn, has another enrolment or has had data taken back
        since the run began, whose results may rest on erased data. Another copy of the job may come
        between, so `update` may be called again for a person, with a newer record.
        """
        while True:
            commit, count = partition.begin(), 0
            withdrawn, enrolments = partition.withdrawn(people), ENROLMENT.load(commit, people)
            taken_back = TAKEN_BACK.load(commit, people)
            for person, record in JOB_STATE.load(commit, people).items():
                is_same = enrolments[person] == self.enrolments.get(person, StoredEnrolment())
                is_same &= all(each.applied_at < self.started for each in taken_back[person])
                if is_same and person not in withdrawn:
                    TAKEN_BACK.watch(commit, person)
                    JOB_STATE.watch(commit, person)
                    ENROLMENT.watch(commit, person)
                    count += update(commit, person, record)
                    JOB_STATE.save(commit, {person: record})
            with suppress(Conflict):
                commit.run()
                return count
