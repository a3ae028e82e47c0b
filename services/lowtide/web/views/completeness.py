"""How much of each enrolled day each person's source covered, with those gone quiet first."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta
from statistics import median_high
from typing import NamedTuple, get_args

from lowtide.events.consent import SOURCES
from lowtide.status.completeness import Census, History, Participant, State

from .study import PAGE_SIZE, Page, StudyView, locate

DAYS_SHOWN = 28
_STATES = get_args(State)


@dataclass(frozen=True)
class Coverage:
    participant: str
    state: State
    newest: date | None
    """The source's last day with data."""
    has_samples: bool
    shares: list[float | None]
    """By date shown, as in `History.shares`, with None for a day without data."""
    counted: list[bool]
    """By date shown: whether it is an enrolled, consented day."""
    days_with_data: int
    days: int
    """Both are of all their enrolled days, shown or not."""


class Quiet(NamedTuple):
    participant: str
    silent: dict[str, date]
    """Each silent source's last day with data."""
    missing: list[str]


@dataclass(frozen=True)
class Completeness:
    sensor: str
    dates: list[date]
    page: Page[Coverage]
    by_source: dict[str, Counter[State]]
    by_status: Counter[str]
    quiet: Page[Quiet]
    counted_at: int | None
    """When the census was taken, if not just now."""


def completeness(
    view: StudyView, sensor: str, until: date | None, page: int, earlier: Census | None = None
) -> Completeness:
    """Return a page of daily coverage for a source, or if empty for the one most people have.

    It takes a census, unless it is given an `earlier` one.
    """
    census = earlier or view.census()
    source = sensor or max(census.sources or SOURCES, key=census.senders.__getitem__)

    def order(person: Participant) -> tuple[float, int]:
        state = census.state(person, source)
        is_unexpected = state == "never" and source not in census.missing(person)
        rank = _STATES.index("reporting") + 0.5 if is_unexpected else _STATES.index(state)
        return rank, person.newest.get(source, 0)

    people = sorted(census.people, key=order)
    last = until or _last_day(view, census, source)
    dates = [last - timedelta(back) for back in reversed(range(DAYS_SHOWN))]
    number, places = locate(page, len(people))
    rows = [
        _coverage(person, source, census.state(person, source), census.history(person), dates)
        for person in people[places]
    ]
    by_source = {
        each: Counter(census.state(person, each) for person in people)
        for each in SOURCES
        if each == source or each in census.sources
    }
    by_status = Counter[str](person.status for person in people)
    by_status["withdrawn"] = census.withdrawn()
    shown = Page(rows, number, len(people))
    counted_at = earlier.now if earlier else None
    return Completeness(source, dates, shown, by_source, by_status, gone_quiet(census), counted_at)


def gone_quiet(census: Census) -> Page[Quiet]:
    """Return the first page of active people with a silent or missing source, the latest first.

    Those are the ones of whom staff do not know yet.
    """
    found = [(person, census.silent(person), census.missing(person)) for person in census.people]
    quiet = [(person, silent, missing) for person, silent, missing in found if silent or missing]

    def last_heard(person: Participant, silent: list[str]) -> date:
        return person.date_at(max(person.newest[each] for each in silent)) if silent else date.min

    quiet.sort(key=lambda each: last_heard(*each[:2]), reverse=True)
    rows = [
        Quiet(person.id, {each: person.date_at(person.newest[each]) for each in silent}, missing)
        for person, silent, missing in quiet[:PAGE_SIZE]
    ]
    return Page(rows, 1, len(quiet))


def _last_day(view: StudyView, census: Census, source: str) -> date:
    """Today, or if nothing has come lately, the day by which half of the people had stopped."""
    newest = [person.newest[source] for person in census.people if source in person.newest]
    is_due = any(p.enrolment.end and p.status == "active" for p in census.people)
    if newest and not is_due and max(newest) < census.silent_before:
        return view.local(median_high(newest)).date()
    return view.today()


def _coverage(
    person: Participant, source: str, state: State, history: History, dates: list[date]
) -> Coverage:
    shares, newest = history.shares.get(source, {}), person.newest.get(source)
    first = history.first if source in person.sources else None
    return Coverage(
        person.id,
        state,
        None if newest is None else person.date_at(newest),
        source in person.latest,
        [shares.get(day) for day in dates],
        [first is not None and first <= day <= history.last for day in dates],
        len(shares),
        history.days if first else 0,
    )
