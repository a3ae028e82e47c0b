"""Everyone in order of one score."""

from __future__ import annotations

from dataclasses import dataclass

from lowtide.client.ranking import scored_with
from lowtide.client.results import home_of
from lowtide.config.study import TASKS
from lowtide.ss3.policies import Reading
from lowtide.store.posts import PostArchive
from lowtide.store.records import JUDGEMENTS, LABELS, WRITING, Answer, Outcome

from .study import Page, StudyView, locate


@dataclass(frozen=True)
class Standing:
    """Where one person stands. Each mapping is by task, but `outcomes` is by `task/model`."""

    participant: str
    readings: dict[str, Reading]
    outcomes: dict[str, Outcome]
    labels: dict[str, list[Answer]]
    open_alerts: int


@dataclass(frozen=True)
class Ranking:
    page: Page[Standing]
    order: str
    behavior: str
    """The `task/model` whose outcome the table shows."""
    is_rescoring: bool


def orders(view: StudyView) -> list[str]:
    """Return each text task, and each `task/model` that the job has run."""
    names = (f"{task}/{model}" for task in TASKS for model in view.study.behavior.models)
    return [*view.detectors, *(n for n in dict.fromkeys(names) if view.store.latest_validation(n))]


def ranking(view: StudyView, order: str, search: str, page: int) -> Ranking:
    """Rank by `order`, or if it is none of `orders`, by the first on which anyone has a score."""
    known = orders(view)
    scores: dict[str, float] = {}
    for candidate in [order] if order in known else known:
        if (scores := _scores(view, candidate)) or candidate == order:
            order = candidate
            break
    else:
        order = next(iter(known), "")
    part = search.casefold()
    people = [p for partition in view.store for p in partition.roster() if part in p.casefold()]
    people.sort(key=lambda person: (person not in scores, -scores.get(person, 0), person))
    number, rows = locate(page, len(people))
    return Ranking(
        Page([standing(view, person) for person in people[rows]], number, len(people)),
        order,
        order if "/" in order else f"depression/{view.study.behavior.models[0]}",
        scored_with(view.store) is None,
    )


def standing(view: StudyView, participant: str) -> Standing:
    home, one = home_of(view.store, participant), [participant]
    return Standing(
        participant,
        WRITING.load(home, one)[participant].readings,
        JUDGEMENTS.load(home, one)[participant].outcomes,
        LABELS.load(home, one)[participant].answers,
        sum(case.status == "open" for case in home.cases(participant).values()),
    )


def _scores(view: StudyView, order: str) -> dict[str, float]:
    scores: dict[str, float] = {}
    for partition in view.store:
        if "/" not in order:
            leaders = PostArchive(partition).leaders(order, partition.headcount())
            scores |= {person: -negated for negated, person in leaders}
            continue
        for person, record in JUDGEMENTS.load(partition, partition.roster()).items():
            if (outcome := record.outcomes.get(order)) and outcome.score is not None:
                scores[person] = outcome.score
    return scores
