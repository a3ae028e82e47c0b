"""Whom and which dates an export holds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from functools import partial

from lowtide.config import Study
from lowtide.events.label_dates import label_date
from lowtide.features.participants import date_in, zone_at, zone_history
from lowtide.results.reader import ResultReader
from lowtide.store import Partition, Store
from lowtide.store.participants import ENROLMENT, StoredEnrolment
from lowtide.store.sensors import SENSOR_STATE


@dataclass(frozen=True)
class Selection:
    """The filters of an export. Each one that is given narrows it."""

    start: date | None = None
    end: date | None = None
    """Both are local dates, and included."""
    people: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.start and self.end and self.end < self.start:
            raise ValueError(f"The last date, {self.end}, is before the first, {self.start}.")

    def covers(self, day: date) -> bool:
        return (self.start or day) <= day <= (self.end or day)


class Person:
    """A participant, with what it takes to date their records."""

    def __init__(self, participant: str, partition: Partition, study: Study) -> None:
        self.id, self.partition = participant, partition
        self.enrolment: StoredEnrolment = ENROLMENT.of(partition, participant)
        state = SENSOR_STATE.of(partition, participant)
        self.zones = zone_history(study.timezone, state)
        self.label_date = partial(label_date, study.timezone, state)

    def zone(self, time: int) -> str:
        return zone_at(self.zones, time)

    def local_date(self, time: int) -> date:
        """Return the date of Unix milliseconds in the zone that they were in at that time."""
        return date_in(self.zones, time)


def chosen_people(store: Store, study: Study, selection: Selection) -> list[Person]:
    """Return the people of an export in order of id.

    Raises ValueError for an id or a group that the study does not have, or if they share nobody.
    A group matches in any letter case.
    """
    people = list(_people(ResultReader(store, selection.people or None), study))
    if not selection.groups:
        return people
    everyone = _people(ResultReader(store), study) if selection.people else people
    groups = {person.enrolment.group for person in everyone if person.enrolment.group}
    for group in selection.groups:
        if group.casefold() not in map(str.casefold, groups):
            known = f"The groups are {', '.join(sorted(groups))}." if groups else "There are none."
            raise ValueError(f"The study has no group {group!r}. {known}")
    wanted = {group.casefold() for group in selection.groups}
    if not (chosen := [p for p in people if (p.enrolment.group or "").casefold() in wanted]):
        raise ValueError("None of those people is in those groups.")
    return chosen


def _people(results: ResultReader, study: Study) -> Iterator[Person]:
    return (Person(person, partition, study) for person, partition in results.people())
