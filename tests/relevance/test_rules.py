from dataclasses import replace
from datetime import date

import msgspec
import numpy as np
import pytest

from lowtide.relevance import Cohort, RelevanceClassifier, Vote
from lowtide.relevance.rules import Condition, Rule, RuleMiner, Side
from lowtide.relevance.trends import Trend, trend
from lowtide.relevance.wording import describe
from tests.relevance import rules_transcription
from tests.relevance.cohorts import awkward, labels_of, noise, only

STEPS = "steps_total:evening"


def vote(column, days="weekdays"):
    return Vote(column, days, score=0.5, threshold=0.0, positive=True)


def by_hand(context="screen_unlock_minutes:evening"):
    """Nine weekdays. Ann's steps rise and the others' fall; only her context moves with them."""
    dates = np.arange("2026-03-02", "2026-03-13", dtype="datetime64[D]")
    values = np.full((4, len(dates), 2), np.nan, dtype=np.float32)
    weekdays = np.is_busday(dates)
    values[0, weekdays] = np.arange(9)[:, None]
    values[1:, weekdays] = np.transpose([np.arange(9, 0, -1), [1, 1, 2, 1, 2, 3, 2, 3, 3]])
    return Cohort(["ann", "bob", "cyd", "dee"], dates, [STEPS, context], values)


def mine(cohort, **labels):
    labels = dict.fromkeys(cohort.participants, False) | labels
    return RuleMiner(cohort, labels).rules(cohort, "ann", [vote(STEPS)])


def test_rules_worked_by_hand():
    rules = mine(by_hand())
    assert [(r.context[0].level, r.gap) for r in rules] == [
        ("medium", 0.666667),
        ("low", 0.333333),
        ("high", 0.333333),
    ]
    assert rules[1] == Rule(
        feature="steps_total",
        epoch="evening",
        days="weekdays",
        context=[Condition("screen_unlock_minutes", "low")],
        person=Side("low", 0.333333, 1.0, measured_days=9, context_days=3, level_days=3),
        group=Side("high", 0.333333, 0.666667, measured_days=27, context_days=9, level_days=6),
        group_size=3,
        gap=0.333333,
        sentence="On weekdays in the evening, when screen unlock minutes was low, this person's "
        "steps total was low on 3 of 3 days. On such days in a comparison group of 3 people "
        "labelled negative, it was high on 6 of 9 days. Levels are relative to each person's "
        "own days.",
    )
    stored = msgspec.json.encode(rules)
    assert msgspec.json.decode(stored, type=list[Rule]) == rules
    assert not any(name in stored for name in (b"bob", b"cyd", b"dee"))


def test_no_rule_without_three_negative_people_who_run_against_the_person():
    cohort = by_hand()
    assert mine(cohort, dee=True) == []
    assert RuleMiner(cohort, {}).rules(cohort, "ann", [vote(STEPS)]) == []
    cohort.values[3] = cohort.values[0]
    assert mine(cohort) == []


def test_no_rule_from_the_real_days_of_only_two_people():
    cohort = by_hand()
    cohort.values[3, :, 1] = np.nan
    assert mine(cohort) == []


@pytest.mark.parametrize(
    "context", ["steps_active_minutes:evening", "call_coverage_share:evening", "call_count:night"]
)
def test_the_same_sensor_coverage_and_other_epochs_are_no_context(context):
    assert mine(by_hand(context)) == []


def test_too_few_days_of_a_kind_give_no_rule():
    cohort = by_hand()
    miner = RuleMiner(cohort, dict.fromkeys(cohort.participants, False))
    assert miner.rules(cohort, "ann", [vote(STEPS, "weekends")]) == []


def test_agrees_with_the_transcription():
    sizes = set()
    for seed, days in enumerate([16, 21, 28, 28, 35, 56]):
        cohort = awkward(seed, people=40 if seed == 3 else 20, days=days, columns=16)
        cohort.values[:, :, 10:14] = np.maximum(cohort.values[:, :, 10:14], 0.7)
        cohort = replace(cohort, columns=[*cohort.columns[:15], "f015:night"])
        labels = {p: index % 5 == 0 for index, p in enumerate(cohort.participants[:-1])}
        miner = RuleMiner(only(cohort, list(range(len(labels)))), labels)
        for person in ("p00", "p01", "p02", cohort.participants[-1]):
            for index, kind in [(0, "weekdays"), (1, "weekdays"), (3, "weekdays"), (6, "weekends")]:
                column = cohort.columns[index]
                found = miner.rules(cohort, person, [vote(column, kind)])
                expected = rules_transcription.rules(cohort, labels, person, column, kind)
                for rule, (gap, context, *sides, size) in zip(found, expected, strict=True):
                    assert [(c.feature, c.level) for c in rule.context] == context
                    assert (rule.gap, rule.group_size) == (pytest.approx(gap, abs=1e-6), size)
                    for side, (level, *shares) in zip(
                        (rule.person, rule.group), sides, strict=True
                    ):
                        assert side.level == level
                        assert [side.support, side.confidence] == pytest.approx(shares, abs=1e-6)
                    sizes.add(len(context))
    assert sizes == {1, 2, 3}


