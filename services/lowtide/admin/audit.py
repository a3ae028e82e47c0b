"""Reads the audit log, with hashes turned back into ids for those who are still in the study."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cache, lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from lowtide.config import Study
from lowtide.events.inputs import moment
from lowtide.results.reader import has_withdrawn, is_known, partition_for
from lowtide.status.progress import wait_until_zero
from lowtide.store import Store
from lowtide.store.participants import AUDIT_DETAILS
from lowtide.store.reviews import REVIEWS
from lowtide.store.study.audit import UNKNOWN_PEOPLE, Attempt, AuditEntry, AuditLog
from lowtide.wording import counted, task_name

from .accounts import COMMAND_LINE, account_name, find_account

WITHDREW, EXPORTED_STUDY = "withdrew a participant", "exported the study"
_MOST_STRETCHES = 125
"""A stretch has about 2,000 entries."""


class MistypedFilter(ValueError):
    """Raised for a filter that can match nothing, since an empty log would pass for an answer."""


class NoSuchParticipant(MistypedFilter):
    """Raised for an id that is not in the study and has not withdrawn from it."""

    def __init__(self) -> None:
        super().__init__("The study has no such participant, and never had. Letter case counts.")


@dataclass(frozen=True)
class AuditFilter:
    """Each field that is given narrows the log. Both dates are the study's, and included."""

    user: str = ""
    participant: str = ""
    start: date | None = None
    end: date | None = None

    def __post_init__(self) -> None:
        if self.start and self.end and self.end < self.start:
            raise ValueError(f"The last date, {self.end}, is before the first, {self.start}.")


@dataclass(frozen=True)
class Line:
    """An entry, with the ids of its participant and alert if they are still in the study."""

    entry: AuditEntry
    participant: str | None
    alert: str | None
    details: str


class AuditPage(NamedTuple):
    lines: list[Line]
    before: int | None
    """Where the next page starts, if there may be one."""


