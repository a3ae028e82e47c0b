from dataclasses import replace

import msgspec
import numpy as np
import pytest

from lowtide.relevance import Cohort, Prediction, RelevanceClassifier, profiles
from tests.relevance import transcription
from tests.relevance.cohorts import awkward, labels_of, noise, only


def predict(cohort, labels):
    return RelevanceClassifier(cohort, labels).predict(cohort)


def accuracy(predictions, labels):
    return np.mean([p.positive == labels[p.participant] for p in predictions])


@pytest.mark.parametrize("seed", range(12))
def test_agrees_with_the_transcription(seed):
    cohort = awkward(seed, days=(7, 16, 21)[seed % 3], columns=(24, 44)[seed % 2])
    labels = labels_of(cohort, 9)
    expected = transcription.classify(cohort, labels)
    assert sum(map(bool, expected.values())) >= 6
    for prediction in predict(cohort, labels):
        votes = expected[prediction.participant]
        assert [(vote.column, vote.days) for vote in prediction.votes] == list(votes)
        for vote, wanted in zip(prediction.votes, votes.values(), strict=True):
            assert (vote.score, vote.threshold) == pytest.approx(wanted[:2], abs=1e-6)
            assert vote.positive == wanted[2]
        ayes = sum(positive for _, _, positive in votes.values())
        assert prediction.score == (ayes / len(votes) if votes else None)
        assert prediction.positive == (2 * ayes > len(votes) if votes else None)
        assert (prediction.reason is None) == bool(votes)


def test_imputation_mirrors_an_opposite_donor():
    # r is 1 with the first donor, who has 3, and -1 with the second, who has 2: 2 + (1 - 0) / 2.
    person = np.array([[1, 2, 3, 0, 0, 0]], dtype=np.int8)
    donors = np.array([[1, 2, 3, 3, 0, 0], [3, 2, 1, 2, 3, 0]], dtype=np.int8)
    assert profiles.impute(person, donors).tolist() == [[1, 2, 3, 2.5, 1, 2]]


def test_finds_and_names_a_planted_pattern():
    cohort = noise(0, people=60, days=28, columns=50)
    cohort.values[::2, :, :5] += 1.5 * np.random.default_rng(1).normal(size=(28, 5))
    predictions = predict(cohort, labels_of(cohort, 40))
    assert accuracy(predictions[:40], labels_of(cohort)) >= 0.85
    assert accuracy(predictions[40:], labels_of(cohort)) >= 0.85
    assert {vote.column for p in predictions for vote in p.votes} <= set(cohort.columns[:5])


def test_pure_noise_scores_at_chance():
    cohorts = [noise(seed, people=40, days=28, columns=100) for seed in range(10)]
    scores = [accuracy(predict(cohort, labels_of(cohort)), labels_of(cohort)) for cohort in cohorts]
    assert 0.42 <= np.mean(scores) <= 0.58


@pytest.mark.parametrize("labelled", [5, 6, 14])
def test_own_label_never_changes_own_prediction(labelled):
    cohort = awkward(labelled, people=14)
    labels = labels_of(cohort, labelled)
    before = predict(cohort, labels)
    for index, (person, label) in enumerate(labels.items()):
        assert predict(cohort, labels | {person: not label})[index] == before[index]


def test_no_prediction_depends_on_who_else_is_scored():
    cohort = awkward(0, people=30)
    classifier = RelevanceClassifier(only(cohort, range(12)), labels_of(cohort))
    alone = [classifier.predict(only(cohort, [row]))[0] for row in range(30)]
    assert alone == classifier.predict(cohort) == predict(cohort, labels_of(cohort, 12))


@pytest.mark.parametrize("chunk_size", [1, 1000])
def test_order_and_chunking_change_nothing(chunk_size, monkeypatch):
    cohort = awkward(chunk_size, people=20)
    labels = labels_of(cohort, 14)
    expected = predict(cohort, labels)
    monkeypatch.setattr(profiles, "_CHUNK_SIZE", chunk_size)
    backwards = Cohort(
        cohort.participants[::-1], cohort.dates, cohort.columns[::-1], cohort.values[::-1, :, ::-1]
    )
    assert predict(backwards, labels)[::-1] == expected


