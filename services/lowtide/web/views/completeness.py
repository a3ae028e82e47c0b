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
from lowtide.results.tally import LARGE
from lowtide.status.completeness import Census, Participant, State
from lowtide.status.overdue import Overdue
from lowtide.store import UnusableState

from .study import Page, StudyView, page_of

DAYS_SHOWN = 28
_STATES = get_args(State)
logger = logging.getLogger(__name__)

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
    has_stopped: bool
    """Whether nothing at all is coming from them."""


@dataclass(frozen=True)
class Completeness:
    sensor: str
    dates: list[date]
    page: Page[Coverage]
    by_source: dict[str, Counter[State]]
    by_status: Counter[str]
    quiet: Page[Quiet]
    lacking: Page[Quiet]
    """Those who are not quiet, but have never sent a source that is expected of them."""
    counted_at: int | None
    """When the census was taken, if not just now."""
    overdue: list[Overdue]


def completeness(
    view: StudyView,
    sensor: str,
    until: date | None,
    page: int,
    earlier: Census | None = None,
    quiet_page: int = 1,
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
    reporting = (p for p in census.people if not census.is_quiet(p) and census.missing(p))
    lacking = page_of(list(reporting), 1, lambda person: quiet_row(census, person))
    quiet = page_of(gone_quiet(census), quiet_page, lambda each: each)
    return Completeness(
        source, dates, shown, by_source, by_status, quiet, lacking, counted_at, census.overdue
    )


def gone_quiet(census: Census) -> list[Quiet]:
    """Return the quiet people: first those from whom nothing comes, and the latest of them first.

    Those are the ones of whom staff do not know yet.
    """
    rows = [quiet_row(census, person) for person in census.people if census.is_quiet(person)]
    rows.sort(key=lambda r: (r.has_stopped, max(r.silent.values(), default=date.min)), reverse=True)
    return rows


def quiet_row(census: Census, person: Participant) -> Quiet:
    silent = {each: person.date_at(person.newest[each]) for each in census.silent(person)}
    # Posts take longer to count as silent, which must not hide that they ended with all else.
    is_idle = all(newest < census.silent_before for newest in person.newest.values())
    return Quiet(person.id, silent, census.missing(person), is_idle and census.is_quiet(person))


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
    """Inside a `with` block, a thread takes a large study's census every two minutes.

    It then goes through the study's answers, posts and alerts, so that no page has to.
    """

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
        earlier = None
        while not self._stop.is_set():
            try:
                if (census := self._no_older_than(_EVERY_S)) is not earlier:
                    self._view().answers.everyones()
                    self._view().tallies.no_older_than(0)
                    earlier = census
                if census:
                    self._view().has_finished()
            except (ConnectionError, RedisError, UnusableState) as error:
                logger.debug("No census was taken. %s", describe(error))  # A page will say so.
            self._stop.wait(_LOOK_EVERY_S)
