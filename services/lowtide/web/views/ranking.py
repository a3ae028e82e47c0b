"""Everyone in order of one score."""

from __future__ import annotations

from dataclasses import dataclass

from lowtide.results.reader import partition_for
from lowtide.results.text_scores import scored_with
from lowtide.ss3.policies import Reading
from lowtide.store.job import JOB_STATE, BehaviorResult
from lowtide.store.participants import (
    ENROLMENT,
    LABELS,
    Status,
    StoredEnrolment,
    StoredLabel,
    label_that_counts,
)
from lowtide.store.posts import TEXT_STATE
from lowtide.store.reviews import REVIEWS

from .study import Page, StudyView, page_of


@dataclass(frozen=True)
class ParticipantRow:
    """One participant's scores and labels. Mappings are by task, but `outcomes` by `task/model`."""

    participant: str
    readings: dict[str, Reading]
    outcomes: dict[str, BehaviorResult]
    labels: dict[str, list[StoredLabel]]
    counting: dict[str, StoredLabel | None]
    """The label that counts."""
    open_alerts: int
    enrolment: StoredEnrolment
    status: Status


@dataclass(frozen=True)
class Ranking:
    page: Page[ParticipantRow]
    order: str
    orders: list[str]
    """Each text task, and each `task/model` that the job has run."""
    behavior: str
    """The `task/model` whose outcome the table shows."""
    is_rescoring: bool


def ranking(view: StudyView, order: str, search: str, page: int) -> Ranking:
    """Rank by `order`, or if there is no such order, by the first on which anyone has a score."""
    orders = [*view.detectors, *view.validations()]
    order, scores = _first_scored(view, [order] if order in orders else orders)
    part = search.casefold()
    people = [p for partition in view.store for p in partition.roster() if part in p.casefold()]
    people.sort(key=lambda person: (person not in scores, -scores.get(person, 0), person))
    is_finished = view.has_finished()
    return Ranking(
        page_of(people, page, lambda person: participant_row(view, person, is_finished)),
        order,
        orders,
        order if "/" in order else f"{order or 'depression'}/{view.study.behavior.models[0]}",
        scored_with(view.store) is None,
    )


def participant_row(view: StudyView, participant: str, study_has_finished: bool) -> ParticipantRow:
    partition, one = partition_for(view.store, participant), [participant]
    labels, now = LABELS.load(partition, one)[participant].answers, view.store.now_ms()
    enrolment = ENROLMENT.load(partition, one)[participant]
    today = view.today_of(participant)
    return ParticipantRow(
        participant,
        TEXT_STATE.load(partition, one)[participant].readings,
        JOB_STATE.load(partition, one)[participant].outcomes,
        labels,
        {task: label_that_counts(answers, now) for task, answers in labels.items()},
        sum(review.status == "open" for review in REVIEWS.all(partition, participant).values()),
        enrolment,
        enrolment.status(today, study_has_finished=study_has_finished),
    )


def _first_scored(view: StudyView, orders: list[str]) -> tuple[str, dict[str, float]]:
    for order in orders:
        if scores := _scores(view, order):
            return order, scores
    return next(iter(orders), ""), {}


def _scores(view: StudyView, order: str) -> dict[str, float]:
    scores: dict[str, float] = {}
    for partition in view.store:
        if "/" not in order:
            leaders = TEXT_STATE.leaders(partition, order, 0)
            scores |= {person: -negated for negated, person in leaders}
            continue
        for person, record in JOB_STATE.everyones(partition):
            if (outcome := record.outcomes.get(order)) and outcome.score is not None:
                scores[person] = outcome.score
    return scores
