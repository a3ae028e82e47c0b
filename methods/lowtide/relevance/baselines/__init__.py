"""The eight baselines of Xu et al. 2021, section 5.1, on the models' own folds.

A baseline is a function of the training people, their labels and the people to classify. It never
sees a held-out label, and fits nothing to held-out data.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib.util import find_spec

import numpy as np
from msgspec.structs import replace

from lowtide.relevance.base import MIN_PER_CLASS, too_few_of_each
from lowtide.relevance.baselines import standard
from lowtide.relevance.baselines.contextual import contextually_filtered
from lowtide.relevance.baselines.lazy_bayes import lazy_bayesian_rules
from lowtide.relevance.baselines.personalised import personalised_regression
from lowtide.relevance.cohort import Cohort, Flags, eligible
from lowtide.relevance.evaluation import Evaluation, summarise

Baseline = Callable[[Cohort, Flags, Cohort], Flags]

BASELINES: dict[str, Baseline] = {
    "majority": standard.majority,
    "single_threshold": standard.single_threshold,
    "knn": standard.nearest_neighbours,
    "lazy_bayesian_rules": lazy_bayesian_rules,
    "lstm": standard.lstm,
    "personalized_logistic": personalised_regression,
    "multi_sensor": standard.multi_sensor,
    "contextually_filtered": contextually_filtered,
}


def evaluate_baseline(name: str, cohort: Cohort, labels: Mapping[str, bool]) -> Evaluation:
    """Summarise `leave_one_out`, with no p-value. If it cannot run, the result has the reason."""
    people = [person for person in cohort.participants if person in labels]
    reason = _obstacle(name, [labels[person] for person in eligible(cohort, labels)])
    predicted = {} if reason else leave_one_out(BASELINES[name], cohort, labels)
    result = summarise([labels[person] for person in people], map(predicted.get, people))
    return replace(result, reason=reason)


def leave_one_out(
    baseline: Baseline, cohort: Cohort, labels: Mapping[str, bool]
) -> dict[str, bool]:
    """Classify each labelled person with enough data, from all the others."""
    people = eligible(cohort, labels)
    positive = np.array([labels[person] for person in people], dtype=np.bool_)
    predicted = {}
    for index, person in enumerate(people):
        others = cohort.only(people[:index] + people[index + 1 :])
        verdicts = baseline(others, np.delete(positive, index), cohort.only([person]))
        predicted[person] = bool(verdicts[0])
    return predicted


def _obstacle(name: str, positive: list[bool]) -> str | None:
    if name == "lstm" and find_spec("torch") is None:
        return "It needs PyTorch: run `pip install '.[lstm]'` in Lowtide's folder."
    # As for the models, two of each class must remain when one person is left out.
    return too_few_of_each(np.array(positive, dtype=np.bool_), MIN_PER_CLASS + 1, "a baseline")
