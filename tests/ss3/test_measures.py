from math import exp, log2

import pytest
from pytest import approx

from lowtide.ss3.measures import (
    category,
    decision_measures,
    questionnaire_measures,
    ranking_measures,
)


def cost(k, o):
    return 1 - 1 / (1 + exp(k - o))


def penalty(k):
    return -1 + 2 / (1 + exp(-0.0078 * (k - 1)))


def test_decisions_by_hand():
    # Two hits, one miss, two false alerts and three people rightly left alone.
    truth = {person: person in "abc" for person in "abcdefgh"}
    found = decision_measures(truth, {"a": [3, 90], "b": [51], "c": [], "d": [1], "e": [7]})
    speed = 1 - (penalty(3) + penalty(51)) / 2
    assert found._asdict() == approx(
        {
            "precision": 2 / 4,
            "recall": 2 / 3,
            "f1": 4 / 7,
            "erde_5": (1 + 2 * 3 / 8 + cost(3, 5) + cost(51, 5)) / 8,
            "erde_50": (1 + 2 * 3 / 8 + cost(3, 50) + cost(51, 50)) / 8,
            "latency": 27,
            "speed": speed,
            "latency_weighted_f1": 4 / 7 * speed,
            "latency_weighted_f2": 5 / 8 * speed,
        }
    )


def test_a_false_alert_costs_what_the_papers_footnote_says():
    truth = {str(number): number < 73 for number in range(815)}
    change = decision_measures(truth, {"800": [1]}).erde_5 - decision_measures(truth, {}).erde_5
    assert change == approx(73 / 815**2)


def test_no_alerts():
    found = decision_measures({"a": True, "b": False}, {})
    assert found == (0, 0, 0, 0.5, 0.5, None, None, 0, 0)


def test_no_positives():
    assert decision_measures({"a": False}, {"a": [1]}) == (0, 0, 0, 0, 0, None, None, 0, 0)
    assert ranking_measures({"a": False}, {"a": [1.0]}, 1) == (0, 0, 0)


def test_an_alert_at_the_first_post_has_full_speed():
    assert decision_measures({"a": True}, {"a": [1]}).latency_weighted_f1 == 1


def test_an_alert_after_2000_posts_costs_as_much_as_a_miss():
    found = decision_measures({"a": True}, {"a": [2000]})
    assert (found.erde_5, found.erde_50, found.f1) == (1, 1, 1)
    assert found.speed == approx(1 - penalty(2000))


def test_ranking_by_hand():
    truth = {str(place): place in (2, 4, 12) for place in range(1, 13)}
    found = ranking_measures(truth, {person: [-int(person)] for person in truth}, 1)
    ideal = 1 + 1 + 1 / log2(3)
    assert found == approx((0.2, 1.5 / ideal, (1.5 + 1 / log2(12)) / ideal))


def test_people_who_tie_share_their_relevance():
    truth = {"a": False, "b": True, "c": False, "d": False}
    found = ranking_measures(truth, {"a": [9], "b": [1], "c": [1], "d": [1]}, 1)
    assert found.ndcg_at_10 == approx((1 + 1 / log2(3) + 1 / 2) / 3)
    everyone = {str(number): number < 4 for number in range(20)}
    assert ranking_measures(everyone, {}, 1).p_at_10 == approx(0.2)


def test_a_history_that_has_ended_keeps_its_last_score():
    truth = {"a": True, "b": False, "c": False}
    scores = {"a": [0, 5], "b": [3, 3, 3], "c": [2, 2, 2]}
    assert ranking_measures(truth, scores, 1).ndcg_at_10 == approx(1 / log2(3))
    assert ranking_measures(truth, scores, 100).ndcg_at_10 == 1


def test_questionnaires_by_hand():
    truth = {"a": ["0"] * 15 + ["1a", "0", "3b", "0", "0", "0"], "b": ["1"] * 21}
    answers = {"a": ["0"] * 15 + ["1b", "2", "3b", "0", "0", "0"], "b": ["3"] * 20 + ["0"]}
    assert questionnaire_measures(truth, answers) == approx(
        (19 / 42, (61 / 63 + 22 / 63) / 2, (61 / 63 + 24 / 63) / 2, 1 / 2)
    )


def test_the_edges_of_the_categories():
    names = [category(level) for level in (0, 9, 10, 18, 19, 29, 30, 63)]
    assert names == [name for name in ("minimal", "mild", "moderate", "severe") for _ in "12"]


def test_nobody_is_an_error():
    with pytest.raises(ValueError, match="nobody"):
        decision_measures({}, {})
