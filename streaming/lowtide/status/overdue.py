"""Who is overdue for a questionnaire, by the study's `[labels.due_days]`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import date
from functools import cache
from typing import Protocol

from msgspec import Struct

from lowtide.config.labels import LabelSettings
from lowtide.events.label_dates import DateOf, is_future
from lowtide.store import Partition
from lowtide.store.participants import LABELS, StoredEnrolment

from .first_days import first_days


class Overdue(Struct, frozen=True):
    """An instrument that an active participant should have answered by now."""

    participant: str
    instrument: str
    last_answer: date | None
    """None if they have no dated answer on it."""
    days_overdue: int
    """It is 0 on the day that it falls due."""


class _Person(Protocol):
    """What is needed of the census's `Participant`."""

    id: str
    partition: Partition
    enrolment: StoredEnrolment
    today: date

    @property
    def status(self) -> str: ...

    @property
    def label_date(self) -> DateOf: ...


def find_overdue(people: Iterable[_Person], settings: LabelSettings, now: int) -> list[Overdue]:
    """Return what the active ones among `people` are overdue for, the most recently due first.

    Those are the ones of whom staff do not know yet. For someone who has never answered, the days
    count from their enrolment's start, or else from their first data.
    """
    by_partition: dict[int, list[_Person]] = {}
    for person in people if settings.due_days else ():
        if person.status == "active":
            by_partition.setdefault(person.partition.number, []).append(person)
    found = (each for some in by_partition.values() for each in _overdue(some, settings, now))
    return sorted(found, key=lambda each: (each.days_overdue, each.participant, each.instrument))


def _overdue(people: list[_Person], settings: LabelSettings, now: int) -> Iterator[Overdue]:
    partition, name_of = people[0].partition, cache(settings.instrument_name)
    due_days = {name_of(name): days for name, days in settings.due_days.items()}
    stored, answered = LABELS.load(partition, (each.id for each in people)), {}
    for person in people:
        latest = {
            (task, name_of(each.instrument or "")): each
            for task, answers in stored[person.id].answers.items()
            for each in answers
            if not is_future(each, now)
        }
        dated = ((day, name) for (_, name), a in latest.items() if (day := person.label_date(a)))
        answered[person.id] = {name: day for day, name in sorted(dated)}
    unanswered = (person for person in people if due_days.keys() - answered[person.id].keys())
    firsts = first_days(
        partition, {each.id: each.label_date for each in unanswered if not each.enrolment.start}
    )
    for person in people:
        for name, days in due_days.items():
            last = answered[person.id].get(name)
            since = last or person.enrolment.start or firsts.get(person.id)
            if since and (days_overdue := (person.today - since).days - days) >= 0:
                yield Overdue(person.id, name, last, days_overdue)
