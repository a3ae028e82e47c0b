"""What the views share: the study and its settings, pages of rows, and score histories."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import partial
from typing import Generic, TypeVar
from zoneinfo import ZoneInfo

import msgspec

from lowtide.admin.withdrawal_summary import purge_time
from lowtide.config import Study
from lowtide.events.alerts import Validation
from lowtide.events.inputs import Task, moment
from lowtide.events.label_dates import DateOf, label_date
from lowtide.features.catalog import Catalog
from lowtide.features.participants import date_in, zone_at
from lowtide.features.timeline import Zones
from lowtide.results.answers import JudgedAnswers
from lowtide.results.reader import partition_for, zones_of
from lowtide.results.tally import Tallies
from lowtide.results.text_scores import text_histories
from lowtide.results.validation import Comparison, read_comparisons
from lowtide.ss3.policies import Detector
from lowtide.status.completeness import Census, Finished
from lowtide.status.problems import paging_warning
from lowtide.store import Store
from lowtide.store.sensors import SENSOR_STATE
from lowtide.store.study.services import NotifierStore
from lowtide.wording import SILENT_HOURS

PAGE_SIZE = 50

Item = TypeVar("Item")
Row = TypeVar("Row")


class StudyView:
    """A store, and the settings and models by which to read it. Threads may share one."""

    def __init__(self, store: Store, study: Study) -> None:
        self.store, self.study = store, study
        self.catalog = Catalog(study.features)
        self.detectors = study.detectors()
        self.zone = ZoneInfo(study.timezone)
        # These three remember what they have read of the whole study.
        self.answers, self.tallies = JudgedAnswers(store, study), Tallies(store)
        self.has_finished = Finished(store, study)

    def through(self, store: Store) -> StudyView:
        """Return a view that reads a store which `Groups.limited_to` has made of this one's."""
        view = copy(self)
        view.store = store
        return view

    @property
    def is_limited(self) -> bool:
        return self.store is not self.store.whole

    def local(self, time: int | datetime) -> datetime:
        return (time if isinstance(time, datetime) else moment(time)).astimezone(self.zone)

    def zones(self, participant: str) -> Zones:
        return zones_of(self.store, self.study.timezone, participant)

    def validations(self) -> dict[str, Validation]:
        """Return the latest of each `task/model` that the job has run."""
        tasks = self.study.labels.all_tasks
        names = (f"{task}/{model}" for task in tasks for model in self.study.behavior.models)
        return {
            name: msgspec.json.decode(stored, type=Validation)
            for name in names
            if (stored := self.store.latest_validation(name))
        }

    def comparisons(self) -> dict[str, Comparison]:
        """Return, by task, how the models did beside `last_answer` on repeated answers."""
        return read_comparisons(self.store, self.study)

    def census(self) -> Census:
        census = Census(self.store.whole, self.study, timedelta(hours=SILENT_HOURS))
        return census.of_those_in(self.store) if self.is_limited else census

    def paging_warning(self) -> str | None:
        return paging_warning(NotifierStore(self.store).read(), self.study)

    def purge_time(self) -> str:
        return purge_time(self.study, self.store.now_ms())

    def today(self) -> date:
        return self.local(self.store.now_ms()).date()

    def today_of(self, participant: str) -> date:
        return date_in(self.zones(participant), self.store.now_ms())

    def latest_date(self, participant: str) -> date:
        """Return the last date that a label may be given: today, for them or for the study."""
        return max(self.today(), self.today_of(participant))

    def label_dates(self, participant: str) -> DateOf:
        """Return what gives the date of each of their labels."""
        state = SENSOR_STATE.of(partition_for(self.store, participant), participant)
        return partial(label_date, self.study.timezone, state)


@dataclass(frozen=True)
class Page(Generic[Row]):
    """Some of `total` rows. `number` counts from 1."""

    rows: list[Row]
    number: int
    total: int

    @property
    def last(self) -> int:
        return max(1, -(-self.total // PAGE_SIZE))


def page_of(items: Sequence[Item], wanted: int, row: Callable[[Item], Row]) -> Page[Row]:
    """Return the nearest page that exists, with a row for each of its items.

    The wanted page may be gone, because lists shrink as staff work through them.
    """
    number = min(wanted, Page([], 1, len(items)).last)
    shown = items[(number - 1) * PAGE_SIZE : number * PAGE_SIZE]
    return Page(list(map(row, shown)), number, len(items))


@dataclass(frozen=True)
class ScoreHistory:
    """The statistic after each post, with times in the person's zone."""

    task: str
    model: str
    threshold: float | None
    """None where it depends on everyone else."""
    times: list[datetime]
    statistics: list[float]


def person_zone(view: StudyView, participant: str) -> ZoneInfo:
    return ZoneInfo(zone_at(view.zones(participant), view.store.now_ms()))


def score_histories(
    view: StudyView, participant: str, tasks: Iterable[Task], zone: ZoneInfo
) -> dict[Task, ScoreHistory]:
    """Return a participant's score history for each of `tasks`.

    A task is left out if they have no posts, or their stored vectors come from another model than
    the study's.
    """
    detectors: dict[str, Detector] = {t: view.detectors[t] for t in tasks if t in view.detectors}
    histories = text_histories(partition_for(view.store, participant), participant, detectors)
    return {
        task: ScoreHistory(
            task,
            detector.id,
            detector.fixed_threshold,
            [moment(each.time).astimezone(zone) for each in histories[task]],
            [each.statistic for each in histories[task]],
        )
        for task, detector in view.detectors.items()
        if task in histories
    }
