from itertools import accumulate

import pytest

from lowtide.ss3.histories import Trace, read_contributions, read_histories
from lowtide.ss3.model import Model, Scorer
from lowtide.ss3.policies import Contribution, Detector, TaskSettings

DAY = 86_400_000
LOW = "I feel hopeless and depressed, my life is empty and I hate myself"
PLAIN = "The landlord paid the loan into the account for the house"


def detector(policy):
    return Detector(Model.starter("depression"), TaskSettings(policy=policy))


def scored(*steps):
    return [
        Contribution(str(day), day * DAY, max(step, 0), max(-step, 0), step)
        for day, step in enumerate(steps)
    ]


@pytest.mark.parametrize("policy", ["paper", "cohort", "sequential"])
def test_posts_are_read_by_time_then_id_and_a_repeated_id_once(policy):
    chosen = detector(policy)
    given = [("c", 2, LOW), ("z", 1, PLAIN), ("b", 2, ""), ("c", 0, PLAIN)]
    traces = read_histories(chosen, {"p": given, "silent": []})
    vectors = Scorer([chosen.model]).rows([PLAIN, "", LOW])[:, 0, :2]
    assert traces["p"].scores == pytest.approx(list(accumulate(vectors[:, 0] - vectors[:, 1])))
    assert traces["p"].reading.posts == 3
    assert traces["silent"] == Trace()


def test_paper_alerts_when_the_sum_turns_positive_and_again_after_a_quiet_period():
    steps = [-1, 0, 2, -5, *[0] * 40, 9]
    trace = read_contributions(detector("paper"), {"p": scored(*steps)})["p"]
    assert trace.alerts == [3, 45]
    assert trace.statistics == list(accumulate(steps))


def test_sequential_follows_ready_made_steps_and_threshold():
    chosen = detector("sequential")
    chosen.threshold = 4
    trace = read_contributions(chosen, {"p": scored(-9, 3, -1, 3, 1)})["p"]
    assert trace.statistics == [0, 3, 2, 5, 6]
    assert trace.scores == [-9, -6, -7, -4, -3]
    assert trace.alerts == [4]


def test_cohort_compares_each_round_with_everyone_including_those_who_have_stopped():
    # The median is -1. Round 3 has -3 -2 -1 0 30, so MAD 1 and threshold 1; then MAD 2 and 3.
    histories = {
        "a": scored(-3),
        "b": scored(-2),
        "c": scored(-1),
        "early": scored(10, 10, 10, 10),
        "late": scored(1, 1, -2, 3, 1),
    }
    traces = read_contributions(detector("cohort"), histories)
    assert {p: t.alerts for p, t in traces.items() if t.alerts} == {"early": [3], "late": [5]}
