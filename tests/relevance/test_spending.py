import pytest

from lowtide.relevance import MODELS
from lowtide.relevance.spending import Spending, judge
from tests.relevance.cohorts import labels_of, noise
from tests.relevance.long_studies import Design, first_release, released_days


def test_the_levels_of_all_tests_add_up_to_under_five_percent_as_models_come_and_go():
    rounds = total = 0
    for models in [1, 1, 4, 2, 6, 3] * 2000:
        total += Spending(rounds).level(models)
        rounds += 1 / models
    assert 0.0499 < total < 0.05


def test_labels_from_a_coin_rarely_release_alerts():
    # At a true 5%, four or more of 20 has a chance of 1.6%.
    design = Design(people=52, columns=4, relabel=30)
    assert sum(first_release(design, seed) is not None for seed in range(20)) <= 3


def test_a_pattern_that_comes_late_releases_alerts_until_it_goes():
    design = Design(people=110, days=260, planted=range(180, 210))
    days = list(released_days(design, 0))
    assert 180 < days[0] <= 180 + 28 + 14
    assert days[-1] < 210 + 28  # The window has then left the pattern behind.


@pytest.mark.parametrize("people", [60, 130])
def test_a_model_that_works_only_on_an_earlier_study_is_held(people):
    cohort = noise(0, people, days=14, columns=4)
    labels, earlier = labels_of(cohort), cohort.participants[16:]
    cohort.values[16::2] += 5
    classifier = MODELS["levels"](cohort, labels)
    assert not judge(Spending(), "all", classifier).held
    assert "did not rule out luck" in judge(Spending(), "own", classifier, reference=earlier).held
    cohort.values[:16:2] += 5
    assert not judge(Spending(), "own", MODELS["levels"](cohort, labels), reference=earlier).held
