"""A whole study in a few figures: its dates, enrolment, completeness and alerts."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from statistics import median, median_high
from typing import NamedTuple

from lowtide.events.alerts import ALERT_KINDS
from lowtide.features.timeline import MINUTE
from lowtide.status.completeness import Census, Participant
from lowtide.store.reviews import REVIEWS, AlertReview

from .study import StudyView


class ParticipantDays(NamedTuple):
    participant: str
    group: str | None
    status: str
    first: date | None
    last: date
    days: int
    days_with_data: dict[str, int]
    """By consented source."""
    silent: list[str]


class SourceTotals(NamedTuple):
    people: int
    """Those who have consented to it and have started."""
    people_with_data: int
    days: int
    days_with_data: int
    silent: int


class AlertTotals(NamedTuple):
    alerts: int
    people: int
    by_status: Counter[str]
    by_action: Counter[str]
    """Each alert counts once, by the last action that a reviewer recorded."""
    median_minutes: float | None
    longest_minutes: float | None
    """Both from being raised to the first decision, of the alerts that have one."""


@dataclass(frozen=True)
class Summary:
    first: date | None
    last: date
    is_finished: bool
    assumed_end: date | None
    """In a finished study, the day up to which people with no end date count at least."""
    people: list[ParticipantDays]
    unenrolled: int
    withdrawn: int
    by_group: dict[str | None, Counter[str]]
    sources: dict[str, SourceTotals]
    alerts: dict[str, AlertTotals]


def summary(view: StudyView) -> Summary:
    """Judge a running study as of today, and a finished one as of its own last day."""
    census = view.census()
    is_finished = _is_finished(census)
    stops = [_stop(p) for p in census.people if p.enrolment.end is None and p.newest]
    assumed_end = median_high(stops) if is_finished and stops else None
    people = [_days(census, person, is_finished, assumed_end) for person in census.people]
    by_group: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
    for each in sorted(people, key=lambda each: (each.group is None, each.group)):
        by_group[each.group][each.status] += 1
    reviews: defaultdict[str, list[tuple[str, AlertReview]]] = defaultdict(list)
    for person in census.people:
        for review in REVIEWS.all(person.partition, person.id).values():
            reviews[review.kind].append((person.id, review))
    begun = [each for each in people if each.days]
    return Summary(
        first=min((each.first for each in begun if each.first), default=None),
        last=max(each.last for each in begun) if is_finished and begun else view.today(),
        is_finished=is_finished,
        assumed_end=assumed_end,
        people=people,
        unenrolled=sum(not person.is_enrolled for person in census.people),
        withdrawn=census.withdrawn(),
        by_group=dict(by_group),
        sources={source: _source_totals(people, source) for source in census.sources},
        alerts={kind: _alert_totals(reviews[kind]) for kind in ALERT_KINDS if kind in reviews},
    )


def _is_finished(census: Census) -> bool:
    """Tell whether every end date has passed, and nobody without one has started or sent lately."""

    def goes_on(person: Participant) -> bool:
        start, end = person.enrolment.start, person.enrolment.end
        if end:
            return person.status != "finished"
        is_new = start is not None and start >= person.date_at(census.silent_before)
        return is_new or max(person.latest.values(), default=0) >= census.silent_before

    has_begun = any(person.newest or person.enrolment.end for person in census.people)
    return has_begun and not any(map(goes_on, census.people))


def _stop(person: Participant) -> date:
    return person.date_at(max(person.newest.values()))


def _days(
    census: Census, person: Participant, is_finished: bool, assumed_end: date | None
) -> ParticipantDays:
    history = census.history(person)
    if is_finished and person.enrolment.end is None:
        # Ending at their own last data would hide those who dropped out.
        known = [day for by_day in history.shares.values() for day in by_day]
        ends = filter(None, (assumed_end, history.first, *known))
        history = history._replace(last=max(ends, default=history.last))
    return ParticipantDays(
        person.id,
        person.enrolment.group,
        "finished" if is_finished else person.status,
        history.first,
        history.last,
        history.days,
        {source: len(by_day) for source, by_day in history.shares.items()},
        [] if is_finished else census.silent(person),
    )


def _source_totals(people: Sequence[ParticipantDays], source: str) -> SourceTotals:
    people = [each for each in people if source in each.days_with_data]
    people = [each for each in people if each.status != "not started"]
    return SourceTotals(
        len(people),
        sum(each.days_with_data[source] > 0 for each in people),
        sum(each.days for each in people),
        sum(each.days_with_data[source] for each in people),
        sum(source in each.silent for each in people),
    )


def _alert_totals(found: Sequence[tuple[str, AlertReview]]) -> AlertTotals:
    reviews = [review for _, review in found]
    waits = [max(0, r.decisions[0].time - r.raised_at) / MINUTE for r in reviews if r.decisions]
    actions = ([each.action for each in review.decisions if each.action] for review in reviews)
    return AlertTotals(
        len(reviews),
        len({participant for participant, _ in found}),
        Counter(review.status for review in reviews),
        Counter(taken[-1] for taken in actions if taken),
        median(waits) if waits else None,
        max(waits, default=None),
    )
