from itertools import product

import numpy as np
import pytest

from lowtide.relevance.baselines import BASELINES, evaluate_baseline, leave_one_out
from lowtide.relevance.baselines.contextual import mine
from lowtide.relevance.baselines.lazy_bayes import classify
from tests.relevance.cohorts import awkward, labels_of, noise


@pytest.fixture(params=BASELINES)
def name(request):
    if request.param == "lstm":
        pytest.importorskip("torch")
    return request.param


def test_a_planted_shift_is_found_by_all_but_the_majority(name):
    cohort = noise(0, people=30, days=28, columns=4)
    cohort.values[::2] += 3
    positive = np.arange(30) % 2 == 0
    training, test = cohort.only(cohort.participants[:20]), cohort.only(cohort.participants[20:])
    right = (BASELINES[name](training, positive[:20], test) == positive[20:]).mean()
    assert right == 0.5 if name == "majority" else right >= 0.9


def test_a_verdict_does_not_depend_on_who_else_is_tested(name):
    cohort = awkward(0, people=14)
    training, tested = cohort.only(cohort.participants[:10]), cohort.participants[10:]
    positive = np.arange(10) % 2 == 0
    together = BASELINES[name](training, positive, cohort.only(tested))
    alone = [BASELINES[name](training, positive, cohort.only([p]))[0] for p in tested]
    assert together.tolist() == alone


def test_a_fold_holds_everyone_else_with_enough_data():
    cohort, folds = noise(0, people=5, days=14, columns=2), {}
    cohort.values[4, 4:] = np.nan

    def spy(training, positive, test):
        folds[test.participants[0]] = dict(zip(training.participants, positive, strict=True))
        return [True]

    leave_one_out(spy, cohort, labels_of(cohort))
    four = labels_of(cohort, 4)
    assert folds == {held: {p: four[p] for p in four if p != held} for held in four}


def test_a_small_class_is_a_reason():
    cohort = noise(0, people=5, days=14, columns=2)
    result = evaluate_baseline("knn", cohort, labels_of(cohort))
    assert result.balanced_accuracy is None
    assert "3 positive and 2 negative" in result.reason


def test_lazy_rules_solve_exclusive_or_which_naive_bayes_cannot():
    cases = np.array(list(product([0, 1], repeat=2)))
    codes = np.repeat(cases, 8, axis=0)
    verdicts = [classify(codes, codes[:, 0] != codes[:, 1], case) for case in cases]
    assert verdicts == [False, True, True, False]


def test_the_best_rule_joins_the_features_that_differ_by_class():
    days = noise(0, people=20, days=30, columns=5, missing=0).values
    positive = np.arange(20) % 2 == 0
    days[:, :, 3] = days[:, :, 1] * np.where(positive, 1, -1)[:, None]
    (item,), consequent = mine(days, positive)[0]
    assert {item // 3, consequent} == {1, 3}
