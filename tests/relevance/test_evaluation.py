import msgspec
import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from lowtide.relevance import MODELS, evaluation
from lowtide.relevance.evaluation import Evaluation, evaluate, summarise
from tests.relevance.cohorts import awkward, held_out, labels_of, noise, only

each_model = pytest.mark.parametrize("model", MODELS)


def planted(people):
    """The positives share a day-by-day pattern and a higher level."""
    cohort = noise(0, people, days=28, columns=10)
    cohort.values[::2, :, :4] += 2 + 2 * np.random.default_rng(1).normal(size=(28, 4))
    return cohort


def test_metrics_agree_with_scikit_learn_and_intervals_with_scipy():
    truth, predicted = (np.random.default_rng(0).random((2, 50)) < 0.35).tolist()
    result = summarise([*truth, True], [*predicted, None])
    assert (result.people, result.positives, result.unscored) == (51, sum(truth) + 1, 1)
    for name in ("accuracy", "balanced_accuracy", "precision", "recall", "f1"):
        expected = getattr(metrics, f"{name}_score")(truth, predicted)
        assert getattr(result, name) == pytest.approx(expected)
        assert result.intervals[name][0] < expected < result.intervals[name][1]
    wilson = binomtest(np.equal(truth, predicted).sum(), 50).proportion_ci(method="wilson")
    assert result.intervals["accuracy"] == pytest.approx(tuple(wilson))
    assert msgspec.json.decode(msgspec.json.encode(result), type=Evaluation) == result


def test_balanced_accuracy_has_newcombes_interval():
    # Newcombe 1998, Table II: 56/70 - 48/80 lies in 0.0524 to 0.3339, and ours is (1 + that) / 2.
    predicted = [True] * 56 + [False] * 14 + [True] * 48 + [False] * 32
    interval = summarise([True] * 70 + [False] * 80, predicted).intervals["balanced_accuracy"]
    assert interval == pytest.approx((1.0524 / 2, 1.3339 / 2), abs=1e-4)


@each_model
def test_a_held_out_person_is_scored_as_a_stranger_whatever_their_label(model):
    cohort = awkward(3, people=12)
    labels = labels_of(cohort)
    predictions = held_out(model, cohort, labels)
    assert sum(p.score is not None for p in predictions) >= 10
    for row, person in enumerate(cohort.participants):
        others = only(cohort, np.delete(np.arange(12), row))
        assert MODELS[model](others, labels).predict(only(cohort, [row])) == [predictions[row]]
        assert (
            held_out(model, cohort, labels | {person: not labels[person]})[row] == predictions[row]
        )


@each_model
def test_in_a_large_cohort_nobody_learns_from_their_own_fold(model):
    cohort = noise(5, people=110, days=14, columns=30)
    labels = labels_of(cohort)
    predictions = held_out(model, cohort, labels)
    assert all(p.score is not None for p in predictions)
    folds = MODELS[model](cohort, labels)._folds  # In the order of ids.
    fold_of = dict(zip(sorted(labels), folds, strict=True))
    assert len(set(folds)) == 5
    for row in (0, 57, 109):
        person = cohort.participants[row]
        flipped = held_out(model, cohort, labels | {person: not labels[person]})
        assert flipped[row] == predictions[row]
        assert flipped != predictions
        known = {p: label for p, label in labels.items() if fold_of[p] != fold_of[person]}
        assert MODELS[model](cohort, known).predict(only(cohort, [row])) == [predictions[row]]


@each_model
def test_noise_in_a_large_cohort_is_rarely_significant(model):
    cohorts = [noise(seed, people=105, days=14, columns=4) for seed in range(20)]
    results = [evaluate(model, c, labels_of(c), permutations=39) for c in cohorts]
    assert sum(result.p_value <= 0.05 for result in results) <= 3


@each_model
@pytest.mark.parametrize("folds", [3, 11])
def test_shuffles_score_as_models_trained_afresh(model, folds):
    classifier = MODELS[model](cohort := awkward(folds, people=12), labels_of(cohort))
    members, parts = classifier.members, np.array_split(np.arange(11), folds)
    labellings = np.random.default_rng(0).random((9, 11)) < 0.4
    for row, scores in zip(labellings, classifier.cross_validate(labellings, parts), strict=True):
        for part in parts:
            known = {p: row[i] for i, p in enumerate(members.participants) if i not in part}
            fresh = MODELS[model](members, known).predict(only(members, part))
            np.testing.assert_allclose(scores[part], np.array([p.score for p in fresh], float))


@each_model
@pytest.mark.parametrize("people", [24, 60, 120])
def test_a_planted_difference_beats_every_shuffle(model, people):
    result = evaluate(model, planted(people), labels_of(planted(people)), permutations=39)
    assert result.balanced_accuracy >= 0.85
    assert (result.p_value, result.permutations) == (1 / 40, 39)


@each_model
def test_noise_is_rarely_significant_and_stops_early(model):
    cohorts = [noise(seed, people=10, days=14, columns=6) for seed in range(20)]
    results = [evaluate(model, c, labels_of(c), permutations=39) for c in cohorts]
    assert sum(result.p_value <= 0.05 for result in results) <= 3
    stopped = [result for result in results if result.permutations < 39]
    assert len(stopped) >= 10
    assert all(result.p_value == 10 / result.permutations for result in stopped)


def test_batches_change_no_p_value(monkeypatch):
    cohort = noise(1, people=12, days=14, columns=6)
    expected = evaluate("levels", cohort, labels_of(cohort))
    monkeypatch.setattr(evaluation, "_FIRST_BATCH", 1)
    monkeypatch.setattr(evaluation, "_BATCH", 3)
    assert evaluate("levels", cohort, labels_of(cohort)) == expected


@each_model
@pytest.mark.parametrize(
    ("labels", "reason"),
    [
        ({}, "No participant has both a label and data"),
        ({"stranger": True}, "No participant has both a label and data"),
        ({f"p0{index}": True for index in range(6)}, "5 positive and 0 negative"),
        ({"p00": True, "p01": False, "p02": True}, "at least 2 of each"),
    ],
)
def test_poor_labels_give_a_reason(model, labels, reason):
    cohort = noise(0, people=8, days=14, columns=5)
    result = evaluate(model, cohort, labels)
    assert (result.balanced_accuracy, result.p_value, result.intervals) == (None, None, {})
    assert reason in result.reason
    assert all(p.reason and not p.positive for p in MODELS[model](cohort, labels).predict(cohort))


@each_model
@pytest.mark.parametrize(("days", "columns"), [(2, 5), (14, 0), (0, 5)])
def test_poor_data_gives_a_reason(model, days, columns):
    cohort = noise(0, people=8, days=days, columns=columns, missing=0)
    result = evaluate(model, cohort, labels_of(cohort))
    assert result.unscored == 8
    assert "No feature" in result.reason or "no feature" in result.reason or "on 0" in result.reason


@each_model
def test_someone_with_no_days_in_the_window_is_unscored(model):
    cohort = planted(12)
    cohort.values[0] = np.nan
    result = evaluate(model, cohort, labels_of(cohort), permutations=0)
    assert (result.people, result.unscored, result.p_value, result.permutations) == (12, 1, None, 0)
    assert "0 of the window's 28 days" in held_out(model, cohort, labels_of(cohort))[0].reason


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="relevance and levels"):
        evaluate("forest", planted(6), {})
    with pytest.raises(ValueError, match="0 or more"):
        evaluate("levels", planted(6), {}, permutations=-1)