class AuditReader:
    """One reading of the log through a filter. Making one may raise MistypedFilter."""

    def __init__(self, store: Store, study: Study, wanted: AuditFilter) -> None:
        self.store, self.wanted, self.zone = store, wanted, ZoneInfo(study.timezone)
        self._log, person = AuditLog(store), wanted.participant
        people = [person] if person else everyone(store)
        if person and not is_known(store, person):
            if not has_withdrawn(store, person):
                raise NoSuchParticipant
            people = []
        self._check_dates()
        self._user_ends_us = self._end_of_user()
        marker = store.partition(0).marker
        self._people = {marker(each): each for each in people}
        self._withdrawn = {mark for partition in store for mark in partition.markers()}
        self._list_size = lru_cache(10_000)(self._log.list_size)
        self._details = cache(lambda each: AUDIT_DETAILS.all(partition_for(store, each), each))
        self._alerts = cache(self._read_alerts)

    @property
    def people(self) -> list[str]:
        """Everyone whose id a line may give."""
        return list(self._people.values())

    def _check_dates(self) -> None:
        def day_of(time_ms: int) -> date:
            return moment(time_ms).astimezone(self.zone).date()

        start, end = self.wanted.start, self.wanted.end
        if start and start > day_of(self.store.now_ms()):
            raise MistypedFilter(f"The first date, {start}, is in the future.")
        if end and (began := self._log.began_us()) and end < (first := day_of(began // 1000)):
            raise MistypedFilter(f"The log begins on {first}, after the last date, {end}.")

    def _end_of_user(self) -> int | None:
        """Return where the entries of a user with no account end, so that none is read twice."""
        typed, normal = self.wanted.user, cache(account_name)
        if not typed or (name := normal(typed)) == COMMAND_LINE or find_account(self.store, typed):
            return None
        for page in self._log.pages() if name else ():
            for entry in page:
                if normal(entry.user) == name:
                    return entry.time_us + 1
        raise MistypedFilter("No account has that name, and nobody in the log has had it.")

    def _stretches(self, before_us: int | None = None) -> Iterator[tuple[list[AuditEntry], int]]:
        """Yield the matches in each stretch of the log, newest first, and where it ended."""
        wanted, log = self.wanted, self._log
        normal = cache(account_name)  # An earlier release stored names as they were typed.
        user, mark = normal(wanted.user), log.mark(wanted.participant)
        ends = [end for end in (before_us, self._user_ends_us) if end]
        if wanted.end and wanted.end < date.max:
            ends.append(max(self._midnight_us(wanted.end + timedelta(1)), 1))
        since_us = self._midnight_us(wanted.start) if wanted.start else 0
        asked: set[str] = set()
        holding: set[str] = set()
        for page in log.pages(min(ends, default=None), since_us):
            found = [entry for entry in page if normal(entry.user) == user] if user else page
            if wanted.participant:
                new = {entry.people for entry in found if entry.people} - asked
                asked |= new
                holding |= log.lists_holding(wanted.participant, new)
                found = [
                    entry
                    for entry in found
                    if entry.participant == mark or entry.people in holding or _is_unlisted(entry)
                ]
            yield found, page[-1].time_us

    def lines(self, before_us: int | None = None) -> Iterator[Line]:
        return (self.line(entry) for found, _ in self._stretches(before_us) for entry in found)

    def page(self, before_us: int | None, size: int) -> AuditPage:
        """Return about `size` matches, newest first.

        A filter that matches little ends its page early, rather than read all of a very long log.
        """
        entries: list[AuditEntry] = []
        for stretches, (found, reached) in enumerate(self._stretches(before_us), 1):
            entries += found
            if len(entries) > size:
                oldest = entries[size - 1].time_us
                return AuditPage([self.line(e) for e in entries if e.time_us >= oldest], oldest)
            if stretches == _MOST_STRETCHES:
                return AuditPage(list(map(self.line, entries)), reached)
        return AuditPage(list(map(self.line, entries)), None)

    def line(self, entry: AuditEntry) -> Line:
        person, alert, details = self._people.get(entry.participant or ""), None, ""
        if _is_unlisted(entry):
            details = "Whose data it held was not recorded"
        elif entry.people:
            details = f"Held the data of {counted(self._list_size(entry.people), 'participant')}"
        elif entry.action == WITHDREW and entry.outcome not in (None, "done"):
            details = "They have since been withdrawn" * (entry.participant in self._withdrawn)
        elif person and entry.alert:
            alert, details = self._alerts(person).get(entry.alert, (None, ""))
        elif person:
            details = self._details(person).get(str(entry.time_us), "")
        return Line(entry, person, alert, details)

    def _read_alerts(self, person: str) -> dict[str, tuple[str, str]]:
        """Return the id and a description of each of a person's alerts, by its hash."""
        return {
            self._log.mark(id_): (
                id_,
                f"{review.kind} alert on {task_name(review.task)}, {id_[:8]}",
            )
            for id_, review in REVIEWS.all(partition_for(self.store, person), person).items()
        }

    def _midnight_us(self, day: date) -> int:
        return int(datetime.combine(day, time.min, self.zone).timestamp()) * 1_000_000


def await_outcome(attempt: Attempt, is_applied: Callable[[], bool], patience_s: float) -> bool:
    """Log a change that Kafka has as waiting, and as done if a worker applies it in time."""
    attempt.settle("waiting")
    try:
        wait_until_zero(lambda: not is_applied(), lambda: None, patience_s)
    except TimeoutError:
        return False
    attempt.settle("done")
    return True


def everyone(store: Store) -> list[str]:
    return [person for partition in store for person in partition.roster()]


def _is_unlisted(entry: AuditEntry) -> bool:
    """Tell whether it may have held anyone, as an earlier release's export of the study may."""
    return entry.people == UNKNOWN_PEOPLE or (entry.action == EXPORTED_STUDY and not entry.outcome)
