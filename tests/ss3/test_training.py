import random
from string import ascii_lowercase

import numpy as np
import pytest

from lowtide.ss3 import Hyperparameters, Model, counting
from lowtide.ss3.labels import Document
from lowtide.ss3.model import Scorer
from lowtide.ss3.policies import Detector, TaskSettings
from lowtide.ss3.tuning import search

UNCUT = Hyperparameters(cutoff=0)
WORDS = [first + second + "x" for first in "bcdfg" for second in ascii_lowercase]


def corpus(categories, size=12, seed=0):
    """Texts and labels. Each category has its own Zipf-like frequencies of the same words."""
    chance = random.Random(0)
    weights = {
        category: [chance.lognormvariate(0, 1) / rank for rank in range(1, len(WORDS) + 1)]
        for category in categories
    }
    labels = list(categories) * size
    chance.seed(seed)
    return [" ".join(chance.choices(WORDS, weights[label], k=60)) for label in labels], labels


@pytest.mark.parametrize("categories", ["ab", "abcd"])
@pytest.mark.parametrize(("sigma", "lambda_", "rho"), [(0.455, 1, 1), (0.8, 1.7, 0.5)])
def test_words_have_the_values_that_pyss3_gives(categories, sigma, lambda_, rho):
    import pyss3

    pyss3.set_verbosity(0)
    texts, labels = corpus(categories)
    peer = pyss3.SS3(s=sigma, l=lambda_, p=rho, a=0, cv_m="gv", sg_m="vanilla")
    peer.fit(texts, labels)
    model = Model.fit(texts, labels, Hyperparameters(sigma, lambda_, rho, cutoff=0), ngrams=1)
    expected = np.array([[peer.gv(word, category) for category in categories] for word in WORDS])
    assert np.count_nonzero(expected) > 100
    assert model.vectors(WORDS) == pytest.approx(expected, abs=1e-9, rel=0)

    new, _ = corpus(categories, size=2, seed=1)
    order = [peer.get_category_index(category) for category in categories]
    sums = np.array([peer.classify(text, sort=False) for text in new])[:, order]
    assert model.vectors(new) == pytest.approx(sums, abs=1e-9, rel=0)
    assert model.predict(new) == peer.predict(new)


def test_more_training_equals_training_at_once(tmp_path):
    texts, labels = corpus("ab")
    more, more_labels = corpus("bc", seed=1)
    Model.fit(texts, labels).save(tmp_path / "m")
    first = Model.load(tmp_path / "m")
    before = first.vectors(more)
    updated = first.updated(more, [label.replace("b", " B") for label in more_labels])
    at_once = Model.fit(texts + more, labels + more_labels)
    assert updated.id == at_once.id
    assert updated.vectors(more).tolist() == at_once.vectors(more).tolist()
    assert first.vectors(more).tolist() == before.tolist()


def test_a_calibration_goes_with_any_change_and_is_refitted_on_its_own():
    texts, labels = corpus([0, 1])
    first = Model.fit(texts[:14], labels[:14])
    assert (first.positive, first.calibration is None) == ("1", False)
    changed = first.updated(texts[14:], labels[14:]), first.with_hyperparameters(UNCUT)
    for model in changed:
        with pytest.raises(ValueError, match="text calibrate"):
            Detector(model, TaskSettings())
    assert changed[0].calibrated(texts, labels).id == Model.fit(texts, labels).id
    refitted = changed[1].calibrated(texts[:14], labels[:14])
    assert refitted.id == Model.fit(texts[:14], labels[:14], UNCUT).id


def test_calibration_must_know_whether_the_model_saw_the_texts():
    seen, new = corpus([0, 1]), corpus([0, 1], size=7, seed=1)
    model = Model.fit(*seen, UNCUT)
    with pytest.raises(ValueError, match="not the documents"):
        model.calibrated(*new)
    with pytest.raises(ValueError, match="own training documents"):
        model.calibrated(*seen, unseen=True)
    (controls,) = model.calibrated(*new, unseen=True).calibration.controls
    assert sum(posts for _, posts in controls) == 7


def test_a_pruned_model_cannot_learn_more():
    with pytest.raises(ValueError, match="pruned"):
        Model.starter("depression").updated(["sad"], ["depression"])


def test_labels_from_numpy_and_texts_with_no_word():
    texts = ["грусть грусть", "", "😀", "https://a.b/c", "sól sól", "don’t don't"]
    model = Model.fit(texts, [np.int64(1), 1.0, 0, "0", " 0", "1.0"], ngrams=1)
    assert model.predict([*texts, "DONT"]) == ["1", None, None, None, "0", "1", "1"]


def test_top_terms_by_hand():
    model = Model.fit(["x x x x y y z", "w w"], "ab", Hyperparameters(sigma=1), ngrams=1)
    assert model.top_terms("A") == [("x", 1), ("y", 0.5)]
    assert model.top_terms("a", 1) == [("x", 1)]


@pytest.mark.parametrize(
    ("texts", "labels", "message"),
    [
        ("xy", "ab", "list of texts"),
        (["x", float("nan")], "ab", "Text 1 is a float"),
        (["x", "y"], ["a"], "2 texts and 1 labels"),
        (["x", "y"], ["a", None], "name or a whole number"),
        (["x", "y"], ["a", " A"], "only 'a'"),
    ],
)
def test_bad_input_names_its_cause(texts, labels, message):
    with pytest.raises(ValueError, match=message):
        Model.fit(texts, labels)


@pytest.mark.parametrize(("metric", "blind"), [("f1", 0), ("accuracy", 0), ("auc", 0.5)])
def test_a_search_scores_only_texts_that_it_has_not_seen(metric, blind):
    # Each text has its category's word once, and a word of its own nine times.
    documents = [
        Document(label, label + f" {label}{own}" * 9) for label in "ab" for own in "cdefgh"
    ]
    cut, uncut = Hyperparameters(sigma=1, cutoff=0.9), Hyperparameters(sigma=1, cutoff=0)
    trials = search(documents, [cut, uncut], metric, folds=3, ngrams=1, min_documents=1)
    assert trials == [(uncut, 1, 0), (cut, blind, 0)]


def test_length_alone_is_no_evidence_when_the_classes_differ_in_it():
    # Both classes draw the same words, but nine in ten long posts are positive.
    chance = random.Random(0)
    kinds = [(1, 80)] * 270 + [(1, 20)] * 30 + [(0, 80)] * 30 + [(0, 20)] * 270
    texts = [" ".join(chance.choices(WORDS, k=length)) for _, length in kinds]
    model = Model.fit(texts, [label for label, _ in kinds], UNCUT, ngrams=1)
    new = [" ".join(chance.choices(WORDS, k=80)) for _ in range(200)]
    # Unbalanced, the ratio would be log 9, which is 2.2.
    assert abs(model.calibration.ratios(Scorer([model]).rows(new)[:, 0]).mean()) < 0.5


@pytest.mark.parametrize("min_documents", [1, 4])
def test_a_fold_is_held_out_from_a_model_of_the_other_documents_alone(min_documents):
    texts, labels = corpus(["low", "ok"])
    documents = [*map(Document, labels, texts)]
    recipe = counting.count(documents, UNCUT, 2, min_documents, "low")
    parts = list(counting.held_out(recipe, documents + documents[:3], 5))
    assert sorted(each for _, fold in parts for each in fold) == sorted(documents)
    for model, fold in parts:
        rest = [each for each in documents if each not in fold]
        assert model == counting.count(rest, UNCUT, 2, min_documents, "low")
