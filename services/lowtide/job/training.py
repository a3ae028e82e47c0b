"""The people that a run learns from: the study's labelled ones, and an earlier study's."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lowtide.config import Study
from lowtide.config.study import ReferenceSettings
from lowtide.events.inputs import Task
from lowtide.relevance import Cohort
from lowtide.results.validation import latest_labels
from lowtide.store import Partition

from .context import Window

# Two studies may well use the same ids. No participant's id is this long.
_REFERENCE_MARK = "reference".ljust(257, ":")


@dataclass(frozen=True)
class Training:
    task: Task
    cohort: Cohort
    labels: dict[str, bool]

    @property
    def own_labels(self) -> dict[str, bool]:
        """The labels of this study's people."""
        return {p: label for p, label in self.labels.items() if not p.startswith(_REFERENCE_MARK)}


def gather(
    rosters: Mapping[Partition, Sequence[str]], study: Study, window: Window
) -> list[Training]:
    """Return the training set of each task that has labels.

    Depression always has one, even if empty, so that its results can say why nobody was scored.
    """
    labels = latest_labels(rosters, study, time.time_ns() // 1_000_000)
    reference = study.behavior.reference
    trainings = []
    for task in dict.fromkeys(("depression", *labels, *([reference.task] if reference else []))):
        known = labels.get(task, {})
        cohort = window.read(
            {part: [p for p in some if p in known] for part, some in rosters.items()}
        )
        training = Training(task, cohort, known)
        if reference and reference.task == task:
            training = _with_reference(training, reference, study)
        trainings.append(training)
    return trainings


def _with_reference(own: Training, reference: ReferenceSettings, study: Study) -> Training:
    # Only these need pandas, which is slow to load.
    from lowtide.importers.cohorts import load_labelled
    from lowtide.relevance.tables import aligned_cohort

    features = Path(reference.features)
    frame, labels, ends = load_labelled(features, Path(reference.labels), own.task, study)
    earlier = aligned_cohort(frame, ends, own.cohort.dates, own.cohort.columns)
    if np.isnan(earlier.values).all():
        raise ValueError(
            f"The reference cohort {features} has no labelled person with any of this study's "
            "features. Use a features.csv that Lowtide wrote."
        )
    names = {person: _REFERENCE_MARK + person for person in earlier.participants}
    cohort = Cohort(
        [*own.cohort.participants, *names.values()],
        own.cohort.dates,
        own.cohort.columns,
        np.concatenate([own.cohort.values, earlier.values]),
    )
    marked = {name: labels[person] for person, name in names.items()}
    return Training(own.task, cohort, own.labels | marked)
