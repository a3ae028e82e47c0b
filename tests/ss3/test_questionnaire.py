from collections import Counter
from math import sqrt

import pytest
from pytest import approx

from lowtide.ss3.measures import category, total
from lowtide.ss3.questionnaire import (
    METHODS,
    Estimate,
    confidence_value,
    depression_level,
    fill,
    intervals,
)


def filled(method, level, runs=20, hinted=(), seed=0):
    return fill("p", Estimate(0, level, frozenset(hinted)), method, seed, runs)


def shares(runs):
    counts = Counter(answer[0] for run in runs for answer in run)
    return [counts[point] / counts.total() for point in "0123"]


def test_the_papers_worked_example():
    assert depression_level(confidence_value(1000, 59)) == 55


@pytest.mark.parametrize(
    ("positive", "negative", "level"),
    [(0, 0, 0), (0, 3, 0), (1, 2, 0), (4, 3, 10), (2, 1, 19), (8, 3, 24), (4, 1, 30), (1, 0, 63)],
)
def test_levels_at_the_edges(positive, negative, level):
    assert depression_level(confidence_value(positive, negative)) == level


def test_unsla_keeps_the_level_and_unslb_the_category():
    for level in range(64):
        for answers in filled("UNSLA", level):
            assert total(answers) == level
            assert {int(answer[0]) for answer in answers} <= {level // 21, level // 21 + 1}
        assert {category(total(each)) for each in filled("UNSLB", level)} == {category(level)}
    assert {total(each) for each in filled("UNSLB", 12, runs=300)} == set(range(10, 19))


def test_unslc_gives_hinted_items_the_expected_answer():
    runs = filled("UNSLC", 55, runs=200, hinted=[1, 21])
    assert {(run[0], run[20]) for run in runs} == {("2", "2")}
    assert {run[1] for run in runs} == set("0123")


def test_the_distributions_of_unsld_and_unsle():
    assert shares(filled("UNSLD", 30, runs=1000)) == approx([1 / 3, 1 / 3, 1 / 3, 0], abs=0.015)
    expected = [3 / 16, 9 / 16, 3 / 16, 1 / 16]
    assert shares(filled("UNSLE", 30, runs=1000)) == approx(expected, abs=0.015)


@pytest.mark.parametrize("method", METHODS)
def test_answers_are_seeded_and_well_formed(method):
    assert filled(method, 0, runs=1) == [["0"] * 21]
    assert filled(method, 40) == filled(method, 40) != filled(method, 40, seed=-1)
    for answers in filled(method, 40):
        assert len(answers) == 21
        for item, answer in enumerate(answers, 1):
            assert answer in ("0 1a 1b 2a 2b 3a 3b" if item in (16, 18) else "0 1 2 3").split()


def test_intervals_are_the_spread_of_single_runs():
    truth = {person: ["0"] * 21 for person in "ab"}
    estimates = dict.fromkeys(truth, Estimate(0, 21, frozenset()))
    # UNSLD tosses a coin for each of the 42 answers.
    hits = intervals(truth, estimates, "UNSLD", 0)["ahr"]
    assert hits == approx((0.5, 1.96 * sqrt(0.25 / 42)), abs=0.01)
    assert intervals(truth, estimates, "UNSLA", 0)["adodl"] == approx((42 / 63, 0))
