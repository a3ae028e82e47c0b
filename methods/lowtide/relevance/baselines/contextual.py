"""The Contextually-Filtered Classifier, after Xu et al. 2019.

Association rules that hold differently in the two classes choose days (their context) and a
feature (their consequent). That feature's mean and spread on those days feed AdaBoost.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np
from sklearn.ensemble import AdaBoostClassifier
from sklearn.tree import DecisionTreeClassifier

from lowtide.relevance.baselines.standard import (
    kinds_of_day,
    majority,
    moments,
    most_separating,
    scaled,
)
from lowtide.relevance.cohort import (
    HIGH,
    LOW,
    MEDIUM,
    MIN_SHARED_DAYS,
    Cohort,
    Flags,
    Floats,
    Values,
)
from lowtide.relevance.profiles import ratio, tertiles

Rule = tuple[list[int], int]
"""The context's items, and the consequent's column. Item 3c + l is column c at level l."""

_LEVELS = (LOW, MEDIUM, HIGH)
_COLUMNS = 10
_RULES = 10
_MIN_SUPPORT = 0.05


def contextually_filtered(training: Cohort, positive: Flags, test: Cohort) -> Flags:
    """Classify by 20 boosted trees of depth 5, or by the majority if no rule is found."""
    of_known: list[Floats] = []
    of_new: list[Floats] = []
    for days, new_days in zip(_epochs(training), _epochs(test), strict=True):
        if days.shape[1] < MIN_SHARED_DAYS:
            continue
        levels = moments(days, 1)[0]
        best = most_separating(scaled(levels, levels)[0], positive, _COLUMNS)
        rules = mine(days[:, :, best], positive)
        of_known += _filtered(days[:, :, best], rules)
        of_new += _filtered(new_days[:, :, best], rules)
    if not of_known:
        return majority(training, positive, test)
    known, new = scaled(np.column_stack(of_known), np.column_stack(of_new))
    trees = AdaBoostClassifier(DecisionTreeClassifier(max_depth=5), n_estimators=20, random_state=0)
    return np.asarray(trees.fit(known, positive).predict(new))


def mine(days: Values, positive: Flags) -> list[Rule]:
    """Return the rules of one or two conditions whose confidence differs most between classes.

    The gap is weighted by the context's support in the class where it is rarer.
    """
    items = _items(days)
    column = np.arange(items.shape[2]) // len(_LEVELS)
    first, second = np.array(list(combinations_with_replacement(range(len(column)), 2))).T
    supports, confidences = [], []
    for members in (positive, ~positive):
        baskets = items[members].reshape(-1, len(column)).astype(np.float64)
        contexts = baskets[:, first] * baskets[:, second]
        supports.append(contexts.mean(axis=0)[:, None])
        confidences.append(ratio(contexts.T @ baskets, contexts.sum(axis=0)[:, None]))
    support = np.minimum(*supports)
    allowed = (column[first, None] != column) & (column[second, None] != column)
    gaps = np.abs(confidences[0] - confidences[1]) * support * (support >= _MIN_SUPPORT) * allowed
    merit = gaps.reshape(len(first), -1, len(_LEVELS)).max(axis=2)
    best = np.unravel_index(np.argsort(-merit, axis=None, kind="stable")[:_RULES], merit.shape)
    return [
        (sorted({int(first[context]), int(second[context])}), int(consequent))
        for context, consequent in zip(*best, strict=True)
        if merit[context, consequent] > 0
    ]


def _epochs(cohort: Cohort) -> Iterator[Values]:
    epochs = np.array([column.rpartition(":")[2] for column in cohort.columns])
    for values in kinds_of_day(cohort):
        for epoch in np.unique(epochs):
            yield values[:, :, epochs == epoch]


def _items(days: Values) -> Flags:
    levels = tertiles(days.swapaxes(1, 2)).swapaxes(1, 2)
    return np.asarray(levels[..., None] == _LEVELS).reshape(*days.shape[:2], -1)


def _filtered(days: Values, rules: list[Rule]) -> list[Floats]:
    items, features = _items(days), []
    for context, consequent in rules:
        chosen = np.where(items[:, :, context].all(axis=2), days[:, :, consequent], np.nan)
        mean, variance = moments(chosen, 1)
        features += [mean, np.sqrt(variance)]
    return features
