"""The people that a run learns from: the study's labelled ones, and an earlier study's."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np

from lowtide.config import Study
from lowtide.config.study import ReferenceSettings
from lowtide.events.inputs import Task
from lowtide.events.label_dates import label_date
from lowtide.relevance import Cohort
from lowtide.relevance.answers import (
    Answer,
    Answers,
    counting_labels,
    none_near,
    repeated,
)
from lowtide.relevance.base import Classifier
from lowtide.relevance.cohort import Cases, eligible
from lowtide.results.validation import as_answers
from lowtide.store import Partition
from lowtide.store.participants import LABELS, label_that_counts
from lowtide.store.sensors import SENSOR_STATE
from lowtide.wording import counted

from .context import Run

_FEWEST_REPEATING = 5
# Two studies may well use the same ids. No participant's id is this long.
_REFERENCE_MARK = "reference".ljust(257, ":")


@dataclass(frozen=True)
class Training:
    """One task's labelled rows: people in the run's window, or else cases.

    Attributes:
        covers: Which days and labels those are, as a sentence.
        why_none: If there are labels and none counts for these days, a sentence that says so.
        cases: The same task's repeated answers, if the study has them.
        previous: With cases, what `last_answer` carries forward.
    """

    task: Task
    cohort: Cohort
    labels: dict[str, bool]
    covers: str
    why_none: str | None = None
    cases: Training | None = None
    previous: dict[str, bool] | None = None

    @property
    def own_labels(self) -> dict[str, bool]:
        """The labels of this study's people."""
        return {p: label for p, label in self.labels.items() if not p.startswith(_REFERENCE_MARK)}

    def suited_to(self, model: type[Classifier]) -> Training:
        """Return the repeated answers if there are any, and the model can learn from them."""
        return self if model.needs_calendar else self.cases or self


def gather(run: Run, rosters: Mapping[Partition, Sequence[str]]) -> list[Training]:
    """Return the training set of each task that has labels.

    Depression always has one, even if empty, so that its results can say why nobody was scored.
    So does a task that has lost its labels, whose earlier verdict and scores must not stay.
    """
    study, window, answers = run.study, run.window, _answers(rosters, run.study)
    reference, days = (
        study.behavior.reference,
        f"the days {window.first_date} to {window.last_date}",
    )
    trainings = []
    judged = [
        task
        for task in study.labels.all_tasks
        if any(run.store.latest_validation(f"{task}/{model}") for model in study.behavior.models)
    ]
    tasks = "depression", *answers, *([reference.task] if reference else []), *judged
    for task in dict.fromkeys(tasks):
        given = answers.get(task, {})
        known = counting_labels(given, window.first_date, window.last_date)
        cohort = window.read(
            {part: [p for p in some if p in known] for part, some in rosters.items()}
        )
        covers = f"That covers {days}."
        if stale := len(given) - len(known):
            covers += f" It leaves out {counted(stale, 'participant')} with no label near them."
        why_none = none_near(given, days) if given and not known else None
        training = Training(task, cohort, known, covers, why_none)
        so_far = {
            person: [each for each in own if not each.date or each.date <= run.last_answer]
            for person, own in given.items()
        }
        training = replace(training, cases=_cases(run, rosters, so_far, training))
        if reference and reference.task == task:
            training = _with_reference(training, reference, study)
        trainings.append(training)
    return trainings


def _answers(rosters: Mapping[Partition, Sequence[str]], study: Study) -> dict[Task, Answers]:
    """Return everyone's labels by task."""
    found: dict[Task, dict[str, list[Answer]]] = {}
    now, tasks = time.time_ns() // 1_000_000, study.labels.all_tasks
    for partition, roster in rosters.items():
        records = {p: each for p, each in LABELS.load(partition, roster).items() if each.answers}
        for person, state in SENSOR_STATE.load(partition, records).items():
            date_of = partial(label_date, study.timezone, state)
            for task in tasks:
                verdicts = [
                    (label, positive)
                    for label in records[person].answers.get(task, [])
                    if label_that_counts([label], now)
                    and (positive := study.labels.is_positive(label)) is not None
                ]
                if verdicts:
                    found.setdefault(task, {})[person] = as_answers(verdicts, date_of, study.labels)
    return dict(found)


def _cases(
    run: Run, rosters: Mapping[Partition, Sequence[str]], answers: Answers, current: Training
) -> Training | None:
    """Return the answers as cases, if enough people have two with data.

    A few who repeat must not take the place of many whose one label is an undated diagnosis.
    """
    if sum(sum(bool(a.date) for a in own) > 1 for own in answers.values()) < _FEWEST_REPEATING:
        return None
    homes = {person: partition for partition, roster in rosters.items() for person in roster}

    def read(person: str, last: date) -> Cohort:
        run.beat()
        return run.window.ending(last).read({homes[person]: [person]})

    days = len(run.window.days)
    cases, labels, previous = repeated(answers, days, current.cohort.columns, read)
    whose, given = dict(zip(cases.participants, cases.people, strict=True)), Counter(cases.people)
    usable = Counter(whose[case] for case in eligible(cases, labels))
    # Past the limit on cases, someone who has answered many times may give only one.
    least = min(2, max(given.values()))
    if sum(count >= least for count in usable.values()) < _FEWEST_REPEATING:
        return None
    if 2 * len(usable) < len(eligible(current.cohort, current.labels)):
        return None
    covers = f"Each answer is predicted from the {days} days before it."
    return Training(current.task, cases, labels, covers, previous=previous)


def _with_reference(own: Training, reference: ReferenceSettings, study: Study) -> Training:
    from lowtide.importers.cohorts import NoLabelCounts, load_labelled  # pandas is slow to load.

    features = Path(reference.features)
    files = load_labelled(features, Path(reference.labels), own.task, study)
    try:
        earlier, labels = files.aligned(own.cohort.dates, own.cohort.columns)
    except NoLabelCounts as error:
        raise ValueError(f"The reference cohort {features} cannot be used. {error}") from None
    if np.isnan(earlier.values).all():
        raise ValueError(
            f"The reference cohort {features} has no labelled person with any of this study's "
            "features. Use a features.csv that Lowtide wrote."
        )
    marked = {_REFERENCE_MARK + person: labels[person] for person in earlier.participants}
    earlier = replace(earlier, participants=list(marked))

    def joined(training: Training) -> Training:
        first = training.cohort
        names = [*first.participants, *marked]
        if isinstance(first, Cases):
            both: Cohort = Cases.of(names, first.dates, first.columns, (first, earlier))
        else:
            both = Cohort(
                names, first.dates, first.columns, np.vstack([first.values, earlier.values])
            )
        return replace(training, cohort=both, labels=training.labels | marked)

    return replace(joined(own), cases=own.cases and joined(own.cases))
