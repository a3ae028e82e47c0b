"""Lazy Bayesian Rules (Zheng and Webb 2000): a naive Bayes classifier for each test person."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr

from lowtide.relevance.baselines.standard import aggregates, most_separating, scaled
from lowtide.relevance.cohort import Cohort, Flags

Codes = NDArray[np.intp]

_ATTRIBUTES = 30
_LEVELS = 3
_SIGNIFICANCE = 0.05


def lazy_bayesian_rules(training: Cohort, positive: Flags, test: Cohort) -> Flags:
    """Classify from the 30 most separating aggregates, each cut at its training tertiles."""
    known, new = scaled(aggregates(training), aggregates(test))
    best = most_separating(known, positive, _ATTRIBUTES)
    cuts = np.quantile(known[:, best], [1 / 3, 2 / 3], axis=0)
    codes, cases = ((values[:, None, best] > cuts).sum(axis=1) for values in (known, new))
    return np.array([classify(codes, positive, case) for case in cases])


def classify(codes: Codes, positive: Flags, case: Codes) -> bool:
    """Narrow the training people to those who share a value with `case`, while that helps.

    A condition must correct more leave-one-out errors than it makes, by a one-sided sign test.
    """
    while True:
        wrong = _errors(codes, positive)
        gains = {}
        for attribute, value in enumerate(case):
            rows = codes[:, attribute] == value
            now_wrong = _errors(np.delete(codes[rows], attribute, axis=1), positive[rows])
            corrected, made = (wrong[rows] & ~now_wrong).sum(), (~wrong[rows] & now_wrong).sum()
            if corrected > made and bdtr(made, corrected + made, 0.5) <= _SIGNIFICANCE:
                gains[attribute] = corrected - made
        if not gains:
            everyone = np.ones((1, len(codes)), dtype=np.bool_)
            return bool(_naive_bayes(codes, positive, case[None], everyone)[0])
        attribute = max(gains, key=gains.__getitem__)
        rows = codes[:, attribute] == case[attribute]
        codes, positive = np.delete(codes[rows], attribute, axis=1), positive[rows]
        case = np.delete(case, attribute)


def _errors(codes: Codes, positive: Flags) -> Flags:
    others = ~np.eye(len(codes), dtype=np.bool_)
    return np.asarray(_naive_bayes(codes, positive, codes, others) != positive)


def _naive_bayes(codes: Codes, positive: Flags, cases: Codes, counted: Flags) -> Flags:
    """Classify each case from its row of `counted[cases, people]`, with Laplace's correction."""
    same = cases[:, None] == codes
    scores = []
    for members in (counted & positive, counted & ~positive):
        size = members.sum(axis=1)
        likelihoods = ((same & members[:, :, None]).sum(axis=1) + 1) / (size[:, None] + _LEVELS)
        scores.append(np.log(size + 1) + np.log(likelihoods).sum(axis=1))
    return np.asarray(scores[0] > scores[1])
