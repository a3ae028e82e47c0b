"""One run of the job."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from lowtide.config import Study
from lowtide.config.study import TASKS
from lowtide.events.inputs import Task
from lowtide.relevance import RelevanceClassifier
from lowtide.store import Partition, Store
from lowtide.store.records import LABELS

from .cohort import run_cohort_policies
from .outcomes import Recorder
from .window import Window

_PEOPLE_AT_ONCE = 500


@dataclass
class Summary:
    as_of: date
    scored: int = 0
    unscored: int = 0
    alerts: int = 0


def run_once(
    store: Store, study: Study, as_of: date, beat: Callable[[], None] = lambda: None
) -> Summary:
    """Score everyone on the window that ends on `as_of`. Any number of copies may run at once.

    Scores and alerts go to the outbox, from which the workers publish them.
    """
    window, summary, started = Window(study, as_of), Summary(as_of), store.now_ms()
    rosters = {partition: partition.roster() for partition in store}
    for task, labels in _labels(rosters, study).items():
        training = window.read(
            {
                part: [person for person in some if person in labels]
                for part, some in rosters.items()
            }
        )
        classifier = RelevanceClassifier(training, labels)
        recorder = Recorder(store.prefix, study, window, task, classifier.cohort_size, started)
        for partition, roster in rosters.items():
            for first in range(0, len(roster), _PEOPLE_AT_ONCE):
                cohort = window.read({partition: roster[first : first + _PEOPLE_AT_ONCE]})
                predictions = classifier.predict(cohort)
                summary.alerts += recorder.record(partition, predictions)
                summary.scored += sum(each.score is not None for each in predictions)
                summary.unscored += sum(each.score is None for each in predictions)
                beat()
    summary.alerts += run_cohort_policies(store, study.detectors(), as_of, started)
    store.record_job_run()
    return summary


def _labels(
    rosters: Mapping[Partition, Sequence[str]], study: Study
) -> dict[Task, dict[str, bool]]:
    """Return each person's latest label. Depression is always there, so that it gets a reason."""
    labels: dict[Task, dict[str, bool]] = {"depression": {}}
    for partition, roster in rosters.items():
        for person, record in LABELS.load(partition, roster).items():
            for task in TASKS:
                answers = record.answers.get(task)
                if answers and (positive := study.labels.is_positive(answers[-1])) is not None:
                    labels.setdefault(task, {})[person] = positive
    return labels