def test_empty_and_constant_columns_change_nothing():
    cohort = awkward(0)
    extra = np.full((*cohort.values.shape[:2], 60), np.nan, dtype=np.float32)
    extra[:, :, :20] = 0
    extra[:, ::3, 20:40] = np.arange(len(extra))[:, None, None]
    padded = replace(
        cohort,
        columns=[*(f"extra{index}" for index in range(60)), *cohort.columns],
        values=np.concatenate([extra, cohort.values], axis=2),
    )
    assert predict(padded, labels_of(cohort, 9)) == predict(cohort, labels_of(cohort, 9))


def test_half_the_days_are_needed_to_be_scored_or_to_train():
    cohort = noise(0, people=12, days=28, columns=20, missing=0)
    cohort.values[0, 13:] = np.nan
    cohort.values[1, 14:] = np.nan
    short, *rest = predict(cohort, labels_of(cohort))
    assert short.score is None
    assert "13 of the window's 28 days" in short.reason
    assert rest[0].score is not None
    assert rest == predict(only(cohort, range(1, 12)), labels_of(cohort))


@pytest.mark.parametrize(
    ("labels", "reason"),
    [
        ({}, "No other participant has both a label"),
        ({"stranger": True}, "No other participant has both a label"),
        ({f"p0{index}": True for index in range(6)}, "and 0 negative"),
        ({"p00": True, "p01": False, "p02": True}, "at least 2 of each"),
    ],
)
def test_poor_labels_give_a_reason(labels, reason):
    for prediction in predict(noise(0, people=8, days=14, columns=5), labels):
        assert (prediction.score, prediction.positive, prediction.votes) == (None, None, [])
        assert reason in prediction.reason


@pytest.mark.parametrize(
    ("days", "columns", "reason"),
    [(2, 5, "No feature"), (14, 0, "on 0 of"), (1, 5, "on 0 of"), (0, 5, "on 0 of")],
)
def test_poor_data_gives_a_reason(days, columns, reason):
    cohort = noise(0, people=8, days=days, columns=columns, missing=0)
    assert all(reason in p.reason for p in predict(cohort, labels_of(cohort, 6)))


def test_someone_who_shares_no_feature_with_the_labelled_gets_a_reason():
    cohort = noise(0, people=13, days=28, columns=20)
    cohort.values[:12, :, 10:] = np.nan
    cohort.values[12, :, :10] = np.nan
    assert "unrelated" in predict(cohort, labels_of(cohort, 12))[12].reason


def test_nobody_to_train_on_and_nobody_to_score():
    cohort = noise(0, people=2, days=14, columns=3)
    classifier = RelevanceClassifier(only(cohort, []), {})
    assert classifier.predict(only(cohort, [])) == []
    assert [p.score for p in classifier.predict(cohort)] == [None, None]


def test_predictions_survive_json():
    cohort = awkward(0)
    predictions = predict(cohort, labels_of(cohort, 9))
    encoded = msgspec.json.encode(predictions)
    assert msgspec.json.decode(encoded, type=list[Prediction]) == predictions


def test_malformed_cohorts_are_refused():
    cohort = noise(0, people=2, days=3, columns=2)
    with pytest.raises(ValueError, match="shape"):
        replace(cohort, columns=["one"])
    with pytest.raises(ValueError, match="consecutive"):
        replace(cohort, dates=cohort.dates[::-1])
    with pytest.raises(ValueError, match="'a' appears 2 times"):
        replace(cohort, participants=["a", "a"])
    with pytest.raises(ValueError, match="dates and columns"):
        RelevanceClassifier(cohort, {}).predict(replace(cohort, dates=cohort.dates + 1))
