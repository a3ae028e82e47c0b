"""How much of each enrolled day each person's source covered, with those gone quiet first."""

from __future__ import annotations

import logging
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple, Self, get_args

from redis import RedisError

from lowtide.events.consent import SOURCES
from lowtide.monitoring.logs import describe
from lowtide.status.completeness import Census, Participant, State
from lowtide.status.overdue import Overdue, find_overdue
from lowtide.store import UnusableState

from .study import PAGE_SIZE, Page, StudyView, page_of

DAYS_SHOWN = 28
_STATES = get_args(State)
logger = logging.getLogger(__name__)

LARGE = 2000
"""From this many participants, a census is too slow to take for each page."""
_EVERY_S, _LOOK_EVERY_S, _OLDEST_S = 120, 10, 180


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
    overdue: list[Overdue]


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
    last = until or census.last_busy_day or view.today()
    dates = [last - timedelta(back) for back in reversed(range(DAYS_SHOWN))]
    shown = page_of(people, page, lambda person: _coverage(census, person, source, dates))
    by_source = {
        each: Counter(census.state(person, each) for person in people)
        for each in SOURCES
        if each == source or each in census.sources
    }
    by_status = Counter[str](person.status for person in people)
    by_status["withdrawn"] = census.withdrawn()
    counted_at = earlier.now if earlier else None
    return Completeness(
        source, dates, shown, by_source, by_status, gone_quiet(census), counted_at, census.overdue
    )


def overdue_of(view: StudyView, participant: str, recent: RecentCensus) -> list[Overdue]:
    """Return what one person is overdue for. An answer counts at once, however old the census."""
    people = (recent.get(view) or view.census()).people if view.study.labels.due_days else []
    person = (each for each in people if each.id == participant)
    return find_overdue(person, view.study.labels, view.store.now_ms())


def gone_quiet(census: Census) -> Page[Quiet]:
    """Return the first page of active people with a silent or missing source, the latest first.

    Those are the ones of whom staff do not know yet.
    """
    quiet = []
    for person in census.people:
        silent = {each: person.date_at(person.newest[each]) for each in census.silent(person)}
        if (missing := census.missing(person)) or silent:
            quiet.append(Quiet(person.id, silent, missing))
    quiet.sort(key=lambda each: max(each.silent.values(), default=date.min), reverse=True)
    return Page(quiet[:PAGE_SIZE], 1, len(quiet))


def _coverage(census: Census, person: Participant, source: str, dates: list[date]) -> Coverage:
    history = census.history(person)
    shares, newest = history.shares.get(source, {}), person.newest.get(source)
    first = history.first if source in person.sources else None
    return Coverage(
        person.id,
        census.state(person, source),
        None if newest is None else person.date_at(newest),
        source in person.latest,
        [shares.get(day) for day in dates],
        [first is not None and first <= day <= history.last for day in dates],
        len(shares),
        history.days if first else 0,
    )


class RecentCensus:
    """Inside a `with` block, a thread takes a large study's census every two minutes."""

    def __init__(self, view: Callable[[], StudyView], large: int = LARGE) -> None:
        self._view, self._large = view, large
        self._census: Census | None = None
        self._taking, self._stop = threading.Lock(), threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop.set()

    def get(self, view: StudyView) -> Census | None:
        """Return a census of the last few minutes, or None if the study is small.

        It leaves out whoever has withdrawn since, and whoever is not in `view`.
        """
        census = self._no_older_than(_OLDEST_S)
        return census and census.of_those_in(view.store)

    def _no_older_than(self, seconds: int) -> Census | None:
        view = self._view()
        if sum(partition.participant_count() for partition in view.store) < self._large:
            self._census = None
            return None
        oldest = view.store.now_ms() - seconds * 1000
        if (census := self._census) and census.now >= oldest:
            return census
        with self._taking:
            if not (census := self._census) or census.now < oldest:
                census = self._census = view.census()
            return census

    def _watch(self) -> None:
        while not self._stop.is_set():
            try:
                self._no_older_than(_EVERY_S)
            except (ConnectionError, RedisError, UnusableState) as error:
                logger.debug("No census was taken. %s", describe(error))  # A page will say so.
            self._stop.wait(_LOOK_EVERY_S)