def test_rules_name_the_planted_features():
    cohort = noise(0, people=60, days=28, columns=50)
    cohort.values[::2, :, :5] += 1.5 * np.random.default_rng(1).normal(size=(28, 5))
    labels, planted = labels_of(cohort, 40), {f"f{index:03}" for index in range(5)}
    miner = RuleMiner(cohort, labels)
    flagged = [p for p in RelevanceClassifier(cohort, labels).predict(cohort) if p.positive]
    assert len(flagged) >= 25
    for prediction in flagged:
        rules = miner.rules(cohort, prediction.participant, prediction.votes)
        assert rules
        assert all(rule.person.level != rule.group.level for rule in rules)
        assert {rule.feature for rule in rules} <= planted
        assert [rule.gap for rule in rules] == sorted((rule.gap for rule in rules), reverse=True)


def test_own_label_and_column_order_change_no_rule():
    cohort = awkward(1, people=30, days=28)
    labels, votes = labels_of(cohort), [vote("f000:day"), vote("f004:day")]
    rules = RuleMiner(cohort, labels).rules(cohort, "p04", votes)
    assert rules
    mirrored = replace(cohort, columns=cohort.columns[::-1], values=cohort.values[:, :, ::-1])
    assert RuleMiner(mirrored, labels | {"p04": False}).rules(mirrored, "p04", votes) == rules


def test_mismatched_input_is_refused():
    cohort = by_hand()
    miner = RuleMiner(cohort, {})
    with pytest.raises(ValueError, match="dates and columns"):
        miner.rules(replace(cohort, dates=cohort.dates + 1), "ann", [])
    for person, column, cause in [("eve", STEPS, "participant 'eve'"), ("ann", "x", "column 'x'")]:
        with pytest.raises(ValueError, match=cause):
            miner.rules(cohort, person, [vote(column)])
        with pytest.raises(ValueError, match=cause):
            trend(cohort, person, column, None)


@pytest.mark.parametrize(
    ("column", "words"),
    [
        ("steps_std_per_minute:night", "steps standard deviation per minute at night"),
        ("steps_first_minute:morning", "steps first time (minutes after midnight) in the morning"),
        ("f_slp:sum_asleep:allday", "f slp sum asleep over the whole day"),
        ("Mood\n score", "Mood score"),
        ("pulse:lunch_break", "pulse in the period lunch break"),
        ("", "an unnamed feature"),
    ],
)
def test_any_column_is_described(column, words):
    assert describe(column) == words


def test_trend_compares_the_halves_of_the_window():
    found = trend(by_hand(), "ann", STEPS, "weekdays")
    assert list(found.values.values()) == list(range(9))
    assert (found.earlier_median, found.later_median) == (2, 6.5)
    assert found.sentence == (
        "On weekdays, the median of steps total in the evening rose from 2 in the window's "
        "earlier half (5 days of data) to 6.5 in its later half (4 days of data)."
    )
    assert "fell from 7 " in trend(by_hand(), "bob", STEPS, None).sentence


def test_trend_with_missing_and_steady_values():
    cohort = by_hand()
    empty = trend(cohort, "ann", STEPS, "weekends")
    assert empty.values == {date(2026, 3, 7): None, date(2026, 3, 8): None}
    assert empty.sentence.endswith("has no trend, as the window has no data.")
    cohort.values[0] = 0.1
    assert "was steady: 0.1 in" in trend(cohort, "ann", STEPS, None).sentence
    assert [trend(cohort, who, STEPS, None).moves for who in ("ann", "bob")] == [False, True]
    cohort.values[0, :5] = np.nan
    half = trend(cohort, "ann", STEPS, None)
    assert (half.earlier_median, half.later_median, len(half.values)) == (None, 0.1, 11)
    assert half.sentence.endswith("the window's earlier half has no data.")
    assert msgspec.json.decode(msgspec.json.encode(half), type=Trend) == half
