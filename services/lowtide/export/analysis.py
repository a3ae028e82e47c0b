"""The rows of the tables made for analysis: people, labels and scores by day."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import date
from functools import cache
from typing import NamedTuple

from lowtide.config import Study
from lowtide.results.text_scores import text_histories
from lowtide.ss3.policies import Detector
from lowtide.store.job import BEHAVIOR_HISTORY
from lowtide.store.participants import LABELS

from .selection import Person


class LabelRow(NamedTuple):
    participant: str
    task: str
    date: date | None
    instrument: str | None
    score: float | None
    positive: bool | None
    items: tuple[int | None, ...]


class ScoreRow(NamedTuple):
    participant: str
    date: date
    task: str
    kind: str
    model: str
    score: float | None
    statistic: float | None = None
    threshold: float | None = None
    posts: int | None = None
    not_being_read: bool | None = None
    positive: bool | None = None
    beats_chance: bool | None = None


def participant_row(person: Person, now: int, *, study_has_finished: bool) -> tuple[object, ...]:
    enrolment = person.enrolment
    sources = "all" if enrolment.sources is None else " ".join(enrolment.sources) or "none"
    status = enrolment.status(person.local_date(now), study_has_finished=study_has_finished)
    dates = (enrolment.start, enrolment.end)
    return (person.id, *dates, enrolment.group, sources, status, person.zone(now))


def label_rows(person: Person, study: Study) -> list[LabelRow]:
    """Return every answer, by task and then oldest first."""
    answers = LABELS.of(person.partition, person.id).answers
    name_of = cache(study.labels.instrument_name)
    return [
        LabelRow(
            person.id,
            task,
            person.label_date(label),
            label.instrument and name_of(label.instrument),
            int(label.score) if label.score is not None and label.score % 1 == 0 else label.score,
            study.labels.is_positive(label),
            label.items or (),
        )
        for task in sorted(answers)
        for label in answers[task]
    ]


def score_rows(person: Person, detectors: Mapping[str, Detector]) -> list[ScoreRow]:
    """Return the text scores at the end of each day with a post, and the job's scores by day."""
    rows = [
        ScoreRow(
            person.id,
            each.as_of,
            each.task,
            "behavior",
            each.model,
            each.score,
            positive=each.positive,
            beats_chance=each.beats_chance,
        )
        for each in BEHAVIOR_HISTORY.of(person.partition, person.id)
        if person.enrolment.covers(each.as_of)
    ]
    for task, history in text_histories(person.partition, person.id, detectors).items():
        detector = detectors[task]
        for day, last in {person.local_date(each.time): each for each in history}.items():
            # A low number for someone whom the model cannot read would pass for low risk.
            score, statistic = (None, None) if last.not_being_read else (last.score, last.statistic)
            rows.append(
                ScoreRow(
                    person.id,
                    day,
                    task,
                    "text",
                    detector.id,
                    score,
                    statistic,
                    detector.fixed_threshold,
                    last.posts,
                    last.not_being_read,
                )
            )
    return sorted(rows, key=lambda row: (row.date, row.task, row.kind, row.model))
