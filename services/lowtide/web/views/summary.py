"""A whole study in a few figures: its dates, enrolment, completeness, answers and alerts."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from statistics import median
from typing import NamedTuple

from lowtide.config.instruments import plain_name
from lowtide.events.alerts import ALERT_KINDS
from lowtide.events.consent import POSTS
from lowtide.features.timeline import MINUTE
from lowtide.status.completeness import Census, Participant
from lowtide.store.participants import LABELS, StoredLabel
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


class QuestionnaireTotals(NamedTuple):
    people: int
    answers: int
    first: date | None
    last: date | None
    """Both are of the answers that have a date."""
    scores: list[float]
    """Of the answers that have one, lowest first."""
    median: float | None
    cutoff: float | None
    at_or_over: int
    overruled: int
    """How many were sent as positive or negative against what the cut-off gives."""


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
    has_posts: bool
    questionnaires: dict[str, QuestionnaireTotals]
    """By instrument."""
    alerts: dict[str, AlertTotals]


def summary(view: StudyView) -> Summary:
    """Judge a running study as of today, and a finished one as of its own last day."""
    census = view.census()
    people = [_days(census, person) for person in census.people]
    lacks_ends = any(person.enrolment.end is None for person in census.people)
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
        last=max(each.last for each in begun) if census.is_finished and begun else view.today(),
        is_finished=census.is_finished,
        assumed_end=census.last_busy_day if lacks_ends else None,
        people=people,
        unenrolled=sum(not person.is_enrolled for person in census.people),
        withdrawn=census.withdrawn(),
        by_group=dict(by_group),
        sources={source: _source_totals(people, source) for source in census.sources},
        has_posts=POSTS in census.senders,
        questionnaires=_questionnaires(view, census),
        alerts={kind: _alert_totals(reviews[kind]) for kind in ALERT_KINDS if kind in reviews},
    )


def _days(census: Census, person: Participant) -> ParticipantDays:
    history = census.history(person)
    return ParticipantDays(
        person.id,
        person.enrolment.group,
        person.status,
        history.first,
        history.last,
        history.days,
        {source: len(by_day) for source, by_day in history.shares.items()},
        census.silent(person),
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


def _questionnaires(view: StudyView, census: Census) -> dict[str, QuestionnaireTotals]:
    settings = view.study.labels
    names = {plain_name(name): name for name in settings.all_cutoffs}
    found: defaultdict[str, list[tuple[Participant, StoredLabel]]] = defaultdict(list)
    for person in census.people:
        for answers in LABELS.of(person.partition, person.id).answers.values():
            for each in answers:
                if name := each.instrument:
                    found[names.setdefault(plain_name(name), name)].append((person, each))
    return {name: _answer_totals(found[name], settings.cutoff(name)) for name in sorted(found)}


def _answer_totals(
    found: Sequence[tuple[Participant, StoredLabel]], cutoff: float | None
) -> QuestionnaireTotals:
    dates = [day for person, each in found if (day := person.label_date(each))]
    scored = [(each.score, each.positive) for _, each in found if each.score is not None]
    scores = sorted(score for score, _ in scored)
    judged = [] if cutoff is None else [(score >= cutoff, sent) for score, sent in scored]
    return QuestionnaireTotals(
        len({person.id for person, _ in found}),
        len(found),
        min(dates, default=None),
        max(dates, default=None),
        scores,
        median(scores) if scores else None,
        cutoff,
        sum(is_over for is_over, _ in judged),
        sum(sent not in (None, is_over) for is_over, sent in judged),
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
