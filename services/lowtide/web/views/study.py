"""What every view needs of a study."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Generic, TypeVar
from zoneinfo import ZoneInfo

import msgspec

from lowtide.config import Study
from lowtide.events.alerts import Validation
from lowtide.events.inputs import moment
from lowtide.features.catalog import Catalog
from lowtide.status.completeness import Census
from lowtide.status.problems import paging_warning
from lowtide.store import Store
from lowtide.store.study.notifier import NotifierStore
from lowtide.wording import SILENT_HOURS

PAGE_SIZE = 50

Row = TypeVar("Row")


class StudyView:
    """A store, and the settings and models by which to read it. Threads may share one."""

    def __init__(self, store: Store, study: Study) -> None:
        self.store, self.study = store, study
        self.catalog = Catalog(study.features)
        self.detectors = study.detectors()
        self.zone = ZoneInfo(study.timezone)

    def local(self, time: int | datetime) -> datetime:
        return (time if isinstance(time, datetime) else moment(time)).astimezone(self.zone)

    def validations(self) -> dict[str, Validation]:
        """Return the latest of each `task/model` that the job has run."""
        tasks = self.study.labels.all_tasks
        names = (f"{task}/{model}" for task in tasks for model in self.study.behavior.models)
        return {
            name: msgspec.json.decode(stored, type=Validation)
            for name in names
            if (stored := self.store.latest_validation(name))
        }

    def census(self) -> Census:
        return Census(self.store, self.study, timedelta(hours=SILENT_HOURS))

    def paging_warning(self) -> str | None:
        return paging_warning(NotifierStore(self.store).read(), self.study)

    def today(self) -> date:
        return self.local(self.store.now_ms()).date()


@dataclass(frozen=True)
class Page(Generic[Row]):
    """Some of `total` rows. `number` counts from 1."""

    rows: list[Row]
    number: int
    total: int

    @property
    def last(self) -> int:
        return _last_page(self.total)


def locate(wanted: int, total: int) -> tuple[int, slice]:
    """Return the number of the nearest page that exists, and the slice of its rows.

    The wanted page may be gone, because lists shrink as staff work through them.
    """
    number = min(wanted, _last_page(total))
    return number, slice((number - 1) * PAGE_SIZE, number * PAGE_SIZE)


def _last_page(total: int) -> int:
    return max(1, -(-total // PAGE_SIZE))
