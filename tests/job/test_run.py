from concurrent.futures import ThreadPoolExecutor
from datetime import date

import numpy as np
import pytest

from lowtide.client import Label, Steps, StepsSample, Withdrawal
from lowtide.events import topics
from lowtide.job import last_busy_day, run_once
from lowtide.relevance import RelevanceClassifier
from tests.samples import DAY, at

AS_OF = date(2026, 3, 29)
PATTERNS = np.random.default_rng(0).integers(1000, 9000, size=(2, 28))
LOW, WELL = [f"low{n}" for n in range(4)], [f"well{n}" for n in range(4)]


def walk(person, pattern, days=28):
    start = at("2026-03-02T15:00")
    return Steps(person, [StepsSample(start + d * DAY, int(pattern[d])) for d in range(days)])


@pytest.fixture
def study(folded):
    """Two groups, each with its own day-by-day pattern, and three people without a label."""
    events = [walk("new", PATTERNS[0]), walk("fine", PATTERNS[1]), walk("brief", PATTERNS[0], 13)]
    for group, pattern in zip((LOW, WELL), PATTERNS, strict=True):
        events += [walk(person, pattern) for person in group]
        events += [Label(person, "depression", 0, group is LOW) for person in group]
    return folded().send(events)


def run(study, as_of=AS_OF):
    return run_once(study.store, study.study, as_of)


def alerted(study):
    return sorted(alert.participant for alert in study.alerts())


def test_those_whose_days_follow_the_positive_group_alert(study):
    run(study)
    assert alerted(study) == [*LOW, "new"]
    assert {alert.validation.cohort_size for alert in study.alerts()} == {8}
    brief = study.behavior_scores()["brief"]
    assert (brief.score, brief.positive) == (None, None)
    assert "13" in brief.reason


def test_a_persons_own_label_does_not_decide_their_prediction(study):
    study.send([Label("low0", "depression", 1, False)])
    run(study)
    assert study.behavior_scores()["low0"].positive


def test_neither_a_second_copy_nor_an_unchanged_prediction_alerts_again(study):
    with ThreadPoolExecutor(4) as copies:
        assert sum(summary.alerts for summary in copies.map(run, [study] * 4)) == 5
    run(study, date(2026, 9, 1))  # Nobody has data then.
    assert run(study).alerts == 0
    assert alerted(study) == [*LOW, "new"]


def test_a_prediction_that_turns_positive_again_alerts_again(study):
    for pattern in (0, 1, 0):
        study.send([walk("new", PATTERNS[pattern])])
        run(study)
    assert [alert.episode for alert in study.alerts() if alert.participant == "new"] == [1, 2]


def test_someone_who_withdraws_during_a_run_is_not_written_back(study, monkeypatch):
    predict = RelevanceClassifier.predict

    def withdraw_meanwhile(self, cohort):
        study.send([Withdrawal("low1", 0)])
        return predict(self, cohort)

    monkeypatch.setattr(RelevanceClassifier, "predict", withdraw_meanwhile)
    run(study)
    study.published(topics.SCORES)
    assert b"low1" not in study.dump()


def test_without_labels_everyone_gets_a_reason(folded):
    study = folded().send([walk("p", PATTERNS[0])])
    assert run(study).alerts == 0
    assert "label" in study.behavior_scores()["p"].reason


def test_a_replays_window_ends_when_half_were_still_reporting(folded):
    study = folded().send([walk(f"p{days}", PATTERNS[0], days) for days in (3, 5, 9, 20)])
    assert last_busy_day(study.store) == date(2026, 3, 10)
